"""Dense patch features of a full image, blended from overlapping tiles of the encoder's input size."""

from itertools import product

import cv2
import numpy as np

from purepose.features.encoder import ImageEncoder
from purepose.runtime.threads import map_in_threads

_MIN_TILE_OVERLAP = 2  # In patches.


def extract_feature_map(encoder: ImageEncoder, image: np.ndarray, patch_count: int) -> np.ndarray:
    """Return features (rows, columns, channels) of `image`, scaled to `patch_count` patches long."""
    grid_size, patch_size = encoder.grid_size, encoder.size // encoder.grid_size
    exact_shape = np.array(image.shape[:2]) * patch_count / max(image.shape[:2])
    shape = np.maximum(np.round(exact_shape), 1).astype(int)
    is_upsampling = patch_count * patch_size > max(image.shape[:2])
    scaled = cv2.resize(
        image,
        (shape[::-1] * patch_size).tolist(),
        interpolation=cv2.INTER_CUBIC if is_upsampling else cv2.INTER_AREA,
    )
    padded_shape = np.maximum(shape, grid_size)
    pad_bottom, pad_right = (padded_shape - shape) * patch_size
    scaled = cv2.copyMakeBorder(scaled, 0, pad_bottom, 0, pad_right, cv2.BORDER_CONSTANT)
    tile_origins = list(product(*(_compute_tile_offsets(length, grid_size) for length in padded_shape)))

    def encode_tile(origin: tuple[int, ...]) -> np.ndarray:
        top, left = np.multiply(origin, patch_size)
        tile = scaled[top : top + encoder.size, left : left + encoder.size]
        return encoder(np.ascontiguousarray(tile)).reshape(grid_size, grid_size, -1)

    tiles = list(map_in_threads(encode_tile, tile_origins))
    ramp = np.minimum(np.arange(grid_size), np.arange(grid_size)[::-1]).astype(np.float32) + 0.5
    blend_weights = np.outer(ramp, ramp)[..., None]  # Patches at a tile's border have half the context.
    feature_sums = np.zeros((*padded_shape, tiles[0].shape[2]), np.float32)
    weight_sums = np.zeros((*padded_shape, 1), np.float32)
    for (top, left), tile in zip(tile_origins, tiles, strict=True):
        feature_sums[top : top + grid_size, left : left + grid_size] += blend_weights * tile
        weight_sums[top : top + grid_size, left : left + grid_size] += blend_weights
    return (feature_sums / weight_sums)[: shape[0], : shape[1]]


def _compute_tile_offsets(length: int, grid_size: int) -> list[int]:
    tile_count = -(-(length - _MIN_TILE_OVERLAP) // (grid_size - _MIN_TILE_OVERLAP))
    return np.linspace(0, length - grid_size, tile_count).round().astype(int).tolist()
