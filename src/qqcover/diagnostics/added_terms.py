"""Score tests for adding columns to a model's linear predictor."""

import numpy as np
from numpy.typing import NDArray

from qqcover.models.observation import FittedBatch
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, summing_kernel

# A column is dropped if the model's terms leave no more than this of its squared norm.
COLLINEARITY_TOLERANCE = 1e-4
MIN_ROWS_PER_TERM = 25  # With this many, a refit's weights hardly change the projection.
MAX_CHUNK_VALUES = 1 << 18

type Singles = NDArray[np.float32]


class WorkingRegression:
    """The weighted least-squares approximation of the model that is fitted to `data`."""

    def __init__(self, data: FittedBatch) -> None:
        model = data.model
        information = model.compute_information(data.design, data.fit)[0]
        self.mean_information = float(information.mean())
        self.weights = np.broadcast_to(information / self.mean_information, data.design.n).copy()
        # The mean of a 0/1 response determines its variance, so scaling would only add noise.
        self.is_scaled = not (model.discrete and model.is_binary(data.design))
        self.vectors = np.nan_to_num(
            WeightedQR.from_terms(data.design.terms, self.weights).vectors[0]
        )
        self.terms = self.vectors.astype(np.float32)

    def remove_terms(self, columns: Array) -> Array:
        """Return the residuals of `columns`, of shape (column_count, n), on the model's terms."""
        return columns - ((columns * self.weights) @ self.vectors.T) @ self.vectors

    def compute_weighted_scores(self, batch: FittedBatch) -> tuple[Singles, Singles]:
        """Return the scores for eta, (dataset_count, n), and n times their variances.

        The variances have one row if all datasets share them.
        """
        design = batch.design
        information = batch.model.compute_information(design, batch.fit) / self.mean_information
        information = np.atleast_2d(information)
        information = np.broadcast_to(information, (len(information), design.n))
        weights = information.astype(np.float32, order="C")
        scores = np.ascontiguousarray(batch.scores)
        return _normalize_scores(scores, weights, self.is_scaled), weights

    def compute_correlations(self, batch: FittedBatch, basis: Singles, squares: Singles) -> Singles:
        """Return the correlations of `basis` with the scores, as (column_count, dataset_count).

        `basis` is orthogonal to the terms, and `squares` is its elementwise square.
        """
        scores, weights = self.compute_weighted_scores(batch)
        variances = squares @ weights.T
        has_few_rows = batch.design.n < MIN_ROWS_PER_TERM * batch.design.k
        if has_few_rows and (weights != self.weights.astype(np.float32)).any():
            variances -= self._compute_projected_variances(basis, weights)
        return basis @ scores.T / np.sqrt(np.maximum(variances, COLLINEARITY_TOLERANCE))

    def _compute_projected_variances(self, basis: Singles, weights: Singles) -> Array:
        """Return the part of the variance of `basis` that the terms explain under `weights`.

        Under a simulation's own `weights`, the basis is not orthogonal to the terms.
        """
        k, n = self.terms.shape
        columns = np.vstack([self.terms, basis]).T
        variances = []
        for chunk in np.array_split(weights, weights.size * k // MAX_CHUNK_VALUES + 1):
            if len(chunk):
                products = (chunk[:, None] * self.terms).reshape(-1, n) @ columns
                variances.append(_compute_quadratic_forms(products.reshape(len(chunk), k, -1)))
        return np.hstack(variances)


@summing_kernel
def _normalize_scores(scores: Array, weights: Singles, is_scaled: bool) -> Singles:
    """Return `scores` * sqrt(`weights`), divided by their norm if `is_scaled`, else by sqrt(n)."""
    dataset_count, n = scores.shape
    normalized = np.empty((dataset_count, n), np.float32)
    for j in range(dataset_count):
        squares = 0.0
        row_weights = weights[j % len(weights)]
        for i in range(n):
            squares += scores[j, i] * scores[j, i]
        factor = 1 / np.sqrt(squares if is_scaled else n)
        for i in range(n):
            normalized[j, i] = np.float32(scores[j, i] * factor) * np.sqrt(row_weights[i])
    return normalized


@summing_kernel
def _compute_quadratic_forms(products: Singles) -> Array:
    """Return b' A^-1 b for each column b of each dataset's [A, B], overwriting `products`."""
    dataset_count, k, width = products.shape
    forms = np.zeros((dataset_count, width))
    for j in range(dataset_count):
        for a in range(k):
            if not products[j, a, a] > 1e-5:  # The rows that this term would fit have no weight.
                continue
            inverse_pivot = np.float32(1) / products[j, a, a]
            for c in range(width):
                forms[j, c] += products[j, a, c] * products[j, a, c] * inverse_pivot
            for b in range(a + 1, k):
                factor = products[j, a, b] * inverse_pivot
                for c in range(width):
                    products[j, b, c] -= factor * products[j, a, c]
    return forms[:, k:].T
