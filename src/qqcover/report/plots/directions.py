"""The static and animated plots of the three regression lines and their residuals."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from qqcover.errors import InputError
from qqcover.files import write_atomically
from qqcover.numerics.kernel import Array
from qqcover.report.directions_summary import DirectionsFindings, RegressionLine
from qqcover.report.plots import style

COLOURS = (style.BLUE, style.VERMILION, style.GREEN)
LINE_STYLES = ("--", "-.", "-")
MAX_POINT_COUNT = 1500
MAX_SEGMENT_COUNT = 150
# Up to this ratio of the two ranges, both axes share one scale, which preserves right angles.
MAX_RANGE_RATIO = 4
FRAME_COUNT = 48
FRAME_MS = 110
PAUSE_MS = 2500
GIF_DPI = 80


class DirectionsGeometry:
    """The centred points, scaled so that the panel is a unit square.

    A line is represented by its angle in that square, so a vertical line is no special case.
    """

    def __init__(self, result: DirectionsFindings) -> None:
        self.result = result
        self.xy = np.column_stack([result.x, result.y])
        self.means = self.xy.mean(axis=0)
        self.middle = (self.xy.min(axis=0) + self.xy.max(axis=0)) / 2
        self.x_order = np.argsort(result.x, kind="stable")
        ranges = np.ptp(self.xy, axis=0)
        # Deming's residuals are perpendicular once y is divided by sqrt(ratio).
        error_sd = np.array([1, np.sqrt(result.ratio)])
        lengths = ranges / error_sd
        self.preserves_angles = lengths.max() <= MAX_RANGE_RATIO * lengths.min()
        self.axis_ranges = 1.2 * (lengths.max() * error_sd if self.preserves_angles else ranges)
        self.points = (self.xy - self.means) / self.axis_ranges
        self.scatter = self.points.T @ self.points
        # Each criterion is a Deming regression with different error variances for x and y.
        scaled_error_sd = error_sd / self.axis_ranges
        self.error_variances = (
            np.array([0, 1]),
            np.array([1, 0]),
            (scaled_error_sd / scaled_error_sd.max()) ** 2,
        )

    def compute_angle(self, line: RegressionLine) -> float:
        return (
            np.pi / 2
            if line.vertical
            else np.arctan(line.slope * self.axis_ranges[0] / self.axis_ranges[1])
        )

    def compute_endpoints(self, angle: float) -> Array:
        """Return two points of the line at `angle`, both outside the panel."""
        return self.means + np.outer([-2, 2], [np.cos(angle), np.sin(angle)]) * self.axis_ranges

    @np.errstate(all="ignore")
    def compute_segments(self, criterion: int, angle: float) -> Array:
        """Return the segment from each plotted point to its fitted point on the line."""
        points = self.points[self.select_rows(MAX_SEGMENT_COUNT)]
        normal = np.array([-np.sin(angle), np.cos(angle)])
        direction = self.error_variances[criterion] * normal
        projections = points - np.outer(points @ normal, direction) / (normal @ direction)
        return self.means + np.stack([points, projections], axis=1) * self.axis_ranges

    @np.errstate(all="ignore")
    def sum_of_squares(self, criterion: int, angles: Array) -> Array:
        """Return the residual sum of squares at `angles`, relative to the worse diagonal's."""
        angles = np.append(angles, [np.pi / 4, -np.pi / 4])
        normals = np.column_stack([-np.sin(angles), np.cos(angles)])
        sums = ((normals @ self.scatter) * normals).sum(axis=1)
        sums /= normals**2 @ self.error_variances[criterion]
        return sums[:-2] / sums[-2:].max()

    def select_rows(self, max_count: int) -> np.ndarray:
        """Return the indices of rows at evenly spaced ranks of x and at the extremes of y."""
        if len(self.xy) <= max_count:
            return np.arange(len(self.xy))
        ranks = np.linspace(0, len(self.xy) - 1, max_count - 2).astype(int)
        return np.union1d(self.x_order[ranks], [self.result.y.argmin(), self.result.y.argmax()])

    def draw_points(self, ax: Axes, max_count: int) -> None:
        x, y = self.xy[self.select_rows(max_count)].T
        ax.scatter(x, y, s=16 if len(x) < 100 else 6, c=style.BLACK, lw=0, zorder=3)
        ax.plot(*self.means, "o", color=style.BLACK, markerfacecolor="white", zorder=5)
        low = self.middle - self.axis_ranges / 2
        high = self.middle + self.axis_ranges / 2
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), box_aspect=1)
        ax.locator_params(nbins=6)
        ax.set_xlabel(style.escape_text(self.result.x_name))
        ax.set_ylabel(style.escape_text(self.result.y_name))

    def draw_residual_panel(self, ax: Axes, criterion: int) -> Callable[[float], list[Artist]]:
        """Draw the panel of `criterion`, and return a function that sets its line's angle."""
        self.draw_points(ax, MAX_SEGMENT_COUNT)
        orthogonal_name = "perpendicular" if self.result.ratio == 1 else "slanted"
        title = list(self.result.lines)[criterion]
        ax.set_title(
            f"{title}: {('vertical', 'horizontal', orthogonal_name)[criterion]} distances", size=11
        )
        colour = COLOURS[criterion]
        (line,) = ax.plot([], [], color=colour, lw=2, zorder=4)
        segments = LineCollection([], colors=colour, linewidths=0.9, alpha=0.7)
        ax.add_collection(segments, autolim=False)

        def set_angle(angle: float) -> list[Artist]:
            line.set_data(*self.compute_endpoints(angle).T)
            segments.set_segments(list(self.compute_segments(criterion, angle)))
            return [segments, line]

        return set_angle

    def format_caption(self) -> str:
        text = "The open circle marks the means."
        if len(self.xy) > MAX_SEGMENT_COUNT:
            text += f" All {len(self.xy):,} pairs are fitted; residuals are drawn for a selection."
        if self.result.ratio == 1 and not self.preserves_angles:
            text += "\nThe axes have different scales, so right angles do not look right."
        return text


