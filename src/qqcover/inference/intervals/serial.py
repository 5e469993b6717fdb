"""Intervals under serial correlation, averaged over it by its restricted likelihood.

The working errors are an AR(1) process in continuous time plus independent noise, so times may have
gaps and repeats. The estimates stay those of the model. Their variance is computed at each point of
a grid, and a t distribution matches the mean and variance of its logarithm over the grid.
"""

import numpy as np
from scipy.special import digamma, polygamma, softmax

from qqcover.dataset import Dataset
from qqcover.errors import InputError
from qqcover.inference.intervals.sandwich import SandwichCovariance
from qqcover.inference.intervals.wald import WaldInference
from qqcover.inference.intervals.working_model import WorkingModel
from qqcover.models.model import Fit, Model
from qqcover.numerics.autoregression import compute_decays, whiten_rows
from qqcover.numerics.kernel import Array, Integers, kernel

# The correlation at the median gap has a uniform prior. The grid is finer where it is near 1.
CORRELATIONS = np.tanh(np.arange(-1.8, 4.0, 0.08))
# the fraction of the variance that is independent noise, and its prior probability
NOISE_PRIOR = frozendict({0.0: 0.88, 0.2: 0.03, 0.5: 0.03, 0.75: 0.03, 0.9: 0.03})
# Rows at the same time must differ by noise.
REPEATED_NOISE_PRIOR = frozendict.fromkeys((0.02, 0.08, 0.2, 0.5, 0.75, 0.9), 1 / 6)
# the excess of the ratio of HC2's variance to the usual one that is attributed to chance
VARIANCE_RATIO_TOLERANCE = 0.25
MIN_TIME_COUNT = 3
MAX_CHUNK_SIZE = 1 << 20


def infer_serial(model: Model, dataset: Dataset, fit: Fit) -> WaldInference:
    """Allow for correlation along the design's `time`."""
    design = dataset.design
    assert design.time is not None
    order = np.argsort(design.time, kind="stable")
    gaps = np.diff(design.time[order])
    if (time_count := np.count_nonzero(gaps) + 1) < MIN_TIME_COUNT:
        raise InputError(
            f"`time` has {time_count} distinct values, too few to estimate a serial correlation. "
            "Name the subjects with `cluster`."
        )
    working = WorkingModel.from_fit(model, dataset, fit)
    log_weights, scales, covariances = _evaluate_grid(working, order, gaps)
    weights = softmax(log_weights, axis=1)
    residual_df = design.n - design.k

    def match_moments(contrasts: Array) -> tuple[Array, Array]:
        """Return the variances and df of `contrasts` of the working model's coefficients."""
        logs = np.log(
            scales[:, :, None] * np.vecdot(contrasts[:, None] @ covariances, contrasts[:, None])
        )
        mean = np.vecmat(weights, logs)
        spread = np.vecmat(weights, (logs - mean[:, None]) ** 2)
        df = 2 * _invert_trigamma(spread + polygamma(1, residual_df / 2))
        return np.exp(mean + _compute_log_bias(df) - _compute_log_bias(residual_df)), df

    variances, _ = match_moments(np.eye(design.k)[None])
    # The grid assumes equal variances, so HC2 widens an interval that unequal ones affect.
    robust = SandwichCovariance(working, 0.5).covariance.diagonal(axis1=1, axis2=2)
    pooled = working.compute_pooled_variances()
    variances *= np.nan_to_num(np.maximum(robust / pooled - VARIANCE_RATIO_TOLERANCE, 1), posinf=1)
    average = np.einsum("dg,dgab->dab", weights * scales, covariances)
    ratios = np.sqrt(variances / average.diagonal(axis1=1, axis2=2))
    return WaldInference(
        "serial_average",
        fit.coefficients,
        working.scale_covariance(average * ratios[:, :, None] * ratios[:, None]),
        lambda contrasts: match_moments(contrasts * working.units[:, None])[1],
    )


def _evaluate_grid(
    working: WorkingModel, order: Integers, gaps: Array
) -> tuple[Array, Array, Array]:
    """Return the log posterior and the error variance, (dataset_count, grid_size), on the grid.

    The third result is the coefficients' covariance at an error variance of 1, with shape
    (1 or dataset_count, grid_size, k, k). `gaps` separate the rows when sorted by `order`.
    """
    vectors = np.ascontiguousarray(working.basis.vectors[:, :, order])
    residuals = np.ascontiguousarray(working.residuals[:, None, order])
    _, k, n = vectors.shape
    steps = np.append(np.inf, gaps / np.median(gaps[gaps > 0]))
    noise_prior = NOISE_PRIOR if gaps.all() else REPEATED_NOISE_PRIOR
    chunk_size = max(MAX_CHUNK_SIZE // (residuals.size + vectors.size), 1)
    results = []
    for start in range(0, len(CORRELATIONS), chunk_size):
        rho = CORRELATIONS[start : start + chunk_size, None]
        decays = compute_decays(rho[:, 0], steps)
        innovations = _accumulate_backward(vectors, decays)
        signal = innovations @ innovations.mT
        for noise, prior in noise_prior.items():
            terms, log_determinants = whiten_rows(vectors, decays[None], noise)
            errors = whiten_rows(residuals, decays[None], noise)[0][:, :, 0]
            gram = terms @ terms.mT
            totals = np.matvec(terms, errors)
            rss = np.vecdot(errors, errors) - np.vecdot(
                totals, np.matvec(np.linalg.inv(gram), totals)
            )
            log_weights = (
                np.log(prior * (1 - rho[:, 0] ** 2))
                + log_determinants
                - (np.linalg.slogdet(gram).logabsdet + (n - k) * np.log(rss)) / 2
            )
            results.append((log_weights, rss / (n - k), (1 - noise) * signal + noise * np.eye(k)))
    log_weights, scales, covariances = (
        np.concatenate(parts, axis=1) for parts in zip(*results, strict=True)
    )
    r_inverse = working.basis.r_inverse[:, None]
    return log_weights, scales, r_inverse @ covariances @ r_inverse.mT


def _compute_log_bias(df: Array | float) -> Array:
    """Return the mean of log(chi-square / df)."""
    return digamma(df / 2) - np.log(df / 2)


def _invert_trigamma(values: Array) -> Array:
    """Solve trigamma(x) = `values` by Newton's method on its nearly linear reciprocal."""
    x = 0.5 + 1 / values
    for _ in range(6):
        trigamma = polygamma(1, x)
        x += trigamma * (1 - trigamma / values) / polygamma(2, x)
    return x


@kernel
def _accumulate_backward(rows: Array, decays: Array) -> Array:
    """Return the weight of each AR(1) innovation in the sums with weights `rows`, (d, m, n)."""
    count, m, n = rows.shape
    weights = np.empty((count, len(decays), m, n))
    for d in range(count):
        for g in range(len(decays)):
            for a in range(m):
                total = 0.0
                for i in range(n - 1, -1, -1):
                    total += rows[d, a, i]
                    weights[d, g, a, i] = total * np.sqrt(1 - decays[g, i] ** 2)
                    total *= decays[g, i]
    return weights
