"""Foreground and background colour histograms."""

from dataclasses import dataclass

import numpy as np

from purepose.runtime.jit import jit_inline, jit_kernel

_BINS_PER_CHANNEL = 16
_HISTOGRAM_BLUR = np.float32(0.166)  # Fraction of a bin's count that moves to each neighbour.
_MIN_LIKELIHOOD = np.float32(1e-6)  # Added to every bin, so that an unseen colour has posterior 0.5.


@dataclass(frozen=True, eq=False)
class ColourModel:
    """Normalised RGB `histograms` (2, 16³) of the foreground and the background."""

    histograms: np.ndarray

    @classmethod
    def from_image(cls, image: np.ndarray, visible: np.ndarray, valid_mask: np.ndarray) -> ColourModel:
        return cls(_compute_histograms(image, visible, valid_mask))

    def blend_with(self, other: ColourModel, weight: float) -> ColourModel:
        return ColourModel(self.histograms + weight * (other.histograms - self.histograms))

    def compute_layers(self, image: np.ndarray, silhouette: np.ndarray) -> np.ndarray:
        """Return `RegionOfInterest.layers`, with each pixel's foreground posterior by Bayes' rule."""
        return _compute_layers(image, self.histograms, silhouette)


@jit_inline
def _get_bin_index(image: np.ndarray, row: int, column: int) -> np.uint32:
    red, green, blue = image[row, column, 0] >> 4, image[row, column, 1] >> 4, image[row, column, 2] >> 4
    return np.uint32((red * _BINS_PER_CHANNEL + green) * _BINS_PER_CHANNEL + blue)


@jit_kernel
def _compute_histograms(image: np.ndarray, visible: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    counts, one = np.zeros((_BINS_PER_CHANNEL**3, 2), np.float32), np.float32(1)
    for row in range(len(image)):
        for column in range(len(image)):
            index, visibility = _get_bin_index(image, row, column), visible[row, column]
            counts[index, 0] += visibility * visibility
            counts[index, 1] += (one - visibility) * (one - visibility) * valid_mask[row, column]
    foreground_total, background_total = counts[:, 0].sum() + 1e-9, counts[:, 1].sum() + 1e-9
    flat_counts = counts.ravel()
    for stride in 2, 2 * _BINS_PER_CHANNEL, 2 * _BINS_PER_CHANNEL**2:
        flat_counts = _blur_histogram(flat_counts.reshape(-1, _BINS_PER_CHANNEL * stride), stride).ravel()
    histograms = np.empty((2, _BINS_PER_CHANNEL**3), np.float32)
    for i in range(_BINS_PER_CHANNEL**3):
        histograms[0, i] = flat_counts[2 * i] * np.float32(1 / foreground_total)
        histograms[1, i] = flat_counts[2 * i + 1] * np.float32(1 / background_total)
    return histograms


@jit_kernel
def _blur_histogram(lines: np.ndarray, stride: int) -> np.ndarray:
    """Blur along one colour channel, whose adjacent bins are `stride` apart in each row of `lines`."""
    blurred, offset = lines.copy(), np.uint32(stride)
    for line in range(len(lines)):
        for index in range(lines.shape[1] - stride):
            blurred[line, index] += _HISTOGRAM_BLUR * (lines[line, index + offset] - lines[line, index])
        for index in range(lines.shape[1] - stride):
            blurred[line, index + offset] += _HISTOGRAM_BLUR * (
                lines[line, index] - lines[line, index + offset]
            )
    return blurred


@jit_kernel
def _compute_layers(image: np.ndarray, histograms: np.ndarray, silhouette: np.ndarray) -> np.ndarray:
    layers = np.empty((len(image), len(image), 5), np.float32)
    foreground, background = histograms[0], histograms[1]
    posteriors = (foreground + _MIN_LIKELIHOOD) / (
        foreground + background + _MIN_LIKELIHOOD + _MIN_LIKELIHOOD
    )
    for row in range(len(image)):
        for column in range(len(image)):
            for k in range(3):
                layers[row, column, k] = image[row, column, k]
            layers[row, column, 3] = posteriors[_get_bin_index(image, row, column)]
            layers[row, column, 4] = silhouette[row, column]
    return layers
