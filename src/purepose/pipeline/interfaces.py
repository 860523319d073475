"""The protocols of hypothesis generators and detectors, and their inputs and outputs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from purepose.errors import InputError
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose
from purepose.pipeline.instance_mask import InstanceMask
from purepose.pipeline.scoring import ScoreCalibration
from purepose.refinement.pnp import Correspondences
from purepose.refinement.roi import SegmentationMasks


@dataclass(frozen=True, eq=False)
class Detection:
    """An image region to estimate a pose in. If `name` is None, the best of all parts is kept.

    `mask` has the image's size, and is true where the object is visible. `score`, in [0, 1], multiplies the
    estimate's score.
    """

    box: Sequence[float]
    name: str | None = None
    mask: np.ndarray | None = None
    score: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.score <= 1:
            raise InputError(f"a detection's score must be in [0, 1], got {self.score}")

    def get_tight_box(self, camera: Camera) -> Box | None:
        """Return the box clipped to the image and fitted to `mask`, if any; None if it is empty."""
        box = Box(*self.box).clip_to_image(camera.width, camera.height)
        if self.mask is not None:
            box = box.fit_to_mask(self.mask)
        return box if box.width and box.height else None


@dataclass(frozen=True)
class BoxProposal:
    """A box that may contain the part `name`.

    `prior`, in (0, 1], multiplies the odds that the pose in the box is correct. The score is calibrated on
    callers' boxes, which contain the part more often.
    """

    box: Box
    name: str
    prior: float


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A pose, with the observations that refine and verify it.

    `confidence`, at most 1, multiplies its verification score.
    """

    part: Part
    cam_from_obj: Pose
    correspondences: Correspondences
    masks: SegmentationMasks
    confidence: float = 1.0

    def apply_symmetry(self, symmetry: Pose) -> Hypothesis:
        """Return the hypothesis that explains the same observations under the near symmetry `symmetry`."""
        correspondences = replace(
            self.correspondences, points=symmetry.inverse().apply(self.correspondences.points)
        )
        return replace(self, cam_from_obj=self.cam_from_obj @ symmetry, correspondences=correspondences)


class DiagnosticImages(NamedTuple):
    """A crop, the network's `latent` (channels, n, n) for it, and the corresponding pure render."""

    crop: np.ndarray
    latent: np.ndarray
    pure_render: np.ndarray


class HypothesisGenerator(Protocol):
    """Generates pose hypotheses for `parts`.

    A detection's box must lie inside the image, and its name must be that of one of `parts`, or None.
    """

    calibration: ScoreCalibration  # The score weights for its hypotheses.

    @property
    def parts(self) -> Sequence[Part]: ...

    def generate_hypotheses(
        self, image: np.ndarray, camera: Camera, detection: Detection, min_confidence: float
    ) -> Iterator[list[Hypothesis]]:
        """Yield batches of hypotheses. The caller stops iterating once one scores high enough.

        The caller discards hypotheses below `min_confidence`, so the generator may skip them.
        """

    def generate_direct_hypotheses(
        self, image: np.ndarray, camera: Camera, detection: Detection
    ) -> list[Hypothesis]:
        """Return the method's unrefined prediction, as its paper defines it."""

    def build_diagnostic_images(
        self, image: np.ndarray, camera: Camera, part: Part, cam_from_obj: Pose
    ) -> DiagnosticImages: ...


class BoxProposer(Protocol):
    """The state of one detector's search of one image."""

    def propose_boxes(self, accepted_masks: Sequence[InstanceMask]) -> list[BoxProposal]:
        """Return the next batch of boxes, or an empty list when the search is finished.

        `accepted_masks` are those of all confident poses so far. Their regions are skipped.
        """


class Detector(Protocol):
    def create_proposer(self, image: np.ndarray, camera: Camera, names: Collection[str]) -> BoxProposer:
        """Start a search of `image` for those of `names` that this detector supports."""
