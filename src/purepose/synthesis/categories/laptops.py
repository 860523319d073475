"""Procedural open laptops, 1 unit wide. The hinge is along z and the front faces +x."""

import numpy as np

from purepose.synthesis.categories.colours import sample_black, sample_finish, scale_brightness
from purepose.synthesis.categories.primitives import (
    Primitive,
    X,
    Y,
    Z,
    make_cylinder,
    make_outline,
    make_panel,
    make_rounded_box,
    revolve_profile,
)
from purepose.synthesis.categories.textures import generate_deck, generate_screen

_SQUARE = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1), (1, 1)]) / 2
DECAL_OFFSET = 0.001  # Lifts a decal off its surface to avoid z-fighting.


def generate_laptop(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    depth = rng.triangular(0.6, 0.7, 0.86)
    corner_radius = rng.uniform(0.008, 0.045) if segment_count > 20 else 0.003
    case_colour = sample_finish(rng, p_black=0.33, p_silver=0.37, p_white=0.1)
    thickness = rng.triangular(0.018, 0.04, 0.11)
    opening_angle = rng.triangular(70, 110, 142)
    hinge = make_cylinder(
        rng.uniform(0.008, 0.02), rng.uniform(0.6, 0.9), make_outline(10), sample_black(rng)
    )
    return [
        *_generate_base(rng, depth, thickness, corner_radius, case_colour),
        *[
            primitive.rotate(Z, opening_angle - 90)
            for primitive in _generate_lid(rng, depth, corner_radius, case_colour)
        ],
        hinge.translate(y=-hinge.points[..., 1].max() / 2).rotate(X, 90),
    ]


def _generate_base(
    rng: np.random.Generator, depth: float, thickness: float, corner_radius: float, case_colour: np.ndarray
) -> list[Primitive]:
    """Generate the keyboard half, with its top at y = 0."""
    bevel = rng.uniform(0.002, 0.012)
    shell = make_rounded_box((depth, thickness, 1), corner_radius, bevel, case_colour).translate(
        depth / 2, -thickness
    )
    top = case_colour if rng.random() < 0.8 else sample_finish(rng, p_black=0.5, p_silver=0.4)
    keyboard = _generate_keyboard(rng, 0.97, depth - 0.03, top)
    primitives = [shell, *[primitive.translate(0.015, DECAL_OFFSET) for primitive in keyboard]]
    for side in -1, 1:
        for x in rng.uniform(0.08, 0.4, rng.integers(4)):
            port = make_panel(rng.uniform(0.02, 0.05), 0.35 * thickness, sample_black(rng))
            primitives.append(
                port.rotate(Y, -90 * side).translate(x, -thickness / 2, side * (0.5 + DECAL_OFFSET))
            )
    if rng.random() < 0.3:  # A wedge, thinner at the front.
        slope = rng.uniform(0.2, 0.6) / depth
        primitives = [
            Primitive(primitive.points * (1 - slope * primitive.points[..., :1] * Y), primitive.material)
            for primitive in primitives
        ]
    return primitives


def _generate_keyboard(
    rng: np.random.Generator, width: float, depth: float, case_colour: np.ndarray
) -> list[Primitive]:
    """Generate the touchpad and keys from x = 0.

    The keys have relief, so that the base differs from the lid even in an untextured mesh.
    """
    key_colour = (
        sample_black(rng) if rng.random() < 0.75 else scale_brightness(case_colour, rng.uniform(0.85, 1.2))
    )
    well_colour = scale_brightness(key_colour, rng.uniform(0.4, 0.8)) if rng.random() < 0.55 else case_colour
    margin, top, bottom = rng.uniform((0.01, 0.04, 0.53), (0.1, 0.18, 0.66))
    image = generate_deck(rng, case_colour, well_colour, margin, top, bottom)
    primitives = [make_panel(width, depth, image).rotate(Z, 90).translate(depth / 2)]
    key_height = rng.uniform(0.002, 0.007)
    key = revolve_profile([(1, 0), (0.9, key_height), (0, key_height)], _SQUARE, key_colour)
    columns, pitch, gap = rng.integers(13, 19), depth * (bottom - top) / 6, rng.uniform(0.003, 0.011)
    for row in range(6):
        key_widths = np.ones(columns if row < 5 else columns - 5)
        key_widths[[0, -1]] = rng.uniform(1, 2.2, 2)
        key_widths[4] = 5.5 if row == 5 else 1  # The space bar.
        key_widths *= width * (1 - 2 * margin) / key_widths.sum()
        x = depth * top + (row + 0.5) * pitch
        centres = (key_widths.sum() + key_widths) / 2 - key_widths.cumsum()
        primitives += [
            key.scale(pitch - gap, 1, key_width - gap).translate(x, 0, z)
            for key_width, z in zip(key_widths, centres, strict=True)
        ]
    return primitives


def _generate_lid(
    rng: np.random.Generator, depth: float, corner_radius: float, case_colour: np.ndarray
) -> list[Primitive]:
    """Generate the screen half, upright on the hinge."""
    height, thickness = depth * rng.uniform(0.94, 1.02), rng.triangular(0.008, 0.015, 0.04)
    cover = case_colour if rng.random() < 0.8 else sample_finish(rng, p_black=0.4, p_silver=0.2)
    bezel = sample_black(rng) if rng.random() < 0.65 else case_colour
    side, above, below = rng.uniform((0.015, 0.02, 0.035), (0.06, 0.06, 0.09))
    display = make_panel(1 - 2 * side, height - above - below, generate_screen(rng, on_probability=0.45))
    logo = scale_brightness(cover, 0.6) + 90 if rng.random() < 0.7 else scale_brightness(cover, 0.6)
    emblem = make_cylinder(
        rng.uniform(0.02, 0.06), thickness + DECAL_OFFSET, make_outline(12, rng.random()), logo
    )
    flat_primitives = [
        make_rounded_box((height, thickness, 1), corner_radius, 0.005, cover),
        make_rounded_box((height - 0.008, 2 * DECAL_OFFSET, 0.992), corner_radius, 0, bezel).translate(
            y=-DECAL_OFFSET
        ),
        emblem.scale(z=rng.uniform(1, 2)),
    ]
    return [
        *[primitive.rotate(Z, 90).translate(y=height / 2) for primitive in flat_primitives],
        display.translate(2 * DECAL_OFFSET, (height + below - above) / 2),
    ]
