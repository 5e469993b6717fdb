"""Colours, and figure creation and saving without pyplot or its global settings."""

from io import BytesIO
from math import ceil
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qqcover.errors import InputError
from qqcover.files import write_atomically
from qqcover.report.escaping import escape_control_characters

# Okabe and Ito's palette, which is distinguishable under the common colour vision deficiencies.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
SKY_BLUE = "#56B4E9"
BLACK = "#222222"
GREY = "#777777"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK, GREY)
DPI = 200
FORMATS = (".png", ".svg", ".pdf")
BAND_STYLE: dict[str, Any] = {"color": BLUE, "alpha": 0.2, "linewidth": 0}
OUTSIDE_STYLE: dict[str, Any] = {"color": VERMILION, "marker": "D", "mew": 0, "linestyle": "none"}
# Matplotlib's rcParams are global, so a lock serializes changes to them.
SETTINGS_LOCK = RLock()


class NotebookFigure(Figure):
    """A figure that a notebook displays without its being registered with pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        """Save with TrueType fonts in PDF and PS, since journals reject the default, Type 3."""
        with SETTINGS_LOCK, rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def create_panel_grid(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.2, 4.4)
) -> tuple[Figure, list[Axes]]:
    """Create a grid of panels of `size` inches each. The axes are in row-major order."""
    figure = NotebookFigure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def create_panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """Create `count` panels in `columns` columns; the last row may be incomplete."""
    figure, axes = create_panel_grid(ceil(count / columns), columns, size)
    for ax in axes[count:]:
        ax.remove()
    return figure, axes[:count]


def draw_error_bars(
    ax: Axes, x: np.ndarray, interval: tuple[np.ndarray, np.ndarray], color: str
) -> None:
    """Draw a vertical bar over the (lower, upper) `interval` at each `x`, as a single line."""
    bars = np.column_stack([*interval, np.full(len(x), np.nan)]).ravel()
    ax.plot(np.repeat(x, 3), bars, color=color, linewidth=0.8, alpha=0.55)


def escape_text(text: object) -> str:
    """Escape `text` for Matplotlib: no control characters, and no mathtext."""
    escaped = escape_control_characters(str(text))
    return "".join(c if c.isprintable() else " " for c in escaped).replace("$", r"\$")


def truncate_text(text: str, max_length: int) -> str:
    """Escape `text` and elide its middle to `max_length`, since names often share a prefix."""
    tail_length = max_length // 3
    return escape_text(
        text
        if len(text) <= max_length
        else f"{text[: max_length - tail_length - 1]}…{text[-tail_length:]}"
    )


def save_figure(plot: Figure | Axes, path: str | Path) -> None:
    """Save `plot` to `path` atomically, in the format of its suffix, one of FORMATS."""
    path = Path(path)
    figure = plot.figure
    assert isinstance(figure, Figure)
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: a plot's name must end in one of {', '.join(FORMATS)}.")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=DPI)
