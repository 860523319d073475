"""DINOv2's patch tokens as an 8-bit ONNX graph."""

from pathlib import Path

import timm
import torch
from torch import Tensor, nn

from purepose.files.disp6d import EncoderId
from purepose.networks.export import export_module
from purepose.networks.rounding import round_products

# This layer gives the register tokens huge values, beside which the patches' would round to nothing.
_UNROUNDED = "/blocks/blocks.4/mlp/fc2/MatMul"


class PatchTokens(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, encoder: EncoderId, weights: Path) -> None:
        super().__init__()
        self.model = timm.create_model(
            encoder.name.removeprefix("timm/"),
            pretrained=True,
            pretrained_cfg_overlay={"file": weights},
            img_size=encoder.crop_size,
        )
        self.model.blocks = self.model.blocks[: encoder.blocks]
        # A whole row of each: ONNX Runtime is slow to broadcast along three values.
        for key in "mean", "std":
            row = torch.tensor(self.model.pretrained_cfg[key])
            self.register_buffer(key, 255 * row.repeat(encoder.crop_size, 1))

    def forward(self, crops: Tensor) -> Tensor:
        images = ((crops.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        return self.model.forward_features(images)[:, self.model.num_prefix_tokens :]


@torch.no_grad()
def export_patch_tokens(encoder: EncoderId, weights: Path) -> bytes:
    """A graph from one crop (1, size, size, 3) of RGB bytes to its tokens (1, patches, channels)."""
    with torch.random.fork_rng(devices=[]):
        module = PatchTokens(encoder, weights).eval()
    crop = torch.zeros(1, encoder.crop_size, encoder.crop_size, 3, dtype=torch.uint8)
    return round_products(export_module(module, (crop,), free_axes=()), [_UNROUNDED])
