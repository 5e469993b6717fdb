"""Estimation of each row's error scale, as a smooth function of the predictors.

Rescaled residuals can be resampled between rows, which keeps the skewness that the wild bootstrap
loses.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from qqcover.dataset import Dataset, Design, GroupingFactor
from qqcover.models.glm.families.gamma import gamma
from qqcover.numerics.kernel import Array

# A term is selected if its score statistic exceeds this plus 2 log(variable_count). A lower value
# overfits, and a higher one misses heteroscedasticity; see experiments/interval_coverage.py.
MIN_SCORE_STATISTIC = 4.0
MAX_SELECTED_TERMS = 6
ROWS_PER_TERM = 10
LOG_DISTANCE_OFFSET = 0.1  # in standard deviations; keeps log |x - median| finite
WINSORIZING_PROBABILITIES = 0.025, 0.975  # A scale need not keep growing to the extreme rows.


def predict_error_sizes(
    design: Design, sizes: Array, linear_predictor: Array, include_mean: bool = False
) -> Array:
    """Return the conditional mean of `sizes`, (n,), such as absolute residuals, for each row.

    It is a gamma regression with forward selection, times a shrinkage estimate for each level of
    each factor. With `include_mean`, `linear_predictor` is always a term.
    """
    sizes = np.maximum(sizes, 1e-6 * sizes.mean())  # a gamma response is positive
    variables = [values[0] for values in design.predictors.values()]
    mean_varies = np.ptp(linear_predictor) > 1e-9 * np.abs(linear_predictor).max()
    if mean_varies:
        variables.append(linear_predictor)
    terms, expected = [np.ones(design.n)], np.full(design.n, sizes.mean())
    for step in range(min(MAX_SELECTED_TERMS, design.n // ROWS_PER_TERM) if variables else 0):
        statistic, term = _select_best_term(np.array(terms), sizes / expected, variables)
        if include_mean and mean_varies and not step:
            term = linear_predictor
        elif statistic < MIN_SCORE_STATISTIC + 2 * np.log(len(variables)):
            break
        terms.append(term)
        fit = gamma.fit(Dataset(Design.from_terms(np.array(terms)[None]), sizes[None]))
        if np.isnan(fit.mean[0, 0]):
            break
        expected = fit.mean[0]
    for factor in design.factors.values():
        expected = expected * _estimate_level_effects(sizes / expected, factor)
    return expected


def _select_best_term(terms: Array, ratios: Array, variables: list[Array]) -> tuple[float, Array]:
    """Return the largest score statistic among transforms of `variables`, and its term."""
    basis, excess = Design.from_terms(terms[None]).basis, ratios - 1
    variance = excess @ excess / (len(excess) - len(terms))
    best = 0.0, terms[0]
    for values in variables:
        candidates = np.array(list(_generate_transforms(values)))
        _, residuals, norms = basis.project_responses(candidates)
        is_independent = norms > 1e-6 * np.linalg.norm(candidates, axis=1)
        statistics = np.where(is_independent, (residuals @ excess / norms) ** 2 / variance, 0)
        if statistics.max() > best[0]:
            best = float(statistics.max()), candidates[statistics.argmax()]
    return best


def _generate_transforms(x: Array) -> Iterator[Array]:
    """Yield the functions of `x` in which a log scale is commonly linear."""
    centred = (x - np.median(x)) / x.std()
    yield centred
    yield centred.clip(*np.quantile(centred, WINSORIZING_PROBABILITIES))
    yield np.abs(centred)
    yield np.log(np.abs(centred) + LOG_DISTANCE_OFFSET)
    _, indices, tie_counts = np.unique(x, return_inverse=True, return_counts=True)
    yield ndtri((tie_counts.cumsum() - tie_counts / 2) / len(x))[indices]
    if x.min() > 0:
        yield np.log(x)


def _estimate_level_effects(ratios: Array, factor: GroupingFactor) -> Array:
    """Return each row's level mean of `ratios`, shrunk toward 1 by empirical Bayes."""
    counts = np.bincount(factor.codes)
    counts, codes = counts[counts > 0], (np.cumsum(counts > 0) - 1)[factor.codes]
    n, level_count = len(ratios), len(counts)
    ratios = ratios / ratios.mean()
    if not 1 < level_count < n:
        return np.ones(n)
    means = np.bincount(codes, ratios) / counts
    within_variance = ((ratios / means[codes] - 1) ** 2).sum() / (n - level_count)
    log_means = np.log(means) - counts @ np.log(means) / n
    between_variance = (counts @ log_means**2 - (level_count - 1) * within_variance) / (
        n - counts @ counts / n
    )
    if not between_variance > 0:
        return np.ones(n)
    return (means ** (between_variance / (between_variance + within_variance / counts)))[codes]
