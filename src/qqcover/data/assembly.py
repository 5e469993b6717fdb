"""Assembly of a `Dataset` from converted columns: its usable rows, and a full-rank design."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qqcover.catalogue.models import INTERCEPT
from qqcover.data.positions import (
    convert_cluster,
    convert_time,
    create_grouping_factor,
    split_coordinates,
)
from qqcover.data.values import Columns, align_rows, as_numbers, has_labels
from qqcover.dataset import (
    Dataset,
    DatasetMetadata,
    Design,
    GroupingFactor,
    ParameterTerms,
    RandomTerm,
)
from qqcover.errors import InputError
from qqcover.notes import Note
from qqcover.numerics.kernel import Array, Integers

MAX_ROWS, MAX_TERMS, MAX_DESIGN_VALUES = 10_000_000, 1000, 100_000_000
MIN_ROWS = 3


def _drop_zero_weights(dataset: Dataset) -> Dataset:
    _require_nonnegative(dataset, "weights")
    return dataset.drop_rows(dataset.design.weights == 0, "zero weight")


def _drop_zero_trials(dataset: Dataset) -> Dataset:
    _require_nonnegative(dataset, "trials")
    return dataset.drop_rows((dataset.design.trials == 0) & (dataset.response[0] == 0), "no trials")


def _require_several_clusters(dataset: Dataset) -> Dataset:
    if dataset.design.cluster and len(dataset.design.cluster.labels) < 2:
        raise InputError("cluster has only one value. Give a column with several groups.")
    return dataset


def _require_binary_events(dataset: Dataset) -> Dataset:
    event = dataset.design.event
    assert event is not None
    if (is_invalid := (event != 0) & (event != 1)).any():
        index = int(is_invalid.argmax())
        hint = " For the coding 1 and 2, subtract 1." if np.isin(event, (1, 2)).all() else ""
        raise InputError(
            "event must be 1 where the response was observed and 0 where it is censored, but "
            f"{dataset.format_row(index)} has {event[index]:g}.{hint}"
        )
    return dataset


class RowColumn(NamedTuple):
    """An argument that has a value for each row, and fills the `Design` field of the same name.

    Attributes
    ----------
    convert : callable
        Maps the user's values to a Series or DataFrame with NaN for a missing value.
    create_field : callable
        Maps the converted values, in the order of the dataset's rows, to the field's value.
    filter_rows : callable
        Validates the field of a dataset, and returns the dataset without uninformative rows.
    is_categorical : bool
        Whether a file's column is read as labels.
    split_source : callable or None
        For an argument that has several columns, maps the user's value to a list of them.
    """

    convert: Callable[[Any], Any] = as_numbers
    create_field: Callable[[Any], Any] = lambda values: np.array(values, float)
    filter_rows: Callable[[Dataset], Dataset] = lambda dataset: dataset
    is_categorical: bool = False
    split_source: Callable[[Any], list[Any]] | None = None


ROW_COLUMNS = frozendict(
    weights=RowColumn(filter_rows=_drop_zero_weights),
    offset=RowColumn(),
    trials=RowColumn(filter_rows=_drop_zero_trials),
    event=RowColumn(filter_rows=_require_binary_events),
    time=RowColumn(convert_time),
    cluster=RowColumn(
        convert_cluster, create_grouping_factor, _require_several_clusters, is_categorical=True
    ),
    coordinates=RowColumn(
        create_field=lambda values: np.array(values.to_numpy(float).T, order="C"),
        split_source=split_coordinates,
    ),
)
# These locate the rows, and do not enter the distribution of a single row.
DEPENDENCE_COLUMNS = "time", "cluster", "coordinates"


def read_row_column(
    name: str, source: Any, rows: pd.Index, is_labelled: bool, table: Columns | None = None
) -> Any:
    """Return the argument `name` of `ROW_COLUMNS` as a Series or DataFrame, in the order of `rows`.

    `source` is the name of a column of `table`, a scalar, or one value for each row.
    """
    split_source = ROW_COLUMNS[name].split_source
    if split_source is None:
        return _read_column(name, source, rows, is_labelled, table)
    parts = [_read_column(name, part, rows, is_labelled, table) for part in split_source(source)]
    frame = pd.DataFrame(np.column_stack(parts), parts[0].index)
    return frame.set_axis([part.name for part in parts], axis=1)


def _read_column(
    name: str, source: Any, rows: pd.Index, is_labelled: bool, table: Columns | None
) -> pd.Series:
    """Return one column of the argument `name`, with the parameters of `read_row_column`."""
    definition = ROW_COLUMNS[name]
    if isinstance(source, str) and source in rows.names and not (table and source in table.names):
        source = rows.get_level_values(source)
    elif name in DEPENDENCE_COLUMNS and np.isscalar(source) and not isinstance(source, str):
        raise InputError(f"{name} takes a column's name or a value for each row, not {source!r}.")
    if isinstance(source, str):
        if table is None:
            raise InputError(
                f"{name}={source!r} names a column, which needs a table and a formula."
            )
        source = table.levels(source) if definition.is_categorical else table.get(source)
    try:
        values = definition.convert(np.full(len(rows), source) if np.isscalar(source) else source)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return align_rows(name, values, rows, is_labelled and has_labels(source))


def get_row_column_names(row_columns: Mapping[str, Any]) -> list[str]:
    """Return the names of the table's columns in `row_columns`, given by name or as a Series."""
    sources = []
    for name, source in row_columns.items():
        split_source = ROW_COLUMNS[name].split_source
        sources += split_source(source) if split_source else [source]
    return [
        source if isinstance(source, str) else str(source.name)
        for source in sources
        if isinstance(source, str | pd.Series)
    ]


