"""Rousseeuw and Croux's scale estimators for sorted datasets, with robustbase's constants.

Both are O(n) two-pointer scans. Each step depends on the previous one and its branch is
unpredictable, so LANE_COUNT datasets are interleaved in branch-free code.
"""

import math

import numpy as np
from numba import uint64

from qqcover.numerics.kernel import Array, kernel
from qqcover.numerics.sorting import sort_rows

LANE_COUNT = 8

# Finite-sample correction factors, indexed by n - 1. The factor for n = 1 is arbitrary.
SN_CORRECTIONS = (1, 0.743, 1.851, 0.954, 1.351, 0.993, 1.198, 1.005, 1.131)
QN_CORRECTIONS = (
    *(1, 0.399356, 0.99365, 0.51321, 0.84401, 0.6122),
    *(0.85877, 0.66993, 0.87344, 0.72014, 0.88906, 0.75743),
)


def compute_sn(x: Array) -> Array:
    """Return Sn = 1.1926 c(n) lomed_i himed_j |x(i) - x(j)| for each sorted row of `x`."""
    n = x.shape[1]
    correction = SN_CORRECTIONS[n - 1] if n <= len(SN_CORRECTIONS) else n / (n - 0.9 * (n % 2))
    distances = sort_rows(_compute_median_distances(np.ascontiguousarray(x.T)).T)
    return _mask_failed(x, 1.1926 * correction * distances[:, (n - 1) // 2])


def compute_qn(x: Array) -> Array:
    """Return Qn for each sorted row of `x`.

    Qn is 2.21914 d(n) times the k-th smallest x(j) - x(i), i < j, with k = choose(n // 2 + 1, 2).
    """
    n = x.shape[1]
    if n <= len(QN_CORRECTIONS):
        correction = QN_CORRECTIONS[n - 1]
    elif n % 2:
        correction = 1 / (1 + 1.60188 / n - 2.1284 / n**2 - 5.172 / n**3)
    else:
        correction = 1 / (1 + 3.67561 / n + 1.9654 / n**2 + 6.987 / n**3 - 77 / n**4)
    difference = _select_quartile_difference(np.ascontiguousarray(x.T))
    return _mask_failed(x, 2.21914 * correction * difference)


def _mask_failed(x: Array, scale: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.isfinite(x[:, -1] - x[:, 0]), scale, np.nan)


@kernel
def _load_lane(lane: Array, x: Array, dataset: int) -> None:
    """Copy column `dataset` of `x` into `lane`, followed by an infinite sentinel.

    NaN would move the pointers out of bounds, so a failed dataset is loaded as zeros.
    """
    n = len(x)
    failed = not math.isfinite(x[n - 1, dataset] - x[0, dataset])
    for i in range(n):
        lane[i] = 0.0 if failed else x[i, dataset]
    lane[n] = np.inf


@kernel
def _compute_median_distances(x: Array) -> Array:
    """Return each value's distance to the farthest of its n // 2 + 1 nearest values.

    Those values form a sliding window of the sorted column of `x`, of shape (n, dataset_count).
    """
    n, dataset_count = x.shape
    half = uint64(n // 2)
    one = uint64(1)
    distances = np.empty((n, dataset_count))
    lanes = np.empty((min(LANE_COUNT, dataset_count), n + 1))
    starts = np.empty(LANE_COUNT, np.uint64)
    for first_dataset in range(0, dataset_count, LANE_COUNT):
        lane_count = min(LANE_COUNT, dataset_count - first_dataset)
        for j in range(lane_count):
            _load_lane(lanes[j], x, first_dataset + j)
            starts[j] = 0
        for step in range(2 * n - n // 2 - 1):
            for j in range(lane_count):
                start = starts[j]
                i = min(uint64(step) - start, uint64(n - 1))
                value = lanes[j, i]
                left_distance = value - lanes[j, start]
                distances[i, uint64(first_dataset + j)] = max(
                    left_distance, lanes[j, start + half] - value
                )
                starts[j] = start + uint64(lanes[j, start + half + one] - value < left_distance)
    return distances


@kernel
def _count_differences(
    lanes: Array, threshold: Array, count: Array, below: Array, above: Array
) -> None:
    """Count each lane's pairwise differences <= `threshold` into `count`.

    `below` and `above` receive the nearest difference on each side of `threshold`.
    """
    lane_count = len(lanes)
    n = lanes.shape[1] - 1
    starts = np.zeros(lane_count, np.uint64)
    for j in range(lane_count):
        count[j] = 0
        below[j] = 0
        above[j] = np.inf
    for step in range(1, 2 * n - 1):
        for j in range(lane_count):
            start = starts[j]
            end = uint64(step) - start
            difference = lanes[j, end] - lanes[j, start]
            within = difference <= threshold[j]
            count[j] += (end - start) * within
            below[j] = max(below[j], difference if within else 0.0)
            above[j] = min(above[j], np.inf if within else difference)
            starts[j] = start + uint64(not within)


@kernel
def _select_quartile_difference(x: Array) -> Array:
    """Return the k-th smallest pairwise difference of each column of `x`, by interpolation search.

    The bracket's bounds move to actual differences, so the result is exact. A finished lane loads
    the next dataset.
    """
    n, dataset_count = x.shape
    half = n // 2
    k = half * (half + 1) // 2
    result = np.empty(dataset_count)
    lane_count = min(LANE_COUNT, dataset_count)
    lanes = np.empty((lane_count, n + 1))
    threshold, count, below, above, low, high, count_low, count_high = np.zeros((8, lane_count))
    lane_dataset = np.full(lane_count, -1)
    pass_counts = np.zeros(lane_count, np.int64)
    loaded_count = 0
    finished_count = 0
    while finished_count < dataset_count:
        for j in range(lane_count):
            if lane_dataset[j] < 0 and loaded_count < dataset_count:
                _load_lane(lanes[j], x, loaded_count)
                lane_dataset[j] = loaded_count
                pass_counts[j] = 0
                loaded_count += 1
                # The middle half contains k pairs. For normal data, about 2.6 k differences are
                # within its range.
                low[j] = 0.0
                high[j] = lanes[j, n // 4 + half] - lanes[j, n // 4]
                count_low[j] = 0
                count_high[j] = 2.6 * k
            fraction = (k - count_low[j]) / (count_high[j] - count_low[j])
            guess = low[j] + fraction * (high[j] - low[j])
            pass_counts[j] += 1
            if pass_counts[j] > 6 and pass_counts[j] % 2:
                # Ties and extreme scales stall interpolation. Geometric bisection terminates within
                # 64 iterations.
                guess = math.sqrt(low[j]) * math.sqrt(high[j])
            threshold[j] = guess if low[j] <= guess < high[j] else low[j]
        _count_differences(lanes, threshold, count, below, above)
        for j in range(lane_count):
            if count[j] >= k:
                high[j] = below[j]
                count_high[j] = count[j]
            else:
                low[j] = above[j]
                count_low[j] = count[j]
            if lane_dataset[j] >= 0 and (k - 1 <= count[j] <= k or low[j] >= high[j]):
                result[lane_dataset[j]] = high[j] if count[j] >= k else low[j]
                lane_dataset[j] = -1
                finished_count += 1
    return result
