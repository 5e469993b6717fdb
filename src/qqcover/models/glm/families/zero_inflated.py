"""Zero-inflated families: a count is replaced by 0 with constant probability `zero_inflation`.

The link applies to the mean of the count distribution, before zero inflation.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.glm.discrete import (
    RESIDUAL_KINDS_WITHOUT_DEVIANCE,
    CountFamily,
    DiscreteFamily,
)
from qqcover.models.glm.families.negative_binomial import (
    NegativeBinomialFamily,
    NegativeBinomialModel,
)
from qqcover.models.glm.families.negative_binomial_1 import (
    NegativeBinomial1Family,
    NegativeBinomial1Model,
)
from qqcover.models.glm.families.poisson import PoissonFamily, PoissonModel
from qqcover.models.glm.family import Family
from qqcover.models.glm.model import GLM, StartingValues
from qqcover.models.glm.search import ParameterRange
from qqcover.models.glm.validation import MAX_COUNT
from qqcover.models.links import MIN_MEAN, identity, log
from qqcover.models.model import Fit, create_fit_masking_failures
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import LikelihoodDerivatives

MAX_ZERO_INFLATION = 1 - 1e-9
# Each is below one standard error at n = 30, and not binding at large n.
MAX_ARCSINE_DISTANCE = 0.08
MAX_LOG_VARIANCE_DISTANCE = 0.4
# added to the variance of the number of zeros, so smaller differences are ignored
MIN_ZERO_COUNT_VARIANCE = 0.05


@dataclass(frozen=True)
class ZeroInflatedFamily(DiscreteFamily):
    """A mixture of structural zeros and a count distribution."""

    zero_inflation: Array

    @property
    @abstractmethod
    def count_distribution(self) -> CountFamily: ...

    @property
    def count_probability(self) -> Array:
        return 1 - self.zero_inflation

    @property
    def expected(self) -> Array:
        return self.count_probability * self.mean

    @property
    def variance(self) -> Array:
        return self.count_probability * (
            self.count_distribution.variance + self.zero_inflation * self.mean**2
        )

    @np.errstate(divide="ignore")
    def add_structural_zeros(self, log_probability: Array) -> Array:
        """Return the log probability of an event that includes Y = 0.

        `log_probability` is its log probability under the count distribution.
        """
        log_structural = np.log(self.zero_inflation)
        log_sampling = np.log(self.count_probability) + log_probability
        return np.maximum(log_structural, log_sampling) + np.log1p(
            np.exp(-np.abs(log_structural - log_sampling))
        )

    def log_zero_probability(self) -> Array:
        return self.add_structural_zeros(self.count_distribution.log_zero_probability())

    def log_density(self, y: Array) -> Array:
        return np.where(
            y == 0,
            self.log_zero_probability(),
            np.log(self.count_probability) + self.count_distribution.log_density(y),
        )

    def compute_sampling_zero_fraction(self) -> Array:
        """Return the probability that an observed zero came from the count distribution."""
        log_count_zero = self.count_distribution.log_zero_probability()
        return self.count_probability * np.exp(
            log_count_zero - self.add_structural_zeros(log_count_zero)
        )

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        """Combine the count distribution's derivatives where `y` > 0 with those of the zeros.

        `zero_inflation` is the last parameter.
        """
        is_zero = y == 0
        dataset_count, n = y.shape
        count_derivatives = replace(
            self.count_distribution, mean=np.where(is_zero, MIN_MEAN, self.mean)
        ).compute_natural_derivatives(y)
        m = count_derivatives.gradient.shape[1]
        positive_count = n - is_zero.sum(axis=1)
        count_probability = self.count_probability[:, 0]

        zero_derivatives = self.select_rows(is_zero, (-1, 1))._compute_zero_derivatives()
        zero_indices = np.flatnonzero(is_zero)

        def sum_by_dataset(values: Array) -> Array:
            return np.bincount(zero_indices // n, values, dataset_count).astype(np.float64)

        gradient = np.column_stack(
            [sum_by_dataset(values) for values in zero_derivatives.gradient.T]
        )
        pairs = zero_derivatives.information.reshape(-1, (m + 1) ** 2).T
        information = np.column_stack([*map(sum_by_dataset, pairs)]).reshape(
            dataset_count, m + 1, m + 1
        )
        mixed = np.zeros((m + 1, dataset_count, n))
        if m:
            gradient[:, :m] += count_derivatives.gradient
            information[:, :m, :m] += count_derivatives.information
            mixed[:m] = count_derivatives.mixed
        gradient[:, m] -= positive_count / count_probability
        information[:, m, m] += positive_count / count_probability**2
        mixed.reshape(m + 1, -1)[:, zero_indices] = zero_derivatives.mixed[:, :, 0]
        count_derivatives.score.put(zero_indices, zero_derivatives.score)
        count_derivatives.curvature.put(zero_indices, zero_derivatives.curvature)
        value = (
            count_derivatives.value
            + positive_count * np.log(count_probability)
            + sum_by_dataset(zero_derivatives.value)
        )
        return LikelihoodDerivatives(
            value,
            count_derivatives.score,
            count_derivatives.curvature,
            gradient,
            information,
            mixed,
        )

    def _compute_zero_derivatives(self) -> LikelihoodDerivatives:
        """Return the derivatives of log P(Y = 0) for parameters of shape (zero_count, 1).

        P(Y = 0) = zero_inflation + count_probability * p, where p is the count distribution's mass
        at 0.
        """
        count_derivatives = self.count_distribution.compute_natural_derivatives(
            np.zeros(self.mean.shape)
        )
        log_p = count_derivatives.value[:, None]
        m = count_derivatives.gradient.shape[1]
        value = self.add_structural_zeros(log_p)
        inverse_probability = np.minimum(np.exp(-value), 1 / MIN_MEAN)
        sampling_fraction = self.count_probability * np.exp(log_p - value)
        structural_fraction = self.zero_inflation * inverse_probability
        inflation_score = -np.expm1(log_p) * inverse_probability
        # multiplies a derivative of log p
        mixed_factor = sampling_fraction * inverse_probability / self.count_probability

        gradient = np.empty((len(value), m + 1))
        information = np.empty((len(value), m + 1, m + 1))
        mixed = np.empty((m + 1, *value.shape))
        gradient[:, m:] = inflation_score
        information[:, m, m:] = inflation_score**2
        mixed[m] = mixed_factor * count_derivatives.score
        if m:
            outer = count_derivatives.gradient[:, None] * count_derivatives.gradient[:, :, None]
            gradient[:, :m] = sampling_fraction * count_derivatives.gradient
            information[:, :m, :m] = sampling_fraction[:, None] * (
                count_derivatives.information - structural_fraction[:, None] * outer
            )
            information[:, m, :m] = mixed_factor * count_derivatives.gradient
            information[:, :m, m] = information[:, m, :m]
            mixed[:m] = sampling_fraction * (
                count_derivatives.mixed
                - structural_fraction
                * count_derivatives.score
                * count_derivatives.gradient.T[:, :, None]
            )
        curvature = sampling_fraction * (
            count_derivatives.curvature - structural_fraction * count_derivatives.score**2
        )
        return LikelihoodDerivatives(
            value[:, 0],
            sampling_fraction * count_derivatives.score,
            curvature,
            gradient,
            information,
            mixed,
        )

    def compute_natural_information(self) -> Array:
        zero_score, _ = self.count_distribution.compute_natural_score_and_curvature(np.zeros(1))
        information_loss = (
            np.exp(self.count_distribution.log_zero_probability())
            * (1 - self.compute_sampling_zero_fraction())
            * zero_score**2
        )
        return self.count_probability * (
            self.count_distribution.compute_natural_information() - information_loss
        )

    def compute_scores(self, y: Array) -> Array:
        score, _ = self.count_distribution.compute_natural_score_and_curvature(y)
        sampling_fraction = np.where(y == 0, self.compute_sampling_zero_fraction(), 1)
        return sampling_fraction * score / np.sqrt(self.compute_natural_information())

    def draw_responses(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.count_distribution.draw_responses(rng, shape) * (
            rng.random(shape) >= self.zero_inflation
        )

    def sum_cdf(self, y: Array, fractions: Array) -> Array:
        structural_mass = self.zero_inflation * np.where(y == 0, fractions, 1)
        return structural_mass + self.count_probability * self.count_distribution.sum_cdf(
            y, fractions
        )

    def compute_normal_score(self, y: Array) -> Array:
        score = self.count_distribution.compute_normal_score(y)
        log_upper_tail = np.log(self.count_probability) + log_ndtr(-score)
        return np.where(
            log_upper_tail < -1,
            -ndtri_exp(log_upper_tail),
            ndtri_exp(self.add_structural_zeros(log_ndtr(score))),
        )


class ZeroInflatedPoissonFamily(ZeroInflatedFamily):
    @property
    def count_distribution(self) -> PoissonFamily:
        return PoissonFamily(self.mean, self.trials, self.weights, self.link)


@dataclass(frozen=True)
class ZeroInflatedNegativeBinomialFamily(ZeroInflatedFamily):
    theta: Array

    @property
    def count_distribution(self) -> NegativeBinomialFamily:
        return NegativeBinomialFamily(self.mean, self.trials, self.weights, self.link, self.theta)


@dataclass(frozen=True)
class ZeroInflatedNegativeBinomial1Family(ZeroInflatedFamily):
    dispersion: Array

    @property
    def count_distribution(self) -> NegativeBinomial1Family:
        return NegativeBinomial1Family(
            self.mean, self.trials, self.weights, self.link, self.dispersion
        )

    def compute_natural_information(self) -> Array:
        """Return the quasi-likelihood information, which matches Pearson residuals as scores."""
        return self.expected**2 / self.variance

    def compute_scores(self, y: Array) -> Array:
        return self.compute_pearson_residuals(y)


class ZeroInflatedPoissonModel(PoissonModel):
    family: ClassVar[type[Family]] = ZeroInflatedPoissonFamily
    name = "a zero-inflated Poisson model"
    has_orthogonal_parameters = False
    residual_kinds = RESIDUAL_KINDS_WITHOUT_DEVIANCE
    response_parameters: ClassVar[tuple[str, ...]] = ("zero_inflation",)
    nested_distributions: ClassVar[tuple[str, ...]] = ("poisson",)

    def get_parameter_ranges(self, design: Design, y: Array) -> dict[str, ParameterRange]:
        inflation = ParameterRange(identity, 0.0, MAX_ZERO_INFLATION)
        return super().get_parameter_ranges(design, y) | {"zero_inflation": inflation}

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        """Yield starts that attribute the zeros to small means, and starts that use inflation."""
        zero_fraction = (y == 0).mean(axis=1)
        imputed = np.where(y == 0, (y.mean(axis=1) / (1 - zero_fraction + MIN_MEAN))[:, None], y)
        for counts, structural_fraction in (y, 0.1), (imputed, 0.9):
            for mean, parameters in super().generate_starts(design, counts):
                yield mean, parameters | {"zero_inflation": structural_fraction * zero_fraction}

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        """Fit `y`, failing if a mean diverges, as the mean of a row with y = 0 can."""
        fit = super().fit(dataset, start)
        fit.mean[fit.mean.max(axis=1) > MAX_COUNT] = np.nan
        return create_fit_masking_failures(fit.coefficients, fit.mean, **fit.parameters)

    def validate_response(self, dataset: Dataset) -> None:
        super().validate_response(dataset)
        if not self.has_bounded_eta and np.isnan(self.fit(dataset).mean).any():
            positive_count = np.count_nonzero(dataset.response)
            raise InputError(
                f"{self.title} is not identifiable from the {positive_count} positive "
                "counts. Drop terms, or use a family without zero inflation."
            )

    def compute_fit_distances(self, fit: Fit, refit: Fit) -> list[Array]:
        """Also compare the zero inflation and the residual variance of the number of zeros."""
        observed, simulated = (
            np.arcsin(np.sqrt(x.parameters["zero_inflation"])) for x in (fit, refit)
        )
        log_variance_ratio = np.log(
            self._compute_zero_count_variance(refit) / self._compute_zero_count_variance(fit)
        )
        return [
            *super().compute_fit_distances(fit, refit),
            (simulated - observed) / MAX_ARCSINE_DISTANCE,
            log_variance_ratio / MAX_LOG_VARIANCE_DISTANCE,
        ]

    def _compute_zero_count_variance(self, fit: Fit) -> Array:
        """Return the variance of the number of zeros after estimating the zero inflation.

        It equals MIN_ZERO_COUNT_VARIANCE if all rows have the same P(Y = 0).
        """
        design = Design.from_sample_size(fit.mean.shape[1])
        probabilities = self.predict_distribution(design, fit).zero_probability + MIN_MEAN
        complement = 1 - probabilities
        explained = complement.sum(axis=1) ** 2 / (complement / probabilities).sum(axis=1)
        return np.vecdot(probabilities, complement) - explained + MIN_ZERO_COUNT_VARIANCE

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        notes = super().collect_notes(dataset, fit)
        if fit.parameters["zero_inflation"][0] == 0:
            notes.append(Note("no_zero_inflation"))
        return notes


class ZeroInflatedNegativeBinomialModel(ZeroInflatedPoissonModel, NegativeBinomialModel):
    family = ZeroInflatedNegativeBinomialFamily
    name = "a zero-inflated negative binomial model"
    response_parameters = "theta", "zero_inflation"
    nested_distributions = "poisson", "negative_binomial", "zero_inflated_poisson"


class ZeroInflatedNegativeBinomial1Model(ZeroInflatedPoissonModel, NegativeBinomial1Model):
    family = ZeroInflatedNegativeBinomial1Family
    name = "a zero-inflated linear negative binomial (NB1) model"
    response_parameters = "dispersion", "zero_inflation"
    nested_distributions = "poisson", "negative_binomial_1", "zero_inflated_poisson"


ZERO_INFLATED_MODELS: frozendict[type[GLM], type[GLM]] = frozendict(
    {
        PoissonModel: ZeroInflatedPoissonModel,
        NegativeBinomialModel: ZeroInflatedNegativeBinomialModel,
        NegativeBinomial1Model: ZeroInflatedNegativeBinomial1Model,
    }
)


def add_zero_inflation(model: GLM) -> GLM:
    """Return the zero-inflated variant of `model`, or raise InputError if it has none."""
    if isinstance(model, ZeroInflatedPoissonModel):
        return model
    if type(model) not in ZERO_INFLATED_MODELS:
        raise InputError(
            f"{model.title} takes no `zero_inflation`. It applies to the families poisson, "
            "negative_binomial and negative_binomial_1."
        )
    return ZERO_INFLATED_MODELS[type(model)](model.link)


zero_inflated_poisson = ZeroInflatedPoissonModel(log)
zero_inflated_negative_binomial = ZeroInflatedNegativeBinomialModel(log)
