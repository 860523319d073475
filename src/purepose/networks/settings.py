"""Architecture and training hyperparameters of EA6D and the detector, and their presets."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Settings:
    """Hyperparameters. Widths are ordered from fine to coarse; the latent is `crop_size` / 4 wide.

    The "joint" recipe trains the EDDM and all heads together. The "staged" recipe is the paper's. It requires
    `dense_widths`, which gives the dense outputs a separate decoder.
    """

    recipe: Literal["joint", "staged"] = "joint"
    usual_minutes: float | None = None  # Default run length. If both are None, the part count sets it.
    usual_steps: int | None = None  # Default step count, excluding the detector stage.
    crop_size: int = 128
    crop_padding: float = 1.3
    latent_channels: int = 3
    vae_patch: Literal[1, 2, 4] = 4  # Patch size of the first convolution, in pixels.
    vae_widths: tuple[int, ...] = (24,)  # Each level after the first halves the resolution.
    vae_blocks: int = 1
    trunk: str = "resnet18.tv_in1k"
    trunk_levels: tuple[int, ...] = (1, 2, 3)  # timm's feature indices for strides 4, 8, 16…
    trunk_frozen: tuple[str, ...] = ("conv1", "bn1", "layer1")
    pretrained: bool = True
    rounds_trunk: bool = True  # Quantise the backbone to 8 bits on export.
    fusion: Literal["sum", "attention"] = "sum"
    encoder_widths: tuple[int, ...] = (32, 64, 192)
    encoder_blocks: tuple[int, ...] = (0, 0, 0)  # The backbone already extracts these features.
    decoder_widths: tuple[int, ...] = (64, 128, 192)
    noise_decoder_widths: tuple[int, ...] = (16, 16, 16)
    dense_widths: tuple[int, ...] = ()
    decoder_blocks: int = 0
    attention_blocks: int = 1
    time_width: int = 64
    pose_width: int = 32
    rotation: Literal["6d", "quaternion"] = "6d"
    batch_size: int = 32
    detector_trunk: str = "mobilenetv3_large_100.ra_in1k"
    detector_frozen: tuple[str, ...] = ("conv_stem", "bn1", "blocks.0", "blocks.1")
    detector_widths: tuple[int, ...] = (64, 96, 128)
    scene_size: int = 256
    scene_batch_size: int = 12


PRESETS = {
    "compact": Settings(),
    "gpu": Settings(
        usual_minutes=10,
        crop_size=160,
        vae_widths=(32,),
        trunk="resnet34.tv_in1k",
        encoder_widths=(48, 96, 256),
        decoder_widths=(96, 160, 256),
        attention_blocks=2,
        pose_width=48,
        batch_size=64,
        scene_size=320,
        scene_batch_size=24,
    ),
    "paper": Settings(
        recipe="staged",
        usual_steps=40_000,
        crop_size=256,
        vae_patch=1,
        vae_widths=(128, 256, 512),
        vae_blocks=2,
        trunk="swin_base_patch4_window7_224.ms_in1k",
        trunk_levels=(0, 1, 2, 3),
        trunk_frozen=(),
        rounds_trunk=False,
        fusion="attention",
        encoder_widths=(128, 128, 256, 512),
        encoder_blocks=(2, 2, 2, 2),
        decoder_widths=(128, 256, 512, 512),
        noise_decoder_widths=(128, 256, 512, 512),
        dense_widths=(64, 128, 192, 192),
        decoder_blocks=1,
        time_width=512,
        pose_width=128,
        rotation="quaternion",
        batch_size=12,
    ),
}
