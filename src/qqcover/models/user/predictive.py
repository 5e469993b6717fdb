"""A model that is known only by the distribution that it predicts for each row."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from qqcover.dataset import Dataset, Design
from qqcover.errors import RowError
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array
from qqcover.numerics.ties import spread_ties

MIN_TAIL_PROBABILITY = 1e-16  # so a value that the model rules out has a residual of about 8


@dataclass(frozen=True, kw_only=True)
class PredictiveFit(Fit):
    """A fit with arrays of shape (dataset_count, n); a continuous model's `mean` is its median."""

    below: Array  # P(Y < y)
    above: Array  # P(Y > y)
    tied: NDArray[np.bool_]  # whether P(Y = y) > 0, as for a count
    variance: Array  # for a discrete distribution only, as is `zero_probabilities`
    zero_probabilities: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictiveModel(Model):
    """A model whose residuals are the normal quantiles of each value's predictive probability."""

    residual_kinds: ClassVar[dict[str, bool]] = {"quantile": True, "randomized": True}
    can_refit_subset = False
    is_thread_safe = False
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    discrete: bool  # type: ignore[misc]
    support_lower: float
    support_upper: float

    def validate_data(self, dataset: Dataset) -> None:
        y = dataset.response[0]
        if self.discrete and (fractional := y != np.rint(y)).any():
            row = int(fractional.argmax())
            raise RowError(row, f"{y[row]:g} is not a whole number, as the model's values are")

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        """Return NaN, since AIC would need the number of parameters."""
        return np.full(len(dataset.response), np.nan)

    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        return np.empty((len(dataset.response), 0, 0))

    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        y = dataset.response
        assert isinstance(fit, PredictiveFit)
        fractions = rng.random(y.shape) if kind == "randomized" else _compute_even_fractions(y, fit)
        return self._compute_normal_scores(y, fit, fractions)

    def _compute_normal_scores(self, y: Array, fit: PredictiveFit, fractions: Array) -> Array:
        """Return normal scores, with each row at `fractions` of its value's probability mass."""
        mass = np.maximum(1 - fit.below - fit.above, 0)
        lower = fit.below + fractions * mass
        upper = fit.above + (1 - fractions) * mass
        # The smaller tail probability has the higher relative precision.
        tail_probability = np.maximum(np.minimum(lower, upper), MIN_TAIL_PROBABILITY)
        return np.sign(upper - lower) * ndtri(tail_probability)

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        y = dataset.response
        assert isinstance(fit, PredictiveFit)
        if not self.discrete:
            return self._compute_normal_scores(y, fit, _compute_even_fractions(y, fit))
        return (y - fit.mean) / np.sqrt(np.maximum(fit.variance, MIN_TAIL_PROBABILITY))

    def predict_linear_predictor(self, design: Design, fit: Fit) -> Array:
        return fit.mean

    def is_binary(self, design: Design) -> bool:
        return self.support_upper - self.support_lower <= 1


def _compute_even_fractions(y: Array, fit: PredictiveFit) -> Array:
    if not fit.tied.any():
        return np.full(y.shape, 0.5)
    order = np.argsort(fit.mean, axis=1, kind="stable")
    return np.where(fit.tied, spread_ties(np.where(fit.tied, y, -1.0), order), 0.5)
