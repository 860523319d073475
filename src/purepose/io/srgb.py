"""Conversion between sRGB bytes and linear intensities."""

import numpy as np


def srgb_to_linear(colours: np.ndarray) -> np.ndarray:
    """Decode bytes to [0, 1], by IEC 61966-2-1."""
    levels = np.arange(256) / 255
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)[colours]


def linear_to_srgb(linear: np.ndarray) -> np.ndarray:
    linear = np.nan_to_num(linear).clip(0, 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(255 * encoded).astype(np.uint8)
