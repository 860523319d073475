"""Pose hypotheses for a box, from EA6D."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.part import Part, compute_upright_roll
from purepose.geometry.pose import Pose
from purepose.methods.ea6d.model import Ea6dModel, Ea6dOutput
from purepose.methods.ea6d.site import decode_site
from purepose.pipeline.interfaces import Detection, DiagnosticImages, Hypothesis
from purepose.pipeline.scoring import load_score_calibration
from purepose.refinement.pnp import Correspondences, PnpSolution, estimate_poses
from purepose.refinement.roi import SegmentationMasks

ROLL_COUNT = 8  # One crop is then within 22.5° of upright.
# A mirrored PnP solution is kept above this fraction of the best inlier ratio.
MIN_RELATIVE_INLIER_RATIO = 0.7
BASELINE_COORDINATE_ERROR = 0.65  # The coordinate error of a prediction that ignores the image.
MIN_CONFIDENCE = 0.1  # Keeps hypotheses with a large predicted error ordered by their verification score.
# The network also predicts occluded coordinates, though less accurately, so they keep a small weight.
_AMODAL_WEIGHT, _VISIBLE_WEIGHT = 0.2, 0.8
_MIN_INITIAL_CONFIDENCE_RATIO = 0.7  # A lower bound on the initial crop's confidence over the upright crop's.


@dataclass(frozen=True, eq=False)
class CropPrediction:
    """One crop of an image, and the network's output for it."""

    part: Part
    crop: Crop
    image: np.ndarray
    output: Ea6dOutput

    @cached_property
    def correspondences(self) -> Correspondences:
        output, size = self.output, len(self.output.error)
        visible, amodal = (cv2.resize(mask, (size, size)) for mask in (output.visible, output.silhouette))
        cells = np.nonzero(amodal > 0.5)
        rays = self.crop.resized(size).camera.rays(np.column_stack(cells[::-1]))
        return Correspondences(
            self.part.denormalise_points(output.coordinates[cells]),
            self.crop.crop_from_cam.inverse().apply(rays),
            output.error[cells].astype(float) * self.part.mesh.diameter / 2,
            (_AMODAL_WEIGHT * amodal[cells] + _VISIBLE_WEIGHT * visible[cells]).astype(float),
        )

    @property
    def masks(self) -> SegmentationMasks:
        return SegmentationMasks(self.crop, self.output.visible, self.output.silhouette)

    @cached_property
    def pnp_solutions(self) -> list[PnpSolution]:
        return estimate_poses(self.correspondences)

    @cached_property
    def predicted_error(self) -> float:
        """The geometric mean of the network's predicted coordinate error, weighted by visibility."""
        size = len(self.output.error)
        visible = cv2.resize(self.output.visible, (size, size)) + 1e-6
        return float(np.exp(np.average(np.log(self.output.error), weights=visible)))

    @property
    def confidence(self) -> float:
        return max(1 - (self.predicted_error / BASELINE_COORDINATE_ERROR) ** 2, MIN_CONFIDENCE)


