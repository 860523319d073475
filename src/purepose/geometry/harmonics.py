"""Rotations encoded as 4D hyperspherical harmonics, the input of DISP6D's conditioned block."""

from math import factorial
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import eval_gegenbauer, sph_harm_y_all

HarmonicsKind = Literal["euler", "quaternion"]
ENCODING_WIDTHS = {"euler": 128, "quaternion": 100}
_MAX_DEGREE = 6


def encode_rotations(rotations: np.ndarray, kind: HarmonicsKind) -> np.ndarray:
    """Encode `rotations` (n, 3, 3) as features (n, ENCODING_WIDTHS[kind]).

    The paper's "euler" angles are discontinuous at a roll of −9°. The polar angles of the "quaternion" are
    not, and its even degrees are invariant to the sign of q.
    """
    scipy_rotations = Rotation.from_matrix(rotations, assume_valid=True)
    if kind == "euler":
        roll, zenith, azimuth = scipy_rotations.as_euler("ZXZ", suppress_warnings=True).T
        angles, degrees = ((roll + np.radians(9)) % (2 * np.pi) / 2, zenith, azimuth), range(_MAX_DEGREE + 1)
    else:
        x, y, z, w = scipy_rotations.as_quat().T
        angles = np.arccos(np.clip(w, -1, 1)), np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
        degrees = range(0, _MAX_DEGREE + 1, 2)
    return _evaluate_harmonics(*angles, degrees)[:, : ENCODING_WIDTHS[kind]].astype(np.float32)


def _evaluate_harmonics(beta: np.ndarray, theta: np.ndarray, phi: np.ndarray, degrees: range) -> np.ndarray:
    """Return the real and imaginary parts of each Z_nlm with n in `degrees` and m ≥ 0."""
    spherical, rows = sph_harm_y_all(_MAX_DEGREE, _MAX_DEGREE, theta, phi), []
    for n in degrees:
        for k in range(n + 1):
            scale = 2 ** (k + 0.5) * factorial(k)
            scale *= np.sqrt((n + 1) * factorial(n - k) / (np.pi * factorial(n + k + 1)))
            radial = scale * np.sin(beta) ** k * eval_gegenbauer(n - k, k + 1, np.cos(beta))
            rows.append(radial * spherical[k, : k + 1])
    return np.ascontiguousarray(np.vstack(rows).T).view(float)
