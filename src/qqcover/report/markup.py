"""Markdown and LaTeX export of tables, with users' labels escaped."""

import re
from collections.abc import Iterable

from qqcover.errors import make_printable
from qqcover.report.table import ReportTable

# An underscore within a word is plain; a colon, an @ or the dot of www can make a link.
MARKDOWN_SPECIAL = re.compile(
    r"[\\`*\[\]<>|~&$^{}@]|:(?=\S)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", re.I
)
LATEX_ESCAPES = str.maketrans(
    {c: rf"\{c}" for c in "&%$#_{}"}
    # Unbraced, these are parsed as options of the preceding \\.
    | {c: f"{{{c}}}" for c in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "-": "-{}",  # prevents the dash ligature
    }
)
LATEX_NUMBER_ESCAPES = str.maketrans({"%": r"\%"} | {c: f"${c}$" for c in "-<>"})
# The page's capacity, excluding the key columns.
MAX_LATEX_COLUMNS = 4
MAX_LATEX_ROWS = 40


def format_markdown(table: ReportTable) -> str:
    """Format `table` as a Markdown pipe table below its caption."""

    def format_row(labels: Iterable[str], entries: Iterable[str] = ()) -> str:
        return f"| {' | '.join([*map(_escape_markdown, labels), *entries])} |"

    grid = table.format_cells()
    alignments = [":--" if i < grid.key_count else "--:" for i in range(len(grid.headers))]
    rows = [format_row(row[: grid.key_count], row[grid.key_count :]) for row in grid.rows]
    caption = f"**{make_printable(table.title)}.** {_escape_markdown(table.note)}".strip()
    return "\n".join([caption, "", format_row(grid.headers), format_row([], alignments), *rows, ""])


def format_latex(table: ReportTable) -> str:
    """Format `table` as LaTeX. A wide table is split by columns; a long one uses longtable."""
    grid = table.format_cells()
    is_long = len(grid.rows) > MAX_LATEX_ROWS
    environment = "longtable" if is_long else "tabular"
    key_count = grid.key_count
    packages = "booktabs,longtable" if is_long else "booktabs"
    lines = [
        f"% {make_printable(table.title)}. {make_printable(table.note)}",
        rf"% Needs \usepackage{{{packages}}}",
    ]
    for first in range(key_count, len(grid.headers), MAX_LATEX_COLUMNS):
        columns = slice(first, first + MAX_LATEX_COLUMNS)
        headers = grid.headers[columns]
        lines += [
            r"\begingroup\small",
            rf"\begin{{{environment}}}{{{'l' * key_count}{'r' * len(headers)}}}",
            r"\toprule",
            _format_latex_row([*grid.headers[:key_count], *headers]),
            r"\midrule\endhead" if is_long else r"\midrule",
            *(
                _format_latex_row(row[:key_count], row[columns])
                for row in grid.rows
                if any(row[columns])
            ),
            r"\bottomrule",
            rf"\end{{{environment}}}",
            r"\par\medskip\endgroup",
            "",
        ]
    return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", make_printable(text))


def _format_latex_row(labels: Iterable[str], entries: Iterable[str] = ()) -> str:
    texts = [make_printable(label).translate(LATEX_ESCAPES) for label in labels]
    numbers = [entry.translate(LATEX_NUMBER_ESCAPES) for entry in entries]
    return " & ".join(texts + numbers) + r" \\"
