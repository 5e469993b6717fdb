"""Export of the report's tables and figures to a directory that may hold other files too."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from pathlib import Path

from qqcover.errors import InputError, make_printable
from qqcover.report.chart import Chart
from qqcover.report.export import format_csv, write_file
from qqcover.report.markup import format_latex, format_markdown
from qqcover.report.plots.curves import METADATA_BY_FORMAT, render_chart_files
from qqcover.report.table import ReportTable

# The manifest lists the digest of each exported file. A file that differs is never overwritten.
MANIFEST_FILE = ".qqcover-export.sha256"
CAPTIONS_FILE = "captions.txt"
TABLE_FORMATTERS: dict[str, Callable[[ReportTable], str]] = {
    "csv": lambda table: format_csv(table.frame),
    "md": format_markdown,
    "tex": format_latex,
}


def write_exports(directory: Path, tables: Sequence[ReportTable], charts: Sequence[Chart]) -> None:
    """Write `tables` and `charts` to `directory`, replacing only the previous export's files."""
    names = [f"{table.name}.{suffix}" for table in tables for suffix in TABLE_FORMATTERS]
    names += [f"{chart.name}.{suffix}" for chart in charts for suffix in METADATA_BY_FORMAT]
    names += [CAPTIONS_FILE] if charts else []
    previous_entries = _find_unmodified_exports(directory)
    _validate_export_paths(directory, [name for name in names if name not in previous_entries])

    files = {f"{c.name}.{suffix}": data for c in charts for suffix, data in render_chart_files(c)}
    if charts:
        captions = (f"{chart.name}: {make_printable(chart.caption)}\n" for chart in charts)
        files[CAPTIONS_FILE] = "".join(captions).encode()
    for table in tables:
        for suffix, format_table in TABLE_FORMATTERS.items():
            files[f"{table.name}.{suffix}"] = format_table(table).encode()
    entries = [_format_manifest_entry(name, data) for name, data in files.items()]
    # The manifest lists both versions until the end, so an interrupted export can be repeated.
    write_file(directory / MANIFEST_FILE, b"\n".join([*previous_entries.values(), *entries, b""]))
    for name, data in files.items():
        write_file(directory / name, data)
    for name in previous_entries.keys() - files.keys():
        (directory / name).unlink()
    write_file(directory / MANIFEST_FILE, b"\n".join([*entries, b""]))
    logging.getLogger("qqcover").info(
        "Wrote the tables and figures, as %d files, in %s", len(files), make_printable(directory)
    )


def _validate_export_paths(directory: Path, names: Iterable[str]) -> None:
    """Raise InputError if `directory` is or resembles a file, or holds any of `names`."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, and an export needs a directory.")
    if not directory.exists() and re.fullmatch(r"\.[A-Za-z][A-Za-z\d]{0,6}", directory.suffix):
        raise InputError(
            f"{directory} looks like a file name, but an export takes a directory, such as "
            f"{directory.with_suffix('')}. It gets a file for each table and figure."
        )
    for path in (directory / name for name in names):
        if path.exists() or path.is_symlink():
            raise InputError(
                f"{path} is not a qqcover export, or has been changed since. "
                "Move it, or choose another directory."
            )


def _find_unmodified_exports(directory: Path) -> dict[str, bytes]:
    """Return the manifest entry of each file in `directory` that still matches it, by file name."""
    if not (directory / MANIFEST_FILE).is_file():
        return {}
    manifest = set((directory / MANIFEST_FILE).read_bytes().splitlines())
    names = {entry.partition(b"  ")[2].decode(errors="replace") for entry in manifest}
    current_entries = {
        path.name: _format_manifest_entry(path.name, path.read_bytes())
        for path in directory.iterdir()
        if path.name in names and path.is_file() and not path.is_symlink()
    }
    return {name: entry for name, entry in current_entries.items() if entry in manifest}


def _format_manifest_entry(name: str, data: bytes) -> bytes:
    return f"{sha256(data).hexdigest()}  {name}".encode()
