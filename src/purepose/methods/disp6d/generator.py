"""Pose hypotheses for a box, from DISP6D's pose code alone: its setting II."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from purepose.geometry.box import Box
from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.part import Part
from purepose.geometry.pose import Pose, normalise_vectors, rotation_from_z_axis
from purepose.methods.disp6d.model import (
    MASK_SIZE,
    Disp6dEncoding,
    Disp6dModel,
    solve_translation,
)
from purepose.methods.disp6d.storage import PoseCodebook
from purepose.pipeline.interfaces import Detection, DiagnosticImages, Hypothesis
from purepose.pipeline.scoring import load_score_calibration
from purepose.refinement.pnp import Correspondences
from purepose.refinement.roi import SegmentationMasks, restrict_to_mask
from purepose.rendering.rasteriser import SurfaceRender

RETRIEVAL_TOP_K = 300
BATCH_SIZES = 2, 4  # Distinct rotations per part in each batch.
MIN_ROTATION_SEPARATION = 0.4  # In radians. Closer rotations are refined to the same pose.
REFERENCE_COSINE = 0.6  # Typical of a correct rotation in a real image.
CONFIDENCE_EXPONENT = 0.5  # Below 1, so that verification outweighs retrieval in the ranking.
_MIN_RELATIVE_COSINE = 0.01  # Keeps the confidence real and positive for a negative cosine.
_POINT_ERROR = 0.15  # The standard error of a template's points, in diameters.


class Disp6dGenerator:
    """Generates hypotheses for any number of parts with one encoder pass per crop."""

    calibration = load_score_calibration(__package__)  # A copy of the template weights.

    def __init__(self, model: Disp6dModel, parts: Sequence[Part], codebooks: Sequence[PoseCodebook]) -> None:
        self._model, self.parts = model, parts
        self._codebooks = {
            part.name: PoseCodebook(
                codebook.rotations.astype(float), normalise_vectors(codebook.codes).astype(np.float32)
            )
            for part, codebook in zip(parts, codebooks, strict=True)
        }

    def generate_hypotheses(
        self, image: np.ndarray, camera: Camera, detection: Detection, min_confidence: float
    ) -> Iterator[list[Hypothesis]]:
        iterators = self._create_hypothesis_iterators(image, camera, detection)
        for batch_size in BATCH_SIZES:
            yield [hypothesis for iterator in iterators for hypothesis in islice(iterator, batch_size)]

    def generate_direct_hypotheses(
        self, image: np.ndarray, camera: Camera, detection: Detection
    ) -> list[Hypothesis]:
        """Return each part's rotation with the most similar pose code."""
        return [next(iterator) for iterator in self._create_hypothesis_iterators(image, camera, detection)]

    def build_diagnostic_images(
        self, image: np.ndarray, camera: Camera, part: Part, cam_from_obj: Pose
    ) -> DiagnosticImages:
        crop = Crop.from_points(
            cam_from_obj.apply(part.mesh.hull_vertices), self._model.crop_size, self._model.crop_padding
        )
        crop_image = crop.warp_image(image, camera)
        encoding = self._model.encode_crop(crop_image)
        return DiagnosticImages(
            crop_image, np.array([encoding.visible] * 3), self._model.decode(encoding.shape, encoding.pose)[0]
        )

    def _create_hypothesis_iterators(
        self, image: np.ndarray, camera: Camera, detection: Detection
    ) -> list[Iterator[Hypothesis]]:
        crop = Crop.from_box(Box(*detection.box), camera, self._model.crop_size, self._model.crop_padding)
        encoding = self._model.encode_crop(crop.warp_image(image, camera))
        mask_crop = crop.resized(MASK_SIZE)
        if detection.mask is not None:
            detection_mask = mask_crop.warp_mask(detection.mask, camera)
            encoding = replace(encoding, visible=restrict_to_mask(encoding.visible, detection_mask))
        return [
            self._retrieve_hypotheses(part, mask_crop, encoding)
            for part in self.parts
            if detection.name in (None, part.name)
        ]

    def _retrieve_hypotheses(self, part: Part, crop: Crop, encoding: Disp6dEncoding) -> Iterator[Hypothesis]:
        codebook = self._codebooks[part.name]
        cosines = codebook.codes @ normalise_vectors(encoding.pose).astype(np.float32)
        top_indices = np.argsort(-cosines)[:RETRIEVAL_TOP_K]
        reference_cosine = max(cosines.max(), REFERENCE_COSINE)
        for index in part.symmetries.filter_by_min_angle(
            top_indices.tolist(), codebook.rotations.__getitem__, MIN_ROTATION_SEPARATION
        ):
            confidence = (
                float(max(cosines[index] / reference_cosine, _MIN_RELATIVE_COSINE)) ** CONFIDENCE_EXPONENT
            )
            yield self._build_hypothesis(part, crop, encoding, codebook.rotations[index], confidence)

    def _build_hypothesis(
        self, part: Part, crop: Crop, encoding: Disp6dEncoding, rotation: np.ndarray, confidence: float
    ) -> Hypothesis:
        """A pose code gives no correspondences, so the hypothesis's rendered points act as a weak prior."""
        mesh = part.mesh
        centre = solve_translation(
            encoding.amodal_box, crop.tan_half_fov, (mesh.hull_vertices - mesh.centre) @ rotation.T
        )
        pose = Pose.from_point_pair(mesh.centre, centre, rotation_from_z_axis(centre) @ rotation)
        render = SurfaceRender(crop.camera).draw(mesh.low_resolution, pose)
        sample_mask = render.mask[::3, ::3]
        points = render.offsets[::3, ::3][sample_mask] + mesh.centre
        cam_from_obj = crop.crop_from_cam.inverse() @ pose
        errors = np.full(len(points), _POINT_ERROR * mesh.diameter)
        weights = encoding.visible[::3, ::3][sample_mask]
        correspondences = Correspondences(points, cam_from_obj.apply(points), errors, weights.astype(float))
        masks = SegmentationMasks.from_outline(
            crop, encoding.visible, render.mask.astype(np.float32), dilation_size=9
        )
        return Hypothesis(part, cam_from_obj, correspondences, masks, confidence)
