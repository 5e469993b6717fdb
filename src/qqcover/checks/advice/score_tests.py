"""Score tests of added terms, which rank them without a fit."""

from collections.abc import Hashable, Iterable

import numpy as np

from qqcover.checks.fitting import Fitted
from qqcover.dataset import Design
from qqcover.numerics.kernel import Array

MAX_ADDED_COLUMNS = 60
RANK_TOLERANCE = 1e-7  # A smaller singular value, relative to the columns' norm, is collinearity.


def rank_added_terms[Key: Hashable](
    fitted: Fitted, blocks: Iterable[tuple[Key, Array]]
) -> dict[Key, float]:
    """Return the estimated fall in AIC for each of `blocks` that lowers it, the largest first.

    A block is a key and columns of shape (column_count, n), in the row order of `fitted.design`.
    """
    model, design = fitted.model, fitted.design
    root_information = np.sqrt(model.compute_information(design, fitted.fit)).ravel()
    basis = np.linalg.qr((design.terms[0] * root_information).T).Q
    scores = model.compute_scores(fitted.dataset, fitted.fit)[0]
    scores = scores / np.sqrt(np.mean(scores**2))
    gains = {}
    for key, block in blocks:
        columns = (block * root_information).T
        vectors, values, _ = np.linalg.svd(
            columns - basis @ (basis.T @ columns), full_matrices=False
        )
        projections = scores @ vectors[:, values > RANK_TOLERANCE * np.linalg.norm(columns)]
        if (gain := projections @ projections - 2 * len(projections)) > 0:
            gains[key] = float(gain)
    return dict(sorted(gains.items(), key=lambda item: -item[1]))


def create_columns(design: Design, name: str) -> Array:
    """Return the standardized predictor `name`, or the factor's indicators but the first."""
    if name in design.predictors:
        x = design.predictors[name]
        return (x - x.mean()) / x.std()
    codes, labels = design.factors[name]
    return 1.0 * (codes == np.arange(1, len(labels))[:, None])


def count_columns(design: Design, name: str) -> int:
    """Return the number of rows of `create_columns` for the predictor or factor `name`."""
    return 1 if name in design.predictors else len(design.factors[name].labels) - 1
