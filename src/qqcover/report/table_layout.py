"""Fitting a table of results to the terminal: pivoting it, and selecting its rows and columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qqcover.report.table import FormattedTable, ReportTable, format_count

MAX_LINE_WIDTH = 110
MAX_PIVOTED_SIZES = 8
COLUMN_GAP = 2


class FittedTable(NamedTuple):
    """A table's title and cells, and a line that says what was omitted, if anything was."""

    title: str
    cells: FormattedTable
    omission: str


def fit_table(table: ReportTable, max_rows: int) -> FittedTable:
    """Lay out `table` in MAX_LINE_WIDTH and `max_rows` rows, the line on omissions included.

    The first layout that holds every value is used. Otherwise it is the one that holds the most,
    with the rows of highest `severity` among those that it keeps.
    """
    if "term" in table.key_columns and table.frame["term"].nunique() == 1:
        keys = [key for key in table.key_columns if key != "term"]
        title = f"{table.title} [{table.frame['term'].iloc[0]}]"
        table = replace(table, title=title, key_columns=keys)
    candidates = []
    for layout in _list_layouts(table):
        row_count = layout.row_count
        is_abridged = row_count > max_rows
        shown = _select_rows(layout, max_rows - 1) if is_abridged else layout
        first, *others = split_columns(shown.format_cells())
        if not (is_abridged or others):
            return FittedTable(layout.title, first, "")
        omissions = []
        if is_abridged:
            worst = ", with the worst cases" if layout.severity is not None else ""
            omissions.append(f"{len(first.rows):,} of {row_count:,} rows are shown{worst}")
        if others:
            column_count = sum(len(part.headers) - part.key_count for part in others)
            omissions.append(f"{format_count(column_count, 'more column')} not shown")
        # A layout that omits columns could hide a worst case, so it is the last resort.
        rank = bool(others), row_count
        candidates.append((rank, FittedTable(layout.title, first, f"... {'; '.join(omissions)}.")))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def split_columns(cells: FormattedTable) -> list[FormattedTable]:
    """Split `cells` by columns into parts of at most MAX_LINE_WIDTH. Each repeats the keys."""
    headers, rows, key_count = cells
    widths = [COLUMN_GAP + max(map(len, column)) for column in zip(headers, *rows, strict=True)]
    parts: list[list[int]] = []
    for index in range(key_count, len(headers)):
        if not parts or sum(widths[i] for i in [*parts[-1], index]) > MAX_LINE_WIDTH + COLUMN_GAP:
            parts.append(list(range(key_count)))
        parts[-1].append(index)
    return [
        FormattedTable(
            [headers[i] for i in part],
            [[row[i] for i in part] for row in rows if any(row[i] for i in part[key_count:])],
            key_count,
        )
        for part in parts
    ]


def _list_layouts(table: ReportTable) -> Iterator[ReportTable]:
    """Yield the layouts of `table`, the most informative first.

    A pivoted table may instead have a column for each n, omit its standard errors, or have a
    single column of values.
    """
    if table.pivot_column is None or list(table.formatters) != ["{}"]:
        yield table
        return
    keys = [*table.key_columns, table.pivot_column]
    format_cell = table.formatters["{}"]
    variants = [table]
    if table.error_column:
        max_error = table.frame[table.error_column].max()
        title = f"{table.title} (errors up to {max_error:.2g})"
        formatters = {"{}": lambda row: format_cell(row).partition(" (")[0]}
        variants.append(replace(table, title=title, formatters=formatters))
    for variant in variants:
        yield variant
        if "n" in keys and "p" not in keys and 1 < table.frame["n"].nunique() <= MAX_PIVOTED_SIZES:
            yield replace(
                variant,
                key_columns=[key for key in keys if key != "n"],
                formatters={"n = {}": variant.formatters["{}"]},
                pivot_column="n",
            )
    yield replace(table, key_columns=keys, formatters={"value": format_cell}, pivot_column=None)


def _select_rows(table: ReportTable, row_count: int) -> ReportTable:
    """Keep `row_count` output rows of `table`: the most severe half, and others evenly spaced."""
    row_indices = table.index_rows()
    remaining = np.arange(row_indices.max() + 1)
    selected = remaining[:0]
    if table.severity is not None:
        severity = table.severity(table.frame).groupby(row_indices).max()
        selected = severity.nlargest(row_count // 2).index.to_numpy()
        remaining = np.setdiff1d(remaining, selected)
    positions = np.linspace(0, len(remaining) - 1, row_count - len(selected)).round().astype(int)
    return replace(table, frame=table.frame[row_indices.isin([*selected, *remaining[positions]])])
