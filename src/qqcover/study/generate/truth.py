"""Compute the true values of estimands. An undefined value is NaN."""

from collections.abc import Iterator
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np

from qqcover.models.links import Link, identity
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng
from qqcover.study.config.specs import ResponseSpec, UserDistributionSpec
from qqcover.study.generate.designs import Variables
from qqcover.study.generate.distributions import Population, draw_values, iterate_components
from qqcover.study.generate.regression import RegressionGenerator
from qqcover.study.generate.sources import DatasetSource

# The truth for a user's distribution is simulated in batches, whose variance gives its error.
BATCH_COUNT = 32
BATCH_VALUES = 1 << 17
ZERO_Z_THRESHOLD = 5  # A simulated mean within this many standard errors of 0 is set to 0.
# If one value exceeds this fraction of the sum of squares, the variance is taken to be infinite.
MAX_SQUARE_FRACTION = 0.1


class Truth(NamedTuple):
    """The true value of one or more estimands, and its Monte Carlo error if it was simulated."""

    value: Array
    error: Array | float = 0.0


@lru_cache(maxsize=256)
def compute_sample_truth(source: DatasetSource, target: str) -> Truth:
    """Return the population mean, median or variance, as `target` says, of a sample's `source`."""
    distribution = source.spec.distribution
    assert not isinstance(distribution, ResponseSpec)
    if not distribution.calls:
        return Truth(np.array(getattr(Population(distribution), target)))
    x = np.array(
        [draw_values(distribution, rng, size).ravel() for rng, size in _iterate_batches(source)]
    )
    is_finite = np.isfinite(x)
    if not is_finite.all():
        x = np.ma.array(x, mask=~is_finite)
    return TRUTH_ESTIMATORS[target](x)


def _estimate_mean(x: Array) -> Truth:
    if not _has_variance(x):
        return Truth(np.array(np.nan))
    return _pool_batches(x.mean(axis=1), snaps_to_zero=True)


def _estimate_variance(x: Array) -> Truth:
    squares = (x - x.mean()) ** 2
    if not _has_variance(squares):
        return Truth(np.array(np.nan))
    return _pool_batches(squares.mean(axis=1))


def _estimate_median(x: Array) -> Truth:
    return _pool_batches(np.ma.median(x, axis=1), snaps_to_zero=True)


# Each takes simulated values of shape (BATCH_COUNT, value_count).
TRUTH_ESTIMATORS = frozendict(
    mean=_estimate_mean, variance=_estimate_variance, median=_estimate_median
)


@lru_cache(maxsize=256)
def compute_true_coefficients(
    source: DatasetSource, link: Link | None, fits_mean: bool = True
) -> Truth:
    """Return the coefficients for a fit with `link`, or with the generating link if it is None.

    If `fits_mean` is false, as for t errors, the fit estimates the center of symmetric errors.
    """
    regression = source.regression
    distribution = source.spec.distribution
    assert regression
    coefficients = np.array(source.spec.coefficients)
    if link and link.name != regression.link.name:
        return Truth(np.nan * coefficients)
    if isinstance(distribution, ResponseSpec):
        return Truth(coefficients)
    shift = (
        _simulate_shift(source)
        if distribution.calls
        else _compute_exact_shift(regression, fits_mean)
    )
    if np.any(shift.value != 0) and regression.link.name != identity.name:
        return Truth(np.nan * coefficients)
    return Truth(coefficients + shift.value, shift.error)


@lru_cache(maxsize=256)
def compute_mean_coefficients(source: DatasetSource) -> Truth:
    """Return the coefficients of the response's mean, or NaN if it is not linear in the terms."""
    regression = source.regression
    distribution = source.spec.distribution
    assert regression
    if not isinstance(distribution, ResponseSpec):
        return compute_true_coefficients(source, identity)
    variables = _draw_probe_variables(regression)
    parameters = dict(distribution.parameters)
    zero_probability = distribution.zero_inflation or parameters.get("zero_inflation", 0)
    mean = (
        regression.link.inverse(regression.compute_fixed_predictor(variables))
        * distribution.trials
        * (1 - zero_probability)
    )
    # Random effects and omitted terms average out only under the identity link.
    if (source.spec.random_effects or source.spec.omitted) and regression.link.scale:
        mean = np.nan * mean
    return Truth(_solve_if_linear(mean, regression, variables))


