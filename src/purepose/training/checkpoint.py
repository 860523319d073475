"""What a stopped run needs to go on."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from purepose.errors import InputError, reading
from purepose.files.atomic import write_atomically


@dataclass
class History:
    """`stage_step` and `stage_spent` are the step and the budget's share at which `stage` began.
    `setup_spent` is the share that was used before the first step.

    `losses` lists (step, value) for each loss; `validations` lists (step, share right, share precise).
    """

    fingerprint: str
    step: int = 0
    seconds: float = 0.0
    stage: int = 0
    stage_step: int = 0
    stage_spent: float = 0.0
    setup_spent: float = 0.0
    losses: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    validations: list[tuple[int, float, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    history: History
    tensors: dict[str, Tensor]

    def restore(self, network: nn.Module, optimisers: Sequence[torch.optim.Optimizer]) -> None:
        network.load_state_dict(self._under("network"))
        for number, optimiser in enumerate(optimisers):
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            states: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in self._under(f"optimiser{number}").items():
                index, name = int(key.split("/")[0]), key.split("/")[1]
                # Fused Adam needs its moments laid out in memory like their weights.
                is_moment = name != "step"
                states[index][name] = torch.empty_like(weights[index]).copy_(value) if is_moment else value
            optimiser.load_state_dict({**optimiser.state_dict(), "state": states})

    def _under(self, owner: str) -> dict[str, Tensor]:
        return {
            key.partition("/")[2]: value for key, value in self.tensors.items() if key.startswith(f"{owner}/")
        }


def write_checkpoint(
    path: Path, history: History, network: nn.Module, optimisers: Sequence[torch.optim.Optimizer]
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser{number}/{index}/{name}": value for name, value in state.items()}
    flat = {name: value.cpu().contiguous() for name, value in tensors.items()}
    write_atomically(path, safetensors.torch.save(flat, {"history": json.dumps(asdict(history))}))


def read_checkpoint(path: Path, fingerprint: str) -> Checkpoint:
    with reading(path, "checkpoint"), safetensors.safe_open(path, "pt") as file:
        history = History(**json.loads(file.metadata()["history"]))
        if history.fingerprint != fingerprint:
            raise InputError(
                "this unfinished run had other meshes or options. Repeat its command to resume it, "
                "or give --overwrite to start again"
            )
        return Checkpoint(history, file.get_tensors())
