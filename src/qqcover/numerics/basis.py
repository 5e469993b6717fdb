"""The weighted QR decomposition of a design matrix.

Every model is fitted in the orthonormal basis, so the predictors' units do not affect the fit. The
kernels process one dataset at a time, so results are bit-identical for any batch size.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qqcover.numerics.kernel import Array, Integers, kernel, summing_kernel

# A residual whose norm is below this fraction of the vector's norm is rounding error.
RANK_TOLERANCE = 1e-14


@dataclass(frozen=True)
class WeightedQR:
    """The factors of terms = triangle' vectors, where vectors diag(weights) vectors' = I.

    The factors contain NaN if the terms are collinear.
    """

    vectors: Array  # (1, k, n) or (dataset_count, k, n)
    r_factor: Array  # (1, k, k) or (dataset_count, k, k), upper triangular
    weights: Array  # (n,)

    @classmethod
    def from_terms(cls, terms: Array, weights: Array) -> WeightedQR:
        """Decompose `terms`, of shape (1 or dataset_count, k, n), with `weights` of shape (n,)."""
        design_count, k, _ = terms.shape
        vectors = terms.astype(np.float64, order="C")
        columns = np.zeros((design_count, k, k))
        weights = weights.astype(np.float64, order="C")
        _run_gram_schmidt(vectors, weights, columns)
        return cls(vectors, np.ascontiguousarray(columns.mT), weights)

    def project_responses(self, y: Array) -> tuple[Array, Array, Array]:
        """Regress `y`, of shape (dataset_count, n), on the basis by weighted least squares.

        Return the coordinates, the residuals and the residuals' weighted norm, which is NaN for a
        perfect fit.
        """
        residuals = y.astype(np.float64, order="C")
        coordinates = np.zeros((len(y), self.vectors.shape[1]))
        norm = np.empty(len(y))
        _project_responses(self.vectors, self.weights, residuals, coordinates, norm)
        return coordinates, residuals, norm

    def compute_linear_predictor(
        self, coordinates: Array, offset: Array, dataset_indices: Integers | None = None
    ) -> Array:
        """Return offset + coordinates @ vectors, with shape (len(coordinates), n).

        `dataset_indices` gives the dataset of each row of `coordinates`; the default is all
        datasets. Columns of `coordinates` after the first k are ignored.
        """
        dataset_indices = (
            np.arange(len(coordinates)) if dataset_indices is None else dataset_indices
        )
        offset = np.array(offset, np.float64)  # Copy: a read-only array would recompile the kernel.
        return _combine_vectors(
            self.vectors, dataset_indices, np.ascontiguousarray(coordinates), offset
        )

    def to_coordinates(self, coefficients: Array) -> Array:
        """Convert `coefficients`, of shape (dataset_count, k), to coordinates in the basis."""
        return (self.r_factor * coefficients[:, None, :]).sum(axis=2)

    def to_coefficients(self, coordinates: Array) -> Array:
        """Convert `coordinates`, of shape (dataset_count, k), to coefficients of the terms."""
        solution = coordinates.copy()
        _back_substitute(self.r_factor, solution)
        return solution

    @cached_property
    def r_inverse(self) -> Array:
        """The inverse of the triangular factor, which maps coordinates to coefficients."""
        design_count, k, _ = self.r_factor.shape
        unit_vectors = np.eye(k).repeat(design_count, axis=0)
        return self.to_coefficients(unit_vectors).reshape(k, design_count, k).transpose(1, 2, 0)

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of the weighted hat matrix, with shape (1, n) or (dataset_count, n)."""
        return self.weights * np.einsum("dkn,dkn->dn", self.vectors, self.vectors)

    def compute_standard_errors(self) -> Array:
        """Return sqrt(diag((X' W X)^-1)), with shape (1, k) or (dataset_count, k)."""
        return np.linalg.norm(self.r_inverse, axis=2)

    def compute_covariance(self, curvature: Array | None = None) -> Array:
        """Return (X' diag(curvature) X)^-1 for each dataset; `curvature` defaults to `weights`."""
        if curvature is None:
            return self.r_inverse @ self.r_inverse.mT
        weighted = WeightedQR.from_terms(
            self.vectors * np.sqrt(curvature)[:, None], np.ones_like(self.weights)
        )
        return replace(weighted, r_factor=weighted.r_factor @ self.r_factor).compute_covariance()

    def invert_information(self, information: Array) -> Array:
        """Return the coefficients' covariance, with shape (dataset_count, k, k).

        `information` is the information matrix of the k coordinates followed by any other
        parameters.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(information))
        loadings = self.r_inverse @ eigenvectors[:, : self.r_factor.shape[1]]
        return loadings / np.abs(eigenvalues)[:, None] @ loadings.mT


@summing_kernel
def weighted_dot(a: Array, weights: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * weights[i] * b[i]
    return total


@kernel
def _orthogonalize_vector(vectors: Array, weights: Array, y: Array, coordinates: Array) -> float:
    """Subtract the projection on `vectors` from `y` in place, adding it to `coordinates`.

    Return the weighted norm of the residual, or NaN if the residual is only rounding error.
    """
    initial_squared_norm = weighted_dot(y, weights, y)
    squared_norm = initial_squared_norm
    for _ in range(2):
        for a in range(len(vectors)):
            vector = vectors[a]
            coordinate = weighted_dot(vector, weights, y)
            coordinates[a] += coordinate
            for i in range(len(y)):
                y[i] -= coordinate * vector[i]
        squared_norm = weighted_dot(y, weights, y)
        # Reorthogonalize only after severe cancellation.
        if squared_norm > 1e-4 * initial_squared_norm:
            break
    return (
        np.sqrt(squared_norm) if squared_norm > RANK_TOLERANCE**2 * initial_squared_norm else np.nan
    )


@kernel
def _run_gram_schmidt(vectors: Array, weights: Array, columns: Array) -> None:
    # Unlike Householder QR, Gram-Schmidt centers a term such as 1e9 + x without loss of precision.
    for j in range(len(vectors)):
        for a in range(vectors.shape[1]):
            vector = vectors[j, a]
            norm = _orthogonalize_vector(vectors[j, :a], weights, vector, columns[j, a])
            columns[j, a, a] = norm
            for i in range(len(vector)):
                vector[i] /= norm


@kernel
def _project_responses(
    vectors: Array, weights: Array, y: Array, coordinates: Array, norm: Array
) -> None:
    for j in range(len(y)):
        norm[j] = _orthogonalize_vector(vectors[j % len(vectors)], weights, y[j], coordinates[j])


@kernel
def _combine_vectors(
    vectors: Array, dataset_indices: Integers, coordinates: Array, offset: Array
) -> Array:
    design_count, k, n = vectors.shape
    total = np.empty((len(dataset_indices), n))
    for j in range(len(dataset_indices)):
        d = dataset_indices[j] if design_count > 1 else 0
        for i in range(n):
            total[j, i] = offset[i]
        for a in range(0, k, 3):  # Unrolling by 3 saves most loads and stores of `total`.
            b = min(a + 1, k - 1)
            c = min(a + 2, k - 1)
            x = coordinates[j, a]
            y = coordinates[j, b] if b > a else 0.0
            z = coordinates[j, c] if c > b else 0.0
            for i in range(n):
                total[j, i] += x * vectors[d, a, i] + y * vectors[d, b, i] + z * vectors[d, c, i]
    return total


@kernel
def _back_substitute(triangle: Array, values: Array) -> None:
    k = values.shape[1]
    for j in range(len(values)):
        design = j % len(triangle)
        for a in range(k - 1, -1, -1):
            for b in range(a + 1, k):
                values[j, a] -= triangle[design, a, b] * values[j, b]
            values[j, a] /= triangle[design, a, a]
