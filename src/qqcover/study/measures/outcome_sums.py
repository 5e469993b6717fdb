"""Accumulate the outcomes of an analysis into the sums from which its performance is computed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qqcover.numerics.kernel import Array, Integers, kernel
from qqcover.study.generate.blocks import floor_power_of_two, get_fold_count
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.histograms import add_to_histogram
from qqcover.study.measures.outcomes import ANALYSED, EXCLUDED, FAILED, INFINITE, Outcomes

# The number of datasets with each of these properties is counted for each term.
COUNTS = (
    "analysed",
    "estimate",
    "se",
    "interval",
    "bounded",
    "tested",
    "rejected",
    "too_low",
    "too_high",
    "infinite",
)
FLAG_COUNT = 16  # at least len(COUNTS), and a width that the compiler vectorizes
SUMS = "error", "error2", "error3", "error4", "width", "width2", "se2", "se4"
# Where truths vary: the truth less the centre, and what that adds to the squared error.
OFFSET_SUMS = "offset", "offset2"
CLUSTER_COUNT = 64
MIN_BATCH_SIZE = 16
MAX_BATCH_SIZE = 512


class Centre(NamedTuple):
    """The value from which a term's errors are measured, unless each dataset has its `truths`."""

    value: float
    truths: Array | None = None  # (datasets,), with NaN where a dataset has none


