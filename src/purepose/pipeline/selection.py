"""Hypothesis selection: refine each hypothesis, verify it and rank it by score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from purepose.geometry.camera import Camera
from purepose.geometry.pose import Pose
from purepose.pipeline.interfaces import Hypothesis
from purepose.refinement.refiner import refine_pose
from purepose.refinement.roi import RegionOfInterest
from purepose.refinement.verifier import VerificationScores, verify_pose

FULL_SEARCH_MIN_PRIOR = 0.2  # A detector proposal with a lower prior gets one batch of hypotheses.
AXIAL_ANGLE_COUNT = 24  # Angles sampled about an axis of near rotational symmetry.
NEAR_SYMMETRY_PENALTY = 0.05  # The maximum fraction of the score that a near-symmetric pose loses.
# A near-symmetric pose below this fraction of the best score is not worth the cost of refinement.
NEAR_SYMMETRY_MIN_SCORE_RATIO = 0.8


class SearchLimits(NamedTuple):
    """Limits on the hypothesis search in one box.

    Evaluate at most `max_batches` batches (None: all), and stop when a score exceeds `early_stop_score`. Skip
    hypotheses with confidence below `min_confidence`. Test near symmetries only if the best score is at least
    `symmetry_min_score`.
    """

    max_batches: int | None
    early_stop_score: float
    min_confidence: float
    symmetry_min_score: float


# A caller's box almost always contains the part, so no hypothesis is skipped before a good one is found.
DETECTION_LIMITS = SearchLimits(
    max_batches=None, early_stop_score=0.47, min_confidence=0.0, symmetry_min_score=0.0
)
# Most of a detector's proposals are false positives, which must be rejected cheaply.
PROPOSAL_LIMITS = SearchLimits(
    max_batches=None, early_stop_score=0.38, min_confidence=0.58, symmetry_min_score=0.3
)


def get_proposal_limits(prior: float) -> SearchLimits:
    return PROPOSAL_LIMITS if prior >= FULL_SEARCH_MIN_PRIOR else PROPOSAL_LIMITS._replace(max_batches=1)


@dataclass(frozen=True, eq=False)
class VerifiedHypothesis:
    """`score` ranks the hypotheses of one box. It is not a probability."""

    hypothesis: Hypothesis
    roi: RegionOfInterest
    verification: VerificationScores

    @property
    def score(self) -> float:
        return self.verification.score * self.hypothesis.confidence


@dataclass(frozen=True, eq=False)
class HypothesisSelector:
    image: np.ndarray
    camera: Camera
    depth: np.ndarray | None
    refine: bool

    def rank_hypotheses(
        self, batches: Iterable[list[Hypothesis]], limits: SearchLimits
    ) -> list[VerifiedHypothesis]:
        """Refine and verify the hypotheses within `limits`, and return them by descending score."""
        verified: list[VerifiedHypothesis] = []
        for hypotheses in islice(batches, limits.max_batches):
            for hypothesis in hypotheses:
                if hypothesis.confidence < limits.min_confidence:
                    continue
                roi = self._get_roi(hypothesis, verified)
                if self.refine:
                    hypothesis = _refine_hypothesis(hypothesis, roi)
                verified.append(_verify_hypothesis(hypothesis, roi))
            if any(result.score > limits.early_stop_score for result in verified):
                break
        if verified and self.refine:
            best = max(verified, key=_get_score)
            if best.score >= limits.symmetry_min_score:
                verified += _verify_near_symmetries(best)
        return sorted(verified, key=_get_score, reverse=True)

    def _get_roi(self, hypothesis: Hypothesis, verified: list[VerifiedHypothesis]) -> RegionOfInterest:
        """Return the ROI of an earlier hypothesis with the same masks, or else build one."""
        for previous in verified:
            if previous.hypothesis.masks is hypothesis.masks:
                return previous.roi
        mesh, pose = hypothesis.part.mesh, hypothesis.cam_from_obj
        return RegionOfInterest.from_pose(self.image, self.camera, mesh, pose, hypothesis.masks, self.depth)


def find_second_best(ranked: Sequence[VerifiedHypothesis]) -> VerifiedHypothesis | None:
    """Return the first hypothesis of the same part as `ranked[0]` whose pose is not close to its pose."""
    part, best_pose = ranked[0].hypothesis.part, ranked[0].hypothesis.cam_from_obj
    for verified in ranked[1:]:
        hypothesis = verified.hypothesis
        if hypothesis.part is part and not part.are_poses_close(best_pose, hypothesis.cam_from_obj):
            return verified
    return None


def _verify_near_symmetries(best: VerifiedHypothesis) -> list[VerifiedHypothesis]:
    """Return the best poses that differ from `best` by a near symmetry.

    They have the same silhouette, so only the shading score distinguishes them.
    """
    # The generator also observed the image, so ties go to its hypothesis. The penalty decreases as the
    # shading score increases.
    confidence = best.hypothesis.confidence * (1 - NEAR_SYMMETRY_PENALTY * (1 - best.verification.shading**2))
    penalised = replace(best, hypothesis=replace(best.hypothesis, confidence=confidence))
    symmetries = best.hypothesis.part.near_symmetries.as_matrices(AXIAL_ANGLE_COUNT)[1:]
    alternatives = (_verify_symmetric_pose(penalised, Pose.from_matrix(matrix)) for matrix in symmetries)
    alternative = max(alternatives, key=_get_score, default=None)
    if alternative is None or alternative.score < NEAR_SYMMETRY_MIN_SCORE_RATIO * best.score:
        return []
    refined = _verify_hypothesis(_refine_hypothesis(alternative.hypothesis, alternative.roi), alternative.roi)
    # Both use the same correspondences, so refitting them must not raise the alternative's surface score.
    refined = replace(refined, verification=replace(refined.verification, surface=best.verification.surface))
    return [_search_axial_angle(penalised), _search_axial_angle(alternative), refined]


def _search_axial_angle(verified: VerifiedHypothesis) -> VerifiedHypothesis:
    """Bisect between the sampled angles about each near-symmetry axis, about which the refiner drifts."""
    for axis in verified.hypothesis.part.near_symmetries.axes:
        for angle in np.pi / AXIAL_ANGLE_COUNT / np.array([1, 2, 4]):
            positive = _verify_symmetric_pose(verified, axis.get_rotation(angle))
            negative = _verify_symmetric_pose(verified, axis.get_rotation(-angle))
            verified = max(verified, positive, negative, key=_get_score)
    return verified


def _verify_symmetric_pose(verified: VerifiedHypothesis, symmetry: Pose) -> VerifiedHypothesis:
    return _verify_hypothesis(verified.hypothesis.apply_symmetry(symmetry), verified.roi)


def _refine_hypothesis(hypothesis: Hypothesis, roi: RegionOfInterest) -> Hypothesis:
    pose = refine_pose(roi, hypothesis.part.mesh, hypothesis.cam_from_obj, hypothesis.correspondences)
    return replace(hypothesis, cam_from_obj=pose)


def _verify_hypothesis(hypothesis: Hypothesis, roi: RegionOfInterest) -> VerifiedHypothesis:
    verification = verify_pose(roi, hypothesis.part.mesh, hypothesis.cam_from_obj, hypothesis.correspondences)
    return VerifiedHypothesis(hypothesis, roi, verification)


def _get_score(verified: VerifiedHypothesis) -> float:
    return verified.score
