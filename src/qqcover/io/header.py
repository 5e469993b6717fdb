"""Detect the header row, and the tables that the requested names belong to."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qqcover.io.grid import TEXT_TYPE, Grid, Integers, Mask
from qqcover.io.hints import Proposal, ReadError, cite_option
from qqcover.io.limits import HEAD_ROW_COUNT
from qqcover.io.names import format_names, normalize_name, quote_text
from qqcover.io.numerals import VALUE_PREFIX, NumberFormat, classify_cells
from qqcover.io.region import TableRegion
from qqcover.io.row_labels import CellTypeMatrix

MAX_VALUE_DISTANCE = 3  # cells from a name to its first number, past units or replicate labels
MAX_REGION_COUNT = 12  # tables that one message proposes


def find_header(grid: Grid, names: Sequence[str], number_format: NumberFormat) -> int:
    """Return the header's index, or -1. Raise if `names` head several tables or start rows."""
    widths = grid.compute_widths()
    used = np.flatnonzero(widths)
    rows, columns = locate_names(grid, names)
    steps = np.arange(1, MAX_VALUE_DISTANCE + 1)
    below = np.minimum(rows[:, None] + steps, len(widths) - 1)
    headers = rows[_is_number(grid, columns[:, None], below).any(axis=1)]
    row_starts = rows[_is_number(grid, columns[:, None] + steps, rows[:, None]).sum(axis=1) > 1]
    if not headers.size and row_starts.size and not grid.is_transposed:
        raise ReadError(
            f"the requested name heads no numeric column, but starts row {row_starts[0] + 1}.",
            proposals=[Proposal("if its values are in that row", {"transpose": True})],
        )
    regions = []
    for row in np.unique(headers)[: 4 * MAX_REGION_COUNT].tolist():
        if len(body := used[used > row]):
            regions += split_region(TableRegion(grid, row, body, [], [], number_format), names)
    # A table that lacks some of the names is not intended, nor is a title that repeats one.
    name_count = max((len(region.requested_spans) for region in regions), default=0)
    regions = [region for region in regions if len(region.requested_spans) == name_count]
    regions = [a for a in regions if not any(_is_title(a, b) for b in regions)]
    regions = [_truncate_region(region, regions) for region in regions]
    by_name = {
        normalize_name(region.names[region.requested_spans[0][0]]): region for region in regions
    }
    if name_count == 1 and len(by_name) == len(regions) > 1:
        spans = {name: r.extend_span(r.requested_spans[0]) for name, r in by_name.items()}
        proposal = Proposal(
            "if they are groups",
            renames={name: r.format_block(spans[name]) for name, r in by_name.items()},
            scope=[area for name, r in by_name.items() for area in r.get_areas(spans[name])],
        )
        raise ReadError("the requested names head separate tables.", proposals=[proposal])
    if len(regions) > 1:
        problem = f"the requested names are ambiguous: {len(regions)} tables have them."
        raise ReadError(problem, proposals=propose_regions(regions))
    head = used[:HEAD_ROW_COUNT]
    if regions and regions[0].header > head[-1]:
        return regions[0].header
    cells = CellTypeMatrix.from_grid(grid, head, int(widths[head].max()))
    return _detect_header(cells, head, names)


def locate_names(grid: Grid, names: Sequence[str]) -> tuple[Integers, Integers]:
    """Return the rows and columns of the cells that equal one of the non-numeric `names`."""
    words = pa.array(names, TEXT_TYPE)
    words = pc.ascii_lower(words.filter(classify_cells(words)[1]))
    indices = np.flatnonzero(pc.is_in(pc.ascii_lower(grid.text), words))
    return grid.locate_cells(indices[: HEAD_ROW_COUNT**2])


def split_region(region: TableRegion, names: Sequence[str]) -> list[TableRegion]:
    """Split `region` into adjacent tables, and return those that have the most of `names`."""
    header = {j: normalize_name(name) for j, name in region.names.items()}
    requested = set(map(normalize_name, names))

    def is_used(j: int) -> bool:
        return j in header or any(_is_number(region.grid, j, region.rows[:MAX_VALUE_DISTANCE]))

    def group_spans(split_at_gaps: bool) -> list[list[list[int]]]:
        groups: list[dict[str, list[int]]] = [{}]
        previous = 0
        for span in region.group_columns(j for j in header if header[j] in requested):
            name = header[span[0]]
            is_repeated = name in groups[-1] and groups[-1][name][-1] + 1 < span[0]
            if is_repeated or (split_at_gaps and not all(map(is_used, range(previous, span[0])))):
                groups.append({})
            groups[-1].setdefault(name, []).extend(span)
            previous = span[-1]
        return [list(group.values()) for group in groups if group]

    # An empty column separates tables, unless that would separate the requested names.
    groups = max(group_spans(True), group_spans(False), key=lambda g: max(map(len, g), default=0))
    regions: list[TableRegion] = []
    for spans in groups:
        left, right = min(map(min, spans)), max(map(max, spans))
        # A table extends up to an empty column or to a name of another table.
        boundary = regions[-1].columns[-1] if regions else -1
        while left - 1 > boundary and left - 1 in header and header[left - 1] not in requested:
            left -= 1
        seen = {header[j] for j in range(left, right + 1) if j in header}
        while header.get(right + 1) not in seen and is_used(right + 1):
            right += 1
        regions.append(replace(region, columns=[*range(left, right + 1)], requested_spans=spans))
    return [r for r in regions if len(r.requested_spans) == max(map(len, groups))]


