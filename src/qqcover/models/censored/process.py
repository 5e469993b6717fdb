"""Censoring as an observation process, together with any rounding of the observed values.

A rounded value is an interval too, so the test fits both by one likelihood. Its estimates are those
of the latent response, however coarse the rounding is.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from qqcover.dataset import Dataset, Design
from qqcover.models.censored.follow_up import FollowUp
from qqcover.models.censored.likelihood import ResponseIntervals
from qqcover.models.censored.model import CensoredModel
from qqcover.models.censored.residuals import (
    MIN_TAIL_PROBABILITY,
    compute_expected_magnitudes,
    spread_residuals,
)
from qqcover.models.model import Fit, Model
from qqcover.models.observation import FittedBatch, ObservationProcess, ResidualRule
from qqcover.models.rounding_cells import RoundingCells, create_stated_grid, infer_cells
from qqcover.numerics.kernel import Array

# A cell narrower than this, in scales, is fitted as its midpoint, which adds 0.1% to the variance.
MAX_MIDPOINT_WIDTH = 0.1
# Durations are rounded up or to the nearest step. Unless one fits better by this much, cells lie
# halfway between the two. Always choosing the better fit would make the test conservative.
MIN_LOG_LIKELIHOOD_GAIN = 2.0
UNBOUNDED = -np.inf, np.inf


@dataclass(frozen=True, eq=False)
class LatentGrid:
    """The intervals of latent values that `cells` record, after `shift` is added to them.

    `shift` is 0 for rounding to the nearest step, and half a step for rounding up. If
    `is_positive`, no value is recorded as 0, so the first positive cell extends to 0.
    """

    cells: RoundingCells
    is_positive: bool
    shift: float = 0.0

    def find_recorded_intervals(self, y: Array) -> ResponseIntervals:
        """Return the latent interval of each recorded value in `y`."""
        first_midpoint = -np.inf
        if self.is_positive:
            midpoint, width = self.cells.observe(np.zeros(1), UNBOUNDED)
            is_zero_cell = midpoint < width / 4
            (first_midpoint,), _ = self.cells.observe(midpoint + is_zero_cell * width, UNBOUNDED)
        midpoints, widths = self.cells.observe(np.maximum(y, first_midpoint), UNBOUNDED)
        lower = midpoints - widths / 2 - self.shift
        return ResponseIntervals(np.where(midpoints > first_midpoint, lower, 0.0), lower + widths)

    def find_latent_intervals(self, y: Array) -> ResponseIntervals:
        """Return the interval that holds each latent value in `y`."""
        return self.find_recorded_intervals(y + self.shift)


class Censoring(ObservationProcess):
    """Censors latent responses at the model's limits or at drawn times, and rounds the others.

    Attributes
    ----------
    limits : tuple of float
        The latent values at which a response is censored. With rounding, these end a cell.
    follow_up : FollowUp or None
        The latent censoring times, if the design has events.
    """

    def __init__(self, model: CensoredModel, data: FittedBatch, grid: LatentGrid | None) -> None:
        self.model = model
        self.grid = grid
        self.cells = grid.cells if grid else None
        self.step = grid.cells.step if grid else 0.0
        (scale,) = data.fit.parameters["scale"]
        self.max_midpoint_width = MAX_MIDPOINT_WIDTH * scale / np.sqrt(data.design.weights)
        (y,) = data.y
        (censoring,) = model.find_censoring(data.dataset)
        self.censored_values = y[censoring != 0]
        self.limits = _find_latent_limits(model.limits, grid, y[censoring == 0])
        self.follow_up = None
        if data.design.event is not None:
            times = grid.find_recorded_intervals(y).upper if grid else y
            self.follow_up = FollowUp.estimate(times, censoring == 0)

    @classmethod
    def infer(cls, data: FittedBatch, resolution: float | None) -> Censoring | None:
        """Return the process of a model that allows for censoring, or None for any other."""
        model = data.model
        if not isinstance(model, CensoredModel):
            return None
        cells = _infer_uncensored_cells(model, data, resolution)
        if cells is None:
            return cls(model, data, None)
        nearest = cls(model, data, LatentGrid(cells, model.is_logarithmic))
        if not model.is_logarithmic or len(cells.spacings) > 1:
            return nearest
        upward = cls(model, data, LatentGrid(cells, True, cells.step / 2))
        gain = upward._compute_log_likelihood(data.dataset)
        gain -= nearest._compute_log_likelihood(data.dataset)
        if abs(gain) > MIN_LOG_LIKELIHOOD_GAIN:
            return upward if gain > 0 else nearest
        return cls(model, data, LatentGrid(cells, True, cells.step / 4))

    def get_cell_widths(self, values: Array) -> Array:
        """Return the widths of the cells of `values`, or ones if they are exact."""
        return self.cells.observe(values, UNBOUNDED)[1] if self.cells else np.ones(values.shape)

    def is_censored_value(self, values: Array) -> NDArray[np.bool_]:
        """Return a mask of the `values` that an observed censored row has."""
        return np.isin(values, self.censored_values)

    @np.errstate(all="ignore")  # A failed fit is NaN.
    def fit_recorded(
        self,
        model: Model,
        dataset: Dataset,
        rule: ResidualRule,
        rng: np.random.Generator,
        start: Fit | None = None,
    ) -> FittedBatch:
        """Fit the intervals of the observed `dataset`, or of simulations from the fit `start`.

        The Q-Q plot tests residuals that are spread over the intervals. Other diagnostics compare
        rows, for which that would be noise, so they get each row's expected magnitude.
        """
        design = dataset.design
        if start is None:
            intervals = self._find_observed_intervals(dataset)
        else:
            intervals = self._record_latent_responses(dataset.response, rng)
        fit, scores = self._fit_intervals(design, intervals, start)
        residuals = compute_expected_magnitudes(scores)
        ordinates = spread_residuals(scores)
        if rule.half_normal:
            residuals, ordinates = np.abs(residuals), np.abs(ordinates)
        censoring = np.isinf(intervals.upper).astype(np.int8) - np.isinf(intervals.lower)
        return FittedBatch(model, design, intervals.centers, fit, residuals, ordinates, censoring)

    def _find_observed_intervals(self, dataset: Dataset) -> ResponseIntervals:
        """Return the latent intervals of the observed `dataset`, in the response's units."""
        y = dataset.response
        censoring = self.model.find_censoring(dataset)
        cells = self.grid.find_recorded_intervals(y) if self.grid else ResponseIntervals(y, y)
        upper_limit = self.follow_up.times if self.follow_up else self.limits[1]
        return _censor_cells(cells, censoring < 0, censoring > 0, self.limits[0], upper_limit)

    def _record_latent_responses(self, y: Array, rng: np.random.Generator) -> ResponseIntervals:
        """Return the intervals in which the latent responses `y` are known to lie."""
        upper_limit: Array | float = self.limits[1]
        if self.follow_up:
            upper_limit = self.follow_up.draw_censoring_times(rng, len(y))
        cells = self.grid.find_latent_intervals(y) if self.grid else ResponseIntervals(y, y)
        return _censor_cells(
            cells, y <= self.limits[0], y >= upper_limit, self.limits[0], upper_limit
        )

    def _fit_intervals(
        self, design: Design, intervals: ResponseIntervals, start: Fit | None
    ) -> tuple[Fit, ResponseIntervals]:
        """Return the fit of `intervals`, and their bounds as normal scores."""
        transformed = ResponseIntervals(*map(self.model.transform_response, intervals))
        fitted = transformed.collapse_narrow(self.max_midpoint_width) if self.grid else transformed
        fit = self.model.fit_intervals(design, fitted, start)
        return fit, self.model.compute_normal_scores(design, transformed, fit)

    @np.errstate(all="ignore")
    def _compute_log_likelihood(self, dataset: Dataset) -> float:
        """Return the maximized log probability of the rounded and censored observed `dataset`."""
        _, (lower, upper) = self._fit_intervals(
            dataset.design, self._find_observed_intervals(dataset), None
        )
        return float(np.log(np.fmax(ndtr(-lower) - ndtr(-upper), MIN_TAIL_PROBABILITY)).sum())


