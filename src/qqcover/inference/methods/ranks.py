"""The Wilcoxon-Mann-Whitney test."""

from functools import lru_cache
from itertools import accumulate

import numpy as np
from scipy.special import ndtr

from qqcover.inference.methods.data import MethodData, MethodResults
from qqcover.numerics.kernel import Array, kernel
from qqcover.numerics.sorting import sort_rows

MAX_EXACT_GROUP_SIZE = 8  # rows in the smaller group, as in SciPy


def run_mann_whitney(data: MethodData, level: float, rng: np.random.Generator) -> MethodResults:
    """Return the two-sided p-value, without an estimate.

    It is exact for a small group without ties. Otherwise it uses the normal approximation with tie
    and continuity corrections.
    """
    return data.compare_groups(_compute_p_values)


def _compute_p_values(baseline: Array, group: Array) -> MethodResults:
    m = baseline.shape[1]
    n = group.shape[1]
    u, ties = _compute_u_and_ties(_sort_and_transpose(baseline), _sort_and_transpose(group))
    u = np.minimum(u, m * n - u)
    sd = np.sqrt(m * n / 12 * (m + n + 1 - ties / ((m + n) * (m + n - 1))))
    p = 2 * ndtr((u + 0.5 - m * n / 2) / np.where(sd > 0, sd, np.nan))
    if min(m, n) <= MAX_EXACT_GROUP_SIZE:
        untied = ties == 0
        p[untied] = 2 * _compute_exact_cdf(min(m, n), max(m, n))[u[untied].astype(np.int64)]
    return {"p_value": np.minimum(p, 1)}


def _sort_and_transpose(x: Array) -> Array:
    x = np.array(x, order="F")  # a copy, since sorting is in place
    return (sort_rows(x) if x.shape[1] > 1 else x).T


@lru_cache(maxsize=64)
def _compute_exact_cdf(m: int, n: int) -> Array:
    """Return the null cdf of U for group sizes `m` and `n`.

    Its generating function is the product of (1 - q^(n + i)) / (1 - q^i) for i = 1 to m.
    """
    # Arbitrary-precision integers avoid cancellation error.
    counts = np.zeros(m * n + 1, object)
    counts[0] = 1
    for i in range(1, m + 1):
        counts[n + i :] -= counts[: -(n + i)].copy()
        for start in range(i):
            counts[start::i] = list(accumulate(counts[start::i]))
    return (counts.cumsum() / counts.sum()).astype(float)


@kernel
def _compute_u_and_ties(first: Array, second: Array) -> tuple[Array, Array]:
    """Return U and the sum of t^3 - t over runs of t ties.

    `first` and `second` are sorted, with shapes (m, dataset_count) and (n, dataset_count).
    """
    m, dataset_count = first.shape
    n = len(second)
    u = np.empty(dataset_count)
    ties = np.empty(dataset_count)
    for d in range(dataset_count):
        if np.isnan(first[0, d] + second[0, d]):
            u[d] = ties[d] = np.nan
            continue
        i = 0
        j = 0
        ordered_pairs = 0
        tie_correction = 0
        run_length = 0
        first_group_run_length = 0
        tied_pairs = 0
        previous = np.nan
        # A branch-free merge: branches on the values would often be mispredicted.
        for _ in range(m + n):
            x = first[min(i, m - 1), d] + (np.inf if i == m else 0.0)
            y = second[min(j, n - 1), d] + (np.inf if j == n else 0.0)
            from_first = int(x <= y)
            value = min(x, y)
            same = int(value == previous)
            run_length = run_length * same + 1
            first_group_run_length = first_group_run_length * same + from_first
            i = i + from_first
            j = j + 1 - from_first
            previous = value
            ordered_pairs += (1 - from_first) * i
            # A tied pair contributes one half to U.
            tied_pairs += (1 - from_first) * first_group_run_length
            tie_correction += 3 * run_length * (run_length - 1)
        u[d] = ordered_pairs - tied_pairs / 2
        ties[d] = tie_correction
    return u, ties