def get_batch_size(block: range) -> int:
    """Return how many consecutive datasets of `block` may share a method's random draws.

    Batches grow with the run, so that a short run has many and a long one makes few calls.
    """
    size = max(floor_power_of_two(block.start) // 16, MIN_BATCH_SIZE)
    return min(size, MAX_BATCH_SIZE, len(block))


def assign_clusters(block: range, part: slice) -> Integers:
    """Return the cluster of each dataset in `part`. No batch spans two clusters."""
    datasets = block[part]
    size = get_batch_size(block)
    doubling_count = (size // MIN_BATCH_SIZE).bit_length() - 1
    batches = np.arange(datasets.start // size, (datasets.stop - 1) // size + 1)
    # The batches of each size start at number 16.
    clusters = (batches + 16 * doubling_count) % CLUSTER_COUNT
    return clusters.repeat(size)[datasets.start % size :][: len(datasets)]


def add_outcomes(
    accumulator: Accumulator,
    outcomes: Outcomes,
    centres: Sequence[Centre],
    alpha: float,
    block: DatasetBlock,
    part: slice,
    ranked_term: str,
) -> None:
    """Add the `outcomes` of `part` of `block`. The errors of `ranked_term` rank the extremes."""
    if any(centre.truths is not None for centre in centres):
        outcomes = outcomes.expand_rows()
    datasets = block.datasets[part]
    fold_count = get_fold_count(block.source.n)
    clusters = assign_clusters(block.datasets, part)
    folds = np.arange(datasets.start, datasets.stop) & (fold_count - 1)
    rows, row_clusters, weights = _group_rows(outcomes, clusters, CLUSTER_COUNT)
    fold_rows, row_folds, fold_weights = _group_rows(outcomes, folds, fold_count)
    for term, results, status, centre in zip(
        outcomes.terms, outcomes.results, outcomes.status, centres, strict=True
    ):
        origins = np.full(len(status), centre.value)
        if centre.truths is not None:
            np.copyto(origins, centre.truths, where=~np.isnan(centre.truths))
        flags, summands, values = _describe_outcomes(
            np.ascontiguousarray(results), status, origins, alpha
        )
        counts = _count_flags(flags[rows], row_clusters, weights, CLUSTER_COUNT)
        fold_counts = _count_flags(flags[fold_rows], row_folds, fold_weights, fold_count)
        accumulator.add(f"counts {term}", np.vstack([counts, fold_counts]).T[: len(COUNTS)].ravel())
        totals = dict(zip(COUNTS, counts.sum(axis=0), strict=False))
        if totals["estimate"] or totals["se"] or totals["interval"]:
            selected = np.ascontiguousarray(summands[:, rows])
            accumulator.add_values(f"sums {term}", selected, row_clusters, CLUSTER_COUNT, weights)
        if term == ranked_term:
            # Without an estimate, a dataset is ranked by the distance of its interval.
            distances = np.abs(summands[0])
            if not totals["estimate"]:
                distances = np.fmax(np.fmax(values[2], -values[3]), 0)
            accumulator.record_extremes(outcomes.expand_values(distances), datasets.start)
        if centre.truths is not None:
            is_analysed = status == ANALYSED
            offsets = (origins - centre.value) * is_analysed
            unknown_count = np.count_nonzero(np.isnan(centre.truths) & is_analysed)
            accumulator.add(f"truths {term}", np.array([unknown_count, np.count_nonzero(offsets)]))
            if offsets.any():
                offset_summands = np.array([offsets, offsets * (2 * summands[0] + offsets)])
                accumulator.add_values(f"offsets {term}", offset_summands, clusters, CLUSTER_COUNT)
                values[0] = np.where(is_analysed, results[0] - centre.value, np.nan)
        for name, row in zip(("estimate", "width", "low", "high"), values, strict=True):
            if totals["estimate" if name == "estimate" else "interval"]:
                add_to_histogram(accumulator, f"{name} {term}", row[rows], weights)
    for name, statistic in outcomes.statistics.items():
        _add_statistic(accumulator, name, statistic, clusters)
    accumulator.add("clusters", np.bincount(clusters, minlength=CLUSTER_COUNT))
    is_excluded = outcomes.expand_values(outcomes.status[0] == EXCLUDED)
    accumulator.add("excluded", np.array([np.count_nonzero(is_excluded)]))
    if (is_failed := (outcomes.status == FAILED).any(axis=0)).any():
        accumulator.record_failures(outcomes.expand_values(is_failed), datasets.start)


def _add_statistic(accumulator: Accumulator, name: str, values: Array, clusters: Integers) -> None:
    """Add the finite `values`: their count in each cluster, then the count outside [0, 1]."""
    is_finite = np.isfinite(values)
    values = values[is_finite]
    clusters = clusters[is_finite]
    counts = np.bincount(clusters, minlength=CLUSTER_COUNT + 1)
    counts[-1] = np.count_nonzero((values < 0) | (values > 1))
    accumulator.add(f"statistic {name}", counts)
    accumulator.add_values(
        f"moments {name}", np.array([values, values * values]), clusters, CLUSTER_COUNT
    )


def _group_rows(
    outcomes: Outcomes, groups: Integers, group_count: int
) -> tuple[slice | Integers, Integers, Integers]:
    """Return the distinct pairs of a stored outcome and one of `groups`, and their frequencies."""
    if outcomes.row_indices is None:
        return slice(None), groups, np.ones(len(groups), np.int64)
    row_count = outcomes.status.shape[1]
    frequencies = _cross_tabulate(outcomes.row_indices, groups, row_count, group_count).ravel()
    pairs = np.flatnonzero(frequencies)
    return pairs // group_count, pairs % group_count, frequencies[pairs]


@kernel
def _describe_outcomes(
    results: Array, status: np.ndarray, origins: Array, alpha: float
) -> tuple[Integers, Array, Array]:
    """Return each outcome's bits for COUNTS, its summands of SUMS, and its error, width and limits.

    The error and the limits are measured from `origins`.
    """
    dataset_count = len(status)
    summands = np.empty((len(SUMS), dataset_count))
    values = np.empty((4, dataset_count))
    flags = np.empty(dataset_count, np.int64)
    for j in range(dataset_count):
        is_analysed = status[j] == ANALYSED
        mask = 0.0 if is_analysed else np.nan
        origin = origins[j]
        error = results[0, j] - origin + mask
        se = results[1, j] + mask
        low = results[2, j] + mask
        high = results[3, j] + mask
        p_value = results[4, j] + mask
        is_bounded = high - low < np.inf
        is_rejected = p_value <= alpha if p_value == p_value else (low > 0) | (high < 0)
        flags[j] = (
            is_analysed
            | (error == error) << 1
            | (se == se) << 2
            | (low == low) << 3
            | is_bounded << 4
            | ((p_value == p_value) | (low == low)) << 5
            | is_rejected << 6
            | (high < origin) << 7
            | (low > origin) << 8
            | (status[j] == INFINITE) << 9
        )
        values[0, j] = error
        values[1, j] = high - low
        values[2, j] = low - origin
        values[3, j] = high - origin
        error = error if error == error else 0.0
        width = high - low if is_bounded else 0.0
        square = error * error
        variance = se * se if se == se else 0.0
        summands[0, j] = error
        summands[1, j] = square
        summands[2, j] = square * error
        summands[3, j] = square**2
        summands[4, j] = width
        summands[5, j] = width**2
        summands[6, j] = variance
        summands[7, j] = variance**2
    return flags, summands, values


@kernel
def _cross_tabulate(rows: Integers, columns: Integers, height: int, width: int) -> Integers:
    table = np.zeros((height, width), np.int64)
    for j in range(len(rows)):
        table[np.uint64(rows[j]), np.uint64(columns[j])] += 1
    return table


@kernel
def _count_flags(
    flags: Integers, groups: Integers, weights: Integers, group_count: int
) -> Integers:
    """Return the weighted count of each bit of `flags`, with shape (group_count, FLAG_COUNT)."""
    counts = np.zeros((group_count, FLAG_COUNT), np.int64)
    for j in range(len(flags)):
        group = np.uint64(groups[j])
        bits = flags[j]
        weight = weights[j]
        for bit in range(FLAG_COUNT):
            counts[group, bit] += -(bits >> bit & 1) & weight
    return counts
