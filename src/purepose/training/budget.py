"""The time or step limit of a training run."""

import math
import time

from purepose.errors import InputError, Parameter


class TrainingBudget:
    """A limit in wall-clock `minutes` or optimiser `steps`. `start_time` is from `time.monotonic()`."""

    def __init__(
        self,
        minutes: float | None,
        steps: int | None,
        default_minutes: float,
        stage_count: int,
        start_time: float,
    ) -> None:
        if minutes is not None and steps is not None:
            raise InputError(t"give {Parameter('minutes')} or {Parameter('steps')}, not both")
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(t"{Parameter('minutes')} must be above zero, got {minutes:g}")
        if steps is not None and steps < stage_count:
            raise InputError(
                t"{Parameter('steps')} must be at least {stage_count}, one per stage, got {steps}"
            )
        self.steps = steps
        self.seconds = math.inf if steps else 60 * (minutes or default_minutes)
        self._start_time = start_time

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def add_elapsed_seconds(self, seconds: float) -> None:
        """Add the training time that elapsed before the run was resumed."""
        self._start_time -= seconds

    def get_progress(self, step: int) -> float:
        """Return the fraction of the budget used. At 1, time remains to validate and save the model."""
        if self.steps:
            return step / self.steps
        reserved_seconds = min(3 + 0.025 * self.seconds, 40, self.seconds / 2)
        return self.elapsed_seconds / (self.seconds - reserved_seconds)
