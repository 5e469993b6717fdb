"""Named columns, each of which is interpreted only when it is requested."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qqcover.errors import InputError, RowError
from qqcover.io import numerals
from qqcover.io.area import Area, format_column
from qqcover.io.grid import MERGED, UNCOMPUTED, Cells, Integers, find_runs, match_cells, parse_range
from qqcover.io.header import MAX_VALUE_DISTANCE, propose_regions, split_region
from qqcover.io.hints import Proposal, ReadError
from qqcover.io.names import find_name_index, normalize_name, quote_text
from qqcover.io.region import TableRegion
from qqcover.io.row_labels import CellTypeMatrix

# There are fewer spellings than for numbers, because "none", "null" and "-" can name groups.
MISSING_LABEL = "|NA|#?N/A|n/a|NaN|nan|<NA>"
SPREADSHEET_ERROR = r"#[A-Z/0_]+[!?]|Err:\d+"
BLOCK = re.compile(r"(?:[A-Z]{1,3}[1-9]\d*:[A-Z]{1,3}[1-9]\d*(?:,(?!$)|$))+")
SENTINEL_PROBLEMS = {
    MERGED: " is merged with a number above, which may be one value or several. "
    "Unmerge the cells, and fill in those that it applies to.",
    UNCOMPUTED: " holds a formula that has never been computed. "
    "Open the workbook in a spreadsheet program, recalculate it and save it.",
}


@dataclass(frozen=True)
class FileTable:
    """Each Series has the file's spelling of its name, and is indexed by spreadsheet row number."""

    columns: list[str]
    spans: list[list[int]]  # the file's columns under each name: several if the name is merged
    rows: Integers  # zero-based
    get_cells: Callable[[int], Cells]
    number_format: numerals.NumberFormat
    has_row_names: bool = False  # in the first column
    region: TableRegion | None = None  # None for parquet
    # Converts the proposals of an error about the named column into verified hints.
    explain_error: Callable[[ReadError, str], ReadError] = lambda error, _: error

    def read_numbers(self, name: str) -> pd.Series:
        """Return finite floats, with NaN where missing. Integers beyond 2^53 stay exact."""
        return self._parse_span(name, *self._find_single_column(name))

    def read_group(self, name: str, read: Callable[[str], pd.Series] | None = None) -> pd.Series:
        """Concatenate the numbers of a merged name, B:D or B2:D9. `read` reads a single column."""
        table, label, span = self.resolve_name(name)
        if len(span) == 1 and table is self and read:
            return read(name)
        return table._parse_span(name, label, span)

    def read_labels(self, name: str) -> pd.Series:
        """Return stripped strings, with NaN where missing."""
        label, (j,) = self._find_single_column(name)
        cells = self.get_cells(j)
        if (is_error := match_cells(cells.text, SPREADSHEET_ERROR)).any():
            problem = self._describe_cell(
                label, j, int(is_error.argmax()), "is a spreadsheet error."
            )
            raise InputError(problem)
        encoded = (cells.text if cells.has_schema else _fill_down(cells.text)).dictionary_encode()
        spellings: dict[str, str] = {}  # labels that differ only in Unicode form take the first
        levels = np.empty(len(encoded.dictionary), object)
        for i, level in enumerate(encoded.dictionary.to_pylist()):
            spelling = normalize("NFC", level).replace("\xa0", " ")
            levels[i] = spellings.setdefault(normalize("NFKC", level), spelling)
        levels[match_cells(encoded.dictionary, "" if cells.has_schema else MISSING_LABEL)] = np.nan
        return pd.Series(levels[encoded.indices.to_numpy()], self.rows + 1, object, label)

    def read_column(self, name: str) -> pd.Series:
        """Return numbers if most cells are numeric, booleans for TRUE and FALSE, or else labels."""
        _, (j,) = self._find_single_column(name)
        text, _, _, categories = self.get_cells(j)
        if categories is not None:
            labels = self.read_labels(name)
            spellings = {normalize("NFKC", label): label for label in labels.dropna().unique()}
            order = dict.fromkeys(spellings.get(normalize("NFKC", c)) for c in categories)
            return labels.astype(pd.CategoricalDtype([c for c in order if c is not None]))
        if numerals.is_numeric(text) or match_cells(text, MISSING_LABEL).all():
            return self.read_numbers(name)
        labels = self.read_labels(name)
        if match_cells(text, f"(?i:true|false)|{MISSING_LABEL}").all():
            return labels.str.lower().map({"true": True, "false": False}).astype("boolean")
        return labels

    def read_levels(self, name: str) -> pd.Series:
        """Return the labels of a factor, as numbers if that conversion loses no level."""
        labels = self.read_labels(name)
        try:
            numbers = self.read_column(name)
        except InputError:
            return labels
        if numbers.dtype != float:
            return numbers
        is_lossy = labels[numbers.isna()].dropna().str.fullmatch(r"(?i:none)|.*\d.*").any()
        is_lossy |= numbers.nunique() < labels[numbers.notna()].nunique()
        return labels if is_lossy else numbers

    def find_numeric_columns(self) -> list[str]:
        """Return the names of the mostly numeric columns, so that a typo does not hide one."""
        pairs = list(zip(self.columns, self.spans, strict=True))[self.has_row_names :]
        cells = [(name, self.get_cells(span[0])) for name, span in pairs]
        return [name for name, c in cells if c.categories is None and numerals.is_numeric(c.text)]

    def resolve_name(self, name: str) -> tuple[FileTable, str, list[int]]:
        """Return the table (a new one for a block), the label and the span that `name` selects."""
        indices = [
            j
            for j, column in enumerate(self.columns)
            if normalize_name(column) == normalize_name(name)
        ]
        is_transposed = self.region and self.region.grid.is_transposed
        if not indices and self.region and BLOCK.fullmatch(name):
            return self._select_block(name, self.region)
        if not indices and re.fullmatch(r"\d+:\d+" if is_transposed else "[A-Z]+:[A-Z]+", name):
            (area,) = parse_range(name)
            first, last = (area.top, area.bottom) if is_transposed else (area.left, area.right)
            labels = {
                j: label for label, s in zip(self.columns, self.spans, strict=True) for j in s
            }
            if span := [j for j in labels if first <= j <= last]:
                is_shared = any(labels[j] == labels[span[0]] for j in labels if j not in span)
                return self, name if is_shared else labels[span[0]], span
        if self.region and len({self.columns[j] for j in indices}) == 1:
            self._validate_span(name, self.region, [self.spans[j] for j in indices])
        index = find_name_index("column", name, self.columns)
        return self, self.columns[index], self.spans[index]

    def _select_block(self, name: str, region: TableRegion) -> tuple[FileTable, str, list[int]]:
        areas = region.grid.orient_areas(parse_range(name))
        grid = region.grid.select_areas(areas) if len(areas) > 1 else region.grid
        widths = grid.compute_widths()
        rows = np.unique(
            np.concatenate([np.arange(len(widths))[a.top : a.bottom + 1] for a in areas])
        )
        columns = range(widths[rows].max(initial=0))
        span = [j for j in columns if any(a.left <= j <= a.right for a in areas)]
        if not span:
            raise InputError(f"the cells {name} are empty.")
        # The label is the nearest word above the block that no other name stands beside.
        above = np.arange(max(rows[0] - MAX_VALUE_DISTANCE, 0), rows[0])[::-1]
        text, _, is_word = CellTypeMatrix.from_grid(region.grid, above, span[-1] + 1)
        titles = [row[0] for row in text[is_word[:, span[0]]][:, span] if {*row} <= {row[0], ""}]
        block = TableRegion(grid, -1, rows, span, [span], self.number_format, region.all_rows, name)
        table = replace(self, rows=rows, get_cells=partial(grid.get_cells, rows=rows), region=block)
        return table, f"{titles[0]} ({name})" if titles else name, span

    def _validate_span(self, name: str, region: TableRegion, matches: list[list[int]]) -> None:
        """Raise if `name` may also apply to the next columns, or has several `matches`."""
        span = matches[0]
        spans = {
            normalize_name(region.names.get(s[0], "")): s
            for s in [*region.requested_spans[::-1], span]
        }
        problem = f"column {quote_text(self.columns[self.spans.index(span)])} is ambiguous: "
        if any(other[0] > region.extend_span(span)[-1] for other in matches):
            problem += f"{len(matches)} columns have that name."
            proposals = propose_regions(split_region(region, list(spans)))
        elif region.extend_span(span) != span and numerals.is_numeric(self.get_cells(span[0]).text):
            problem += "the numbers beside it have no name of their own."
            extended = {key: region.extend_span(columns) for key, columns in spans.items()}
            extra = {j for key in spans for j in extended[key] if j not in spans[key]}
            scope = region.get_areas(j for columns in extended.values() for j in columns)
            # Column letters rely on header detection, so blocks are used below a title.
            has_title = region.grid.compute_widths()[: region.header].any()
            format_index = (lambda j: j + 1) if region.grid.is_transposed else format_column
            renames = {
                key: region.format_block(s)
                if has_title
                else f"{format_index(s[0])}:{format_index(s[-1])}"
                for key, s in extended.items()
            }
            runs = find_runs({*range(region.columns[0], region.columns[-1] + 1)} - extra)
            areas = region.grid.orient_areas(
                Area(region.header, a, self.rows[-1], b) for a, b in runs
            )
            proposals = [
                Proposal("if they belong to it", renames=renames, scope=scope),
                Proposal("if not", areas=areas, scope=scope),
            ]
        else:
            return
        raise self.explain_error(ReadError(problem, proposals=proposals), name)

    def _find_single_column(self, name: str) -> tuple[str, list[int]]:
        table, label, span = self.resolve_name(name)
        if len(span) > 1 or table is not self:
            raise InputError(
                f"{quote_text(label)} spans {len(span)} column(s) as a group, so it is not one "
                "value for each row. Check it as a sample, without a formula."
            )
        return label, span

    def _parse_span(self, name: str, label: str, span: Sequence[int]) -> pd.Series:
        try:
            columns = [self._parse_column(label, j, span) for j in span]
            if self.region:
                self.region.value_cache.update(zip(span, columns, strict=True))
                self.region.validate_observations(span)
        except ReadError as error:
            raise self.explain_error(error, name) from None
        values = pd.Series(np.concatenate(columns), np.tile(self.rows + 1, len(span)), name=label)
        if len(span) == 1 and not values.abs().max() >= 2**53:
            return values
        text = pa.concat_arrays([self.get_cells(j).text for j in span])
        if values.abs().max() >= 2**53:  # floats would round such integers, or merge them
            integers = [
                int(c) if re.fullmatch("-?[0-9]{1,40}", c) else None for c in text.to_pylist()
            ]
            if integers.count(None) == values.isna().sum():
                values = pd.Series(integers, values.index, object, label)
        # In a group, empty cells are padding, and a row with missing values is reported once.
        is_kept = values.notna().to_numpy(copy=True) | (len(span) == 1 or not values.count())
        missing = np.flatnonzero(~is_kept & ~match_cells(text, ""))
        is_kept[missing[~values.index[missing].duplicated()]] = True
        return values[is_kept]

    def _parse_column(self, label: str, j: int, span: Sequence[int]) -> np.ndarray:
        try:
            return numerals.parse_numbers(self.get_cells(j), self.number_format)
        except RowError as error:
            problem = self._describe_cell(label, j, error.row_index, error.problem)
            proposals = []
            if error.problem == numerals.AMBIGUOUS:
                for mark in ".,":
                    proposals.append(
                        Proposal(f"if the decimal mark is {mark!r}", {"decimal": mark})
                    )
            elif self.region and self.region.find_excluded_rows(j, span)[0][error.row_index]:
                proposals.append(self.region.propose_exclusion(span, "if it is outside the table"))
            raise ReadError(problem, proposals=proposals) from None

    def _describe_cell(self, label: str, j: int, index: int, problem: str) -> str:
        row = self.rows[index]
        value = self.get_cells(j).text[index].as_py()
        location = self.region.grid.format_row(row) if self.region else f"row {row + 1}"
        problem = SENTINEL_PROBLEMS.get(value, f": {quote_text(value)} {problem}")
        return f"{location}, column {quote_text(label)}{problem}"


def _fill_down(text: pa.Array) -> pa.Array:
    """Repeat labels that are written only in the first row of each block of rows."""
    starts = np.flatnonzero(pc.binary_length(text))
    sizes = np.diff(starts, append=len(text))
    if not (1 < len(starts) < len(text) / 2 and starts[0] == 0 and sizes.min() > 1):
        return text
    labels = text.take(starts)
    has_repeats = pc.any(pc.equal(labels[1:], labels[:-1])).as_py()
    return text if has_repeats else text.take(starts.repeat(sizes))
