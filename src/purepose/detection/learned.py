"""Detection with a network that was trained for the parts."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit, logit

from purepose.detection.box_coding import cluster_boxes, decode_boxes
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.pipeline.instance_mask import InstanceMask
from purepose.pipeline.interfaces import BoxProposal
from purepose.runtime.inference import Network

IMAGE_SIZE_RANGE = 640, 1280  # The finest pyramid level clamps the image's longer side to this range.
LEVEL_RATIO = 3.5  # Below the ratio of the trained diameter range, so that the levels overlap.
# Every box above HIGH_CONFIDENCE is proposed; one above MIN_CONFIDENCE only for an undetected part.
HIGH_CONFIDENCE, MIN_CONFIDENCE = 0.5, 0.03
MAX_ATTEMPTS = 3  # Bounds the time spent on low-confidence boxes of an absent part.
MAX_MASK_COVERAGE = 0.7  # A box that an accepted mask covers this much contains the same instance.
REAL_IMAGE_PRIOR_SCALE = 0.7  # False positives are more frequent on real images than on the training renders.
_MIN_CELL_PROBABILITY = 0.03  # Less probable cells are background, and would only slow the clustering.
_LEVEL_OVERLAP = 0.7  # A level also keeps boxes down to this fraction of the finer level's largest size.
_SIZE_MULTIPLE = 32


class _ScoredBox(NamedTuple):
    box: Box
    name: str
    confidence: float


class LearnedDetector:
    """`names` are the part names of the network's output channels, in order.

    `diameter_range` holds the least and greatest part diameter that it was trained on, in pixels.
    """

    def __init__(self, network: Network, names: Sequence[str], diameter_range: tuple[float, float]) -> None:
        self._network, self._names, self._max_diameter = network, names, diameter_range[1]

    def create_proposer(self, image: np.ndarray, camera: Camera, names: Collection[str]) -> _LearnedProposer:
        requested_names = {index: name for index, name in enumerate(self._names) if name in names}
        return _LearnedProposer(self._detect_boxes(image, requested_names) if requested_names else (), camera)

    def _detect_boxes(self, image: np.ndarray, requested_names: dict[int, str]) -> Iterator[_ScoredBox]:
        """Run the network on an image pyramid, since it is trained on a narrow range of part sizes."""
        image_size = np.array(image.shape[1::-1])
        longer_side = float(np.clip(image_size.max(), *IMAGE_SIZE_RANGE))
        coarse_min_size = _LEVEL_OVERLAP * self._max_diameter / LEVEL_RATIO
        level_image, is_finest = image, True
        while longer_side > self._max_diameter / 2:
            size = np.maximum(np.round(image_size * longer_side / image_size.max()), 1)
            level_image = cv2.resize(level_image, size.astype(int).tolist(), interpolation=cv2.INTER_AREA)
            pad_right, pad_bottom = (-size % _SIZE_MULTIPLE).astype(int).tolist()
            padded = cv2.copyMakeBorder(level_image, 0, pad_bottom, 0, pad_right, cv2.BORDER_REPLICATE)
            logits, encoded_boxes = (output[0] for output in self._network(padded[None]))
            box_scales = np.tile(image_size / size, 2)
            for index, name in requested_names.items():
                rows, columns = np.nonzero(logits[index] > logit(_MIN_CELL_PROBABILITY))
                corners = decode_boxes(np.column_stack([columns, rows]), encoded_boxes[:, rows, columns].T)
                for box, confidence in cluster_boxes(corners, expit(logits[index, rows, columns])):
                    is_in_range = is_finest or max(box.width, box.height) > coarse_min_size
                    if confidence > MIN_CONFIDENCE and is_in_range:
                        yield _ScoredBox(Box(*np.multiply(box, box_scales).tolist()), name, confidence)
            longer_side, is_finest = longer_side / LEVEL_RATIO, False


class _LearnedProposer:
    """Proposes the network's boxes by descending confidence, at most one per part in each batch."""

    def __init__(self, boxes: Iterable[_ScoredBox], camera: Camera) -> None:
        self._pending_boxes = sorted(boxes, key=lambda scored_box: -scored_box.confidence)
        self._camera = camera
        self._attempt_counts: Counter[str] = Counter()

    def propose_boxes(self, accepted_masks: Sequence[InstanceMask]) -> list[BoxProposal]:
        proposals: dict[str, BoxProposal] = {}
        deferred_boxes = []
        for scored_box in self._pending_boxes:
            box, name, confidence = scored_box
            if name in proposals:  # The result in this part's higher-scoring box may exclude this one.
                deferred_boxes.append(scored_box)
            elif self._should_try(scored_box, accepted_masks):
                proposals[name] = BoxProposal(box, name, REAL_IMAGE_PRIOR_SCALE * confidence)
                self._attempt_counts[name] += 1
        self._pending_boxes = deferred_boxes
        return list(proposals.values())

    def _should_try(self, scored_box: _ScoredBox, accepted_masks: Sequence[InstanceMask]) -> bool:
        box, name, confidence = scored_box
        if confidence <= HIGH_CONFIDENCE:
            is_detected = any(mask.name == name for mask in accepted_masks)
            if is_detected or self._attempt_counts[name] >= MAX_ATTEMPTS:
                return False
        return all(
            mask.compute_box_coverage(box, self._camera) < MAX_MASK_COVERAGE for mask in accepted_masks
        )
