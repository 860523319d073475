"""Full-image scenes of several parts and distractors, some of which resemble the parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, normalise_vectors, rotation_from_z_axis, sample_rotation
from purepose.rendering.rasteriser import DepthRender, SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.distractors import get_distractors
from purepose.synthesis.lighting import MATERIAL, sample_material, shade_scene
from purepose.synthesis.sensor import simulate_sensor
from purepose.synthesis.views import UPRIGHT_PROBABILITY, sample_test_view

EMPTY_PROBABILITY, PILE_PROBABILITY = 0.12, 0.15


@dataclass(frozen=True, eq=False)
class Instance:
    """A labelled instance of the part at `index`."""

    index: int
    cam_from_obj: Pose
    visible_mask: np.ndarray
    visible_fraction: float


@dataclass(frozen=True, eq=False)
class Scene:
    """`depth` is in metres, and matches the first part only: the others have arbitrary scales."""

    image: np.ndarray
    depth: np.ndarray
    camera: Camera
    instances: list[Instance]


@dataclass(frozen=True, eq=False)
class SceneObject:
    """An object to add to a scene, centred on `pixel`. `index` is the part index, if it is a part."""

    mesh: Mesh
    linear_map: np.ndarray  # A rotation; for a distractor, any linear map.
    pixel: np.ndarray
    diameter_pixels: float
    material: tuple
    index: int | None = None


class SceneGenerator:
    """Generates square scenes of `size` pixels. Thread-safe: a scene depends only on the arguments."""

    def __init__(self, parts: Sequence[Part], backgrounds: Backgrounds, size: int) -> None:
        self.parts, self._backgrounds, self._size = parts, backgrounds, size

    def generate_scene(self, rng: np.random.Generator, diameter_range: tuple[float, float]) -> Scene:
        """Generate parts among distractors or, less often, a pile of one part or distractors only.

        `diameter_range` bounds the projected diameter of the parts, in pixels.
        """
        diameter_pixels, variate = np.exp(rng.uniform(*np.log(diameter_range))), rng.random()
        if variate < PILE_PROBABILITY:
            return self.generate_pile(
                rng, int(rng.integers(len(self.parts))), int(rng.integers(4, 13)), diameter_pixels
            )
        capacity = int(np.clip(2 * self._size / diameter_pixels, 3, 11))
        count = 0 if variate > 1 - EMPTY_PROBABILITY else rng.integers(capacity // 2, capacity + 1)
        part_diameters = {
            i: np.clip(diameter_pixels * np.exp(rng.normal(0, 0.3)), *diameter_range)
            for i in range(len(self.parts))
        }
        objects = [
            self._sample_part(
                rng,
                int(index),
                rng.uniform(0.05, 0.95, 2) * self._size,
                part_diameters[index],
                UPRIGHT_PROBABILITY,
            )
            for index in rng.integers(len(self.parts), size=count)
        ]
        for neighbour in objects[: rng.integers(count + 1)]:  # Occluders adjacent to a part.
            direction = normalise_vectors(rng.normal(size=2))
            pixel = neighbour.pixel + direction * neighbour.diameter_pixels * rng.uniform(0.3, 0.7)
            objects.append(
                self._sample_distractor(rng, pixel, neighbour.diameter_pixels * rng.uniform(0.5, 1.3))
            )
        background_objects = [
            self._sample_distractor(
                rng, rng.uniform(0, self._size, 2), diameter_pixels * np.exp(rng.normal(0.1, 0.4))
            )
            for _ in range(rng.integers(1, 2 * capacity))
        ]
        return self._render_scene(
            rng, background_objects + [objects[i] for i in rng.permutation(len(objects))], diameter_pixels
        )

    def generate_pile(
        self, rng: np.random.Generator, index: int, count: int, diameter_pixels: float
    ) -> Scene:
        """Generate `count` instances of one part with one material, piled as in a bin."""
        radius = min(diameter_pixels * np.sqrt(count) * rng.uniform(0.28, 0.48), self._size * 0.42)
        material = sample_material(rng, self.parts[index].mesh.has_colour, False, self.parts[index].finish)
        pixels = self._size / 2 + rng.uniform(-radius, radius, (count, 2))
        objects = [
            replace(self._sample_part(rng, index, pixel, diameter_pixels, 0.3), material=material)
            for pixel in pixels
        ]
        return self._render_scene(rng, objects, diameter_pixels)

    def _sample_part(
        self,
        rng: np.random.Generator,
        index: int,
        pixel: np.ndarray,
        diameter_pixels: float,
        upright_probability: float,
    ) -> SceneObject:
        part = self.parts[index]
        is_upright = rng.random() < upright_probability
        rotation = sample_test_view(rng, part).rotation if is_upright else sample_rotation(rng)
        material = sample_material(rng, part.mesh.has_colour, False, part.finish)
        return SceneObject(part.mesh, rotation, pixel, diameter_pixels, material, index)

    def _sample_distractor(
        self, rng: np.random.Generator, pixel: np.ndarray, diameter_pixels: float
    ) -> SceneObject:
        """Sample a distractor in a random colour or a part's colour, or a deformed copy of a part."""
        part_mesh, variate = self.parts[int(rng.integers(len(self.parts)))].mesh.proxy, rng.random()
        mesh, linear_map = get_distractors()[rng.integers(len(get_distractors()))], sample_rotation(rng)
        if variate < 0.06:
            mesh, linear_map = part_mesh, linear_map * (1.3, 0.6, 0.3) @ sample_rotation(rng)
        elif variate < 0.25 and part_mesh.colours is not None:
            mesh = mesh.with_colour(part_mesh.colours[rng.integers(len(part_mesh.colours))])
        return SceneObject(
            mesh, linear_map, pixel, diameter_pixels, sample_material(rng, mesh.has_colour, is_clutter=True)
        )

    def _render_scene(
        self, rng: np.random.Generator, objects: list[SceneObject], diameter_pixels: float
    ) -> Scene:
        size, focal = self._size, max(self._size * rng.uniform(1, 2.5), 5 * diameter_pixels)
        camera = Camera(focal, focal, (size - 1) / 2, (size - 1) / 2, size, size)
        reference = next((item for item in objects if item.index is not None), objects[0])
        distance = focal * reference.mesh.diameter / reference.diameter_pixels
        object_size = distance * diameter_pixels / focal  # Typical object size, in metres.
        render, ground_depth, records = SurfaceRender(camera), distance + object_size / 2, []
        for instance_id, item in enumerate(objects):
            scale = distance * item.diameter_pixels / focal / item.mesh.diameter
            pose, inside_fraction = _drop_object(render, item, scale, ground_depth)
            render.draw(item.mesh, pose)
            if item.index is not None:  # Scale and distance cancel in the projection.
                metric_pose = Pose(pose.rotation / scale, pose.translation / scale)
                # Earlier objects may occlude it, so also render it alone.
                half_size_camera = camera.resized(size // 2, size // 2)
                amodal_mask = DepthRender(half_size_camera).draw(item.mesh.low_resolution, pose).mask
                visible_area = np.count_nonzero(render.instance_ids == instance_id)
                area = max(visible_area, 4 * amodal_mask.sum()) / max(inside_fraction, 1e-3)
                records.append((instance_id, item.index, metric_pose, max(area, 1)))

        materials = np.array([item.material for item in objects], MATERIAL)
        ground_normal = normalise_vectors([*rng.normal((0, -0.4), 0.4), -1])
        background, pattern = (self._backgrounds.sample_patch(rng, size, rng.uniform(1, 2)) for _ in range(2))
        image = shade_scene(
            rng,
            render,
            materials,
            (ground_normal, ground_normal[2] * ground_depth),
            object_size,
            (background, pattern),
        )
        instances = [
            Instance(index, pose, visible_mask, float(np.count_nonzero(visible_mask) / area))
            for instance_id, index, pose, area in records
            if (visible_mask := render.instance_ids == instance_id).any()
        ]
        image = simulate_sensor(rng, image, min_resolution=0.7)
        return Scene(image, np.minimum(render.depth, ground_depth), camera, instances)


def _drop_object(
    render: SurfaceRender, item: SceneObject, scale: float, ground_depth: float
) -> tuple[Pose, float]:
    """Translate `item` along its viewing ray until it touches the ground or rendered geometry.

    Return its pose and the fraction of its keypoints inside the image.
    """
    camera, mesh = render.camera, item.mesh
    ray = camera.rays(item.pixel)
    linear_map = scale * rotation_from_z_axis(ray) @ item.linear_map
    offsets = (mesh.keypoints - mesh.centre) @ linear_map.T
    pixels = camera.project(offsets + ray * ground_depth).round().astype(int)
    is_inside = ((pixels >= 0) & (pixels < camera.width)).all(axis=1)
    surface_depths = np.minimum(render.depth[pixels[is_inside, 1], pixels[is_inside, 0]], ground_depth)
    depth = max((surface_depths - offsets[is_inside, 2]).min(initial=ground_depth), 0.75 * ground_depth)
    return Pose.from_point_pair(mesh.centre, ray * depth, linear_map), float(is_inside.mean())
