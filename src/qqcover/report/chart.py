"""The data of a figure of study results, independent of its rendering."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MAX_SERIES_COUNT = 12  # the number of distinguishable line styles
MAX_DODGED_CELL_COUNT = 24  # more cells of a nested-loop plot are drawn as steps, without intervals
LOOP_HEIGHT = 0.3  # of each factor's strip under a nested-loop plot, in inches


class ChartSeries(NamedTuple):
    """One curve, with optional (lower, upper) confidence limits at each x."""

    label: str
    x: np.ndarray
    y: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None = None


class ChartPanel(NamedTuple):
    """One panel of a chart, with its series."""

    title: str
    x_name: str
    series: list[ChartSeries]
    truth: float = 0.0  # the true value, in a zip plot


class FactorLoop(NamedTuple):
    """A factor of a nested-loop plot, with its level in each cell."""

    name: str
    levels: list[str]


@dataclass(frozen=True)
class Chart:
    """The panels of a figure, with their shared labels, limits and guide lines."""

    name: str
    title: str
    note: str
    y_name: str
    panels: list[ChartPanel]
    # A label's index selects its style, which is then the same in all charts.
    labels: Sequence[str]
    y_range: Sequence[float] = ()  # y values that every panel's limits include
    y_guides: Sequence[float] = ()
    x_guides: Sequence[float] = ()
    guide_name: str = ""
    # Set if x is a test's size (type I error rate). Only a curve's first point then has a marker.
    max_size: float | None = None
    # In a zip plot, a series holds confidence intervals: x repeats (lower, upper, NaN).
    is_zip: bool = False
    # In a nested-loop plot, x is a cell's index, and `loops` are the factors that vary.
    cell_count: int = 0
    loops: Sequence[FactorLoop] = ()

    @property
    def panel_size(self) -> tuple[float, float]:
        """The width and height of one panel, in inches."""
        if self.cell_count:
            return 7.0 if self.cell_count > 3 else 4.4, 2.5 + LOOP_HEIGHT * len(self.loops)
        return (4.4, 2.9) if len(self.panels) == 1 else (2.9, 2.2)

    @property
    def caption(self) -> str:
        """The title and the note, which a figure file does not contain."""
        return f"{self.title}. {self.note}".strip()

    @cached_property
    def y_limits(self) -> tuple[float, float]:
        """The range of all values, intervals and guides, which every panel shares."""
        parts: list[ArrayLike] = [self.y_range, self.y_guides]
        for series in (series for panel in self.panels for series in panel.series):
            parts += [series.y, *(series.interval or ())]
        values = np.concatenate(parts, dtype=float)
        values = values[np.isfinite(values)]
        return values.min(), values.max()

    @property
    def legend(self) -> list[tuple[str, int | None]]:
        """The (label, style index) of each legend entry. The guide lines have index None."""
        plotted_labels = {series.label for panel in self.panels for series in panel.series}
        entries = [(label, i) for i, label in enumerate(self.labels) if label in plotted_labels]
        return [*entries, *([(self.guide_name, None)] if self.guide_name else [])]
