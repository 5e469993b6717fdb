"""Tobit regression, and the lognormal and Weibull accelerated failure time models."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import gamma, ndtr, xlogy

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError, RowError
from qqcover.models.censored.follow_up import FollowUp
from qqcover.models.censored.likelihood import (
    LOG_ROOT_TWO_PI,
    ResponseIntervals,
    compute_derivatives,
)
from qqcover.models.censored.residuals import MIN_TAIL_PROBABILITY, spread_residuals
from qqcover.models.least_squares import (
    LeastSquaresModel,
    compute_row_scales,
    validate_residual_variance,
)
from qqcover.models.links import log
from qqcover.models.model import Fit, Model, create_fit_masking_failures
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import LikelihoodDerivatives, maximize_likelihood
from qqcover.numerics.normal import normal_quantile

MAX_INITIAL_ERROR = 5.0  # in scales; Newton's method is slow in the extreme value's upper tail
SEPARATION_TOLERANCE = 1e-6  # A censored row with less relative information constrains nothing.
MIN_UNCENSORED_COUNT = 2


@dataclass(frozen=True)
class UncensoredDistribution:
    """The distribution of each row's response under `model` before censoring."""

    model: CensoredModel
    eta: Array
    scale: Array

    def _compute_moment(self, order: int) -> Array:
        """Return E(Y^order), for a model of log(Y)."""
        scale = order * self.scale
        factor = gamma(1 + scale) if self.model.is_extreme_value else np.exp(scale**2 / 2)
        return np.exp(order * self.eta) * factor

    def _standardize(self, y: Array) -> Array:
        return (self.model.transform_response(y) - self.eta) / self.scale

    @property
    def expected(self) -> Array:
        return self._compute_moment(1) if self.model.is_logarithmic else self.eta

    @property
    def variance(self) -> Array:
        if self.model.is_logarithmic:
            return self._compute_moment(2) - self.expected**2
        return self.scale**2

    @property
    def zero_probability(self) -> Array:
        return np.zeros_like(self.eta)

    def cdf(self, y: Array) -> Array:
        z = self._standardize(y)
        return -np.expm1(-np.exp(z)) if self.model.is_extreme_value else ndtr(z)

    def log_density(self, y: Array) -> Array:
        z = self._standardize(y)
        standard = z - np.exp(z) if self.model.is_extreme_value else -z * z / 2 - LOG_ROOT_TWO_PI
        return standard - np.log(self.scale) - xlogy(self.model.is_logarithmic, y)