class Ea6dGenerator:
    """Generates hypotheses for one part, whose index in the network is `part_index`."""

    calibration = load_score_calibration(__package__)

    def __init__(self, model: Ea6dModel, part: Part, part_index: int) -> None:
        self.model, self.part, self.part_index = model, part, part_index
        self.parts = [part]

    def generate_hypotheses(
        self, image: np.ndarray, camera: Camera, detection: Detection, min_confidence: float
    ) -> Iterator[list[Hypothesis]]:
        """Yield PnP poses, the most likely first. Each initial crop is followed by an upright amodal crop."""

        def build_hypotheses(
            solutions: list[PnpSolution],
            correspondences: Correspondences,
            masks: SegmentationMasks,
            confidence: float,
        ) -> list[Hypothesis]:
            selected = [
                solution
                for solution in solutions
                if solution.inlier_ratio > MIN_RELATIVE_INLIER_RATIO * solutions[0].inlier_ratio
            ]
            masks = masks if detection.mask is None else masks.with_image_mask(detection.mask, camera)
            return [
                Hypothesis(self.part, solution.cam_from_obj, correspondences, masks, confidence)
                for solution in selected
            ]

        min_initial_confidence = _MIN_INITIAL_CONFIDENCE_RATIO * min_confidence
        for initial in self._predict_initial_crops(image, camera, Box(*detection.box)):
            if initial.confidence < min_initial_confidence or not initial.pnp_solutions:
                yield []
                continue
            upright_crop = self.build_upright_crop(initial.pnp_solutions[0].cam_from_obj)
            (upright,) = self.predict_crops(image, camera, [upright_crop])
            correspondences = initial.correspondences + upright.correspondences
            yield build_hypotheses(
                estimate_poses(correspondences),
                correspondences,
                upright.masks.average_with(initial.masks),
                upright.confidence,
            )
            # If the two predictions disagree, the joint solution may fit neither.
            for prediction in initial, upright:
                yield build_hypotheses(
                    prediction.pnp_solutions[:1],
                    prediction.correspondences,
                    prediction.masks,
                    prediction.confidence,
                )

    def generate_direct_hypotheses(
        self, image: np.ndarray, camera: Camera, detection: Detection
    ) -> list[Hypothesis]:
        """Return the paper's pose, which is decoded from the latent generated for the box."""
        prediction = next(self._predict_initial_crops(image, camera, Box(*detection.box)))
        if not len(prediction.correspondences):
            return []
        pose = self.decode_direct_pose(prediction)
        return [
            Hypothesis(self.part, pose, prediction.correspondences, prediction.masks, prediction.confidence)
        ]

    def build_diagnostic_images(
        self, image: np.ndarray, camera: Camera, part: Part, cam_from_obj: Pose
    ) -> DiagnosticImages:
        (prediction,) = self.predict_crops(image, camera, [self.build_upright_crop(cam_from_obj)])
        return DiagnosticImages(
            prediction.image, prediction.output.latent, self.model.decode_image(prediction.output.latent)
        )

    def predict_crops(self, image: np.ndarray, camera: Camera, crops: Sequence[Crop]) -> list[CropPrediction]:
        images = [crop.warp_image(image, camera) for crop in crops]
        outputs = self.model.predict(images, self.part_index)
        return [CropPrediction(self.part, *fields) for fields in zip(crops, images, outputs, strict=True)]

    def _predict_initial_crops(self, image: np.ndarray, camera: Camera, box: Box) -> Iterator[CropPrediction]:
        """Lazily yield two predictions for `box`.

        The network is most accurate with the canonical axis up, so it runs on crops at several rolls. If
        `part.up` is set, the unrolled crop comes first.
        """
        crop = Crop.from_box(box, camera, self.model.crop_size, self.model.crop_padding)

        def predict_sorted_by_error(revolutions: np.ndarray) -> list[CropPrediction]:
            predictions = self.predict_crops(
                image, camera, [crop.with_roll(2 * np.pi * revolution) for revolution in revolutions]
            )
            return sorted(predictions, key=lambda prediction: prediction.predicted_error)

        if self.part.up is None:
            yield from predict_sorted_by_error(np.arange(ROLL_COUNT) / ROLL_COUNT)[:2]
        else:
            yield from self.predict_crops(image, camera, [crop])
            yield predict_sorted_by_error(np.array([0.25, 0.5, 0.75]))[0]

    def build_upright_crop(self, cam_from_obj: Pose) -> Crop:
        """Return the amodal crop with the part's canonical axis up, where the network is most accurate."""
        points, size = cam_from_obj.apply(self.part.mesh.hull_vertices), self.model.crop_size
        unrolled_from_obj = Crop.from_points(points, size, 1).crop_from_cam @ cam_from_obj
        roll = compute_upright_roll(unrolled_from_obj.rotation @ self.part.canonical_axis)
        return Crop.from_points(points, size, self.model.crop_padding, roll)

    def decode_direct_pose(self, prediction: CropPrediction) -> Pose:
        rotation, site = self.model.decode_pose(prediction.output.latent, self.part_index)
        crop_from_obj = decode_site(rotation, site, self.part.mesh, prediction.crop.camera)
        return prediction.crop.crop_from_cam.inverse() @ crop_from_obj
