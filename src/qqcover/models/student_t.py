"""Regression with Student-t errors, by maximum likelihood."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.distributions.axis import AxisRule, EstimatedAxes, ReferenceQuantiles
from qqcover.distributions.builtin import StudentTDistribution
from qqcover.errors import InputError
from qqcover.models.least_squares import (
    add_scaled_errors,
    compute_row_scales,
    compute_scaled_residuals,
    validate_residual_variance,
)
from qqcover.models.model import Fit, Model, create_fit_masking_failures
from qqcover.models.prediction import LocationScaleDistribution
from qqcover.numerics.kernel import Array, Integers, summing_kernel
from qqcover.numerics.newton import (
    LikelihoodDerivatives,
    VarianceInflationScale,
    maximize_likelihood,
    select_best_optimum,
)
from qqcover.numerics.stirling import gamma_remainder

MIN_DF = 1.0
MAX_DF = 1000.0
LOG_SCALE_BOUNDS = (np.log(1e-13), np.log(10.0))  # relative to the least-squares scale
DF_SCALE = VarianceInflationScale(4.0)
# Simulations share axes on a grid in 1 / df whose step is well below its standard error.
AXIS_STEP = 0.25  # times 1 / sqrt(n)
# A simulation is used if its 1 / df is within this / sqrt(n) of the data's. That is about half a
# standard error, which maintains the calibrated band's type I error rate at n = 20.
MAX_INVERSE_DF_DISTANCE = 0.56


def get_df_bounds(n: int, k: int) -> tuple[float, float]:
    """Return the bounds of df for `n` observations and `k` coefficients.

    They are max(1, 4k / (n - k)) and 1000. Below k / (n - k), a fit through k points has unbounded
    likelihood as its scale goes to 0. Slightly above that, such fits are still spurious local
    maxima.
    """
    return min(max(MIN_DF, 4 * k / (n - k)), MAX_DF), MAX_DF


class DfAxes(EstimatedAxes):
    """Reference quantiles of the t distribution at each dataset's estimated df."""

    reuses_axes = False

    def estimate(self, ordered: Array, parameters: Mapping[str, Array], simulated: bool) -> Array:
        df = parameters["df"][:, None]
        step = AXIS_STEP / np.sqrt(len(self.positions))
        return 1 / (step * (np.floor(1 / df / step) + 0.5)) if simulated else df

    def axis(self, shapes: tuple[float, ...]) -> ReferenceQuantiles:
        (df,) = shapes
        return ReferenceQuantiles(
            StudentTDistribution(df),
            self.positions,
            self.known,
            {"df": df},
            f"t (df = {df:.3g})",
        )

    def is_near(self, shapes: tuple[float, ...], origin: tuple[float, ...]) -> bool:
        return (
            abs(1 / shapes[0] - 1 / origin[0]) * np.sqrt(len(self.positions))
            <= MAX_INVERSE_DF_DISTANCE
        )


