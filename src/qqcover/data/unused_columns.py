"""Recognition of the columns of a table that look like an identifier of groups or like a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from qqcover.data.positions import convert_time
from qqcover.data.values import Columns
from qqcover.dataset import GroupingFactor
from qqcover.errors import InputError
from qqcover.numerics.kernel import Array, Integers

# The limits are sizes and not timeouts, so that the result is reproducible.
MAX_NAMED_COLUMNS = 12  # of those whose name suggests a role
MAX_OTHER_COLUMNS, MAX_OTHER_VALUES = 100, 2_000_000
PROBE_SIZE = 200  # the rows from which a column of measurements is recognized
MAX_MISSING_FRACTION = 0.2
# Fewer levels than this are taken for a covariate, such as a treatment or a level of education.
MIN_NAMED_GROUP_COUNT, MIN_UNNAMED_GROUP_COUNT = 4, 8
MIN_TIME_COUNT = 4

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
ID_NAME = re.compile(
    r"id|\w*(?:cluster|subject|subj|patient|participant|person|school|class|household|hh|fam)id"
    r"|cluster|subject|subj|patient|participant|person|individual|respondent|animal|mouse|rat"
    r"|site|plot|block|batch|lab|litter|nest|family|household|school|classroom|teacher|firm"
    r"|company|plant|store|hospital|clinic|cent(?:er|re)|village|city|county|district|state"
    r"|country|airline|farm|herd|tank|cage|transect|station|location|group|unit|item|rater|psu"
)
TIME_NAME = re.compile(
    r"t|time|timestamp|date|datetime|year|yr|quarter|month|week|day|days|hour|minute|period|wave"
    r"|visit|occasion|session|trial|order"
)


class CandidateColumn(NamedTuple):
    """A column that may be the argument `keyword` of `check`, at the rows that were fitted.

    A row without a label is a cluster by itself, and a row without a time has no neighbour.
    """

    name: str | None  # None for the table's index
    keyword: str
    values: GroupingFactor | Array
    is_numeric: bool = False  # If so, a factor's codes increase with the column's numbers.


def find_candidate_columns(
    table: Columns, names: list[str], positions: Integers
) -> Iterator[CandidateColumn]:
    """Yield the candidates among the columns `names` and the index, at the rows `positions`."""
    named = [name for name in names if _has_word(name, ID_NAME) or _has_word(name, TIME_NAME)]
    others = [name for name in names if name not in named]
    other_count = min(MAX_OTHER_COLUMNS, MAX_OTHER_VALUES // len(table.rows))
    for name in named[:MAX_NAMED_COLUMNS] + others[:other_count]:
        with suppress(InputError, TypeError, ValueError):  # unreadable or unhashable values
            yield from _classify_column(name, table.get(name), positions)
    for level, name in enumerate(table.rows.names):
        index = table.rows.get_level_values(level)
        is_named = isinstance(name, str) and name not in table.names
        if is_named or isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
            with suppress(InputError, TypeError, ValueError):
                yield from _classify_column(name if is_named else None, pd.Series(index), positions)


def _classify_column(
    name: str | None, column: pd.Series, positions: Integers
) -> Iterator[CandidateColumn]:
    """Yield `column` as a time or as a cluster, or yield nothing if it looks like neither."""
    has_time_name = _has_word(name, TIME_NAME)
    probe = column.iloc[:PROBE_SIZE].dropna()
    if not (has_time_name or column.dtype.kind in "Mm"):
        numbers = pd.to_numeric(probe.to_numpy(object), errors="coerce")
        if np.count_nonzero(np.asarray(numbers, float) % 1 > 0) > 0.1 * len(probe):
            return
    order = np.argsort(positions, kind="stable")  # restores the order of the input
    column = column.iloc[positions]
    if column.isna().mean() > MAX_MISSING_FRACTION:
        return
    is_numeric = pd.api.types.infer_dtype(np.asarray(probe)) in ("integer", "floating")
    time = None
    if has_time_name or not is_numeric:
        with suppress(InputError):
            convert_time(probe)  # refuses most text before all of it is parsed
            time = convert_time(column).to_numpy()
    if time is not None and not (is_numeric and _has_word(name, ID_NAME)):
        if _is_time(time[order], is_numeric):
            yield CandidateColumn(name, "time", _isolate_missing_times(time))
        return
    codes, levels = pd.factorize(column, sort=is_numeric)
    if _is_identifier(codes[order], _has_word(name, ID_NAME), levels if is_numeric else None):
        missing_indices = np.flatnonzero(codes < 0)
        codes[missing_indices] = len(levels) + np.arange(len(missing_indices))
        labels = (*map(str, levels), *["missing"] * len(missing_indices))
        factor = GroupingFactor(codes.astype(np.int64), labels)
        yield CandidateColumn(name, "cluster", factor, is_numeric)


def _has_word(name: str | None, pattern: re.Pattern[str]) -> bool:
    """Return whether the last word of `name`, as in school_id or SchoolID2, matches `pattern`."""
    words = WORD.findall(name or "")
    if len(words) > 1 and words[-1].casefold() in ("name", "code", "number", "no", "num", "nr"):
        words.pop()
    return bool(words and pattern.fullmatch(words[-1].casefold()))


def _is_time(values: Array, is_numeric: bool) -> bool:
    """Return whether `values`, in input order, are times rather than measured durations.

    Numbers must mostly increase from row to row, or lie on an evenly filled grid.
    """
    values = values[~np.isnan(values)]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < MIN_TIME_COUNT:
        return False
    if not is_numeric or (np.diff(values) >= 0).mean() >= 0.75 + 0.25 / len(distinct):
        return True
    gaps = np.diff(distinct)
    is_grid = np.isclose(gaps, np.median(gaps), rtol=0.1).mean() >= 0.8
    return bool(is_grid and np.median(counts) >= counts.max() / 2)


def _is_identifier(codes: Integers, has_id_name: bool, numbers: pd.Index | None) -> bool:
    """Return whether `codes`, in input order and -1 if missing, identify groups of rows.

    `numbers` holds the distinct values of a numeric column. Unless its name suggests an identifier,
    the groups must be runs of rows or have equal sizes, and be mostly consecutive integers.
    """
    codes = codes[codes >= 0]
    sizes = np.bincount(codes)
    min_count = MIN_NAMED_GROUP_COUNT if has_id_name else MIN_UNNAMED_GROUP_COUNT
    if len(sizes) < min_count or len(codes) - len(sizes) < 0.2 * len(codes):
        return False
    if numbers is None or has_id_name:
        return True
    is_in_runs = np.count_nonzero(np.diff(codes)) < 1.1 * len(sizes)
    is_consecutive = np.median(np.diff(np.sort(np.asarray(numbers, float)))) == 1
    return bool(is_in_runs or (is_consecutive and sizes.max() <= 2.5 * np.quantile(sizes, 0.1)))


def _isolate_missing_times(time: Array) -> Array:
    """Return `time` with each NaN replaced by a value that is far from all others."""
    is_missing = np.isnan(time)
    spacing = 100 * (np.nanmax(time) - np.nanmin(time))
    return np.where(is_missing, np.nanmax(time) + spacing * np.cumsum(is_missing), time)
