"""Point masses in a continuous response, as at a floor or a ceiling."""

from typing import NamedTuple

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.diagnostic import (
    Diagnostic,
    DiagnosticContext,
    DiagnosticPanel,
    EffectSize,
)
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch, ObservationProcess
from qqcover.numerics.kernel import Array

MIN_PILE_FRACTION = 0.05  # Fraction of the rows.
# An extreme value is also a pile if it is nearly the mode, since the density then ends abruptly.
MIN_MODE_RATIO = 0.7
MIN_MEAN_RATIO = 1.3
MIN_EXTREME_COUNT = 8


class Pile(NamedTuple):
    """`row_count` rows share `value`, which is the minimum (`side` -1), maximum (1) or neither."""

    value: float
    row_count: int
    side: int


def find_piles(data: FittedBatch, process: ObservationProcess) -> list[Pile]:
    """Return the piles in the one response of `data` that `process` recorded, the largest first."""
    values, counts = np.unique(data.y[0], return_counts=True)
    widths = process.get_cell_widths(values)
    densities = np.pad(counts / widths, 1)
    expected = np.maximum(densities[:-2], densities[2:]) * widths
    is_pile = counts > 1.5 * expected + 2 * np.sqrt(expected)
    min_count = max(MIN_MODE_RATIO * counts.max(), MIN_MEAN_RATIO * counts.mean())
    for index, bound in (0, data.model.support_lower), (-1, data.model.support_upper):
        is_pile[index] |= np.isinf(bound) and counts[index] >= max(min_count, MIN_EXTREME_COUNT)
    is_pile &= ~process.is_censored_value(values)
    indices = np.flatnonzero(is_pile & (counts >= MIN_PILE_FRACTION * data.design.n))
    piles = [
        Pile(float(values[i]), int(counts[i]), int(i == len(values) - 1) - int(i == 0))
        for i in indices
    ]
    return sorted(piles, key=lambda pile: -pile.row_count)


class ExtremePileDiagnostic(Diagnostic):
    """The square root of the number of rows at a dataset's minimum or maximum."""

    aspect = "shape"
    min_variance = 0.01  # Exact simulations always have one such row.

    def __init__(self, pile: Pile) -> None:
        self.pile = pile

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `model` is a continuous regression, whose residuals can hide a pile."""
        return design.k > 0 and not model.discrete

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance for each extreme at which the observed response has a pile."""
        if not context.is_global:
            return []
        return [cls(pile) for pile in find_piles(context.raw_data, context.process) if pile.side]

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the root of each dataset's count at the extreme, with shape (dataset_count, 1)."""
        find_extreme = np.max if self.pile.side > 0 else np.min
        is_extreme = batch.y == find_extreme(batch.y, axis=1, keepdims=True)
        counts = is_extreme.sum(axis=1, keepdims=True)
        return np.where(np.isnan(batch.residuals[:, :1]), np.nan, np.sqrt(counts))

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return one panel on the scale of the count."""
        counts = (np.maximum(roots, 0) ** 2 for roots in (curve, lower, upper))
        name = f"Rows at the {'highest' if self.pile.side > 0 else 'lowest'} value"
        return [DiagnosticPanel(self.aspect, "number", "", name, np.zeros(1), *counts)]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the number of rows in the pile."""
        return EffectSize("", self.pile.row_count, "pile", {"pile": self.pile})
