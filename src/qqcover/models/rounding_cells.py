"""The cells into which rounding partitions the response scale, and their inference from data."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qqcover.errors import RowError
from qqcover.numerics.intervals import find_cells
from qqcover.numerics.kernel import Array, Integers

# In units of sd / n, by which the extremes of a bounded distribution vary. Finer cells are ignored.
MIN_CELL_WIDTH = 0.05
MIN_TIE_COUNT = 4  # Repeated rows that a run of values needs for its smallest gap to be one cell.
MAX_CELL_RATIO = 1.75  # A gap below this multiple of the local cell width is one cell.
MAX_OFF_GRID_FRACTION = 0.02  # Rows that may lie off a grid, as imputed values do.
MIN_RELATIVE_COUNT = 0.1  # A value this rare, relative to values on both sides, defines no cell.
MAX_STEP_ERROR = 0.06  # A step is reported if the values are within this fraction of it.
MAX_DIVISOR = 200  # The step is the smallest gap divided by an integer up to this.
MAX_INDICATOR_ROW_COUNT = 20  # Up to this many rows, any two values can be a rounded measurement.


@dataclass(frozen=True, eq=False)
class RoundingCells:
    """A partition with one cell for each recordable value, bounded by the midpoints between them.

    Attributes
    ----------
    knots : ndarray of shape (knot_count,)
        Recordable values in ascending order; at least two.
    spacings : ndarray of shape (knot_count - 1,)
        The distance between recordable values from each knot to the next. The first and last
        continue without limit, so no cell can absorb a floor or a ceiling.
    step : float
        The step of an even grid that holds the observed values, or 0 if there is none.
    """

    knots: Array
    spacings: Array
    step: float

    @classmethod
    def from_step(cls, step: float, origin: float) -> RoundingCells:
        """Create the even grid of the values `origin` + k * `step`."""
        return cls(np.array([origin, origin + step]), np.array([step]), step)

    def observe(self, y: Array, support: tuple[float, float]) -> tuple[Array, Array]:
        """Return the midpoint and width of each value's cell, each with the shape of `y`.

        The cell of a value within `support` is truncated to it.
        """
        order: Literal["C", "F"] = "F" if y.flags.f_contiguous else "C"
        cells = find_cells(y.ravel(order), self.knots, self.spacings, *map(float, support))
        return cells[0].reshape(y.shape, order=order), cells[1].reshape(y.shape, order=order)


def infer_cells(y: Array, error_sd: float) -> RoundingCells | None:
    """Infer the cells from the gaps and ties of `y`, or None if negligible beside `error_sd`."""
    values, counts = _count_levels(y)
    # Two values, or three of which an extreme dominates, are an indicator or a rare-event count.
    is_indicator = len(values) == 2 or (len(values) == 3 and counts[::2].max() > 2 / 3 * len(y))
    if len(values) < 2 or (is_indicator and len(y) > MAX_INDICATOR_ROW_COUNT):
        return None
    min_width = MIN_CELL_WIDTH * error_sd / len(y)
    grid = _find_common_step(values, counts, min_width)
    if grid:
        on_grid = _compute_grid_distances(grid, values) < grid.step / 10
        values, counts = values[on_grid], counts[on_grid]
    gaps = np.diff(values)
    widths = np.maximum(_estimate_local_widths(gaps, counts), grid.step if grid else 0)
    if np.median(widths) < min_width or (grid and widths.max() < 1.5 * grid.step):
        return grid
    widths = np.maximum(widths, min_width)
    cell_counts = np.maximum(np.floor(gaps / widths + 2 - MAX_CELL_RATIO), 1)
    if grid and (cell_counts == 1).any():
        # Values that were rounded twice lie within the second rounding's error of a coarser grid.
        coarse = _fit_grid(values, counts, gaps[cell_counts == 1].mean())
        tolerance = min(0.7 * grid.step, coarse.step / 3)
        if coarse.step > 1.5 * grid.step and _is_on_grid(coarse, values, counts, tolerance):
            is_exact = _is_on_grid(coarse, values, counts, MAX_STEP_ERROR * coarse.step)
            return coarse if is_exact else replace(coarse, step=grid.step)
    return RoundingCells(values, gaps / cell_counts, grid.step if grid else 0.0)


def _count_levels(y: Array) -> tuple[Array, Integers]:
    """Return the distinct values of `y` and their counts, without rare values amid common ones."""
    ordered = np.sort(y)
    tolerance = 1e-12 * np.maximum(np.abs(ordered), np.abs(ordered[len(y) // 2]))
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > tolerance)
    values, counts = ordered[starts], np.diff(starts, append=len(y))
    # The largest count among the five values that end at each value, and that start at it.
    maxima = sliding_window_view(np.pad(counts, 4), len(counts) + 4).max(axis=0)
    below, above = maxima[:-4], maxima[4:]
    is_level = counts >= MIN_RELATIVE_COUNT * np.minimum(below, above)
    return values[is_level], counts[is_level]


def _estimate_local_widths(gaps: Array, counts: Integers) -> Array:
    """Return the cell width within each gap between distinct values, or 0 if there are few ties.

    Where values tie, neighbouring cells are occupied too, so the smallest gap in a run of values
    with MIN_TIE_COUNT ties is one cell. Each gap takes the larger estimate of the run below it and
    the run above it, which preserves a change of precision but not a single wide gap.
    """
    tied = np.flatnonzero(counts[1:-1] > 1) + 1
    starts = np.append(0, tied)
    min_gaps = np.append(np.minimum.reduceat(gaps, starts), 0.0)  # between successive tied values
    tie_counts = np.append(0, np.cumsum(counts[tied] - 1))
    indices = np.arange(len(starts))
    first = np.searchsorted(tie_counts, tie_counts - MIN_TIE_COUNT, side="right") - 1
    last = np.searchsorted(tie_counts, tie_counts + MIN_TIE_COUNT)
    offsets = np.arange(MIN_TIE_COUNT + 1)[:, None]
    below = min_gaps[np.maximum(indices - offsets, first)].min(axis=0)
    above = min_gaps[np.minimum(indices + offsets, last)].min(axis=0)
    widths = np.maximum(below, above)
    widths[widths == 0] = gaps.min() * (tie_counts[-1] >= MIN_TIE_COUNT)
    return widths.repeat(np.diff(starts, append=len(gaps)))


def _find_common_step(values: Array, counts: Integers, min_step: float) -> RoundingCells | None:
    """Return the grid of the greatest common divisor of the gaps, unless it is below `min_step`."""
    is_tied = counts > 1
    for mask in [is_tied, counts > 0] if 4 < is_tied.sum() < len(values) else [counts > 0]:
        gaps = np.sort(np.diff(values[mask]))[:30]
        distinct_gap_count = 1 + np.count_nonzero(np.diff(gaps) > 1e-9 * gaps[0])
        steps = gaps[0] / np.arange(1, MAX_DIVISOR + 1)
        multiples = gaps / steps[:, None]
        divides = np.median(np.abs(multiples - np.rint(multiples)), axis=1) < 0.05
        for step in steps[divides & (steps >= min_step)]:
            grid = _fit_grid(values[mask], counts[mask], step)
            # Exact values lie this close to a given grid with a probability of about 1e-8. Equal
            # gaps are no further evidence for a step that is finer than all of them.
            gap_count = len(gaps) if step == gaps[0] else distinct_gap_count
            tolerance = min(1e-8 ** (1 / max(gap_count - 1, 1)), 0.02)
            if _is_on_grid(grid, values, counts, tolerance * step):
                return grid
    return None


def _fit_grid(values: Array, counts: Integers, initial_step: float) -> RoundingCells:
    """Fit an even grid to `values` by least squares, given a step close enough to index them."""
    indices = np.append(0, np.rint(np.diff(values) / initial_step).cumsum())
    center = np.average(indices, weights=counts)
    step = float(np.average((indices - center) * (values - values[0]), weights=counts))
    step /= float(np.average((indices - center) ** 2, weights=counts))
    if abs((decimal := float(f"{step:.3g}")) / step - 1) < 1e-6:
        step = decimal
    indices -= np.rint(center)
    return RoundingCells.from_step(step, float(np.average(values - step * indices, weights=counts)))


def create_stated_grid(y: Array, step: float) -> RoundingCells:
    """Return the grid with that `step` through `y`, or raise RowError if there is none."""
    phase = np.angle(np.exp(2j * np.pi * (y - y[0]) / step).sum()) / (2 * np.pi)
    grid = RoundingCells.from_step(step, float(y[0] + step * phase))
    if (is_off_grid := _compute_grid_distances(grid, y) > step / 4).mean() > MAX_OFF_GRID_FRACTION:
        row = int(is_off_grid.argmax())
        raise RowError(row, f"{y[row]:.15g} is not on a grid with the resolution {step:g}")
    return grid


def _is_on_grid(grid: RoundingCells, values: Array, counts: Integers, tolerance: float) -> bool:
    """Return whether nearly all rows are within `tolerance` of a value of `grid`."""
    is_off_grid = _compute_grid_distances(grid, values) > tolerance
    return bool(counts[is_off_grid].sum() <= MAX_OFF_GRID_FRACTION * counts.sum())


def _compute_grid_distances(grid: RoundingCells, values: Array) -> Array:
    """Return the distance from each of `values` to the nearest value of the even `grid`."""
    return np.abs(values - grid.observe(values, (-np.inf, np.inf))[0])
