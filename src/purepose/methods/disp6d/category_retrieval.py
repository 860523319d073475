"""Rotation retrieval without a mesh, from a shape-conditioned codebook: DISP6D's settings I and III."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from purepose.geometry.categories import compute_rotation_errors, is_axially_symmetric
from purepose.geometry.harmonics import encode_rotations
from purepose.geometry.pose import normalise_vectors
from purepose.methods.disp6d.model import Disp6dEncoding
from purepose.methods.disp6d.storage import ShapeLibrary
from purepose.runtime.inference import Network

SHAPE_TEMPERATURE, POSE_TEMPERATURE = 0.07, 0.04
CORRECT_ROTATION_DEGREES = 20
NEAREST_SHAPE_COUNT = 5  # The number of training shapes that are reported.
ROTATION_PERTURBATIONS = Rotation.from_rotvec(
    (np.indices((3, 3, 3)).reshape(3, -1).T - 1) * np.radians(5)
).as_matrix()


@dataclass(frozen=True, eq=False)
class CategoryPrediction:
    """The result of shape and rotation retrieval.

    `rotation` is allocentric, and is correct with `probability`. `shape_code` conditioned its retrieval.
    `extents` is the weighted mean over similar training shapes, normalised to a unit diagonal.
    """

    category: str
    shape_code: np.ndarray
    nearest_shapes: list[str]
    extents: np.ndarray
    rotation: np.ndarray
    probability: float


class CategoryRetriever:
    def __init__(self, condition_network: Network, shape_library: ShapeLibrary) -> None:
        self._condition_network, self._shape_library = condition_network, shape_library
        self.categories, self._category_indices = np.unique(shape_library.categories, return_inverse=True)
        self._harmonics = encode_rotations(shape_library.rotations, shape_library.harmonics)

    def predict(self, encoding: Disp6dEncoding, category: str | None) -> CategoryPrediction:
        shape_library, shape_code = self._shape_library, encoding.shape
        weights = softmax(shape_library.prototypes @ shape_code / SHAPE_TEMPERATURE)
        category_weights = np.bincount(self._category_indices, weights)
        category = category or str(self.categories[category_weights.argmax()])
        weights = weights * (self.categories == category)[self._category_indices]
        category_probability, weights = weights.sum(), weights / weights.sum()
        # Blend the code towards this category's prototypes, by the probability of the other categories.
        shape_code = normalise_vectors(
            category_probability * shape_code
            + (1 - category_probability) * normalise_vectors(weights @ shape_library.prototypes)
        ).astype(np.float32)
        nearest_shapes = [
            shape_library.names[i] for i in np.argsort(-weights)[:NEAREST_SHAPE_COUNT] if weights[i]
        ]
        rotation, probability = self._retrieve_rotation(
            shape_code, encoding.pose, is_axially_symmetric(category)
        )
        return CategoryPrediction(
            category,
            shape_code,
            nearest_shapes,
            normalise_vectors(weights @ shape_library.extents),
            rotation,
            probability,
        )

    def _retrieve_rotation(
        self, shape_code: np.ndarray, pose_code: np.ndarray, is_axially_symmetric: bool
    ) -> tuple[np.ndarray, float]:
        """Retrieve the most similar reference rotation, then refine it over local perturbations."""

        def compute_probabilities(harmonics: np.ndarray) -> np.ndarray:
            return softmax(
                self._condition_network(shape_code[None], harmonics)[0] @ pose_code / POSE_TEMPERATURE
            )

        references = self._shape_library.rotations
        coarse_probabilities = compute_probabilities(self._harmonics)
        best_rotation = references[coarse_probabilities.argmax()]
        for _ in range(2):
            perturbed_rotations = ROTATION_PERTURBATIONS @ best_rotation
            fine_probabilities = compute_probabilities(
                encode_rotations(perturbed_rotations, self._shape_library.harmonics)
            )
            rotations = Rotation.from_matrix(perturbed_rotations, assume_valid=True)
            best_rotation = rotations.mean(fine_probabilities**2).as_matrix()
        errors = compute_rotation_errors(references, best_rotation, is_axially_symmetric)
        probability = float(coarse_probabilities[errors < CORRECT_ROTATION_DEGREES].sum())
        return best_rotation, min(probability, 1)
