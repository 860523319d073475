"""Procedural mugs and bowls: surfaces of revolution about the y axis, of radius about 1."""

import numpy as np

from purepose.synthesis.categories.colours import sample_finish, sample_white
from purepose.synthesis.categories.primitives import (
    Primitive,
    Y,
    choose_option,
    evaluate_superellipse,
    make_outline,
    revolve_profile,
    sweep_section,
)
from purepose.synthesis.categories.textures import generate_glaze, generate_label


def generate_mug(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    height = rng.triangular(1.3, 2.3, 3.5)
    vertical = np.r_[0, 0.015, 0.05, 0.1, np.linspace(0.18, 0.9, 7), 0.95, 1]
    radii = np.ones_like(vertical)
    if rng.random() < 0.45:  # Tapered, usually towards the foot.
        radii -= rng.triangular(-0.3, 0.2, 0.45) * (1 - vertical) ** rng.uniform(1, 2.5)
    if rng.random() < 0.3:  # Convex or concave.
        radii += rng.uniform(-0.12, 0.28) * np.sin(np.pi * vertical ** rng.uniform(0.6, 1.1))
    if rng.random() < 0.25:  # A flared lip.
        radii += rng.uniform(0.03, 0.15) * vertical**8
    heel = rng.uniform(0.1, 0.5) if rng.random() < 0.35 else rng.uniform(0.02, 0.06)
    radii *= 1 - 0.9 * heel * (1 - np.sqrt(1 - np.clip(1 - vertical / heel, 0, 1) ** 2))
    wall, thickness = np.column_stack([radii, vertical * height]), rng.triangular(0.03, 0.08, 0.18)

    base_colour = sample_finish(rng, p_black=0.1, p_silver=0.04, p_white=0.36)
    inner_colour = base_colour if rng.random() < 0.5 else sample_finish(rng, p_black=0.1, p_white=0.65)
    generate_texture = (generate_label, generate_glaze, None)[rng.choice(3, p=(0.4, 0.25, 0.35))]
    outside = generate_texture(rng, base_colour) if generate_texture else base_colour
    rim = inner_colour if rng.random() < 0.85 else sample_finish(rng, p_black=0.4)
    outline = make_outline(segment_count, rng.uniform(0.2, 0.6) if rng.random() < 0.04 else 0)
    primitives = _build_vessel(wall, thickness, outline, (outside, rim, inner_colour))
    primitives.append(_generate_foot(rng, radii[0], outline, base_colour, ring_probability=0.15 + heel))
    primitives.append(
        _generate_handle(
            rng, wall, thickness, segment_count, base_colour if rng.random() < 0.7 else inner_colour
        )
    )
    return primitives


def generate_bowl(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    height, base = rng.triangular(0.3, 0.85, 1.4), rng.triangular(0.2, 0.42, 0.8)
    t = np.linspace(0, 1, 13)
    # A blend of a cone and an arc. An arc past a quarter turn curls the lip inwards.
    sweep = rng.uniform(1.9, 2.2) if rng.random() < 0.12 else rng.uniform(1.1, 1.65)
    arc = evaluate_superellipse(sweep * t - np.pi / 2, rng.triangular(-0.2, 0, 0.35))
    arc = (arc - arc[0]) / np.ptp(arc, axis=0)
    roundness = rng.uniform(0, 0.7) if rng.random() < 0.3 else 1
    radial, vertical = (roundness * arc + (1 - roundness) * t[:, None]).T
    radii = base + (1 - base) * radial
    if rng.random() < 0.35:  # A flared lip, or a brim.
        radii += rng.uniform(0.03, 0.25) * t ** rng.uniform(5, 25)
    wall, thickness = np.column_stack([radii, vertical * height]), rng.triangular(0.015, 0.04, 0.12)

    base_colour = sample_finish(rng, p_black=0.08, p_silver=0.06, p_white=0.36)
    inner_colour = base_colour if rng.random() < 0.65 else sample_finish(rng, p_black=0.1, p_white=0.6)
    generate_texture = (generate_label, generate_glaze, None)[rng.choice(3, p=(0.08, 0.42, 0.5))]
    outside = generate_texture(rng, base_colour) if generate_texture else base_colour
    inside = generate_glaze(rng, inner_colour) if rng.random() < 0.25 else inner_colour
    rim = inner_colour if rng.random() < 0.7 else sample_finish(rng, p_black=0.3)
    outline = make_outline(segment_count, rng.uniform(0.2, 0.7) if rng.random() < 0.06 else 0)
    primitives = _build_vessel(wall, thickness, outline, (outside, rim, inside))
    primitives.append(_generate_foot(rng, base, outline, base_colour, ring_probability=0.55))
    return [primitive.rotate(Y, 45) for primitive in primitives] if rng.random() < 0.2 else primitives


def _build_vessel(
    wall: np.ndarray, thickness: float, outline: np.ndarray, materials: tuple[np.ndarray, ...]
) -> list[Primitive]:
    """Build the outer surface, rounded rim and inner surface of `wall`, (radius, y) from the base up."""
    radius, height = wall[-1]
    inner = wall * (1 - thickness / radius, 1 - thickness / height) + (0, thickness)
    rim = (radius - thickness / 2, height) + thickness / 2 * evaluate_superellipse(
        np.linspace(0, np.pi, 5), 0
    )
    profiles = wall, rim, np.vstack([inner[::-1], (0, thickness)])
    return [
        revolve_profile(profile, outline, material)
        for profile, material in zip(profiles, materials, strict=True)
    ]


def _generate_foot(
    rng: np.random.Generator,
    radius: float,
    outline: np.ndarray,
    material: np.ndarray,
    ring_probability: float,
) -> Primitive:
    """Generate the underside: a foot ring with `ring_probability`, and otherwise nearly flat."""
    height = rng.triangular(0.03, 0.05, 0.25) if rng.random() < ring_probability else 0.01
    splayed = radius + height * rng.uniform(-0.2, 0.8)
    profile = [(0, 0), (0.8 * radius, 0), (0.87 * splayed, -height), (splayed, -height), (radius, 0)]
    return revolve_profile(profile, outline, material if rng.random() < 0.8 else sample_white(rng))


def _generate_handle(
    rng: np.random.Generator, wall: np.ndarray, thickness: float, segment_count: int, material: np.ndarray
) -> Primitive:
    """Generate a handle on the +x side: D-shaped, C-shaped, square or ear-shaped."""
    radii, heights = wall.T
    top, bottom = heights[-1] * rng.uniform((0.76, 0.14), (0.92, 0.4))
    sweep = rng.uniform(1.7, 2.3) if rng.random() < 0.35 else rng.uniform(1.3, np.pi / 2)
    squareness = rng.uniform(0.3, 0.85) if rng.random() < 0.3 else rng.uniform(-0.1, 0.2)
    radial, vertical = evaluate_superellipse(
        np.linspace(-sweep, sweep, max(segment_count * 3 // 4, 7)), squareness
    ).T
    radial, vertical = (radial - radial[0]) / np.ptp(radial), (vertical - vertical.min()) / np.ptp(vertical)
    if rng.random() < 0.4:  # An ear is widest near its top.
        vertical = vertical + rng.uniform(0.1, 0.3) * radial * (1.2 - vertical)
        radial = radial * (1 - rng.uniform(0, 0.5) * (1 - vertical))
    y = bottom + (top - bottom) * vertical
    x = np.interp(y, heights, radii) + radial / radial.max() * rng.triangular(0.5, 0.85, 1.25) - thickness / 2
    half_sizes = rng.triangular(0.035, 0.095, 0.17), rng.triangular(0.06, 0.14, 0.25)
    section = make_outline(8 if segment_count < 16 else 12, choose_option(rng, 0, 0.3, 0.6)) * half_sizes
    handle = sweep_section(np.column_stack([x, y]), section, material)
    # Clamp the ends inside the wall, so that they neither penetrate it nor leave a gap.
    x, y, z = np.moveaxis(handle.points, 2, 0)
    inset = np.sqrt(np.maximum((np.interp(y, heights, radii) - 0.8 * thickness) ** 2 - z**2, 0))
    x = np.maximum(x, inset)
    x[[0, -1]] = inset[[0, -1]]
    return Primitive(np.dstack([x, y, z]), material)
