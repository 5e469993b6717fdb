"""Categorical variables, and the functions that create them in a formula."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qqcover.data.values import factorize_text
from qqcover.errors import InputError


class ContrastedFactor(NamedTuple):
    """A categorical Series, with the other arguments of formulaic's C()."""

    column: pd.Series
    contrasts: Any
    options: dict[str, Any]


def create_levels(values: Any) -> pd.Categorical:
    """Return `values` as a Categorical with sorted or existing levels, all of which occur."""
    try:
        if pd.api.types.infer_dtype(values) == "string":
            return factorize_text(pd.Series(values), sort=True)
        levels = pd.Categorical(values)
    except TypeError as error:
        raise InputError(f"these cannot be the labels of groups: {error}.") from None
    if not np.bincount(levels.codes + np.int64(1), minlength=len(levels.categories) + 1)[1:].all():
        levels = levels.remove_unused_categories()
    labels = levels.categories
    if pd.api.types.infer_dtype(labels) == "boolean" or (
        labels.dtype.kind == "f" and all(x.is_integer() and abs(x) < 1e15 for x in labels)
    ):
        return levels.rename_categories(labels.astype(np.int64))  # 2 reads better than 2.0
    return levels


def create_factor(x: Any, levels: Any = None, labels: Any = None, ordered: bool = False) -> Any:
    """Implement R's factor(), except that a value not in `levels` is an error."""
    factor = create_levels(x)
    if levels is not None:
        levels = [_match_level(level, factor) for level in levels]
        if unlisted := [label for label in factor.categories if label not in levels]:
            raise ValueError(
                f"the data have categories outside the levels, such as {unlisted[0]!r}."
            )
        factor = factor.set_categories(levels)
    if labels is not None:
        factor = factor.rename_categories(list(labels))
    return pd.Series(factor.as_ordered() if ordered else factor)


def set_contrasts(x: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Any:
    """Implement formulaic's C(), except that a value not in `levels` is an error."""
    column = create_factor(x, levels)
    return (
        ContrastedFactor(column, contrasts, options) if contrasts is not None or options else column
    )


def relevel(x: Any, ref: Any) -> pd.Series:
    """Implement R's relevel(): `ref` is a label, or a number that counts the levels from 1."""
    factor = create_levels(x)
    labels = list(factor.categories)
    if isinstance(ref, int) and 1 <= ref <= len(labels):
        ref = labels[ref - 1]
    elif not isinstance(ref, str) or (ref := _match_level(ref, factor)) not in labels:
        raise ValueError(f"ref must be the name of a level, in quotes, such as '{labels[-1]}'.")
    return pd.Series(factor.reorder_categories([ref, *(x for x in labels if x != ref)]))


def _match_level(label: Any, factor: pd.Categorical) -> Any:
    """Return the level of `factor` that has the same text as `label`, or else `label`."""
    if label in factor.categories and not isinstance(label, str):
        return label
    return next((level for level in factor.categories if str(level) == str(label)), label)


def paste(*columns: Any, sep: str = " ") -> pd.Series:
    """Join the labels of `columns` with `sep`. A row with a missing label is missing."""
    first, *others = (create_factor(x).map(str, na_action="ignore").astype(object) for x in columns)
    return first.str.cat(others, sep=sep).astype(object) if others else first


def cut(
    x: pd.Series, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True
) -> pd.Series:
    """Implement R's cut(): `breaks` holds the edges, or is the number of equal intervals."""
    if np.ndim(breaks) == 0:
        if not 2 <= breaks <= len(x):
            raise ValueError("the number of intervals must be from 2 to the number of rows.")
        edges, include_lowest = np.linspace(x.min(), x.max(), int(breaks) + 1), True
    else:
        edges = np.sort(np.asarray(breaks, float))
    codes = np.searchsorted(edges, x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    codes[codes == len(edges) - 1] = -1
    if labels is False:
        return pd.Series(codes + 1.0).mask(codes < 0)
    if labels is None:
        template = "({:.12g},{:.12g}]" if right else "[{:.12g},{:.12g})"
        labels = [template.format(*pair) for pair in pairwise(edges)]
    return pd.Series(pd.Categorical.from_codes(codes, list(labels)))
