"""The training loop: stages, schedule, checkpoints and validation."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from purepose.team import Team
from purepose.training.batches import BatchSource, moved
from purepose.training.budget import Budget
from purepose.training.checkpoint import Checkpoint, History, write_checkpoint
from purepose.training.cuda_graph import StepGraph
from purepose.training.optimiser import Descent

CHECKPOINT_SECONDS = 20.0
LEAST_VALIDATED_STEPS = 20  # Between two validations, which would otherwise be most of a short run.
VALIDATIONS = 5  # The last is the caller's, of the saved file.


@dataclass(frozen=True)
class Stage[Batch]:
    """It lasts until `end` of the run is spent, or for `most_steps`. What is not in `rates` is frozen.

    Under a time limit, it takes at least `min_timed_steps`.
    `losses` that `is_capturable` keep the rules of `StepGraph`, and draw random numbers on their generator's
    device. `before_step` receives the stage's steps so far and its progress.
    """

    name: str
    end: float
    rates: dict[nn.Module, float]
    batches: BatchSource[Batch]
    losses: Callable[[Batch, torch.Generator], dict[str, Tensor]]
    most_steps: float = float("inf")
    is_validated: bool = False
    descent: Descent = Descent()  # noqa: RUF009
    min_timed_steps: int = 0
    is_capturable: bool = False
    before_step: Callable[[int, float], None] | None = None


@dataclass(frozen=True)
class Loop:
    """`validate` gives the shares of poses that are right and precise."""

    network: nn.Module
    stages: Sequence[Stage]
    device: torch.device
    budget: Budget
    checkpoint_path: Path
    validate: Callable[[], tuple[float, float]]
    show: Callable[[str, float], None]
    team: Team
    uses_cuda_graphs: bool = False
    _graph: StepGraph = field(default_factory=StepGraph)

    def run(self, history: History, resumed: Checkpoint | None) -> None:
        """Carry `history` to the end of the budget."""
        for number in range(history.stage, len(self.stages)):
            stage = self.stages[number]
            optimisers = stage.descent.optimisers(stage.rates, self.device, self.uses_cuda_graphs)
            if resumed and number == history.stage:
                resumed.restore(self.network, optimisers)
            else:
                history.stage, history.stage_step = number, history.step
                history.stage_spent = self._spent(history.step)
                if number == 0:
                    history.setup_spent = min(history.stage_spent, 1)
            with closing(
                stage.batches.stream(history.step, self.device, self.team.on_this_machine)
            ) as batches:
                self._run_stage(stage, batches, optimisers, history)
        self._save(history, optimisers)

    def _run_stage(
        self, stage: Stage, batches: Iterator[Any], optimisers: list[torch.optim.Optimizer], history: History
    ) -> None:
        self._unfreeze(stage)
        # The stages divide what the setup leaves, which on a GPU can be half of a short run.
        end = history.setup_spent + stage.end * (1 - history.setup_spent)
        min_steps = 0 if self.budget.steps else stage.min_timed_steps
        share, interval = max(end - history.stage_spent, 1e-9), CHECKPOINT_SECONDS
        while True:
            taken, spent = history.step - history.stage_step, self._spent(history.step)
            progress = max((spent - history.stage_spent) / share, taken / stage.most_steps)
            if min_steps:
                progress = min(progress, taken / min_steps)
            if progress >= 1 - 1e-9 and taken > 0:
                return
            is_due = len(history.validations) + 1 <= min(progress, 0.99) * VALIDATIONS
            since = history.step - max([history.stage_step, *(step for step, _, _ in history.validations)])
            if stage.is_validated and is_due and since >= LEAST_VALIDATED_STEPS and self.team.is_leader:
                self.network.eval()
                history.validations.append((history.step, *self.validate()))
                self._unfreeze(stage)
            stage.descent.set_rates(optimisers, taken, progress)
            if stage.before_step:
                stage.before_step(taken, progress)
            self._step(stage, next(batches), optimisers, history)
            self.show(stage.name, spent)
            if self.budget.elapsed - history.seconds > interval:
                self._save(history, optimisers)
                # A large network takes seconds to write, so it is written less often.
                interval = CHECKPOINT_SECONDS * max(self.budget.elapsed - history.seconds, 1)

    def _step(
        self, stage: Stage, batch: Any, optimisers: list[torch.optim.Optimizer], history: History
    ) -> None:
        seed, batch = history.step * self.team.size + self.team.rank, moved(batch, self.device)
        if stage.is_capturable and self.uses_cuda_graphs:
            with torch.cuda.device(self.device):
                # A graph reads the default generator's seed on each replay.
                rng = torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(seed)
                key = stage.name, *(module.training for module in self.network.modules())
                losses = self._graph.run(partial(self._update_weights, stage, optimisers, rng), batch, key)
        else:
            losses = self._update_weights(stage, optimisers, torch.Generator().manual_seed(seed), batch)
        values = torch.stack(list(losses.values())).tolist()
        if not math.isfinite(sum(values)):
            raise FloatingPointError(f"training diverged at step {history.step}")
        for name, value in zip(losses, values, strict=True):
            points = history.losses.setdefault(name, [])
            # Ever sparser, so that a long run stays small.
            if not points or history.step >= 1.005 * points[-1][0]:
                points.append((history.step, round(value, 4)))
        history.step += 1

    def _update_weights(
        self, stage: Stage, optimisers: list[torch.optim.Optimizer], rng: torch.Generator, batch: Any
    ) -> dict[str, Tensor]:
        losses = stage.losses(batch, rng)
        torch.stack(list(losses.values())).sum().backward()
        weights = [
            weight for module in stage.rates for weight in module.parameters() if weight.grad is not None
        ]
        if self.team.size > 1:  # Statistics and prototypes learn without gradients.
            buffers = [
                each for module in stage.rates for each in module.buffers() if each.is_floating_point()
            ]
            self._average([weight.grad for weight in weights] + buffers)
        if stage.descent.largest_gradient:
            nn.utils.clip_grad_norm_(weights, stage.descent.largest_gradient)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}

    def _average(self, tensors: list[Any]) -> None:
        """In place, over the workers, in one exchange."""
        means = self.team.mean(torch.cat([tensor.flatten() for tensor in tensors]))
        for tensor, mean in zip(tensors, means.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))

    def _spent(self, step: int) -> float:
        """By the leader's clock, so that all workers end a stage at one step."""
        return self.team.from_leader(lambda: self.budget.spent(step))

    def _unfreeze(self, stage: Stage) -> None:
        self.network.eval()
        for module in stage.rates:
            module.train()

    def _save(self, history: History, optimisers: list[torch.optim.Optimizer]) -> None:
        history.seconds = self.budget.elapsed
        if self.team.is_leader:
            write_checkpoint(self.checkpoint_path, history, self.network, optimisers)
