"""Distributional regression: a GLM with formulas for its dispersion and its zero inflation."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.glm.families.gaussian import GaussianModel
from qqcover.models.glm.families.zero_inflated import add_zero_inflation
from qqcover.models.glm.family import Family
from qqcover.models.glm.model import GLM
from qqcover.models.glm.predictors import ParameterPredictor, PredictorOptimizer
from qqcover.models.glm.validation import MAX_COUNT
from qqcover.models.least_squares import LeastSquaresModel, least_squares
from qqcover.models.links import log, logit
from qqcover.models.model import Fit, Model, create_fit_masking_failures
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import select_best_optimum

# The likelihood of counts is flat beyond these values of a predictor.
COUNT_PREDICTOR_LIMITS = -23.0, 23.0
# A continuous likelihood is unbounded as some rows' variance tends to 0. A fit whose dispersion
# varies by a greater factor has diverged.
MAX_DISPERSION_RATIO = 1e12
# Newton's method cannot leave a boundary, where the gradient vanishes, so it starts within these.
INITIAL_ZERO_INFLATION_RANGE = 0.02, 0.98
MIN_INITIAL_OVERDISPERSION = 0.05  # relative to the Poisson or binomial variance
BOUNDARY_TOLERANCE = 1e-6


class LinearGaussianModel(GaussianModel):
    """Least squares as a GLM, for a model whose scale has a linear predictor."""

    eta_limits = -np.inf, np.inf
    residual_kinds: ClassVar[dict[str, bool]] = {"quantile": True}

    def validate_response(self, dataset: Dataset) -> None:
        least_squares.validate_data(dataset)

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        return least_squares.fit(dataset)


def _delegate_attribute(name: str) -> Any:
    """Return a property that reads the attribute `name` of the `base` model."""
    return property(attrgetter(f"base.{name}"))


@dataclass(frozen=True)
class DistributionalModel(GLM):
    """The model `base`, with a linear predictor for each of `modeled`, by maximum likelihood.

    `modeled` holds keys of `Design.parameter_terms`. The dispersion has the log link, and the zero
    inflation the logit.
    """

    base: GLM = field(kw_only=True)
    modeled: tuple[str, ...] = field(kw_only=True)

    family = _delegate_attribute("family")
    links = _delegate_attribute("links")
    discrete = _delegate_attribute("discrete")
    fits_dispersion = _delegate_attribute("fits_dispersion")
    has_trials = _delegate_attribute("has_trials")
    max_mean = _delegate_attribute("max_mean")
    eta_limits = _delegate_attribute("eta_limits")
    residual_kinds = _delegate_attribute("residual_kinds")
    support_lower = _delegate_attribute("support_lower")
    support_upper = _delegate_attribute("support_upper")
    response_parameters = _delegate_attribute("response_parameters")
    nested_distributions = _delegate_attribute("nested_distributions")

    @property
    def title(self) -> str:  # type: ignore[override]
        subjects = " and ".join(f"the {key.replace('_', ' ')}" for key in self.modeled)
        return f"{self.base.title} with a formula for {subjects}"

    def create_predictors(self, design: Design) -> list[ParameterPredictor]:
        """Return a predictor for each parameter but the mean, in the order of its derivatives."""
        limits = COUNT_PREDICTOR_LIMITS if self.discrete else (-np.inf, np.inf)
        terms = design.parameter_terms
        predictors = []
        if name := self.base.dispersion_parameter:
            predictors.append(
                ParameterPredictor(name, log, terms.get("dispersion"), design.n, limits)
            )
        if (name := "zero_inflation") in (self.response_parameters or ()):
            predictors.append(ParameterPredictor(name, logit, terms.get(name), design.n, limits))
        return predictors

    def create_optimizer(self, design: Design, y: Array) -> PredictorOptimizer:  # type: ignore[override]
        """Return the optimizer of the likelihood of `y`, (dataset_count, n)."""
        return PredictorOptimizer(self, design, y, self.create_predictors(design))

    def predict_parameters(self, design: Design, fit: Fit) -> dict[str, Array]:
        """Return each parameter but the mean under `fit`, with shape (dataset_count, n or 1)."""
        return {
            predictor.parameter: predictor.predict_values(fit.parameters)
            for predictor in self.create_predictors(design)
        }

    def predict_distribution(self, design: Design, fit: Fit) -> Family:
        parameters = self.predict_parameters(design, fit)
        return self.family(fit.mean, design.trials, design.weights, self.link, **parameters)

    # Fitting

    def validate_response(self, dataset: Dataset) -> None:
        self.base.validate_response(dataset)
        design = dataset.design
        count = design.k + sum(len(item.names) for item in self.create_predictors(design))
        if design.n <= count:
            raise InputError(f"too few rows: {design.n}, for a model with {count} parameters.")
        if np.isnan(self.fit(dataset).mean).any():
            cause = (
                "a mean diverges in rows whose counts are all 0"
                if self.discrete
                else "the mean fits some rows exactly, so their variance tends to 0, as for a "
                "group with one row or with equal responses"
            )
            formulas = " or ".join(f"`{key}`" for key in self.modeled)
            raise InputError(
                f"{self.title} is not identifiable: {cause}. Drop terms from {formulas}."
            )

    @np.errstate(all="ignore")  # A failed fit is NaN.
    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        design = dataset.design
        optimizer = self.create_optimizer(design, dataset.response)
        estimates = select_best_optimum(
            *(
                optimizer.maximize_likelihood(initial_estimates, stop_early=start is not None)
                for initial_estimates in self._generate_starts(optimizer, start)
            )
        )
        mean = self.predict_mean(design.basis.compute_linear_predictor(estimates, design.offset))
        coefficients = design.basis.to_coefficients(estimates[:, : design.k])
        fit = Fit(coefficients, mean, optimizer.unpack_parameters(estimates))
        if self.discrete:
            has_converged = mean.max(axis=1) < MAX_COUNT
        else:
            (dispersion,) = self.predict_parameters(design, fit).values()
            has_converged = dispersion.max(axis=1) < MAX_DISPERSION_RATIO * dispersion.min(axis=1)
        mean[~has_converged | np.isnan(mean).any(axis=1)] = np.nan
        return create_fit_masking_failures(coefficients, mean, **fit.parameters)

    def _generate_starts(self, optimizer: PredictorOptimizer, start: Fit | None) -> Iterator[Array]:
        """Yield initial estimates: `start`, or else the fit of `base` and its starting values."""
        design, y = optimizer.design, optimizer.y
        if start is not None:
            yield self._pack_start(optimizer, start, self.predict_parameters(design, start))
            return
        fits = [self.base.fit(Dataset(design, y))]
        for mean, parameters in self.base.generate_starts(design, y) if self.discrete else ():
            coordinates, *_ = design.basis.project_responses(self.link.link(mean) - design.offset)
            values = {name: np.asarray(value) for name, value in parameters.items()}
            fits.append(Fit(design.basis.to_coefficients(coordinates), mean, values))
        for fit in fits:
            columns = {name: np.reshape(x, (-1, 1)) for name, x in fit.parameters.items()}
            yield self._pack_start(optimizer, fit, columns)

    def _pack_start(
        self, optimizer: PredictorOptimizer, fit: Fit, values: dict[str, Array]
    ) -> Array:
        """Return the estimates nearest to `fit` and `values` that are on no boundary."""
        values = dict(values)
        if "zero_inflation" in values:
            values["zero_inflation"] = values["zero_inflation"].clip(*INITIAL_ZERO_INFLATION_RANGE)
        if self.discrete and (name := self.base.dispersion_parameter):
            if name == "dispersion":
                values[name] = np.maximum(values[name], MIN_INITIAL_OVERDISPERSION)
            else:  # The excess variance is about size / value.
                size = optimizer.design.trials if self.has_trials else 1 + fit.mean
                max_value = size.mean(axis=-1, keepdims=True) / MIN_INITIAL_OVERDISPERSION
                values[name] = np.minimum(values[name], max_value)
        return optimizer.project_estimates(fit.coefficients, values)

    @np.errstate(all="ignore")
    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        return self.create_optimizer(dataset.design, dataset.response).compute_covariance(fit)

    def get_residual_df(self, design: Design) -> float:
        return self.base.get_residual_df(design)

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        notes = super().collect_notes(dataset, fit)
        inflation = self.predict_parameters(dataset.design, fit).get("zero_inflation")
        if inflation is not None and inflation.max() < BOUNDARY_TOLERANCE:
            notes.append(Note("no_zero_inflation"))
        return notes

    # Simulation

    def get_bias_corrected_fit(self, dataset: Dataset, fit: Fit) -> Fit:
        return fit


def add_parameter_formulas(model: Model, modeled: tuple[str, ...]) -> DistributionalModel:
    """Return `model` with a linear predictor for each of `modeled`, or raise InputError."""
    if isinstance(model, LeastSquaresModel):
        if not model.reference.is_normal:
            raise InputError(f"`{modeled[0]}` needs normal errors; do not specify `reference`.")
        model = LinearGaussianModel()
    if not isinstance(model, GLM):
        raise InputError(f"{model.title} takes no `{modeled[0]}` formula.")
    if "zero_inflation" in modeled:
        model = add_zero_inflation(model)
    if "dispersion" in modeled and not model.dispersion_parameter:
        alternative = "beta_binomial" if model.has_trials else "negative_binomial"
        raise InputError(
            f"{model.title} has no dispersion parameter for `dispersion` to describe. Use "
            f"family={alternative!r}."
        )
    if model.discrete and model.has_bounded_eta:
        raise InputError(
            f"with `{modeled[0]}`, counts need a link that keeps every mean in range. Use the "
            f"{model.links[0]} link, not link={model.link.name!r}."
        )
    return DistributionalModel(model.link, base=model, modeled=modeled)
