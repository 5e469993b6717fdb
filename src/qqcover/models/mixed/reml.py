"""Restricted maximum likelihood for a batch of responses, by the average information algorithm.

With the coefficients and the scale profiled out, the criterion is, up to a constant,

    -2 log L = log det M + (n - k) log rss,    rss = y' w y - s' W' w y,

where M, s and W are defined in `equations`. A step multiplies a term's root by I + T, with T lower
triangular. In this parameterization a variance of 0 or a correlation of 1 is an interior minimum,
so the optimization is unconstrained.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from qqcover.models.mixed.equations import MixedModelEquations
from qqcover.numerics.kernel import Array, Integers

# A root's columns are its term's principal axes, longest first. The lower bound on their signal
# ratios keeps a few significant digits in I - M^-1, and the upper bound on their lengths does so in
# M.
MIN_SIGNAL_RATIO = 1e-5
MAX_AXIS_LENGTH = 1e6
TOLERANCE = 1e-5  # Stop when the Newton decrement is below this. The last step is still taken.
MAX_STEP = 1.5
# The last step is taken without evaluation only if it is shorter than this.
MAX_UNCHECKED_STEP = 0.1
# the minimum step along negative curvature, as at a variance of 0 that should grow
MIN_ESCAPE_STEP = 0.5
MAX_EVALUATIONS = 100
# After MAX_EVALUATIONS, a dataset with a smaller decrement is converging slowly toward a scale of
# 0, and is accepted.
MAX_FINAL_DECREMENT = 1e-2


@dataclass(frozen=True)
class ProjectedResponses:
    """The right-hand sides for least-squares residuals with a weighted norm of 1."""

    equations: MixedModelEquations
    totals: Array  # (size, dataset_count): [Z, X]' w y

    @classmethod
    def from_residuals(cls, equations: MixedModelEquations, y: Array) -> Self:
        totals = np.zeros((equations.pattern.size, len(y)))
        sums = equations.sum_by_effect(y * equations.weights)
        for term, term_sums in zip(equations.random_terms, sums, strict=True):
            term.get_view(totals)[:] = term_sums.T
        return cls(equations, totals)


class EquationSolution:
    """The solution of the equations for `dataset_indices` at `roots`.

    Each root has shape (dataset_count, q, q).
    """

    def __init__(
        self, responses: ProjectedResponses, roots: list[Array], dataset_indices: Integers
    ) -> None:
        equations = responses.equations
        self.equations = equations
        self.roots = [np.ascontiguousarray(root.transpose(1, 2, 0)) for root in roots]
        self.cholesky = equations.factor_matrix(self.roots, dataset_indices)
        totals = responses.totals.take(dataset_indices, axis=1)
        for term, root in zip(equations.random_terms, self.roots, strict=True):
            term.get_view(totals)[:] = np.einsum("gad,aid->gid", term.get_view(totals), root)
        self.estimates = self.cholesky.solve(totals[None])[0]
        self.rss = 1 - np.einsum("ud,ud->d", totals, self.estimates)
        self.criterion = self.cholesky.log_determinant + equations.residual_df * np.log(self.rss)

    @cached_property
    def variances(self) -> list[Array]:
        """The covariance I - M^-1 of each group's predicted u, in units of scale^2.

        Each term's array has shape (group_count, q, q, dataset_count).
        """
        return self.equations.compute_effect_variances(self.cholesky)

    @cached_property
    def signal_ratios(self) -> list[Array]:
        """The largest sd of any group's predicted u on each axis, with shape (dataset_count, 1, q).

        It ranges from 0 to 1, and near 0 it is proportional to the axis length.
        """
        max_variances = (variances.diagonal(0, 1, 2).max(axis=0) for variances in self.variances)
        return [
            np.sqrt(np.fmax(variance, MIN_SIGNAL_RATIO**3))[:, None] for variance in max_variances
        ]

    @cached_property
    def fixed_covariance(self) -> Array:
        """The covariance of the fixed effects' coordinates, in units of scale^2.

        It has shape (dataset_count, k, k).
        """
        last = len(self.roots)
        return self.cholesky.inverse[self.equations.blocks[last, last].positions[0]].T.copy()

    def compute_derivatives(self) -> tuple[Array, Array]:
        """Return the criterion's gradient, of shape (dataset_count, entry_count), and its Hessian.

        They are with respect to the entries of the triangular steps T, which change the covariance
        of u by E = T + T' + T T'. To first order the criterion changes by trace(G E), where G is
        the sum over groups of I - M^-1 - u u' / scale^2. In the second order, average information
        replaces the traces by (E u)' (I - M^-1) (E u) / scale^2.
        """
        precision = self.equations.residual_df / self.rss
        entries = _list_step_entries(self.equations)
        term_gradients = []
        for term, variances in zip(self.equations.random_terms, self.variances, strict=True):
            u = term.get_view(self.estimates)
            term_gradients.append(
                variances.sum(axis=0) - precision * np.einsum("gad,gbd->abd", u, u)
            )
        perturbations = np.zeros((len(entries), *self.estimates.shape))
        for perturbation, (t, i, j) in zip(perturbations, entries, strict=True):
            term = self.equations.random_terms[t]
            term.get_view(perturbation)[:, i] += term.get_view(self.estimates)[:, j]
            term.get_view(perturbation)[:, j] += term.get_view(self.estimates)[:, i]
        scale_derivatives = np.einsum("aud,ud->ad", perturbations, self.estimates)
        hessian = np.einsum(
            "aud,bud->abd", perturbations, perturbations - self.cholesky.solve(perturbations)
        )
        hessian = precision * (hessian - scale_derivatives[:, None] * scale_derivatives / self.rss)
        for a, (t, i, j) in enumerate(entries):
            for b, (other_term, row, column) in enumerate(entries):
                if (other_term, column) == (t, j):
                    hessian[a, b] += 2 * term_gradients[t][i, row]
        return np.array([2 * term_gradients[t][i, j] for t, i, j in entries]).T, hessian.transpose(
            2, 0, 1
        )


def minimize_criterion(
    responses: ProjectedResponses, start: list[Array], dataset_indices: Integers
) -> tuple[list[Array], Array]:
    """Minimize the REML criterion of `dataset_indices` locally, from the roots `start`.

    Return the roots and the criterion at the last evaluation. Without convergence, the roots are
    NaN and the criterion is infinite.
    """
    dataset_count = len(dataset_indices)
    best_roots = [root.copy() for root in start]
    # Each axis is rescaled to a signal ratio near 1.
    scaled_roots = [root.copy() for root in start]
    min_criterion, decrements = np.full((2, dataset_count), np.inf)
    steps = np.zeros((dataset_count, len(_list_step_entries(responses.equations))))
    active = np.arange(dataset_count)
    trial = start
    for _ in range(MAX_EVALUATIONS):
        solution = EquationSolution(responses, trial, dataset_indices[active])
        step, decrement = _compute_newton_step(solution)
        is_improved = (solution.criterion < min_criterion[active]) & np.isfinite(
            decrement + solution.criterion
        )
        updated = active[is_improved]
        for t, root in enumerate(trial):
            best_roots[t][updated] = root[is_improved]
            scaled_roots[t][updated] = (root / solution.signal_ratios[t])[is_improved]
        min_criterion[updated] = solution.criterion[is_improved]
        decrements[updated] = decrement[is_improved]
        steps[active] /= 3
        steps[updated] = step[is_improved]
        length = np.abs(steps[active]).max(axis=1)
        converged = is_improved & (decrement < TOLERANCE)
        trial = _apply_steps(
            [root[active] for root in best_roots],
            [scaled_root[active] for scaled_root in scaled_roots],
            steps[active],
        )
        skips_evaluation = converged & (length < MAX_UNCHECKED_STEP)
        for best_root, root in zip(best_roots, trial, strict=True):
            best_root[active[skips_evaluation]] = root[skips_evaluation]
        # If even a very small step fails, the criterion is flat to within rounding error.
        is_active = ~converged & (length >= TOLERANCE)
        active = active[is_active]
        trial = [root[is_active] for root in trial]
        if not len(active):
            break
    min_criterion[active[decrements[active] > MAX_FINAL_DECREMENT]] = np.inf
    for root in best_roots:
        root[np.isinf(min_criterion)] = np.nan
    return best_roots, min_criterion


def compute_axis_lengths(root: Array) -> Array:
    """Return the length of each column of `root`, with shape (dataset_count, 1, q)."""
    return np.sqrt(np.square(root).sum(axis=1, keepdims=True))


def _list_step_entries(equations: MixedModelEquations) -> list[tuple[int, int, int]]:
    """Return the (term, row, column) of each entry of the lower triangular steps."""
    terms = enumerate(equations.random_terms)
    return [(t, i, j) for t, term in terms for i in range(term.q) for j in range(i + 1)]


def _compute_newton_step(solution: EquationSolution) -> tuple[Array, Array]:
    """Return a descent step from `solution`, and twice the predicted decrease in the criterion."""
    gradient, hessian = solution.compute_derivatives()
    entries = _list_step_entries(solution.equations)
    step_scale = 1 / np.column_stack([solution.signal_ratios[t][:, 0, i] for t, i, _ in entries])
    hessian = hessian * step_scale[:, None] * step_scale[:, :, None]
    curvature, eigenvectors = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, 0))
    slope = np.einsum("dab,da->db", eigenvectors, gradient * step_scale)
    step_length = np.abs(slope) / (np.abs(curvature) + TOLERANCE**2)
    step_length = step_length.clip(np.where(curvature < 0, MIN_ESCAPE_STEP, 0), MAX_STEP)
    decrement = (step_length * np.abs(slope) - step_length**2 * np.minimum(curvature, 0)).sum(
        axis=1
    )
    return np.einsum("dab,db->da", eigenvectors, np.copysign(step_length, -slope)), decrement


def _apply_steps(roots: list[Array], scaled_roots: list[Array], steps: Array) -> list[Array]:
    """Return `roots` updated by `steps`, rotated to principal axes with bounded lengths."""
    updated = []
    start = 0
    for root, scaled_root in zip(roots, scaled_roots, strict=True):
        lower_mask = np.tri(root.shape[1], dtype=bool)
        triangle = np.zeros(root.shape)
        triangle[:, lower_mask] = steps[:, start : start + lower_mask.sum()]
        start += lower_mask.sum()
        root = root + scaled_root @ triangle
        variances, axes = np.linalg.eigh(root @ root.mT)
        min_length = MIN_SIGNAL_RATIO * compute_axis_lengths(scaled_root).min(axis=2)
        length = np.sqrt(variances.clip(min_length**2, MAX_AXIS_LENGTH**2))
        updated.append((axes * length[:, None])[..., ::-1])
    return updated
