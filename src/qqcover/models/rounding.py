"""Rounding as an observation process, which records the cell that each response falls into."""

from dataclasses import replace

import numpy as np

from qqcover.dataset import Dataset
from qqcover.errors import InputError
from qqcover.models.model import Fit, Model
from qqcover.models.observation import FittedBatch, ObservationProcess, ObservedQQPlot, ResidualRule
from qqcover.models.rounding_cells import RoundingCells, create_stated_grid, infer_cells
from qqcover.models.sample import SampleModel
from qqcover.numerics.intervals import compute_interval_quantiles
from qqcover.numerics.kernel import Array, Integers


class Rounding(ObservationProcess):
    """Records the midpoint of each value's cell, which is truncated to `support`."""

    cells: RoundingCells

    def __init__(self, cells: RoundingCells, support: tuple[float, float]) -> None:
        self.cells = cells
        self.support = support
        self.step = cells.step

    @classmethod
    def infer(cls, data: FittedBatch, resolution: float | None) -> Rounding | None:
        """Return the rounding of the one response in `data`, or None if it is exact.

        A positive `resolution` is the step, 0 declares the values exact, and None infers the cells.
        """
        cells = _infer_model_cells(data, resolution)
        return cls(cells, (data.model.support_lower, data.model.support_upper)) if cells else None

    def record(self, y: Array) -> Array:
        """Return the midpoints of the cells of `y`."""
        return self.cells.observe(y, self.support)[0]

    def get_cell_widths(self, values: Array) -> Array:
        """Return the untruncated widths of the cells of `values`."""
        return self.cells.observe(values, (-np.inf, np.inf))[1]

    def fit_recorded(
        self,
        model: Model,
        dataset: Dataset,
        rule: ResidualRule,
        rng: np.random.Generator,
        start: Fit | None = None,
    ) -> FittedBatch:
        """Fit the cell midpoints, and use quantiles of the residuals' intervals as Q-Q ordinates.

        A Q-Q plot of the midpoints would be tested on the positions of its steps, which the
        estimates determine.
        """
        midpoints, widths = self.cells.observe(dataset.response, self.support)
        is_sample = isinstance(model, SampleModel)
        recorded = dataset.with_response(
            midpoints if is_sample else np.ascontiguousarray(midpoints)
        )
        fit = model.fit(recorded, start)
        residuals = rule.compute_residuals(recorded, fit, rng)
        batch = FittedBatch(model, recorded.design, recorded.response, fit, residuals)
        if is_sample:  # Its residuals are a monotone function of its values.
            quantiles = dataset.with_response(compute_interval_quantiles(midpoints, widths))
            return replace(batch, ordinates=rule.compute_residuals(quantiles, fit, rng))
        if rule.half_normal:
            residuals = model.compute_residuals(rule.residual, recorded, fit, rng)
        residual_widths = _compute_residual_widths(batch, widths, rule.residual, rng)
        ordinates = compute_interval_quantiles(residuals, residual_widths)
        return replace(batch, ordinates=np.abs(ordinates) if rule.half_normal else ordinates)

    def estimate_latent_model(
        self, y: Array, data: FittedBatch, plot: ObservedQQPlot
    ) -> tuple[Model, Fit]:
        """Return the model and fit of the values before rounding, which have a smaller variance."""
        design = data.design
        parameters = dict(data.fit.parameters)
        midpoints, widths = self.cells.observe(y, self.support)
        if design.random_terms and "scale" in parameters:  # Random effects use degrees of freedom.
            variance = float(parameters["scale"][0] ** 2)
        else:
            errors = (data.y - data.fit.mean) * np.sqrt(design.weights)
            variance = float(np.var(errors, ddof=max(design.k, 1)))
        latent_variance = estimate_latent_variance(data, widths[0], variance)
        if "scale" in parameters:
            parameters["scale"] = parameters["scale"] * np.sqrt(latent_variance / variance)
        location, scale = plot.fit_line()
        if not (design.k or plot.is_fully_specified) and np.isinf(plot.axis.law.support()).all():
            quantiles = compute_interval_quantiles(midpoints, widths)
            scale *= np.sqrt(latent_variance / quantiles.var(ddof=1))
        model = data.model.with_axis(plot.axis, location, scale)
        return model, replace(data.fit, parameters=parameters)

    def record_order_statistics(
        self,
        model: SampleModel,
        ranks: Integers,
        probabilities: Array,
        y: Array,
        rng: np.random.Generator,
    ) -> Array:
        """Return the values that `compute_interval_quantiles` gives at `ranks` for full samples.

        That needs the first and last rank in each cell. The values between two of `ranks` are
        uniform in probability, so the counts that tie with the lower and the upper are multinomial.
        """
        midpoints, widths = self.cells.observe(y, self.support)
        lower = np.maximum(midpoints - widths / 2, model.support_lower)
        upper = midpoints + widths / 2
        rows, columns = np.nonzero(midpoints[:, :-1] != midpoints[:, 1:])
        below = rows, columns
        above = rows, columns + 1
        between_count = np.diff(ranks)[columns] - 1
        cell_end = model.cdf(upper[below])
        cell_start = model.cdf(lower[above])
        u_below = probabilities[below]
        u_above = probabilities[above]
        tied_below = rng.binomial(
            between_count, _compute_fraction(cell_end - u_below, u_above - u_below)
        )
        tied_above = rng.binomial(
            between_count - tied_below, _compute_fraction(u_above - cell_start, u_above - cell_end)
        )
        first_ranks = np.zeros(y.shape)
        first_ranks[above] = ranks[columns + 1] - tied_above
        first_ranks = np.maximum.accumulate(first_ranks, axis=1)
        last_ranks = np.full(y.shape, float(ranks[-1]))
        last_ranks[below] = ranks[columns] + tied_below
        last_ranks = np.minimum.accumulate(last_ranks[:, ::-1], axis=1)[:, ::-1]
        tie_counts = last_ranks - first_ranks + 1
        return lower + (upper - lower) * (ranks - first_ranks + 0.5) / tie_counts


