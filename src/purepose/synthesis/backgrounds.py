"""Procedural backgrounds with natural image statistics (the dead leaves model)."""

from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np

from purepose.synthesis.random_streams import RandomStream

IMAGE_SIZE = 384
DEFAULT_GENERATED_COUNT = 64


class Backgrounds:
    """Samples patches from a pool of generated images. Half come from `images`, if there are any."""

    def __init__(
        self, seed: int, images: Sequence[np.ndarray] = (), generated_count: int = DEFAULT_GENERATED_COUNT
    ) -> None:
        self._generated_images = _generate_images(seed, generated_count)
        self._user_images = list(images)

    def sample_patch(self, rng: np.random.Generator, size: int, zoom: float = 1.0) -> np.ndarray:
        """Return a uint8 RGB patch (size, size, 3). A larger `zoom` covers more of the source image."""
        if self._user_images and (not self._generated_images or rng.random() < 0.5):
            return _sample_rotated_patch(
                rng, self._user_images[rng.integers(len(self._user_images))], size, zoom
            )
        patch = _sample_rotated_patch(
            rng, self._generated_images[rng.integers(len(self._generated_images))], size, zoom
        )
        colour_matrix = np.eye(3)[rng.permutation(3) if rng.random() < 0.3 else np.arange(3)]
        colour_matrix += rng.uniform(-0.2, 0.7) * (1 / 3 - colour_matrix)
        contrast = rng.uniform(0.02, 0.3) if rng.random() < 0.12 else rng.uniform(0.6, 1.25)
        return cv2.transform(
            patch, np.column_stack([contrast * colour_matrix, (1 - contrast) * 255 * sample_colour(rng)])
        )


@lru_cache(4)  # Generation takes seconds, and every part or variant requests the same pool.
def _generate_images(seed: int, count: int) -> list[np.ndarray]:
    rng = np.random.default_rng([seed, RandomStream.BACKGROUNDS])
    return [_generate_dead_leaves(rng) for _ in range(count)]


def sample_colour(rng: np.random.Generator) -> np.ndarray:
    """Sample an RGB colour in [0, 1], biased towards the low saturation of real objects."""
    if rng.random() < 0.2:
        return np.clip(rng.choice([0.08, 0.9]) + rng.normal(0, 0.05) + rng.normal(0, 0.015, 3), 0, 1)
    grey = rng.uniform(0.05, 0.95)
    saturated = rng.beta(0.7, 0.7, 3)
    if rng.random() < 0.5:  # Favour reds, browns, yellows and blues over greens and purples.
        saturated = np.sort(saturated)[:: -1 if rng.random() < 0.65 else 1]
    return grey + rng.random() ** 0.8 * (saturated - grey)


def _sample_rotated_patch(rng: np.random.Generator, image: np.ndarray, size: int, zoom: float) -> np.ndarray:
    height, width = image.shape[:2]
    angle, extent = rng.uniform(0, 2 * np.pi), zoom * rng.uniform(0.16, 0.6) * min(height, width)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = linear * (1, rng.uniform(1, 1.6)) * extent / size
    shift = rng.uniform(0.2, 0.8, 2) * (width, height) - linear.sum(axis=1) * size / 2
    return cv2.warpAffine(
        image,
        np.column_stack([linear, shift]),
        (size, size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT,
    )


def _generate_fractal_noise(rng: np.random.Generator, channels: int) -> np.ndarray:
    """Generate multi-octave value noise with unit standard deviation."""
    noise, persistence = np.zeros((3, 3, channels), np.float32), rng.uniform(0.5, 0.95)
    for octave, size in enumerate([IMAGE_SIZE >> k for k in range(6, -1, -1)]):
        noise = cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC).reshape(size, size, channels)
        noise += rng.standard_normal(noise.shape, np.float32) * persistence**octave
    return noise / noise.std()


def _generate_dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Draw shapes with power-law sizes, roughly largest first, and modulate them with noise."""
    image = np.empty((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    palette = [(255 * sample_colour(rng)).tolist() for _ in range(rng.integers(6, 40))]
    image[:] = palette[0]
    count = int(np.exp(rng.uniform(np.log(40), np.log(700))))
    sizes = np.sort(np.minimum(110 * rng.pareto(1.3, count) / count**0.4 + 3, 170))[::-1]
    for size in sizes * np.exp(rng.normal(0, 0.35, count)):
        _draw_leaf(rng, image, size, *(palette[i] for i in rng.integers(len(palette), size=2)))
    shade = 1 + rng.uniform(0.04, 0.25) * _generate_fractal_noise(rng, 1)
    return np.clip(image * shade + rng.uniform(0, 14) * _generate_fractal_noise(rng, 3), 0, 255).astype(
        np.uint8
    )


def _draw_leaf(
    rng: np.random.Generator, image: np.ndarray, size: float, colour: list, detail_colour: list
) -> None:
    centre, variate, angle = rng.uniform(0, IMAGE_SIZE, 2), rng.random(), rng.uniform(0, np.pi)
    basis = size * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    basis[1] *= rng.uniform(0.2, 1)

    def transform_points(points: np.ndarray) -> list[np.ndarray]:
        return [(points @ basis + centre).astype(np.int32)]

    square, angles = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]), np.linspace(0, 2 * np.pi, 32)
    if variate < 0.35:
        radius = 1 + rng.uniform(0, 0.3) * np.sin(rng.integers(2, 6) * angles)
        cv2.fillPoly(
            image, transform_points((radius * [np.cos(angles), np.sin(angles)]).T), colour, cv2.LINE_AA
        )
    elif variate < 0.5:
        cv2.fillPoly(
            image, transform_points(rng.normal(0, 0.8, (rng.integers(3, 7), 2))), colour, cv2.LINE_AA
        )
    elif variate < 0.8:
        cv2.fillPoly(image, transform_points(square), colour, cv2.LINE_AA)
        if size > 12 and rng.random() < 0.5:  # A grid, like text, keys, tiles or stripes.
            cells = rng.integers(1, 7, 2)
            for cell in np.argwhere(rng.random(cells) < 0.65):
                cv2.fillPoly(
                    image,
                    transform_points((0.7 * square + 2 * cell + 1) / cells - 1),
                    detail_colour,
                    cv2.LINE_AA,
                )
    elif variate < 0.9:  # A cable.
        path = 3 * np.stack([angles / np.pi - 1, rng.random() * np.sin(angles * rng.random())], axis=1)
        cv2.polylines(image, transform_points(path), False, colour, int(rng.integers(1, 5)), cv2.LINE_AA)
    else:
        word = "".join(map(chr, rng.integers(48, 123, rng.integers(2, 12))))
        corner, thickness = centre.astype(int).tolist(), int(rng.integers(1, 4))
        cv2.putText(
            image, word, corner, cv2.FONT_HERSHEY_SIMPLEX, min(0.3 + size / 25, 2), detail_colour, thickness
        )


@cache
def get_default_backgrounds() -> Backgrounds:
    return Backgrounds(0, generated_count=32)
