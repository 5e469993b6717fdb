"""Access to the columns of any table, and conversion of any container to a pandas Series."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from os import PathLike
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd

from qqcover.errors import InputError
from qqcover.io.names import find_name_index

MAX_EXACT_INTEGER = 2**53  # Floats represent every integer up to this.
# Floats represent values up to this multiple of their range to within 1e-10 of that range.
MAX_MAGNITUDE_TO_RANGE = 1e6
NON_REAL_KINDS = {"M": "dates", "m": "durations", "c": "complex numbers", "V": "records"}


@dataclass(frozen=True)
class Columns:
    """A table or a file, whose columns are parsed only when they are requested.

    Attributes
    ----------
    names : list of str
    rows : Index
    get, levels : callable
        Return a column by its name, which may be spelled loosely. `levels` reads it as labels.
    is_labelled : bool
        Whether `rows` holds the user's labels, rather than positions.
    """

    names: list[str]
    rows: pd.Index
    get: Callable[[str], pd.Series]
    levels: Callable[[str], pd.Series]
    is_labelled: bool = True

    def select_rows(self, indices: np.ndarray) -> Columns:
        """Return the table of the rows at `indices`."""
        return replace(
            self,
            rows=self.rows[indices],
            get=lambda name: self.get(name).iloc[indices],
            levels=lambda name: self.levels(name).iloc[indices],
        )


def is_table(data: Any) -> bool:
    """Return whether `data` is a pandas, polars, Arrow or NumPy table. A mapping is not one."""
    is_structured = isinstance(data, np.ndarray) and data.dtype.names is not None
    return is_structured or isinstance(data, Columns) or hasattr(type(data), "columns")


def as_columns(data: Any) -> Columns:
    """Return the columns of `data`, which is a table, an xarray Dataset or a mapping."""
    if isinstance(data, Columns):
        return data
    if not (is_table(data) or isinstance(data, Mapping)):
        raise InputError(f"expected a table, such as a DataFrame, not a {type(data).__name__}.")
    is_labelled = isinstance(data, pd.DataFrame)
    if hasattr(type(data), "collect"):  # polars' LazyFrame
        data = data.collect()
    elif hasattr(type(data), "to_dataframe"):  # xarray's Dataset, whose coordinates are columns too
        data = data.to_dataframe().reset_index()
    elif isinstance(data, np.ndarray):
        data = {name: data[name] for name in data.dtype.names or ()}
    if isinstance(data, Mapping):
        is_labelled = any(map(has_labels, data.values()))
        data = _create_frame(data)
    is_arrow = hasattr(type(data), "column_names")  # Arrow's `columns` are the values.
    names = [str(name) for name in (data.column_names if is_arrow else data.columns)]

    def get_column(name: str) -> pd.Series:
        index = find_name_index("column", name, names)
        column = data.iloc[:, index] if isinstance(data, pd.DataFrame) else data[names[index]]
        return as_column(column).rename(names[index])

    rows = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(data))
    return Columns(names, rows, get_column, get_column, is_labelled)


def _create_frame(columns: Mapping[Any, Any]) -> pd.DataFrame:
    def convert_column(column: Any) -> Any:
        if np.isscalar(column) or isinstance(column, pd.Series | Mapping):
            return column
        return as_column(column).array

    try:
        return pd.DataFrame({name: convert_column(column) for name, column in columns.items()})
    except ValueError as error:
        raise InputError(f"the columns do not make a table: {error}") from None


def align_rows(name: str, values: pd.Series, rows: pd.Index, by_label: bool) -> pd.Series:
    """Return `values` in the order of `rows`, paired by label if `by_label` or else by position."""
    if by_label and not values.index.equals(rows):
        if not (values.index.is_unique and rows.isin(values.index).all()):
            raise InputError(f"the row labels of {name} are not those of the data.")
        return values.loc[rows]
    if len(values) != len(rows):
        raise InputError(f"{name} has {len(values)} values for {len(rows)} rows.")
    return values


def cross_factors(factors: list[Any]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Return each row's code, and the sorted combinations of levels that occur in `factors`."""
    codes = np.zeros(len(factors[0]), np.int64)
    for factor in factors:
        pairs = codes * len(factor.categories) + factor.codes
        _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
    labels = [map(str, factor.categories[factor.codes[first]]) for factor in factors]
    return codes, list(zip(*labels, strict=True))


def require_no_path(data: Any) -> None:
    """Raise InputError if `data` is a string or a path."""
    if isinstance(data, str | PathLike):
        raise InputError(
            f"expected data, not the text {str(data)!r:.200}. If that names a file, pass "
            "qqcover.read(name), or one column of it, as qqcover.read(name)['y']."
        )


