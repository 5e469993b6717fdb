"""The arguments of a call of `check`, which can be modified, converted and formatted as Python."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from qqcover.catalogue.models import INTERCEPT
from qqcover.catalogue.references import NamedReference
from qqcover.checks.advice.transforms import TRANSFORMS
from qqcover.data.aliases import decode_names, format_factor, quote_name
from qqcover.data.assembly import convert_to_regression, get_row_column_names
from qqcover.data.exclusion import drop_excluded_rows
from qqcover.data.expressions import find_variable_names
from qqcover.data.formulas import Formula, parse_formula
from qqcover.data.inputs import create_dataset, extract_sample, extract_samples
from qqcover.data.values import as_columns, as_numbers, is_table
from qqcover.dataset import Dataset, GroupingFactor
from qqcover.errors import InputError
from qqcover.io.names import normalize_name
from qqcover.numerics.rank import find_independent_terms
from qqcover.options import Options

CALL_FIELDS = "formula", "transform", "exclude_rows"


@dataclass(frozen=True, eq=False)
class CheckCall:
    """The user's input to `check`, including the columns that the formula does not use.

    Attributes
    ----------
    data, formula, row_columns
        As for `create_dataset`.
    options : Options
    transform : str or None
        The key of `TRANSFORMS` that is applied to samples. A formula contains its own.
    data_expression : str
        The Python expression for `data`.
    exclude_rows : sequence
        The labels of the rows to leave out.
    """

    data: Any
    formula: str | None
    row_columns: Mapping[str, Any]
    options: Options
    transform: str | None = None
    data_expression: str = "data"
    exclude_rows: Sequence[Hashable] = ()

    def apply_changes(self, changes: Mapping[str, Any]) -> CheckCall:
        """Return the call with `changes` to `CALL_FIELDS`, time and options. None resets one."""
        call_changes = {name: changes[name] for name in CALL_FIELDS if name in changes}
        if "time" in changes:
            call_changes["row_columns"] = {**self.row_columns, "time": changes["time"]}
        option_changes = {
            name: getattr(Options, name) if value is None else value
            for name, value in changes.items()
            if hasattr(Options, name)
        }
        return replace(self, options=replace(self.options, **option_changes), **call_changes)

    def create_dataset(self) -> Dataset:
        """Return the dataset that this call checks."""
        data = self.data
        if self.transform:
            apply = TRANSFORMS[self.transform].apply
            if self._has_samples:
                data = {name: apply(as_numbers(y)) for name, y in extract_samples(data).items()}
            else:
                y, is_labelled = extract_sample(data)
                data = apply(as_numbers(y) if is_labelled else as_numbers(y).to_numpy())
        dataset = create_dataset(
            data,
            self.formula,
            self.row_columns,
            self.options.family,
            self.options.parameter_formulas,
        )
        return drop_excluded_rows(dataset, self.exclude_rows)

    def format_python(self) -> str:
        """Return the call as Python, with variables such as `data` for the user's values."""
        arguments = [self._format_data()]
        if self.formula:
            arguments.append(repr(self.formula))
        for name, value in self.row_columns.items():
            parts = value if isinstance(value, list | tuple) and len(value) == 2 else [value]
            is_literal = all(isinstance(part, str | bool) for part in parts)
            arguments.append(f"{name}={repr(value) if is_literal else name}")
        if self.exclude_rows:
            labels = [row if isinstance(row, int) else str(row) for row in self.exclude_rows]
            arguments.append(f"exclude_rows={labels!r}")
        defaults = Options()
        for name in (field.name for field in fields(Options)):
            if (value := getattr(self.options, name)) != getattr(defaults, name):
                text = _format_reference(value) if name == "reference" else repr(value)
                arguments.append(f"{name}={text}")
        return f"qqcover.check({', '.join(arguments)})"

    def select_effective_changes(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return `changes` without those that leave an option as it is."""
        options = self.apply_changes(changes).options
        return {
            name: value
            for name, value in changes.items()
            if not hasattr(Options, name) or getattr(options, name) != getattr(self.options, name)
        }

    def format_variables(self, dataset: Dataset) -> dict[str, str]:
        """Return the formula's factor for each predictor and factor of `dataset`, by its name."""
        if not self.formula:
            return {}
        names = dataset.design.predictors.keys() | dataset.design.factors.keys()
        variables: dict[str, str] = {}
        for factor in (factor for term in self._parse_formula().terms for factor in term):
            columns = [*map(decode_names, find_variable_names(factor))]
            if (name := decode_names(factor)) in names:
                variables[name] = format_factor(factor)
            elif len(columns) == 1 and columns[0] in names:  # a spline, or C(column)
                variables.setdefault(columns[0], format_factor(factor))
        return variables

    def get_unused_columns(self) -> list[str]:
        """Return the names of the table's columns that the call does not use."""
        if not self.formula:
            return []
        formula = self._parse_formula()
        expressions = [*formula.expressions, *formula.groupings]
        names = [decode_names(name) for text in expressions for name in find_variable_names(text)]
        used_names = set(map(normalize_name, names + get_row_column_names(self.row_columns)))
        return [x for x in as_columns(self.data).names if normalize_name(x) not in used_names]

    @property
    def _has_samples(self) -> bool:
        return not self.formula and isinstance(self.data, Mapping) and not is_table(self.data)

    def _parse_formula(self) -> Formula:
        assert self.formula
        return parse_formula(
            self.formula, as_columns(self.data).names, get_row_column_names(self.row_columns)
        )

    def _format_data(self) -> str:
        if not self.transform:
            return self.data_expression
        template = TRANSFORMS[self.transform].python_template
        if self._has_samples:
            values = template.format(_format_array("y", list(self.data.values())))
            return f"{{name: {values} for name, y in {self.data_expression}.items()}}"
        return template.format(_format_array(self.data_expression, [self.data]))


def create_call_from_fit(result: Any, dataset: Dataset, options: Options) -> CheckCall:
    """Return a call for a statsmodels `result`, with its formula if that reproduces `dataset`."""
    formula = getattr(result.model, "formula", None)
    table = getattr(result.model.data, "frame", None)
    has_other_parts = dataset.metadata.row_columns or dataset.design.random_terms
    if isinstance(formula, str) and table is not None and not has_other_parts:
        call = CheckCall(table, formula, {}, options, data_expression="data.model.data.frame")
        with suppress(InputError):
            if _is_same_regression(call.create_dataset(), dataset):
                return call
    return CheckCall(*create_model_frame(dataset), options, data_expression="result.model_frame()")


def create_model_frame(dataset: Dataset) -> tuple[pd.DataFrame, str, dict[str, Any]]:
    """Return the table, the formula and the row columns' names that reproduce `dataset`."""
    dataset = convert_to_regression(dataset)
    design, metadata = dataset.design, dataset.metadata
    columns: dict[str, Any] = {}

    def add_column(name: object, values: np.ndarray) -> str:
        unique_name = str(name).replace("`", "'")
        while unique_name.casefold() in map(str.casefold, columns) or unique_name == INTERCEPT:
            unique_name += "_"
        columns[unique_name] = values
        return unique_name

    def add_term(name: object, values: np.ndarray) -> str:
        return "1" if (values == 1).all() else quote_name(add_column(name, values))

    def add_terms(names: Iterable[str], matrix: np.ndarray) -> str:
        terms = list(map(add_term, names, matrix, strict=True))
        slopes = [term for term in terms if term != "1"]
        return " + ".join(slopes if "1" in terms else ["0", *slopes]) or "1"

    response = add_term(metadata.response_name, dataset.response[0])
    formula = f"{response} ~ {add_terms(metadata.term_names, design.terms[0])}"
    for term in design.random_terms:
        effects = add_terms(term.names, term.values[0])
        formula += f" + ({effects} | `{add_column(term.name, np.array(term.labels)[term.codes])}`)"
    row_columns: dict[str, Any] = {}
    for name in metadata.row_columns:
        values = getattr(design, name)
        if isinstance(values, GroupingFactor):
            values = np.array(values.labels)[values.codes]
        names = tuple(add_column(name, column) for column in np.atleast_2d(values))
        row_columns[name] = names if len(names) > 1 else names[0]
    return pd.DataFrame(columns, dataset.row_labels), formula, row_columns


def _is_same_regression(first: Dataset, second: Dataset) -> bool:
    """Return whether two datasets have equal responses, and terms that span the same space."""
    if first.design.k != second.design.k or not np.array_equal(first.response, second.response):
        return False
    terms = np.vstack([first.design.terms[0], second.design.terms[0]])
    return len(find_independent_terms(terms)) <= first.design.k


def _format_array(expression: str, samples: list[Any]) -> str:
    """Return `expression`, converted to an array unless NumPy's functions accept all `samples`."""
    if all(isinstance(y, np.ndarray | pd.Series) and y.dtype.kind in "fiu" for y in samples):
        return expression
    array = f"np.array({expression}, float)"
    return f"{array}.ravel()" if is_table(samples[0]) else array


def _format_reference(reference: Any) -> str:
    if not isinstance(reference, NamedReference):
        return "reference"
    parameters = ", ".join(f"{name}={value}" for name, value in reference.parameters.items())
    return repr(f"{reference.family}({parameters})" if parameters else reference.family)
