"""Tabletop scenes at metric scale: parts and distractors in stable poses, viewed from above."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from purepose.errors import InputError, Parameter
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, normalise_vectors, rotation_from_axis_angle, rotation_from_z_axis
from purepose.rendering.rasteriser import DepthRender, SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds, sample_colour
from purepose.synthesis.distractors import get_distractors
from purepose.synthesis.lighting import MATERIAL, sample_material, shade_scene
from purepose.synthesis.sensor import simulate_sensor

MAX_PARTS = 10  # Per scene.
ELEVATION_RANGE = np.radians([20, 80])
_MAX_ATTEMPTS = 30


@dataclass(frozen=True, eq=False)
class PosedMesh:
    """A mesh and its pose. `index` is the part index, or None for a distractor."""

    mesh: Mesh
    cam_from_obj: Pose
    index: int | None = None


@dataclass(frozen=True, eq=False)
class InstanceAnnotation:
    """The labels of one instance. `area` and `box` are amodal, and extend past the image border."""

    posed_mesh: PosedMesh
    silhouette: np.ndarray
    visible_mask: np.ndarray
    area: int
    box: Box

    @property
    def visible_fraction(self) -> float:
        return np.count_nonzero(self.visible_mask) / max(self.area, 1)


@dataclass(frozen=True, eq=False)
class Tabletop:
    """A scene whose `render` draws `objects` in order. `table` is a square in its xy plane."""

    objects: list[PosedMesh]
    table: PosedMesh
    render: SurfaceRender
    annotations: list[InstanceAnnotation]

    @property
    def depth(self) -> np.ndarray:
        """Depth in metres including the table, and infinite beyond its edges."""
        table = SurfaceRender(self.render.camera).draw(self.table.mesh, self.table.cam_from_obj)
        return np.minimum(self.render.depth, table.depth)


class TabletopGenerator:
    """Generates tabletop scenes.

    Every part in a scene lies within `distance_range` of the camera, in metres, and has a visible fraction of
    at least `min_visible_fraction`.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        camera: Camera,
        distance_range: tuple[float, float],
        min_visible_fraction: float,
    ) -> None:
        self._parts = parts
        self._camera = camera
        self._distance_range = distance_range
        self._min_visible_fraction = min_visible_fraction
        self._up_vectors = [
            part.up[None] if part.up is not None else get_stable_up_vectors(part.mesh) for part in parts
        ]
        corners = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
        faces = np.array([(0, 1, 2), (0, 2, 3)])
        self._table = Mesh(corners * 0.5 * distance_range[1], faces)

    def generate_scene(self, rng: np.random.Generator) -> Tabletop:
        """Sample layouts until all parts are valid; after `_MAX_ATTEMPTS`, drop the invalid ones."""
        for attempt in range(2 * _MAX_ATTEMPTS):
            objects, table = self._sample_layout(rng)
            scene = self._build_scene(objects, table)
            invalid_objects = [
                annotation.posed_mesh for annotation in scene.annotations if not self._is_valid(annotation)
            ]
            if not invalid_objects:
                return scene
            if attempt >= _MAX_ATTEMPTS and len(invalid_objects) < len(scene.annotations):
                # Removing objects only increases the visibility of the others.
                return self._build_scene([item for item in objects if item not in invalid_objects], table)
        near, far = self._distance_range
        raise InputError(
            t"no part is {self._min_visible_fraction:.0%} visible from {near:g} to {far:g} m away: "
            t"change {Parameter('distances')} or {Parameter('min_visible')}"
        )

    def _is_valid(self, annotation: InstanceAnnotation) -> bool:
        distance = np.linalg.norm(annotation.posed_mesh.cam_from_obj.apply(annotation.posed_mesh.mesh.centre))
        is_visible = (
            annotation.visible_mask.any() and annotation.visible_fraction >= self._min_visible_fraction
        )
        return bool(is_visible and self._distance_range[0] <= distance <= self._distance_range[1])

    def _sample_layout(self, rng: np.random.Generator) -> tuple[list[PosedMesh], PosedMesh]:
        """Sample non-overlapping stable poses and a camera. Return the objects and the table."""
        part_indices = rng.permutation(len(self._parts))[:MAX_PARTS].tolist()
        median_diameter = float(np.median([self._parts[index].mesh.diameter for index in part_indices]))
        unplaced: list[tuple[Mesh, np.ndarray, int | None]] = [
            (self._parts[index].mesh, rng.choice(self._up_vectors[index]), index) for index in part_indices
        ]
        for _ in range(rng.integers(3, 7)):
            distractor = get_distractors()[rng.integers(len(get_distractors()))]
            distractor = replace(
                distractor, vertices=distractor.vertices * median_diameter * rng.uniform(0.4, 1)
            )
            unplaced.append(
                (
                    distractor.with_colour(255 * sample_colour(rng)),
                    rng.choice(get_stable_up_vectors(distractor)),
                    None,
                )
            )

        footprints, poses = np.empty((0, 3)), []  # x, y and radius.
        for mesh, up, _ in unplaced:
            rotation = (
                rotation_from_axis_angle((0, 0, 1), rng.uniform(0, 2 * np.pi)) @ rotation_from_z_axis(up).T
            )
            offsets = (mesh.hull_vertices - mesh.centre) @ rotation.T
            radius, sigma = np.linalg.norm(offsets[:, :2], axis=1).max(), 0.3 * median_diameter
            position = rng.normal(0, sigma, 2)
            while (np.linalg.norm(footprints[:, :2] - position, axis=1) < footprints[:, 2] + radius).any():
                sigma *= 1.02
                position = rng.normal(0, sigma, 2)
            footprints = np.vstack([footprints, (*position, radius)])
            poses.append(Pose.from_point_pair(mesh.centre, (*position, -offsets[:, 2].min()), rotation))

        distance = rng.uniform(*self._distance_range)
        lateral_offset = rng.normal(0, 0.08 * self._camera.height / self._camera.fy, 2)
        cam_rotation = rotation_from_axis_angle((0, 0, 1), rng.normal(0, 0.12))
        cam_rotation = cam_rotation @ rotation_from_axis_angle(
            (1, 0, 0), np.pi / 2 + rng.uniform(*ELEVATION_RANGE)
        )
        cam_rotation = cam_rotation @ rotation_from_axis_angle((0, 0, 1), rng.uniform(0, 2 * np.pi))
        target = np.append(footprints[: len(part_indices), :2].mean(axis=0), median_diameter / 4)
        cam_from_table = Pose.from_point_pair(
            target, distance * normalise_vectors(np.append(lateral_offset, 1)), cam_rotation
        )
        objects = [
            PosedMesh(mesh, cam_from_table @ pose, index)
            for (mesh, _, index), pose in zip(unplaced, poses, strict=True)
        ]
        return objects, PosedMesh(self._table, cam_from_table)

    def _build_scene(self, objects: list[PosedMesh], table: PosedMesh) -> Tabletop:
        render = SurfaceRender(self._camera)
        for item in objects:
            render.draw(item.mesh, item.cam_from_obj)
        annotations = [
            self._annotate_instance(item, render.instance_ids == i)
            for i, item in enumerate(objects)
            if item.index is not None
        ]
        return Tabletop(objects, table, render, annotations)

    def _annotate_instance(self, posed_mesh: PosedMesh, visible_mask: np.ndarray) -> InstanceAnnotation:
        """As in BOP, the silhouette extends up to one image size past each border."""
        camera, points = self._camera, posed_mesh.cam_from_obj.apply(posed_mesh.mesh.hull_vertices)
        size = np.array([camera.width, camera.height])
        pixels = camera.project(np.maximum(points, (-np.inf, -np.inf, 1e-6)))
        margin = 0.03 * np.ptp(pixels, axis=0) + 2
        origin = np.clip(pixels.min(axis=0) - margin, -size, 0).astype(int)
        width, height = (np.clip(pixels.max(axis=0) + margin, size, 2 * size).astype(int) - origin).tolist()
        padded_camera = Camera(
            camera.fx, camera.fy, camera.cx - origin[0], camera.cy - origin[1], width, height
        )
        amodal_mask = DepthRender(padded_camera).draw(posed_mesh.mesh, posed_mesh.cam_from_obj).mask
        x, y, *box_size = Box.from_mask(amodal_mask)
        silhouette = amodal_mask[-origin[1] :, -origin[0] :][: camera.height, : camera.width]
        return InstanceAnnotation(
            posed_mesh,
            silhouette,
            visible_mask & silhouette,
            int(amodal_mask.sum()),
            Box(x + origin[0], y + origin[1], *box_size),
        )


