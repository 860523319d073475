"""Pose candidates, and the estimates that the caller receives."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose
from purepose.io.intrinsics.record import CameraModel
from purepose.pipeline.instance_mask import InstanceMask
from purepose.pipeline.interfaces import Detection
from purepose.pipeline.scoring import ScoreCalibration, ScoreFeatures, Uncertainty
from purepose.pipeline.selection import VerifiedHypothesis, find_second_best

DEFAULT_MIN_SCORE = 0.5  # Above this score a candidate is confident, and its mask suppresses others.
AMBIGUITY_MARGIN = 0.08  # The runner-up is reported if the score margin is below this.
DUPLICATE_MASK_OVERLAP = 0.6  # Visible masks of different instances overlap only along their borders.


@dataclass(frozen=True, eq=False)
class BaseEstimate:
    """The fields common to instance-level and category-level estimates."""

    name: str
    score: float
    cam_from_obj: Pose
    box: Box
    camera_is_guessed: bool = field(default=False, kw_only=True)
    camera_model: CameraModel = field(default="pinhole", kw_only=True)

    @property
    def label(self) -> str:
        return f"{self.name} {self.score:.2f}"

    def as_dict(self) -> dict[str, Any]:
        pose = self.cam_from_obj
        return {
            "name": self.name,
            "score": self.score,
            "cam_from_obj": pose.matrix.tolist(),
            "quaternion_wxyz": pose.quaternion_wxyz.tolist(),
            "rvec": pose.rvec.tolist(),
            "tvec": pose.tvec.tolist(),
            "box": list(self.box),
            "camera_is_guessed": self.camera_is_guessed,
            "camera_model": self.camera_model,
        }


@dataclass(frozen=True, eq=False)
class Estimate(BaseEstimate):
    """The estimated pose of one instance.

    `cam_from_obj` maps the mesh file's frame, in metres, to the camera frame. `score` is the probability that
    the pose is correct. `box` is the input box, or else the part's projected bounding box. `runner_up` is an
    alternative pose that scores almost as high. `plane_correction` is the translation along the viewing ray
    that the support plane applied, in metres and positive away from the camera.
    """

    visible_fraction: float
    uncertainty: Uncertainty
    runner_up: Pose | None
    plane_correction: float = field(default=0.0, kw_only=True)

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {
            "visible_fraction": self.visible_fraction,
            "uncertainty": asdict(self.uncertainty),
            "runner_up": self.runner_up and self.runner_up.matrix.tolist(),
            "plane_correction": self.plane_correction,
        }


@dataclass(frozen=True, eq=False)
class PoseCandidate:
    """A verified pose and the features of its score.

    `detection` is the caller's, if there is one: it gives the estimate's box and multiplies its score.
    `prior` is that of the `BoxProposal`, if there is one.
    """

    part: Part
    cam_from_obj: Pose
    instance_mask: InstanceMask
    visible_fraction: float
    features: ScoreFeatures
    calibration: ScoreCalibration
    runner_up: Pose | None = None
    detection: Detection | None = None
    prior: float = 1.0
    plane_correction: float = 0.0

    @classmethod
    def from_ranked_hypotheses(
        cls, ranked: Sequence[VerifiedHypothesis], calibration: ScoreCalibration, camera: Camera
    ) -> PoseCandidate:
        """Return the candidate for the first of one box's hypotheses, which are in descending score order."""
        best, second_best = ranked[0], find_second_best(ranked)
        part, pose = best.hypothesis.part, best.hypothesis.cam_from_obj
        verification, crop = best.verification, best.roi.crop
        crop_width_pixels = crop.compute_source_width(camera)
        distance = np.linalg.norm(pose.apply(part.mesh.centre))
        score_margin, runner_up = 1.0, None
        if second_best:
            score_margin = 1 - second_best.score / (best.score + 1e-9)
            if score_margin < AMBIGUITY_MARGIN:
                runner_up = second_best.hypothesis.cam_from_obj
        features = ScoreFeatures(
            outline=verification.outline,
            overlap=verification.overlap,
            surface=verification.surface,
            shading=verification.shading,
            confidence=best.hypothesis.confidence,
            visible_fraction=verification.mean_visibility,
            visible_area=float(verification.visible_mask.mean() * crop_width_pixels**2),
            diameter_pixels=float(
                part.mesh.diameter / distance * crop_width_pixels / (2 * crop.tan_half_fov)
            ),
            score_margin=score_margin,
            depth=verification.depth,
        )
        mask_crop = crop.resized(len(verification.visible_mask))
        instance_mask = InstanceMask(part.name, mask_crop, verification.visible_mask)
        return cls(part, pose, instance_mask, verification.visible_fraction, features, calibration, runner_up)

    @cached_property
    def score(self) -> float:
        probability = self.calibration.predict_probability(self.features, self.prior)
        return self.detection.score * probability if self.detection else probability

    @property
    def is_confident(self) -> bool:
        return self.score > DEFAULT_MIN_SCORE

    @property
    def centre(self) -> np.ndarray:
        return self.cam_from_obj.apply(self.part.mesh.centre)

    def project_box(self, camera: Camera) -> Box:
        """Return the amodal bounding box of the part, clipped to the image."""
        points = self.cam_from_obj.apply(self.part.mesh.hull_vertices)
        points[:, 2] = np.maximum(points[:, 2], 1e-6)
        return Box.from_points(camera.project(points)).clip_to_image(camera.width, camera.height)

    def as_estimate(self, camera: Camera, reference_pose: Pose | None = None) -> Estimate:
        """Return the estimate, with the symmetry-equivalent rotation nearest to `reference_pose`."""
        pose = self.cam_from_obj
        if reference_pose:
            pose = self.part.symmetries.find_nearest_equivalent(pose, reference_pose.rotation)
        diameter, distance = self.part.mesh.diameter, float(np.linalg.norm(self.centre))
        return Estimate(
            self.part.name,
            self.score,
            pose,
            Box(*self.detection.box) if self.detection else self.project_box(camera),
            self.visible_fraction,
            self.calibration.predict_uncertainty(self.features, diameter, distance, camera.is_guessed),
            self.runner_up,
            camera_is_guessed=camera.is_guessed,
            plane_correction=self.plane_correction,
            camera_model=camera.model,
        )

    def is_duplicate_of(self, higher_scoring: PoseCandidate) -> bool:
        """Return whether `higher_scoring` is the same instance: its pose is close, or its mask overlaps."""
        is_same_part = self.part is higher_scoring.part
        if is_same_part and self.part.are_poses_close(self.cam_from_obj, higher_scoring.cam_from_obj):
            return True
        if not (is_same_part or higher_scoring.is_confident):
            return False
        rays = self.instance_mask.rays
        return higher_scoring.instance_mask.contains_rays(rays).sum() > DUPLICATE_MASK_OVERLAP * len(rays)
