"""The correlation of residuals between neighbouring rows, in time, in space or in a cluster.

Rows that have the same position form a cell. A list of pairs of cells replaces a distance matrix,
so time and memory are linear in the number of rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.spatial import KDTree

from qqcover.dataset import Design
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array, Integers, summing_kernel
from qqcover.numerics.seeds import create_rng

MIN_PAIR_COUNT = 4  # A class with fewer pairs is omitted.
NEIGHBOUR_COUNT = 24
# The near distance classes end at these numbers of pairs per cell.
NEAR_PAIRS_PER_CELL = np.array([1.75, 3.5, 7.0, 11.0])
FAR_CLASS_COUNT = 4
FAR_PAIRS_PER_CELL = 12  # These are sampled, and about half are within the maximum distance.
MAX_FAR_PAIR_COUNT = 40_000


@dataclass(frozen=True)
class CellPairs:
    """Pairs of cells, in classes of increasing lag or distance.

    Attributes
    ----------
    cells : ndarray of shape (n,)
        Each row's zero-based cell.
    groups : ndarray of shape (n,)
        Each row's zero-based group, whose mean residual is subtracted.
    pairs : ndarray of shape (2, pair_count)
        The two cells of each pair, sorted by class.
    class_ends : ndarray of shape (class_count,)
        The index in `pairs` after each class's last pair.
    distances : ndarray of shape (class_count,)
        Each class's lag or mean distance.
    units : ndarray of shape (n,)
        Each row's zero-based unit: the row itself, or a random effect's group within its cell.
    """

    cells: Integers
    groups: Integers
    pairs: Integers
    class_ends: Integers
    distances: Array
    units: Integers

    @classmethod
    def from_classes(
        cls,
        cells: Integers,
        classes: list[tuple[float, Integers]],
        groups: Integers | None = None,
    ) -> Self:
        """Return the pairs of `classes`, each a distance and an array of shape (2, pair_count)."""
        classes = [item for item in classes if item[1].shape[1] >= MIN_PAIR_COUNT]
        return cls(
            cells,
            np.zeros_like(cells) if groups is None else groups,
            np.hstack([np.empty((2, 0), np.int64), *(pairs for _, pairs in classes)]).copy("C"),
            np.cumsum([pairs.shape[1] for _, pairs in classes], dtype=np.int64),
            np.array([distance for distance, _ in classes], float),
            np.arange(len(cells)),
        )

    @property
    def tie_count(self) -> int:
        """The number of units beyond the first in each cell."""
        return int(self.units.max() - self.cells.max())

    @cached_property
    def unit_cells(self) -> Integers:
        """The cell of each unit."""
        cells = np.zeros(self.units.max() + 1, np.int64)
        cells[self.units] = self.cells
        return cells

    def with_groups(self, groups: Integers) -> Self:
        """Return a copy that subtracts the mean residual of each of `groups`, (n,)."""
        return replace(self, groups=groups)

    def merge_random_groups(self, design: Design) -> Self:
        """Return a copy whose units are the groups of the coarsest random intercept within cells.

        The model allows for the correlation within those groups.
        """
        candidates = [
            term.codes
            for term in design.random_terms
            if (term.values[0] == 1).all(axis=1).any() and is_nested(term.codes, self.cells)
        ]
        return replace(self, units=min(candidates, key=np.max, default=self.units))

    def compute_correlations(self, batch: FittedBatch) -> Array:
        """Return the correlations of the scores of `batch`, as (dataset_count, 1 + class_count).

        Column 0 is the intraclass correlation of the units in a cell. The others are the
        correlations between the cells' means, in each class.
        """
        information = np.atleast_2d(batch.model.compute_information(batch.design, batch.fit))
        return self.correlate_scores(batch.scores, np.sqrt(information))

    def correlate_scores(self, scores: Array, root_weights: Array) -> Array:
        """Return `compute_correlations` of `scores`, whose rows have the given `root_weights`."""
        root_weights = np.broadcast_to(root_weights, (len(root_weights), len(self.cells)))
        return _compute_correlations(
            np.require(scores, float, ["C", "W"]),
            np.require(root_weights, float, ["C", "W"]),
            self.groups.astype(np.uint32),  # Unsigned indices need no test for wrapping around.
            self.units.astype(np.uint32),
            self.unit_cells.astype(np.uint32),
            self.pairs.view(np.uint64),
            self.class_ends,
        )


def is_nested(inner: Integers, outer: Integers) -> bool:
    """Return whether all rows with the same code in `inner` have the same code in `outer`."""
    outer_by_inner = np.zeros(inner.max() + 1, outer.dtype)
    outer_by_inner[inner] = outer
    return bool((outer_by_inner[inner] == outer).all())


def create_lag_pairs(values: Array, groups: Integers | None, max_lag: int) -> CellPairs:
    """Return the pairs at lags 1 to `max_lag` along `values`, (n,), within any `groups`.

    One lag is the median gap between consecutive distinct values. Each gap counts as the nearest
    whole number of lags, and as at least one.
    """
    codes = np.zeros(len(values), np.int64) if groups is None else groups
    order = np.lexsort([values, codes])
    gaps = np.diff(values[order])
    is_same_group = np.diff(codes[order]) == 0
    is_step = is_same_group & (gaps > 0)
    increments = np.where(is_same_group, 0, max_lag + 1)
    if is_step.any():
        step = np.quantile(gaps[is_step], 0.5, method="lower")
        increments[is_step] = np.clip(np.rint(gaps[is_step] / step), 1, max_lag + 1)
    cells = np.empty(len(values), np.int64)
    positions, cells[order] = np.unique(np.append(0, np.cumsum(increments)), return_inverse=True)
    classes = []
    for lag in range(1, max_lag + 1):
        later = np.minimum(np.searchsorted(positions, positions + lag), len(positions) - 1)
        earlier = np.flatnonzero(positions[later] == positions + lag)
        classes.append((float(lag), np.array([earlier, later[earlier]])))
    return CellPairs.from_classes(cells, classes, groups)


def create_distance_pairs(coordinates: Array) -> CellPairs:
    """Return the pairs of a variogram of `coordinates`, (2, n), by Euclidean distance.

    The near classes hold each point's nearest neighbours. The far classes hold a fixed random
    sample of the other pairs, up to half of the diagonal of the bounding box.
    """
    points, cells = np.unique(coordinates.T, axis=0, return_inverse=True)
    count = len(points)
    if count < 2:
        return CellPairs.from_classes(cells.ravel(), [])

    def deduplicate_pairs(first: Integers, second: Integers) -> tuple[Integers, Array]:
        keys = np.unique(np.minimum(first, second) * count + np.maximum(first, second))
        pairs = np.array(np.divmod(keys, count))
        return pairs, np.hypot(*(points[pairs[0]] - points[pairs[1]]).T)

    def split_pairs(pairs: Integers, lengths: Array, edges: Array) -> list[tuple[float, Integers]]:
        # The factor keeps distances that are equal but for rounding errors in one class.
        indices = np.searchsorted(edges * (1 + 1e-6), lengths)
        masks = [indices == index for index in range(1, len(edges))]
        return [(float(lengths[mask].mean()), pairs[:, mask]) for mask in masks if mask.any()]

    ranks = range(2, min(NEIGHBOUR_COUNT + 1, count) + 1)
    _, neighbours = KDTree(points).query(points, k=list(ranks))
    pairs, lengths = deduplicate_pairs(np.arange(count)[:, None], np.asarray(neighbours))
    last_indices = np.minimum(NEAR_PAIRS_PER_CELL * count, (count * (count - 1) - 1) // 4)
    near_edges = np.sort(lengths)[np.minimum(last_indices.astype(int), len(lengths) - 1)]
    classes = split_pairs(pairs, lengths, np.append(0, near_edges))
    max_distance = np.hypot(*np.ptp(points, axis=0)) / 2
    if max_distance > 1.5 * near_edges[-1]:
        sample_size = min(FAR_PAIRS_PER_CELL * count, MAX_FAR_PAIR_COUNT)
        sample = create_rng("variogram").integers(count, size=(2, sample_size))
        far_edges = np.linspace(near_edges[-1], max_distance, FAR_CLASS_COUNT + 1)
        classes += split_pairs(*deduplicate_pairs(*sample), far_edges)
    return CellPairs.from_classes(cells.ravel(), classes)


@summing_kernel
def _compute_correlations(
    scores: Array,
    root_weights: Array,
    groups: np.ndarray,
    units: np.ndarray,
    unit_cells: np.ndarray,
    pairs: np.ndarray,
    class_ends: Integers,
) -> Array:
    """Return `CellPairs.compute_correlations`. `unit_cells` holds the cell of each unit."""
    dataset_count, n = scores.shape
    unit_count = len(unit_cells)
    cell_count = int(unit_cells.max()) + 1
    group_count = int(groups.max()) + 1
    correlations = np.empty((dataset_count, 1 + len(class_ends)))
    group_weights = np.empty(group_count)
    group_sums = np.empty(group_count)
    unit_sums = np.empty(unit_count)
    cell_sums = np.empty(cell_count)
    cell_scales = np.empty(cell_count)
    for j in range(dataset_count):
        roots = root_weights[j % len(root_weights)]
        if j < len(root_weights):
            group_weights[:] = 1e-300
            cell_scales[:] = 1e-300
            for i in range(n):
                group_weights[groups[i]] += roots[i] * roots[i]
                cell_scales[unit_cells[units[i]]] += roots[i] * roots[i]
            for cell in range(cell_count):
                cell_scales[cell] = 1 / np.sqrt(cell_scales[cell])
        group_sums[:] = 0
        if group_count == 1:  # A scalar sum vectorizes.
            total = 0.0
            for i in range(n):
                total += roots[i] * scores[j, i]
            group_sums[0] = total
        else:
            for i in range(n):
                group_sums[groups[i]] += roots[i] * scores[j, i]
        for group in range(group_count):
            group_sums[group] /= group_weights[group]
        unit_sums[:] = 0
        for i in range(n):
            unit_sums[units[i]] += roots[i] * (scores[j, i] - roots[i] * group_sums[groups[i]])
        cell_sums[:] = 0
        unit_squares = 0.0
        for unit in range(unit_count):
            value = unit_sums[unit] * cell_scales[unit_cells[unit]]
            cell_sums[unit_cells[unit]] += value
            unit_squares += value * value
        cell_squares = 0.0
        for cell in range(cell_count):
            cell_squares += cell_sums[cell] * cell_sums[cell]
        ties_per_cell = max(unit_count - cell_count, 1) / cell_count
        correlations[j, 0] = (cell_squares - unit_squares) / (unit_squares + 1e-300) / ties_per_cell
        # The second term keeps rounding errors from being tested if the model fits every cell.
        variance = (cell_squares + 1e-12 * unit_squares + 1e-300) / cell_count
        start = 0
        for index, end in enumerate(class_ends):
            total = 0.0
            for pair in range(np.uint64(start), np.uint64(end)):
                total += cell_sums[pairs[0, pair]] * cell_sums[pairs[1, pair]]
            correlations[j, index + 1] = total / (end - start) / variance
            start = end
    return correlations