@dataclass(frozen=True)
class CensoredModel(Model):
    """The model link(y) = offset + X b + scale * errors / sqrt(w), by maximum likelihood.

    `Fit.mean` is the inverse link of the linear predictor: the median of a lognormal response, and
    the 63rd percentile of a Weibull one. Simulated responses are not yet censored.
    """

    title = "a censored normal model"
    residual_kinds: ClassVar[dict[str, bool]] = {"quantile": True}
    is_logarithmic: ClassVar[bool] = False
    is_extreme_value: ClassVar[bool] = False  # If False, the errors are normal.

    # A response at or beyond the lower or the upper limit is censored there.
    limits: tuple[float, float] = -np.inf, np.inf

    def is_censored(self, design: Design) -> bool:
        return design.event is not None or bool(np.isfinite(self.limits).any())

    # The recorded response

    @np.errstate(divide="ignore")
    def transform_response(self, y: Array) -> Array:
        """Return `y` on the scale of the linear predictor, with -inf below the support."""
        return np.log(np.maximum(y, 0)) if self.is_logarithmic else y

    @np.errstate(over="ignore")
    def restore_response(self, eta: Array) -> Array:
        """Return the inverse of `transform_response` at `eta`."""
        return np.exp(eta) if self.is_logarithmic else eta

    def find_censoring(self, dataset: Dataset) -> NDArray[np.int8]:
        """Return `dataset.censoring`, which by default follows from the events or the limits."""
        y = dataset.response
        if dataset.censoring is not None:
            return dataset.censoring
        if dataset.design.event is None:
            return (y >= self.limits[1]).astype(np.int8) - (y <= self.limits[0])
        if len(y) > 1:
            raise InputError("`event` describes the observed rows, not simulated responses.")
        return (dataset.design.event[None] == 0).astype(np.int8)

    def create_intervals(self, dataset: Dataset) -> ResponseIntervals:
        """Return the bounds of each response of `dataset`, on the linear predictor's scale."""
        censoring = self.find_censoring(dataset)
        y = self.transform_response(dataset.response.clip(*self.limits))
        return ResponseIntervals(
            np.where(censoring < 0, -np.inf, y), np.where(censoring > 0, np.inf, y)
        )

    def validate_data(self, dataset: Dataset) -> None:
        design = dataset.design
        if design.event is not None and np.isfinite(self.limits).any():
            raise InputError("give `event` or `censoring_limits`, not both.")
        if design.parameter_terms:
            raise InputError(f"{self.title} has one scale, and takes no formula for it.")
        y = dataset.response[0].clip(*self.limits)
        if (is_invalid := y <= self.support_lower).any():
            index = int(is_invalid.argmax())
            raise RowError(
                index,
                f"{self.title} needs values above 0, not {y[index]:g}. For values below a "
                "detection limit, give that limit in `censoring_limits`.",
            )
        count = int((self.find_censoring(dataset) == 0).sum())
        if count < MIN_UNCENSORED_COUNT:
            cause = "`censoring_limits`" if design.event is None else "`event`, where 0 is censored"
            raise InputError(
                f"all rows{' but one' if count else ''} are censored according to {cause}. "
                f"The fit needs at least {MIN_UNCENSORED_COUNT} observed values."
            )
        validate_residual_variance(design, self.transform_response(y))

    # Fitting

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        return self.fit_intervals(dataset.design, self.create_intervals(dataset), start)

    @np.errstate(all="ignore")  # A failed fit is NaN.
    def fit_intervals(
        self, design: Design, intervals: ResponseIntervals, start: Fit | None = None
    ) -> Fit:
        """Maximize the likelihood of `intervals`, from `start` or else from least squares."""
        basis = design.basis
        dataset_count = len(intervals.lower)
        if start is None:
            coordinates, errors, norm = basis.project_responses(intervals.centers - design.offset)
            max_error = np.abs(errors * np.sqrt(design.weights)).max(axis=1)
            scale = np.maximum(norm / np.sqrt(design.n), max_error / MAX_INITIAL_ERROR)
        else:
            coordinates = basis.to_coordinates(start.coefficients)
            scale = start.parameters["scale"]
        initial = np.empty((dataset_count, design.k + 1))
        initial[:, :-1] = coordinates
        initial[:, -1] = np.log(scale)
        # Without an observed value, the likelihood need not have a maximum.
        initial[~np.isfinite(intervals.upper - intervals.lower).any(axis=1)] = np.nan
        estimates, _ = maximize_likelihood(
            partial(compute_derivatives, intervals, design.weights, self.is_extreme_value),
            basis,
            design.offset,
            initial,
            np.tile([-np.inf, np.inf], (dataset_count, 1, 1)),
            stop_early=start is not None,
        )
        return create_fit_masking_failures(
            basis.to_coefficients(estimates[:, :-1]),
            self.restore_response(basis.compute_linear_predictor(estimates, design.offset)),
            scale=np.exp(estimates[:, -1]),
        )

    def _compute_derivatives(self, dataset: Dataset, fit: Fit) -> LikelihoodDerivatives:
        return compute_derivatives(
            self.create_intervals(dataset),
            dataset.design.weights,
            self.is_extreme_value,
            np.arange(len(dataset.response)),
            self.predict_linear_predictor(dataset.design, fit),
            np.log(fit.parameters["scale"])[:, None],
        )

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        lower, upper = self.create_intervals(dataset)
        log_jacobians = np.log(dataset.design.weights) / 2 - (lower if self.is_logarithmic else 0)
        constant = np.where(lower == upper, log_jacobians, 0).sum(axis=1)
        return self._compute_derivatives(dataset, fit).value + constant

    @np.errstate(all="ignore")
    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the coefficients' block of the inverse observed information."""
        basis = dataset.design.basis
        derivatives = self._compute_derivatives(dataset, fit)
        # In units of the scale, all entries of the information have comparable magnitudes.
        scale = fit.parameters["scale"][:, None, None]
        vectors = basis.vectors * scale
        mixed = vectors @ derivatives.mixed[0, :, :, None]
        block = (vectors * derivatives.curvature[:, None]) @ vectors.mT
        information = np.block([[block, mixed], [mixed.mT, derivatives.information]])
        return basis.invert_information(information) * scale**2

    def detect_separation(self, dataset: Dataset, fit: Fit) -> NDArray[np.bool_]:
        """Return a mask of the datasets in which only censored rows determine some coefficient."""
        design = dataset.design
        curvature = self._compute_derivatives(dataset, fit).curvature
        is_separated = curvature * compute_row_scales(design, fit) ** 2 < SEPARATION_TOLERANCE
        is_separated &= self.find_censoring(dataset) != 0
        if not is_separated.any():
            return np.zeros(len(is_separated), bool)
        remaining = Design.from_terms(design.terms * ~is_separated[:, None])
        return np.isnan(remaining.basis.r_factor).any(axis=(1, 2)) & is_separated.any(axis=1)

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        censoring = self.find_censoring(dataset)
        notes = []
        if self.is_censored(dataset.design):
            left_count, right_count = int((censoring < 0).sum()), int((censoring > 0).sum())
            counts = frozendict(left_count=left_count, right_count=right_count)
            notes.append(Note("censored_rows", counts))
        if self.detect_separation(dataset, fit)[0]:
            notes.append(Note("censored_group"))
        return notes

    # Prediction and simulation

    def predict_distribution(self, design: Design, fit: Fit) -> UncensoredDistribution:
        eta = self.transform_response(fit.mean)
        return UncensoredDistribution(self, eta, compute_row_scales(design, fit))

    def draw_responses(
        self, rng: np.random.Generator, design: Design, predictor: Array, **parameters: float
    ) -> Array:
        if self.is_extreme_value:
            errors = np.log(rng.standard_exponential(predictor.shape))
        else:
            errors = rng.standard_normal(predictor.shape)
        errors *= parameters["scale"] / np.sqrt(design.weights)
        return self.restore_response(predictor + errors)

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        eta = np.broadcast_to(self.transform_response(fit.mean), (draws, design.n))
        return self.draw_responses(rng, design, eta, scale=fit.parameters["scale"][0])

    def simulate_datasets(
        self, observed: Dataset, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Dataset:
        y = self.simulate_responses(observed.design, fit, rng, draws)
        if observed.design.event is None:
            return observed.with_response(y.clip(*self.limits))
        follow_up = FollowUp.estimate(observed.response[0], self.find_censoring(observed)[0] == 0)
        times = follow_up.draw_censoring_times(rng, draws)
        return observed.with_response(np.minimum(y, times), (y > times).astype(np.int8))

    # Residuals

    @np.errstate(all="ignore")
    def compute_normal_scores(
        self, design: Design, intervals: ResponseIntervals, fit: Fit
    ) -> ResponseIntervals:
        """Return the normal quantile of the fitted CDF at each bound of `intervals`."""
        eta = self.predict_linear_predictor(design, fit)
        scales = compute_row_scales(design, fit)

        def convert_bound(bound: Array) -> Array:
            z = (bound - eta) / scales
            if not self.is_extreme_value:
                return z
            survival = np.exp(-np.exp(z)).clip(MIN_TAIL_PROBABILITY, 1 - np.finfo(float).eps)
            return np.where(np.isinf(z), z, -normal_quantile(survival))

        return ResponseIntervals(*map(convert_bound, intervals))

    @np.errstate(invalid="ignore")
    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        intervals = self.create_intervals(dataset)
        return spread_residuals(self.compute_normal_scores(dataset.design, intervals, fit))

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the scores for eta, standardized by the mean of the observed information."""
        derivatives = self._compute_derivatives(dataset, fit)
        weights = dataset.design.weights
        information = (derivatives.curvature / weights).mean(axis=1, keepdims=True)
        return derivatives.score / np.sqrt(weights * information)


class LognormalModel(CensoredModel):
    """A positive response whose logarithm has normal errors."""

    title = "a lognormal model"
    links = ("log",)
    support_lower = 0.0
    response_parameters = ("scale",)
    is_logarithmic = True


class WeibullModel(LognormalModel):
    """A positive response that is Weibull with the shape 1 / scale."""

    title = "a Weibull model"
    is_extreme_value = True


lognormal = LognormalModel(log)
weibull = WeibullModel(log)


def add_censoring(model: Model, limits: tuple[float | None, float | None] | None) -> CensoredModel:
    """Return the censored form of `model`, with the `limits` that are not None."""
    if isinstance(model, LeastSquaresModel):
        if not model.reference.is_normal:
            raise InputError(
                "censored data take no `reference`: give family='lognormal' or family='weibull'."
            )
        model = CensoredModel()
    if not isinstance(model, CensoredModel):
        raise InputError(
            f"{model.title} cannot be censored: `event` and `censoring_limits` are for the "
            "families gaussian (with the identity link), lognormal and weibull."
        )
    lower, upper = limits or (None, None)
    if lower is not None and lower <= model.support_lower:
        raise InputError(f"{model.title} needs censoring_limits above 0, not {lower:g}.")
    bounds = -np.inf if lower is None else lower, np.inf if upper is None else upper
    return replace(model, limits=bounds)