def _compute_exact_shift(regression: RegressionGenerator, fits_mean: bool) -> Truth:
    """Return the shift of the coefficients that errors with a nonzero center cause."""
    assert not isinstance(regression.spec.distribution, ResponseSpec)
    population = Population(regression.spec.distribution)
    if fits_mean:
        center = population.mean
    else:
        center = population.median if population.is_symmetric else np.nan
    if not regression.spec.spread:
        return Truth(np.r_[center, np.zeros(len(regression.terms) - 1)])
    variables = _draw_probe_variables(regression)
    return Truth(
        _solve_if_linear(center * regression.compute_error_scale(variables), regression, variables)
    )


def _simulate_shift(source: DatasetSource) -> Truth:
    """Return the simulated shift of the coefficients that a user's errors cause."""
    regression = source.regression
    distribution = source.spec.distribution
    shifts = []
    error_batches = []
    assert regression
    assert not isinstance(distribution, ResponseSpec)
    takes_terms = any(
        isinstance(leaf, UserDistributionSpec) and leaf.takes_terms
        for _, leaf in iterate_components(distribution)
    )
    names = regression.terms if takes_terms or source.spec.spread else regression.terms[:1]
    for rng, size in _iterate_batches(source):
        variables = regression.designs.draw_variables(rng, size[0])
        errors = regression.draw_errors(rng, size, variables)
        is_finite = np.isfinite(errors).ravel()
        matrix = _build_matrix(names, variables, size)
        error_batches.append(errors.ravel()[is_finite])
        shifts.append(np.linalg.lstsq(matrix[is_finite], error_batches[-1])[0])
    shift = _pool_batches(np.array(shifts), snaps_to_zero=True)
    if not _has_variance(np.concatenate(error_batches)):
        shift = Truth(np.nan * shift.value, shift.error)
    return Truth(*(np.pad(part, (0, len(regression.terms) - len(names))) for part in shift))


def _draw_probe_variables(regression: RegressionGenerator) -> Variables:
    return regression.designs.draw_variables(create_rng("truth"), max(4096 // regression.spec.n, 1))


def _build_matrix(names: tuple[str, ...], variables: Variables, shape: tuple[int, ...]) -> Array:
    return np.column_stack([np.broadcast_to(variables[name], shape).ravel() for name in names])


def _solve_if_linear(means: Array, regression: RegressionGenerator, variables: Variables) -> Array:
    """Return the coefficients that reproduce `means` exactly from `variables`, or else NaN."""
    shape = np.broadcast_shapes(*(values.shape for values in variables.values()))
    matrix = _build_matrix(regression.terms, variables, shape)
    means = np.broadcast_to(means, shape).ravel()
    if not np.isfinite(means).all() or not np.isfinite(matrix).all():
        return np.full(len(regression.terms), np.nan)
    coefficients = np.linalg.lstsq(matrix, means)[0]
    tolerance = 1e-10 * np.abs(means).max()
    coefficients[np.abs(coefficients * matrix).max(axis=0) <= tolerance] = 0
    is_linear = np.abs(matrix @ coefficients - means).max() <= 10 * tolerance
    return np.where(is_linear, coefficients, np.nan)


def _iterate_batches(
    source: DatasetSource,
) -> Iterator[tuple[np.random.Generator, tuple[int, int]]]:
    """Yield the random generator and the shape, (dataset_count, n), of each batch."""
    shape = ceil(BATCH_VALUES / source.n), source.n
    for batch in range(BATCH_COUNT):
        yield create_rng("truth", source.identity, batch), shape


def _pool_batches(by_batch: Array, snaps_to_zero: bool = False) -> Truth:
    """Return the mean of `by_batch` over axis 0, with its standard error."""
    by_batch = np.ma.filled(by_batch, np.nan)
    value = by_batch.mean(axis=0)
    error = by_batch.std(axis=0, ddof=1) / np.sqrt(BATCH_COUNT)
    return Truth(
        np.where(snaps_to_zero & (np.abs(value) < ZERO_Z_THRESHOLD * error), 0, value), error
    )


def _has_variance(x: Array) -> bool:
    """Return whether the simulated values `x` are consistent with a finite variance."""
    squares = (x - x.mean()) ** 2
    return bool(squares.size and squares.max() <= MAX_SQUARE_FRACTION * squares.sum())
