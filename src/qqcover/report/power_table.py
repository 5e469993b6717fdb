"""The table of a power analysis, with its text and its curve."""

from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd
lazy from matplotlib.figure import Figure

from qqcover.errors import make_printable
from qqcover.report.serialization import format_table
lazy from qqcover.report.plots.power import draw_power_curve
lazy from qqcover.report.plots.style import save_figure

UNSOLVED_REASONS = frozendict(
    below="the power stays lower at every size that was tried",
    above="the power is higher even at the smallest size that was tried",
)


class PowerCurve(NamedTuple):
    """The simulated `points`, whose `size_columns` were varied, and the test that they are of."""

    points: pd.DataFrame
    size_columns: list[str]
    term: str
    method: str
    alpha: float
    replicates: int
    target: float | None = None  # the power that was solved for


class PowerTable(pd.DataFrame):
    """The DataFrame of `Check.simulate_power` or `Check.solve_sample_size`, which can be drawn."""

    _metadata = ["curve"]  # noqa: RUF012  (pandas requires a list)
    curve: PowerCurve

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, curve: PowerCurve) -> Self:
        """Return the table `rows` with its `curve`."""
        table = cls(rows)
        table.curve = curve
        return table

    def figure(self) -> Figure:
        """Draw power against the sample size, or against the effect if only that varies.

        Returns
        -------
        matplotlib Figure
        """
        curve = self.curve
        title = f"Test of {curve.term} at {100 * curve.alpha:g}% ({curve.method})"
        return draw_power_curve(curve.points, curve.size_columns, title, curve.alpha, curve.target)

    def save(self, path: str | Path) -> None:
        """Save `figure`.

        Parameters
        ----------
        path : str or Path
            Its name ends in .png, .svg or .pdf.
        """
        save_figure(self.figure(), path)


def format_power(table: PowerTable) -> str:
    """Return `table` as text for a terminal."""
    curve = table.curve
    subject = "Power" if curve.target is None else "Sample size for the power"
    heading = (
        f"{subject} of the test of {curve.term} at {100 * curve.alpha:g}%, by the method "
        f"{curve.method}, from {curve.replicates:,} datasets each:"
    )
    cells = [
        [_format_cell(name, value) for name, value in row.items()]
        for row in table.to_dict("records")
    ]
    statuses = () if curve.target is None else table["status"].unique()
    return "\n".join(
        [
            make_printable(heading),
            format_table(list(table), cells, 0, len(cells)),
            "size is the rejection rate at an effect of 0. A failed fit or test does not reject.",
            *(f"{x}: {UNSOLVED_REASONS[x]}." for x in statuses if x in UNSOLVED_REASONS),
        ]
    )


def _format_cell(name: object, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if name in ("power", "mcse", "size") else f"{value:g}"
