"""Procedural textures: labels, glazes, screens and touchpads."""

import cv2
import numpy as np

from purepose.synthesis.categories.colours import (
    as_uint8,
    sample_black,
    sample_finish,
    sample_grey,
    sample_product_colour,
    scale_brightness,
)
from purepose.synthesis.categories.primitives import TEXTURE_HEIGHT, choose_option, make_outline

TEXTURE_WIDTH = 192
_TEXTURE_SIZE = np.array([TEXTURE_WIDTH, TEXTURE_HEIGHT])


def generate_label(rng: np.random.Generator, base_colour: np.ndarray) -> np.ndarray:
    """Generate a packaging label: bands, emblems and text in a few colours."""
    image = _make_solid_texture(base_colour)
    colours = np.array([sample_finish(rng, p_black=0.15, p_white=0.25) for _ in range(rng.integers(2, 6))])
    if rng.random() < 0.25:
        image = _generate_mottled_texture(rng, base_colour, colours[0])
    _draw_bands(rng, image, rng.choice(colours, rng.integers(4)), 0.35)
    count = int(np.exp(rng.uniform(0.7, 4.2)))
    for size in np.sort(rng.uniform(0.1, 0.7, count) / count**0.4)[::-1]:
        outline = make_outline(choose_option(rng, 3, 4, 5, 16, 16), choose_option(rng, 0, 0, 0.9))
        outline = outline * size * (rng.uniform(0.3, 0.8), 1)
        _fill_polygon(image, outline + rng.uniform((0, 0.15), (1, 0.85)), rng.choice(colours))
    for _ in range(rng.integers(2, 7)):
        _draw_text(rng, image, rng.uniform((-0.1, 0.2), (0.8, 0.95)), rng.choice(colours))
    return image


def generate_glaze(rng: np.random.Generator, base_colour: np.ndarray) -> np.ndarray:
    """Generate a tableware decoration: a blended glaze, rings or a repeating motif."""
    image, colour, variate = _make_solid_texture(base_colour), sample_product_colour(rng), rng.random()
    if variate < 0.2:
        return _generate_mottled_texture(
            rng, base_colour, scale_brightness(base_colour, 0.6) if rng.random() < 0.6 else colour
        )
    if variate < 0.65:
        repeats, rows = rng.integers(4, 17), choose_option(rng, 1, 1, 2, 4, 6)
        motif = make_outline(choose_option(rng, 3, 4, 12))
        if rng.random() < 0.5:
            motif = rng.normal(0, 0.7, (9, 2))
        motif = motif * rng.uniform(0.15, 0.45, 2) / (repeats, rows + rng.uniform(0, 3))
        for row, y in enumerate((np.arange(rows) + rng.uniform(0.2, 0.7)) / rows):
            for x in (np.arange(repeats + 1) - row % 2 / 2) / repeats:
                _fill_polygon(image, np.add(motif, (x, y)), colour)
    if variate > 0.45:
        _draw_bands(rng, image, np.tile(colour, (int(rng.integers(1, 6)), 1)), choose_option(rng, 0.05, 0.3))
    return image


def generate_screen(rng: np.random.Generator, on_probability: float) -> np.ndarray:
    """Generate a display: off with faint reflections, or on with a wallpaper and windows."""
    if rng.random() > on_probability:
        return _generate_mottled_texture(rng, sample_grey(rng, 5, 30), sample_grey(rng, 8, 60))
    image = _generate_mottled_texture(rng, sample_product_colour(rng), sample_product_colour(rng))
    for _ in range(rng.integers(4)):
        (left, top), (right, bottom) = rng.uniform(0, 0.4, 2), rng.uniform(0.55, 1.1, 2)
        _fill_rectangle(image, left, top, right, bottom, sample_finish(rng, p_black=0.2, p_white=0.6))
        colour = sample_product_colour(rng)
        _fill_rectangle(image, left, top, right, top + 0.05, colour)
        for y in np.arange(top + 0.1, bottom - 0.05, rng.uniform(0.04, 0.2)):
            _fill_rectangle(image, left + 0.03, y, rng.uniform(left + 0.03, right), y + 0.005, colour)
    _fill_rectangle(image, 0, rng.uniform(0.94, 1.04), 1, 1.1, sample_finish(rng, p_black=0.5, p_silver=0.3))
    return image


