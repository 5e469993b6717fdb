"""Rendering of report.html, a self-contained page without scripts, from the stored tables."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from qqcover.report.escaping import escape_control_characters
from qqcover.report.export import write_file
from qqcover.report.export_directory import write_exports
from qqcover.report.html import study_metadata
from qqcover.report.plots.curves import render_legend_marker, render_panels, use_report_style
from qqcover.report.sections import ReportSection, build_sections
from qqcover.report.study_tables import StudyTables
from qqcover.report.table import FormattedTable, HighlightedText, ReportTable

MAX_TABLE_CELLS = 6000  # per table on the page; exports are complete


def write_report(
    study: StudyTables, metadata: Mapping[str, Any], path: Path, export: Path | None = None
) -> None:
    """Write the page at `path`, and each of its tables and figures as files in `export`."""
    study = replace(study, config=study_metadata.strip_directories(study.config))
    parts = {
        name: ReportSection([*part.tables], [*part.charts])
        for name, part in build_sections(study).items()
    }
    with use_report_style():
        page = _load_template().render(
            study=study,
            sections=parts,
            design=study_metadata.describe_design(study),
            provenance=study_metadata.describe_provenance(metadata),
            config=study_metadata.format_yaml(study.config),
        )
        if export:
            write_exports(
                export,
                [table for part in parts.values() for table in part.tables],
                [chart for part in parts.values() for chart in part.charts],
            )
    write_file(path, escape_control_characters(page).encode())


def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("qqcover.report.html", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        uri=_encode_data_uri,
        cells=_format_page_cells,
        panels=render_panels,
        mark=render_legend_marker,
    )
    environment.tests["flagged"] = lambda entry: isinstance(entry, HighlightedText)
    return environment.get_template("page.html.j2")


def _format_page_cells(table: ReportTable) -> FormattedTable:
    """Format as many rows of `table` as MAX_TABLE_CELLS allows."""
    return table.format_cells(MAX_TABLE_CELLS // len(table.formatters))


def _encode_data_uri(svg: bytes) -> str:
    """Encode `svg` as a data URI, which isolates its ids and styles from the page."""
    markup = b" ".join(svg[svg.index(b"<svg") :].split())
    return "data:image/svg+xml," + quote(markup, safe=" /:;=,()")
