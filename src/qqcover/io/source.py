"""Read a file as a table, and verify every proposal of an error by reading with it."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from qqcover.errors import InputError, format_truncated_list, make_printable
from qqcover.io.area import Area, format_range
from qqcover.io.grid import MAX_AREA_COUNT, Grid, find_runs, match_cells, parse_range
from qqcover.io.header import locate_names
from qqcover.io.hints import Hint, Proposal, ReadError, cite_option, format_keywords
from qqcover.io.layout import create_table
from qqcover.io.limits import MAX_SIZES, validate_size
from qqcover.io.names import normalize_name, quote_text
from qqcover.io.numerals import QUANTITY, VALUE_PREFIX, NumberFormat
from qqcover.io.table import FileTable
lazy from qqcover.io.delimited import read_delimited
lazy from qqcover.io.parquet import read_parquet
lazy from qqcover.io.statistical import read_statistical_file
lazy from qqcover.io.workbook import read_workbook

ZIP, XLS, PARQUET, GZIP = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15", b"\x1f\x8b"
# The signatures of the formats with a schema. Up to version 115, Stata's is its version number.
TYPED_FORMATS = {
    "parquet": (PARQUET,),
    "SPSS": (b"$FL2", b"$FL3"),
    "Stata": (b"<stata_dta>", *(bytes([v, order, 1]) for v in range(113, 116) for order in (1, 2))),
}
MAX_PROPOSAL_DEPTH = 4  # successive proposals that are combined into one hint
MAX_LISTED_VALUE_COUNT = 200


def read_table(
    path: str | Path,
    names: Sequence[str] = (),
    *,
    allow_groups: bool = True,
    format_hint: Callable[[Hint], str] = format_keywords,
    **options: Any,
) -> FileTable:
    """Read the table in the file at `path`, or in standard input for "-".

    `names` are the requested columns, and `options` are the keywords of `qqcover.read`. Errors
    format their hints with `format_hint`. A hint may replace `names` by groups of cells only if
    `allow_groups` is true.
    """
    if "://" in str(path):
        raise InputError(f"{str(path)!r} is a web address. Download the file first.")
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(MAX_SIZES["bytes"] + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(MAX_SIZES["bytes"] + 1)
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror}.") from None
    validate_size(len(data), "bytes")
    if data.startswith(GZIP):
        raise InputError(f"{str(path)!r} is compressed with gzip. Decompress it first.")
    source = TableSource(data, tuple(names), options, allow_groups, format_hint)
    try:
        return replace(source.load_table(Hint()), explain_error=source.explain_error)
    except ReadError as error:
        raise source.explain_error(error) from None


@dataclass(frozen=True)
class TableSource:
    """The bytes of a file and the user's request, which hints modify."""

    data: bytes
    names: tuple[str, ...]
    options: dict[str, Any]
    allow_groups: bool
    format_hint: Callable[[Hint], str]
    grid_cache: dict[tuple, tuple[Grid, str | None]] = field(default_factory=dict)

    def load_table(self, hint: Hint) -> FileTable:
        options = {**self.options, **hint.options}
        decimal = options.get("decimal")
        if decimal not in (None, ".", ","):
            raise ReadError(cite_option("decimal"), f" must be '.' or ',', not {decimal!r}.")
        if options.get("sheet") is not None and not self.data.startswith((ZIP, XLS)):
            raise ReadError(cite_option("sheet"), " was specified, but this is not a workbook.")
        for file_format, signatures in TYPED_FORMATS.items():
            if self.data.startswith(signatures):
                for name in filter(options.get, ["cell_range", "transpose"]):
                    problem = f" is for workbooks and text, not {file_format}."
                    raise ReadError(cite_option(name), problem)
                if file_format == "parquet":
                    return read_parquet(self.data, decimal)
                return read_statistical_file(self.data, file_format, decimal)
        grid, separator = self._load_grid(hint)
        if areas := self._get_areas(hint):
            grid = grid.select_areas(areas)
            if not grid.compute_widths().any():
                raise ReadError(cite_option("cell_range", options["cell_range"]), " is empty.")
        number_format = NumberFormat(decimal, separator=separator)
        return create_table(grid, hint.columns or self.names, number_format, options)

    def _get_areas(self, hint: Hint) -> list[Area]:
        cell_range = hint.options.get("cell_range", self.options.get("cell_range"))
        return [] if cell_range is None else parse_range(cell_range)

    def _load_grid(self, hint: Hint) -> tuple[Grid, str | None]:
        get_option = {**self.options, **hint.options}.get
        key = get_option("encoding"), get_option("separator"), get_option("decimal")
        if key not in self.grid_cache and self.data.startswith((ZIP, XLS)):
            grid = read_workbook(self.data, get_option("sheet"), self._get_areas(hint))
            self.grid_cache[key] = grid, None
        elif key not in self.grid_cache:
            self.grid_cache[key] = read_delimited(self.data, *key)
        return self.grid_cache[key]

    def explain_error(self, error: ReadError, name: str | None = None) -> ReadError:
        """Return `error`, about column `name`, with a hint for each proposal that succeeds."""
        names = self.names if name in (None, *self.names) else (*self.names, str(name))
        try:
            parts = self._verify_proposals(error.proposals, Hint(), names, [])
        except InputError as cause:
            is_new = cause.args[0] != error.args[0]
            parts = [" The alternative reading also fails: ", *cause.args] if is_new else []
        explained = ReadError(*error.args, *parts)
        explained.format_hint = self.format_hint
        return explained

    def _verify_proposals(
        self, proposals: Sequence[Proposal], base: Hint, names: Sequence[str], path: list[Proposal]
    ) -> list[str | Hint]:
        """Describe each proposal that succeeds after those in `path`. Raise if they all fail."""
        parts: list[str | Hint] = []
        failures = []
        for proposal in proposals:
            try:
                hint = self._apply_proposal(proposal, base, names)
                if hint != base and (self.allow_groups or not hint.columns):
                    parts += self._verify_hint(hint, names, [*path, proposal])
            except InputError as error:
                failures.append(error)
        if failures and not parts:
            raise failures[0]
        return parts

    def _verify_hint(self, hint: Hint, names: Sequence[str], path: list[Proposal]) -> list:
        """Describe `hint`. If it leads to another error, combine it with that error's proposals."""
        try:
            outcome = self._describe_outcome(hint, names, [a for p in path for a in p.scope])
        except ReadError as error:
            # Until a range has excluded titles and summaries, all_rows would keep those too.
            nested = [p for p in error.proposals if path[-1].areas or "all_rows" not in p.options]
            if len(nested) == 1:  # without an alternative, its condition adds nothing
                nested = [nested[0]._replace(condition="")]
            is_too_deep = len(path) == MAX_PROPOSAL_DEPTH
            if is_too_deep or not (parts := self._verify_proposals(nested, hint, names, path)):
                raise
            return parts
        condition = ", ".join(dict.fromkeys(p.condition for p in path if p.condition))
        return [f" {condition[0].upper()}{condition[1:]}, ", hint, f" reads {outcome}."]

    def _apply_proposal(self, proposal: Proposal, base: Hint, names: Sequence[str]) -> Hint:
        options = {**base.options, **proposal.options}
        if areas := proposal.areas:
            if current := self._get_areas(base):  # never restore a cell that was excluded
                areas = [area for a in areas for b in current if (area := a.intersect(b))]
            if len(areas) > MAX_AREA_COUNT:
                raise InputError("the excluded rows are too scattered for a range. Delete them.")
            options["cell_range"] = format_range(areas)
        columns = tuple(
            proposal.renames.get(normalize_name(name), name) for name in base.columns or names
        )
        return Hint(frozendict(options), columns if proposal.renames else base.columns)

    def _describe_outcome(self, hint: Hint, names: Sequence[str], scope: list[Area]) -> str:
        """Read `names` with `hint`. Report the value counts and the values omitted from `scope`."""
        table = self.load_table(hint)
        grid = self._load_grid(hint)[0] if table.region else None
        counts = []
        read_areas: list[Area] = []
        for name in hint.columns or names:
            # A formula also has names that are not columns, and they occur nowhere in the file.
            is_column = (
                hint.columns
                or ":" in name
                or normalize_name(name) in map(normalize_name, table.columns)
            )
            if not (is_column or (grid and locate_names(grid, [name])[0].size)):
                continue
            read = table.read_column
            values = table.read_group(name, read) if self.allow_groups else read(name)
            if not values.count():
                raise InputError(f"{quote_text(name)} has no values.")
            counts.append(f"{values.count():,}")
            selection, _, span = table.resolve_name(name)
            if region := selection.region:
                read_areas += parse_range(name) if region.block_name else region.get_areas(span)
        outcome = f"{' + '.join(counts)} values" if counts else f"{len(table.rows):,} rows"
        if not (grid and scope):
            return outcome
        was_selected = grid.create_mask(scope) & grid.create_mask(self._get_areas(Hint()) or scope)
        is_read = grid.create_mask(read_areas or scope)
        is_read &= grid.create_mask(self._get_areas(hint) or scope)
        return outcome + _describe_omitted_values(grid, np.flatnonzero(was_selected & ~is_read))


def _describe_omitted_values(grid: Grid, indices: np.ndarray) -> str:
    """List the addresses and the text of the cells at `indices` that resemble values."""
    value_pattern = f"{QUANTITY}|(?:{VALUE_PREFIX.pattern}).*"
    indices = indices[match_cells(grid.text.take(indices), value_pattern)]
    rows, columns = grid.locate_cells(indices)
    columns_by_run: dict[tuple[int, int], list[int]] = {}
    for j in np.unique(columns):
        for run in find_runs(rows[columns == j]):
            columns_by_run.setdefault(run, []).append(j)
    areas = [Area(a, c, b, d) for (a, b), js in columns_by_run.items() for c, d in find_runs(js)]
    addresses = ", ".join(re.sub(r"^(\w+):\1$", r"\1", str(area)) for area in sorted(areas))
    cells = grid.text.take(indices[:MAX_LISTED_VALUE_COUNT]).to_pylist()
    values = format_truncated_list((make_printable(cell[:30]) for cell in cells), len(indices))
    return f" and omits {addresses} ({values})" if areas else ""
