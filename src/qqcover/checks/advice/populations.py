"""Populations in which a model's fitted coefficients are true, and errors resemble the data's."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from qqcover.checks.advice.sizes import predict_error_sizes
from qqcover.checks.correlated_errors import (
    ErrorCorrelation,
    RowLayout,
    Simulator,
    has_unmodeled_correlation,
    simulate_quantiles,
)
from qqcover.dataset import Dataset, Design
from qqcover.inference.intervals.working_model import WorkingModel
from qqcover.models.glm.model import GLM
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array

OVERDISPERSION_THRESHOLD = 2  # standard errors by which counts must be overdispersed


class BootstrapPopulation(NamedTuple):
    """A simulator of responses, and what was estimated for it beyond the model."""

    simulate: Simulator
    is_estimated: bool  # whether the variance's inflation comes from the data
    is_heteroscedastic: bool  # whether it differs between rows


def create_population(
    model: Model, dataset: Dataset, fit: Fit, rng: np.random.Generator
) -> BootstrapPopulation:
    """Return the population of `fit`, correlated along any `cluster` and `time` of `dataset`."""
    design = dataset.design
    if design.random_terms or model.has_serial_errors:
        return BootstrapPopulation(partial(model.simulate_responses, design, fit), False, False)
    if isinstance(model, GLM) and model.support_lower > -np.inf:
        population = _create_mixture_population(model, dataset, fit)
    elif model.support_lower > -np.inf:
        population = _create_log_resampling_population(model, dataset, fit)
    else:
        population = _create_resampling_population(model, dataset, fit)
    if not has_unmodeled_correlation(model, design):
        return population
    correlation = ErrorCorrelation.from_fit(model, dataset, fit, population.simulate, rng)
    quantiles = simulate_quantiles(population.simulate, design.n, rng)
    simulate = partial(correlation.simulate, RowLayout.from_design(design), quantiles)
    return population._replace(simulate=simulate)


def _create_resampling_population(model: Model, dataset: Dataset, fit: Fit) -> BootstrapPopulation:
    """Return a population that resamples the residuals, rescaled to each row's error scale."""
    design = dataset.design
    leverage = _compute_leverage(model, dataset, fit)
    weights = (
        model.compute_information(design, fit)[0] if design.parameter_terms else design.weights
    )
    residuals = ((dataset.response - fit.mean) * np.sqrt(weights / (1 - leverage)))[0]
    sizes = predict_error_sizes(
        design, np.abs(residuals), model.predict_linear_predictor(design, fit)[0]
    )
    errors, error_scales = residuals / sizes, sizes / np.sqrt(weights)
    errors -= _estimate_centre(model, errors)

    def simulate(rng: np.random.Generator, draws: int) -> Array:
        return fit.mean + error_scales * rng.choice(errors, (draws, design.n))

    is_heteroscedastic = bool(np.ptp(sizes))
    return BootstrapPopulation(
        simulate, is_estimated=is_heteroscedastic, is_heteroscedastic=is_heteroscedastic
    )


def _create_log_resampling_population(
    model: Model, dataset: Dataset, fit: Fit
) -> BootstrapPopulation:
    """Resample the errors of log(y), for a model of lifetimes, keeping each row's location."""
    design = dataset.design
    eta = model.predict_linear_predictor(design, fit)
    residuals = (np.log(dataset.response) - eta)[0] / np.sqrt(1 - design.basis.leverage.ravel())
    sizes = predict_error_sizes(design, np.abs(residuals), eta[0])
    errors = residuals / sizes
    # The location that the model estimates is proportional to the size of the errors.
    intercept_only = Dataset(Design.from_terms(np.ones((1, 1, design.n))), np.exp(errors)[None])
    errors -= model.fit(intercept_only).coefficients[0, 0]

    def simulate(rng: np.random.Generator, draws: int) -> Array:
        return np.exp(eta + sizes * rng.choice(errors, (draws, design.n)))

    is_heteroscedastic = bool(np.ptp(sizes))
    return BootstrapPopulation(simulate, is_heteroscedastic, is_heteroscedastic)


def _estimate_centre(model: Model, errors: Array) -> float:
    """Return the location of `errors` that `model` estimates: their mean, unless it is robust."""
    if isinstance(model, GLM):
        return float(errors.mean())
    intercept_design = Design.from_terms(np.ones((1, 1, len(errors))))
    return float(
        np.nan_to_num(model.fit(Dataset(intercept_design, errors[None])).coefficients[0, 0])
    )


def _create_mixture_population(model: GLM, dataset: Dataset, fit: Fit) -> BootstrapPopulation:
    """Return a population that mixes `model` over random means, to match each row's variance.

    A variance below the model's cannot be simulated this way, and is left to `_correct_coverage`.
    """
    design = dataset.design
    if model.is_binary(design):  # the mean of 0/1 fixes its variance
        return BootstrapPopulation(
            partial(model.simulate_responses, design, fit),
            is_estimated=False,
            is_heteroscedastic=False,
        )
    leverage = _compute_leverage(model, dataset, fit)
    squares = (model.compute_scores(dataset, fit) ** 2 / (1 - leverage))[0]
    # Extra variance in counts usually grows with the mean, too weakly for a test to find.
    threshold = 1 + OVERDISPERSION_THRESHOLD * np.sqrt(2 / design.n)
    is_overdispersed = model.discrete and squares.mean() > threshold
    linear_predictor = model.predict_linear_predictor(design, fit)[0]
    dispersion = predict_error_sizes(design, squares, linear_predictor, is_overdispersed)
    distribution, mean = model.predict_distribution(design, fit), fit.mean
    squared_cv = np.zeros_like(mean)  # the squared coefficient of variation of the random means
    if model.has_orthogonal_parameters:  # Otherwise random means would bias the fit.
        squared_cv = (
            np.maximum(dispersion - 1, 0) * distribution.variance / distribution.expected**2
        )
    squared_cv = np.maximum(squared_cv, 1e-12)

    def simulate(rng: np.random.Generator, draws: int) -> Array:
        size = draws, design.n
        if model.max_mean == 1:
            precision = np.maximum((1 - mean) / (mean * squared_cv) - 1, 0.1)
            means = rng.beta(mean * precision, (1 - mean) * precision, size).clip(1e-12, 1 - 1e-12)
        else:
            means = mean * np.maximum(rng.gamma(1 / squared_cv, squared_cv, size), 1e-100)
        return model.simulate_responses(design, replace(fit, mean=means), rng, draws)

    return BootstrapPopulation(
        simulate, is_estimated=True, is_heteroscedastic=bool(np.ptp(dispersion))
    )


def _compute_leverage(model: Model, dataset: Dataset, fit: Fit) -> Array:
    """Return each row's leverage in `fit`, (1, n), below 1."""
    return np.minimum(WorkingModel.from_fit(model, dataset, fit).basis.leverage, 1 - 1e-10)
