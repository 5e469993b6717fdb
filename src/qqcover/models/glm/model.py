"""The base class of GLMs: maximum likelihood fitting, simulation and residuals."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.glm.family import Family
from qqcover.models.glm.search import (
    LikelihoodOptimizer,
    ParameterRange,
    Parameters,
    fit_within_limits,
)
from qqcover.models.links import MIN_MEAN, identity, inverse, log
from qqcover.models.model import Fit, Model, create_fit_masking_failures
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import VarianceInflationScale, select_best_optimum
from qqcover.numerics.ties import spread_ties
from qqcover.numerics.uniform import draw_uniform

# A fitted mean within this distance of its bound is treated as on the bound.
SEPARATION_TOLERANCE = 1e-6
BOUNDARY_TOLERANCE = 1e-5  # the same for eta, under a link that reaches the bound at a finite eta
MAX_OFFSET_RANGE = 100.0  # on the log scale: no exposures differ by a factor of e^100
UNLOGGED_OFFSET_RANGE = 5.0  # above this range, also fit log(offset) for comparison
MIN_LOG_LIKELIHOOD_GAIN = 10.0
# With this many rows per coefficient, the bias of the estimates is negligible.
NEGLIGIBLE_BIAS_ROWS_PER_COEFFICIENT = 100

# each row's initial mean, and the other initial parameters
StartingValues = tuple[Array, Parameters]


class GLM(Model):
    """The model link(mean) = offset + X b.

    If the maximum is at infinity, as for a group of zeros, the fit converges to the limiting means.
    """

    family: ClassVar[type[Family]]
    name: ClassVar[str]  # the title under the default link, `links[0]`
    max_mean: ClassVar[float]  # the largest mean that can be simulated; 1 for a proportion
    dispersion_parameter: ClassVar[str | None] = None  # the one that `dispersion` describes
    # If False, the covariance uses the observed information of all the parameters.
    has_orthogonal_parameters: ClassVar[bool] = True
    residual_kinds: ClassVar[dict[str, bool]] = {
        "quantile": True,
        "randomized": True,
        "deviance": True,
        "pearson": True,
    }
    support_lower = 0.0

    @property
    def title(self) -> str:  # type: ignore[override]
        is_default_link = self.link.name == self.links[0]
        return self.name if is_default_link else f"{self.name} ({self.link.name} link)"

    @abstractmethod
    def validate_response(self, dataset: Dataset) -> None:
        """Raise InputError if the one response of `dataset` is invalid for this family."""

    def get_parameter_ranges(self, design: Design, y: Array) -> dict[str, ParameterRange]:
        """Return the range of each parameter that is optimized jointly with the coefficients."""
        return {}

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        """Yield starting values for each local maximum that the likelihood of `y` can have."""
        yield (y + y.mean(axis=1, keepdims=True)) / 2 + MIN_MEAN, {}

    # The link

    @cached_property
    def eta_limits(self) -> tuple[float, float]:
        """The lower and upper limits of eta, at which the mean reaches its bounds."""
        with np.errstate(divide="ignore"):
            limits = self.link.link(np.array([0.0, 1.0 if self.max_mean == 1 else np.inf]))
        return limits.min(), limits.max()

    @cached_property
    def has_bounded_eta(self) -> bool:
        """Whether the link maps some finite eta to an invalid mean."""
        return bool(np.isfinite(self.eta_limits).any())

    @np.errstate(over="ignore", divide="ignore")
    def predict_mean(self, eta: Array) -> Array:
        """Return the inverse link of `eta`, or NaN where `eta` is outside its limits."""
        if self.has_bounded_eta:
            eta = np.where((eta > self.eta_limits[0]) & (eta < self.eta_limits[1]), eta, np.nan)
        return self.link.inverse(eta)

    def create_distribution(
        self, design: Design, mean: Array, eta: Array | None = None, /, **parameters: Array | float
    ) -> Family:
        """Return each row's distribution at `predict_mean`, with `parameters` given per dataset."""
        columns = {name: np.reshape(value, (-1, 1)) for name, value in parameters.items()}
        return self.family(mean, design.trials, design.weights, self.link, eta=eta, **columns)

    def predict_distribution(self, design: Design, fit: Fit) -> Family:
        """Return each row's distribution under `fit`."""
        return self.create_distribution(design, fit.mean, **fit.parameters)

    # Fitting

    def validate_data(self, dataset: Dataset) -> None:
        design = dataset.design
        if not self.has_trials and (design.trials != 1).any():
            raise InputError(
                f"`trials` applies only to the binomial families, not to {self.title}."
            )
        if self.link not in (identity, inverse) and design.offset.any():
            _, offset_residuals, _ = design.basis.project_responses(design.offset[None])
            if np.ptp(offset_residuals) > MAX_OFFSET_RANGE:
                raise InputError(
                    f"the offset runs from {design.offset.min():g} to {design.offset.max():g}, "
                    f"and is added on the {self.link.scale}. Pass the logarithm of an exposure."
                )
        self.validate_response(dataset)
        if self.has_bounded_eta and np.isnan(self.fit(dataset).mean).any():
            mean_range = "between 0 and 1" if self.max_mean == 1 else "above 0"
            raise InputError(
                f"under the {self.link.name} link, no fit was found that keeps every mean "
                f"{mean_range}. Add an intercept if there is none, or use the {self.links[0]} "
                "link."
            )

    @np.errstate(all="ignore")  # A failed fit is NaN.
    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        design = dataset.design
        optimizer = self.create_optimizer(design, dataset.response)
        basis = design.basis
        if start is None:
            estimates = select_best_optimum(
                *map(optimizer.maximize_likelihood, self._generate_initial_estimates(optimizer))
            )
        else:
            initial_estimates = optimizer.pack_estimates(
                basis.to_coordinates(start.coefficients), {**start.parameters}
            )
            estimates, _ = optimizer.maximize_likelihood(
                initial_estimates, stop_early=not optimizer.mean_bounds
            )
        mean = self.predict_mean(basis.compute_linear_predictor(estimates, design.offset))
        if self.has_bounded_eta:
            mean[np.isnan(mean).any(axis=1)] = np.nan
        coefficients = basis.to_coefficients(estimates[:, : design.k])
        return create_fit_masking_failures(
            coefficients, mean, **optimizer.unpack_parameters(estimates)
        )

    def create_optimizer(self, design: Design, y: Array) -> LikelihoodOptimizer:
        """Return the optimizer of the likelihood of `y`, which has shape (dataset_count, n)."""

        def create_distribution(eta: Array, **parameters: Array) -> Family:
            return self.create_distribution(design, self.predict_mean(eta), eta, **parameters)

        mean_bounds = (0.0, 1.0) if self.has_trials else (0.0,)
        can_reach_bounds = self.discrete and self.has_bounded_eta
        return LikelihoodOptimizer(
            design,
            y,
            create_distribution,
            partial(self.get_parameter_ranges, design),
            mean_bounds if can_reach_bounds else (),
        )

    def _generate_initial_estimates(self, optimizer: LikelihoodOptimizer) -> Iterator[Array]:
        design = optimizer.design
        for mean, parameters in self.generate_starts(design, optimizer.y):
            center = self.link.link(mean.mean(axis=1, keepdims=True))
            eta = self.link.link(mean)
            candidates = [design.basis.project_responses(eta - design.offset)[0]]
            if self.link != self.family.natural_link:
                # The log-likelihood may not be concave, so start from a constant fit and a weighted
                # fit instead.
                weights = self.create_distribution(design, mean, **parameters).compute_information()
                constant_fit = design.basis.project_responses(center - design.offset)[0]
                candidates = [
                    constant_fit,
                    fit_within_limits(design, candidates[0], eta, eta, weights),
                ]
            for coordinates in candidates:
                yield optimizer.pack_estimates(
                    self._make_feasible(design, coordinates, center), parameters
                )

    def _make_feasible(self, design: Design, coordinates: Array, center: Array) -> Array:
        """Return `coordinates`, adjusted for each dataset in which eta is outside its limits.

        The target interval lies 10% of the distance from each limit toward `center`.
        """
        if not self.has_bounded_eta:
            return coordinates
        eta = design.basis.compute_linear_predictor(coordinates, design.offset)
        outside = np.isnan(self.predict_mean(eta)).any(axis=1, keepdims=True)
        if not outside.any():
            return coordinates
        lower, upper = (0.9 * bound + 0.1 * center for bound in self.eta_limits)
        margin = np.fmin(lower - self.eta_limits[0], self.eta_limits[1] - upper)
        return np.where(
            outside, fit_within_limits(design, coordinates, lower, upper, margin**-2), coordinates
        )

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        return (
            self.predict_distribution(dataset.design, fit).log_density(dataset.response).sum(axis=1)
        )

    @np.errstate(all="ignore")
    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        design = dataset.design
        if self.has_orthogonal_parameters:
            return design.basis.compute_covariance(self.compute_information(design, fit))
        optimizer = self.create_optimizer(design, dataset.response)
        coordinates = design.basis.to_coordinates(fit.coefficients)
        return optimizer.compute_covariance(
            optimizer.pack_estimates(coordinates, {**fit.parameters})
        )

    def detect_separation(self, dataset: Dataset, fit: Fit) -> NDArray[np.bool_]:
        """Return a mask of the datasets whose non-separated rows have a rank-deficient design."""
        design = dataset.design
        y = dataset.response
        is_separated = np.zeros(y.shape, bool)
        if self.discrete and self.eta_limits[0] == -np.inf:
            is_separated |= (y == 0) & (fit.mean < SEPARATION_TOLERANCE)
        if self.has_trials and self.eta_limits[1] == np.inf:
            is_separated |= (y == design.trials) & (fit.mean > 1 - SEPARATION_TOLERANCE)
        has_infinite_estimate = np.asarray(is_separated.any(axis=1))
        if has_infinite_estimate.any():
            terms = design.terms if len(design.terms) == 1 else design.terms[has_infinite_estimate]
            remaining_design = Design.from_terms(terms * ~is_separated[has_infinite_estimate, None])
            has_infinite_estimate[has_infinite_estimate] = np.isnan(
                remaining_design.basis.r_factor
            ).any(axis=(1, 2))
        return has_infinite_estimate

    # Simulation

    def draw_responses(
        self, rng: np.random.Generator, design: Design, predictor: Array, **parameters: float
    ) -> Array:
        mean = self.predict_mean(predictor)
        if np.isnan(mean).any():
            raise InputError(
                f"the coefficients give a linear predictor from {predictor.min():.3g} to "
                f"{predictor.max():.3g}, but {self.title} needs one between "
                f"{self.eta_limits[0]:g} and {self.eta_limits[1]:g}."
            )
        if mean.max() > self.max_mean:
            raise InputError(
                f"the coefficients give a mean of {mean.max():.3g}, beyond the limit of "
                f"{self.max_mean:g}. They are on the {self.link.scale or 'scale of the mean'}."
            )
        return self.create_distribution(design, mean, **parameters).draw_responses(rng, mean.shape)

    def get_bias_corrected_fit(self, dataset: Dataset, fit: Fit) -> Fit:
        """Return `fit` with the Cox-Reid estimate of its dispersion parameter.

        Maximum likelihood underestimates the dispersion if there are many coefficients. The
        Cox-Reid adjustment subtracts log det(information) / 2 from the log-likelihood.
        """
        design = dataset.design
        y = dataset.response
        for name, (scale, lower, _) in self.get_parameter_ranges(design, y).items():
            if (
                isinstance(scale, VarianceInflationScale)
                and design.n < NEGLIGIBLE_BIAS_ROWS_PER_COEFFICIENT * design.k
            ):
                # twice the bias of a log variance
                max_correction = -2 * np.log1p(-design.k / design.n)
                inflations = scale.link(fit.parameters[name]) + np.linspace(0, max_correction, 25)
                values = np.maximum(scale.inverse(inflations), lower)
                mean = np.repeat(fit.mean, len(values), axis=0)
                distribution = self.create_distribution(
                    design, mean, **fit.parameters | {name: values}
                )
                information = distribution.compute_information() + MIN_MEAN
                leverage = np.nan_to_num(replace(design, weights=information[0]).basis.leverage)
                adjusted = (
                    distribution.log_density(y + 0 * mean) - leverage * np.log(information) / 2
                )
                best = values[[adjusted.sum(axis=1).argmax()]]
                fit = replace(fit, parameters=fit.parameters | {name: best})
        return fit

    def compute_fit_distances(self, fit: Fit, refit: Fit) -> list[Array]:
        """Return signed distances of each `refit` from `fit`, scaled to a threshold of 1."""
        return []

    def select_conditional_replicates(self, fit: Fit, refit: Fit) -> NDArray[np.bool_] | None:
        """Select the refits within distance 1 of `fit`, and always at least the closest 10%."""
        if not (distances := self.compute_fit_distances(fit, refit)):
            return None
        # Failed refits get distance 0, so they are selected and counted as failures.
        max_distances = np.nan_to_num(np.abs(distances).max(axis=0))
        decile_index = len(max_distances) // 10
        return max_distances <= max(1.0, np.partition(max_distances, decile_index)[decile_index])

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        return self.predict_distribution(design, fit).draw_responses(rng, (draws, design.n))

    # Residuals

    @np.errstate(all="ignore")
    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        design = dataset.design
        y = dataset.response
        distribution = self.predict_distribution(design, fit)
        match kind:
            case "quantile":
                return distribution.compute_quantile_residuals(
                    y, lambda: spread_ties(y, design.canonical_order)
                )
            case "randomized":
                return distribution.compute_quantile_residuals(
                    y, lambda: draw_uniform(rng, y.shape, "C")
                )
            case "deviance":
                return distribution.compute_deviance_residuals(y)
        return distribution.compute_pearson_residuals(y)

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        return self.predict_distribution(dataset.design, fit).compute_scores(dataset.response)

    def compute_information(self, design: Design, fit: Fit) -> Array:
        return self.predict_distribution(design, fit).compute_information()

    # Notes

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        notes = []
        if self.detect_separation(dataset, fit)[0]:
            notes.append(Note("separation", frozendict(has_trials=self.has_trials)))
        if self.discrete and self.has_bounded_eta:
            eta = self.link.link(fit.mean)
            lower, upper = self.eta_limits
            if min(eta.min() - lower, upper - eta.max()) < BOUNDARY_TOLERANCE:
                values = frozendict(has_trials=self.has_trials, link=self.link.name)
                notes.append(Note("link_boundary", values))
        if self._detect_unlogged_offset(dataset, fit):
            offset = dataset.design.offset
            offset_range = frozendict(minimum=float(offset.min()), maximum=float(offset.max()))
            notes.append(Note("unlogged_offset", offset_range))
        return notes

    def _detect_unlogged_offset(self, dataset: Dataset, fit: Fit) -> bool:
        """Return whether the logarithm of the offset fits `dataset` far better than `fit` does."""
        offset = dataset.design.offset
        if self.link != log or offset.min() <= 0 or np.ptp(offset) <= UNLOGGED_OFFSET_RANGE:
            return False
        logged = replace(dataset, design=replace(dataset.design, offset=np.log(offset)))
        (logged_log_likelihood,) = self.log_likelihood(logged, self.fit(logged))
        (log_likelihood,) = self.log_likelihood(dataset, fit)
        return logged_log_likelihood > log_likelihood + MIN_LOG_LIKELIHOOD_GAIN
