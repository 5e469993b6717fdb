"""CSV export that prevents a spreadsheet from evaluating a user's label."""

import re
from pathlib import Path

import pandas as pd

from qqcover.files import write_atomically
from qqcover.report.escaping import escape_control_characters

# Matches a possible cell start, also for semicolon or tab delimiters, before a formula character.
FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` to `path` as UTF-8 CSV, with its text escaped."""
    write_file(path, format_csv(frame).encode())


def write_file(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def format_csv(frame: pd.DataFrame) -> str:
    """Format `frame` as CSV at full precision.

    Control characters are escaped, and formula-like text is prefixed with an apostrophe.
    """
    frame = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(_escape_cell, na_action="ignore")
    # The writer quotes only the characters of the line terminator, so it includes CR and LF.
    return frame.rename(columns=_escape_cell).to_csv(index=False, lineterminator="\r\n")


def _escape_cell(value: object) -> str:
    return FORMULA_START.sub(r"\1'", escape_control_characters(str(value)))