class StudentTModel(Model):
    """The model y = offset + X b + scale * T(df) / sqrt(w)."""

    title = "a linear model with Student-t errors"
    residual_kinds: ClassVar[dict[str, bool]] = {"scaled": True}
    nested_distributions = "t", "normal", "cauchy"

    def validate_data(self, dataset: Dataset) -> None:
        validate_residual_variance(dataset.design, dataset.response[0])
        if np.isnan(self.fit(dataset).mean).any():
            raise InputError(
                "the Student-t likelihood is unbounded: so many observations are tied or "
                "exactly collinear that the scale estimate tends to 0."
            )

    @np.errstate(all="ignore")
    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        """Return the better of two fits to `y`, started from least squares at each bound of df.

        The likelihood can be multimodal. `start` is ignored, so that simulations are fitted exactly
        as the data were.
        """
        design = dataset.design
        basis = design.basis
        _, k, n = design.terms.shape
        coordinates, residuals, norm = basis.project_responses(dataset.response - design.offset)
        unit = norm[:, None] / np.sqrt(n)
        standardized = residuals / unit
        estimates = select_best_optimum(
            *(_maximize_from_df(design, standardized, df) for df in get_df_bounds(n, k))
        )
        coordinates += unit * estimates[:, :k]
        return create_fit_masking_failures(
            basis.to_coefficients(coordinates),
            basis.compute_linear_predictor(coordinates, design.offset),
            scale=unit[:, 0] * np.exp(estimates[:, k]),
            df=DF_SCALE.inverse(estimates[:, k + 1]).clip(*get_df_bounds(n, k)),
        )

    def predict_distribution(self, design: Design, fit: Fit) -> LocationScaleDistribution:
        errors = StudentTDistribution(fit.parameters["df"][:, None])
        return LocationScaleDistribution(errors, fit.mean, compute_row_scales(design, fit))

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        errors = rng.standard_t(fit.parameters["df"][0], (draws, len(design.weights)))
        return add_scaled_errors(design, fit, errors)

    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        return compute_scaled_residuals(dataset.design, dataset.response, fit)

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        z = compute_scaled_residuals(dataset.design, dataset.response, fit)
        df = fit.parameters["df"][:, None]
        return np.sqrt((df + 1) * (df + 3)) * z / (df + z * z)

    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the inverse of the Fisher information X'WX (df + 1) / ((df + 3) scale^2)."""
        df = fit.parameters["df"]
        variance = fit.parameters["scale"] ** 2 * (df + 3) / (df + 1)
        return variance[:, None, None] * dataset.design.basis.compute_covariance()

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        distribution = self.predict_distribution(dataset.design, fit)
        return distribution.log_density(dataset.response).sum(axis=1)

    def create_axis_rule(self, residual: str, positions: Array, k: int) -> AxisRule:
        return DfAxes(positions, (0.0, 1.0))


def _maximize_from_df(design: Design, y: Array, df: float) -> tuple[Array, Array]:
    """Maximize the likelihood of the standardized least-squares residuals `y`, starting at `df`.

    Return (estimates, log_likelihood). The last two estimates are log(scale) and df on DF_SCALE.
    """
    _, k, n = design.terms.shape
    zero = np.zeros(n)
    root_weights = np.sqrt(design.weights)

    def compute_likelihood(
        dataset_indices: Integers, eta: Array, parameters: Array
    ) -> LikelihoodDerivatives:
        return _compute_derivatives(y[dataset_indices] - eta, root_weights, parameters)

    start = np.zeros((len(y), k + 2))
    start[:, k:] = np.log(df / (df + 1)), DF_SCALE.link(df)
    bounds = np.array([LOG_SCALE_BOUNDS, DF_SCALE.link(np.array(get_df_bounds(n, k)))[::-1]])
    estimates, log_likelihood = maximize_likelihood(
        compute_likelihood, design.basis, zero, start, np.tile(bounds, (len(y), 1, 1))
    )

    # The scale tends to 0 if p observations are fitted exactly, with p >= df (n - p).
    absolute_residuals = (
        np.abs(y - design.basis.compute_linear_predictor(estimates, zero)) * root_weights
    )
    exact_fit_count = (absolute_residuals < 0.01 * np.exp(estimates[:, k, None])).sum(axis=1)
    is_degenerate = exact_fit_count > 0.999 * DF_SCALE.inverse(estimates[:, k + 1]) * (
        n - exact_fit_count
    )
    estimates[is_degenerate] = np.nan
    log_likelihood[is_degenerate] = np.nan
    return estimates, log_likelihood


