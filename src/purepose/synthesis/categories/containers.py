"""Procedural bottles and cans: surfaces of revolution about the y axis, of radius about 1."""

from typing import NamedTuple

import numpy as np

from purepose.synthesis.categories.colours import (
    as_uint8,
    sample_finish,
    sample_product_colour,
    sample_silver,
    scale_brightness,
)
from purepose.synthesis.categories.primitives import (
    Primitive,
    Y,
    choose_option,
    make_cylinder,
    make_outline,
    make_rounded_box,
    revolve_profile,
)
from purepose.synthesis.categories.textures import generate_label


class BottleStyle(NamedTuple):
    """A style's sampling probability, its ranges of lengths in body radii, and feature probabilities."""

    probability: float
    body: tuple[float, float]
    shoulder: tuple[float, float]
    neck: tuple[float, float]
    neck_radius: tuple[float, float]
    cap: tuple[float, float]
    oval_probability: float = 0
    glass_probability: float = 0
    ribbed_probability: float = 0
    pump_probability: float = 0


WATER = BottleStyle(0.27, (3.2, 5.4), (0.8, 2.4), (0.1, 0.35), (0.3, 0.5), (0.3, 0.6), 0.05, 0.6, 0.6)
WINE = BottleStyle(0.27, (3.4, 5.5), (0.7, 3), (0.6, 2.2), (0.3, 0.43), (0.2, 1.3), 0.03, 0.85)
SHAMPOO = BottleStyle(
    0.2, (2.8, 5.5), (0.2, 1.4), (0.03, 0.2), (0.3, 0.7), (0.5, 1.1), 0.7, pump_probability=0.3
)
FLASK = BottleStyle(0.1, (1.3, 3.5), (0.4, 1.6), (0.2, 1.6), (0.2, 0.42), (0.25, 0.6), 0.5, 0.5)
JAR = BottleStyle(0.09, (1.6, 3.4), (0.15, 0.5), (0.05, 0.2), (0.6, 0.92), (0.3, 0.7), 0.1, 0.25)
THERMOS = BottleStyle(0.07, (4, 6), (0.2, 1), (0.03, 0.3), (0.55, 0.9), (0.5, 1.4))
_STYLES = WATER, WINE, SHAMPOO, FLASK, JAR, THERMOS
# Green, brown and dark glass, clear plastic and water.
_GLASS_COLOURS = (35, 85, 40), (85, 45, 18), (22, 28, 22), (185, 195, 200), (150, 185, 215)


