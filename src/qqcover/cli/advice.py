"""The output of --suggest and --coverage."""

import math
from collections.abc import Mapping
from typing import Any

lazy import pandas as pd

from qqcover.cli.commands import format_command
from qqcover.errors import make_printable
lazy from qqcover.checks.result import Check
lazy from qqcover.report.serialization import format_p_value


def suggest_commands(result: Check, flags: Mapping[str, Any]) -> pd.DataFrame:
    """Return `result.suggest()`, with a `command` column in place of the Python `call`."""
    table = result.suggest()
    commands = [format_command({**flags, **changes}) for changes in table["changes"]]
    return table.drop(columns="call").assign(command=commands)


def format_suggestions(table: pd.DataFrame, result: Check) -> str:
    """Format the `table` of `suggest_commands`, which was made from `result`."""
    if len(table) == 1 and result.consistent and not table["note"].any():
        return "Your model passes, and there is no usual remedy to compare it with."
    if result.consistent and table["passes"].all():
        title = "Your model passes. Here it is among the remedies that pass too, the best first:"
    elif table["passes"].all():
        title = "Remedies that pass, the best first:"
    elif table["passes"].any():
        title = "No remedy passes without hiding a departure. The best come first:"
    else:
        title = "No usual remedy passes." + " The best come first:" * (len(table) > 1)
    lines = [title]
    for row in table.itertuples():
        aic = f"AIC {row.aic:.1f}" if math.isfinite(row.aic) else "no comparable AIC"
        if not row.changes and abs(row.aic - result.aic) > 0.05:
            aic += " on the scale of this list"
        lines.append(f"  {row.remedy} ({aic}, {format_p_value(row.p_value)})")
        if row.note:
            lines.append(f"    {row.note}")
        if row.changes:
            lines.append(f"    {row.command}")
    return "\n".join(map(make_printable, lines))


def format_coverage(table: pd.DataFrame, level: float) -> str:
    """Format the `table` of `Check.coverage`, with a row per term and a column per interval."""
    wide = table.pivot(index="term", columns="interval", values="coverage")
    wide = wide.loc[table["term"].unique(), table["interval"].unique()]
    wide = wide.rename(index=make_printable, columns=make_printable)
    reported = table[table["report"]]
    lines = [
        f"Report the intervals of the method {reported['interval'].iloc[0]}, which cover at least "
        f"{reported['coverage'].min():.2f} here."
    ]
    usual = table[table["interval"] == "usual"].dropna()
    if len(usual):
        worst = usual.iloc[usual["coverage"].argmin()]
        lines.append(
            f"The usual interval is worst for {worst['term']}, where these data put its coverage "
            f"between {worst['low']:.2f} and {worst['high']:.2f}."
        )
    lines.append(
        f"Coverage of a {100 * level:g}% confidence interval, with errors like these at this "
        f"design (Monte Carlo standard error up to {table['mcse'].max():.3f}):"
    )
    cells = wide.rename_axis(index=None, columns=None).to_string(float_format="{:.3f}".format)
    return "\n".join([*map(make_printable, lines), cells])
