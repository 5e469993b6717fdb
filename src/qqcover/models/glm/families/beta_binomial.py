"""The beta-binomial family: each row's success probability is beta-distributed about the mean.

The variance is the binomial's times 1 + (trials - 1) / (precision + 1).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.glm.discrete import RESIDUAL_KINDS_WITHOUT_DEVIANCE, DiscreteFamily
from qqcover.models.glm.families.beta import MIN_PRECISION, BetaFamily
from qqcover.models.glm.families.binomial import BinomialFamily, BinomialModel
from qqcover.models.glm.family import (
    SaddlepointFamily,
    compute_modified_root,
    log_ratio,
    weighted_log_ratio,
)
from qqcover.models.glm.masses import MIN_MASS, broadcast_and_flatten
from qqcover.models.glm.model import StartingValues
from qqcover.models.glm.search import ParameterRange
from qqcover.models.links import logit
from qqcover.numerics.kernel import Array, kernel
from qqcover.numerics.newton import LikelihoodDerivatives, VarianceInflationScale
from qqcover.numerics.stirling import gamma_remainder

MAX_PRECISION = 1e6  # times the mean number of trials; the variance is then binomial
MAX_SUMMED_MASSES = 1000  # for more masses, quadrature is faster
NODE_COUNT = 10  # Gauss-Hermite nodes
MIN_TAIL_PROBABILITY = 1e-9  # the smallest tail probability for which those nodes are accurate


@dataclass(frozen=True)
class BetaBinomialFamily(DiscreteFamily, SaddlepointFamily):
    natural_link = logit

    precision: Array

    @property
    def mixing_distribution(self) -> BetaFamily:
        return BetaFamily(self.mean, self.trials, self.weights, self.link, self.precision)

    @property
    def expected(self) -> Array:
        return self.trials * self.mean

    @property
    def variance_inflation(self) -> Array:
        """The ratio of the variance to the binomial variance."""
        return 1 + (self.trials - 1) / (self.precision + 1)

    @property
    def variance(self) -> Array:
        return self.expected * (1 - self.mean) * self.variance_inflation

    @property
    def support_upper(self) -> Array:
        return self.trials

    def compute_pooled_terms(
        self, successes: Array, failures: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Return terms of the pooled probability p = (a + successes) / (precision + trials).

        They are half the deviance of the shapes and counts from p, p - mean, log(p / mean) and
        log((1 - p) / (1 - mean)).
        """
        a, b = self.mixing_distribution.shapes
        trials = successes + failures
        inverse_total = 1 / (trials + self.precision)
        p = (a + successes) * inverse_total
        q = (b + failures) * inverse_total
        difference = (successes - trials * self.mean) * inverse_total
        log_ratio_a = log_ratio(p, self.mean, difference)
        log_ratio_b = log_ratio(q, 1 - self.mean, -difference)
        excess = difference * self.precision
        half_deviance = weighted_log_ratio(successes, trials * p, excess)
        half_deviance += weighted_log_ratio(failures, trials * q, -excess)
        return (
            half_deviance - a * log_ratio_a - b * log_ratio_b,
            difference,
            log_ratio_a,
            log_ratio_b,
        )

    def compute_remainders(self, y: Array) -> tuple[Array, Array, Array]:
        """Return the decrease in `gamma_remainder` from adding the counts to a, b and a + b."""
        a, b = self.mixing_distribution.shapes
        return (
            gamma_remainder(a) - gamma_remainder(a + y),
            gamma_remainder(b) - gamma_remainder(b + (self.trials - y)),
            gamma_remainder(self.precision) - gamma_remainder(self.precision + self.trials),
        )

    def log_kernel(self, y: Array) -> Array:
        """Return the log mass at `y` minus that of the binomial with probability y / trials."""
        remainder_a, remainder_b, remainder_sum = self.compute_remainders(y)
        return (
            remainder_sum[0]
            - remainder_a[0]
            - remainder_b[0]
            - self.compute_pooled_terms(y, self.trials - y)[0]
        )

    def log_density(self, y: Array) -> Array:
        saturated = BinomialFamily(y / self.trials, self.trials, self.weights, self.link)
        return self.log_kernel(y) + saturated.log_density(y)

    def log_zero_probability(self) -> Array:
        return self.log_kernel(np.zeros(self.mean.shape))

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        a, b = self.mixing_distribution.shapes
        failures = self.trials - y
        half_deviance, difference, log_ratio_a, log_ratio_b = self.compute_pooled_terms(y, failures)
        remainder_a, remainder_b, remainder_sum = self.compute_remainders(y)
        inverse_a = 1 / (a + y)
        inverse_b = 1 / (b + failures)
        curvature = y * inverse_a / a + failures * inverse_b / b
        derivatives = self.mixing_distribution.compute_derivatives_from_shapes(
            -half_deviance.sum(axis=1),
            log_ratio_a,
            log_ratio_b,
            curvature,
            remainder_a,
            remainder_b,
            remainder_sum,
        )
        # Unlike in the beta family, the leading term is also nonlinear in the precision.
        cross = difference * (inverse_a + inverse_b)
        derivatives.mixed[0] += a * (1 - self.mean) * cross
        derivatives.information[:, 0, 0] -= np.vecdot(difference, cross)
        return derivatives

    def compute_natural_information(self) -> Array:
        """Return the quasi-likelihood information, which matches Pearson residuals as scores."""
        return self.expected * (1 - self.mean) / self.variance_inflation

    def draw_responses(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        probabilities = rng.beta(*self.mixing_distribution.shapes, shape)
        return rng.binomial(self.trials.astype(np.int64), probabilities).astype(np.float64)

    def sum_cdf(self, y: Array, fractions: Array) -> Array:
        """Sum the masses from whichever of 0 and `trials` is closer to `y`."""
        is_upper_half = 2 * y > self.trials
        a, b = self.mixing_distribution.shapes
        first_mass = np.exp(self.log_kernel(is_upper_half * self.trials))
        counts = np.where(is_upper_half, self.trials - y, y)
        mass_fractions = np.abs(is_upper_half - fractions)
        shapes = np.where(is_upper_half, b, a), np.where(is_upper_half, a, b)
        total = _sum_masses(
            *broadcast_and_flatten(
                y.shape, counts, mass_fractions, first_mass, *shapes, self.trials
            )
        )
        total = total.reshape(y.shape)
        return np.where(
            is_upper_half, np.where(total < 1 - MIN_TAIL_PROBABILITY, 1 - total, np.nan), total
        )

    def cdf(self, y: Array) -> Array:
        probabilities = self.sum_cdf(y, np.ones(y.shape))
        if (needs_quadrature := np.minimum(y, self.trials - y) > MAX_SUMMED_MASSES).any():
            probabilities[needs_quadrature] = self.select_rows(needs_quadrature).integrate_cdf(
                y[needs_quadrature]
            )
        return probabilities

    def sf(self, y: Array) -> Array:
        return replace(self, mean=1 - self.mean).cdf(self.trials - y - 1)

    def integrate_cdf(self, y: Array) -> Array:
        """Return P(Y <= y) = P(probability < V) by quadrature, where V ~ Beta(y + 1, trials - y).

        Both shapes are large, so logit(V) is nearly normal and Gauss-Hermite quadrature is
        accurate.
        """
        nodes, weights = (x[:, None] for x in hermegauss(NODE_COUNT))
        c = y + 1
        d = self.trials - y
        offsets = nodes * np.sqrt(1 / c + 1 / d)
        log_density = c * offsets - (c + d) * np.log1p(c / (c + d) * np.expm1(offsets))
        weights = weights * np.exp(log_density + nodes**2 / 2)
        tail = np.average(self.mixing_distribution.cdf(expit(np.log(c / d) + offsets)), 0, weights)
        return np.where(tail > MIN_TAIL_PROBABILITY, tail, np.nan)

    def compute_saddlepoint_score(self, y: Array) -> Array:
        """Approximate the distribution of logit(V) - logit(probability); see `integrate_cdf`."""
        a, b = self.mixing_distribution.shapes
        c = y + 1
        d = self.trials - y
        half_deviance, difference, _, _ = self.compute_pooled_terms(c, d)
        p = (a + c) / (a + b + c + d)
        q = (b + d) / (a + b + c + d)
        inverse_precision = 1 / self.precision
        inverse_count = 1 / (c + d)
        root = np.copysign(np.sqrt(2 * np.abs(half_deviance)), difference)
        wald = (
            difference
            / inverse_precision
            * np.sqrt((a + c) * q * (1 / a + 1 / b) * (1 / c + 1 / d))
        )
        skewness = (
            2
            * (q - p)
            * (inverse_precision - inverse_count)
            / np.sqrt(p * q * (inverse_precision + inverse_count))
        )
        return compute_modified_root(root, wald, skewness)

    def get_effective_size(self, y: Array) -> Array:
        return np.minimum(
            self.mixing_distribution.get_effective_size(y), np.minimum(y, self.trials - y)
        )


@kernel
def _sum_masses(
    y: Array, fractions: Array, first_mass: Array, a: Array, b: Array, trials: Array
) -> Array:
    totals = np.full(len(y), np.nan)
    for i in range(len(y)):
        if 0 <= y[i] <= MAX_SUMMED_MASSES and first_mass[i] > MIN_MASS:
            mass = first_mass[i]
            total = 0.0
            for j in range(int(y[i])):
                total += mass
                remaining_trials = trials[i] - j
                mass *= remaining_trials * (a[i] + j) / ((j + 1) * (b[i] + (remaining_trials - 1)))
            totals[i] = total + fractions[i] * mass
    return totals


class BetaBinomialModel(BinomialModel):
    family = BetaBinomialFamily
    name = "a beta-binomial model"
    has_orthogonal_parameters = False
    residual_kinds = RESIDUAL_KINDS_WITHOUT_DEVIANCE
    response_parameters = ("precision",)
    dispersion_parameter = "precision"
    fits_dispersion = True
    nested_distributions = ("binomial",)

    def get_parameter_ranges(self, design: Design, y: Array) -> dict[str, ParameterRange]:
        unit = float(design.trials.mean())
        return {
            "precision": ParameterRange(
                VarianceInflationScale(unit), MIN_PRECISION, MAX_PRECISION * unit
            )
        }

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        """Yield two starts.

        A small sample can have a second local maximum at the binomial limit.
        """
        for mean, _ in super().generate_starts(design, y):
            yield mean, {"precision": 2.0}
            yield mean, {"precision": MAX_PRECISION * design.trials.mean()}

    def validate_response(self, dataset: Dataset) -> None:
        super().validate_response(dataset)
        if self.is_binary(dataset.design):
            raise InputError(
                "with one trial per row, the beta-binomial reduces to the binomial. Specify "
                "`trials`, or use family='binomial'."
            )


beta_binomial = BetaBinomialModel(logit)