def estimate_latent_variance(data: FittedBatch, widths: Array, variance: float) -> float:
    """Return the error variance before rounding, given the `variance` after it, at weight 1.

    A cell adds width^2 / 12 (Sheppard's correction). Rows are weighted by their information, as
    those whose cells are wide relative to their errors say little about the variance.
    """
    weights, mean = data.design.weights, data.fit.mean[0]
    errors = data.y[0] - mean
    squares = weights * (errors if data.design.k else errors - errors.mean()) ** 2
    squares *= variance / squares.mean()
    added = weights * widths**2 / 12
    # Sheppard's correction fails where all simulated values would fall into one cell.
    min_variance = added.min() * max(1 - 12 * mean.var() / np.mean(widths**2), 0.05)
    for _ in range(8):
        information = (variance / (variance + added)) ** 2
        variance = max(np.average(squares - added, weights=information), min_variance)
    return float(variance)


def _infer_model_cells(data: FittedBatch, resolution: float | None) -> RoundingCells | None:
    """Return the cells of the one response in `data` at `resolution`, or None if it is exact."""
    if data.model.discrete and resolution:
        raise InputError("counts are exact, so they take no resolution.")
    if data.model.discrete or resolution == 0:
        return None
    y = data.y[0]
    if resolution:
        return create_stated_grid(y, resolution)
    errors = y - data.fit.mean[0]
    scaled = errors * np.sqrt(data.design.weights / data.design.weights.max())
    interquartile_range = np.ptp(np.quantile(scaled, [0.25, 0.75]))
    cells = infer_cells(y, min(scaled.std(), interquartile_range or np.inf))
    # Rounding errors alone have a median size of step / 4 and an sd of 0.29 steps. Errors far below
    # that come from an identity among integers, whose rounded simulations would all fit perfectly.
    step = cells.step if cells and data.design.k else 0.0
    is_identity = np.median(np.abs(errors)) < step / 10 and errors.std() < 0.35 * step
    return None if is_identity else cells


def _compute_residual_widths(
    batch: FittedBatch, widths: Array, kind: str, rng: np.random.Generator
) -> Array:
    """Convert the cell `widths` of `batch` to the scale of its residuals of type `kind`."""
    if not batch.model.can_refit_subset:  # A user's model has residuals only at its fitted values.
        return widths / np.std(batch.y - batch.fit.mean, axis=1, keepdims=True)
    if kind == "studentized":  # These diverge if a value moves while the scale estimate is fixed.
        kind = "standardized"
    lower, upper = (
        batch.model.compute_residuals(kind, Dataset(batch.design, y), batch.fit, rng)
        for y in (batch.y - 0.25 * widths, batch.y + 0.25 * widths)
    )
    return 2 * np.abs(upper - lower)


def _compute_fraction(part: Array, total: Array) -> Array:
    """Return `part` / `total`, clipped to [0, 1]."""
    return np.nan_to_num(part / np.maximum(total, 1e-300)).clip(0, 1)
