"""Colour histograms with two chromaticity axes and one brightness axis.

Brightness is binned coarsely, because it varies most with lighting.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

_CHANNEL_OFFSET = 12  # Added to each channel, to suppress chromaticity noise in dark pixels.
HISTOGRAM_SHAPE = 24, 24, 8


def compute_colour_bins(rgb: np.ndarray) -> np.ndarray:
    """Return the flat histogram index of each uint8 colour in `rgb` (..., 3)."""
    red, green, blue = np.moveaxis(rgb.astype(np.float32) + _CHANNEL_OFFSET, -1, 0)
    total = red + green + blue
    coordinates = (
        12 + 20 * (red - green) / total,
        12 + 20 * ((red + green) / 2 - blue) / total,
        total / 96 - 0.375,
    )
    return np.ravel_multi_index(
        [coordinate.astype(int) for coordinate in coordinates], HISTOGRAM_SHAPE, mode="clip"
    )


def count_colours(bins: np.ndarray) -> np.ndarray:
    return np.bincount(bins.ravel(), minlength=np.prod(HISTOGRAM_SHAPE))


def normalise_histogram(counts: np.ndarray) -> np.ndarray:
    """Return `counts` smoothed with a Gaussian and normalised to sum to 1."""
    smoothed = gaussian_filter(
        counts.reshape(HISTOGRAM_SHAPE).astype(np.float32), 0.6, mode="nearest"
    ).ravel()
    return smoothed / max(smoothed.sum(), 1)
