"""The grid of text cells that every format is converted to, and ranges such as B3:E20."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qqcover.io.area import Area, format_column, parse_column
from qqcover.io.hints import ReadError, cite_option
from qqcover.io.limits import MAX_SIZES
from qqcover.io.names import quote_text

type Mask = NDArray[np.bool_]
type Integers = NDArray[np.int64]
type Floats = NDArray[np.float64]
TEXT_TYPE = pa.large_string()
ROW_TYPE = pa.large_list(TEXT_TYPE)
MERGED, UNCOMPUTED = "#MERGED!", "#UNCOMPUTED!"  # sentinels for cells without a definite value
CORNER = r"\$?([A-Z]{1,3})?\$?([1-9][0-9]{0,8})?"
MAX_AREA_COUNT = 100


def parse_range(text: str) -> list[Area]:
    """Parse comma-separated areas. B:E selects entire columns, and 3:20 entire rows."""
    areas = []
    for part in re.split("[,;]", "".join(text.split()).upper(), maxsplit=MAX_AREA_COUNT - 1):
        match = re.fullmatch(f"{CORNER}:{CORNER}", part)
        left, top, right, bottom = match.groups() if match else [None] * 4
        if not (left or top) or not (right or bottom):
            problem = f" must be two corners, such as B3:E20, not {quote_text(text)}."
            raise ReadError(cite_option("cell_range"), problem)
        rows = sorted([int(top or 1) - 1, int(bottom or MAX_SIZES["cells"]) - 1])
        columns = sorted([parse_column(left or "A"), parse_column(right or "ZZZ")])
        areas.append(Area(rows[0], columns[0], rows[1], columns[1]))
    return areas


def find_runs(indices: Iterable[int]) -> list[tuple[int, int]]:
    """Return the first and last index of each run of consecutive `indices`."""
    ordered = np.unique(np.fromiter(indices, int))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return [(int(run[0]), int(run[-1])) for run in runs if len(run)]


def match_cells(text: pa.Array, pattern: str) -> Mask:
    """Return which cells of `text` match `pattern` in full."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


class Cells(NamedTuple):
    """The cells of one column."""

    text: pa.Array  # stripped, and "" where empty
    is_stored_number: Mask  # if so, the text has a decimal point and no thousands separator
    has_schema: bool = False  # the file marks its missing values, so "NA" is a label
    categories: list[str] | None = None  # the levels of a categorical column, in order


@dataclass(frozen=True)
class Grid:
    """Concatenated rows of any lengths. Index i is row i + 1 of a spreadsheet."""

    text: pa.Array
    is_stored_number: Mask
    offsets: Integers  # shape (row_count + 1,)
    merged_areas: Sequence[Area] = ()
    is_transposed: bool = False

    @classmethod
    def from_rows(cls, rows: pa.LargeListArray) -> Grid:
        text = pc.utf8_trim_whitespace(rows.values)
        return cls(text, np.zeros(len(text), bool), rows.offsets.to_numpy())

    def get_row(self, row: int) -> list[str]:
        return self.text[self.offsets[row] : self.offsets[row + 1]].to_pylist()

    def get_cells(self, columns: int | Integers, rows: Integers) -> Cells:
        """Return the cells at `columns` and `rows`, which are broadcast and then flattened."""
        indices = self.offsets[rows] + columns
        is_absent = (indices >= self.offsets[rows + 1]).ravel()
        text = self.text.take(pa.array(indices.ravel(), mask=is_absent)).fill_null("")
        return Cells(text, self.is_stored_number.take(indices.ravel(), mode="clip") & ~is_absent)

    def compute_widths(self) -> Integers:
        """Return the length of each row up to its last non-empty cell."""
        # Arrow's offsets count the bytes before each cell, so they are constant over empty cells.
        starts = np.frombuffer(self.text.buffers()[1], np.int64)[self.text.offset :]
        starts = starts[: len(self.text) + 1]
        return np.maximum(np.searchsorted(starts, starts[self.offsets[1:]]) - self.offsets[:-1], 0)

    def locate_cells(self, indices: Integers) -> tuple[Integers, Integers]:
        """Return the rows and columns of `indices` into `text`."""
        rows = np.searchsorted(self.offsets, indices, side="right") - 1
        return rows, indices - self.offsets[rows]

    def create_mask(self, areas: Iterable[Area]) -> Mask:
        """Return which cells of `text` are inside any of `areas`."""
        rows, columns = self.locate_cells(np.arange(len(self.text)))
        mask = np.zeros(len(rows), bool)
        for top, left, bottom, right in areas:
            part = slice(*np.searchsorted(rows, [top, bottom + 1]))
            mask[part] |= (left <= columns[part]) & (columns[part] <= right)
        return mask

    def select_areas(self, areas: Iterable[Area]) -> Grid:
        """Clear the cells outside `areas`, so that rows and columns keep their indices."""
        mask = self.create_mask(areas)
        text = pc.if_else(mask, self.text, pa.scalar("", TEXT_TYPE))
        return replace(self, text=text, is_stored_number=self.is_stored_number & mask)

    def transpose(self, width: int) -> Grid:
        rows = np.arange(len(self.offsets) - 1)
        cells = self.get_cells(np.arange(width)[:, None], rows)
        offsets = np.arange(width + 1) * len(rows)
        grid = Grid(cells.text, cells.is_stored_number, offsets, is_transposed=True)
        return replace(grid, merged_areas=grid.orient_areas(self.merged_areas))

    def orient_areas(self, areas: Iterable[Area]) -> list[Area]:
        """Convert `areas` from this grid's coordinates to the sheet's, or the reverse."""
        return [Area(a.left, a.top, a.right, a.bottom) if self.is_transposed else a for a in areas]

    def format_row(self, row: int) -> str:
        return f"column {format_column(row)}" if self.is_transposed else f"row {row + 1}"
