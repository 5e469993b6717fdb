"""The series that the rows of a design form, and the blocks that random effects join them into."""

from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from qqcover.dataset import Design
from qqcover.errors import InputError, RowError
from qqcover.models.series import select_series_groups
from qqcover.numerics.autoregression import compute_decays
from qqcover.numerics.kernel import Array, Integers

MIN_PAIR_COUNT = 2
MAX_BLOCK_SIZE = 200  # The effects of a block form a dense matrix.
STEP_TOLERANCE = 1e-3  # for a gap to count as a whole number of steps


@dataclass(frozen=True)
class SeriesLayout:
    """The rows in order of series and time. Different blocks of series are independent."""

    order: Integers  # (n,), the sorted rows
    series: Integers  # (n,), the series of each sorted row
    steps: Array  # (n,), each sorted row's distance from the previous one; infinite for the first
    is_regular: bool  # whether all steps are whole numbers, so that rho may be negative
    blocks: Integers  # (series_count,)
    # (series_count, q): the index within its block of each of the q effects of all random terms
    effect_indices: Integers
    block_size: int  # the largest number of effects in a block

    @classmethod
    def from_design(cls, design: Design) -> Self:
        """Return the layout of `design`, or raise InputError if its rows form no series."""
        if design.time is None:
            raise InputError("correlation='ar1' needs `time`, the column that orders the rows.")
        _, groups = select_series_groups(design, design.time) or ("", np.zeros(design.n, np.int64))
        order = np.lexsort((design.time, groups))
        _, starts, series = np.unique(groups[order], return_index=True, return_inverse=True)
        gaps = np.diff(design.time[order], prepend=0.0)
        gaps[starts] = np.inf
        if not gaps.all():
            raise RowError(
                int(order[gaps.argmin()]),
                "its `time` repeats within its series, but AR(1) errors need distinct times. Name "
                "the series with `cluster`, or average the repeated rows",
            )
        finite_gaps = gaps[np.isfinite(gaps)]
        if len(finite_gaps) < MIN_PAIR_COUNT:
            raise InputError("correlation='ar1' is not identifiable: the series have too few rows.")
        steps = finite_gaps / finite_gaps.min()
        is_whole = np.abs(steps - steps.round()).max() < STEP_TOLERANCE
        # Where consecutive rows are seldom one step apart, the step is only the times' resolution.
        is_regular = bool(is_whole and np.quantile(steps, 0.2) < 1.5)
        steps = (gaps / finite_gaps.min()).round() if is_regular else gaps / np.median(finite_gaps)
        return cls(order, series, steps, is_regular, *_index_effects(design, order, series, starts))

    def compute_decays(self, rho: Array) -> Array:
        """Return each sorted row's correlation with the previous one, as (*rho.shape, n)."""
        return compute_decays(rho, self.steps)

    def unsort_rows(self, values: Array) -> Array:
        """Return `values`, (dataset_count, n), in the design's row order."""
        unsorted = np.empty(values.shape)
        unsorted[:, self.order] = values
        return unsorted


_LAYOUTS: WeakKeyDictionary[Design, SeriesLayout] = WeakKeyDictionary()


def get_layout(design: Design) -> SeriesLayout:
    """Return the layout of `design`, which is cached while `design` lives."""
    if design not in _LAYOUTS:
        _LAYOUTS[design] = SeriesLayout.from_design(design)
    return _LAYOUTS[design]


def _index_effects(
    design: Design, order: Integers, series: Integers, starts: Integers
) -> tuple[Integers, Integers, int]:
    """Return the fields `blocks`, `effect_indices` and `block_size`. Series begin at `starts`."""
    series_codes = [term.codes[order[starts]] for term in design.random_terms]
    for term, codes in zip(design.random_terms, series_codes, strict=True):
        if (term.codes[order] != codes[series]).any():
            raise InputError(
                f"with correlation='ar1', each series must lie within one group of {term.name}. "
                "Name series that do with `cluster`, or remove that random term."
            )
    blocks = np.zeros(len(starts), np.int64)
    if series_codes:
        coarsest = min(series_codes, key=np.max)
        if all(np.unique([x, coarsest], axis=1).shape[1] == x.max() + 1 for x in series_codes):
            blocks = coarsest.astype(np.int64)
    sizes = np.zeros(blocks.max() + 1, np.int64)
    columns = []
    for term, codes in zip(design.random_terms, series_codes, strict=True):
        (group_blocks, _), pair_indices = np.unique([blocks, codes], axis=1, return_inverse=True)
        ranks = pair_indices.ravel() - np.searchsorted(group_blocks, blocks)
        q = len(term.names)
        columns += [sizes[blocks] + q * ranks + a for a in range(q)]
        sizes += q * np.bincount(group_blocks)
    if sizes.max() > MAX_BLOCK_SIZE:
        raise InputError(
            f"with correlation='ar1', at most {MAX_BLOCK_SIZE} random effects may be crossed, or "
            f"nested in one group, and here {sizes.max():,} are."
        )
    indices = np.array(columns, np.int64).reshape(len(columns), len(starts))
    return blocks, np.ascontiguousarray(indices.T), int(sizes.max())