def assemble_dataset(
    response: Array,
    metadata: DatasetMetadata,
    terms: pd.DataFrame | None = None,
    row_columns: Mapping[str, Any] = frozendict(),
    predictors: Mapping[str, Array] = frozendict(),
    factors: Mapping[str, pd.Categorical] = frozendict(),
    random_terms: tuple[RandomTerm, ...] = (),
    row_index: Integers | None = None,
    parameter_terms: Mapping[str, pd.DataFrame] = frozendict(),
) -> Dataset:
    """Return the dataset of `response`, (n,), without unusable rows and collinear terms.

    `terms` has shape (n, k), and is None for a sample. `row_columns` holds converted values by
    their keys in `ROW_COLUMNS`. `row_index` gives the input positions, if rows were dropped before.
    `parameter_terms` holds a matrix like `terms` for each other parameter that has a formula.
    """
    n = len(response)
    if n > MAX_ROWS:
        raise InputError(f"at most {MAX_ROWS:,} rows can be checked.")
    design = Design.from_sample_size(n)
    if terms is not None:
        design = Design.from_terms(_convert_matrix(terms))
    design = replace(
        design,
        predictors={name: np.array(values)[None] for name, values in predictors.items()},
        factors={
            name: GroupingFactor(levels.codes.astype(np.int64), tuple(map(str, levels.categories)))
            for name, levels in factors.items()
        },
        random_terms=random_terms,
        parameter_terms={
            name: ParameterTerms(tuple(matrix.columns), _convert_matrix(matrix))
            for name, matrix in parameter_terms.items()
        },
        row_index=row_index,
        **{name: ROW_COLUMNS[name].create_field(values) for name, values in row_columns.items()},
    )
    metadata = replace(
        metadata,
        term_names=() if terms is None else tuple(terms.columns),
        is_sample=terms is None,
        row_columns=tuple(row_columns),
    )
    dataset = Dataset(design, np.array(response, float)[None], metadata=metadata)
    dataset = _drop_unusable_rows(dataset, row_columns)
    _validate_magnitude("the values", dataset.response)
    for name, values in zip(metadata.term_names, dataset.design.terms[0], strict=True):
        _validate_magnitude(f"the values of {name!r}", values)
    dataset = dataset.drop_redundant_columns()
    names = tuple(x for x in metadata.term_names if x not in dataset.metadata.term_names)
    for parameter, matrix in parameter_terms.items():
        kept_names = dataset.design.parameter_terms[parameter].names
        if not kept_names:
            raise InputError(f"every term of `{parameter}` is 0. Add an intercept.")
        names += tuple(f"{x} in {parameter}" for x in matrix.columns if x not in kept_names)
    if names:
        return dataset.with_notes(Note("collinear_terms", frozendict(names=names)))
    return dataset


