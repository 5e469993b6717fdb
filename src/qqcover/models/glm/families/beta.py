"""The beta family: proportions in (0, 1) with variance mean (1 - mean) / (1 + precision)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betainc

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.glm.families.binomial import PROPORTION_LINKS
from qqcover.models.glm.family import (
    MIN_SADDLEPOINT_SIZE,
    ContinuousFamily,
    add_parameter_derivatives,
    compute_modified_root,
    log_ratio,
)
from qqcover.models.glm.masses import sum_series
from qqcover.models.glm.model import GLM, StartingValues
from qqcover.models.glm.search import ParameterRange
from qqcover.models.glm.validation import validate_rows
from qqcover.models.least_squares import validate_residual_variance
from qqcover.models.links import log, logit
from qqcover.numerics.kernel import Array, summing_kernel
from qqcover.numerics.newton import LikelihoodDerivatives
from qqcover.numerics.stirling import gamma_remainder

MIN_PRECISION = 1e-4
MAX_PRECISION = 1e15
MIN_SHAPE = 1e-100  # keeps 1 / shape^2 finite


@dataclass(frozen=True)
class BetaFamily(ContinuousFamily):
    natural_link = logit

    precision: Array

    @property
    def shapes(self) -> tuple[Array, Array]:
        return self.precision * self.mean + MIN_SHAPE, self.precision * (1 - self.mean)

    @property
    def variance(self) -> Array:
        return self.mean * (1 - self.mean) / (1 + self.precision)

    def compute_log_ratios(self, y: Array) -> tuple[Array, Array]:
        """Return log(y / mean) and log((1 - y) / (1 - mean))."""
        difference = y - self.mean
        return log_ratio(y, self.mean, difference), log_ratio(1 - y, 1 - self.mean, -difference)

    def log_density(self, y: Array) -> Array:
        a, b = self.shapes
        log_ratio_a, log_ratio_b = self.compute_log_ratios(y)
        remainder = (
            gamma_remainder(self.precision)[0] - gamma_remainder(a)[0] - gamma_remainder(b)[0]
        )
        return a * log_ratio_a + b * log_ratio_b + remainder - np.log(y * (1 - y))

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        a, b = self.shapes
        log_ratio_a, log_ratio_b = self.compute_log_ratios(y)
        remainder_a, remainder_b, remainder_sum = map(gamma_remainder, (a, b, self.precision))
        value = np.vecdot(a, log_ratio_a) + np.vecdot(b, log_ratio_b)
        return self.compute_derivatives_from_shapes(
            value,
            log_ratio_a,
            log_ratio_b,
            1 / a + 1 / b,
            remainder_a,
            remainder_b,
            remainder_sum * y.shape[1],
        )

    def compute_derivatives_from_shapes(
        self,
        value: Array,
        log_ratio_a: Array,
        log_ratio_b: Array,
        curvature: Array,
        remainder_a: Array,
        remainder_b: Array,
        remainder_sum: Array,
    ) -> LikelihoodDerivatives:
        """Return the derivatives for logit(mean) and the precision from those for the shapes a, b.

        The log-likelihood is value + remainder_sum - remainder_a - remainder_b, where the
        remainders come from `gamma_remainder`. `value` has first derivatives `log_ratio_a` and
        `log_ratio_b` with respect to the shapes, and negated second derivative `curvature` along a
        - b.
        """
        row_terms, sums = _apply_chain_rule(
            self.mean,
            self.precision.ravel(),
            log_ratio_a,
            log_ratio_b,
            curvature,
            remainder_a,
            remainder_b,
        )
        sums += remainder_sum.sum(axis=2)
        return add_parameter_derivatives(
            LikelihoodDerivatives(value + sums[0], row_terms[0], row_terms[1]),
            sums[1],
            -sums[2],
            row_terms[2],
        )

    def compute_logit_moments(self) -> tuple[Array, Array]:
        """Return the mean and variance of logit(y) - logit(mean)."""
        a, b = self.shapes
        remainder_a = gamma_remainder(a)
        remainder_b = gamma_remainder(b)
        return remainder_a[1] - remainder_b[1], remainder_a[2] + remainder_b[2] + 1 / a + 1 / b

    def compute_natural_information(self) -> Array:
        return (self.shapes[0] * (1 - self.mean)) ** 2 * self.compute_logit_moments()[1]

    def compute_scores(self, y: Array) -> Array:
        log_ratio_a, log_ratio_b = self.compute_log_ratios(y)
        bias, variance = self.compute_logit_moments()
        return (log_ratio_a - log_ratio_b - bias) / np.sqrt(variance)

    def draw_responses(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        # With a small shape, a draw can round to exactly 0 or 1.
        return rng.beta(*self.shapes, shape).clip(np.finfo(float).tiny, np.nextafter(1, 0))

    def sum_cdf(self, y: Array) -> Array:
        """Return P(Y <= y), summing the series from whichever of 0 and 1 is closer to `y`."""
        is_upper_half = y > 0.5
        x = np.minimum(y, 1 - y)
        shape = self.precision * np.abs(is_upper_half - self.mean)
        first_term = np.exp(self.log_density(y)) * y * (1 - y) / shape
        first_term = np.where(self.get_effective_size(y) < MIN_SADDLEPOINT_SIZE, first_term, np.nan)
        return np.abs(is_upper_half - sum_series(first_term, self.precision * x, x, shape + 1))

    def cdf(self, y: Array) -> Array:
        return betainc(*self.shapes, y)

    def sf(self, y: Array) -> Array:
        return betainc(*self.shapes[::-1], 1 - y)

    def compute_saddlepoint_score(self, y: Array) -> Array:
        a, b = self.shapes
        log_ratio_a, log_ratio_b = self.compute_log_ratios(y)
        difference = y - self.mean
        scale = np.sqrt(a * (1 - self.mean))
        root = np.copysign(np.sqrt(2 * np.abs(a * log_ratio_a + b * log_ratio_b)), difference)
        return compute_modified_root(
            root, difference * self.precision / scale, (2 - 4 * self.mean) / scale
        )

    def get_effective_size(self, y: Array) -> Array:
        return np.minimum(*self.shapes)


@summing_kernel
def _apply_chain_rule(
    means: Array,
    precisions: Array,
    log_ratio_a: Array,
    log_ratio_b: Array,
    curvature: Array,
    remainder_a: Array,
    remainder_b: Array,
) -> tuple[Array, Array]:
    """Convert derivatives for the shapes to those for each row's logit and the precision.

    Return arrays of shape (3, dataset_count, n) and (3, dataset_count).
    """
    dataset_count, n = means.shape
    row_terms = np.empty((3, dataset_count, n))
    sums = np.empty((3, dataset_count))
    for j in range(dataset_count):
        value = 0.0
        first = 0.0
        second = 0.0
        for i in range(n):
            mean = means[j, i]
            complement = 1 - means[j, i]
            score_a = log_ratio_a[j, i] - remainder_a[1, j, i]
            score_b = log_ratio_b[j, i] - remainder_b[1, j, i]
            curvature_a = remainder_a[2, j, i]
            curvature_b = remainder_b[2, j, i]
            slope = precisions[j] * mean * complement  # da / d logit(mean)
            score = slope * (score_a - score_b)
            row_terms[0, j, i] = score
            row_terms[1, j, i] = slope * (
                curvature_a + curvature_b + curvature[j, i]
            ) * slope - score * (complement - mean)
            row_terms[2, j, i] = slope * (
                mean * curvature_a - complement * curvature_b
            ) - mean * complement * (score_a - score_b)
            value -= remainder_a[0, j, i] + remainder_b[0, j, i]
            first += mean * score_a + complement * score_b
            second -= mean * mean * curvature_a + complement * complement * curvature_b
        sums[0, j] = value
        sums[1, j] = first
        sums[2, j] = second
    return row_terms, sums


class BetaModel(GLM):
    family = BetaFamily
    name = "a beta model"
    links = PROPORTION_LINKS
    support_upper = 1.0
    max_mean = 1.0
    has_orthogonal_parameters = False
    residual_kinds: ClassVar[dict[str, bool]] = {"quantile": True, "pearson": True}
    response_parameters = ("precision",)
    dispersion_parameter = "precision"

    def get_parameter_ranges(self, design: Design, y: Array) -> dict[str, ParameterRange]:
        return {"precision": ParameterRange(log, MIN_PRECISION, MAX_PRECISION)}

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        """Yield the method-of-moments precision of `y` under a constant mean."""
        center = y.mean(axis=1)
        yield (y + center[:, None]) / 2, {"precision": center * (1 - center) / y.var(axis=1)}

    def validate_response(self, dataset: Dataset) -> None:
        design = dataset.design
        (y,) = dataset.response
        if (design.weights != 1).any():
            raise InputError(
                "the beta family does not support `weights`. For successes out of trials, "
                "use family='beta_binomial'."
            )
        validate_rows(
            (y >= 0) & (y <= 1),
            y,
            "the response is {}, but the beta family needs proportions between 0 and 1. Divide "
            "percentages by 100",
        )
        validate_rows(
            (y > 0) & (y < 1),
            y,
            "the response is exactly {}, which is outside the beta distribution's support. "
            "For successes out of trials, use the family binomial or beta_binomial. "
            "Otherwise transform all n values by (y * (n - 1) + 0.5) / n",
        )
        validate_residual_variance(design, self.link.link(y))


beta = BetaModel(logit)
