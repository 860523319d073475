"""Pose hypotheses for a box, by retrieval from template codebooks: DISP6D's setting II."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import islice

import numpy as np

from purepose.errors import InputError
from purepose.features.encoder import ImageEncoder, downsample_area
from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose
from purepose.methods.templates.matching import PatchMatcher, TemplateAlignment, TemplateNeighbourIndex
from purepose.methods.templates.patch_descriptors import BOX_PADDING, TEMPLATE_PADDING, PatchDescriptors
from purepose.methods.templates.retrieval import TemplateRetriever
from purepose.methods.templates.storage import Codebook
from purepose.pipeline.interfaces import Detection, DiagnosticImages, Hypothesis
from purepose.pipeline.scoring import load_score_calibration
from purepose.refinement.roi import SegmentationMasks
from purepose.rendering.rasteriser import DepthRender, SurfaceRender

RETRIEVAL_TOP_K, MAX_ALIGNED, MAX_REFINED = 100, 8, 3  # The maximum number of hypotheses at each stage.
# For an unnamed detection, all parts align a few hypotheses, and only the most similar parts continue.
INITIAL_ALIGNMENT_COUNT, MAX_CANDIDATE_PARTS = 2, 3
MIN_RELATIVE_SIMILARITY = 0.8  # As a fraction of the best candidate's.
REFERENCE_SIMILARITY = 0.5  # Typical of a correct pose in a real image.
CONFIDENCE_EXPONENT = 0.7  # Below 1, so that verification outweighs matching in the ranking.
# In radians. Closer rotations converge to the same pose, in alignment and in refinement respectively.
MIN_RETRIEVED_SEPARATION, MIN_ALIGNED_SEPARATION = 0.5, 0.25


@dataclass(frozen=True, eq=False)
class _Candidate:
    part: Part
    patches: PatchDescriptors
    alignment: TemplateAlignment


class CodebookIndex:
    """The search structures of one part's codebook."""

    def __init__(self, part: Part, codebook: Codebook, grid_size: int) -> None:
        self.part, self.codebook = part, codebook
        self._retriever = TemplateRetriever(part, codebook, grid_size)
        self._neighbour_index = TemplateNeighbourIndex(part, codebook.rotations)

    def search_templates(self, patches: PatchDescriptors, update_pose: bool) -> Iterator[_Candidate]:
        """Yield candidates with distinct rotations in retrieval order, aligning each lazily."""
        matcher = PatchMatcher(self.part, self.codebook, self._neighbour_index, patches)
        retrieved_poses = self._retriever.retrieve_poses(patches, RETRIEVAL_TOP_K)
        for initial_pose in self.part.symmetries.filter_by_min_angle(
            retrieved_poses, lambda pose: pose.rotation, MIN_RETRIEVED_SEPARATION
        ):
            yield _Candidate(self.part, patches, matcher.align_pose(initial_pose, update_pose))


