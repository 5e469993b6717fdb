"""A table of results, and the formatting of its cells for every output format."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.typing import SeriesGroupBy

TableRow = dict[str, Any]
CellFormatter = Callable[[TableRow], str]
COLUMN_HEADERS = {"scenario": "distribution", "model": "method"}
MISSING_TEXT = "n/a"
Z_95 = 1.959964  # the normal quantile of a 95% confidence interval
BOUNDARY_RATE_NOTE = (
    " A rate of exactly 0 or 1 shows the other limit of its 95% confidence interval."
)
MCSE_NOTE = "Monte Carlo standard errors are in parentheses."


class HighlightedText(str):
    """A cell's text that the HTML page highlights."""


class FormattedTable(NamedTuple):
    """A table's headers and cells as text."""

    headers: list[str]
    rows: list[list[str]]
    key_count: int  # the number of leading columns that identify a row


@dataclass(frozen=True)
class ReportTable:
    """A DataFrame of results, with its caption and a formatter for each output column."""

    name: str
    title: str
    note: str
    frame: pd.DataFrame
    key_columns: Sequence[str]
    formatters: Mapping[str, CellFormatter]  # keyed by column header
    # Each value of this column gets its own columns, and replaces {} in their headers.
    pivot_column: str | None = None
    show_in_terminal: bool = False  # whether the terminal's default output may show the table
    # Maps `frame` to a number per row. An abridged table keeps the rows with the highest.
    severity: Callable[[pd.DataFrame], pd.Series] | None = None
    error_column: str | None = None  # of the standard errors, which a narrow layout summarizes
    # The text of each factor, indexed by scenario. These columns replace the key "scenario".
    factors: pd.DataFrame | None = None

    def format_cells(self, max_rows: int | None = None) -> FormattedTable:
        """Format the output rows that include the first `max_rows` rows of `frame`."""
        frame = self.frame
        keys = list(self.key_columns)
        if max_rows is not None and len(frame) > max_rows:
            row_indices = self.index_rows()
            frame = frame[row_indices <= row_indices.iloc[:max_rows].max()]
        rows: dict[tuple[str, ...], dict[str, str]] = {}
        for row in frame.to_dict("records"):
            cells = rows.setdefault(tuple(format_setting(row[key]) for key in keys), {})
            for header, format_cell in self.formatters.items():
                cells[header.format(row[self.pivot_column]) if self.pivot_column else header] = (
                    format_cell(row)
                )
        key_headers = [COLUMN_HEADERS.get(key, key) for key in keys]
        key_cells = [list(key) for key in rows]
        if self.factors is not None and keys[0] == "scenario":
            factors = self.factors.loc[[key[0] for key in rows]]
            factors = factors.loc[:, (factors != "").any()]
            key_headers[:1] = factors.columns
            for key, levels in zip(key_cells, factors.to_numpy(), strict=True):
                key[:1] = levels
        headers = list(dict.fromkeys(header for cells in rows.values() for header in cells))
        return FormattedTable(
            [*key_headers, *headers],
            [
                [*key, *(cells.get(header, "") for header in headers)]
                for key, cells in zip(key_cells, rows.values(), strict=True)
            ],
            len(key_headers),
        )

    def index_rows(self) -> pd.Series:
        """Return the index of the output row that each row of `frame` belongs to."""
        return self.frame.groupby(list(self.key_columns), sort=False, dropna=False).ngroup()

    @property
    def row_count(self) -> int:
        """The number of output rows."""
        return len(self.frame.drop_duplicates(list(self.key_columns)))


def create_overview_table(name: str, title: str, note: str, summaries: pd.DataFrame) -> ReportTable:
    """Create a table from the preformatted `summaries`, with one row per index label."""
    entries = {header: itemgetter(header) for header in summaries.columns}
    frame = summaries.fillna(MISSING_TEXT).reset_index()
    return ReportTable(
        name, title, note, frame, [str(summaries.index.name)], entries, show_in_terminal=True
    )


def choose_decimal_count(errors: pd.Series) -> int:
    """Return the number of decimals (3 to 5) that resolves the median of the positive `errors`."""
    median_error = errors[errors > 0].median()
    return 5 if median_error < 0.0002 else 4 if median_error < 0.01 else 3


def format_estimate(value: float, error: float, decimal_count: int | None = None) -> str:
    """Format "value (error)" to `decimal_count` decimals, by default two digits of `error`."""
    if math.isnan(value):
        return MISSING_TEXT
    if decimal_count is None and 1e-7 < error < 1e6:
        decimal_count = max(1 - math.floor(math.log10(error)), 0)
    while (
        decimal_count is not None and decimal_count < 8 and 0 < error < 0.5 * 10.0**-decimal_count
    ):
        decimal_count += 1  # a positive error is never displayed as 0
    format_spec = "z.4g" if decimal_count is None else f"z.{decimal_count}f"
    error_text = MISSING_TEXT if math.isnan(error) else format(error, format_spec)
    return f"{value:{format_spec}} ({error_text})"


def create_estimate_formatter(
    value: str, error: str, decimal_count: int | None = None
) -> CellFormatter:
    """Create a formatter of column `value` with its standard error in column `error`."""
    return lambda row: format_estimate(row[value], row[error], decimal_count)


def format_proportion(value: float, error: float, dataset_count: int, decimal_count: int) -> str:
    """Format a rate with its standard error, or at exactly 0 or 1 with its 95% Wilson limit."""
    if value not in (0, 1):
        return format_estimate(value, error, decimal_count)
    margin = math.ceil(Z_95**2 / (dataset_count + Z_95**2) * 10**decimal_count) / 10**decimal_count
    return f"1 (>{1 - margin:.{decimal_count}f})" if value else f"0 (<{margin:.{decimal_count}f})"


def format_setting(value: object) -> str:
    """Format `value` to 12 significant digits, which hides the rounding error of a sweep."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.12g}"
    return str(value)


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun`, in the plural unless `count` is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_range(values: pd.Series, format_spec: str) -> str:
    """Format the range of `values` as "min to max", or as one value if they format alike."""
    bounds = dict.fromkeys(format(bound, format_spec) for bound in (values.min(), values.max()))
    return " to ".join(bounds) if values.notna().any() else MISSING_TEXT


def format_ranges(groups: SeriesGroupBy, format_spec: str) -> pd.Series:
    """Format the range of each of `groups`."""
    return groups.agg(format_range, format_spec)


def format_cell_means(groups: SeriesGroupBy, format_spec: str = ".3f") -> pd.Series:
    """Format the mean of each of `groups`, with its number of cells if those numbers differ."""
    counts = groups.count()
    counts = counts[counts > 0]
    means = groups.mean()[counts.index].map(lambda mean: format(mean, format_spec))
    if counts.nunique() == 1:
        return means
    return means + counts.map(lambda count: f" in {format_count(count, 'cell')}")
