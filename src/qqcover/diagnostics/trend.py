"""Nonlinearity: a residual mean that changes along the fitted values or a predictor."""

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.added_terms import COLLINEARITY_TOLERANCE, WorkingRegression
from qqcover.diagnostics.covariates import FITTED_VALUES
from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticContext, EffectSize
from qqcover.diagnostics.smoother import PolynomialDiagnostic
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.models.sample import SampleModel
from qqcover.models.user import RefittedUserModel
from qqcover.numerics.kernel import Array

SMOOTHING_STEPS = 2.0  # The sd, in grid steps, of the window that averages the information.


class NonlinearityDiagnostic(PolynomialDiagnostic):
    """Score tests for adding a polynomial in a covariate to the linear predictor."""

    aspect = "trend"
    y_name = "Residual"
    limit_multipliers = 1.0, 1.0, 1.0, 1.25, 1.45  # Quadratic curvature is the most common.

    def __init__(self, data: FittedBatch, covariates: dict[str, Array]) -> None:
        model = data.model
        self.regression = WorkingRegression(data)
        weights = self.regression.weights
        super().__init__(covariates, weights)
        self.basis = self.regression.remove_terms(self.basis.astype(float)).astype(np.float32)

        squared_norms = np.square(self.basis) @ weights
        is_independent = squared_norms > COLLINEARITY_TOLERANCE
        # Without an intercept, the projected linear term can duplicate the projected constant.
        products = (self.basis[1:] * self.basis[:-1]) @ weights
        max_squares = (1 - COLLINEARITY_TOLERANCE) * squared_norms[1:] * squared_norms[:-1]
        is_redundant = np.append(False, (products**2 > max_squares) & is_independent[:-1])
        is_smoother = isinstance(model, RefittedUserModel) and model.is_smoother
        if is_smoother and FITTED_VALUES in covariates:
            # A smoother's residuals increase with its fitted values even if it is correct.
            is_redundant |= self.covariate_indices == 0
        mask = is_independent & ~(is_redundant & (self.degrees == 1))
        self.select_points(mask)
        self.squared_basis = np.square(self.basis)
        self.squared_norms = squared_norms[mask]

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `model` is a regression."""
        return not isinstance(model, SampleModel)

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance, unless the model's terms span every polynomial in the covariates."""
        if not context.covariates:
            return []
        diagnostic = cls(context.data, context.covariates)
        return [diagnostic] if len(diagnostic.basis) else []

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the signed root of the likelihood ratio statistic that least squares would give.

        It is scaled by the residuals' norm, so that overdispersion does not inflate it.
        """
        correlations = self._compute_correlations(batch)
        r_squared = np.minimum(correlations * correlations, 1 - 1e-6)
        return np.copysign(np.sqrt(-batch.design.n * np.log1p(-r_squared)), correlations).T

    def compute_plot_values(self, data: FittedBatch, curve: Array) -> tuple[Array, float, Array]:
        """Return the scores, with scales that draw each polynomial's component of them."""
        scores = data.scores[0]
        correlations = self._compute_correlations(data)[:, 0]
        ratios = np.full(len(curve), len(scores) ** -0.5)
        np.divide(correlations, curve, out=ratios, where=np.abs(curve) > 1e-6)
        sum_of_squares = scores @ scores if self.regression.is_scaled else len(scores)
        return scores, 0.0, ratios * np.sqrt(self.squared_norms * sum_of_squares)

    def compute_grid_scales(self, x: Array, grid: Array) -> Array:
        """Return the local root of the information, which converts eta to the scores' scale."""
        bins = np.rint((x - grid[0]) / (grid[1] - grid[0])).astype(int)
        steps = np.arange(len(grid))
        window = np.exp(-0.5 * np.square((steps[:, None] - steps) / SMOOTHING_STEPS)) + 1e-300
        totals = np.bincount(bins, np.sqrt(self.regression.weights), len(grid))
        return window @ totals / (window @ np.bincount(bins, minlength=len(grid)))

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the absolute correlation of the residuals with the most extreme polynomial."""
        point = int(np.abs(scores).argmax())
        name, _ = self.get_covariate(point)
        correlation = float(self._compute_correlations(data)[point, 0])
        values = {"degree": int(self.degrees[point]), "is_positive": correlation > 0}
        return EffectSize(name, min(abs(correlation), 1.0), "nonlinearity", values)

    def _compute_correlations(self, batch: FittedBatch) -> Array:
        """Return each polynomial's correlation with the scores, as (points, dataset_count)."""
        return self.regression.compute_correlations(batch, self.basis, self.squared_basis).astype(
            float
        )
