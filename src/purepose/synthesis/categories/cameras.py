"""Procedural cameras about 1 unit wide. The lens points along +x and the grip is at +z."""

import numpy as np

from purepose.synthesis.categories.colours import (
    as_uint8,
    sample_black,
    sample_finish,
    sample_grey,
    sample_silver,
    scale_brightness,
)
from purepose.synthesis.categories.primitives import (
    Primitive,
    Y,
    Z,
    choose_option,
    make_cylinder,
    make_outline,
    make_panel,
    make_rounded_box,
    revolve_profile,
    sweep_section,
)
from purepose.synthesis.categories.textures import generate_badge, generate_screen

DECAL_OFFSET = 0.003  # Lifts a decal off its surface to avoid z-fighting.


def generate_camera(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    generator = (_generate_slr, _generate_compact, _generate_camcorder)[rng.choice(3, p=(0.48, 0.37, 0.15))]
    return generator(rng, min(segment_count, 24))


def _generate_slr(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    """Generate an SLR or mirrorless camera: a grip, a viewfinder housing and a lens of random length."""
    depth, height = rng.uniform((0.22, 0.5), (0.42, 0.68))
    height *= 1.35 if rng.random() < 0.07 else 1  # With a battery grip.
    case_colour, corner_radius = sample_finish(rng, p_black=0.85, p_silver=0.08), rng.uniform(0.03, 0.14)
    trim_colour = sample_silver(rng) if rng.random() < 0.15 else case_colour
    bevel = rng.uniform(0.02, 0.1)
    primitives = _generate_body(rng, depth, height, corner_radius, bevel, case_colour, trim_colour)

    radius = min(rng.uniform(0.21, 0.31), 0.5 * height)
    axis_y, axis_z = max(radius, height * rng.uniform(0.42, 0.5)), -rng.uniform(0.02, 0.14)
    length = rng.uniform(0.7, 1.3) if rng.random() < 0.2 else rng.triangular(0.15, 0.5, 0.8)
    barrel = sample_finish(rng, p_black=0.88, p_silver=0.08, p_white=0.04)
    primitives += [
        primitive.translate(depth / 2, axis_y, axis_z)
        for primitive in _generate_lens(rng, radius, length, segment_count, barrel)
    ]
    if rng.random() < 0.85:
        width, protrusion = rng.uniform((0.2, 0.06), (0.3, 0.22))
        grip = make_rounded_box(
            (depth + protrusion, height * rng.uniform(0.82, 1), width), 0.12, bevel, case_colour
        )
        primitives.append(grip.translate(protrusion / 2 + 0.005, 0, 0.505 - width / 2))
        shutter = make_cylinder(0.035, 0.02, make_outline(8), sample_finish(rng, p_black=0.6, p_silver=0.4))
        primitives.append(
            shutter.translate(depth / 2 + protrusion - 0.1, grip.points[..., 1].max(), 0.5 - width / 2)
        )
    if rng.random() < 0.82:
        primitives += [
            primitive.translate(0, height, axis_z)
            for primitive in _generate_viewfinder(rng, depth, trim_colour)
        ]
    if rng.random() < 0.3:
        primitives += _generate_strap(rng, height)
    return primitives


def _generate_compact(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    depth, height = rng.triangular(0.14, 0.25, 0.5), rng.triangular(0.5, 0.6, 0.85)
    case_colour = sample_finish(rng, p_black=0.4, p_silver=0.35, p_white=0.05)
    trim_colour = case_colour if rng.random() < 0.6 else sample_finish(rng, p_black=0.4, p_silver=0.6)
    corner_radius = rng.uniform(0.015, 0.12)
    primitives = _generate_body(
        rng, depth, height, corner_radius, rng.uniform(0.01, 0.06), case_colour, trim_colour
    )
    radius = height * rng.uniform(0.22, 0.44)
    length = rng.uniform(0.03, 0.08) if rng.random() < 0.3 else rng.uniform(0.1, 0.42)
    barrel = trim_colour if rng.random() < 0.5 else sample_finish(rng, p_black=0.5, p_silver=0.5)
    lens = _generate_lens(rng, radius, length, segment_count, barrel, is_telescopic=rng.random() < 0.7)
    axis_z = -rng.uniform(0, 0.45 - radius)
    primitives += [primitive.translate(depth / 2, 0.47 * height, axis_z) for primitive in lens]
    flash = make_panel(rng.uniform(0.08, 0.18), 0.06, sample_grey(rng, 150, 245))
    primitives.append(
        flash.translate(depth / 2 + 3 * DECAL_OFFSET, 0.84 * height, choose_option(rng, -0.3, 0.1))
    )
    if rng.random() < 0.4:
        grip = make_rounded_box(
            (depth, height * rng.uniform(0.6, 0.9), 0.18), 0.08, 0.03, sample_finish(rng, 0.7, 0.3)
        )
        primitives.append(grip.translate(rng.uniform(0.03, 0.1), 0.02, 0.4))
    return primitives


def _generate_camcorder(rng: np.random.Generator, segment_count: int) -> list[Primitive]:
    """Generate a body elongated along the lens axis, with a hinged screen on the left."""
    height, width = rng.uniform((0.45, 0.36), (0.75, 0.55))
    case_colour, dark_colour = sample_finish(rng, p_black=0.55, p_silver=0.35), sample_black(rng)
    radius = min(width, height) * rng.uniform(0.38, 0.52)
    lens = _generate_lens(rng, radius, rng.uniform(0.08, 0.5), segment_count, sample_finish(rng, 0.7, 0.3))
    primitives = [
        make_rounded_box((1, height, width), rng.uniform(0.03, 0.12), rng.uniform(0.03, 0.11), case_colour),
        make_rounded_box((0.7, 0.7 * height, 0.24), 0.1, 0.08, dark_colour).translate(-0.05, 0.05, width / 2),
        make_rounded_box((0.2, 0.55 * height, 0.6 * width), 0.03, 0.02, dark_colour).translate(
            -rng.uniform(0.42, 0.55), 0.03
        ),
        *[primitive.translate(0.47, height - radius) for primitive in lens],
    ]
    door = [
        make_rounded_box((0.06, 0.36, 0.58), 0.025, 0.02, case_colour).translate(y=-0.18),
        make_panel(0.48, 0.28, generate_screen(rng, 0.3)).rotate(Y, 180).translate(-0.03 - DECAL_OFFSET),
        make_panel(0.25, 0.08, generate_badge(rng, case_colour)).translate(0.03 + DECAL_OFFSET),
    ]
    hinge_angle = rng.uniform(-5, 20) if rng.random() < 0.45 else 90
    primitives += [
        primitive.translate(z=-0.29).rotate(Y, hinge_angle).translate(0.3, height / 2, -width / 2)
        for primitive in door
    ]
    if rng.random() < 0.5:
        eyepiece = make_rounded_box((0.4, 0.16, 0.18), 0.04, 0.04, dark_colour).translate(-0.15)
        primitives.append(eyepiece.rotate(Z, -rng.uniform(0, 30)).translate(-0.3, height - 0.1))
    if rng.random() < 0.3:  # A carrying handle, with a microphone.
        rise = height + rng.uniform(0.12, 0.25)
        path = np.array(
            [(0.35, height - 0.05), (0.35, rise - 0.04), (0.3, rise), (-0.2, rise), (-0.35, 0.9 * height)]
        )
        primitives.append(sweep_section(path, make_outline(8, 0.5) * (0.035, 0.055), dark_colour))
        primitives.append(
            make_cylinder(0.06, 0.35, make_outline(10), dark_colour).rotate(Z, -90).translate(0.28, rise)
        )
    return primitives


def _generate_body(
    rng: np.random.Generator,
    depth: float,
    height: float,
    corner_radius: float,
    bevel: float,
    case_colour: np.ndarray,
    trim_colour: np.ndarray,
) -> list[Primitive]:
    """Generate a still camera's body, with dials on top and a screen and buttons at the rear."""
    primitives = [make_rounded_box((depth, height, 1), corner_radius, bevel, case_colour)]
    if trim_colour is not case_colour:
        plate = make_rounded_box(
            (depth + DECAL_OFFSET, 0.27 * height, 1 + DECAL_OFFSET), corner_radius, bevel, trim_colour
        )
        primitives.append(plate.translate(y=0.73 * height + DECAL_OFFSET))
    controls = (
        sample_finish(rng, p_black=0.55, p_silver=0.45)
        if rng.random() < 0.6
        else scale_brightness(trim_colour, 1.3)
    )
    for z in rng.choice([-0.37, 0.22, 0.36], rng.integers(1, 4), replace=False):
        dial = make_cylinder(
            depth * rng.uniform(0.14, 0.28), rng.uniform(0.04, 0.09), make_outline(12), controls
        )
        primitives.append(dial.translate(0, height - 0.025, z))
    logo = make_panel(0.16, 0.05, generate_badge(rng, trim_colour))
    primitives.append(
        logo.translate(depth / 2 + 2 * DECAL_OFFSET, 0.82 * height, choose_option(rng, -0.32, 0.28))
    )

    width, screen_height = rng.uniform(0.45, 0.64), height * rng.uniform(0.55, 0.74)
    centre, protrusion = 0.42 - width / 2, rng.uniform(0.008, 0.03)
    frame = make_rounded_box(
        (2 * protrusion, screen_height + 0.04, width + 0.04), 0.005, 0, sample_black(rng)
    )
    rear = [
        frame.translate(0, 0.45 * height - screen_height / 2 - 0.02, centre),
        make_panel(width, screen_height, generate_screen(rng, 0.25)).translate(
            protrusion + DECAL_OFFSET, 0.45 * height, centre
        ),
        make_cylinder(0.07, 0.02, make_outline(12), controls)
        .rotate(Z, -90)
        .translate(0, 0.38 * height, -0.33),
    ]
    for y, z in rng.permutation([(y, z) for y in (0.16, 0.62, 0.76) for z in (-0.28, -0.37)])[:4]:
        rear.append(
            make_cylinder(0.022, 0.015, make_outline(6), controls).rotate(Z, -90).translate(0, y * height, z)
        )
    return primitives + [primitive.translate(depth / 2).rotate(Y, 180) for primitive in rear]


def _generate_viewfinder(rng: np.random.Generator, depth: float, colour: np.ndarray) -> list[Primitive]:
    """Generate the viewfinder housing, with its origin on the top of the body."""
    rise, width, overhang = rng.uniform((0.08, 0.3, 0.02), (0.2, 0.48, 0.16))
    housing = make_rounded_box(
        (depth + overhang, 2 * rise, width), rng.uniform(0.02, 0.1), rng.uniform(0, 0.06), colour
    )
    taper = 1 - rng.uniform(0.2, 0.55) * housing.points[..., 1:2] / (2 * rise) * Z
    logo = make_panel(0.45 * width, 0.06, generate_badge(rng, colour))
    return [
        Primitive(housing.points * taper, colour).translate(overhang / 2, -rise),
        logo.translate(depth / 2 + overhang + DECAL_OFFSET, 0.25 * rise),
        make_rounded_box((0.1, 0.13, 0.2), 0.02, 0.02, sample_black(rng)).translate(-depth / 2, rise - 0.16),
        make_rounded_box((0.14, 0.02, 0.13), 0.005, 0, sample_finish(rng, 0.5, 0.5)).translate(-0.03, rise),
    ]


def _generate_lens(
    rng: np.random.Generator,
    radius: float,
    length: float,
    segment_count: int,
    colour: np.ndarray,
    is_telescopic: bool = False,
) -> list[Primitive]:
    """Generate a barrel of rings along +x from the origin, with a front element or cap and optional hood."""
    outline, count = make_outline(segment_count), rng.integers(2, 4 if is_telescopic else 6)
    steps = rng.uniform(0.72, 0.9, count) if is_telescopic else rng.uniform(0.92, 1.09, count)
    radii = radius * steps.cumprod() / steps[0]
    ends = length * rng.dirichlet(np.full(count, 4)).cumsum()
    primitives = [
        make_cylinder(ring, end - start, outline, scale_brightness(colour, rng.uniform(0.7, 1.3))).translate(
            y=start
        )
        for ring, start, end in zip(radii, [-0.08, *ends[:-1]], ends, strict=True)
    ]
    if rng.random() < 0.5:
        ring = rng.integers(count)
        accent = sample_silver(rng) if rng.random() < 0.6 else as_uint8((190, rng.uniform(20, 160), 40))
        stripe = [(radii[ring] + DECAL_OFFSET, ends[ring] - back) for back in (0.02, 0.005)]
        primitives.append(revolve_profile(stripe, outline, accent))
    front, dark_colour = radii[-1], sample_black(rng)
    lip = rng.uniform(0.08, 0.25) if not is_telescopic and rng.random() < 0.15 else 0.025
    flare = front + (lip - 0.025) * rng.uniform(0.1, 0.5)
    bore = front * rng.uniform(0.5, 0.85)
    rim = [(front, 0), (flare, lip), (flare - 0.015, lip), (bore, DECAL_OFFSET)]
    primitives.append(
        revolve_profile(rim, outline, colour if is_telescopic else dark_colour).translate(y=length)
    )
    if rng.random() < 0.25:
        primitives.append(make_cylinder(front, 0.04, outline, dark_colour).translate(y=length))
        logo = make_panel(front, 0.35 * front, generate_badge(rng, dark_colour))
        primitives.append(logo.rotate(Z, 90).translate(y=length + 0.04 + DECAL_OFFSET))
    else:
        glass = as_uint8(rng.uniform(5, 30) + rng.uniform(0, (18, 18, 35)))
        primitives.append(
            revolve_profile(
                [(bore, DECAL_OFFSET), (0.6 * bore, 0.016), (0, 0.022)], outline, glass
            ).translate(y=length)
        )
    return [primitive.rotate(Z, -90) for primitive in primitives]


def _generate_strap(rng: np.random.Generator, height: float) -> list[Primitive]:
    """Generate the two strap ends that hang from the sides of the body."""
    t, primitives = np.linspace(0, 1, 7), []
    for side in -1, 1:
        protrusion, drop = rng.uniform((0.04, 0.3), (0.14, 0.8))
        path = np.column_stack([0.48 + protrusion * np.sin(2.3 * t), height * (0.85 - drop * t**2)])
        primitives.append(
            sweep_section(path, make_outline(4) * (0.012, 0.04), sample_black(rng)).rotate(Y, 90 * side)
        )
    return primitives