def draw_directions(result: DirectionsFindings) -> Figure:
    """Draw the three lines of `result` together, and each with its residuals."""
    geometry = DirectionsGeometry(result)
    figure, (combined_ax, *residual_axes) = style.create_panel_grid(2, 2, size=(4.4, 4.3))
    geometry.draw_points(combined_ax, MAX_POINT_COUNT)
    combined_ax.set_title("Three lines through the means", size=11)
    for criterion, (title, line) in enumerate(result.lines.items()):
        angle = geometry.compute_angle(line)
        geometry.draw_residual_panel(residual_axes[criterion], criterion)(angle)
        slope = "not defined" if np.isnan(angle) else f"slope {line.slope:.3g}"
        combined_ax.plot(
            *geometry.compute_endpoints(angle).T,
            LINE_STYLES[criterion],
            color=COLOURS[criterion],
            label=f"{title}: {'vertical' if line.vertical else slope}",
            zorder=4,
        )
    is_increasing = result.correlation >= 0
    combined_ax.legend(
        loc="upper left" if is_increasing else "upper right", fontsize=9, edgecolor="none"
    )
    figure.supxlabel(geometry.format_caption(), size=9, color=style.GREY)
    return figure


def render_frames(result: DirectionsFindings) -> list[Image.Image]:
    """Render the frames in which each line rotates by 180 degrees and ends at its optimum."""
    geometry = DirectionsGeometry(result)
    figure, axes = style.create_panel_grid(2, 3, size=(3.8, 3.5))
    figure.set_dpi(GIF_DPI)
    figure.supxlabel(geometry.format_caption(), size=9, color=style.GREY)
    optimal_angles = np.nan_to_num([geometry.compute_angle(line) for line in result.lines.values()])
    angle_setters = [
        geometry.draw_residual_panel(ax, criterion) for criterion, ax in enumerate(axes[:3])
    ]
    markers = []
    angles = np.linspace(-np.pi / 2, np.pi / 2, 361)
    for criterion, ax in enumerate(axes[3:]):
        ax.plot(
            np.degrees(angles), geometry.sum_of_squares(criterion, angles), c=COLOURS[criterion]
        )
        ax.axvline(np.degrees(optimal_angles[criterion]), color=style.GREY, lw=0.8, ls=":")
        ax.set(xlim=(-92, 92), ylim=(0, 2.5), xticks=range(-90, 91, 45), yticks=[0])
        ax.set(xlabel="angle of the line as drawn, degrees", ylabel="sum of squares")
        markers += ax.plot([], [], "o", color=style.BLACK)

    # Axes and text take most of the time to draw, so they are drawn once.
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    images = []
    for step in np.linspace(0, np.pi, FRAME_COUNT + 1)[1:]:
        canvas.restore_region(background)
        for criterion, angle in enumerate((optimal_angles + step + np.pi / 2) % np.pi - np.pi / 2):
            height = geometry.sum_of_squares(criterion, np.array([angle]))
            markers[criterion].set_data([np.degrees(angle)], height)
            for artist in *angle_setters[criterion](angle), markers[criterion]:
                figure.draw_artist(artist)
        images.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    return images


def save_directions(result: DirectionsFindings, path: Path) -> None:
    """Save the plot of `result` to `path`, or the animation if the suffix is .gif."""
    suffix = path.suffix.lower()
    if suffix in style.FORMATS:
        style.save_figure(draw_directions(result), path)
    elif suffix == ".gif":
        images = render_frames(result)
        # A shared palette prevents flicker between frames.
        palette = images[-1].quantize(128)
        first, *rest = (i.quantize(palette=palette, dither=Image.Dither.NONE) for i in images)
        durations = [FRAME_MS] * len(rest) + [PAUSE_MS]
        with write_atomically(path) as temporary_path:
            first.save(
                temporary_path, "GIF", save_all=True, append_images=rest, duration=durations, loop=0
            )
    else:
        formats = ", ".join([*style.FORMATS, ".gif"])
        raise InputError(f"{path}: a plot's name must end in one of {formats}.")
