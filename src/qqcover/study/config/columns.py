"""Convert user tables to a design's terms, or to a column of values to sample from."""

from typing import Any, NamedTuple

from qqcover.errors import InputError
from qqcover.study.config.specs import ColumnSpec
lazy from qqcover.data.designs import convert_table_to_terms
lazy from qqcover.data.values import as_numbers


class DesignTable(NamedTuple):
    """The terms of a table, and the dummy terms and the labels of each of its factors."""

    columns: tuple[tuple[str, ColumnSpec], ...] = ()
    factors: tuple[tuple[str, tuple[str, ...]], ...] = ()
    levels: tuple[tuple[str, tuple[str, ...]], ...] = ()


def create_design_table(table: Any, resample: bool = False) -> DesignTable:
    """Return the terms of the DataFrame `table`, from only its complete rows if `resample`."""
    if table.columns.empty:
        return DesignTable()
    if resample:
        table = table.dropna()
        if constant := [name for name in table.columns if table[name].nunique() < 2]:
            raise InputError(
                f"{constant[0]!r} does not vary in the {len(table):,} rows with no missing value. "
                "List the `columns` to use."
            )
    columns = tuple(
        (term, ColumnSpec(x.tolist())) for term, x in convert_table_to_terms(table).items()
    )
    coded = {str(name): tuple(convert_table_to_terms(table[[name]])) for name in table.columns}
    factors = tuple((name, terms) for name, terms in coded.items() if terms not in ((name,), ()))
    levels = []
    for name, terms in factors:
        labels = [term.removeprefix(f"{name}_") for term in terms]
        reference = next(str(label) for label in table[name].unique() if str(label) not in labels)
        levels.append((name, (reference, *labels)))
    return DesignTable(columns, factors, tuple(levels))


def create_column_spec(table: Any) -> ColumnSpec:
    """Return the non-missing values of the single column of `table`."""
    name, *other_names = table.columns
    if other_names:
        raise InputError(f"say which `column`: {', '.join(table.columns)}.")
    values = as_numbers(table[name]).dropna()
    if values.nunique() < 2 or not values.abs().max() < 1e300:
        raise InputError(f"the column {name!r} must hold finite numbers that are not all the same.")
    return ColumnSpec(values.astype(float).tolist())
