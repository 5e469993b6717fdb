"""Detection of unused columns that may be grouping factors."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd

from qqcover.checks.advice.call import CheckCall
from qqcover.data.assembly import get_row_column_names
from qqcover.data.values import as_columns
from qqcover.dataset import Dataset
from qqcover.errors import InputError
from qqcover.io.names import format_names

# The limits are sizes and not timeouts, so that the result is reproducible.
MAX_READ_COLUMNS, MAX_FITTED_COLUMNS = 100, 8
MAX_ROW_COUNT = 20_000
MAX_CROSSED_GROUPS = 200  # Groups outside the largest factor can form a dense matrix.
MIN_GROUP_COUNT = 3
MAX_MISSING_FRACTION = 0.2  # A column with more missing values is taken for comments.
MAX_SINGLETON_FRACTION = 0.1  # Integers with more unrepeated values are taken for measurements.


def find_groupings(call: CheckCall, dataset: Dataset, warn: bool = True) -> list[str]:
    """Return the names of candidate grouping columns. If `warn`, log those too large to fit."""
    selected: list[str] = []
    skipped, sizes = [], [len(term.labels) for term in dataset.design.random_terms]
    for name, group_count in _find_candidates(call, dataset):
        crossed_count = sum(sorted([*sizes, group_count])[:-1])
        if (
            dataset.design.n > MAX_ROW_COUNT
            or crossed_count > MAX_CROSSED_GROUPS
            or len(selected) == MAX_FITTED_COLUMNS
        ):
            skipped.append(name)
        else:
            selected.append(name)
    if skipped and warn:
        logging.getLogger("qqcover").warning(
            "To save time, no random intercept is tried for %s.", format_names(skipped)
        )
    return selected


def _find_candidates(call: CheckCall, dataset: Dataset) -> Iterator[tuple[str, int]]:
    """Yield the name and group count of the clusters, and of unused columns of repeated labels."""
    design = dataset.design
    if call.formula and design.cluster:
        used_names = {term.name for term in design.random_terms} | design.factors.keys()
        for name in get_row_column_names({"cluster": call.row_columns["cluster"]}):
            if name not in used_names:
                yield name, len(design.cluster.labels)
    if not (names := call.get_unused_columns()[:MAX_READ_COLUMNS]):
        return
    columns = as_columns(call.data)
    for name in names:
        try:
            if group_count := _count_groups(columns.levels(name)):
                yield name, group_count
        except InputError, TypeError:  # unreadable or unhashable values
            continue


def _count_groups(labels: pd.Series) -> int:
    """Return the number of groups in `labels`, or 0 unless most labels are repeated."""
    codes, levels = pd.factorize(labels.dropna().to_numpy(object))
    sizes = np.bincount(codes)
    if len(codes) < (1 - MAX_MISSING_FRACTION) * len(labels) or len(sizes) < MIN_GROUP_COUNT:
        return 0
    if (sizes == 1).sum() > len(codes) / 2:
        return 0
    numbers = np.asarray(pd.to_numeric(levels, errors="coerce"), float)
    if np.isfinite(numbers).all():
        is_contiguous = (np.diff(codes) >= 0).all()
        if (numbers % 1).any() or not (
            is_contiguous or (sizes == 1).mean() <= MAX_SINGLETON_FRACTION
        ):
            return 0
    return len(sizes)
