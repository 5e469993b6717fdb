"""A study's tables as plain text, and its summary for a notebook."""

from collections.abc import Iterator
from dataclasses import replace
from html import escape
from textwrap import fill

import pandas as pd

from qqcover.errors import make_printable
from qqcover.report.escaping import escape_control_characters
from qqcover.report.sections import build_sections
from qqcover.report.sections.bands import RATE_KINDS, build_first_rate_tables
from qqcover.report.sections.estimators import drop_intercept
from qqcover.report.serialization import format_table
from qqcover.report.study_tables import StudyTables
from qqcover.report.table import MCSE_NOTE, FormattedTable, ReportTable, format_count
from qqcover.report.table_layout import MAX_LINE_WIDTH, fit_table, split_columns

MAX_LINE_COUNT = 60
TABLE_OVERHEAD = 4  # a title, a header, a rule and a blank line
MIN_ROW_COUNT = 3
MAX_OVERVIEW_LINES = 24
MAX_SUMMARY_ROWS = 12
SUMMARY_FOOTER = "print() gives the main tables, .plot() the figures and .report() a page."
# The first of these that a study has is the main table of its methods.
METHOD_TABLES = "coverage", "rejection", "estimators"


def format_answer(study: StudyTables) -> str:
    """Return the main results of `study` in at most MAX_LINE_COUNT lines.

    The essential tables share the lines, and are abridged if they must be. Each other table is
    added if it fits whole.
    """
    heading = f"{_format_heading(study)}\n{MCSE_NOTE}"
    truth_sources = _format_truth_sources(study)
    line_budget = MAX_LINE_COUNT - _count_lines(heading) - _count_lines(truth_sources) - 2
    essential, optional = _prioritize_tables(study, line_budget)
    texts = _share_lines(essential, line_budget)
    line_budget -= sum(map(_count_lines, texts))
    omitted_count = 0
    for table in optional:
        text, is_whole = _format_within(table, line_budget)
        if is_whole:
            texts.append(text)
            line_budget -= _count_lines(text)
        omitted_count += not is_whole
    footer = _format_footer(study, omitted_count)
    return "\n\n".join(filter(None, [heading, *texts, truth_sources, footer]))


def format_all_tables(study: StudyTables) -> str:
    """Return every table of `study` as plain text, with all its rows."""
    texts = [
        text
        for section in build_sections(study).values()
        for table in section.tables
        for text in _format_table_parts(table.title, table.format_cells())
    ]
    return "\n\n".join([f"{_format_heading(study)}\n{MCSE_NOTE}", *texts])


def summarize_study(study: StudyTables) -> str:
    """Return the overview tables of `study` as plain text."""
    texts = [
        _format_within(table, MAX_SUMMARY_ROWS + TABLE_OVERHEAD)[0]
        for table in _get_summary_tables(study)
    ]
    return "\n\n".join([_format_heading(study), *texts, SUMMARY_FOOTER])


def format_html_summary(study: StudyTables) -> str:
    """Return the overview tables of `study` as an HTML fragment for a notebook."""
    parts = [f"<p>{escape(_format_heading(study))}</p>"]
    for table in _get_summary_tables(study):
        grid = table.format_cells()
        frame = pd.DataFrame(grid.rows, columns=grid.headers)
        parts += [
            f"<p><b>{escape(table.title)}.</b> {escape(table.note)}</p>",
            frame.to_html(index=False, border=0, max_rows=MAX_SUMMARY_ROWS),
        ]
    body = escape_control_characters("".join(parts))
    # These classes stop a notebook's MathJax from interpreting dollar signs in labels.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}<p>{SUMMARY_FOOTER}</p></div>'


