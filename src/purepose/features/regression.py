"""Closed-form linear regression on samples that arrive in batches."""

import numpy as np


class RunningCovariance:
    def __init__(self) -> None:
        self._gram_matrix = np.zeros(())

    def add_rows(self, rows: np.ndarray) -> None:
        padded = np.pad(rows, ((0, 0), (0, 1)), constant_values=1)
        self._gram_matrix = self._gram_matrix + padded.T @ padded

    @property
    def mean(self) -> np.ndarray:
        return self._gram_matrix[-1, :-1] / self._gram_matrix[-1, -1]

    @property
    def covariance(self) -> np.ndarray:
        return self._gram_matrix[:-1, :-1] / self._gram_matrix[-1, -1] - np.outer(self.mean, self.mean)

    def solve_ridge_regression(self, target_count: int) -> np.ndarray:
        """Return the ridge regression coefficients of the last `target_count` columns on the others."""
        covariance = self.covariance
        return np.linalg.solve(
            regularise_covariance(covariance[:-target_count, :-target_count], 0.02),
            covariance[:-target_count, -target_count:],
        )


def regularise_covariance(covariance: np.ndarray, strength: float) -> np.ndarray:
    """Return `covariance` with `strength` times its mean variance added to the diagonal."""
    return covariance + strength * np.trace(covariance) / len(covariance) * np.eye(len(covariance))