def rasterise_scene(rng: np.random.Generator, scene: Tabletop, backgrounds: Backgrounds) -> np.ndarray:
    """Render an RGB image with the lighting, material and sensor randomisation of training.

    Those operate on square images, so the view is padded and then cropped.
    """
    camera, ground = scene.render.camera, scene.table.cam_from_obj
    size = max(camera.width, camera.height)
    left, top = (size - camera.width) // 2, (size - camera.height) // 2
    square_render = SurfaceRender(Camera(camera.fx, camera.fy, camera.cx + left, camera.cy + top, size, size))
    for item in scene.objects:
        square_render.draw(item.mesh, item.cam_from_obj)
    materials = np.array(
        [sample_material(rng, item.mesh.has_colour, item.index is None) for item in scene.objects], MATERIAL
    )
    plane = ground.rotation[:, 2], float(ground.rotation[:, 2] @ ground.translation)
    textures = backgrounds.sample_patch(rng, size, zoom=2), backgrounds.sample_patch(rng, size)
    image = shade_scene(rng, square_render, materials, plane, scene.objects[0].mesh.diameter, textures)
    return simulate_sensor(rng, image, min_resolution=0.9)[top:, left:][: camera.height, : camera.width]


def get_stable_up_vectors(mesh: Mesh) -> np.ndarray:
    """Return the up vectors (n, 3) of stable poses, repeated more often for larger faces."""
    face_normals, areas = mesh.stable_faces
    return np.repeat(-face_normals, np.round(8 * np.sqrt(areas / areas.max())).astype(int), axis=0)