def convert_to_regression(dataset: Dataset) -> Dataset:
    """Return a sample as a regression on an intercept. A regression is unchanged."""
    if not dataset.metadata.is_sample:
        return dataset
    design = dataset.design
    # Kernels need contiguous arrays, where a sample's design broadcasts its constants.
    design = replace(
        design,
        terms=np.ones((1, 1, design.n)),
        offset=np.array(design.offset),
        weights=np.array(design.weights),
        trials=np.array(design.trials),
    )
    metadata = replace(dataset.metadata, term_names=(INTERCEPT,), is_sample=False)
    return replace(dataset, design=design, metadata=metadata)


def create_precision_error(subject: str) -> InputError:
    """Return the error for integers whose origin was subtracted, where that changes the model."""
    return InputError(
        f"{subject} differ only in digits that floats cannot hold. Subtract a constant."
    )


def validate_design_size(row_count: int, term_count: int) -> None:
    """Raise InputError if a design matrix of `row_count` by `term_count` is too large."""
    if term_count > MAX_TERMS or row_count * term_count > MAX_DESIGN_VALUES:
        raise InputError(
            f"the model has {term_count:,} coefficients for {row_count:,} rows. The limits are "
            f"{MAX_TERMS:,} coefficients, and {MAX_DESIGN_VALUES:,} coefficients times rows."
        )


def _convert_matrix(matrix: pd.DataFrame) -> Array:
    """Return `matrix`, (n, k), as an array of shape (1, k, n)."""
    return np.array(matrix.to_numpy(float).T[None], order="C")


def _drop_unusable_rows(dataset: Dataset, row_columns: Mapping[str, Any]) -> Dataset:
    """Return `dataset` without the rows that lack a value or carry no information."""
    initial_positions = dataset.design.input_positions
    is_missing = np.isnan(dataset.response[0])
    if is_missing.size and is_missing.all():
        name = dataset.metadata.response_name or "the sample"
        raise InputError(f"{name} is empty: every value is missing.")
    dataset = dataset.drop_rows(is_missing, "missing value")
    for name, values in row_columns.items():
        missing_positions = initial_positions[pd.DataFrame(values).isna().any(axis=1).to_numpy()]
        is_missing = np.isin(dataset.design.input_positions, missing_positions)
        if is_missing.size and is_missing.all():
            raise InputError(f"the column of {name} is empty: every value is missing.")
        dataset = ROW_COLUMNS[name].filter_rows(dataset.drop_rows(is_missing, f"missing {name}"))
    if dataset.design.n < MIN_ROWS:
        raise InputError(
            f"too few values: {dataset.design.n}, where a Q-Q plot needs at least {MIN_ROWS}."
        )
    return dataset


def _require_nonnegative(dataset: Dataset, name: str) -> None:
    if (is_negative := getattr(dataset.design, name) < 0).any():
        raise InputError(f"{dataset.format_row(int(is_negative.argmax()))} has negative {name}.")


def _validate_magnitude(subject: str, values: Array) -> None:
    """Raise InputError if the squares of `values` could overflow or underflow."""
    if (magnitude := np.abs(values).max()) and not 1e-140 < magnitude < 1e140:
        raise InputError(
            f"{subject} reach {magnitude:.3g}. Rescale them to between 1e-140 and 1e140."
        )
