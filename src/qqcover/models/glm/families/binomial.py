"""The binomial family: successes out of trials, where the mean is the success probability."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from scipy.special import betainc, betaln, entr, xlog1py, xlogy

from qqcover.dataset import Dataset, Design
from qqcover.errors import DegenerateDataError, InputError
from qqcover.models.glm.discrete import CountFamily
from qqcover.models.glm.family import Family, weighted_log_ratio
from qqcover.models.glm.model import (
    GLM,
    NEGLIGIBLE_BIAS_ROWS_PER_COEFFICIENT,
    SEPARATION_TOLERANCE,
    StartingValues,
)
from qqcover.models.glm.validation import MAX_COUNT, validate_counts, validate_rows
from qqcover.models.links import logit
from qqcover.models.model import Fit
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.newton import LikelihoodDerivatives

PROPORTION_LINKS = "logit", "probit", "cloglog", "log", "identity"
MAX_LOG_VARIANCE_DISTANCE = 0.2  # about one standard error for 20 binary observations
MIN_TOTAL_VARIANCE = 1e-4  # A fit with a smaller total variance is separated.
SEPARATION_MESSAGE = (
    "complete or quasi-complete separation: the predictors separate the successes from the "
    "failures, so the fitted probabilities are 0 or 1 and no residual variation remains. "
    "Drop or merge the separating terms."
)


class BinomialFamily(CountFamily):
    natural_link = logit

    @property
    def expected(self) -> Array:
        return self.trials * self.mean

    @property
    def variance(self) -> Array:
        return self.expected * (1 - self.mean)

    @property
    def quadratic_coefficient(self) -> Array:
        return -1 / self.trials

    @property
    def support_upper(self) -> Array:
        return self.trials

    def deviance(self, y: Array) -> Array:
        """Return 2 (y log(y / E) + (trials - y) log((trials - y) / (trials - E))), E = E(y)."""
        expected = self.expected
        difference = y - expected
        return 2 * (
            weighted_log_ratio(y, expected, difference)
            + weighted_log_ratio(self.trials - y, self.trials * (1 - self.mean), -difference)
        )

    def log_density(self, y: Array) -> Array:
        return (
            -betaln(self.trials - y + 1, y + 1)
            - np.log1p(self.trials)
            + xlogy(y, self.mean)
            + xlog1py(self.trials - y, -self.mean)
        )

    def compute_natural_score_and_curvature(self, y: Array) -> tuple[Array, Array]:
        expected = self.expected
        return y - expected, expected * (1 - self.mean)

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        value = np.vecdot(y, np.log(self.mean)) + np.vecdot(self.trials - y, np.log1p(-self.mean))
        return LikelihoodDerivatives(value, *self.compute_natural_score_and_curvature(y))

    def draw_large_counts(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Integers:
        return rng.binomial(self.trials.astype(np.int64), self.mean, shape)

    def cdf(self, y: Array) -> Array:
        return betainc(self.trials - y, y + 1, 1 - self.mean)

    def sf(self, y: Array) -> Array:
        return betainc(y + 1, self.trials - y, self.mean)

    def get_effective_size(self, y: Array) -> Array:
        return np.minimum(y, self.trials - y)


class BinomialModel(GLM):
    family: ClassVar[type[Family]] = BinomialFamily
    name = "a binomial model"
    links = PROPORTION_LINKS
    max_mean = 1.0
    discrete = True
    has_trials = True
    response_parameters: ClassVar[tuple[str, ...]] = ()

    @property
    def title(self) -> str:  # type: ignore[override]
        return "a logistic model" if self == binomial else super().title

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        yield (y + 0.5) / (design.trials + 1), {}

    def get_bias_corrected_fit(self, dataset: Dataset, fit: Fit) -> Fit:
        """Return `fit` with its slopes shrunk to correct for overfitting.

        Each estimated slope reduces the total entropy of the trials by about 1/2. The shrinkage
        restores that entropy.
        """
        design = dataset.design
        if (fit.mean * (1 - fit.mean)) @ design.trials < MIN_TOTAL_VARIANCE:
            raise DegenerateDataError(SEPARATION_MESSAGE)
        fit = super().get_bias_corrected_fit(dataset, fit)
        if design.n >= NEGLIGIBLE_BIAS_ROWS_PER_COEFFICIENT * design.k:
            return fit
        intercept = self.link.link(np.average(fit.mean, 1, design.trials)) - design.offset.mean()
        constant_fit = design.basis.project_responses(np.full((1, design.n), intercept))[0]
        shrinkage = np.linspace(0, 1, 41)[:, None] ** 2
        coordinates = (1 - shrinkage) * design.basis.to_coordinates(
            fit.coefficients
        ) + shrinkage * constant_fit
        mean = self.predict_mean(design.basis.compute_linear_predictor(coordinates, design.offset))
        mean[0] = fit.mean[0]  # Rounding error could otherwise move it out of (0, 1).
        entropy = (entr(mean) + entr(1 - mean)) @ design.trials
        best = [np.nanargmin(np.abs(entropy - entropy[0] - (design.k - 1) / 2))]
        return Fit(design.basis.to_coefficients(coordinates[best]), mean[best], fit.parameters)

    def compute_fit_distances(self, fit: Fit, refit: Fit) -> list[Array]:
        """Compare total fitted variances, since residuals vary little near separation."""
        return [
            np.log(_compute_total_variance(refit) / _compute_total_variance(fit))
            / MAX_LOG_VARIANCE_DISTANCE
        ]

    def validate_response(self, dataset: Dataset) -> None:
        design = dataset.design
        (y,) = dataset.response
        trials = design.trials
        is_valid = (trials >= 1) & (trials % 1 == 0) & (trials <= MAX_COUNT)
        validate_rows(is_valid, trials, "the number of trials is {}, not an integer from 1 to 1e15")
        validate_counts(design, y, "pass the number of successes as the response, with `trials`")
        validate_rows(y <= trials, y, "there are more successes, {}, than trials")
        if (y == trials).all():
            raise InputError("every trial is a success, so there is no variation to check.")
        if self._is_separated(design, y):
            raise InputError(SEPARATION_MESSAGE)

    def _is_separated(self, design: Design, y: Array) -> bool:
        """Return whether some rows of `y` are separated and the others are fitted exactly."""
        # Separation depends only on which rows have successes and which have failures.
        pattern = np.where(y == design.trials, 1.0, np.where(y == 0, 0.0, 0.5))
        model = BinomialModel(self.link) if self.has_bounded_eta else binomial
        probability = model.fit(Dataset(Design.from_terms(design.terms), pattern[None])).mean[0]
        is_unseparated = (pattern == 0.5) | ~(np.abs(pattern - probability) < SEPARATION_TOLERANCE)
        remaining_terms = design.terms[0][:, is_unseparated]
        if not np.isnan(Design.from_terms(remaining_terms[None]).basis.r_factor).any():
            return False
        if not is_unseparated.any():
            return True
        # Binary rows with equal terms determine only their mean.
        if (design.trials[is_unseparated] == 1).all():
            remaining_terms = np.unique(remaining_terms, axis=1)
        rank = np.linalg.matrix_rank(design.basis.vectors[0][:, is_unseparated], 1e-8)
        return bool(remaining_terms.shape[1] <= rank)


def _compute_total_variance(fit: Fit) -> Array:
    return np.vecdot(fit.mean, 1 - fit.mean) + MIN_TOTAL_VARIANCE


binomial = BinomialModel(logit)
