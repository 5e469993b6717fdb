"""Influential rows: those of high leverage that the fit of the other rows does not predict.

The rows that are far from the bulk of the predictors are deleted together, so they cannot mask each
other. They depend on the design alone, so the data and the simulations delete the same rows.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import chdtri

from qqcover.dataset import Dataset, Design
from qqcover.diagnostics.added_terms import WorkingRegression
from qqcover.diagnostics.diagnostic import (
    Diagnostic,
    DiagnosticContext,
    DiagnosticPanel,
    EffectSize,
)
from qqcover.envelope.normal_scores import NormalScoreTransform, TailTransform
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array, Integers

MAX_DELETED_FRACTION = 0.25  # Of the residual degrees of freedom.
DISTANCE_TAIL_PROBABILITY = 0.025  # A row this far out in a normal design has high leverage.
MIN_DELETED_COUNT = 2
MAX_TESTED_COUNT = 30
MIN_RESIDUAL_DF = 8
CONCENTRATION_STEP_COUNT = 4
SINGULARITY_TOLERANCE = 1e-8
# The limits widen with this power of the largest leverage over a row's own, up to the maximum.
LIMIT_EXPONENT = 0.1
MAX_LIMIT_MULTIPLIER = 1.5
# A row is named with the most extreme one if its score reaches this value and this fraction.
MIN_COMPANION_SCORE = 2.5
COMPANION_FRACTION = 0.6


class InfluenceDiagnostic(Diagnostic):
    """The normal scores of the deleted rows' studentized prediction errors."""

    aspect = "influence"
    alpha_weight = 0.1

    def __init__(self, data: FittedBatch, row_labels: Sequence[Hashable]) -> None:
        regression = WorkingRegression(data)
        self.row_labels = row_labels
        self.vectors = (regression.vectors * np.sqrt(regression.weights)).T  # (n, k)
        self.is_scaled = regression.is_scaled
        self.deleted = _find_leverage_rows(data.design)
        deleted_vectors = self.vectors[self.deleted]
        fractions, axes = np.linalg.eigh(deleted_vectors.T @ deleted_vectors)
        # The other rows do not determine the fit along a singular axis, as for a deleted group.
        is_regular = fractions < 1 - SINGULARITY_TOLERANCE
        self.loadings = self.vectors @ (axes[:, is_regular] / np.sqrt(1 - fractions[is_regular]))
        self.leverage = np.square(self.loadings).sum(axis=1)
        variances = 1 + self.leverage - np.square(self.vectors @ axes[:, ~is_regular]).sum(axis=1)
        rows = self.deleted[(variances[self.deleted] > 1e-4) & (self.leverage[self.deleted] > 0)]
        self.rows = rows[np.argsort(-self.leverage[rows], kind="stable")[:MAX_TESTED_COUNT]]
        self.sds = np.sqrt(variances[self.rows])
        self.df = data.design.n - is_regular.sum() - len(self.deleted)

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `design` has terms and a numeric predictor, which leverage needs."""
        return bool(design.k and design.predictors)

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance, if enough rows remain after the deletion."""
        data = context.data
        if data.design.n - data.design.k < MIN_RESIDUAL_DF:
            return []
        diagnostic = cls(data, Dataset(data.design, data.y, metadata=context.metadata).row_labels)
        return [diagnostic] if len(diagnostic.rows) else []

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the normal scores at the tested rows, with shape (dataset_count, row_count)."""
        errors, shifts, scale = self._delete_rows(batch)
        t = (errors + shifts @ self.loadings[self.rows].T) / (self.sds * scale[:, None])
        return np.copysign(np.sqrt((self.df - 0.5) * np.log1p(t * t / self.df)), t)

    def fit_transform(self, pilot: Array) -> NormalScoreTransform:
        """Return standard normal scores, with tighter limits at higher leverage."""
        ratios = self.leverage.max() / self.leverage[self.rows]
        units = np.minimum(ratios**LIMIT_EXPONENT, MAX_LIMIT_MULTIPLIER)
        tail = TailTransform(units, np.full(len(units), 1e-6))
        return NormalScoreTransform(np.zeros(len(units)), tail, tail)

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return the residuals from the fit of the other rows, against the leverage in it."""
        _, (shift,), (scale,) = self._delete_rows(data)
        residuals = (_get_bounded_scores(data, slice(None))[0] + self.loadings @ shift) / scale
        residuals[self.deleted] /= np.sqrt(1 + self.leverage[self.deleted])
        others = np.delete(np.arange(data.design.n), self.rows)
        t_values = (
            np.copysign(np.sqrt(self.df * np.expm1(z * z / (self.df - 0.5))), z)[::-1]
            for z in (curve, lower, upper)
        )
        rows = self.rows[::-1]
        panel = DiagnosticPanel(
            self.aspect,
            "leverage",
            "Robust leverage",
            "Deletion residual",
            self.leverage[rows],
            *t_values,
            labels=tuple(f"row {self.row_labels[row]}" for row in rows),
            rows=(self.leverage[others], residuals[others]),
        )
        return [panel]

    def select_influential_rows(self, scores: Array) -> Integers:
        """Return the row with the largest of the normal `scores`, and those nearly as extreme."""
        sizes = np.abs(scores)
        threshold = min(max(MIN_COMPANION_SCORE, COMPANION_FRACTION * sizes.max()), sizes.max())
        order = np.argsort(-sizes, kind="stable")
        return self.rows[order[sizes[order] >= threshold]]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return Cook's distance for the joint deletion of the influential rows."""
        rows = self.select_influential_rows(scores)
        vectors = self.vectors[rows]
        residuals = data.scores[0]
        n, k = self.vectors.shape
        shift = np.linalg.lstsq(
            np.eye(k) - vectors.T @ vectors, residuals[rows] @ vectors, rcond=SINGULARITY_TOLERANCE
        )[0]
        variance = residuals @ residuals / (n - k) if self.is_scaled else 1.0
        values = {
            "positions": tuple(data.design.input_positions[rows].tolist()),
            "labels": tuple(str(self.row_labels[row]) for row in rows),
        }
        where = ", ".join(values["labels"])
        return EffectSize(where, float(shift @ shift / k / variance), "influence", values)

    def _delete_rows(self, batch: FittedBatch) -> tuple[Array, Array, Array]:
        """Return the tested rows' residuals, the fit's shift along `loadings`, and its scale."""
        deleted = _get_bounded_scores(batch, self.deleted)
        shifts = deleted @ self.loadings[self.deleted]
        scale = np.ones(len(deleted))
        if self.is_scaled:
            total = np.einsum("dn,dn->d", batch.scores, batch.scores)
            removed = np.square(batch.scores[:, self.deleted]).sum(axis=1)
            remainder = total - removed - np.square(shifts).sum(axis=1)
            scale = np.sqrt(np.maximum(remainder, 1e-12 * total) / self.df)
        return deleted[:, np.searchsorted(self.deleted, self.rows)], shifts, scale


