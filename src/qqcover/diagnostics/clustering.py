"""Clustering: residuals that resemble the others of their cluster."""

import numpy as np
lazy from scipy.sparse import csr_array

from qqcover.dataset import Design, GroupingFactor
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
from qqcover.diagnostics.pairs import CellPairs
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array

MAX_PLOTTED_CLUSTERS = 200
MEAN_WEIGHT_FRACTION = 0.1  # of the aspect's alpha weight, for the clusters' separate means


class IntraclassCorrelationDiagnostic(CorrelationDiagnostic):
    """The correlation between the residuals of two rows in the same cluster."""

    aspect = "clustering"
    alpha_weight = NAMED_ASPECT_WEIGHT * (1 - MEAN_WEIGHT_FRACTION)

    def __init__(self, pairs: CellPairs) -> None:
        self.pairs = pairs

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `design` has clusters of several rows, and no effect for each."""
        if design.cluster is None or has_fixed_effects(design, design.cluster.codes):
            return False
        return _create_cluster_pairs(design).tie_count > 0

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance."""
        return [cls(_create_cluster_pairs(context.data.design))]

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the intraclass correlation, with shape (dataset_count, 1)."""
        return self.pairs.compute_correlations(batch)

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return the panel of the one number."""
        y_name = "Intraclass correlation"
        return [
            DiagnosticPanel(self.aspect, "number", "", y_name, np.zeros(1), curve, lower, upper)
        ]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the intraclass correlation, with the mean number of units in a cluster."""
        cluster_count = int(self.pairs.cells.max() + 1)
        values = {
            "is_excess": bool(scores[0] > 0),
            "cluster_count": cluster_count,
            "mean_size": 1 + self.pairs.tie_count / cluster_count,
        }
        return EffectSize("cluster", float(np.clip(curve[0], -1, 1)), "intraclass", values)


class ClusterMeanDiagnostic(Diagnostic):
    """The mean residual of each of the largest clusters, in standard deviations of the rows."""

    aspect = "clustering"
    alpha_weight = NAMED_ASPECT_WEIGHT * MEAN_WEIGHT_FRACTION

    def __init__(self, cluster: GroupingFactor) -> None:
        sizes = np.bincount(cluster.codes)
        largest = np.sort(np.argsort(-sizes, kind="stable")[:MAX_PLOTTED_CLUSTERS])
        indices = cluster.codes, np.arange(len(cluster.codes))
        self.averaging_matrix = csr_array((1 / sizes[cluster.codes], indices))[largest]
        self.labels = tuple(cluster.labels[code] for code in largest)

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether the intraclass correlation is tested."""
        return IntraclassCorrelationDiagnostic.applies_to(model, design)

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance."""
        assert context.data.design.cluster
        return [cls(context.data.design.cluster)]

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the clusters' means of the standardized scores."""
        scores = batch.scores
        means = (self.averaging_matrix @ scores.T - scores.mean(axis=1)).T
        return means / np.maximum(scores.std(axis=1, keepdims=True), 1e-300)

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return the panel of the residuals by cluster."""
        x = np.arange(len(curve), dtype=float)
        names = "cluster", "Mean residual (sd)"
        return [
            DiagnosticPanel(
                self.aspect, "groups", *names, x, curve, lower, upper, labels=self.labels
            )
        ]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the mean of the most extreme cluster."""
        point = int(np.abs(scores).argmax())
        values = {"label": self.labels[point]}
        return EffectSize("cluster", float(curve[point]), "cluster_mean", values)


def _create_cluster_pairs(design: Design) -> CellPairs:
    """Return the clusters of `design` as cells, with no pairs between them."""
    assert design.cluster
    return CellPairs.from_classes(design.cluster.codes, []).merge_random_groups(design)
