"""Missing random slopes: an effect that varies between the groups of a random term."""

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.added_terms import COLLINEARITY_TOLERANCE, WorkingRegression
from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticContext, EffectSize
from qqcover.diagnostics.score_norms import (
    MAX_SLOPE_LEVEL_COUNT,
    GroupSlopes,
    ScoreNormDiagnostic,
    count_levels,
    create_variable_columns,
    list_variables,
)
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array

MIN_GROUP_COUNT = 3


class RandomSlopesDiagnostic(ScoreNormDiagnostic):
    """For each variable and grouping, the score test of a variance of the groups' slopes."""

    aspect = "random_slopes"
    alpha_weight = 1.0

    def __init__(
        self, regression: WorkingRegression, slopes: dict[tuple[str, str], GroupSlopes]
    ) -> None:
        self.regression = regression
        self.names = list(slopes)  # The variable and the grouping of each point.
        self.slopes = list(slopes.values())
        self.degrees_of_freedom = np.array([item.degrees_of_freedom for item in self.slopes])

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `design` has random terms, and variables that could have slopes."""
        return bool(design.random_terms and (design.predictors or design.factors))

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance for the variables that vary within groups and have no slope there."""
        design = context.data.design
        regression = WorkingRegression(context.data)
        slopes = {}
        for grouping, codes in {term.name: term.codes for term in design.random_terms}.items():
            effects = np.vstack(
                [np.ones(design.n)]
                + [term.values[0] for term in design.random_terms if term.name == grouping]
            )
            for name in list_variables(design):
                if count_levels(design, name) > MAX_SLOPE_LEVEL_COUNT:
                    continue
                columns = create_variable_columns(design, name)
                candidate = GroupSlopes(codes, columns, regression.weights)
                if candidate.group_count >= MIN_GROUP_COUNT and not _is_spanned(columns, effects):
                    slopes[name, grouping] = candidate
        return [cls(regression, slopes)] if slopes else []

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the root mean square of the groups' standardized slopes at each point."""
        scores = self.regression.compute_weighted_scores(batch)
        return np.array([item.compute_norms(*scores) for item in self.slopes]).T

    def compute_scatter(self, data: FittedBatch, point: int) -> tuple[str, str, Array, Array]:
        """Return the Q-Q plot of the groups' standardized residual slopes at `point`."""
        x, y = self.slopes[point].compute_qq_points(*self.regression.compute_weighted_scores(data))
        return "Normal quantiles", "Slopes: {} | {}".format(*self.names[point]), x, y

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the slopes' root mean square, in standard errors, at the most extreme point."""
        point = int(scores.argmax())
        variable, grouping = self.names[point]
        values = {"variable": variable, "grouping": grouping}
        return EffectSize(f"{variable} | {grouping}", float(curve[point]), "random_slopes", values)


def _is_spanned(columns: Array, effects: Array) -> bool:
    """Return whether `columns`, (c, n), are linear combinations of `effects`, (q, n)."""
    effects = effects / np.maximum(np.abs(effects).max(axis=1, keepdims=True), 1e-300)
    residuals = columns - np.linalg.lstsq(effects.T, columns.T)[0].T @ effects
    return bool(np.square(residuals).sum() < COLLINEARITY_TOLERANCE * np.square(columns).sum())
