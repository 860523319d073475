"""One training sample: a crop of a cluttered scene, its pure render and its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from purepose.errors import InputError
from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, rotation_about, rotation_onto
from purepose.rendering.rasteriser import Render
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.lighting import MATERIAL, light_scene, random_material
from purepose.synthesis.sensor import photograph
from purepose.synthesis.shapes import solids
from purepose.synthesis.views import View, training_view

DISTANCES = 1.6, 14.0  # From camera to object, in diameters.
LEAST_VISIBLE = 0.15
# The errors of a detector's box: its shift in half sides of the crop, and its log scale.
BOX_SHIFT_SIGMA, BOX_LOG_SCALE_MEAN, BOX_LOG_SCALE_SIGMA = 0.11, 0.02, 0.13
ESTIMATED_BOX_NOISE = 0.45  # The factor on those errors for the estimator's own boxes.
SAME_PART_PROBABILITY, OTHER_PART_PROBABILITY = 0.05, 0.35  # That a distractor is a copy of that part.


@dataclass(frozen=True, eq=False)
class Sample:
    """`silhouette` is the whole object and `visible` what shows of it; `offsets` are as in `Render`."""

    image: np.ndarray
    pure: np.ndarray
    offsets: np.ndarray
    silhouette: np.ndarray
    visible: np.ndarray
    camera: Camera
    cam_from_obj: Pose

    @property
    def visible_fraction(self) -> float:
        return float(self.visible.sum() / self.silhouette.sum())


@dataclass(frozen=True)
class Framing:
    """Crops are `size` pixels, and `padding` times as wide as a box. A share of the boxes are a detector's:
    loose, and round only what shows. The rest are the estimator's own: close, and round the whole part."""

    size: int
    padding: float
    detected_share: float = 0.5
    least_visible: float = LEAST_VISIBLE

    def crop(
        self, random: np.random.Generator, points: np.ndarray, shown: np.ndarray, roll: float = 0.0
    ) -> Crop:
        """Round a part's `points` in the camera frame, or round those that are `shown`."""
        detected = random.random() < self.detected_share
        exact = Crop.around_points(points[shown] if detected else points, self.size, self.padding, roll)
        looseness = 1 if detected else ESTIMATED_BOX_NOISE
        shift = random.normal(0, BOX_SHIFT_SIGMA * looseness, 2) * exact.reach
        aside = Pose.from_rotation(rotation_onto(np.append(shift, 1)).T)
        zoom = np.exp(random.normal(BOX_LOG_SCALE_MEAN, BOX_LOG_SCALE_SIGMA) * looseness)
        return Crop(aside @ exact.crop_from_cam, exact.reach * zoom, self.size)


@dataclass(frozen=True, eq=False)
class _Clutter:
    mesh: Mesh
    cam_from_obj: Pose
    hides: np.ndarray  # Which of the part's landmarks it covers, roughly.


