"""What a run of any method does: it resumes, learns, and saves."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from torch import nn

from purepose.errors import InputError
from purepose.files.atomic import check_replaceable, write_atomically
from purepose.files.images import write_png
from purepose.files.model_file import ModelFile, pack_part, write_model
from purepose.geometry.part import Part
from purepose.progress import progress_bar, stderr_console
from purepose.runtime import usable_cores
from purepose.team import Team, join_team
from purepose.training.budget import Budget
from purepose.training.checkpoint import Checkpoint, History, read_checkpoint
from purepose.training.loop import Loop, Stage
from purepose.training.report import Verdict


@dataclass(frozen=True)
class Trained:
    model: Path
    report: Path
    verdicts: list[Verdict]
    steps: int
    seconds: float


@dataclass(frozen=True)
class Options:
    """`photos` are the user's backgrounds, and `weights` a folder of pretrained ones."""

    output: Path
    seed: int
    device: torch.device
    photos: list[np.ndarray]
    weights: Path | None
    overwrite: bool
    console: Console
    team: Team
    uses_ray_tracer: bool = False
    uses_cuda_graphs: bool = False

    @property
    def sample_seed(self) -> int:
        """Each worker has its own."""
        return self.seed + (self.team.rank << 32)


def make_options(
    output: Path,
    seed: int,
    device: str | None,
    photos: list[np.ndarray],
    weights: Path | None,
    overwrite: bool,
    quiet: bool,
) -> Options:
    if seed < 0:
        raise InputError(f"--seed must not be negative, as {seed} is")
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usable = ["cuda", *cards, "cpu"] if cards else ["cpu"]
    if device is not None and device not in usable:
        raise InputError(f"'{device}' is not a device of this machine: use {', '.join(usable)}")
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))  # PyTorch ignores a CPU quota.
    chosen = torch.device(device or usable[0])
    team = join_team(chosen.type == "cpu")
    console = stderr_console(quiet or not team.is_leader)
    return Options(output, seed, team.device or chosen, photos, weights, overwrite, console, team)


class Run:
    """It goes on from its checkpoint if that has the same `parts`, `settings` and options."""

    def __init__(self, options: Options, budget: Budget, parts: Sequence[Part], settings: tuple) -> None:
        self._options, self._budget, output = options, budget, options.output
        self._folder = output.with_name(f"{output.name}.run")
        self._checkpoint_path = self._folder / "checkpoint.safetensors"
        digest = hashlib.sha256(repr(([part.name for part in parts], settings, options.seed)).encode())
        for content in (*map(pack_part, parts), *(photo.tobytes() for photo in options.photos)):
            digest.update(content)
        fingerprint, team = digest.hexdigest(), options.team
        if len(set(team.gathered([fingerprint]))) > 1:
            raise InputError("the workers were given different meshes or options")
        self.resumed = team.from_leader(lambda: self._stopped_run(fingerprint))
        self.history = self.resumed.history if self.resumed else History(fingerprint)
        budget.charge(self.history.seconds)

    def learn(
        self,
        networks: nn.Module,
        stages: Sequence[Stage],
        samples: np.ndarray,
        validate: Callable[[], tuple[float, float]] | None = None,
    ) -> None:
        """`samples` is a picture of some. `validate` gives the shares of poses that are right and precise."""
        console, device, history = self._options.console, self._options.device, self.history
        team = self._options.team
        team.from_leader(lambda: write_png(self._folder / "samples.png", samples))
        console.print(f"Training samples: {self._folder / 'samples.png'}")
        where = device if team.size == 1 else f"{team.size} workers, each on {device.type}"
        console.print(f"{f'Resuming at step {history.step}' if self.resumed else 'Training'} on {where}.")

        def told() -> tuple[float, float]:
            assert validate, "a stage that is validated needs it"
            right, precise = validate()
            console.print(
                f"Step {history.step}: {right:.0%} right and {precise:.0%} precise on fresh renders."
            )
            return right, precise

        with progress_bar(console) as bar:

            def show(stage: str, spent: float) -> None:
                bar(f"{stage}, step {history.step}", spent)

            loop = Loop(
                networks,
                stages,
                device,
                self._budget,
                self._checkpoint_path,
                told,
                show,
                team,
                self._options.uses_cuda_graphs,
            )
            loop.run(history, self.resumed)

    def record(self, settings: Any, verdicts: list[Verdict]) -> dict[str, Any]:
        """What the model file tells of its training."""
        return {
            "steps": self.history.step,
            "seconds": round(self._budget.elapsed),
            "seed": self._options.seed,
            "settings": asdict(settings),
            "verdicts": [asdict(verdict) for verdict in verdicts],
        }

    def save(self, model: ModelFile, verdicts: list[Verdict], page: str) -> Trained:
        output, report = self._options.output, self._folder / "report.html"
        write_atomically(report, page.encode())
        write_model(output, model)
        self._checkpoint_path.unlink()
        self._options.console.print(*map(str, verdicts), f"Saved {output}. Report: {report}", sep="\n")
        return Trained(output, report, verdicts, self.history.step, self._budget.elapsed)

    def _stopped_run(self, fingerprint: str) -> Checkpoint | None:
        """Nothing is replaced unless `overwrite` says so."""
        check_replaceable(self._options.output, self._options.overwrite)
        if not self._checkpoint_path.exists():
            return None
        try:
            return read_checkpoint(self._checkpoint_path, fingerprint)
        except InputError:
            if self._options.overwrite:
                return None
            raise
