"""The Q-Q plot: a model's sorted residuals against the quantiles of their distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qqcover.catalogue.lines import POSITIONS
from qqcover.dataset import Dataset
from qqcover.diagnostics.counts import estimate_absorbed_dispersion, is_count_model
from qqcover.diagnostics.diagnostic import (
    Diagnostic,
    DiagnosticContext,
    DiagnosticPanel,
    EffectSize,
)
from qqcover.distributions.axis import AxisRule, ReferenceQuantiles
from qqcover.distributions.families import HALF_NORMAL
from qqcover.envelope.statistic import OrderStatistics
from qqcover.errors import InputError
from qqcover.models.model import Fit, Model
from qqcover.models.observation import FittedBatch
from qqcover.models.user import PredictiveSampleModel
from qqcover.numerics.kernel import Array

RANDOMIZED = "randomized"  # Dunn and Smyth's quantile residuals.
# Alpha weights, where most diagnostics have 1. A continuous distribution can depart in many ways.
# For counts, the dispersion and the zeros detect most departures. A 0/1 response has hardly any.
CONTINUOUS_ALPHA_WEIGHT = 1.9
COUNT_ALPHA_WEIGHT = 0.3
BINARY_ALPHA_WEIGHT = 0.05


@dataclass(frozen=True)
class QQPlot:
    """The residuals and axes of a Q-Q plot, for datasets of `n` rows and `k` coefficients."""

    model: Model
    n: int
    k: int
    residual: str
    positions: str = "r"
    half_normal: bool = False
    alone: bool = False  # Whether the response is discrete and no other aspect is tested.

    def __post_init__(self) -> None:
        if self.n < self.k + 2:
            raise InputError(f"{self.n} rows are too few to check {self.k} coefficients.")

    @property
    def is_randomized(self) -> bool:
        """Whether the residuals of counts are drawn at random within their CDF steps.

        Evenly spaced residuals add no noise to a test. But for low counts they vary so little that
        a Q-Q plot that is tested alone would be very conservative.
        """
        is_requested = self.residual == RANDOMIZED or (self.alone and self.residual == "quantile")
        return is_requested and RANDOMIZED in self.model.residual_kinds

    @cached_property
    def axes(self) -> AxisRule:
        """The rule that gives each dataset its reference quantiles."""
        positions = POSITIONS[self.positions].load()(self.n)
        rule = self.model.create_axis_rule(self.residual, positions, self.k)
        if not self.half_normal:
            return rule
        if not rule.normal:
            raise InputError("the half-normal view is for residuals that should be normal.")
        if self.model.pivotal and (rule.is_fully_specified or not rule.known):
            raise InputError("the half-normal view is for a model's scaled residuals.")
        return AxisRule.from_axis(
            ReferenceQuantiles(HALF_NORMAL, positions, rule.known, name="Half-normal")
        )

    def compute_residuals(self, dataset: Dataset, fit: Fit, rng: np.random.Generator) -> Array:
        """Return the residuals of `dataset` in row order, with the shape of its response."""
        kind = RANDOMIZED if self.is_randomized else self.residual
        residuals = self.model.compute_residuals(kind, dataset, fit, rng)
        return np.abs(residuals) if self.half_normal else residuals


class QQDiagnostic(OrderStatistics, Diagnostic):
    """The sorted residuals, standardized by their own reference line.

    `NullSampler` computes the same statistic for simulations in place, as studies' speed needs.
    """

    aspect = "shape"

    def __init__(self, context: DiagnosticContext, alpha_weight: float) -> None:
        super().__init__(context.axis, context.line, alpha_weight)
        self.ranks = context.ranks

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance, weighted by how much the type of response can show."""
        model = context.data.model
        design = context.data.design
        is_corrected = isinstance(model, PredictiveSampleModel) and model.correction
        if not model.discrete:
            weight = CONTINUOUS_ALPHA_WEIGHT
        elif is_corrected and not context.is_shape_only:
            weight = 0.0  # Shrinkage skews the residuals of counts, even after the correction.
        elif is_count_model(model, design):
            weight = COUNT_ALPHA_WEIGHT * (1 - estimate_absorbed_dispersion(model, design) / 2)
        else:
            weight = BINARY_ALPHA_WEIGHT
        return [cls(context, weight)]

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the standardized order statistics of `batch`, at the ranks that are tested."""
        x = sort_ordinates(batch)
        if self.ranks is not None:
            x = x[:, self.ranks]
        intercept, slope = self.line(x.copy(order="F"), self.axis)
        return (x - intercept[:, None]) / slope[:, None]

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return the Q-Q plot on the standardized scale."""
        names = f"{self.axis.name} quantiles", "Standardized residual"
        z = self.axis.quantiles
        return [DiagnosticPanel(self.aspect, "sorted", *names, z, curve, lower, upper)]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the root mean square distance of `curve` from its line, in standard deviations."""
        z = self.axis.quantiles
        return EffectSize("", float(np.sqrt(np.mean((curve - z) ** 2)) / z.std()), "qq_distance")


def sort_ordinates(batch: FittedBatch) -> Array:
    """Return a sorted copy of the values that the Q-Q plot tests, of shape (dataset_count, n)."""
    return np.sort(batch.residuals if batch.ordinates is None else batch.ordinates)