def _prioritize_tables(
    study: StudyTables, line_budget: int
) -> tuple[list[ReportTable], list[ReportTable]]:
    """Return the essential tables of `study` and its optional ones, each in display order."""
    tables = {
        table.name: replace(table, frame=drop_intercept(table.frame))
        for section in build_sections(study).values()
        for table in section.tables
        if table.show_in_terminal
    }
    if "solutions" in tables:
        return [tables[name] for name in ("solutions", "failures") if name in tables], []
    method_tables = [name for name in METHOD_TABLES if name in tables]
    # With true and false null hypotheses side by side, a study is about tests.
    if "rejection" in tables and tables["rejection"].frame["truth"].eq(0).nunique() == 2:
        method_tables.insert(0, "rejection")
    rate_tables = [name for name in tables if name.startswith(RATE_KINDS)]
    rate_line_count = sum(tables[name].row_count + TABLE_OVERHEAD for name in rate_tables)

    names = ["methods_overview"]
    if method_tables:
        names += ["method_sample_sizes"] if method_tables[0] == "rejection" else []
        names += [method_tables[0], "statistics", "overview"]
    elif rate_line_count + len(study.bands) + 3 * TABLE_OVERHEAD < line_budget:
        names += [*rate_tables, "overview", "line_measures", "statistics"]
    else:
        first_rates = [replace(t, factors=study.factors) for t in build_first_rate_tables(study)]
        tables |= {table.name: table for table in first_rates}
        names += ["overview", *(table.name for table in first_rates), "line_measures"]
    essential = [tables.pop(name) for name in [*names, "failures"] if name in tables]
    optional = [tables.pop(name) for name in METHOD_TABLES if name in tables]
    return essential, [*optional, *tables.values()]


def _share_lines(tables: list[ReportTable], line_budget: int) -> list[str]:
    """Format `tables` in `line_budget` lines.

    A summary by method comes first. The other tables have equal shares, and the short ones pass
    their spare lines to the long ones.
    """
    texts = {}
    by_priority = sorted(tables, key=lambda table: (not _is_overview(table), table.row_count))
    for index, table in enumerate(by_priority):
        later_count = len(tables) - index - 1
        share = line_budget // (later_count + 1)
        if _is_overview(table):
            spare = line_budget - later_count * (TABLE_OVERHEAD + MIN_ROW_COUNT)
            share = max(share, min(spare, MAX_OVERVIEW_LINES))
        texts[table.name], _ = _format_within(table, share)
        line_budget -= _count_lines(texts[table.name])
    return [texts[table.name] for table in tables]


def _is_overview(table: ReportTable) -> bool:
    return table.name.endswith("overview")


def _format_within(table: ReportTable, line_budget: int) -> tuple[str, bool]:
    """Return `table` as text of at most `line_budget` lines, and whether nothing is omitted."""
    row_budget = line_budget - TABLE_OVERHEAD
    title, cells, omission = fit_table(table, max(row_budget, MIN_ROW_COUNT))
    text = "\n".join([*_format_table_parts(title, cells), *filter(None, [omission])])
    return text, not omission and len(cells.rows) <= row_budget


def _format_table_parts(title: str, cells: FormattedTable) -> Iterator[str]:
    """Yield `cells` as text, split by columns to fit the terminal. Each part repeats the keys."""
    for part in split_columns(cells):
        body = format_table(part.headers, part.rows, part.key_count, len(part.rows))
        yield f"{make_printable(title)}\n{body}"


def _count_lines(text: str) -> int:
    """Return the number of lines in `text` and the blank line after it, or 0 if it is empty."""
    return text.count("\n") + 2 if text else 0


def _format_heading(study: StudyTables) -> str:
    return f"{make_printable(study.config['name'])}: {study.summary}"


def _format_truth_sources(study: StudyTables) -> str:
    if not study.truth_sources:
        return ""
    parts = (f"{source} ({', '.join(labels)})" for source, labels in study.truth_sources.items())
    text = make_printable(f"Source of the truth: {'; '.join(parts)}.")
    return fill(text, MAX_LINE_WIDTH, max_lines=3)


def _format_footer(study: StudyTables, omitted_count: int) -> str:
    omitted = f"{format_count(omitted_count, 'more table')} not shown. " if omitted_count else ""
    return (
        f"{omitted}The results are in {make_printable(study.directory)}.\n"
        "`qqcover report` writes a page with figures; --full, or .format_tables(), prints all."
    )


def _get_summary_tables(study: StudyTables) -> list[ReportTable]:
    sections = build_sections(study)
    tables = [*sections["solutions"].tables, *sections["overview"].tables]
    return tables or [*sections["lines"].tables, *sections["statistics"].tables]
