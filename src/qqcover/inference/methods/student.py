"""Vectorized confidence intervals and p-values from Student's t distribution.

SciPy's t functions would dominate a study's run time, especially where df varies by dataset.
"""

from functools import lru_cache

import numpy as np
from scipy.special import gammaln, stdtrit

from qqcover.inference.methods.data import MethodResults
from qqcover.numerics.kernel import Array, kernel

CONTINUED_FRACTION_DEPTH = 28  # Pairs of terms; the relative error is below 1e-9 at any df.
BLOCK_SIZE = 256  # datasets evaluated together
QUANTILE_GRID_SIZE = 4096  # Grid intervals in 1 / df; the relative error is below 1e-7.


def compute_t_results(estimate: Array, se: Array, df: Array | float, level: float) -> MethodResults:
    """Return the confidence interval at `level` and the two-sided p-value for a true value of 0.

    A dataset whose `se` is not positive gives NaN.
    """
    se = np.where(se > 0, se, np.nan)
    margin = se * t_quantile(df, (1 + level) / 2)
    return {
        "estimate": estimate,
        "se": se,
        "low": estimate - margin,
        "high": estimate + margin,
        "p_value": compute_two_sided_p_value(estimate / se, df),
    }


def t_quantile(df: Array | float, p: float) -> Array:
    """Return quantile `p` of Student's t distribution, for `df` >= 1."""
    if np.ndim(df) == 0:
        return stdtrit(df, p)
    logs = _tabulate_log_quantiles(p)
    position = QUANTILE_GRID_SIZE / np.fmax(df, 1)
    below = np.minimum(position.astype(np.int64), QUANTILE_GRID_SIZE - 1)
    return np.exp(logs[below] + (position - below) * np.diff(logs)[below])


@lru_cache(maxsize=64)
def _tabulate_log_quantiles(p: float) -> Array:
    return np.log(
        stdtrit(QUANTILE_GRID_SIZE / np.maximum(np.arange(QUANTILE_GRID_SIZE + 1), 1e-9), p)
    )


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def compute_two_sided_p_value(t: Array, df: Array | float) -> Array:
    """Return P(|T| > |t|), the incomplete beta function I(df / (df + t^2); df / 2, 1 / 2)."""
    a = np.divide(df, 2)
    odds = np.minimum(t * t / df, 1e300)
    log_beta = gammaln(a) - gammaln(a + 0.5) + gammaln(0.5)
    prefactor = np.exp(-(a + 0.5) * np.log1p(odds) - log_beta) * np.sqrt(odds)
    return _incomplete_beta(prefactor, odds, np.full(len(t), a))


@kernel
def _incomplete_beta(prefactor: Array, odds: Array, half_df: Array) -> Array:
    """Evaluate the continued fraction of DLMF 8.17.22 in the tail that converges faster."""
    p = np.empty(len(odds))
    a = np.empty(BLOCK_SIZE)
    b = np.empty(BLOCK_SIZE)
    x = np.empty(BLOCK_SIZE)
    fraction = np.empty(BLOCK_SIZE)
    for first in range(0, len(p), BLOCK_SIZE):
        count = min(BLOCK_SIZE, len(p) - first)
        for j in range(count):
            dataset_odds = odds[first + j]
            dataset_half_df = half_df[first + j]
            is_tail = dataset_odds * (dataset_half_df + 1) > 1.5
            a[j], b[j] = (dataset_half_df, 0.5) if is_tail else (0.5, dataset_half_df)
            x[j] = (1.0 if is_tail else dataset_odds) / (1 + dataset_odds)
            fraction[j] = 1.0
        for m in range(CONTINUED_FRACTION_DEPTH, 0, -1):
            for j in range(count):
                denominator = a[j] + 2 * m
                odd = a[j] + (m - 1)
                even = 1 + m * (b[j] - m) * x[j] / ((denominator - 1) * denominator * fraction[j])
                fraction[j] = 1 - odd * (odd + b[j]) * x[j] / (
                    (denominator - 2) * (denominator - 1) * even
                )
        for j in range(count):
            tail = prefactor[first + j] / (a[j] * fraction[j])
            is_tail = odds[first + j] * (half_df[first + j] + 1) > 1.5
            p[first + j] = tail if is_tail else 1 - tail
    return p
