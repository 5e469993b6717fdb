"""Separate the observations below a header from subheaders, summaries and other tables."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from qqcover.io.area import Area, format_range
from qqcover.io.grid import Floats, Grid, Integers, Mask, find_runs
from qqcover.io.hints import Proposal, ReadError
from qqcover.io.limits import HEAD_ROW_COUNT
from qqcover.io.names import normalize_name, quote_text
from qqcover.io.numerals import NumberFormat, coerce_numbers, is_numeric
from qqcover.io.row_labels import SUMMARY_LABEL, CellTypeMatrix, annotate_rows
from qqcover.io.summaries import (
    STATISTIC_LABEL,
    TAIL_ROW_COUNT,
    SummaryEvidence,
    find_computed_rows,
    find_summaries,
)

SCANNED_CELL_COUNT = 50_000  # at each end of a long table, searched for titles and labels
type Span = Sequence[int]  # the columns of one variable


@dataclass(frozen=True)
class TableRegion:
    """A table within `grid`. `header`, `rows` and `columns` are zero-based grid indices."""

    grid: Grid
    header: int  # -1 if there is none
    rows: Integers
    columns: list[int]
    requested_spans: list[list[int]]
    number_format: NumberFormat
    all_rows: bool = False
    block_name: str | None = None  # the user's text, if the region was requested as a range
    value_cache: dict[int, Floats] = field(default_factory=dict, init=False)

    def get_values(self, j: int) -> Floats:
        if j not in self.value_cache:
            cells = self.grid.get_cells(j, self.rows)
            self.value_cache[j] = coerce_numbers(cells, self.number_format)
        return self.value_cache[j]

    def get_areas(self, columns: Iterable[int]) -> list[Area]:
        """Return the cells of `columns` below the header, in the coordinates of the sheet."""
        top, bottom = self.rows[[0, -1]].tolist()
        return self.grid.orient_areas(Area(top, a, bottom, b) for a, b in find_runs(columns))

    @cached_property
    def names(self) -> dict[int, str]:
        """The non-empty cells of the header, by column."""
        cells = self.grid.get_row(self.header) if self.header >= 0 else []
        return {j: " ".join(name.split()) for j, name in enumerate(cells) if name}

    def group_columns(self, columns: Iterable[int]) -> list[list[int]]:
        """Partition `columns` into spans, one for each merged name or other column."""
        merged = [area for area in self.grid.merged_areas if area.top <= self.header <= area.bottom]
        spans: dict[int, list[int]] = {}
        for j in columns:
            first = next((area.left for area in merged if area.left <= j <= area.right), j)
            spans.setdefault(first, []).append(j)
        return list(spans.values())

    def extend_span(self, span: Span) -> list[int]:
        """Append to `span` the adjacent numeric columns that have the same name or none."""
        extended = list(span)
        name = self.names.get(span[0])
        while name and self.names.get(j := extended[-1] + 1, name) == name:
            text = self.grid.get_cells(j, self.rows[:HEAD_ROW_COUNT]).text
            if not is_numeric(text) or SUMMARY_LABEL.fullmatch(text[0].as_py()):
                break
            extended.append(j)
        return extended

    def validate_observations(self, span: Span) -> None:
        """Raise ReadError if some numbers in `span` are not observations."""
        for j in span:
            is_excluded, reason = self.find_excluded_rows(j, span)
            if np.isfinite(self.get_values(j)[is_excluded]).any():
                break
        else:
            if not self._find_summary_columns(span):
                return
            reason = "some of the columns under one name look like summaries of the others."
        keep_all = Proposal("if all are observations", {"all_rows": True})
        raise ReadError(reason, proposals=[self.propose_exclusion(span), keep_all])

    def propose_exclusion(self, span: Span = (), condition: str = "if so") -> Proposal:
        """Propose to read only the header and the observations, for all requested variables."""
        spans = {j: columns for columns in [span, *self.requested_spans] for j in columns}
        summaries = {
            j for s in [span, *self.requested_spans] for j in self._find_summary_columns(s)
        }
        requested = sorted(spans.keys() - summaries)
        numeric = [j for j in requested if np.isfinite(self.get_values(j)).any()]
        excluded = {j: self.find_excluded_rows(j, spans[j])[0] for j in numeric}
        is_excluded, is_kept = np.zeros((2, len(self.rows)), bool)
        for j, mask in excluded.items():
            is_excluded |= mask
            is_kept |= ~mask & np.isfinite(self.get_values(j))
        if (is_kept & is_excluded).any():  # groups of unequal length end in different rows
            areas = [a for j in requested for a in self._cover(excluded.get(j, ~is_kept), [j])]
        else:
            # Columns that only a subheader names as summaries would become unnamed without it.
            columns = {*range(self.columns[0], self.columns[-1] + 1)} - summaries
            for j in columns - spans.keys() - self.names.keys():
                if SUMMARY_LABEL.fullmatch(self._cells.text[0, j]) and j > min(spans):
                    columns -= {j} if j < max(spans) else {*range(j, self.columns[-1] + 1)}
            areas = self._cover(is_excluded, columns)
        proposal = Proposal(condition, scope=self.get_areas(spans))
        if self.block_name:
            return proposal._replace(renames={normalize_name(self.block_name): format_range(areas)})
        return proposal._replace(areas=areas)

    def format_block(self, span: Span) -> str:
        """Return the range of the observations in `span`, without the header."""
        block = replace(self, header=-1, columns=list(span), requested_spans=[list(span)])
        return format_range(block.propose_exclusion().areas)

    def _cover(self, is_excluded: Mask, columns: Iterable[int]) -> list[Area]:
        """Return the areas that cover the header and the rows of `columns` that are kept."""
        first = self.header if self.header >= 0 else self.rows[0]
        last = self.rows[~is_excluded].max(initial=self.header)
        row_runs = find_runs(np.setdiff1d(np.arange(first, last + 1), self.rows[is_excluded]))
        areas = [Area(top, a, bottom, b) for top, bottom in row_runs for a, b in find_runs(columns)]
        return self.grid.orient_areas(areas)

    def find_excluded_rows(self, j: int, span: Span) -> tuple[Mask, str]:
        """Return which rows are not observations of column `j`, and the reason for the first."""
        indices = self._scanned_indices
        context = self._find_context(j)
        cells = CellTypeMatrix(*(matrix[:, context] for matrix in self._cells))
        rows = np.diff(self.rows, prepend=0)[indices].cumsum()  # joins the two scanned ends
        annotations = annotate_rows(cells, rows, j - context.start)
        is_excluded = np.zeros(len(self.rows), bool)
        is_excluded[indices[annotations.is_subheader]] = True
        reasons = {}
        if self._has_replicate_labels(span):
            is_excluded[0] = True
            reasons[0] = "seems to label the replicates."
        if self.all_rows:
            return is_excluded, ""
        labels = {int(indices[i]): label for i, label in annotations.labels.items()}
        if annotations.end is not None:
            end = int(indices[annotations.end])
            first_cell = next(cell for cell in cells.text[annotations.end] if cell)
            is_excluded[end:] = True
            reasons[end] = f"starts with {quote_text(first_cell)}, as if the table had ended."

        def get_observed(k: int) -> Floats:
            return np.where(is_excluded, np.nan, self.get_values(k))

        nearest = sorted(range(context.start, context.stop), key=lambda k: abs(k - j))
        requested = [k for columns in [span, *self.requested_spans] for k in columns]
        others = [k for k in dict.fromkeys(requested + nearest) if k != j and self._has_numbers[k]]
        separated = np.flatnonzero(annotations.separation < 1)
        separation = {int(indices[i]): annotations.separation[i] for i in separated}
        values = get_observed(j)
        evidence = SummaryEvidence(values, lambda: map(get_observed, others), labels, separation)
        reason = "holds the mean, total or spread of other rows"
        summaries = find_summaries(evidence) or _find_pooled_summaries([*map(get_observed, span)])
        if not summaries:
            reason = "has far more digits than the rows above"
            summaries = find_computed_rows(evidence)
        if values[summaries].any():  # zeros match many statistics of a zero-inflated column
            # One or two rows after the last summary, such as a p-value, are not a new block.
            if summaries[0] > 0 and np.isfinite(values[summaries[-1] + 1 :]).sum() < 3:
                is_excluded[summaries[-1] :] = True
            is_excluded[summaries] = True
            reasons[summaries[0]] = f"{reason}, so it looks like a summary."
        if not reasons:
            return is_excluded, ""
        if (first := min(reasons)) in labels:
            reasons[first] = f"is labelled {quote_text(labels[first])}, so it looks like a summary."
        return is_excluded, f"{self.grid.format_row(self.rows[first])} {reasons[first]}"

    @cached_property
    def _scanned_indices(self) -> Integers:
        n = len(self.rows)
        count = max(SCANNED_CELL_COUNT // (self.columns[-1] + 1), 2 * TAIL_ROW_COUNT)
        return np.arange(n) if n <= 2 * count else np.r_[:count, n - count : n]

    @cached_property
    def _cells(self) -> CellTypeMatrix:
        rows = self.rows[self._scanned_indices]
        return CellTypeMatrix.from_grid(self.grid, rows, self.columns[-1] + 1)

    @cached_property
    def _has_numbers(self) -> Mask:
        return np.logical_or.reduce(self._cells.is_number)

    @cached_property
    def _empty_columns(self) -> Integers:
        return np.flatnonzero((self._cells.text == "").all(axis=0))

    def _find_context(self, j: int) -> slice:
        """Return the columns around `j`, up to an empty column that has numbers beyond it."""
        left = self._empty_columns[self._empty_columns < j].max(initial=0)
        right = self._empty_columns[self._empty_columns > j].min(initial=self.columns[-1] + 1)
        return slice(left + 1 if self._has_numbers[:left].any() else 0, right)

    def _has_replicate_labels(self, span: Span) -> bool:
        """Return whether the first row of `span` holds ids, such as 1, 2, 3 or 1#, 2#, 3#."""
        words = self._cells.text[0, span][self._cells.is_word[0, span]]
        if len(span) < 2 or not self._cells.is_number[0, span].any():
            return len(set(words)) == len(words) > 1 and not any(w[0] in "<>≤≥#" for w in words)
        values = np.array([self.get_values(j)[:HEAD_ROW_COUNT] for j in span])
        values = values[np.isfinite(values[:, 0])]
        ids, steps = values[:, 0], np.diff(values[:, 0])
        if self.all_rows or len(ids) < 2 or (ids % 1).any() or (steps <= 0).any():
            return False
        is_fractional = values[:, 1:][np.isfinite(values[:, 1:])] % 1 > 0
        if (steps == 1).all():
            return bool(is_fractional.any() or (ids[0] == 1 and len(ids) > 2))
        return bool(len(ids) > 2 and is_fractional.sum() > 0.8 * len(is_fractional))

    def _find_summary_columns(self, span: Span) -> list[int]:
        """Return the columns of `span` that hold a statistic of its other columns."""
        if len(span) < 3 or self.all_rows:
            return []
        rows = np.array([self.get_values(j)[: 2 * TAIL_ROW_COUNT] for j in span]).T
        rows = rows[np.argsort(np.isnan(rows).sum(axis=1), kind="stable")]
        subheader = enumerate(self._cells.text[0, span])
        labels = {i: name for i, name in subheader if re.fullmatch(STATISTIC_LABEL, name)}
        summaries = find_summaries(SummaryEvidence(rows[0], lambda: rows[1:], labels))
        return [span[i] for i in sorted({*summaries, *labels})]


def _find_pooled_summaries(columns: list[Floats]) -> list[int]:
    """Return the rows that hold only statistics of the pooled values of `columns`."""
    if len(columns) == 1:
        return []
    pooled = np.column_stack(columns)
    indices = find_summaries(SummaryEvidence(pooled.ravel()))
    pooled.flat[indices] = np.nan
    return sorted(i for i in {k // len(columns) for k in indices} if np.isnan(pooled[i]).all())