def propose_regions(regions: Sequence[TableRegion]) -> list[Proposal]:
    """Propose each of `regions`, identified by the title above it if it has one."""
    proposals = []
    for number, region in enumerate(regions[:MAX_REGION_COUNT], 1):
        rows = np.arange(max(region.header - 2, 0), region.header)[::-1, None]
        columns = np.array([*region.columns, max(region.columns[0] - 1, 0)])
        text = region.grid.get_cells(columns, rows).text
        words = text.filter(classify_cells(text)[1]).to_pylist()
        title = quote_text(words[0]) if words else f"table {number}"
        proposals.append(region.propose_exclusion(condition=f"for {title}"))
    return proposals


def _truncate_region(region: TableRegion, regions: Sequence[TableRegion]) -> TableRegion:
    """End `region` at the header of the next of `regions` that shares a column with it."""
    headers = [r.header for r in regions if set(r.columns) & set(region.columns)]
    end = min((header for header in headers if header > region.rows[0]), default=np.inf)
    return replace(region, rows=region.rows[region.rows < end])


def _is_title(upper: TableRegion, lower: TableRegion) -> bool:
    between = upper.rows[upper.rows < lower.header, None]
    columns = np.array([span[0] for span in upper.requested_spans])
    return upper.header < lower.header and not _is_number(upper.grid, columns, between).any()


def _is_number(grid: Grid, columns: int | Integers, rows: Integers) -> Mask:
    is_number, _ = classify_cells(grid.get_cells(columns, rows).text)
    return is_number.reshape(np.broadcast(columns, rows).shape)


def _detect_header(cells: CellTypeMatrix, rows: Integers, names: Sequence[str]) -> int:
    """Return which of the first non-empty `rows` is the header, or -1 if the data come first."""
    text, is_number, is_word = cells
    word_counts = (is_word & np.logical_or.accumulate(is_number)).sum(axis=0)
    numeric = is_number.any(axis=0) & (is_number.sum(axis=0) >= word_counts)
    is_data = is_number[:, numeric].any(axis=1) | ~is_word.any(axis=1)
    is_data &= ~is_word[:, numeric].any(axis=1)
    start = int(is_data.argmax()) if is_data.any() else len(rows)

    # Below `start`, only a word in a numeric column can be a name. The first numbers can also be
    # names, such as years, unless a row above gives their columns distinct names.
    is_named = any(
        is_word[i, numeric].all() and len(set(text[i, numeric])) == numeric.sum()
        for i in range(start)
    )
    is_candidate = (is_word & numeric) | (np.arange(len(rows)) <= start - is_named)[:, None]
    requested = set(map(normalize_name, names)) - {""}
    hits = [
        requested & set(map(normalize_name, text[i, mask])) for i, mask in enumerate(is_candidate)
    ]
    if any(hits):  # of two rows that have the name, the narrower one is a title
        best = max(range(len(rows)), key=lambda i: (len(hits[i]), len(set(text[i]) - {""})))
        is_ambiguous = best == start and hits[best] <= {str(j + 1) for j in range(text.shape[1])}
    elif start == 0 and not is_word[0].any():
        return -1
    else:
        most_words = int(is_word.sum(axis=1).argmax())
        best = _find_widest_row(cells, rows, start) if numeric.any() else most_words
        is_ambiguous = any(VALUE_PREFIX.match(cell) for cell in text[best, numeric])
    # A single name with unnamed numbers to its right may be a title above a row of years.
    used = np.flatnonzero(text[best] != "")
    if len(used) == 1 and best < start < len(rows) and is_number[start, used[0] + 1 :].any():
        titles = [Proposal("if the name heads them", {"header_row": int(rows[best]) + 1})]
        raise _create_header_error(text[start], int(rows[start]), titles if hits[best] else [])
    if is_ambiguous:
        raise _create_header_error(text[best], int(rows[best]), [])
    return int(rows[best])


def _create_header_error(cells: np.ndarray, row: int, proposals: list[Proposal]) -> ReadError:
    proposals.append(Proposal("if it holds names", {"header_row": row + 1}))
    proposals.append(Proposal("if there is no header", {"header_row": 0}))
    problem = (
        f"cannot tell whether row {row + 1} holds names or data: {format_names(list(cells))}. "
    )
    return ReadError(problem, cite_option("header_row"), " sets the header.", proposals=proposals)


def _find_widest_row(cells: CellTypeMatrix, rows: Integers, start: int) -> int:
    """Return the row above `start` with the most names. Ties go to the lower, if it is no data."""
    column_count = (cells.text[start:] != "").any(axis=0).sum()
    # The empty cell above row names counts as a name.
    counts = [len({*row[cells.is_word[i]], row[0]}) for i, row in enumerate(cells.text[:start])]
    best = 0
    for i in range(1, start):
        follows_gap = rows[i] > rows[i - 1] + 1
        has_digit = any(re.search(r"\d|^#", cell) for cell in cells.text[i])
        # A title that is split at its spaces may have more words than the table has columns.
        required = min(counts[best], column_count) if follows_gap and column_count else counts[best]
        if counts[i] > counts[best] or (counts[i] >= required and (follows_gap or not has_digit)):
            best = i
    return best
