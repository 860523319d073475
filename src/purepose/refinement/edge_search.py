"""Edge localisation in the image, along a short search line normal to each rendered edge."""

import numpy as np

from purepose.runtime.jit import jit_inline, jit_kernel

CONTOUR, STEP, CREASE = 0, 1, 2  # Silhouette (holes included), self-occlusion, normal discontinuity.
SEARCH_RADIUS = 7  # Candidate positions on each side of an edge.
_MARGIN = 3  # Samples needed on each side of a position to score it.
_MARGIN_WEIGHTS = np.array([0.6, 0.84, 0.9], np.float32)  # The weight of each of those, nearest first.
_SAMPLE_COUNT, _LAYER_COUNT = 2 * (SEARCH_RADIUS + _MARGIN) + 1, 5
_NOISE_CONTRAST = np.float32(4)  # In grey levels. It keeps sensor noise from looking like an edge.
_CHROMA_WEIGHT = np.float32(4)  # Shadows change brightness, so chroma is the more reliable contour cue.


@jit_inline
def _compute_boundary_likelihood(probabilities: np.ndarray, position: int) -> np.float32:
    """Return the likelihood of a foreground-to-background transition in `probabilities` at `position`."""
    likelihood, half = np.float32(1), np.float32(0.5)
    for distance in range(1, _MARGIN + 1):
        weight = _MARGIN_WEIGHTS[distance - 1]
        likelihood *= half + weight * (probabilities[position + _MARGIN - distance] - half)
        likelihood *= half - weight * (probabilities[position + _MARGIN + distance] - half)
    return likelihood


@jit_kernel
def _sample_lines(
    layers: np.ndarray, pixels: np.ndarray, normals: np.ndarray, pixel_scale: float, sample_spacing: float
) -> np.ndarray:
    """Sample each layer bilinearly along every search line, and concatenate the lines."""
    lines = np.empty((_LAYER_COUNT, len(pixels) * _SAMPLE_COUNT), np.float32)
    flat_layers, size, max_coordinate = layers.ravel(), np.uint32(len(layers)), len(layers) - 1.001
    for i in range(len(pixels)):
        nx, ny = normals[i, 0], normals[i, 1]
        # Indexing is unchecked, so a non-finite coordinate must not become an index.
        u, v = (pixels[i, 0], pixels[i, 1]) if np.isfinite(pixels[i, 0] + pixels[i, 1]) else (0.0, 0.0)
        # Mean distance from the last interior pixel to the edge.
        edge_offset = 0.5 * pixel_scale * max(abs(nx), abs(ny))
        for j in range(_SAMPLE_COUNT):
            offset = edge_offset + (j - SEARCH_RADIUS - _MARGIN) * sample_spacing
            x, y = min(max(u + offset * nx, 0), max_coordinate), min(max(v + offset * ny, 0), max_coordinate)
            column, row = np.uint32(x), np.uint32(y)
            x_fraction, y_fraction = np.float32(x - column), np.float32(y - row)
            base_index = np.uint32((row * size + column) * _LAYER_COUNT)
            row_stride = np.uint32(size * _LAYER_COUNT)
            for k in range(_LAYER_COUNT):
                a, b = np.uint32(base_index + k), np.uint32(base_index + row_stride + k)
                upper = flat_layers[a] + x_fraction * (flat_layers[a + _LAYER_COUNT] - flat_layers[a])
                lower = flat_layers[b] + x_fraction * (flat_layers[b + _LAYER_COUNT] - flat_layers[b])
                lines[k, np.uint32(i * _SAMPLE_COUNT + j)] = upper + y_fraction * (lower - upper)
    return lines


@jit_kernel
def search_lines(
    layers: np.ndarray,
    pixels: np.ndarray,
    normals: np.ndarray,
    kinds: np.ndarray,
    pixel_scale: float,
    sample_spacing: float,
) -> np.ndarray:
    """Return each edge's distribution over 2·SEARCH_RADIUS + 1 positions, `sample_spacing` pixels apart.

    All lines are processed as one float32 array, so that the loops vectorise.
    """
    lines = _sample_lines(layers, pixels, normals, pixel_scale, sample_spacing)
    reds, greens, blues = lines[0], lines[1], lines[2]
    colour_probabilities, mask_probabilities = lines[3], lines[4]
    count, third = max(len(reds) - 2 * _MARGIN, 0), np.float32(1 / 3)
    contrasts, contour_likelihoods = np.empty(count, np.float32), np.empty(count, np.float32)
    for position in range(count):
        before, after = position + _MARGIN - 1, position + _MARGIN + 1
        red = reds[after] - reds[before]
        green = greens[after] - greens[before]
        blue = blues[after] - blues[before]
        grey = (red + green + blue) * third
        chroma = (
            (red - grey) * (red - grey) + (green - grey) * (green - grey) + (blue - grey) * (blue - grey)
        ) * third
        contrasts[position] = _NOISE_CONTRAST + np.sqrt(grey * grey + _CHROMA_WEIGHT * chroma)
    for position in range(count):
        colour_likelihood = _compute_boundary_likelihood(colour_probabilities, position)
        mask_likelihood = _compute_boundary_likelihood(mask_probabilities, position)
        # Exponents 1.5, 1.25 and 0.375, by square roots, which are much faster than logarithms.
        contour_likelihoods[position] = colour_likelihood * np.sqrt(
            np.sqrt(colour_likelihood * mask_likelihood * np.sqrt(mask_likelihood)) * contrasts[position]
        )
    probabilities = np.empty((len(pixels), 2 * SEARCH_RADIUS + 1), np.float32)
    for i in range(len(pixels)):
        total, is_contour = np.float32(0), kinds[i] == CONTOUR
        for position in range(2 * SEARCH_RADIUS + 1):
            index = np.uint32(i * _SAMPLE_COUNT + position)
            probabilities[i, position] = contrasts[index] * (
                contour_likelihoods[index] if is_contour else contrasts[index]
            )
            total += probabilities[i, position]
        normaliser = np.float32(1) / total
        for position in range(2 * SEARCH_RADIUS + 1):
            probabilities[i, position] *= normaliser
    return probabilities
