"""Spatial correlation: residuals that resemble those at nearby coordinates."""

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.correlation import (
    NAMED_ASPECT_WEIGHT,
    CorrelationDiagnostic,
    has_fixed_effects,
)
from qqcover.diagnostics.diagnostic import (
    Diagnostic,
    DiagnosticContext,
    DiagnosticPanel,
    EffectSize,
)
from qqcover.diagnostics.pairs import (
    MIN_PAIR_COUNT,
    NEAR_PAIRS_PER_CELL,
    CellPairs,
    create_distance_pairs,
)
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array

FAR_CLASS_LIMIT_MULTIPLIER = 1.3  # for each distance class after the nearest


class SpatialCorrelationDiagnostic(CorrelationDiagnostic):
    """Moran's I of near neighbours, followed by the correlation in each distance class.

    Rows at the same coordinates form the class at distance 0, and are averaged for the others.
    """

    aspect = "spatial"
    alpha_weight = NAMED_ASPECT_WEIGHT

    def __init__(self, pairs: CellPairs) -> None:
        self.pairs = pairs
        self.first_column = 0 if pairs.tie_count >= MIN_PAIR_COUNT else 1
        self.distances = np.append(0, pairs.distances)[self.first_column :]
        # Moran's I weights the near classes equally, so a pair's weight falls with its distance.
        self.near_class_count = min(len(NEAR_PAIRS_PER_CELL), len(pairs.distances))

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `design` has coordinates."""
        return design.coordinates is not None

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance, unless there are too few locations or each has a fixed effect."""
        design = context.data.design
        assert design.coordinates is not None
        pairs = create_distance_pairs(design.coordinates).merge_random_groups(design)
        diagnostic = cls(pairs)
        is_testable = len(diagnostic.distances) and not has_fixed_effects(design, pairs.cells)
        return [diagnostic] if is_testable else []

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return Moran's I, which is 0 without neighbours, and the correlations at `distances`."""
        correlations = self.pairs.compute_correlations(batch)
        near = correlations[:, 1 : 1 + self.near_class_count]
        moran = near.sum(axis=1) / max(self.near_class_count, 1)
        return np.column_stack([moran, correlations[:, self.first_column :]])

    def inflate_variance(self, variance: Array) -> Array:
        """Return `variance`, increased beyond the nearest class of distinct locations."""
        is_far = np.arange(len(variance)) > 2 - self.first_column
        return variance * np.where(is_far, FAR_CLASS_LIMIT_MULTIPLIER**2, 1)

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return the variogram, relative to the residuals' variance, and the panel of Moran's I."""
        semivariances = (1 - values[1:] for values in (curve, upper, lower))
        names = "Distance", "Relative semivariance"
        variogram = DiagnosticPanel(
            self.aspect, "variogram", *names, self.distances, *semivariances
        )
        if not self.near_class_count:
            return [variogram]
        moran = curve[:1], lower[:1], upper[:1]
        return [
            variogram,
            DiagnosticPanel(self.aspect, "number", "", "Moran's I", np.zeros(1), *moran),
        ]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the correlation in the most extreme distance class."""
        point = int(np.abs(scores[1:]).argmax())
        values = {
            "distance": float(self.distances[point]),
            "is_excess": bool(scores[1 + point] > 0),
            "moran": float(curve[0]) if self.near_class_count else None,
        }
        size = float(np.clip(curve[1 + point], -1, 1))
        return EffectSize("coordinates", size, self.aspect, values)