class Studio:
    """Makes samples of some parts. A sample depends only on its arguments, so threads may share one."""

    def __init__(self, parts: Sequence[Part], backgrounds: Backgrounds) -> None:
        self.parts = parts
        self._backgrounds = backgrounds

    def training_sample(self, random: np.random.Generator, index: int, framing: Framing) -> Sample:
        return self.sample(random, index, training_view(random, self.parts[index]), framing)

    def sample(self, random: np.random.Generator, index: int, view: View, framing: Framing) -> Sample:
        """A sample of part number `index`."""
        for _ in range(50):
            if sample := self._attempt(random, index, view, framing):
                return sample
            # A sheet seen edge on covers no pixel.
            view = View(rotation_about(random.normal(size=3), 0.1) @ view.rotation, view.ground)
        raise InputError(f"{self.parts[index].name} is too thin to show in a crop of {framing.size} pixels")

    def _attempt(
        self, random: np.random.Generator, index: int, view: View, framing: Framing
    ) -> Sample | None:
        mesh, size = self.parts[index].mesh, framing.size
        distance = mesh.diameter * np.exp(random.uniform(*np.log(DISTANCES)))
        cam_from_obj = Pose.placing(mesh.centre, (0, 0, distance), view.rotation)
        landmarks = cam_from_obj.apply(mesh.landmarks)
        clutter = self._clutter(random, index, landmarks, distance)
        border = _random_border(random, landmarks)

        shown = np.ones(len(landmarks), bool) if border is None else landmarks @ border > 0
        for piece in clutter:
            shown &= ~piece.hides
        if shown.mean() < framing.least_visible:
            return None
        crop = framing.crop(random, landmarks, shown)

        turn = crop.crop_from_cam
        scene = Render(crop.camera).draw(mesh, turn @ cam_from_obj)
        pure, offsets, silhouette = scene.pure(), scene.offsets.copy(), scene.mask
        for piece in clutter:
            scene.draw(piece.mesh, turn @ piece.cam_from_obj)
        visible = scene.instance == 0
        beyond = None if border is None else _beyond(crop, border)
        if beyond is not None:
            visible &= ~beyond
        if np.count_nonzero(visible) < max(framing.least_visible * np.count_nonzero(silhouette), size / 4):
            return None

        materials = [random_material(random, mesh.has_colour, False, self.parts[index].finish)]
        materials += [random_material(random, piece.mesh.has_colour, is_clutter=True) for piece in clutter]
        ground = turn.rotation @ view.ground, float((landmarks @ view.ground).min())
        pictures = self._backgrounds.patch(random, size), self._backgrounds.patch(random, size)
        image = light_scene(random, scene, np.array(materials, MATERIAL), ground, mesh.diameter, pictures)
        image = photograph(random, image)
        if beyond is not None:
            image[beyond] = 0
        return Sample(image, pure, offsets, silhouette, visible, crop.camera, turn @ cam_from_obj)

    def _clutter(
        self, random: np.random.Generator, index: int, landmarks: np.ndarray, distance: float
    ) -> list[_Clutter]:
        """Solids in front of the part and behind it; some are copies of the parts being trained."""
        diameter = self.parts[index].mesh.diameter
        seen = landmarks[:, :2] / landmarks[:, 2:]
        pieces = []
        for in_front in [True] * random.choice(4, p=[0.3, 0.35, 0.25, 0.1]) + [False] * random.integers(3):
            other = int(random.integers(len(self.parts)))
            is_copy = random.random() < (SAME_PART_PROBABILITY if other == index else OTHER_PART_PROBABILITY)
            mesh = self.parts[other].mesh.stand_in if is_copy else solids()[random.integers(len(solids()))]
            width = diameter / distance * random.uniform(0.45, 1.6)  # As an angle, like `seen`.
            angle = random.uniform(0, 2 * np.pi)
            outward = np.array([np.cos(angle), np.sin(angle)])
            middle = outward * ((seen @ outward).max() + width * random.uniform(-0.2, 0.3))
            if random.random() < 0.15:
                middle, width = middle * random.random(), 0.8 * width
            depth = distance + diameter * (
                -random.uniform(0.4, 0.8) if in_front else random.uniform(0.5, 0.9)
            )
            scale = width * depth / mesh.diameter
            # Scaling through the pose spares a copy of the mesh; normals are normalised after it.
            rotation = scale * rotation_about(random.normal(size=3), random.uniform(0, 2 * np.pi))
            hides = in_front & (((seen - middle) ** 2).sum(axis=1) < (0.3 * width) ** 2)
            pieces.append(
                _Clutter(mesh, Pose.placing(mesh.centre, np.append(middle, 1) * depth, rotation), hides)
            )
        return pieces


def _random_border(random: np.random.Generator, landmarks: np.ndarray) -> np.ndarray | None:
    """Now and then, the photo's edge: the normal of a plane through the camera, pointing into the photo."""
    if random.random() > 0.08:
        return None
    angle = random.uniform(0, 2 * np.pi)
    inward = np.array([np.cos(angle), np.sin(angle)])
    along = landmarks[:, :2] @ inward / landmarks[:, 2]
    return np.append(inward, -along.min() - np.ptp(along) * random.uniform(-0.2, 0.5))


def _beyond(crop: Crop, border: np.ndarray) -> np.ndarray:
    x, y, z = crop.crop_from_cam.rotation @ border
    steps = (np.arange(crop.size) - crop.camera.cx) / crop.camera.fx
    return x * steps + y * steps[:, None] + z < 0
