"""Splitting of data, and of the options that have a value for each row, into groups."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qqcover.data.assembly import ROW_COLUMNS, get_row_column_names, read_row_column
from qqcover.data.inputs import extract_samples
from qqcover.data.values import (
    Columns,
    align_rows,
    as_column,
    as_columns,
    cross_factors,
    factorize_text,
    has_labels,
    is_table,
)
from qqcover.errors import InputError

MAX_GROUPS = 60  # Each group has a panel in one figure.

type Groups = dict[str, tuple[Any, dict[str, Any]]]  # the data and the options, by group name


def split_into_groups(
    data: Any, formula: str | None, by: Any, options: dict[str, Any]
) -> tuple[Groups, list[Hashable]]:
    """Return the groups in order of first appearance, and the labels of rows without a group."""
    is_tabular = is_table(data) or isinstance(data, Mapping)
    if by is None:
        if formula or not is_tabular:
            raise InputError("say what the groups are, with `by`.")
        return _split_by_column(data, options), []
    columns = as_columns(data) if is_tabular else None
    sample = None if columns else as_column(data)
    is_labelled = columns.is_labelled if columns else has_labels(data)
    keys = [_read_key(key, columns) for key in _list_keys(by, columns)]
    key_names = [key.name for key, _ in keys]
    row_columns = {name: options[name] for name in ROW_COLUMNS if options.get(name) is not None}
    if columns and not formula:
        used_names = key_names + get_row_column_names(row_columns)
        response_names = [name for name in columns.names if name not in used_names]
        if len(response_names) != 1:
            raise InputError("pass one column of the table, or a formula such as 'y ~ x'.")
        sample = columns.get(response_names[0])
    rows = columns.rows if columns else as_column(sample).index
    group_indices = _find_group_indices(
        [align_rows("by", key, rows, is_labelled and by_label) for key, by_label in keys]
    )
    row_values = {
        name: read_row_column(name, source, rows, is_labelled, columns).set_axis(rows)
        for name, source in row_columns.items()
        if not np.isscalar(source) or (columns and isinstance(source, str))
    }
    if (simulated := options.get("simulated")) is not None:
        simulated = np.asarray(simulated)
        if simulated.shape[-1:] != (len(rows),):
            raise InputError(
                f"simulated must have the shape (draws, {len(rows)}), not {simulated.shape}."
            )
    groups: Groups = {}
    for group, indices in group_indices.items():
        group_options = options | {name: x.iloc[indices] for name, x in row_values.items()}
        if simulated is not None:
            group_options["simulated"] = simulated[..., indices]
        if sample is not None:
            groups[group] = sample.iloc[indices], group_options
        elif columns:  # A dot in the formula excludes the keys.
            names = [name for name in columns.names if name not in key_names]
            groups[group] = replace(columns.select_rows(indices), names=names), group_options
    return groups, rows.delete(np.concatenate(list(group_indices.values()))).tolist()


def _split_by_column(data: Any, options: dict[str, Any]) -> Groups:
    """Return one group for each column of the table or mapping `data`."""
    if is_table(data):
        columns = as_columns(data)
        _validate_group_count(len(columns.names))
        data = {name: columns.get(name) for name in columns.names}
    _validate_group_count(len(data))
    return {name: (sample, options) for name, sample in extract_samples(data).items()}


def _list_keys(by: Any, columns: Columns | None) -> list[Any]:
    """Return the keys in `by`. A list is several keys only if it holds columns or their names."""
    if isinstance(by, pd.DataFrame):
        return [column for _, column in by.items()]
    if not isinstance(by, list | tuple) or not by:
        return [by]

    def is_key(item: Any) -> bool:
        if isinstance(item, list) or (hasattr(item, "__array__") and np.ndim(item) == 1):
            return True
        return columns is not None and len(by) <= len(columns.names) and isinstance(item, str)

    has_several_keys = all(map(is_key, by)) and len({id(item) for item in by}) == len(by)
    return list(by) if has_several_keys else [by]


def _read_key(key: Any, columns: Columns | None) -> tuple[pd.Series, bool]:
    """Return each row's value of `key`, and whether those values have row labels."""
    if not np.isscalar(key):
        return pd.Series(key) if isinstance(key, list) else as_column(key), has_labels(key)
    if columns is None:
        raise InputError(f"by={key!r} names a column, which needs a table.")
    return columns.levels(str(key)), True


def _find_group_indices(keys: list[pd.Series]) -> dict[str, np.ndarray]:
    """Return the row indices of each combination of `keys` that occurs, by its name."""
    indices = np.flatnonzero(np.logical_and.reduce([key.notna().to_numpy() for key in keys]))
    if not len(indices):
        raise InputError("no row has a group: every label is missing.")
    factors = []
    for key in keys:
        codes, levels = pd.factorize(key.iloc[indices].to_numpy(object))
        _validate_group_count(len(levels))
        if len(set(map(str, levels))) < len(levels):
            raise InputError("the groups need names that differ as text.")
        factors.append(factorize_text(np.array(list(map(str, levels)), object), sort=False)[codes])
    codes, names = cross_factors(factors)
    _validate_group_count(len(names))
    group_indices = {", ".join(name): indices[codes == code] for code, name in enumerate(names)}
    if len(group_indices) < len(names):
        raise InputError("the groups need names that differ as text.")
    return group_indices


def _validate_group_count(count: int) -> None:
    if not 1 <= count <= MAX_GROUPS:
        raise InputError(f"there are {count:,} groups, and there must be 1 to {MAX_GROUPS}.")
