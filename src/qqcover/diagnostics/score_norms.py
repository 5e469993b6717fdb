"""The base of the diagnostics whose points are each the root mean square of several scores."""

from abc import abstractmethod

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from qqcover.dataset import Design
from qqcover.diagnostics.added_terms import Singles
from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticPanel
from qqcover.diagnostics.smoother import (
    GRID_SIZE,
    bin_binary_rows,
    compute_band_margin,
    format_y_name,
)
from qqcover.distributions.axis import r_positions
from qqcover.envelope.normal_scores import NormalScoreTransform, TailTransform
from qqcover.envelope.statistic import shrink_to_zero
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array, Integers, kernel

# The normal scores at which the transform matches the chi distribution's tail probability.
ANCHOR_SCORES = np.array([2.0, 3.5])
UNTESTED_TAIL_UNIT = 1e6
MIN_MEAN_SQUARE = 1e-3
MAX_PANEL_COUNT = 3
RESIDUAL_NAME = "Residual"
MAX_SLOPE_LEVEL_COUNT = 8  # A factor with more levels has no slopes within groups.
# This fraction of the mean information is added to each group's, so that tiny groups add no noise.
INFORMATION_RIDGE = 0.1
MIN_WITHIN_VARIANCE_FRACTION = 1e-6


class ScoreNormDiagnostic(Diagnostic):
    """Each point is about sqrt(chi-square / df) under the model, and only an excess is tested."""

    degrees_of_freedom: Array  # (points,)

    def fit_transform(self, pilot: Array) -> NormalScoreTransform:
        """Scale the chi distributions to `pilot`, which needs no estimate of a tail."""
        df = self.degrees_of_freedom
        logs = np.log(np.maximum(np.square(pilot).mean(axis=0), MIN_MEAN_SQUARE))
        logs = logs.mean() + shrink_to_zero(logs - logs.mean(), 2 / df / len(pilot))
        tails = 2 * ndtr(-ANCHOR_SCORES[:, None])
        near, far = np.sqrt(np.exp(logs) * chdtri(df, tails) / df)
        unit = (far - near) / np.ptp(ANCHOR_SCORES)
        curvature = np.full(len(df), 1e-6)
        below = TailTransform(UNTESTED_TAIL_UNIT * unit, curvature)
        origin = near - ANCHOR_SCORES[0] * unit
        return NormalScoreTransform(origin, below, TailTransform(unit, curvature))

    @abstractmethod
    def compute_scatter(self, data: FittedBatch, point: int) -> tuple[str, str, Array, Array]:
        """Return the axis names and the x and y of the scatter plot that shows `point`."""

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return a scatter plot with its line for the most extreme point, and for each outside."""
        ratios = curve / upper
        order = np.argsort(-ratios, kind="stable")
        panels = []
        for point in order[: np.clip((ratios > 1).sum(), 1, MAX_PANEL_COUNT)]:
            x_name, y_name, x, y = self.compute_scatter(data, point)
            grid = np.linspace(x.min(), x.max(), GRID_SIZE)
            line = grid * self.get_plot_slope(point, x, y, curve[point])
            margin = compute_band_margin(line / max(ratios[point], 1e-12))
            rows = x, y
            if y_name == RESIDUAL_NAME:
                rows, y_name = bin_binary_rows(data, x, y), format_y_name(data, y_name)
            panels.append(
                DiagnosticPanel(
                    self.aspect, "smooth", x_name, y_name, grid, line, -margin, margin, rows=rows
                )
            )
        return panels

    def get_plot_slope(self, point: int, x: Array, y: Array, value: float) -> float:
        """Return the slope of the line through `x` and `y`, for the statistic `value`."""
        return value


class GroupSlopes:
    """The scores for a separate slope on each of `columns`, (column_count, n), in each group."""

    def __init__(self, codes: Integers, columns: Array, weights: Array) -> None:
        self.codes = np.array(codes, np.int64)
        totals = np.maximum(np.bincount(codes, weights), 1e-300)
        centered = np.array(
            [x - (np.bincount(codes, weights * x) / totals)[codes] for x in columns]
        )
        information = np.array([np.bincount(codes, weights * x * x) for x in centered])
        tolerance = MIN_WITHIN_VARIANCE_FRACTION * (columns**2 @ weights)[:, None] / len(totals)
        self.is_informative = information > tolerance
        self.columns = np.ascontiguousarray(centered * self.is_informative[:, codes])
        self.group_count = int(self.is_informative.any(axis=0).sum())
        self.ridge = INFORMATION_RIDGE * information.sum() / max(self.is_informative.sum(), 1)
        self.degrees_of_freedom = max(
            self.is_informative.sum() - self.group_count * (len(columns) > 1) - 1, 1
        )

    def compute_slopes(self, scores: Singles, weights: Singles) -> Array:
        """Return the standardized slopes, (dataset_count, slope_count), from weighted `scores`."""
        slopes = np.zeros((len(scores), *self.is_informative.shape))
        _fill_group_slopes(scores, weights, self.codes, self.columns, self.ridge, slopes)
        return slopes[:, self.is_informative]

    def compute_norms(self, scores: Singles, weights: Singles) -> Array:
        """Return the root mean square of each dataset's standardized slopes."""
        return np.sqrt(np.square(self.compute_slopes(scores, weights)).mean(axis=1))

    def compute_qq_points(self, scores: Singles, weights: Singles) -> tuple[Array, Array]:
        """Return the normal quantiles and the sorted standardized slopes of one dataset."""
        slopes = np.sort(self.compute_slopes(scores, weights)[0])
        return ndtri(r_positions(len(slopes))), slopes


def create_variable_columns(design: Design, name: str) -> Array:
    """Return the standardized predictor `name`, or the factor's centered indicators, as (c, n)."""
    if name in design.predictors:
        x = design.predictors[name][0]
        x = (x - x.min()) / np.ptp(x)
        return ((x - x.mean()) / x.std())[None]
    codes, labels = design.factors[name]
    indicators = codes == np.arange(len(labels) == 2, len(labels))[:, None]
    return indicators - indicators.mean(axis=1, keepdims=True)


def count_levels(design: Design, name: str) -> int:
    """Return the number of levels of the factor `name`, or 2 for a numeric predictor."""
    return 2 if name in design.predictors else len(design.factors[name].labels)


def list_variables(design: Design) -> list[str]:
    """Return the names of the predictors and factors of `design` that vary."""
    names = [name for name, x in design.predictors.items() if np.ptp(x[0])]
    return names + [name for name, factor in design.factors.items() if len(factor.labels) > 1]


@kernel
def _fill_group_slopes(
    scores: Singles, weights: Singles, codes: Integers, columns: Array, ridge: float, slopes: Array
) -> None:
    """Write each group's score for each of `columns`, over its sd, into the zeroed `slopes`."""
    dataset_count, n = scores.shape
    factors = np.empty(slopes.shape[2])
    for c in range(len(columns)):
        x = columns[c]
        for j in range(dataset_count):
            if j < len(weights):
                factors[:] = ridge
                for i in range(n):
                    factors[codes[i]] += weights[j, i] * x[i] * x[i]
                for g in range(len(factors)):
                    factors[g] = np.sqrt(n * (1 + INFORMATION_RIDGE) / factors[g])
            sums = slopes[j, c]
            for i in range(n):
                sums[codes[i]] += scores[j, i] * x[i]
            for g in range(len(factors)):
                sums[g] *= factors[g]
