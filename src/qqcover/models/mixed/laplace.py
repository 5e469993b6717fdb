"""The Laplace approximation to the likelihood of any random terms, and its gradient.

The linear predictor is eta = fixed + M u, where M = Z root and u is standard normal. With the rows'
log-likelihood l, score s, curvature c and weights w, the approximation is

    l(eta) - u'u / 2 - log det(I + M' w M) / 2,    at the mode, u = M's.

No formula inverts a root, so a singular covariance is not a special case. Roots have shape (q, q,
dataset_count), as in `equations`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from qqcover.models.glm import GLM
from qqcover.models.glm.families.binomial import BinomialModel
from qqcover.models.glm.search import LikelihoodOptimizer
from qqcover.models.links import identity
from qqcover.models.mixed.equations import MixedModelEquations
from qqcover.numerics.kernel import Array, Integers, summing_kernel
from qqcover.numerics.newton import LikelihoodDerivatives

FINITE_DIFFERENCE_STEP = 1e-6  # gives the weights' derivatives to 6 digits
MAX_MODE_STEP = 1.5  # for each row's eta; from 2.2, Newton's method can cycle in a logistic model
MAX_FINAL_MODE_STEP = 0.3  # Beyond this, a row's curvature does not predict the next step.
MAX_MODE_ITERATIONS = 60


class ConditionalLikelihood(NamedTuple):
    """The likelihood of the datasets at `dataset_indices` as a function of eta."""

    model: GLM
    optimizer: LikelihoodOptimizer
    dataset_indices: Integers
    parameters: Array  # (len(dataset_indices), m), on their optimization scales

    @property
    def uses_fisher_weights(self) -> bool:
        """Whether w differs from c. As in lme4 it does for the binomial, and as in glmmTMB never
        for the other families."""
        model = self.model
        return type(model) is BinomialModel and model.link != model.family.natural_link

    def select_datasets(self, indices: Integers) -> ConditionalLikelihood:
        return self._replace(
            dataset_indices=self.dataset_indices[indices], parameters=self.parameters[indices]
        )

    def compute_derivatives(self, eta: Array) -> LikelihoodDerivatives:
        return self.optimizer.compute_derivatives(self.dataset_indices, eta, self.parameters)

    def compute_weights(self, eta: Array) -> Array:
        """Return the weights w of the determinant at `eta`."""
        if self.uses_fisher_weights:
            return self.optimizer.create_distribution(eta).compute_information()
        return self.compute_derivatives(eta).curvature


def find_modes(
    likelihood: ConditionalLikelihood,
    equations: MixedModelEquations,
    roots: list[Array],
    fixed: Array,
    start: Array,
    tolerance: float,
) -> Array:
    """Return eta at the modes, (dataset_count, n), by penalized reweighted least squares.

    The iteration begins at the eta `start`, and ends when the predicted Newton decrement is below
    `tolerance`. A dataset that does not converge is NaN.
    """
    modes = np.full(start.shape, np.nan)
    active = np.arange(len(start))
    eta = start.copy()
    for _ in range(MAX_MODE_ITERATIONS):
        _, score, curvature, *_ = likelihood.compute_derivatives(eta)
        cholesky = equations.with_weights(curvature).factor_matrix(roots)
        if (is_indefinite := np.isnan(cholesky.log_determinant)).any():
            curvature = np.where(is_indefinite[:, None], np.abs(curvature), curvature)
            cholesky = equations.with_weights(curvature).factor_matrix(roots)
        totals = equations.project_rows(roots, curvature * (eta - fixed) + score)
        step = equations.add_predictor(fixed - eta, roots, cholesky.solve(totals[None])[0])
        if likelihood.model.link == identity:  # The model is linear, so one step is exact.
            return eta + step
        decrements = _apply_step(eta, step, curvature)
        is_converged = decrements < tolerance
        modes[active[is_converged]] = eta[is_converged]
        remaining = np.flatnonzero(decrements >= tolerance)
        if not len(remaining):
            break
        if len(remaining) < len(active):
            active, eta, fixed = active[remaining], eta[remaining], fixed[remaining]
            roots = [root.take(remaining, axis=2) for root in roots]
            likelihood = likelihood.select_datasets(remaining)
            equations = equations.select_datasets(remaining)
    return modes


@summing_kernel
def _apply_step(eta: Array, step: Array, curvature: Array) -> Array:
    """Add the clipped `step` to `eta`, and return each dataset's predicted next decrement.

    Newton's method leaves an error of about step^2 / 2 in each row.
    """
    decrements = np.empty(len(eta))
    for j in range(len(eta)):
        total = 0.0
        long_step_count = 0
        for i in range(eta.shape[1]):
            square = step[j, i] * step[j, i]
            total += abs(curvature[j, i]) * square * square
            long_step_count += square > MAX_FINAL_MODE_STEP**2
            eta[j, i] += min(max(step[j, i], -MAX_MODE_STEP), MAX_MODE_STEP)
        decrements[j] = total / 4 + long_step_count
    return decrements


class LaplaceApproximation:
    """The approximation from an `eta` near the modes, corrected by one more Newton step."""

    def __init__(
        self,
        likelihood: ConditionalLikelihood,
        equations: MixedModelEquations,
        roots: list[Array],
        fixed: Array,
        eta: Array,
    ) -> None:
        self.likelihood = likelihood
        self.roots = roots
        self.eta = eta
        self.derivatives = likelihood.compute_derivatives(eta)
        _, score, curvature, *_ = self.derivatives
        self.equations = equations.with_weights(curvature)
        self.mode_cholesky = self.cholesky = self.equations.factor_matrix(roots)
        self.u = self._solve_rows(curvature * (eta - fixed) + score)
        self.step = equations.add_predictor(fixed - eta, roots, self.u)
        self.score = score - curvature * self.step
        if likelihood.uses_fisher_weights:
            self.equations = equations.with_weights(likelihood.compute_weights(eta))
            self.cholesky = self.equations.factor_matrix(roots)

    @cached_property
    def correction(self) -> Array:
        """The approximation minus the rows' log-likelihood at `eta`, (dataset_count,)."""
        slope = (self.derivatives.score + self.score) / 2 + self._determinant_score
        penalty = np.square(self.u).sum(axis=0) + self.cholesky.log_determinant
        return np.vecdot(slope, self.step) - penalty / 2

    @cached_property
    def _half_variances(self) -> Array:
        """The derivative of half the log determinant with respect to each row's weight."""
        total = np.zeros(self.eta.shape)
        return self.equations.add_prediction_variances(total, self.roots, self.cholesky) / 2

    @cached_property
    def _determinant_score(self) -> Array:
        """The derivative of the determinant's term with respect to each row's eta."""
        shifted = self.likelihood.compute_weights(self.eta + FINITE_DIFFERENCE_STEP)
        return (self.equations.weights - shifted) * self._half_variances / FINITE_DIFFERENCE_STEP

    def compute_gradient(self) -> tuple[Array, list[Array], Array]:
        """Return the derivatives for the fixed predictor, the roots and the family's parameters.

        Their shapes are (dataset_count, n), (dataset_count, q, q) and (dataset_count, m). The modes
        move with the parameters, which changes only the determinant; one adjoint solve covers that.
        """
        equations = self.equations
        adjoint = self._solve_rows(self._determinant_score)
        row_adjoint = equations.add_predictor(np.zeros(self.eta.shape), self.roots, adjoint)
        total_score = (
            self.score + self._determinant_score - self.derivatives.curvature * row_adjoint
        )
        root_gradients = [
            total_sums @ term.get_view(self.u).transpose(2, 0, 1)
            + score_sums @ term.get_view(adjoint).transpose(2, 0, 1)
            for term, total_sums, score_sums in zip(
                equations.random_terms,
                equations.sum_by_effect(total_score),
                equations.sum_by_effect(self.score),
                strict=True,
            )
        ]
        for (a, b), block in equations.blocks.items():
            inverse = self.cholesky.inverse[block.positions]
            traces = np.einsum("pabd,pijd->abijd", block.products, inverse)
            root_gradients[a] -= np.einsum("abijd,bjd->dai", traces, self.roots[b])
            if a != b:
                root_gradients[b] -= np.einsum("abijd,aid->dbj", traces, self.roots[a])
        return total_score, root_gradients, self._compute_parameter_gradient(row_adjoint)

    def _compute_parameter_gradient(self, row_adjoint: Array) -> Array:
        likelihood = self.likelihood
        gradient = np.empty(likelihood.parameters.shape)
        upper_bounds = likelihood.optimizer.bounds[likelihood.dataset_indices, :, 1]
        for p in range(gradient.shape[1]):
            shifted = likelihood.parameters.copy()
            is_below_bound = shifted[:, p] + FINITE_DIFFERENCE_STEP < upper_bounds[:, p]
            increment = np.where(is_below_bound, 1, -1) * FINITE_DIFFERENCE_STEP
            shifted[:, p] += increment
            weights = likelihood._replace(parameters=shifted).compute_weights(self.eta)
            gradient[:, p] = (
                self.derivatives.gradient[:, p]
                - np.vecdot(self.derivatives.mixed[p], self.step + row_adjoint)
                - np.vecdot(self._half_variances, weights - self.equations.weights) / increment
            )
        return gradient

    def _solve_rows(self, values: Array) -> Array:
        """Return (I + M' c M)^-1 M' `values`, with shape (size, dataset_count)."""
        return self.mode_cholesky.solve(self.equations.project_rows(self.roots, values)[None])[0]
