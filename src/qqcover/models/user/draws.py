"""Draws from a model that is not refitted, such as those of a posterior predictive distribution."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from qqcover.dataset import Dataset, Design
from qqcover.models.model import Fit
from qqcover.models.user.predictive import PredictiveFit, PredictiveModel
from qqcover.models.user.shrinkage import ShrinkageCorrection
from qqcover.notes import Note
from qqcover.numerics.kernel import Array, kernel

BATCH_VALUES = 1 << 19
# Beyond this many draws from each end of a row's, normal scores are extrapolated.
EXTRAPOLATED_RANK_COUNT = 2
TAIL_START_PROBABILITY = 0.1  # the tail probability from which a row's tails are extrapolated


@dataclass(frozen=True, eq=False)
class EmpiricalDistribution:
    """The distribution that gives equal mass to each of a row's sorted `values`, (n, size)."""

    values: Array
    discrete: bool

    @cached_property
    def expected(self) -> Array:
        return self.values.mean(axis=1)[None]

    @cached_property
    def variance(self) -> Array:
        return np.array([[row.var() for row in self.values]])  # By row, to avoid a full copy.

    @cached_property
    def zero_probability(self) -> Array:
        return (self.values == 0).mean(axis=1)[None]

    def cdf(self, y: Array) -> Array:
        _, above_counts = _count_tail_values(self.values, np.ascontiguousarray(y))
        return 1 - above_counts / self.values.shape[1]

    @np.errstate(divide="ignore")
    def log_density(self, y: Array) -> Array:
        """Return the log mass at `y`, or NaN for continuous draws, which give no density."""
        if not self.discrete:
            return np.full(y.shape, np.nan)
        return np.log(self.cdf(y) - self.cdf(y - 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictiveSampleModel(PredictiveModel):
    """A model whose distribution for each row is that of its draws pooled with its observation.

    The draws serve as the simulations, which preserves any dependence between rows.
    """

    title = "the model behind the draws"

    draws: Array  # (draws, n), in random order
    pooled: Array  # (n, draws + 1): each row's draws and observation, sorted
    _next_index_by_rng: dict[np.random.Generator, int] = field(default_factory=dict)

    @classmethod
    def from_draws(cls, y: Array, draws: Array) -> PredictiveSampleModel:
        """Return the model of the response `y`, (n,), that has the `draws`, (draw_count, n)."""
        pooled = np.empty((len(y), len(draws) + 1))
        pooled[:, 0] = y
        pooled[:, 1:] = draws.T
        pooled.sort(axis=1)
        discrete = all((values == np.rint(values)).all() for values in draws)
        support_lower = 0.0 if pooled[:, 0].min() >= 0 else -np.inf
        support_upper = np.inf
        if discrete and np.ptp(pooled) <= 1:
            support_lower = pooled.min()
            support_upper = pooled.max()
        return cls(
            discrete=discrete,
            support_lower=support_lower,
            support_upper=support_upper,
            draws=draws,
            pooled=pooled,
            max_batch_size=max(BATCH_VALUES // len(y), 16),
            default_draws=len(draws),
            max_simulation_count=len(draws),
        )

    @cached_property
    def _distribution(self) -> EmpiricalDistribution:
        return EmpiricalDistribution(self.pooled, self.discrete)

    @property
    def _center(self) -> Array:
        """Each row's mean if the draws are discrete, or else its median, with shape (n,)."""
        if self.discrete:
            return self._distribution.expected[0]
        return self.pooled[:, self.pooled.shape[1] // 2]

    def predict_distribution(self, design: Design, fit: Fit) -> EmpiricalDistribution:
        return self._distribution

    @cached_property
    def correction(self) -> ShrinkageCorrection | None:
        """The correction of the residuals, or None if the rows are nearly independent."""
        return ShrinkageCorrection.from_draws(self.draws, self._center)

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        y = dataset.response
        size = self.pooled.shape[1]
        below_counts, above_counts = _count_tail_values(self.pooled, np.ascontiguousarray(y))
        return PredictiveFit(
            np.empty((len(y), 0)),
            np.tile(self._center, (len(y), 1)),
            {},
            below=below_counts / size,
            above=above_counts / size,
            tied=(size - below_counts - above_counts > 1) | self.discrete,
            variance=np.tile(self._distribution.variance, (len(y), 1)),
            zero_probabilities=np.tile(self._distribution.zero_probability, (len(y), 1)),
        )

    def _compute_normal_scores(self, y: Array, fit: PredictiveFit, fractions: Array) -> Array:
        """Return the normal scores of `y`, extrapolated linearly beyond the most extreme draws."""
        scores = super()._compute_normal_scores(y, fit, fractions)
        size = self.pooled.shape[1]
        z_edge, z_tail_start = -ndtri(
            [(EXTRAPOLATED_RANK_COUNT + 0.5) / size, TAIL_START_PROBABILITY]
        )
        min_slope = np.maximum(np.sqrt(fit.variance[0]), 1 if self.discrete else 1e-300)
        for sign, from_extreme in (1, self.pooled[:, ::-1]), (-1, self.pooled):
            edge = from_extreme[:, EXTRAPOLATED_RANK_COUNT]
            tail_start = from_extreme[:, int(TAIL_START_PROBABILITY * size)]
            slope = np.maximum(np.abs(edge - tail_start) / (z_edge - z_tail_start), min_slope)
            distance = sign * (y - edge)
            scores = np.where(distance > 0, sign * (z_edge + distance / slope), scores)
        return self._correct_shrinkage(scores)

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        scores = super().compute_scores(dataset, fit)
        return self._correct_shrinkage(scores) if self.discrete else scores

    def _correct_shrinkage(self, scores: Array) -> Array:
        return self.correction.apply(scores) if self.correction else scores

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        """Return the next `draws` rows that `rng` has not yet received."""
        first = self._next_index_by_rng.get(rng, 0)
        self._next_index_by_rng[rng] = first + draws
        return self.draws[np.arange(first, first + draws) % len(self.draws)]

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        notes = [Note("draws_not_refitted", frozendict(draw_count=len(self.draws)))]
        if self.correction:
            notes.append(Note("shrinkage_corrected"))
        return notes


@kernel
def _count_tail_values(pooled: Array, y: Array) -> tuple[Array, Array]:
    below_counts = np.empty(y.shape)
    above_counts = np.empty(y.shape)
    for i in range(y.shape[1]):
        for j in range(len(y)):
            below_counts[j, i] = np.searchsorted(pooled[i], y[j, i])
            above_counts[j, i] = pooled.shape[1] - np.searchsorted(pooled[i], y[j, i], side="right")
    return below_counts, above_counts
