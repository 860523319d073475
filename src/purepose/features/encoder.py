"""Image encoders that return one feature vector per patch."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from purepose.model_file import (
    KeyTable,
)
from purepose.runtime.inference import Network

ENCODER_ID_KEYS: KeyTable = {"name": "name", "sha256": "sha256", "crop_size": "crop_size", "blocks": "blocks"}


@dataclass(frozen=True)
class EncoderId:
    """Identifies a pretrained encoder: Hugging Face name, SHA-256 of the weights, input size and depth."""

    name: str
    sha256: str
    crop_size: int
    blocks: int


class ImageEncoder(Protocol):
    """Maps a uint8 RGB crop (size, size, 3) to patch features (grid_size², channels), in row-major order."""

    @property
    def size(self) -> int: ...

    @property
    def grid_size(self) -> int: ...

    def __call__(self, crop: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class PatchEncoder:
    """Returns the patch tokens of a vision transformer."""

    network: Network
    size: int
    grid_size: int

    def __call__(self, crop: np.ndarray) -> np.ndarray:
        return self.network(crop[None])[0][0]


def downsample_area(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(image.astype(np.float32, copy=False), (size, size), interpolation=cv2.INTER_AREA)
