"""The model frame: a formula's expressions, evaluated on all rows, without the incomplete rows."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from qqcover.data import dates
from qqcover.data.aliases import decode_names, quote_name
from qqcover.data.evaluation import Evaluator, is_elementwise
from qqcover.data.expressions import find_variable_names
from qqcover.data.factors import ContrastedFactor, create_levels
from qqcover.data.functions import FACTOR_FUNCTIONS, convert_to_frame
from qqcover.data.values import Columns, as_integers, as_numbers, subtract_origin
from qqcover.dataset import DroppedRow
from qqcover.errors import InputError
from qqcover.io.names import normalize_name
from qqcover.notes import Note

# A text column is numbers with a typo among them if more of its labels than this, and more than a
# third of its rows, are numbers. Fewer are doses such as 0, 5, 10 and "control".
MAX_NUMERIC_LABELS = 12


@dataclass(frozen=True)
class Variable:
    """The value of one expression on the complete rows."""

    values: Any  # for formulaic: an array of shape (n,), a dict of such arrays, or a coded factor
    levels: pd.Categorical | None = None  # if it is categorical
    origin: int = 0  # see `subtract_origin`
    is_logical: bool = False

    @property
    def column_count(self) -> int:
        """The number of its columns in a model that has an intercept."""
        if self.levels is not None:
            return len(self.levels.categories) - 1
        return len(self.values) if isinstance(self.values, dict) else 1


class ModelFrame:
    """Evaluates `expressions` on all rows of `columns`, then drops each row that lacks a value.

    This is the order of R's model.frame, and it matters for lag(x), cumsum(x) and spline knots.
    """

    def __init__(self, columns: Columns, expressions: Iterable[str]) -> None:
        expressions = list(dict.fromkeys(expressions))
        self._all_rows = columns.rows
        uses = dict.fromkeys(use for expression in expressions for use in _find_uses(expression))
        self._columns = {use: _read_column(columns, *use) for use in uses}
        self._time_unit = dates.choose_time_unit(self._columns.values())
        self.time_units: dict[str, str] = {}  # by the name of each date or duration
        self._results = {expression: self._evaluate(expression) for expression in expressions}

        missing: dict[str, np.ndarray] = {}
        for expression in expressions:
            for name, mask in self._find_missing(expression):
                missing[name] = missing.get(name, False) | mask
                if len(mask) and mask.all():
                    raise InputError(f"column {name!r} is empty: every value is missing.")
        self.is_complete = np.ones(len(columns.rows), bool)
        for mask in missing.values():
            self.is_complete &= ~mask
        self.rows = columns.rows[self.is_complete]
        indices = np.flatnonzero(~self.is_complete)
        self.dropped = tuple(
            DroppedRow(
                row, f"missing {', '.join(name for name in missing if missing[name][index])}"
            )
            for row, index in zip(columns.rows[indices].tolist(), indices, strict=True)
        )
        if len(self.rows) < 3:
            message = f"too few complete rows: {len(self.rows)}, where a Q-Q plot needs at least 3."
            if self.dropped:
                name = max(missing, key=lambda name: missing[name].sum())
                message += f" Column {name!r} lacks {missing[name].sum():,} values."
            raise InputError(message)

    def get_variable(self, expression: str) -> Variable:
        """Return one of the `expressions`, or a column that they use, on the complete rows."""
        result = self._results.get(expression)
        try:
            return _create_variable(
                self._evaluate(expression) if result is None else result, self.is_complete
            )
        except (ValueError, TypeError) as error:
            raise _create_evaluation_error(expression, error) from None

    def get_notes(self) -> Iterator[Note]:
        """Yield how each date or duration is used, and the levels that differ only in spelling."""
        for name, unit in self.time_units.items():
            yield Note("time_unit", frozendict(name=name, unit=unit))
        for (name, _), column in self._columns.items():
            if column.attrs.get("is_text") and dates.matches_most_labels(
                column.cat.categories, dates.DATE_LIKE
            ):
                yield Note("date_like_factor", frozendict(name=decode_names(name)))
            if isinstance(column.dtype, pd.CategoricalDtype):
                first: dict[str, Any] = {}
                for level in create_levels(column[self.is_complete]).categories:
                    if (other := first.setdefault(normalize_name(str(level)), level)) != level:
                        values = frozendict(name=decode_names(name), first=other, second=level)
                        yield Note("similar_levels", values)

    def _evaluate(self, expression: str) -> pd.Series | pd.DataFrame | ContrastedFactor:
        """Return the value of `expression` on all rows."""
        inputs = {use[0]: self._columns[use] for use in _find_uses(expression)}
        if not (expression.isidentifier() or find_factor_column(expression)):
            inputs = {
                k: v.astype(object) if v.attrs.get("is_text") else v for k, v in inputs.items()
            }
        evaluator = Evaluator(self._time_unit)
        try:
            result = evaluator.evaluate(expression, inputs)
            if not isinstance(result, ContrastedFactor):
                result = evaluator.convert_time(_convert_result(result, len(self._all_rows)))
        except Exception as error:  # the user's expression may raise anything
            raise _create_evaluation_error(expression, error) from None
        for name, column in inputs.items() if evaluator.has_converted_time else ():
            if dates.is_temporal(column):
                quoted = quote_name(decode_names(name))
                self.time_units[quoted] = dates.format_time_unit(column, self._time_unit)
        return result

    def _find_missing(self, expression: str) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (name, mask) for each column or expression that leaves `expression` missing."""
        result = self._results[expression]
        result = result.column if isinstance(result, ContrastedFactor) else result
        is_missing = result.isna().to_numpy()
        is_missing = is_missing.any(axis=1) if is_missing.ndim == 2 else is_missing
        is_unexplained = is_missing
        for use in _find_uses(expression):
            mask = is_missing & self._columns[use].isna().to_numpy()
            is_unexplained = is_unexplained & ~mask
            yield decode_names(use[0]), mask
        # A domain error, such as log(-1), is not dropped: the design refuses it by row.
        if is_unexplained.any() and not is_elementwise(expression):
            yield decode_names(expression), is_unexplained