def _get_bounded_scores(batch: FittedBatch, rows: Integers | slice) -> Array:
    """Return the scores at `rows`. Those of counts are skewed, so their residuals bound them."""
    scores = batch.scores[:, rows]
    if not batch.model.discrete:
        return scores
    bounds = np.abs(batch.residuals[:, rows])
    return scores.clip(-bounds, bounds)


def _find_leverage_rows(design: Design) -> Integers:
    """Return the sorted indices of the rows with a large robust distance in the predictors.

    The distances come from concentration steps, as for the minimum covariance determinant.
    """
    x = np.vstack([values[0] for values in design.predictors.values()])
    x = x - np.median(x, axis=1, keepdims=True)
    x /= np.maximum(np.abs(x).mean(axis=1, keepdims=True), 1e-300)
    max_count = int(MAX_DELETED_FRACTION * (design.n - design.k))
    distances = np.square(x).sum(axis=0)
    for _ in range(CONCENTRATION_STEP_COUNT):
        bulk = x[:, distances <= np.partition(distances, -max_count - 1)[-max_count - 1]]
        centered = x - bulk.mean(axis=1, keepdims=True)
        covariance = np.atleast_2d(np.cov(bulk)) + 1e-3 * np.eye(len(x))
        distances = (centered * (np.linalg.inv(covariance) @ centered)).sum(axis=0).round(8)
    descending = -np.sort(-distances)
    ratio = chdtri(len(x), DISTANCE_TAIL_PROBABILITY) / chdtri(len(x), 0.5)
    count = np.clip((distances > ratio * np.median(distances)).sum(), MIN_DELETED_COUNT, max_count)
    # Rows at the same distance are all kept, so that the order of the rows has no effect.
    return np.flatnonzero(distances > descending[count])
