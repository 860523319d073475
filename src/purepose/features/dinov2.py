"""The pretrained DINOv2 encoder, which ships as the ONNX graph that `networks.dinov2` exports."""

import hashlib
from pathlib import Path

from purepose.errors import InputError
from purepose.features.encoder import EncoderId, PatchEncoder
from purepose.io.pretrained import find_weights
from purepose.runtime.inference import OnnxNetwork

DINOV2 = EncoderId(
    "timm/vit_small_patch14_reg4_dinov2.lvd142m",
    "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d",
    crop_size=168,
    blocks=8,
)
REVISION = "c04b5193082a8d5b0c4856c7937384a48136c5de"
GRAPH_PATH = Path(__file__).parents[1] / "weights/dinov2.onnx"
_PATCH_SIZE = 14


def find_encoder_weights(weights_directory: Path | None) -> Path:
    """Return the original, unquantised weights, which only training on a GPU needs."""
    weights_path = find_weights(DINOV2.name, weights_directory, REVISION)
    if hashlib.sha256(weights_path.read_bytes()).hexdigest() != DINOV2.sha256:
        raise InputError(f"{weights_path}: these are not the weights of {DINOV2.name}, or they are corrupt")
    return weights_path


def load_encoder() -> PatchEncoder:
    network = OnnxNetwork(GRAPH_PATH.read_bytes(), origin=f"the bundled encoder {GRAPH_PATH}")
    return PatchEncoder(network, DINOV2.crop_size, DINOV2.crop_size // _PATCH_SIZE)


def check_encoder(encoder: EncoderId | None, path: Path) -> None:
    if encoder not in (None, DINOV2):
        raise InputError(f"{path}: it was created with an encoder that this purepose lacks: upgrade it")
