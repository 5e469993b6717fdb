"""The printed summary of the checks of several groups."""

from collections.abc import Hashable, Mapping

import pandas as pd

from qqcover.errors import format_truncated_list, make_printable
from qqcover.report.check_findings import CheckFindings
from qqcover.report.check_summary import MAX_LISTED_ROWS, format_rows
from qqcover.report.serialization import format_p_value, format_table


def format_grouped_summary(
    table: pd.DataFrame,
    checks: Mapping[str, CheckFindings],
    failed: Mapping[str, str],
    dropped_rows: list[Hashable],
) -> str:
    """Return the summary of `checks`. The other arguments are the attributes of `Checks`."""
    flagged = table["group"][~table["consistent"]].tolist()
    lines = [_format_headline(checks, flagged), "", *_format_group_table(table).split("\n"), ""]
    lines.append("Adjusted p allows for the number of groups, by Holm's method.")
    lines += [f"Group {group!r} was not checked: {reason}" for group, reason in failed.items()]
    if dropped_rows:
        lines.append(f"Dropped {format_rows(dropped_rows, len(dropped_rows))}: no group.")
    for group, result in checks.items():
        if result.is_saturated:
            lines.append(f"{group}: {repr(result).splitlines()[0]}")
        elif group in flagged:
            lines += ["", f"{group}, by itself:", *repr(result).splitlines()]
        else:
            if rows := result.dropped_rows:
                lines.append(f"{group}: dropped {format_rows(rows, len(rows))}.")
            lines += [f"{group}: {note}" for note in result.notes]
    return "\n".join(map(make_printable, lines))


def _format_headline(checks: Mapping[str, CheckFindings], flagged: list[str]) -> str:
    groups = f"{len(checks)} groups" if len(checks) > 1 else "1 group"
    if flagged:
        names = format_truncated_list(flagged[:MAX_LISTED_ROWS], len(flagged))
        return f"Not consistent in {len(flagged)} of {groups}: {names}."
    tested_count = sum(not result.is_saturated for result in checks.values())
    if not tested_count:
        return f"There is nothing to test in {groups}."
    if len(checks) == 1:
        return f"Consistent in {groups}."
    return f"Consistent in {tested_count if tested_count < len(checks) else 'all'} of {groups}."


def _format_group_table(table: pd.DataFrame) -> str:
    rows = [
        [
            group,
            f"{n:,}",
            f"{outside:,}",
            *(format_p_value(p_value).lstrip("p= ") for p_value in p_values),
            "no" if is_consistent else "yes",
        ]
        for group, n, outside, *p_values, is_consistent in table.itertuples(index=False)
    ]
    return format_table(["group", "n", "outside", "p", "adjusted p", "flagged"], rows)