def find_factor_column(expression: str) -> str | None:
    """Return g if `expression` is C(g), factor(g, ...) or the like, and otherwise None."""
    match = re.match(r"(\w+)\((\w+)(?:\)$|,)", expression)
    return match[2] if match and decode_names(match[1]) in FACTOR_FUNCTIONS else None


def _find_uses(expression: str) -> list[tuple[str, bool]]:
    """Return (name, as_labels) for each column of `expression`. Those in C() are labels."""
    factor_column = find_factor_column(expression)
    return [(name, name == factor_column) for name in find_variable_names(expression)]


def _create_evaluation_error(expression: str, error: Exception) -> InputError:
    problem = str(error).partition("\n")[0] or type(error).__name__
    return InputError(decode_names(f"cannot evaluate {expression}: {problem}"))


def _read_column(columns: Columns, name: str, as_labels: bool) -> pd.Series:
    """Return the column `name` in its formula type, indexed by position."""
    column = (columns.levels if as_labels else columns.get)(decode_names(name))
    try:
        converted = pd.Series(create_levels(column)) if as_labels else _convert_column(column)
    except InputError as error:
        raise InputError(f"column {column.name!r}: {error}") from None
    return converted.reset_index(drop=True)


def _convert_column(column: pd.Series) -> pd.Series:
    """Return `column` as numbers, logical values, dates, durations or labels."""
    inferred_type = pd.api.types.infer_dtype(column, skipna=True)
    if inferred_type == "boolean":
        return column.astype("boolean")
    if inferred_type == "categorical":
        return pd.Series(create_levels(column))
    if inferred_type == "string":
        levels, max_count = create_levels(column), max(MAX_NUMERIC_LABELS, len(column) / 3)
        try:
            if (parsed := dates.parse_temporal_labels(levels, column.index)) is not None:
                return parsed
        except InputError as error:
            name = quote_name(str(column.name))
            raise InputError(f"{error} For a factor, write C({name}).") from None
        labels = levels.categories
        if (
            len(labels) <= max_count
            or pd.to_numeric(labels, errors="coerce").notna().sum() <= max_count
        ):
            text = pd.Series(levels)
            text.attrs["is_text"] = True  # R's character, which as.numeric() parses
            return text
    if (temporal := dates.convert_temporal_objects(column, inferred_type)) is not None:
        return temporal
    return as_numbers(column) if (integers := as_integers(column)) is None else integers


def _convert_result(result: Any, row_count: int) -> pd.Series | pd.DataFrame:
    """Return `result` as one column, or as a frame of columns, with `row_count` rows."""
    if isinstance(result, dict) or np.ndim(result) == 2:
        result = result if isinstance(result, pd.DataFrame) else convert_to_frame(result)
    elif np.ndim(result) == 1:
        result = pd.Series(getattr(result, "__wrapped__", result))
    if np.shape(result)[:1] != (row_count,) or np.ndim(result) > 2:
        raise ValueError(f"it has the shape {np.shape(result)}, for {row_count} rows.")
    return result


def _create_variable(result: Any, row_mask: np.ndarray) -> Variable:
    """Return the rows of `result` in `row_mask`, without the levels that no longer occur."""
    if isinstance(result, pd.DataFrame):
        return Variable({name: x.to_numpy(float)[row_mask] for name, x in result.items()})
    is_contrasted = isinstance(result, ContrastedFactor)
    column, contrasts, options = result if is_contrasted else (result, None, {})
    column = column if row_mask.all() else column[row_mask]
    if column.dtype.kind == "f":
        return Variable(column.to_numpy(float, na_value=np.nan))
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type == "boolean":  # as in R, a factor that always has both levels
        levels = pd.Categorical.from_codes(column.to_numpy(np.int8), [0, 1])
    elif inferred_type in ("string", "categorical"):
        levels = create_levels(column)
    else:
        numbers, origin = subtract_origin(column)
        return Variable(numbers.to_numpy(), origin=origin)
    values = TRANSFORMS["C"](pd.Series(levels), contrasts, levels=levels.categories, **options)
    return Variable(values, levels, is_logical=inferred_type == "boolean")