def _compute_derivatives(
    residuals: Array, root_weights: Array, parameters: Array
) -> LikelihoodDerivatives:
    """Return the log-likelihood of `residuals` and its derivatives at `parameters`.

    With z the scaled residual, each observation contributes, up to a constant,

    c(df) - log(scale) - (df + 1) / 2 log(1 + z^2 / df).
    """
    n = residuals.shape[1]
    log_scale = parameters[:, 0]
    df = DF_SCALE.inverse(parameters[:, 1])
    first_derivative, second_derivative = DF_SCALE.compute_derivatives(df)
    inverse_scale = np.exp(-log_scale)
    squares = np.square(residuals * root_weights * (inverse_scale / np.sqrt(df))[:, None])
    log_sum = np.log1p(squares).sum(axis=1)
    eta_derivatives = np.empty((4, *residuals.shape))
    u_sum, product_sum = _compute_row_terms(
        residuals, root_weights, inverse_scale, df, first_derivative, eta_derivatives
    )

    log_normalizer, df_gradient, df_hessian = n * _compute_log_normalizer(df)
    df_gradient += ((1 + 1 / df) * u_sum - log_sum) / 2
    df_hessian += ((df - 1) * u_sum - (df + 1) * product_sum) / (2 * df**2)
    cross = ((1 + 1 / df) * product_sum - u_sum) * first_derivative
    information = [
        2 * (df + 1) * product_sum,
        cross,
        cross,
        -(df_hessian * first_derivative**2 + df_gradient * second_derivative),
    ]
    return LikelihoodDerivatives(
        log_normalizer - n * log_scale - (df + 1) / 2 * log_sum,
        eta_derivatives[0],
        eta_derivatives[1],
        np.column_stack([(df + 1) * u_sum - n, df_gradient * first_derivative]),
        np.column_stack(information).reshape(-1, 2, 2),
        eta_derivatives[2:],
    )


def _compute_log_normalizer(df: Array) -> Array:
    """Return c(df) and its first two derivatives, with shape (3, len(df)).

    Up to a constant, c(df) = log(Gamma((df + 1) / 2) / Gamma(df / 2) / sqrt(df)).
    """
    log = np.log1p(1 / df)
    leading = np.array([(df + 1) * log, log - 1 / df, 1 / (df**2 * (df + 1))]) / 2
    remainders = gamma_remainder((df + 1) / 2) - gamma_remainder(df / 2)
    return leading + remainders * [[1], [1 / 2], [1 / 4]]


@summing_kernel
def _compute_row_terms(
    residuals: Array,
    root_weights: Array,
    inverse_scale: Array,
    dfs: Array,
    first_derivative: Array,
    eta_derivatives: Array,
) -> Array:
    """Fill `eta_derivatives`, and return each dataset's sums of u and u (1 - u).

    Here u = z^2 / (df + z^2). The four rows of `eta_derivatives` are the score, the curvature, and
    the mixed derivatives with log(scale) and with df.
    """
    dataset_count, n = residuals.shape
    sums = np.empty((2, dataset_count))
    for j in range(dataset_count):
        df = dfs[j]
        dataset_inverse_scale = inverse_scale[j]
        df_slope = first_derivative[j]
        residual = residuals[j]
        scores = eta_derivatives[0, j]
        curvatures = eta_derivatives[1, j]
        mixed_scale = eta_derivatives[2, j]
        mixed_df = eta_derivatives[3, j]
        u_sum = 0.0
        product_sum = 0.0
        for i in range(n):
            dz_dy = root_weights[i] * dataset_inverse_scale
            z = residual[i] * dz_dy
            r = 1 / (df + z * z)
            u = z * z * r
            complement = df * r
            score = (df + 1) * z * r * dz_dy
            scores[i] = score
            curvatures[i] = (df + 1) * r * (complement - u) * dz_dy * dz_dy
            mixed_scale[i] = 2 * score * complement
            mixed_df[i] = (r - u) * z * r * dz_dy * df_slope
            u_sum += u
            product_sum += u * complement
        sums[0, j] = u_sum
        sums[1, j] = product_sum
    return sums


student_t = StudentTModel()
