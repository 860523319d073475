"""The estimation pipeline: detect, hypothesise, refine, verify, suppress and fuse."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from purepose.errors import InputError
from purepose.geometry.camera import Camera
from purepose.geometry.part import Part, check_part_names
from purepose.geometry.pose import Pose
from purepose.io.images import as_depth
from purepose.pipeline.depth_mismatch import log_depth_mismatch
from purepose.pipeline.instance_mask import InstanceMask
from purepose.pipeline.interfaces import BoxProposal, Detection, Detector, Hypothesis, HypothesisGenerator
from purepose.pipeline.results import DEFAULT_MIN_SCORE, Estimate, PoseCandidate
from purepose.pipeline.selection import (
    DETECTION_LIMITS,
    HypothesisSelector,
    SearchLimits,
    get_proposal_limits,
)
from purepose.pipeline.support_plane import snap_to_support_plane
from purepose.pipeline.suppression import suppress_duplicates
from purepose.pipeline.validation import (
    BoxesLike,
    ImageLike,
    check_min_score,
    validate_detections,
    validate_image,
    validate_names,
)
from purepose.rendering import drawing
from purepose.rendering.gltf import encode_scene
from purepose.runtime.threads import map_in_threads

PipelineStage = Literal["direct", "pnp", "refined"]
REDETECTION_MIN_SCORE = 0.02  # A candidate above this score is estimated again, in its own projected box.
REDETECTION_MAX_SCORE = 0.6  # A wrong pose from a box round a fragment can just exceed the default threshold.
MAX_THREADS = 4  # Boxes are processed concurrently, but the threads contend for the GIL.


class Estimator:
    """Estimates the poses of a set of parts. Create one with `purepose.load`."""

    def __init__(
        self,
        generators: Sequence[HypothesisGenerator],
        detectors: Sequence[Detector] = (),
        stage: PipelineStage = "refined",
    ) -> None:
        check_part_names([part.name for generator in generators for part in generator.parts])
        if stage not in get_args(PipelineStage):
            raise InputError(
                f"'{stage}' is not a stage: expected one of {', '.join(get_args(PipelineStage))}"
            )
        self.parts: dict[str, Part] = {
            part.name: part for generator in generators for part in generator.parts
        }
        self._generator_by_name = {
            part.name: generator for generator in generators for part in generator.parts
        }
        self._generators, self._detectors, self._stage = generators, detectors, stage

    def estimate(
        self,
        image: ImageLike,
        camera: Camera,
        boxes: BoxesLike | None = None,
        depth: np.ndarray | None = None,
        min_score: float | None = None,
        *,
        names: Collection[str] | None = None,
        near: Pose | None = None,
        settle: bool = False,
    ) -> list[Estimate]:
        """Return an estimate for each instance in `image`, or in `boxes`, by descending score.

        `image` is a path or an RGB array, and `depth` is in metres. `names` restricts detection when `boxes`
        is None. A symmetric part gets the equivalent pose whose rotation is nearest to `near`. With `settle`,
        parts on a common support plane correct each other's distance, by `Estimate.plane_correction`.
        """
        if min_score is None:  # The score is calibrated for refined poses only.
            min_score = DEFAULT_MIN_SCORE if self._stage == "refined" else 0
        check_min_score(min_score)
        detections = None if boxes is None else validate_detections(boxes, camera, self.parts)
        rgb = validate_image(image, camera)
        depth = None if depth is None else as_depth(depth, camera.width, camera.height)

        # Detect, hypothesise, refine and verify. These form a loop, as verified poses steer the detectors.
        candidates = self._find_candidates(rgb, camera, depth, detections, names)
        # Suppress.
        candidates = suppress_duplicates(candidates)
        # Fuse. Measured depth constrains the distance better than the plane does.
        if settle and depth is None and self._stage == "refined":
            candidates = snap_to_support_plane(candidates)
        estimates = [
            candidate.as_estimate(camera, near) for candidate in candidates if candidate.score >= min_score
        ]

        if depth is not None and not estimates:
            log_depth_mismatch(self._find_candidates(rgb, camera, None, detections, names), depth, camera)
        return estimates

    def detect_and_estimate(
        self,
        image: np.ndarray,
        camera: Camera,
        depth: np.ndarray | None = None,
        names: Collection[str] | None = None,
        known_masks: Sequence[InstanceMask] = (),
    ) -> list[PoseCandidate]:
        """Return the candidates in the boxes that the detectors propose outside `known_masks`."""
        names = validate_names(names, self.parts)
        candidates: list[PoseCandidate] = []
        accepted_masks = tuple(known_masks)
        for detector in self._detectors:
            proposer = detector.create_proposer(image, camera, names)
            while proposals := proposer.propose_boxes(accepted_masks):
                batch_candidates = self.estimate_in_proposals(image, camera, depth, proposals)
                for candidate in suppress_duplicates(batch_candidates):
                    if _is_new_instance(candidate, candidates):
                        accepted_masks += (candidate.instance_mask,)
                    candidates.append(candidate)
        redetections = _build_redetections(candidates, known_masks, camera)
        return candidates + self.estimate_in_proposals(image, camera, depth, redetections)

    def estimate_in_boxes(
        self, image: np.ndarray, camera: Camera, depth: np.ndarray | None, detections: Sequence[Detection]
    ) -> list[PoseCandidate]:
        """Return the best candidate for each of a caller's `detections` that yields a hypothesis."""
        selector = HypothesisSelector(image, camera, depth, refine=self._stage == "refined")

        def estimate_in_detection(detection: Detection) -> PoseCandidate | None:
            candidate = self._estimate_in_box(selector, detection, DETECTION_LIMITS)
            return candidate and replace(candidate, detection=detection)

        return list(filter(None, map_in_threads(estimate_in_detection, detections, MAX_THREADS)))

    def estimate_in_proposals(
        self, image: np.ndarray, camera: Camera, depth: np.ndarray | None, proposals: Sequence[BoxProposal]
    ) -> list[PoseCandidate]:
        """Return the best candidate for each of `proposals` that yields a hypothesis."""
        selector = HypothesisSelector(image, camera, depth, refine=self._stage == "refined")

        def estimate_in_proposal(proposal: BoxProposal) -> PoseCandidate | None:
            limits = get_proposal_limits(proposal.prior)
            candidate = self._estimate_in_box(selector, Detection(proposal.box, proposal.name), limits)
            return candidate and replace(candidate, prior=proposal.prior)

        return list(filter(None, map_in_threads(estimate_in_proposal, proposals, MAX_THREADS)))

    def overlay(self, image: ImageLike, camera: Camera, estimates: Sequence[Estimate]) -> np.ndarray:
        """Return a copy of `image` with each estimate's contour, 3D bounding box and axes."""
        canvas = validate_image(image, camera).copy()
        for estimate in estimates:
            mesh = self.parts[estimate.name].mesh
            drawing.draw_pose(canvas, camera, mesh, estimate.cam_from_obj, estimate.label)
        return canvas

    def scene(self, image: ImageLike, camera: Camera, estimates: Sequence[Estimate]) -> bytes:
        """Return a GLB file of the camera, `image` and the posed meshes."""
        posed_parts = [(self.parts[estimate.name], estimate.cam_from_obj) for estimate in estimates]
        return encode_scene(validate_image(image, camera), camera, posed_parts)

    def strip(self, image: ImageLike, camera: Camera, estimates: Sequence[Estimate]) -> np.ndarray:
        """Return a diagnostic panel with one row per estimate: crop, latent and pure render."""
        rgb = validate_image(image, camera)
        rows = (
            self._generator_by_name[estimate.name].build_diagnostic_images(
                rgb, camera, self.parts[estimate.name], estimate.cam_from_obj
            )
            for estimate in estimates
        )
        return np.vstack([drawing.draw_diagnostic_panel(*row) for row in rows])

    def _find_candidates(
        self,
        image: np.ndarray,
        camera: Camera,
        depth: np.ndarray | None,
        detections: Sequence[Detection] | None,
        names: Collection[str] | None,
    ) -> list[PoseCandidate]:
        if detections is None:
            return self.detect_and_estimate(image, camera, depth, names)
        return self.estimate_in_boxes(image, camera, depth, detections)

    def _estimate_in_box(
        self, selector: HypothesisSelector, detection: Detection, limits: SearchLimits
    ) -> PoseCandidate | None:
        """Hypothesise, refine and verify in one box, and return the best candidate of all its generators."""
        image, camera = selector.image, selector.camera
        tight_box = detection.get_tight_box(camera)
        if tight_box is None:
            return None
        detection = replace(detection, box=tight_box)
        generators = self._generators if detection.name is None else [self._generator_by_name[detection.name]]
        candidates = []
        for generator in generators:
            batches: Iterable[list[Hypothesis]]
            if self._stage == "direct":
                batches = [generator.generate_direct_hypotheses(image, camera, detection)]
            else:
                batches = generator.generate_hypotheses(image, camera, detection, limits.min_confidence)
            ranked = selector.rank_hypotheses(batches, limits)
            if ranked:
                candidates.append(PoseCandidate.from_ranked_hypotheses(ranked, generator.calibration, camera))
        return max(candidates, key=lambda candidate: candidate.score, default=None)


def _is_new_instance(candidate: PoseCandidate, earlier_candidates: Sequence[PoseCandidate]) -> bool:
    """Return whether `candidate` is confident, and duplicates no confident one of `earlier_candidates`."""
    return candidate.is_confident and not any(
        earlier.is_confident and candidate.is_duplicate_of(earlier) for earlier in earlier_candidates
    )


def _build_redetections(
    candidates: Sequence[PoseCandidate], known_masks: Sequence[InstanceMask], camera: Camera
) -> list[BoxProposal]:
    """Return the projected box of the best candidate of each part that has no reliable detection.

    A detector's box often covers only a fragment of the part.
    """
    detected_names = {instance_mask.name for instance_mask in known_masks}
    detected_names.update(
        candidate.part.name for candidate in candidates if candidate.score > REDETECTION_MAX_SCORE
    )
    best_by_name = {
        candidate.part.name: candidate
        for candidate in reversed(suppress_duplicates(candidates))
        if candidate.score > REDETECTION_MIN_SCORE
    }
    return [
        BoxProposal(candidate.project_box(camera), name, candidate.prior)
        for name, candidate in best_by_name.items()
        if name not in detected_names
    ]
