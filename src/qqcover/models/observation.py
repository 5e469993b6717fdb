"""An observation process: how the latent responses of any model become the recorded ones.

A process is inferred from the observed dataset, and is then applied alike to the observed and the
simulated responses. To add one, subclass `ObservationProcess` and list it in the catalogue.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Dataset, Design
from qqcover.distributions.axis import ReferenceQuantiles
from qqcover.models.model import Fit, Model
from qqcover.models.rounding_cells import RoundingCells
from qqcover.models.sample import SampleModel
from qqcover.numerics.kernel import Array, Integers


@dataclass(frozen=True)
class FittedBatch:
    """Recorded responses to one design with their fits: the observed data, or many simulations.

    Attributes
    ----------
    model : Model
    design : Design
    y, residuals : ndarray of shape (dataset_count, n)
        The recorded responses, and the residuals of the Q-Q plot, in row order.
    fit : Fit
    ordinates : ndarray of shape (dataset_count, n) or None
        The values that the Q-Q plot tests, if an observation process replaces the residuals.
    censoring : ndarray of shape (dataset_count, n) or None
        As in `Dataset`.
    """

    model: Model
    design: Design
    y: Array
    fit: Fit
    residuals: Array
    ordinates: Array | None = None
    censoring: NDArray[np.int8] | None = None

    @property
    def dataset(self) -> Dataset:
        """The design with the recorded responses."""
        return Dataset(self.design, self.y, self.censoring)

    @cached_property
    def scores(self) -> Array:
        """Each row's standardized score for the linear predictor, with the shape of `y`."""
        return self.model.compute_scores(self.dataset, self.fit)


class ResidualRule(Protocol):
    """The residuals that a Q-Q plot shows."""

    @property
    def residual(self) -> str:
        """A key of the model's `residual_kinds`."""

    @property
    def half_normal(self) -> bool:
        """Whether their absolute values are taken."""

    def compute_residuals(self, dataset: Dataset, fit: Fit, rng: np.random.Generator) -> Array:
        """Return the residuals of `dataset` in row order, with the shape of its response."""


@dataclass(frozen=True)
class ObservedQQPlot:
    """The Q-Q plot of the observed dataset, from which a sample's latent distribution is fitted."""

    axis: ReferenceQuantiles
    fit_line: Callable[[], tuple[float, float]]  # Returns the location and scale.
    is_fully_specified: bool


class ObservationProcess:
    """Records every response exactly. A subclass overrides at least `infer` and `record`."""

    step: float = 0.0  # The step of the even grid of recordable values, or 0 if there is none.
    cells: RoundingCells | None = None  # None unless values are rounded.

    @classmethod
    def infer(cls, data: FittedBatch, resolution: float | None) -> ObservationProcess | None:
        """Return the process that recorded the one response in `data`, or None if it is absent.

        `resolution` is the option of that name.
        """
        return None

    def record(self, y: Array) -> Array:
        """Return the values recorded for the latent `y`. Recording them again changes nothing."""
        return y

    def get_cell_widths(self, values: Array) -> Array:
        """Return the relative width of the interval that each of the recorded `values` covers."""
        return np.ones(values.shape)

    def is_censored_value(self, values: Array) -> NDArray[np.bool_]:
        """Return a mask of the recorded `values` that censoring accounts for."""
        return np.zeros(values.shape, bool)

    def fit_recorded(
        self,
        model: Model,
        dataset: Dataset,
        rule: ResidualRule,
        rng: np.random.Generator,
        start: Fit | None = None,
    ) -> FittedBatch:
        """Record the responses of `dataset`, fit `model` from `start`, and compute residuals."""
        if (y := self.record(dataset.response)) is not dataset.response:
            dataset = dataset.with_response(y)
        fit = model.fit(dataset, start)
        return FittedBatch(model, dataset.design, y, fit, rule.compute_residuals(dataset, fit, rng))

    def estimate_latent_model(
        self, y: Array, data: FittedBatch, plot: ObservedQQPlot
    ) -> tuple[Model, Fit]:
        """Return the model and fit from which latent responses are simulated.

        `y` is the observed response, of shape (1, n), and `data` is `fit_recorded` of it.
        """
        return data.model.with_axis(plot.axis), data.fit

    def record_order_statistics(
        self,
        model: SampleModel,
        ranks: Integers,
        probabilities: Array,
        y: Array,
        rng: np.random.Generator,
    ) -> Array:
        """Return the Q-Q ordinates of long samples whose latent values at `ranks` are `y`.

        `y` and `probabilities`, its CDF under `model`, have shape (dataset_count, len(ranks)).
        """
        return self.record(y)


EXACT = ObservationProcess()
