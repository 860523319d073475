"""Random colours of common materials, as uint8 RGB."""

import colorsys

import numpy as np
from numpy.typing import ArrayLike

from purepose.synthesis.backgrounds import sample_colour
from purepose.synthesis.categories.primitives import choose_option


def as_uint8(colour: ArrayLike) -> np.ndarray:
    return np.clip(colour, 0, 255).astype(np.uint8)


def sample_grey(rng: np.random.Generator, min_level: float, max_level: float) -> np.ndarray:
    level = rng.uniform(min_level, max_level)
    return as_uint8(level + rng.normal(0, 1 + level / 80, 3))


def sample_black(rng: np.random.Generator) -> np.ndarray:
    return sample_grey(rng, 12, 52)


def sample_silver(rng: np.random.Generator) -> np.ndarray:
    return sample_grey(rng, 135, 210)


def sample_white(rng: np.random.Generator) -> np.ndarray:
    return sample_grey(rng, 215, 250)


def sample_product_colour(rng: np.random.Generator) -> np.ndarray:
    """Sample a product colour, which is more saturated on average than a background colour."""
    if rng.random() < 0.5:
        return as_uint8(255 * sample_colour(rng))
    hue = choose_option(rng, 0, 0, 0.07, 0.14, 0.33, 0.55, 0.62, rng.random()) + rng.normal(0, 0.025)
    return as_uint8(colorsys.hsv_to_rgb(hue % 1, rng.uniform(0.3, 0.95), rng.uniform(80, 250)))


def sample_finish(
    rng: np.random.Generator, p_black: float = 0, p_silver: float = 0, p_white: float = 0
) -> np.ndarray:
    """Sample black, silver or white with these probabilities, and otherwise a product colour."""
    probabilities = p_black, p_silver, p_white, max(1 - p_black - p_silver - p_white, 0)
    return (sample_black, sample_silver, sample_white, sample_product_colour)[rng.choice(4, p=probabilities)](
        rng
    )


def scale_brightness(colour: np.ndarray, factor: float) -> np.ndarray:
    return as_uint8(colour * float(factor))
