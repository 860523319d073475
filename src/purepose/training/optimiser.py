"""Muon for hidden weights, AdamW for the rest."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))


def fast_arithmetic(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


class Muon(torch.optim.Optimizer):
    """Momentum made orthogonal by Newton-Schulz iteration (Jordan et al. 2024).

    PyTorch's own takes no convolutions, and works in bfloat16 even where that is emulated.
    """

    def __init__(self, groups: Iterable[dict], dtype: torch.dtype, momentum: float = 0.9) -> None:
        super().__init__(groups, {"momentum": momentum, "weight_decay": 0.05})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            decay = 1 - group["lr"] * group["weight_decay"]
            for weight in (each for each in group["params"] if each.grad is not None):
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
                velocity = self.state[weight]["velocity"].lerp_(weight.grad, 1 - group["momentum"])
                update = _as_matrix(weight.grad.lerp_(velocity, group["momentum"])).to(self.dtype)
                # The factor gives the step the size of Adam's, so that one rate serves both.
                rate = group["lr"] * (0.2 * max(update.shape) ** 0.5)
                _as_matrix(weight).mul_(decay).sub_(_orthogonal(update) * rate)


def _as_matrix(weight: Tensor) -> Tensor:
    """A view with one row for each output; convolutions are stored channels last."""
    return weight.permute(0, 2, 3, 1).view(len(weight), -1) if weight.ndim == 4 else weight


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix


def plateau(step: int, progress: float) -> float:
    """A short warm-up, a plateau, then a straight line to zero."""
    return min((step + 1) / 20, 1) * min(max(1 - progress, 0.005) / 0.7, 1)


@dataclass(frozen=True)
class Descent:
    """How a stage steps. `schedule` gives the share of the peak rate, from its steps taken and its progress.

    `betas` and `weight_decay` are AdamW's, whose rate is `adam_rate_ratio` times Muon's.
    """

    uses_muon: bool = True
    schedule: Callable[[int, float], float] = plateau
    betas: tuple[float, float] = 0.9, 0.99
    weight_decay: float = 0
    largest_gradient: float | None = None
    muon_momentum: float = 0.9
    adam_rate_ratio: float = 1

    def optimisers(
        self, rates: dict[nn.Module, float], device: torch.device, is_capturable: bool = False
    ) -> list[torch.optim.Optimizer]:
        """For some modules, each at its own peak rate."""

        def make_group(weights: list[nn.Parameter], peak: float) -> dict[str, Any]:
            # A CUDA graph would keep a float as a constant.
            return {
                "params": weights,
                "lr": torch.tensor(peak, device=device) if is_capturable else peak,
                "peak": peak,
            }

        hidden, other = [], []
        for module, rate in rates.items():
            weights = [weight for weight in module.parameters() if weight.requires_grad]
            layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
            matrices = {
                layer.weight for layer in layers if self.uses_muon and min(layer.weight.shape[:2]) >= 16
            }
            hidden.append(make_group([w for w in weights if w in matrices], rate))
            other.append(make_group([w for w in weights if w not in matrices], rate * self.adam_rate_ratio))
        dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
        adam = torch.optim.AdamW(
            other, betas=self.betas, weight_decay=self.weight_decay, fused=True, capturable=is_capturable
        )
        return [Muon(hidden, dtype, self.muon_momentum), adam]

    def set_rates(self, optimisers: Iterable[torch.optim.Optimizer], step: int, progress: float) -> None:
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                rate = self.schedule(step, min(progress, 1)) * group["peak"]
                group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
