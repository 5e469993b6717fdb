"""Distinguish a user's function that always fails from one that fails on some datasets."""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil

from qqcover.errors import InputError
from qqcover.study.config.document import locate_errors
from qqcover.study.config.plan import Cell, Measure
from qqcover.study.generate.blocks import iterate_blocks
from qqcover.study.generate.sources import get_source
from qqcover.study.measures.recorders import get_recorder

# A function is refused only if it raises on this many datasets in each of this many cells.
PROBE_DATASET_COUNT = 32
PROBE_CELL_COUNT = 4


def require_some_success(has_failed: Mapping[tuple[Cell, Measure], bool]) -> None:
    """Raise InputError if a measure raises on every probe dataset of every probe cell.

    `has_failed` says whether a measure failed on all of a cell's preflight datasets.
    """
    uses_by_location = defaultdict(list)
    for cell, measure in has_failed:
        uses_by_location[measure.location].append((cell, measure))
    for location, uses in uses_by_location.items():
        if not all(has_failed[use] for use in uses):
            continue
        probes = uses[:: ceil(len(uses) / PROBE_CELL_COUNT)]
        with locate_errors(location):
            errors = [_get_persistent_error(cell, measure) for cell, measure in probes]
            if all(errors):
                calls = uses[0][1].spec.calls
                hint = ""
                if calls and all(call.batched for call in calls):
                    hint = " (if it is for one dataset at a time, add `batched: false`)"
                raise InputError(f"it failed on every dataset that was tried{hint}. {errors[0]}")


def _get_persistent_error(cell: Cell, measure: Measure) -> str | None:
    """Return the first dataset's error if `measure` raises on every probe dataset of `cell`."""
    block = get_source(cell.source).get_block(next(iterate_blocks(0, 1, cell.block_size)))
    recorder = get_recorder(measure.spec)
    indices = range(min(PROBE_DATASET_COUNT, len(block.datasets)))
    if all(recorder.get_error(block, index) for index in indices):
        return recorder.get_error(block, 0)
    return None
