"""EXIF orientation, applied to stored pixels."""

import numpy as np

# By orientation: whether to swap the axes, and then whether to reverse x and y.
_TRANSFORMS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_IDENTITY = False, False, False


def get_orientation_transform(orientation: int) -> tuple[bool, bool, bool]:
    return _TRANSFORMS.get(orientation, _IDENTITY)


def orient_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swaps_axes, reverses_x, reverses_y = get_orientation_transform(orientation)
    pixels = pixels.swapaxes(0, 1) if swaps_axes else pixels
    return pixels[:: -1 if reverses_y else 1, :: -1 if reverses_x else 1]
