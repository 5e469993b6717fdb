"""A diagnostic computes a curve, or one number, from each fitted dataset, for a band to contain.

To add one, subclass `Diagnostic` and list the class in the catalogue's `ASPECTS`. It then takes
part in checks, studies and the contract tests.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import DatasetMetadata, Design
from qqcover.diagnostics.covariates import select_covariates
from qqcover.distributions.axis import ReferenceQuantiles
from qqcover.envelope.limits import Limits
from qqcover.envelope.lines.line import LineEstimator
from qqcover.envelope.statistic import EnvelopeStatistic
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch, ObservationProcess
from qqcover.numerics.kernel import Array, Integers


@dataclass(frozen=True)
class DiagnosticContext:
    """The observed dataset, from which each diagnostic chooses its points and its alpha weight.

    Attributes
    ----------
    data : FittedBatch
        The observed response after `process`, fitted as the simulations are.
    raw_data : FittedBatch
        The observed response exactly as it was given, with its fit.
    process : ObservationProcess
    axis : ReferenceQuantiles
    line : LineEstimator
    ranks : ndarray or None
        The Q-Q plot's axis, the line that standardizes it, and the ranks tested (None for all).
    is_global : bool
        Whether the band is a global envelope, which can test more than the Q-Q plot.
    is_shape_only : bool
        Whether no aspect but the shape was requested.
    metadata : DatasetMetadata
        The names in the user's input.
    """

    data: FittedBatch
    raw_data: FittedBatch
    process: ObservationProcess
    axis: ReferenceQuantiles
    line: LineEstimator
    ranks: Integers | None
    is_global: bool
    is_shape_only: bool
    metadata: DatasetMetadata

    @cached_property
    def covariates(self) -> dict[str, Array]:
        """The numeric variables against which residuals are tested, each of shape (n,)."""
        return select_covariates(self.data)


@dataclass(frozen=True)
class DiagnosticPanel:
    """The data of one panel: a curve and its band, in the units of `x_name` and `y_name`."""

    aspect: str
    kind: Literal["smooth", "groups", "number", "sorted", "correlogram", "variogram", "leverage"]
    x_name: str
    y_name: str
    x: Array  # 0, 1, 2 and so on for the kinds "groups" and "number".
    values: Array
    lower: Array
    upper: Array
    _: KW_ONLY
    labels: tuple[str, ...] = ()  # One for each group or sorted value.
    rows: tuple[Array, Array] | None = None  # Each row's x and y, drawn behind a smooth curve.

    @property
    def outside(self) -> NDArray[np.bool_]:
        """A mask of the values that are outside the band."""
        return Limits(self.lower, self.upper).is_outside(self.values)


class EffectSize(NamedTuple):
    """A diagnostic's largest departure, significant or not. `report.effects` words it."""

    where: str  # The predictor, group or term, or empty if the diagnostic has only one.
    size: float
    kind: str
    values: Mapping[str, Any] = frozendict()  # The other quantities that this kind reports.


class Diagnostic(EnvelopeStatistic, ABC):
    """One test of a model's assumptions. A subclass needs only `aspect` and `compute_statistic`."""

    aspect: ClassVar[str]  # Its key in the catalogue.

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `model` with `design` makes the assumption that this diagnostic tests."""
        return True

    @classmethod
    def create(cls, context: DiagnosticContext) -> Sequence[Diagnostic]:
        """Return the weighted instances that test `context.data`; none if it has no such point."""
        return [cls()]

    @abstractmethod
    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the curves of `batch`, with shape (dataset_count, points).

        Each point should be roughly normal under the model. A failed fit gives NaN, and does not
        affect another dataset's curve.
        """

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return the panels that show the observed `curve` between `lower` and `upper`."""
        x = np.arange(len(curve), dtype=float)
        labels = tuple(str(point + 1) for point in range(len(curve)))
        kind: Literal["groups", "number"] = "groups" if len(curve) > 1 else "number"
        return [
            DiagnosticPanel(
                self.aspect, kind, "", "Statistic", x, curve, lower, upper, labels=labels
            )
        ]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the largest departure of `curve`, whose points have the normal `scores`."""
        point = int(np.abs(scores).argmax())
        where = f"point {point + 1}" if len(curve) > 1 else ""
        return EffectSize(where, float(curve[point]), self.aspect, {"score": float(scores[point])})