def generate_bottle(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    style = _STYLES[rng.choice(len(_STYLES), p=[style.probability for style in _STYLES])]
    body, shoulder, neck, neck_radius, cap = (
        rng.uniform(*bounds)
        for bounds in (style.body, style.shoulder, style.neck, style.neck_radius, style.cap)
    )
    heights = np.linspace(0, 1, 21)
    radii = np.ones_like(heights)
    if rng.random() < 0.4:  # Tapered, with a waist or a belly.
        radii += rng.uniform(-0.25, 0.12) * (1 - heights)
        radii += rng.uniform(-0.16, 0.16) * np.sin(np.pi * heights ** rng.uniform(0.6, 2)) ** 2
    first_row, last_row = rng.integers((0, 13), (9, 21))  # The rows under the label.
    if rng.random() < style.ribbed_probability:
        radii[1:first_row:2] -= 0.05
        radii[last_row + 1 : -1 : 2] -= 0.05
    heel = rng.uniform(0.04, 0.3)
    wall = np.column_stack([radii, heel + heights * body])
    foot = [(0, 0.08), (radii[0] - heel, 0), (radii[0] - 0.3 * heel, 0.3 * heel)]

    t = np.linspace(0, 1, 10)[1:]
    dome, ogee = 1 - np.sqrt(1 - t**2), (1 - np.cos(np.pi * t)) / 2
    taper_weights = rng.dirichlet([0.6, 0.8, 0.3]) @ [dome, ogee, t]
    top = heel + body + shoulder + neck
    taper = np.column_stack([1 + (neck_radius - 1) * taper_weights, heel + body + shoulder * t])
    mouth = neck_radius * rng.uniform(0.85, 1)

    outline = make_outline(segment_count)
    section = outline
    if rng.random() < style.oval_probability:
        section = make_outline(segment_count, choose_option(rng, 0, 0.3, 0.7)) * (rng.uniform(0.45, 1), 1)
    base_colour = sample_finish(rng, p_black=0.08, p_silver=0.06, p_white=0.3)
    if rng.random() < style.glass_probability:
        base_colour = as_uint8(rng.choice(_GLASS_COLOURS) * rng.normal(1, 0.05, 3) * rng.uniform(0.7, 1.2))
    label_colour = base_colour if rng.random() < 0.25 else sample_finish(rng, p_black=0.08, p_white=0.4)
    primitives = [
        revolve_profile([*foot, *wall[: first_row + 1]], section, base_colour),
        revolve_profile(
            wall[first_row : last_row + 1],
            section,
            generate_label(rng, label_colour) if rng.random() < 0.8 else base_colour,
        ),
    ]
    # The cross-section blends into a circle along the shoulder, to fit the cap.
    upper = [*wall[last_row:], *taper, (mouth, top)]
    neck_scale = min(1, section[0, 0] / neck_radius)
    oval = revolve_profile(upper, section, base_colour)
    rounded = revolve_profile(upper, outline * neck_scale, base_colour)
    blend = np.r_[np.zeros(len(wall) - last_row), taper_weights, 1][:, None, None]
    primitives.append(Primitive(oval.points + blend * (rounded.points - oval.points), base_colour))
    has_pump = rng.random() < style.pump_probability
    primitives += [
        primitive.translate(y=top)
        for primitive in _generate_cap(rng, mouth * neck_scale, cap, outline, has_pump)
    ]
    angle = choose_option(rng, 0, 90)
    return [primitive.rotate(Y, angle) for primitive in primitives]


def _generate_cap(
    rng: np.random.Generator, mouth: float, height: float, outline: np.ndarray, has_pump: bool
) -> list[Primitive]:
    colour = sample_finish(rng, p_black=0.15, p_silver=0.1, p_white=0.3)
    radius = mouth + rng.uniform(0.02, 0.1)
    crown, bevel = radius * rng.triangular(0.7, 1, 1), rng.uniform(0.01, 0.1)
    profile = [(mouth, 0), (radius, 0), (crown, height - bevel), (crown - bevel, height), (0, height)]
    primitives = [revolve_profile(profile, outline, colour)]
    if has_pump:
        stem, spout = rng.uniform((0.3, 0.5), (0.8, 1))
        primitives.append(make_cylinder(0.12, stem, make_outline(8), colour).translate(y=height))
        primitives.append(
            make_rounded_box((spout, 0.22, 0.35), 0.15, 0.05, colour).translate(
                spout / 2 - 0.2, height + stem
            )
        )
    elif rng.random() < 0.1:  # A sports cap's nozzle.
        primitives.append(
            make_cylinder(0.5 * crown, rng.uniform(0.2, 0.5), outline, colour).translate(y=height)
        )
    return primitives


def generate_can(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    """Generate a drink can that tapers at both ends, or a straight tin with optional ribs or plastic lid."""
    outline, is_drink = make_outline(segment_count), rng.random() < 0.5
    metal = (
        sample_silver(rng)
        if rng.random() < 0.8
        else scale_brightness(np.array([215, 175, 90]), rng.uniform(0.7, 1.1))
    )
    if is_drink:
        height = rng.triangular(2.6, 3.6, 5.8)
        foot, heel, mouth, shoulder = rng.uniform((0.7, 0.12, 0.78, 0.2), (0.88, 0.28, 0.92, 0.5))
        wall = [(1, heel), (1, height - shoulder), (0.97, height - 0.7 * shoulder), (mouth, height - 0.06)]
        base = [(0, 0.22), (0.5 * foot, 0.16), (foot - 0.08, 0), (foot, 0), (0.96, 0.7 * heel), (1, heel)]
    else:
        height, mouth = rng.triangular(0.7, 2.7, 5.5), 1
        wall = [(1, y) for y in np.linspace(0.07, height - 0.06, 25)]
        if rng.random() < 0.25:
            wall[5:20:2] = [(1 - 0.009 * height, y) for _, y in wall[5:20:2]]
        base = [(0, 0.05), (0.95, 0.05), (0.97, 0), (1.03, 0), (1.03, 0.06), (1, 0.07)]
    base_colour = sample_finish(rng, p_black=0.08, p_silver=0.1, p_white=0.12)
    outside = generate_label(rng, base_colour) if rng.random() < 0.88 else base_colour
    recess = rng.uniform(0.04, 0.14)
    rim = [(0, -0.06), (0.03, -0.05), (0.03, 0), (-0.03, 0), (-0.06, -recess)]
    rings = [
        (0.78, -recess),
        (0.72, 0.025 - recess),
        (0.62, -recess),
        (0.55, 0.025 - recess),
        (0, 0.025 - recess),
    ]
    lid = np.vstack([np.add(rim, (mouth, height)), np.multiply(rings, (mouth, 1)) + np.array([0, height])])
    primitives = [
        revolve_profile(base, outline, metal),
        revolve_profile(wall, outline, outside),
        revolve_profile(lid, outline, metal),
    ]

    lid_height = height + 0.025 - recess
    if not is_drink and rng.random() < 0.3:
        skirt = rng.uniform(0.12, 0.5)
        primitives.append(
            make_cylinder(1.05, skirt, outline, sample_product_colour(rng)).translate(y=height + 0.02 - skirt)
        )
    elif is_drink or rng.random() < 0.5:
        loop = [(0.12, 0), (0.22, 0), (0.22, 0.03), (0.12, 0.03), (0.12, 0)]
        tab = revolve_profile(loop, make_outline(12), scale_brightness(metal, rng.uniform(0.7, 1.15))).scale(
            x=1.5
        )
        primitives.append(tab.translate(0.2 if is_drink else 0.5, lid_height))
        if is_drink:
            opening = scale_brightness(metal, choose_option(rng, 0.1, 0.85))
            primitives.append(
                make_cylinder(0.22, 0.005, make_outline(12), opening)
                .scale(z=1.3)
                .translate(-0.38, lid_height)
            )
    angle = rng.uniform(0, 360)
    return [primitive.rotate(Y, angle) for primitive in primitives]
