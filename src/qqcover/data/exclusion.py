"""Exclusion of the rows that the user names by their labels."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from qqcover.dataset import Dataset
from qqcover.errors import InputError

EXCLUSION_REASON = "excluded on request"
MIN_REMAINING_ROW_COUNT = 3


def drop_excluded_rows(dataset: Dataset, labels: Any) -> Dataset:
    """Return `dataset` without the rows that have `labels`, a list or one label, compared as text.

    A label that identifies no row, or several, raises InputError.
    """
    if labels is None or not (names := [*map(str, [labels] if np.isscalar(labels) else labels)]):
        return dataset
    row_names = np.array([*map(str, dataset.row_labels.tolist())])
    dropped_names = {str(dropped.row) for dropped in dataset.metadata.dropped}
    for name in names:
        match_count = (row_names == name).sum()
        if match_count > 1 or not (match_count or name in dropped_names):
            raise InputError(
                f"exclude_rows takes labels of single rows, but {match_count} rows have {name!r}."
            )
    is_excluded = np.isin(row_names, names)
    if (~is_excluded).sum() < MIN_REMAINING_ROW_COUNT:
        raise InputError(f"exclude_rows leaves fewer than {MIN_REMAINING_ROW_COUNT} rows.")
    return dataset.drop_rows(is_excluded, EXCLUSION_REASON).drop_redundant_columns()


def get_excluded_rows(dataset: Dataset) -> tuple[Hashable, ...]:
    """Return the labels of the rows that `drop_excluded_rows` dropped from `dataset`."""
    return tuple(row for row, reason, _ in dataset.metadata.dropped if reason == EXCLUSION_REASON)