def generate_deck(
    rng: np.random.Generator,
    case_colour: np.ndarray,
    well_colour: np.ndarray,
    margin: float,
    top: float,
    bottom: float,
) -> np.ndarray:
    """Generate a laptop's touchpad and keyboard well. The hinge is at the top of the image."""
    image = _make_solid_texture(case_colour)
    _fill_rectangle(image, margin, top, 1 - margin, bottom, well_colour)
    centre, half_width = 0.5 - choose_option(rng, 0, 0, 0.08), rng.uniform(0.11, 0.23)
    pad_colour = (
        scale_brightness(case_colour, rng.uniform(0.75, 1.2))
        if rng.random() < 0.85
        else sample_finish(rng, 0.5, 0.5)
    )
    _fill_rectangle(
        image,
        centre - half_width,
        bottom + 0.05,
        centre + half_width,
        0.96,
        scale_brightness(case_colour, 0.75),
    )
    end = choose_option(rng, 0.95, 0.95, 0.88)  # A shorter pad leaves room for its buttons.
    _fill_rectangle(
        image, centre - half_width + 0.006, bottom + 0.06, centre + half_width - 0.006, end, pad_colour
    )
    if rng.random() < 0.3:
        x = choose_option(rng, 0.04, 0.88)
        _fill_rectangle(image, x, 0.8, x + 0.06, 0.9, sample_product_colour(rng))
    return image


def generate_badge(rng: np.random.Generator, base_colour: np.ndarray) -> np.ndarray:
    """Generate a brand name that fills a small panel."""
    image = _make_solid_texture(base_colour)
    colour = sample_grey(rng, 170, 250) if base_colour.mean() < 120 else sample_black(rng)
    cv2.putText(image, _sample_word(rng, 5), (4, 48), cv2.FONT_HERSHEY_SIMPLEX, 1.7, colour.tolist(), 4)
    return cv2.resize(image[:64], (48, TEXTURE_HEIGHT), interpolation=cv2.INTER_AREA)


def _make_solid_texture(base_colour: np.ndarray) -> np.ndarray:
    return np.tile(base_colour, (TEXTURE_HEIGHT, TEXTURE_WIDTH, 1))


def _generate_mottled_texture(rng: np.random.Generator, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    blend = rng.random((*np.exp(rng.uniform(0.7, 2.6, 2)).astype(int), 1))
    blend[:, -1] = blend[:, 0]  # Tile horizontally, since the texture wraps around a vessel.
    coarse = as_uint8(blend * first + (1 - blend) * second)
    return cv2.resize(coarse, (TEXTURE_WIDTH, TEXTURE_HEIGHT), interpolation=cv2.INTER_CUBIC)


def _draw_bands(rng: np.random.Generator, image: np.ndarray, colours: np.ndarray, max_width: float) -> None:
    for colour in colours:
        centre, half_width = choose_option(rng, 0, 1, *rng.random(3)), rng.uniform(0.005, max_width / 2)
        _fill_rectangle(image, 0, centre - half_width, 1, centre + half_width, colour)


def _fill_polygon(image: np.ndarray, outline: np.ndarray, colour: np.ndarray) -> None:
    cv2.fillPoly(image, [(outline * _TEXTURE_SIZE).astype(np.int32)], colour.tolist(), cv2.LINE_AA)


def _fill_rectangle(
    image: np.ndarray, left: float, top: float, right: float, bottom: float, colour: np.ndarray
) -> None:
    start, end = [
        (int(x * TEXTURE_WIDTH), int(y * TEXTURE_HEIGHT)) for x, y in ((left, top), (right, bottom))
    ]
    cv2.rectangle(image, start, end, colour.tolist(), cv2.FILLED)


def _draw_text(rng: np.random.Generator, image: np.ndarray, start: np.ndarray, colour: np.ndarray) -> None:
    word, font_scale = _sample_word(rng, rng.integers(3, 12)), choose_option(rng, 0.25, 0.4, 0.6, 0.9)
    origin = (start * _TEXTURE_SIZE).astype(int).tolist()
    cv2.putText(
        image, word, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, colour.tolist(), 1 + int(font_scale > 0.5)
    )


def _sample_word(rng: np.random.Generator, length: int | np.integer) -> str:
    word = "".join(map(chr, rng.integers(ord("A"), ord("Z") + 1, length)))
    return word if rng.random() < 0.5 else word.capitalize()
