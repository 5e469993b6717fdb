"""Create a table from a grid of cells."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from qqcover.errors import InputError
from qqcover.io.area import Area
from qqcover.io.grid import Grid, Integers, match_cells
from qqcover.io.header import find_header, locate_names
from qqcover.io.hints import Proposal, ReadError, cite_option
from qqcover.io.limits import HEAD_ROW_COUNT, validate_size
from qqcover.io.names import normalize_name, quote_text
from qqcover.io.numerals import NumberFormat, find_decimal_marks
from qqcover.io.region import TableRegion
from qqcover.io.table import BLOCK, FileTable


def create_table(
    grid: Grid, names: Sequence[str], number_format: NumberFormat, options: Mapping[str, Any]
) -> FileTable:
    """Return the table in `grid` that has `names`. `options` are those of `read_table`."""
    header_row = options.get("header_row")
    all_rows = bool(options.get("all_rows"))
    widths = grid.compute_widths()
    if not widths.any():
        raise InputError("the table is empty.")
    validate_size(int(widths.max()) * len(widths), "cells")
    if options.get("transpose"):
        grid = grid.transpose(int(widths.max()))
        widths = grid.compute_widths()
    validate_size(int(widths.max()), "columns")
    # Blocks such as B2:D9 are addressed directly, so the rest of the sheet is not interpreted.
    is_block = [BLOCK.fullmatch(n) and not locate_names(grid, [n])[0].size for n in names]
    if has_only_blocks := any(is_block) and all(is_block):
        header_row = 0
    if header_row and not (0 < header_row <= len(widths) and widths[header_row - 1]):
        raise ReadError(cite_option("header_row", header_row), " is an empty or absent row.")
    header = find_header(grid, names, number_format) if header_row is None else header_row - 1
    rows = np.flatnonzero(widths[header + 1 :]) + header + 1
    if not len(rows):
        raise InputError(f"there are no data below the header in {grid.format_row(header)}.")
    if number_format.separator and not grid.is_transposed and not has_only_blocks:
        _validate_alignment(grid, header if header >= 0 else rows[0], rows, number_format.separator)

    region = TableRegion(grid, header, rows, [], [], number_format, all_rows)
    columns = [
        j
        for j in range(max(int(widths[rows].max()), max(region.names, default=0) + 1))
        if j in region.names or not match_cells(grid.get_cells(j, rows).text, "").all()
    ]
    if len(columns) == 1:  # in a single column, an empty row is a missing value
        rows = np.arange(rows[0], rows[-1] + 1)
    head = [grid.get_cells(j, rows[:HEAD_ROW_COUNT]) for j in columns]
    text = pa.concat_arrays([cells.text.filter(~cells.is_stored_number) for cells in head])
    number_format = number_format._replace(observed_marks=find_decimal_marks(text))
    spans = region.group_columns(columns)
    column_names = [region.names.get(span[0], f"column {span[0] + 1}") for span in spans]
    requested = set(map(normalize_name, names))
    requested_spans = [
        span for j, span in enumerate(spans) if normalize_name(column_names[j]) in requested
    ]
    # R and pandas write row names as distinct integers under an empty name.
    ids = head[0].text.to_pylist()
    has_row_names = header >= 0 and columns[0] not in region.names
    has_row_names &= len(set(ids)) == len(ids) and all(map(str.isdigit, ids))
    region = TableRegion(grid, header, rows, columns, requested_spans, number_format, all_rows)
    get_cells = partial(grid.get_cells, rows=rows)
    return FileTable(column_names, spans, rows, get_cells, number_format, has_row_names, region)


def _validate_alignment(grid: Grid, first: int, rows: Integers, separator: str) -> None:
    """Raise if one of `rows` has a separator too many or too few, compared with row `first`."""
    widths = grid.compute_widths()
    lengths = np.diff(grid.offsets)
    # Groups of unequal length end in short rows. With spaces, the group that ended is unknown.
    required = np.maximum.accumulate(widths[rows][::-1])[::-1].clip(max=widths[first])
    is_short = lengths[rows] < (widths[first] if separator == " " else required)
    if (invalid := rows[is_short | (widths[rows] > lengths[first])]).size:
        row = invalid[0]
        gaps = np.flatnonzero(widths[rows[0] : row] == 0) + rows[0]
        area = Area(first, 0, (gaps[0] if len(gaps) else row) - 1, widths[first] - 1)
        scope = Area(rows[0], 0, rows[-1], int(widths.max()))
        proposal = Proposal("if the table ends above it", areas=[area], scope=[scope])
        raise ReadError(
            f"row {row + 1} has {lengths[row]} cell(s) where row {first + 1} has {lengths[first]}: "
            f"{quote_text(separator.join(grid.get_row(row)))}. Check for a missing or extra "
            f"{separator!r}, or specify ",
            *(cite_option("separator"), " or ", cite_option("header_row"), "."),
            proposals=[proposal] if row > rows[0] else [],
        )
