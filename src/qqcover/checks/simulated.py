"""Conversion of the argument `simulated` to an array whose last axis indexes the observations."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from qqcover.data.values import as_column, as_columns, is_table
from qqcover.dataset import Dataset
from qqcover.errors import InputError
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng

MIN_DRAW_COUNT, MAX_DRAW_COUNT = 100, 10_000  # Draws beyond the maximum are not used.
DRAW_DIMENSION = re.compile(r"\W*_*(chain|draw|sample|iter(ation)?|sim(ulation)?|rep(licate)?)s?_*")
DEFAULT_DIMENSION = re.compile(r"dim_\d+")  # The name that xarray gives an unnamed axis.


def get_row_labels(data: Any) -> pd.Index:
    """Return the labels of all rows of `data`, including those with missing values."""
    if is_table(data) or isinstance(data, Mapping):
        return as_columns(data).rows
    return as_column(data).index


def align_draws(simulated: Any, data: Any) -> Any:
    """Return `simulated` with the observations on its last axis, in the row order of `data`.

    An xarray object is read by its dimension names and coordinates, and a DataFrame by its column
    labels. Any other value is returned unchanged.
    """
    if isinstance(simulated, pd.DataFrame):
        return simulated.to_numpy()[:, _match_labels(simulated.columns, get_row_labels(data))]
    if hasattr(type(simulated), "data_vars"):
        if len(names := list(simulated.data_vars)) != 1:
            raise InputError(f"simulated has the variables {names}; pass one, as simulated[name].")
        simulated = simulated[names[0]]
    if not hasattr(type(simulated), "dims"):
        return simulated
    row_labels = get_row_labels(data)
    dimensions = _find_observation_dimensions(simulated.sizes, data, len(row_labels))
    for dimension in set(dimensions) & set(simulated.indexes):
        labels = data.indexes.get(dimension) if hasattr(type(data), "dims") else row_labels
        if labels is not None:
            indices = _match_labels(simulated.indexes[dimension], labels)
            simulated = simulated.isel({dimension: indices})
    draws = simulated.transpose(..., *dimensions).to_numpy()
    return draws.reshape(*draws.shape[: -len(dimensions)], -1)


def _find_observation_dimensions(
    sizes: Mapping[Hashable, int], data: Any, row_count: int
) -> list[Hashable]:
    """Return the keys of `sizes` that index the `row_count` rows of `data`, slowest first."""
    if sizes and all(DEFAULT_DIMENSION.fullmatch(str(name)) for name in sizes):
        return list(sizes)[-1:]
    if hasattr(type(data), "dims") and set(data.sizes) < set(sizes):
        return list(data.sizes)
    candidates = [name for name in sizes if not DRAW_DIMENSION.fullmatch(str(name).casefold())]
    if len(candidates) != 1:
        candidates = [name for name in candidates or sizes if sizes[name] == row_count]
    if len(candidates) != 1:
        raise InputError(
            f"cannot tell which dimension of simulated, {dict(sizes)}, indexes the {row_count:,} "
            "rows. Name the others 'chain', 'draw' or 'sample', or pass an array (draws, n)."
        )
    return candidates


def _match_labels(labels: pd.Index, row_labels: pd.Index) -> np.ndarray | slice:
    """Return the indices that put `labels` in the order of `row_labels`, if they are a permutation.

    The labels 0 to n - 1 are positions, since samplers number the rows of any table that way.
    """
    if (
        labels.is_unique
        and len(labels) == len(row_labels)
        and not labels.equals(pd.RangeIndex(len(labels)))
        and labels.isin(row_labels).all()
    ):
        return labels.get_indexer(row_labels)
    return slice(None)


def validate_draws(simulated: Any, data: Any, dataset: Dataset, seed: int) -> Array:
    """Return `simulated` with shape (draw_count, n), for the n complete rows of `dataset`.

    The draws are shuffled with `seed`, since consecutive MCMC draws are correlated.
    """
    row_labels, n = get_row_labels(data), dataset.design.n
    simulated = align_draws(simulated, data)
    try:
        draws = np.asarray(simulated)
        if draws.dtype.kind not in "biufO":
            raise TypeError
        draws = draws.astype(float) if draws.dtype == object else draws
    except TypeError, ValueError:
        raise InputError(
            f"simulated must be an array of numbers, (draws, n), not a {type(simulated).__name__}."
        ) from None
    if draws.ndim < 2 or draws.shape[-1] not in (len(row_labels), n):
        message = f"simulated must have the shape (draws, {len(row_labels)}), not {draws.shape}."
        if draws.ndim == 2 and len(draws) == len(row_labels):
            message += " Transpose it."
        raise InputError(message)
    draws = draws.reshape(-1, draws.shape[-1])
    if len(draws) < MIN_DRAW_COUNT:
        raise InputError(
            f"simulated holds {len(draws)} draws, and at least {MIN_DRAW_COUNT} are needed."
        )
    order = create_rng("draws", seed).permutation(len(draws))[:MAX_DRAW_COUNT]
    draws = draws[order].astype(float, copy=False)
    if draws.shape[1] > n:
        draws = draws[:, dataset.design.input_positions]
    if not (is_finite := np.isfinite(draws).all(axis=0)).all():
        row = dataset.format_row(int(is_finite.argmin()))
        raise InputError(f"the draws for {row} are not all finite.")
    if not np.ptp(draws, axis=0).any():
        raise InputError("the draws are all alike. They must be simulated responses, not means.")
    return draws