class TemplateGenerator:
    """Generates hypotheses for any number of parts with one encoder pass per crop."""

    calibration = load_score_calibration(__package__)

    def __init__(self, encoder: ImageEncoder, parts: Sequence[Part], codebooks: Sequence[Codebook]) -> None:
        if any(codebook.cells.max(initial=0) >= encoder.grid_size**2 for codebook in codebooks):
            raise InputError("a codebook is corrupt: its cell indices exceed the encoder's patch grid")
        self.parts, self._encoder = parts, encoder
        self._indices = {
            part.name: CodebookIndex(part, codebook, encoder.grid_size)
            for part, codebook in zip(parts, codebooks, strict=True)
        }

    def generate_hypotheses(
        self, image: np.ndarray, camera: Camera, detection: Detection, min_confidence: float
    ) -> Iterator[list[Hypothesis]]:
        yield self._match_templates(image, camera, detection, is_direct=False)

    def generate_direct_hypotheses(
        self, image: np.ndarray, camera: Camera, detection: Detection
    ) -> list[Hypothesis]:
        """Return the pose of the most similar template."""
        return self._match_templates(image, camera, detection, is_direct=True)

    def build_diagnostic_images(
        self, image: np.ndarray, camera: Camera, part: Part, cam_from_obj: Pose
    ) -> DiagnosticImages:
        grid_size = self._encoder.grid_size
        crop = Crop.from_points(
            cam_from_obj.apply(part.mesh.hull_vertices), self._encoder.size, TEMPLATE_PADDING
        )
        crop_image = crop.warp_image(image, camera)
        patches = PatchDescriptors.from_features(
            crop.resized(grid_size), self._encoder(crop_image), self._indices[part.name].codebook.head, None
        )
        pure_render = (
            SurfaceRender(crop.camera).draw(part.mesh, crop.crop_from_cam @ cam_from_obj).render_pure_image()
        )
        return DiagnosticImages(
            crop_image,
            (patches.descriptors.T * patches.weights).reshape(-1, grid_size, grid_size),
            pure_render,
        )

    def _match_templates(
        self, image: np.ndarray, camera: Camera, detection: Detection, is_direct: bool
    ) -> list[Hypothesis]:
        crop = Crop.from_box(Box(*detection.box), camera, self._encoder.size, BOX_PADDING)
        grid_size = self._encoder.grid_size
        features, mask = self._encoder(crop.warp_image(image, camera)), None
        if detection.mask is not None:
            mask = downsample_area(crop.warp_mask(detection.mask, camera), 2 * grid_size)
        indices = self._indices.values() if detection.name is None else [self._indices[detection.name]]
        iterators = []
        for index in indices:
            patches = PatchDescriptors.from_features(
                crop.resized(grid_size), features, index.codebook.head, mask
            )
            iterators.append(index.search_templates(patches, update_pose=not is_direct))
        initial_count, remaining_count = (
            (1, 0) if is_direct else (INITIAL_ALIGNMENT_COUNT, MAX_ALIGNED - INITIAL_ALIGNMENT_COUNT)
        )
        initial_results = [(list(islice(iterator, initial_count)), iterator) for iterator in iterators]
        best_results = nlargest(
            MAX_CANDIDATE_PARTS, initial_results, key=lambda result: max(map(_get_similarity, result[0]))
        )
        candidates = [
            candidate
            for initial_candidates, iterator in best_results
            for candidate in _remove_duplicates([*initial_candidates, *islice(iterator, remaining_count)])
        ]
        candidates.sort(key=_get_similarity, reverse=True)
        best_similarity = candidates[0].alignment.similarity
        selected = [
            candidate
            for candidate in candidates[:MAX_REFINED]
            if candidate.alignment.similarity > MIN_RELATIVE_SIMILARITY * best_similarity
        ]
        reference_similarity = max(best_similarity, REFERENCE_SIMILARITY)
        return [_build_hypothesis(candidate, reference_similarity) for candidate in selected]


def _get_similarity(candidate: _Candidate) -> float:
    return candidate.alignment.similarity


def _remove_duplicates(candidates: list[_Candidate]) -> list[_Candidate]:
    """Apply non-maximum suppression by rotation to one part's aligned `candidates`."""
    ranked, symmetries = sorted(candidates, key=_get_similarity, reverse=True), candidates[0].part.symmetries
    return list(
        symmetries.filter_by_min_angle(
            ranked, lambda candidate: candidate.alignment.crop_from_obj.rotation, MIN_ALIGNED_SEPARATION
        )
    )


def _build_hypothesis(candidate: _Candidate, reference_similarity: float) -> Hypothesis:
    crop, visible, pose = candidate.patches.crop, candidate.patches.visible, candidate.alignment.crop_from_obj
    render_camera = crop.resized(2 * len(visible)).camera
    render = DepthRender(render_camera).draw(candidate.part.mesh.low_resolution, pose)
    silhouette = downsample_area(render.mask, len(visible))
    masks = SegmentationMasks.from_outline(crop, visible, silhouette, dilation_size=3)
    confidence = (candidate.alignment.similarity / reference_similarity) ** CONFIDENCE_EXPONENT
    cam_from_obj = crop.crop_from_cam.inverse() @ pose
    return Hypothesis(candidate.part, cam_from_obj, candidate.alignment.correspondences, masks, confidence)