def _censor_cells(
    cells: ResponseIntervals,
    is_below: NDArray[np.bool_],
    is_above: NDArray[np.bool_],
    lower_limit: float,
    upper_limit: Array | float,
) -> ResponseIntervals:
    """Return `cells` truncated to the limits, with the tail beyond a limit for a censored row."""
    lower = np.where(is_above, upper_limit, np.maximum(cells.lower, lower_limit))
    upper = np.where(is_below, lower_limit, np.minimum(cells.upper, upper_limit))
    return ResponseIntervals(np.where(is_below, -np.inf, lower), np.where(is_above, np.inf, upper))


def _infer_uncensored_cells(
    model: CensoredModel, data: FittedBatch, resolution: float | None
) -> RoundingCells | None:
    """Return the cells of the uncensored values in `data` at `resolution`, or None if exact."""
    if resolution == 0:
        return None
    is_uncensored = model.find_censoring(data.dataset)[0] == 0
    y = data.y[0, is_uncensored]
    if resolution:
        # Censored rows get a value on the grid, so that an error names the right row.
        return create_stated_grid(
            np.where(is_uncensored, data.y[0], np.sort(y)[len(y) // 2]), resolution
        )
    error_sd = data.fit.parameters["scale"][0] / np.sqrt(data.design.weights.max())
    # On the log scale, the small values have the widest cells.
    return infer_cells(y, error_sd * (np.quantile(y, 0.1) if model.is_logarithmic else 1))


def _find_latent_limits(
    limits: tuple[float, float], grid: LatentGrid | None, uncensored: Array
) -> tuple[float, float]:
    """Return `limits` moved to the end of their cells, unless `uncensored` values share those."""
    lower, upper = limits
    if grid is None:
        return limits
    observed = grid.find_recorded_intervals(np.array([uncensored.min(), uncensored.max()]))
    if np.isfinite(lower):
        (end,) = grid.find_recorded_intervals(np.array([lower])).upper
        lower = end if end < observed.upper[0] else lower - grid.shift
    if np.isfinite(upper):
        (start,) = grid.find_recorded_intervals(np.array([upper])).lower
        upper = start if start > observed.lower[1] else upper - grid.shift
    return float(lower), float(upper)
