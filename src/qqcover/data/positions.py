"""Conversion of the columns that locate each row: its time, its cluster and its coordinates."""

from typing import Any

import numpy as np
import pandas as pd

from qqcover.data import dates
from qqcover.data.factors import create_levels
from qqcover.data.values import as_column, subtract_origin
from qqcover.dataset import GroupingFactor
from qqcover.errors import InputError


def convert_time(values: Any) -> pd.Series:
    """Return `values` as floats. Periods count periods, monthly dates months, and others days."""
    column = as_column(values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    inferred_type = pd.api.types.infer_dtype(column, skipna=True)
    if inferred_type == "period":
        ordinals = pd.Series(pd.PeriodIndex(column).asi8, column.index, float, column.name)
        return ordinals.mask(column.isna().to_numpy())
    if inferred_type == "string":
        temporal = dates.parse_temporal_labels(create_levels(column), column.index)
    else:
        temporal = dates.convert_temporal_objects(column, inferred_type)
    if temporal is None:
        try:
            return subtract_origin(column)[0]
        except InputError as error:
            raise InputError(f"{error} Give numbers, or dates such as 2020-01-31.") from None
    if _is_monthly(temporal):
        return (12.0 * temporal.dt.year + temporal.dt.month).astype(float).rename(column.name)
    return dates.convert_time_to_numbers(temporal, "days").astype(float).rename(column.name)


def convert_cluster(values: Any) -> pd.Series:
    """Return `values` as a categorical Series."""
    column = pd.Series(values) if isinstance(values, list | tuple) else as_column(values)
    return pd.Series(create_levels(column), column.index, name=column.name)


def create_grouping_factor(labels: pd.Series) -> GroupingFactor:
    """Return the factor of the categorical `labels`. A missing label has the code -1."""
    levels = create_levels(labels)
    return GroupingFactor(levels.codes.astype(np.int64), tuple(map(str, levels.categories)))


def split_coordinates(source: Any) -> list[Any]:
    """Return the two columns, or their names, in `source`: a pair, "x,y" or an (n, 2) table."""
    if isinstance(source, str):
        parts = [name.strip() for name in source.split(",")]
    elif isinstance(source, pd.DataFrame):
        parts = [column for _, column in source.items()]
    elif isinstance(source, list | tuple) and len(source) <= 2:
        parts = list(source)
    else:
        array = np.asarray(source, object)
        parts = (
            list(array if len(np.atleast_2d(array)) == 2 else array.T) if array.ndim == 2 else []
        )
    if len(parts) != 2:
        raise InputError("coordinates takes two columns, such as ('east', 'north').")
    return parts


def _is_monthly(column: pd.Series) -> bool:
    """Return whether the temporal `column` holds dates, all on the same day of their months."""
    if column.dtype.kind != "M":
        return False
    present = column.dropna()
    is_same_day = present.dt.day.nunique() == 1 or present.dt.is_month_end.all()
    return bool(is_same_day and (present == present.dt.normalize()).all())
