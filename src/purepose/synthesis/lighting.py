"""Deferred shading of a render, with randomised lights and materials."""

import cv2
import numpy as np

from purepose.geometry.pose import normalise_vectors
from purepose.rendering.rasteriser import DEFAULT_ALBEDO, SurfaceRender
from purepose.runtime.jit import jit_kernel
from purepose.synthesis.backgrounds import sample_colour

# `tint` maps (albedo, 1) to the base colour; `pattern_weight` blends a texture over that colour.
MATERIAL = np.dtype(
    [("tint", "f4", (3, 4)), ("pattern_weight", "f4"), ("gloss", "f4"), ("shininess", "f4"), ("metal", "f4")]
)


def sample_material(
    rng: np.random.Generator, has_colour: bool, is_clutter: bool, finish: str = "any"
) -> tuple:
    """Sample a row of `MATERIAL`: matte, glossy or metallic.

    The colour is a perturbation of the mesh's if `has_colour`, and random otherwise.
    """
    if has_colour:
        jitter_scale = 2.2 if rng.random() < 0.15 else 1.0
        colour_matrix = np.eye(3) + jitter_scale * rng.normal(0, 0.14) * (np.eye(3) - 1 / 3)
        colour_matrix += jitter_scale * rng.normal(0, 0.03, (3, 3))
        contrast = rng.uniform(0.75, 1.2)
        tint = np.column_stack(
            [contrast * colour_matrix, np.full(3, 0.3 * (1 - contrast) + rng.normal(0, 0.03))]
        )
    else:
        colour = (
            sample_colour(rng) if is_clutter or rng.random() < 0.6 else np.full(3, rng.uniform(0.15, 0.95))
        )
        tint = np.column_stack([np.diag(np.maximum(colour, 0.08) / DEFAULT_ALBEDO), np.zeros(3)])
    pattern_weight = 0.0
    if rng.random() < 0.3:
        pattern_weight = rng.random() if is_clutter and not has_colour else rng.uniform(0, 0.15)
    gloss = 0.0 if rng.random() < 0.35 else rng.uniform(0.03, 0.6) * rng.random()
    metal = rng.uniform(0.4, 1) if rng.random() < (0.03 if has_colour else 0.2) else 0.0
    if finish != "any" and rng.random() < 0.85:  # `finish` is only a hint.
        gloss = rng.uniform(*(0, 0.05) if finish == "matte" else (0.15, 0.6))
        metal = rng.uniform(0.4, 1) if finish == "metal" else 0.0
    return tint, pattern_weight, gloss + metal, np.exp(rng.uniform(np.log(6), np.log(120))), metal


