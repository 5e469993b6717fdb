"""Weighted least squares."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.distributions.axis import AxisRule, ReferenceQuantiles
from qqcover.distributions.builtin import StudentTDistribution
from qqcover.distributions.families import NORMAL, Distribution
from qqcover.distributions.reference import NORMAL_REFERENCE, Reference
from qqcover.distributions.reference_axes import create_error_axis_rule
from qqcover.distributions.sampling import create_sampler
from qqcover.errors import InputError
from qqcover.models.links import Link
from qqcover.models.model import Fit, Model, create_fit_masking_failures
from qqcover.models.prediction import LocationScaleDistribution
from qqcover.numerics.kernel import Array
lazy from qqcover.models.glm.families.gaussian import gaussian


@dataclass(frozen=True)
class LeastSquaresModel(Model):
    """The model y = offset + X b + scale * errors / sqrt(w).

    The scale is estimated by scale^2 = sum(w e^2) / (n - k).
    """

    title = "a linear model"
    residual_kinds: ClassVar[dict[str, bool]] = {
        "studentized": True,
        "standardized": True,
        "raw": False,
    }
    links = "identity", "log", "inverse"
    pivotal = True

    reference: Reference = NORMAL_REFERENCE
    errors: Distribution = NORMAL  # the standardized error distribution, used for simulation
    # the (mean, sd) that standardize simulated errors
    error_moments: tuple[float, float] = 0.0, 1.0

    def validate_data(self, dataset: Dataset) -> None:
        validate_residual_variance(dataset.design, dataset.response[0])

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        design = dataset.design
        y = dataset.response
        coordinates, residuals, norm = design.basis.project_responses(_subtract_offset(design, y))
        mean = np.subtract(y, residuals, out=residuals)
        scale = norm / np.sqrt(self.get_residual_df(design))
        return create_fit_masking_failures(
            design.basis.to_coefficients(coordinates), mean, scale=scale
        )

    def predict_distribution(self, design: Design, fit: Fit) -> LocationScaleDistribution:
        mean, sd = self.error_moments
        scale = compute_row_scales(design, fit) / sd
        return LocationScaleDistribution(self.errors, fit.mean - scale * mean, scale)

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        errors = create_sampler(self.errors)(rng, (draws, design.n))
        mean, sd = self.error_moments
        return add_scaled_errors(
            design, fit, errors if self.errors is NORMAL else (errors - mean) / sd
        )

    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        """Return the residuals of type `kind`. With e = y - mean and leverage h, they are:

        raw           e sqrt(w)
        standardized  r = raw / (scale sqrt(1 - h))
        studentized   r sqrt((n - k - 1) / (n - k - r^2)), which uses the leave-one-out scale
        """
        design = dataset.design
        residuals = dataset.response - fit.mean
        if kind == "raw":
            residuals *= np.sqrt(design.weights)
            return residuals
        with np.errstate(divide="ignore", invalid="ignore"):
            residuals *= np.sqrt(design.weights / (1 - design.basis.leverage))
        residuals *= 1 / fit.parameters["scale"][:, None]
        if kind == "studentized":
            residuals *= _compute_studentizing_factor(residuals, self.get_residual_df(design))
        return residuals

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        return compute_scaled_residuals(dataset.design, dataset.response, fit)

    def get_residual_df(self, design: Design) -> float:
        return design.n - design.k

    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        variance = fit.parameters["scale"] ** 2
        return variance[:, None, None] * dataset.design.basis.compute_covariance()

    def compute_standard_errors(self, dataset: Dataset, fit: Fit) -> Array:
        return fit.parameters["scale"][:, None] * dataset.design.basis.compute_standard_errors()

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the log-likelihood at variance = rss / n, or NaN for non-normal errors."""
        design = dataset.design
        if not self.reference.is_normal:
            return np.full(len(dataset.response), np.nan)
        variance = fit.parameters["scale"] ** 2 * self.get_residual_df(design) / design.n
        return (np.log(design.weights).sum() - design.n * (np.log(2 * np.pi * variance) + 1)) / 2

    def create_axis_rule(self, residual: str, positions: Array, k: int) -> AxisRule:
        if not self.reference.is_normal:
            return create_error_axis_rule(self.reference, positions)
        if residual != "studentized":
            return super().create_axis_rule(residual, positions, k)
        df = len(positions) - k - 1
        axis = ReferenceQuantiles(
            StudentTDistribution(df), positions, (0.0, 1.0), name=f"t (df = {df})"
        )
        return AxisRule.from_axis(axis, normal=True)

    def with_link(self, link: Link) -> Model:
        super().with_link(link)  # Raises InputError for an unsupported link.
        return self if link == self.link else gaussian.with_link(link)

    def with_reference(self, reference: Reference) -> LeastSquaresModel:
        if reference.has_explicit_location_or_scale:
            raise InputError("a model estimates location and scale; the reference cannot fix them.")
        return replace(self, reference=reference.free_location_and_scale())

    def with_axis(
        self, axis: ReferenceQuantiles, location: float = 0.0, scale: float = 1.0
    ) -> LeastSquaresModel:
        if self.reference.is_normal:
            return self
        z = axis.quantiles  # Their mean and sd are finite even if the distribution's are not.
        return replace(self, errors=axis.law, error_moments=(float(z.mean()), float(z.std())))


def compute_row_scales(design: Design, fit: Fit) -> Array:
    """Return scale / sqrt(weights), with shape (dataset_count, n)."""
    return fit.parameters["scale"][:, None] / np.sqrt(design.weights)


def compute_scaled_residuals(design: Design, y: Array, fit: Fit) -> Array:
    """Return (y - mean) sqrt(weights) / scale, with the shape of `y`."""
    return (y - fit.mean) * np.sqrt(design.weights) / fit.parameters["scale"][:, None]


def validate_residual_variance(design: Design, y: Array) -> None:
    """Raise InputError if the residual variance of `y`, of shape (n,), cannot be estimated."""
    _, k, n = design.terms.shape
    if n < k + 2:
        raise InputError(
            f"too few observations: n={n}, but a model with {k} coefficients needs at least "
            f"{k + 2}."
        )
    *_, norm = design.basis.project_responses(y[None] - design.offset)
    if np.isnan(norm).any():
        cause = "the response is constant" if np.ptp(y) == 0 else "the model is a perfect fit"
        raise InputError(f"{cause}: every residual is zero, so the residual variance is 0.")


def add_scaled_errors(design: Design, fit: Fit, errors: Array) -> Array:
    """Return mean + scale * errors / sqrt(weights), with the shape of `errors`."""
    y = np.multiply(errors, compute_row_scales(design, fit), order="C")
    y += fit.mean
    return y


def _subtract_offset(design: Design, y: Array) -> Array:
    return y - design.offset if design.offset.any() else y


def _compute_studentizing_factor(standardized: Array, residual_df: float) -> Array:
    """Return the ratio of the scale to each leave-one-out scale.

    The ratio is finite even if the other observations fit perfectly.
    """
    ratio = np.square(standardized)
    np.subtract(residual_df, ratio, out=ratio)
    np.maximum(ratio, residual_df * np.finfo(float).eps, out=ratio)
    np.divide(residual_df - 1, ratio, out=ratio)
    return np.sqrt(ratio, out=ratio)


least_squares = LeastSquaresModel()
