"""DISP6D's architecture and training hyperparameters, and their presets."""

from dataclasses import dataclass
from typing import NamedTuple

from purepose.geometry.harmonics import HarmonicsKind


class LossWeights(NamedTuple):
    rgb: float
    depth: float
    shape: float
    pose: float
    mask: float
    frame: float


@dataclass(frozen=True)
class Disp6dSettings:
    has_trunk: bool = True  # Use a frozen DINOv2 backbone, which takes 168-pixel crops.
    crop_size: int = 168
    encoder_widths: tuple[int, ...] = (96, 160, 192)
    decoder_side: int = 6  # Size of the first feature map. Each decoder layer doubles it.
    decoder_widths: tuple[int, ...] = (48, 48, 24)
    decoder_kernel: int = 3
    decoded_share: float = 0.25  # Fraction of each batch that is decoded.
    depth_distance: float = 3.0  # Camera distance of the depth target, in bounding box diagonals.
    harmonics: HarmonicsKind = "quaternion"
    conditioning_width: int = 32  # Width of the shape operand of the tensor product.
    conditions_on_shape: bool = True
    block_width: int = 256
    rivals: int = 256  # Negative rotations in the pose loss. With 0, only the positive term remains.
    prototype_memory: float = 0.995  # Momentum of the prototypes' moving average.
    prototype_spread: float = 1e-3  # Standard deviation at initialisation.
    weights: LossWeights = LossWeights(rgb=4, depth=8, shape=0.25, pose=1, mask=3, frame=2)  # noqa: RUF009
    batch_size: int = 64
    reuse: int = 6  # On a CPU, how many times each sample's backbone tokens are used.
    rate: float = 3e-3  # Peak learning rate.
    uses_muon: bool = True

    @property
    def decoder_output_size(self) -> int:
        return self.decoder_side << len(self.decoder_widths)


PRESETS = {
    "compact": Disp6dSettings(),
    "paper": Disp6dSettings(
        has_trunk=False,
        crop_size=128,
        encoder_widths=(128, 256, 512, 512),
        decoder_side=8,
        decoder_widths=(512, 512, 256, 128),
        decoder_kernel=5,
        decoded_share=1,
        depth_distance=1,
        harmonics="euler",
        conditioning_width=128,
        block_width=512,
        rivals=0,
        prototype_memory=0.9995,
        prototype_spread=1,
        weights=LossWeights(rgb=1, depth=1, shape=0.004, pose=0.002, mask=0.01, frame=0.01),
        reuse=1,
        rate=2e-4,
        uses_muon=False,
    ),
}
