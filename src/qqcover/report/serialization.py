"""Conversion of results to plain text and to JSON-compatible values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from qqcover.errors import make_printable

MAX_PRINTED_ROWS = 120


def format_p_value(p: float) -> str:
    """Format `p` to three significant digits, or as "p < 0.001"."""
    return f"p = {p:.3g}" if p >= 0.001 else "p < 0.001"


def format_table(
    headers: Sequence[str],
    rows: Sequence[Sequence[str]],
    left_aligned_count: int = 1,
    max_rows: int = MAX_PRINTED_ROWS,
) -> str:
    """Format up to `max_rows` of `rows`. The first `left_aligned_count` columns align left."""
    lines = [[make_printable(text) for text in line] for line in [headers, *rows[:max_rows]]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    alignments = ["<" if i < left_aligned_count else ">" for i in range(len(widths))]
    text = "\n".join(
        "  ".join(f"{t:{s}{w}}" for t, s, w in zip(line, alignments, widths, strict=True)).rstrip()
        for line in lines
    )
    if len(rows) > max_rows:
        text += f"\n... and {len(rows) - max_rows:,} more rows"
    return text


def to_json_value(value: Any) -> Any:
    """Convert `value` to strict JSON types.

    A DataFrame becomes a list of rows, a non-finite number None, and an unsupported type a string.
    """
    if isinstance(value, pd.DataFrame):
        names = value.columns.tolist()
        columns = [_convert_column(value[name]) for name in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _convert_column(column: pd.Series) -> list[Any]:
    values = column.to_numpy()
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.tolist()
    return to_json_value(column.tolist())
