"""The text of the tables of confidence intervals and of tests of terms."""

from html import escape

import numpy as np
import pandas as pd

from qqcover.report.serialization import format_table

MAX_SUMMARY_ROWS = 30
# What each of the methods that `recommended` can choose allows for.
METHOD_SCOPES = frozendict(
    adjusted_hc2="unequal variances and skewness",
    bell_mccaffrey="unequal variances and any correlation within clusters",
    spatial_blocks="correlation between nearby rows",
    serial_average="serial correlation",
    satterthwaite="the uncertainty of the variances",
    between_within="the number of groups",
)
UNBOUNDED_MESSAGE = (
    "The data cannot bound a coefficient with infinite limits: its estimate diverges, or it rests "
    "on too few rows or clusters."
)
UNTESTED_MESSAGE = (
    "A term with no p-value cannot be tested: an estimate diverges, or it rests on too few rows or "
    "clusters."
)


def format_intervals(
    table: pd.DataFrame, level: float, scale: str, is_default: bool = False
) -> list[str]:
    """Return the lines of the `table` of `Check.compute_intervals`, on the link's `scale`.

    The table of a check's answer, which `is_default`, is cut short if it is long.
    """
    cells = _format_cells(table)
    max_rows = MAX_SUMMARY_ROWS if is_default else len(cells)
    text = format_table(list(cells), cells.to_numpy().tolist(), max_rows=max_rows)
    return [
        _format_heading(table, level, scale, is_default),
        *(f"  {line}" for line in text.splitlines()),
        *_describe_unbounded(table),
    ]


def format_intervals_html(table: pd.DataFrame, level: float, scale: str) -> str:
    """Return the default `table` of `Check.compute_intervals` for a notebook."""
    return (
        f"<p>{escape(_format_heading(table, level, scale, True))}</p>"
        + _format_cells(table).to_html(index=False, max_rows=MAX_SUMMARY_ROWS)
        + "".join(f"<p>{line}</p>" for line in _describe_unbounded(table))
    )


def format_term_tests(table: pd.DataFrame) -> list[str]:
    """Return the lines of the `table` of `Check.test_terms`."""
    if table.empty:
        return ["The model has no term to test."]
    cells = _format_cells(table)
    text = format_table(list(cells), cells.to_numpy().tolist(), max_rows=len(cells))
    return [
        f"Tests of whole terms (type II), by the method {table['method'].iloc[0]}:",
        *(f"  {line}" for line in text.splitlines()),
        *([UNTESTED_MESSAGE] if table["p_value"].isna().any() else []),
    ]


def _format_heading(table: pd.DataFrame, level: float, scale: str, is_default: bool) -> str:
    method = table["method"].iloc[0]
    scope = METHOD_SCOPES.get(method) if is_default else None
    return (
        f"Coefficients{f' ({scale})' if scale else ''} with {100 * level:g}% confidence intervals "
        f"by the method {method}{f', which allows for {scope}' if scope else ''}:"
    )


def _describe_unbounded(table: pd.DataFrame) -> list[str]:
    return [UNBOUNDED_MESSAGE] if np.isinf(table[["low", "high"]]).any(axis=None) else []


def _format_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` as text, without its method, and with an empty cell for each NaN."""

    def format_value(name: str, value: float) -> str:
        if np.isnan(value):
            return ""
        if name == "p_value":
            return f"{value:.3g}" if value >= 0.001 else "< 0.001"
        return f"{value:.1f}".removesuffix(".0") if name.endswith("df") else f"{value:.4g}"

    names = table.columns.drop(["term", "method"])
    return pd.DataFrame(
        {"term": table["term"]}
        | {name: [format_value(name, value) for value in table[name]] for name in names}
    )