def as_numbers(values: Any) -> pd.Series:
    """Return `values` as floats, with NaN if missing, indexed by pandas labels or by position.

    True and False count as 1 and 0. Text is refused even where it looks like a number.
    """
    column = as_column(values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    _require_real(column.dtype)
    if column.dtype.kind not in "biuf":
        column = column.astype(object)
        _require_number_objects(column)
    try:
        floats = column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    except OverflowError as error:
        raise InputError("a value is too large for a floating-point number.") from error
    if (is_infinite := np.isinf(floats)).any():
        raise InputError(f"row {column.index[is_infinite.argmax()]} is infinite.")
    return pd.Series(floats, index=column.index, name=column.name, copy=False)


def as_integers(column: pd.Series) -> pd.Series | None:
    """Return `column` as Python integers if floats would lose its precision, or else None."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype.kind not in "iuO" or pd.api.types.infer_dtype(column) != "integer":
        return None
    if (present := column.dropna()).empty:
        return None
    minimum, maximum = int(present.min()), int(present.max())
    magnitude = max(-minimum, maximum)
    if (
        magnitude > MAX_EXACT_INTEGER
        and magnitude > MAX_MAGNITUDE_TO_RANGE * (maximum - minimum) > 0
    ):
        values = [np.nan if pd.isna(value) else int(value) for value in column.astype(object)]
        return pd.Series(values, column.index, object, column.name)
    return None


def subtract_origin(column: pd.Series) -> tuple[pd.Series, int]:
    """Return `column` as floats, and the origin (usually 0) subtracted to keep every digit."""
    if (integers := as_integers(column)) is None:
        return as_numbers(column), 0
    present = integers.dropna()
    origin = round(present.min(), -len(str(present.max() - present.min())) - 1)
    return as_numbers(integers - origin), origin


def create_categorical(codes: np.ndarray, labels: Any) -> pd.Categorical:
    """Return a Categorical of `codes` whose categories are `labels`, with dtype object.

    To index its string dtype, pandas swaps the process's warning filters, which is not thread-safe.
    """
    return pd.Categorical.from_codes(codes, pd.Index(list(labels), dtype=np.dtype(object)))


def factorize_text(texts: Any, sort: bool) -> pd.Categorical:
    """Return `texts` as a Categorical, merging labels that have the same Unicode NFC form."""
    codes, spellings = pd.factorize(texts)
    forms = np.array([unicodedata.normalize("NFC", text) for text in spellings], object)
    merged, labels = pd.factorize(forms, sort=sort)
    return create_categorical(np.append(merged, -1)[codes], labels)


def has_labels(values: Any) -> bool:
    """Return whether `values` has a pandas index."""
    return isinstance(values, pd.Series | pd.DataFrame)


def as_column(values: Any) -> pd.Series:
    """Return `values` as a Series of their own type. An Arrow dictionary becomes categorical."""
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        labels = pd.Series(values)
        return as_column(labels.array.__arrow_array__()).set_axis(labels.index).rename(labels.name)
    library = type(values).__module__.partition(".")[0]
    if library == "polars" and str(getattr(values, "dtype", "")).endswith("Int128"):
        return pd.Series(values.to_list(), dtype=object, name=values.name)  # Arrow has no such type
    if library == "polars" and getattr(values, "width", 0) == 1:
        return as_column(values.to_series())
    if library in ("pyarrow", "polars") and hasattr(values, "to_pandas"):
        # NumPy would fill a dictionary's nulls, and would round long integers beside a null.
        values = values.to_pandas(integer_object_nulls=True)
    if isinstance(values, pd.DataFrame):
        if values.shape[1] != 1:
            raise InputError(f"expected one column of numbers, not a table of {values.shape[1]}.")
        return as_column(values.iloc[:, 0])
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if isinstance(values, str | bytes | Mapping | Set):
        raise InputError(f"expected a list or array of numbers, not a {type(values).__name__}.")
    if isinstance(values, Iterator):
        values = list(values)
    # Without dtype=object, NumPy would convert all of [1, 2, "x"] to text.
    array = np.asarray(values, dtype=None if hasattr(values, "__array__") else object)
    if array.ndim == 0:
        raise InputError(f"expected a list or array of numbers, not one {type(values).__name__}.")
    if sum(length > 1 for length in array.shape) > 1:
        raise InputError(f"expected one column of numbers, not an array of shape {array.shape}.")
    if array.dtype.kind in "Mm":
        return pd.Series(array.ravel())
    _require_real(array.dtype)
    kinds = {"f": np.float64, "i": np.int64, "u": np.uint64, "b": np.bool_}
    array = array.astype(kinds.get(array.dtype.kind, object), copy=False)
    if np.ma.is_masked(values):
        array = np.where(
            values.mask, np.nan, array if array.dtype == float else array.astype(object)
        )
    return pd.Series(array.ravel(), dtype=array.dtype, copy=False)


def _require_real(dtype: Any) -> None:
    if dtype.kind in NON_REAL_KINDS:
        raise InputError(f"expected real numbers, not {NON_REAL_KINDS[dtype.kind]}.")


def _require_number_objects(column: pd.Series) -> None:
    objects = column.to_numpy()
    invalid_types = {
        kind
        for kind in set(map(type, objects))
        if not issubclass(kind, Real | Decimal | np.bool_ | NoneType | type(pd.NA))
        or kind is np.timedelta64  # NumPy counts it among the integers
    }
    if not invalid_types:
        return
    invalid_values = column[[type(value) in invalid_types for value in objects]]
    # Among "1", "2" and "n/a", report the one that cannot be parsed as a number.
    first = int(pd.to_numeric(invalid_values.map(str), errors="coerce").isna().argmax())
    value = invalid_values.iloc[first]
    kind = "text" if isinstance(value, str) else f"a {type(value).__name__} value"
    raise InputError(
        f"row {invalid_values.index[first]} holds {kind}, {value!r:.60}, not a real number."
    )
