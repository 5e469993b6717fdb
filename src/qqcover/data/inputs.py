"""Conversion of any input of `check` to a `Dataset`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qqcover.data.assembly import (
    DEPENDENCE_COLUMNS,
    assemble_dataset,
    read_row_column,
    validate_design_size,
)
from qqcover.data.from_statsmodels import convert_fit, get_parameter_formulas, is_statsmodels
from qqcover.data.values import (
    as_column,
    as_columns,
    as_numbers,
    create_categorical,
    has_labels,
    is_table,
    subtract_origin,
)
from qqcover.dataset import Dataset, DatasetMetadata
from qqcover.errors import InputError
from qqcover.notes import Note
lazy from qqcover.data.designs import evaluate_formula


def create_dataset(
    data: Any,
    formula: str | None = None,
    row_columns: Mapping[str, Any] = frozendict(),
    family: str = "gaussian",
    parameter_formulas: Mapping[str, str] = frozendict(),
) -> Dataset:
    """Return the usable rows of `data` as a dataset with a full-rank design.

    Parameters
    ----------
    data : array-like, dict of samples, table, file columns or statsmodels result
    formula : str, optional
    row_columns : mapping
        The arguments of `ROW_COLUMNS`, such as weights, as names of columns or as values.
    family : str
        A key of `MODELS`. It determines how a formula's response is read.
    parameter_formulas : mapping
        As in `Options`. Without a `formula`, they may name `group`, the key of a dict of samples.
    """
    if row_columns.get("cluster") is False:
        others = {name: source for name, source in row_columns.items() if name != "cluster"}
        dataset = create_dataset(data, formula, others, family, parameter_formulas)
        if any(note.kind == "declared_dependence" for note in dataset.metadata.notes):
            raise InputError("cluster=False contradicts the cov_type of this fit.")
        return dataset.with_notes(Note("declared_independent"))
    if is_statsmodels(data):
        if formula or row_columns.keys() - DEPENDENCE_COLUMNS:
            raise InputError("a fitted result brings its own formula, weights, offset and trials.")
        dataset = convert_fit(data, row_columns)
        if parameter_formulas and parameter_formulas != get_parameter_formulas(data.model):
            raise InputError(
                "a fitted result brings its own dispersion and zero inflation. To change them, "
                "pass the table and a formula."
            )
        return dataset
    if formula is not None:
        return evaluate_formula(as_columns(data), formula, row_columns, family, parameter_formulas)
    if parameter_formulas:
        return _add_parameter_terms(create_dataset(data, None, row_columns), parameter_formulas)
    if isinstance(data, Mapping) and not is_table(data):
        if row_columns:
            raise InputError(
                f"groups side by side take no {next(iter(row_columns))}; use a formula."
            )
        return _convert_samples(data)
    return _convert_sample(data, row_columns)


def extract_sample(data: Any) -> tuple[pd.Series, bool]:
    """Return the only column of `data`, and whether its rows have labels."""
    if not is_table(data):
        return as_column(data), has_labels(data)
    columns = as_columns(data)
    if len(columns.names) != 1:
        raise InputError("pass one column of the table, or a formula such as 'y ~ x + group'.")
    return columns.get(columns.names[0]), columns.is_labelled


def extract_samples(columns: Mapping[Any, Any]) -> dict[str, pd.Series]:
    """Return each of `columns` by its name as text, without its trailing missing values."""
    samples = {}
    for name, values in columns.items():
        try:
            column = as_column(values)
            present_indices = np.flatnonzero(as_numbers(column).notna())
        except InputError as error:
            raise InputError(f"{name!r}: {error}") from None
        samples[str(name)] = column.iloc[: present_indices.max(initial=-1) + 1].rename(str(name))
    if not 0 < len(samples) == len(columns):
        raise InputError("give one or more groups, with names that differ as text.")
    return samples


def _convert_sample(data: Any, row_columns: Mapping[str, Any]) -> Dataset:
    column, is_labelled = extract_sample(data)
    y, origin = subtract_origin(column)
    metadata = DatasetMetadata(
        response_name=None if y.name is None else str(y.name),
        row_labels=y.index,
        origin=origin,
        notes=_create_origin_notes({"the values": origin}),
    )
    values = {
        name: read_row_column(name, source, y.index, is_labelled)
        for name, source in row_columns.items()
    }
    return assemble_dataset(y.to_numpy(), metadata, row_columns=values)


def _convert_samples(columns: Mapping[Any, Any]) -> Dataset:
    """Return the concatenation of `columns`, with one indicator term for each sample."""
    samples, origins = {}, {}
    for name, column in extract_samples(columns).items():
        if column.empty:
            raise InputError(f"{name!r} has no values.")
        samples[name], origins[name] = subtract_origin(column)
    y, names = pd.concat(samples.values()), list(samples)
    validate_design_size(len(y), len(names))
    codes = np.repeat(np.arange(len(names)), [len(sample) for sample in samples.values()])
    metadata = DatasetMetadata(
        row_labels=y.index,
        sample_names=np.array(names, object)[codes],
        origin=max(origins.values(), key=abs),
        notes=_create_origin_notes(origins),
    )
    terms = pd.DataFrame(codes[:, None] == np.arange(len(names)), columns=names)
    return assemble_dataset(
        y.to_numpy(), metadata, terms, factors={"group": create_categorical(codes, names)}
    )


def _add_parameter_terms(dataset: Dataset, formulas: Mapping[str, str]) -> Dataset:
    """Return `dataset`, of one or more samples, with `formulas` evaluated on its factors."""
    table = {
        name: create_categorical(x.codes, x.labels) for name, x in dataset.design.factors.items()
    }
    columns = as_columns(pd.DataFrame(table | {"response": dataset.response[0]}))
    terms = evaluate_formula(
        columns, "response ~ 1", {}, "gaussian", formulas
    ).design.parameter_terms
    return replace(dataset, design=replace(dataset.design, parameter_terms=terms))


def _create_origin_notes(origins: Mapping[str, int]) -> tuple[Note, ...]:
    return tuple(
        Note("origin_subtracted", frozendict(name=name, origin=origin))
        for name, origin in origins.items()
        if origin
    )
