"""Detection of collinear terms in a design matrix."""

import numpy as np

from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array

# A term is collinear if its residual on the earlier terms is below this fraction of its standard
# deviation. Rounding error gives about 1e-16, and a raw cubic in the calendar year about 1e-5.
COLLINEARITY_TOLERANCE = 1e-9


def find_independent_terms(terms: Array, weights: Array | None = None) -> list[int]:
    """Return the indices of the rows of `terms`, (k, n), that earlier rows do not span, as in R."""
    weights = np.ones(terms.shape[1]) if weights is None else np.array(weights, float)
    vectors = np.empty((min(terms.shape), terms.shape[1]))
    indices: list[int] = []
    for index, term in enumerate(terms):
        basis = WeightedQR(vectors[None, : len(indices)], np.empty((1, 0, 0)), weights)
        _, (residual,), (norm,) = basis.project_responses(term[None])
        if norm > COLLINEARITY_TOLERANCE * np.sqrt((term - term.mean()) ** 2 @ weights):
            vectors[len(indices)] = residual / norm
            indices.append(index)
        if len(indices) == len(vectors):
            break
    return indices
