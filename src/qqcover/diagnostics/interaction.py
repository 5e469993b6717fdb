"""Missing interactions between two of a model's predictors or factors."""

from functools import cache, partial
from itertools import combinations

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.added_terms import COLLINEARITY_TOLERANCE, WorkingRegression
from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticContext, EffectSize
from qqcover.diagnostics.score_norms import (
    MAX_SLOPE_LEVEL_COUNT,
    RESIDUAL_NAME,
    GroupSlopes,
    ScoreNormDiagnostic,
    count_levels,
    create_variable_columns,
    list_variables,
)
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array

MAX_DENSE_DF = 16  # A larger interaction is tested by sums within groups.
# The limits on the cost of all pairs, in product columns and in their values.
MAX_COLUMN_COUNT = 200
MIN_COLUMN_COUNT = 20
MAX_BASIS_SIZE = 1 << 21
GROUPED_COLUMN_COST = 10  # One pass over the groups costs about as much as this many columns.
MAX_CANDIDATE_COUNT = 400

type Pair = tuple[str, str]


class InteractionDiagnostic(ScoreNormDiagnostic):
    """For each pair of variables, the score test for adding all their products to the model."""

    aspect = "interaction"
    alpha_weight = 1.0

    def __init__(
        self,
        regression: WorkingRegression,
        bases: dict[Pair, Array],
        slopes: dict[Pair, GroupSlopes],
    ) -> None:
        self.regression = regression
        self.pairs = [*bases, *slopes]
        self.slopes = list(slopes.values())
        self.sizes = np.array([len(basis) for basis in bases.values()], np.int64)
        self.starts = np.cumsum(self.sizes) - self.sizes
        empty = np.empty((0, len(regression.weights)))
        self.basis = np.vstack([empty, *bases.values()], dtype=np.float32)
        self.squared_basis = np.square(self.basis)
        grouped_df = [item.degrees_of_freedom for item in self.slopes]
        self.degrees_of_freedom = np.array([*self.sizes, *grouped_df])

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `design` has two variables."""
        return len(design.predictors) + len(design.factors) > 1

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance for the pairs whose products the model lacks, within the budget."""
        design = context.data.design
        regression = WorkingRegression(context.data)
        budget = np.clip(MAX_BASIS_SIZE // design.n, MIN_COLUMN_COUNT, MAX_COLUMN_COUNT)
        bases = {}
        slopes = {}
        get_columns = cache(partial(create_variable_columns, design))
        for pair in _rank_pairs(context.data)[:MAX_CANDIDATE_COUNT]:
            narrow, wide = sorted(pair, key=lambda name: count_levels(design, name))
            if budget <= 0 or count_levels(design, narrow) > MAX_SLOPE_LEVEL_COUNT:
                continue
            columns = get_columns(narrow)
            df = (count_levels(design, narrow) - 1) * (count_levels(design, wide) - 1)
            if df <= MAX_DENSE_DF:
                basis = _create_basis(regression, columns, get_columns(wide))
                if 0 < len(basis) < design.n - design.k:
                    bases[pair] = basis
                    budget -= len(basis)
                continue
            candidate = GroupSlopes(design.factors[wide].codes, columns, regression.weights)
            # If the terms span one irregular combination of the slopes, they span all.
            probe = (
                candidate.columns
                * np.sin(np.outer(np.arange(len(columns)) + 1, candidate.codes + 1.0) ** 2)
            ).sum(axis=0)
            remainder = np.square(regression.remove_terms(probe[None])).sum()
            if candidate.group_count > 1 and remainder > COLLINEARITY_TOLERANCE * (probe @ probe):
                slopes[pair] = candidate
                budget -= GROUPED_COLUMN_COST * len(columns)
        return [cls(regression, bases, slopes)] if bases or slopes else []

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the root of each pair's likelihood ratio statistic per degree of freedom."""
        parts = []
        if len(self.sizes):
            values = np.minimum(self._compute_r_squared(batch), 1 - 1e-6)
            np.log1p(np.negative(values, out=values), out=values)
            values *= (-batch.design.n / self.sizes[:, None]).astype(np.float32)
            parts.append(np.sqrt(values, out=values))
        if self.slopes:
            scores = self.regression.compute_weighted_scores(batch)
            parts += [item.compute_norms(*scores)[None] for item in self.slopes]
        return np.vstack(parts, dtype=float).T

    def compute_scatter(self, data: FittedBatch, point: int) -> tuple[str, str, Array, Array]:
        """Return the added-variable plot of the pair at `point`, or its slopes' Q-Q plot."""
        name = ":".join(self.pairs[point])
        if point >= len(self.sizes):
            scores = self.regression.compute_weighted_scores(data)
            x, y = self.slopes[point - len(self.sizes)].compute_qq_points(*scores)
            return "Normal quantiles", f"Effects of {name}", x, y
        rows = slice(self.starts[point], self.starts[point] + self.sizes[point])
        columns = self.basis[rows] * np.sqrt(self.regression.weights)
        x = columns[0] if len(columns) == 1 else (columns @ data.scores[0]) @ columns
        return f"{name}, adjusted", RESIDUAL_NAME, x / max(x.std(), 1e-300), data.scores[0]

    def get_plot_slope(self, point: int, x: Array, y: Array, value: float) -> float:
        """Return the least-squares slope of `y` on `x`, or `value` for a Q-Q plot."""
        return value if point >= len(self.sizes) else float(x @ y / len(x))

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the correlation of the residuals with the most extreme pair's products."""
        point = int(scores.argmax())
        if point < len(self.sizes):
            r_squared = self._compute_r_squared(data)[point, 0]
        else:
            r_squared = curve[point] ** 2 * self.degrees_of_freedom[point] / data.design.n
        pair = self.pairs[point]
        size = min(float(r_squared), 1.0) ** 0.5
        return EffectSize(":".join(pair), size, "interaction", {"variables": pair})

    def _compute_r_squared(self, batch: FittedBatch) -> Array:
        """Return the variance fraction that each dense pair explains, as (pairs, dataset_count)."""
        values = self.regression.compute_correlations(batch, self.basis, self.squared_basis)
        squares = np.square(values, out=values)
        if len(squares) == len(self.sizes):
            return squares
        return np.array([part.sum(axis=0) for part in np.split(squares, self.starts[1:])])


def _rank_pairs(data: FittedBatch) -> list[Pair]:
    """Return the pairs of variables of `data`, those with the strongest main effects first.

    Least-squares residuals are independent of the fitted values, so this biases no test.
    """
    design = data.design
    fitted = data.model.predict_linear_predictor(design, data.fit)[0]
    fitted = fitted - fitted.mean()
    strengths = {}
    for name in list_variables(design):
        if name in design.predictors:
            strengths[name] = abs(create_variable_columns(design, name)[0] @ fitted) / design.n**0.5
        else:
            codes = design.factors[name].codes
            sizes = np.maximum(np.bincount(codes), 1)
            strengths[name] = np.sqrt((np.bincount(codes, fitted) ** 2 / sizes).sum())
    return sorted(
        combinations(strengths, 2), key=lambda pair: -strengths[pair[0]] * strengths[pair[1]]
    )


def _create_basis(regression: WorkingRegression, left: Array, right: Array) -> Array:
    """Return an orthonormal basis of the products of `left` and `right` that the terms lack."""
    products = (left[:, None] * right).reshape(-1, left.shape[1])
    scale = (np.square(products) @ regression.weights).max()
    residuals = regression.remove_terms(products)
    gram = (residuals * regression.weights) @ residuals.T
    if len(gram) == 1:  # Two numeric predictors, the most common pair, need no decomposition.
        is_independent = gram[0, 0] > COLLINEARITY_TOLERANCE * scale
        return residuals / np.sqrt(gram) if is_independent else residuals[:0]
    values, vectors = np.linalg.eigh(gram)
    mask = values > COLLINEARITY_TOLERANCE * scale
    return (vectors[:, mask] / np.sqrt(values[mask])).T @ residuals