def shade_scene(
    rng: np.random.Generator,
    scene: SurfaceRender,
    materials: np.ndarray,
    ground: tuple[np.ndarray, float],
    scale: float,
    textures: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Shade `scene` as uint8 RGB, with ambient light and three directional lights.

    Only the first light casts shadows. `ground` is the plane normal·x = offset, textured with `textures[0]`.
    `textures[1]` is blended onto surfaces and reflected by them. `scale` is the object's diameter.
    """
    normal, offset = ground
    directions = normalise_vectors(rng.normal(size=(3, 3)) + 0.9 * normal + (0, 0, -0.7))
    white_balance = np.exp(rng.normal(0, 0.06, 3))
    light_colours = (
        rng.dirichlet([1.6, 0.8, 0.5])[:, None] * np.exp(rng.normal(0, 0.07, (3, 3))) * white_balance
    )
    ambient_fraction = rng.uniform(0.08, 0.75)
    exposure = np.exp(rng.normal(0.03, 0.42))
    light_directions = np.vstack([directions, normalise_vectors(normal + rng.normal(0, 0.4, 3))])
    intensities = exposure * np.vstack(
        [1.6 * (1 - ambient_fraction) * light_colours, 1.2 * ambient_fraction * white_balance]
    )

    size, camera = scene.camera.width, scene.camera
    half_camera = camera.resized(size // 2, size // 2)
    intrinsics = half_camera.fx, half_camera.cx
    depth = _add_ground_depth(scene.depth, intrinsics, normal, offset, scale)
    light_visibility = _cast_shadows(depth, intrinsics, directions[0], scale)
    light_visibility = cv2.GaussianBlur(light_visibility, (0, 0), rng.uniform(0.5, 2.5))
    # Ambient occlusion: a pixel behind its neighbours receives less ambient light.
    relative_depth = (depth - cv2.blur(depth, (size // 12 | 1,) * 2)) * np.float32(rng.uniform(2, 14) / scale)
    ambient_visibility = 1 - np.float32(rng.uniform(0.2, 0.75)) * np.clip(relative_depth, 0, 1)
    shadows = cv2.resize(cv2.merge([light_visibility, ambient_visibility]), (size, size))
    background, pattern = textures
    reflection_map = cv2.blur(pattern, (int(rng.integers(2, 24)),) * 2)
    return _shade_pixels(
        (scene.instance_ids, scene.normals, scene.albedo, shadows),
        materials,
        (
            light_directions.astype(np.float32),
            normalise_vectors(directions - (0, 0, 1)).astype(np.float32),
            intensities.astype(np.float32),
        ),
        (background, pattern, reflection_map),
        rng.uniform(0.1, 0.75),
    )


@jit_kernel
def _add_ground_depth(
    depth: np.ndarray, intrinsics: tuple, normal: np.ndarray, offset: float, scale: float
) -> np.ndarray:
    """Return depth at half resolution, with the ground plane filling the empty pixels."""
    focal, principal_point = intrinsics
    half_depth = depth[::2, ::2].copy()
    max_depth = half_depth.min() + 6 * scale
    for row in range(len(half_depth)):
        for column in range(len(half_depth)):
            if np.isinf(half_depth[row, column]):
                z = offset / (
                    (normal[0] * (column - principal_point) + normal[1] * (row - principal_point)) / focal
                    + normal[2]
                )
                half_depth[row, column] = z if 0 < z < max_depth else max_depth
    return half_depth


@jit_kernel
def _cast_shadows(
    depth: np.ndarray, intrinsics: tuple, light_direction: np.ndarray, scale: float
) -> np.ndarray:
    """Screen-space shadows: march from each pixel towards the light.

    Return 0 where the ray passes just behind a surface, and 1 elsewhere.
    """
    focal, size = intrinsics[0], len(depth)
    light_visibility = np.ones(depth.shape, np.float32)
    pixels_per_metre = focal / (depth.min() + scale / 2)
    for step in range(1, 13):
        length = 0.8 * scale * (step / 12) ** 1.5
        dx = round(light_direction[0] * length * pixels_per_metre)
        dy = round(light_direction[1] * length * pixels_per_metre)
        min_difference = 0.04 * scale - light_direction[2] * length
        max_difference = 0.45 * scale - light_direction[2] * length
        for row in range(max(0, -dy), min(size, size - dy)):
            for column in range(max(0, -dx), min(size, size - dx)):
                depth_difference = depth[row, column] - depth[np.uint32(row + dy), np.uint32(column + dx)]
                if min_difference < depth_difference < max_difference:
                    light_visibility[row, column] = 0
    return light_visibility


@jit_kernel
def _shade_pixels(
    maps: tuple, materials: np.ndarray, lights: tuple, textures: tuple, shadow_strength: float
) -> np.ndarray:
    """Lambert and Blinn-Phong shading in linear light, with a display gamma of 2."""
    instance, normals, albedo, shadows = maps
    directions, half_vectors, intensities = lights
    background, pattern, reflection_map = textures
    size = len(instance)
    image = np.empty((size, size, 3), np.uint8)
    diffuse, specular = np.empty(3), np.empty(3)
    for row in range(size):
        for column in range(size):
            light_visibility, ambient_visibility = shadows[row, column, 0], shadows[row, column, 1]
            if instance[row, column] < 0:
                brightness = np.sqrt(ambient_visibility * (1 - shadow_strength * (1 - light_visibility)))
                for k in range(3):
                    image[row, column, k] = background[row, column, k] * brightness
                continue
            material = materials[instance[row, column]]
            nx, ny, nz = normals[row, column, 0], normals[row, column, 1], normals[row, column, 2]
            ambient_cosine = nx * directions[3, 0] + ny * directions[3, 1] + nz * directions[3, 2]
            u, v = int((0.5 - 0.99 * nx * nz) * size), int((0.5 - 0.99 * ny * nz) * size)
            for k in range(3):
                diffuse[k] = intensities[3, k] * ambient_visibility * (0.7 + 0.3 * ambient_cosine)
                specular[k] = (reflection_map[v, u, k] * (1 / 255)) ** 2 * ambient_visibility
                specular[k] *= 1.5 if material.metal > 0 else 0.15 + (1 - abs(nz)) ** 3
            for light_index in range(3):
                n_dot_l = (
                    nx * directions[light_index, 0]
                    + ny * directions[light_index, 1]
                    + nz * directions[light_index, 2]
                )
                if n_dot_l > 0:
                    visibility = light_visibility if light_index == 0 else ambient_visibility
                    n_dot_h = max(
                        nx * half_vectors[light_index, 0]
                        + ny * half_vectors[light_index, 1]
                        + nz * half_vectors[light_index, 2],
                        0,
                    )
                    highlight = max(1 - material.shininess * (1 - n_dot_h) / 8, 0) ** 8 * min(4 * n_dot_l, 1)
                    for k in range(3):
                        diffuse[k] += intensities[light_index, k] * visibility * n_dot_l
                        specular[k] += intensities[light_index, k] * visibility * highlight * 1.5
            for k in range(3):
                colour = material.tint[k, 3]
                for channel in range(3):
                    colour += material.tint[k, channel] * albedo[row, column, channel]
                colour = (
                    max(colour + material.pattern_weight * (pattern[row, column, k] * (1 / 255) - colour), 0)
                    ** 2
                )
                reflected = material.gloss * specular[k] * (1 + material.metal * (colour - 1))
                image[row, column, k] = 255 * min(
                    np.sqrt(colour * diffuse[k] * (1 - 0.9 * material.metal) + reflected), 1
                )
    return image
