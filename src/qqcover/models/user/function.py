"""A function from a response to its predictive distribution, called for every simulation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.model import Fit
from qqcover.models.user.predictive import PredictiveFit, PredictiveModel
from qqcover.numerics.kernel import Array

EXAMPLE = "such as scipy.stats.norm(fitted_means, sd) or scipy.stats.poisson(fitted_means)"
SUMMARIES = 5  # the number of rows that `PredictiveDistribution.summarize` returns
CENTRE = 2  # the index of the row that holds the mean or median


class PredictiveDistribution:
    """A frozen SciPy distribution or a SciPy random variable, with parameters for `n` rows."""

    def __init__(self, frozen: Any, n: int) -> None:
        is_classic = hasattr(frozen, "dist") and hasattr(frozen, "rvs")
        is_random_variable = hasattr(frozen, "ccdf") and not isinstance(frozen, type)
        if not (is_classic or is_random_variable):
            raise InputError(
                f"fit must return a frozen SciPy distribution, {EXAMPLE}, but it returned "
                f"{'None' if frozen is None else 'a ' + type(frozen).__name__}."
            )
        self.frozen = frozen
        self.n = n
        self.is_classic = is_classic
        try:
            self.lowest, self.highest = frozen.support()
            parameters = [*frozen.args, *frozen.kwds.values()] if is_classic else [self.lowest]
            shape = np.broadcast_shapes(*map(np.shape, parameters))
        except (TypeError, ValueError) as error:
            raise InputError(f"fit returned a distribution that cannot be used: {error}") from None
        if shape not in ((), (1,), (n,)):
            raise InputError(
                f"fit must return one set of parameters for each of the {n:,} rows, but they have "
                f"the shape {shape}."
            )
        self.is_shared = shape != (n,)

    def sample(self, rng: np.random.Generator, draws: int) -> Array:
        """Return random responses with shape (draws, n)."""
        if self.is_classic:
            y = self.frozen.rvs(size=(draws, self.n), random_state=rng)
        else:
            y = self.frozen.sample((draws, self.n) if self.is_shared else draws, rng=rng)
        return np.array(y, float, order="C").reshape(draws, self.n)

    def compute_moments(self) -> tuple[Array, Array]:
        """Return each row's mean and variance."""
        if self.is_classic:
            return self.frozen.stats("mv")
        return self.frozen.mean(), self.frozen.variance()

    @np.errstate(all="ignore")
    def summarize(self, y: Array, discrete: bool) -> Array:
        """Return P(Y < y), P(Y > y), the center, the variance and P(Y = 0), with shape (5, n)."""
        frozen = self.frozen
        above = frozen.sf(y) if self.is_classic else frozen.ccdf(y)
        if discrete:
            rows = [frozen.cdf(y - 1), above, *self.compute_moments(), frozen.pmf(0)]
        else:  # the median, since a mean may not exist
            rows = [frozen.cdf(y), above, frozen.median(), 0, 0]
        summary = np.array(np.broadcast_arrays(*rows), float)
        if not (is_finite := np.isfinite(summary).all(axis=0)).all():
            raise InputError(
                f"fit returned a distribution that is not valid at position {is_finite.argmin()}. "
                "Look for a parameter that is NaN, a scale that is not above 0, or an infinite "
                "variance."
            )
        return summary


@dataclass(frozen=True, kw_only=True)
class RefittedUserFit(PredictiveFit):
    """A fit that keeps its `response`, (dataset_count, n), to recover the user's distributions."""

    response: Array


@dataclass(frozen=True, eq=False)
class RefittedDistribution:
    """The distributions of a `fit` of `model`.

    A fit holds only summaries, so all but `zero_probability` call the user's function again.
    """

    model: RefittedUserModel
    fit: RefittedUserFit

    @property
    def zero_probability(self) -> Array:
        return self.fit.zero_probabilities

    @property
    def expected(self) -> Array:
        return self._stack_values(lambda prediction, _: prediction.compute_moments()[0])

    @property
    def variance(self) -> Array:
        return self._stack_values(lambda prediction, _: prediction.compute_moments()[1])

    def cdf(self, y: Array) -> Array:
        return self._stack_values(lambda prediction, j: prediction.frozen.cdf(y[j]))

    def log_density(self, y: Array) -> Array:
        name = "logpmf" if self.model.discrete else "logpdf"
        return self._stack_values(lambda prediction, j: getattr(prediction.frozen, name)(y[j]))

    @cached_property
    def _predictions(self) -> dict[int, PredictiveDistribution]:
        """The user's distribution for the index of each dataset whose fit succeeded."""
        indices = np.flatnonzero(~np.isnan(self.fit.mean[:, 0])).tolist()
        return {j: self.model.predict(self.fit.response[j]) for j in indices}

    def _stack_values(self, evaluate: Callable[[PredictiveDistribution, int], Array]) -> Array:
        """Return evaluate(prediction, dataset_index) for each dataset, or NaN if its fit failed."""
        values = np.full(self.fit.mean.shape, np.nan)
        for j, prediction in self._predictions.items():
            values[j] = evaluate(prediction, j)
        return values


@dataclass(frozen=True, eq=False, kw_only=True)
class RefittedUserModel(PredictiveModel):
    """A model that calls the user's function to fit each response."""

    title = "your own model"

    y: Array  # the observed response, with shape (n,)
    distribution: PredictiveDistribution  # fitted to `y`
    predict: Callable[[Array], PredictiveDistribution]  # fits one response, with shape (n,)
    refit: Callable[[Array], Array]  # from responses to their summaries, NaN where it fails
    is_smoother: bool  # Whether even a correct fit's residuals correlate with its fitted values.

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        y = dataset.response
        if start is None and np.array_equal(y, self.y[None]):
            summaries = self.distribution.summarize(self.y, self.discrete)[None]
        else:
            summaries = self.refit(y)
        below, above, center, variance, zero_probabilities = summaries.swapaxes(0, 1).copy()
        return RefittedUserFit(
            np.empty((len(y), 0)),
            center,
            {},
            response=y,
            below=below,
            above=above,
            tied=np.full(y.shape, self.discrete),
            variance=variance,
            zero_probabilities=zero_probabilities,
        )

    def predict_distribution(self, design: Design, fit: Fit) -> RefittedDistribution:
        assert isinstance(fit, RefittedUserFit)
        return RefittedDistribution(self, fit)

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        return self.distribution.sample(rng, draws)
