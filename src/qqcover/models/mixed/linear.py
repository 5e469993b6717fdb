"""Linear mixed models, by restricted maximum likelihood."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.distributions.families import NORMAL
from qqcover.distributions.sampling import create_sampler
from qqcover.errors import InputError
from qqcover.models.least_squares import (
    compute_row_scales,
    compute_scaled_residuals,
    validate_residual_variance,
)
from qqcover.models.mixed.equations import get_equations
from qqcover.models.mixed.fit import (
    VARIANCE_TOLERANCE,
    MixedFit,
    collect_boundary_notes,
    compute_covariance_parameters,
    fit_in_chunks,
    standardize_effects,
)
from qqcover.models.mixed.groups import add_effects
from qqcover.models.mixed.reml import (
    MAX_AXIS_LENGTH,
    EquationSolution,
    ProjectedResponses,
    compute_axis_lengths,
    minimize_criterion,
)
from qqcover.models.mixed.validation import validate_identifiability, validate_replication
from qqcover.models.model import Fit, Model
from qqcover.models.prediction import LocationScaleDistribution
from qqcover.notes import Note
from qqcover.numerics.kernel import Array

# An axis length of 1 means that the effects' sd equals their standard error.
# Unbalanced data can have a second local minimum, at or far from 0.
INITIAL_AXIS_LENGTHS = (0.05, 2.0, 30.0)
MIN_INITIAL_SIGNAL_RATIO = 0.3  # Optimization from a variance estimate of 0 would converge slowly.
# A smaller ratio is reported as variance 0, changing the log-likelihood by 1e-6 per group.
ZERO_SIGNAL_RATIO = 1e-3


@dataclass(frozen=True, kw_only=True)
class LinearMixedFit(MixedFit):
    roots: tuple[Array, ...]  # as defined in `equations`, each (dataset_count, q, q)
    signal_ratios: tuple[Array, ...]  # for each axis of the roots, as defined in `reml`
    covariance_roots: tuple[Array, ...]  # of the effects in their own units, with exact zeros
    covariance: Array  # of the coefficients, (dataset_count, k, k)
    leverage: Array  # (dataset_count, n), including fixed and random effects


@dataclass(frozen=True)
class LinearMixedModel(Model):
    """The model y = offset + X b + Z effects + scale * errors / sqrt(w).

    The effects and errors are normal.
    """

    title = "a linear mixed model"
    has_random_effects = True
    residual_kinds: ClassVar[dict[str, bool]] = {"standardized": True, "raw": False}

    def validate_data(self, dataset: Dataset) -> None:
        design = dataset.design
        validate_residual_variance(design, dataset.response[0])
        validate_replication(design)
        validate_identifiability(design)
        fit = self.fit(dataset)
        if not all(
            (compute_axis_lengths(root) < MAX_AXIS_LENGTH / 10).all()
            for root in _as_linear_fit(fit).roots
        ):
            raise InputError(
                "the random effects explain the response to 5 digits, so the within-group "
                "variance is 0. If the response was measured once per group, keep one row "
                "per group."
            )

    def fit(self, dataset: Dataset, start: Fit | None = None) -> MixedFit:
        design = dataset.design
        equations = get_equations(design)
        # The workspace holds M, the perturbations in `reml`, and the products for the leverage.
        perturbation_size = equations.pattern.size * sum(
            term.q**2 for term in equations.random_terms
        )
        workspace_size = len(equations.pattern.keys) + perturbation_size + design.n * design.k
        return fit_in_chunks(
            partial(self._fit_chunk, start=start), design, dataset.response, workspace_size
        )

    @np.errstate(all="ignore")  # A failed fit is NaN.
    def _fit_chunk(self, design: Design, y: Array, start: Fit | None) -> LinearMixedFit:
        equations = get_equations(design)
        coordinates, residuals, norm = design.basis.project_responses(y - design.offset)
        responses = ProjectedResponses.from_residuals(equations, residuals / norm[:, None])
        roots = _estimate_roots(responses, start)
        solution = EquationSolution(responses, roots, np.arange(len(y)))
        scale = norm * np.sqrt(solution.rss / equations.residual_df)
        estimates = solution.estimates * norm
        shift = equations.terms[-1].get_view(estimates)[0].T
        mean = y - residuals + design.basis.compute_linear_predictor(shift, np.zeros(design.n))
        parameters = {"scale": scale}
        effects = []
        standardized = []
        covariance_roots = []
        term_pairs = zip(design.random_terms, equations.random_terms, strict=True)
        for t, (random_term, term) in enumerate(term_pairs):
            u = term.get_view(estimates).T / scale[:, None, None]
            root = roots[t] * (solution.signal_ratios[t] > ZERO_SIGNAL_RATIO) * scale[:, None, None]
            add_effects(mean, term.columns, term.codes, root @ u)
            r_inverse = np.linalg.inv(term.r_factor)
            covariance_roots.append(r_inverse @ root)
            parameters |= compute_covariance_parameters(random_term, covariance_roots[-1])
            effects.append(r_inverse @ root @ u)
            standardized.append(standardize_effects(r_inverse @ roots[t], u, solution.variances[t]))
        return LinearMixedFit(
            design.basis.to_coefficients(coordinates + shift),
            mean,
            parameters,
            tuple(effects),
            standardized_effects=tuple(standardized),
            covariance=scale[:, None, None] ** 2 * _compute_covariance(solution),
            log_likelihood=_compute_log_likelihood(design, solution, scale),
            roots=tuple(roots),
            signal_ratios=tuple(solution.signal_ratios),
            covariance_roots=tuple(covariance_roots),
            leverage=_compute_leverage(solution),
        )

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the restricted log-likelihood, with the same constants as lme4."""
        return _as_linear_fit(fit).log_likelihood

    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the covariance that treats the variance parameters as known."""
        return _as_linear_fit(fit).covariance

    def predict_distribution(self, design: Design, fit: Fit) -> LocationScaleDistribution:
        return LocationScaleDistribution(NORMAL, fit.mean, compute_row_scales(design, fit))

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        normal = create_sampler(NORMAL)
        errors = normal(rng, (draws, design.n))
        y = np.multiply(errors, compute_row_scales(design, fit), order="C")
        for term, root in zip(
            get_equations(design).random_terms, _as_linear_fit(fit).covariance_roots, strict=True
        ):
            u = normal(rng, (draws, term.q * term.group_count)).reshape(
                draws, term.q, term.group_count
            )
            add_effects(y, term.columns, term.codes, term.r_factor @ root @ u)
        y += self.predict_linear_predictor(design, fit)
        return y

    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        """Return conditional residuals of type `kind`. With e = y - mean and leverage h, they are:

        raw           e sqrt(w)
        standardized  raw / (scale sqrt(1 - h)), whose variance is 1 in a group of any size
        """
        design = dataset.design
        y = dataset.response
        if kind == "raw":
            return (y - fit.mean) * np.sqrt(design.weights)
        residual_variance = np.maximum(1 - _as_linear_fit(fit).leverage, VARIANCE_TOLERANCE**2)
        return compute_scaled_residuals(design, y, fit) / np.sqrt(residual_variance)

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        return compute_scaled_residuals(dataset.design, dataset.response, fit)

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        notes = []
        for term, signal_ratios in zip(
            dataset.design.random_terms, _as_linear_fit(fit).signal_ratios, strict=True
        ):
            rank = int((signal_ratios > ZERO_SIGNAL_RATIO).sum())
            notes += collect_boundary_notes(term, rank)
        return notes


def _as_linear_fit(fit: Fit) -> LinearMixedFit:
    assert isinstance(fit, LinearMixedFit)
    return fit


def _estimate_roots(responses: ProjectedResponses, start: Fit | None) -> list[Array]:
    """Return each term's REML root, optimized from `start`, or from several starts if None."""
    dataset_indices = np.arange(responses.totals.shape[1])
    if start is not None:
        axes = zip(_as_linear_fit(start).roots, _as_linear_fit(start).signal_ratios, strict=True)
        initial_roots = [
            root * np.maximum(1, MIN_INITIAL_SIGNAL_RATIO / signal_ratio)
            for root, signal_ratio in axes
        ]
        return minimize_criterion(
            responses,
            [root.repeat(len(dataset_indices), 0) for root in initial_roots],
            dataset_indices,
        )[0]
    terms = responses.equations.random_terms
    starts = [np.full(len(terms), length) for length in INITIAL_AXIS_LENGTHS]
    # Terms can compete for the same variance, so add one start at which each term dominates.
    if len(terms) > 1:
        starts += list(
            np.where(np.eye(len(terms)), INITIAL_AXIS_LENGTHS[-1], INITIAL_AXIS_LENGTHS[0])
        )
    sizes = np.repeat(starts, len(dataset_indices), axis=0)
    initial_roots = [sizes[:, t, None, None] * np.eye(term.q) for t, term in enumerate(terms)]
    roots, criteria = minimize_criterion(
        responses, initial_roots, np.tile(dataset_indices, len(starts))
    )
    best = (
        criteria.reshape(-1, len(dataset_indices)).argmin(axis=0) * len(dataset_indices)
        + dataset_indices
    )
    return [root[best] for root in roots]


def _compute_covariance(solution: EquationSolution) -> Array:
    """Return the coefficients' covariance in units of the squared scale."""
    fixed = solution.equations.terms[-1]
    r_inverse = np.linalg.inv(fixed.r_factor)
    return r_inverse @ solution.fixed_covariance @ r_inverse.mT


def _compute_log_likelihood(design: Design, solution: EquationSolution, scale: Array) -> Array:
    log_r_determinant = 2 * np.log(design.basis.r_factor.diagonal(0, 1, 2)).sum(axis=1)
    determinants = (
        solution.cholesky.log_determinant + log_r_determinant - np.log(design.weights).sum()
    )
    return -(determinants + solution.equations.residual_df * (1 + np.log(2 * np.pi * scale**2))) / 2


def _compute_leverage(solution: EquationSolution) -> Array:
    """Return the diagonal of W M^-1 W' w, with shape (dataset_count, n), summed over blocks."""
    equations = solution.equations
    roots = solution.roots
    fixed = equations.terms[-1].columns
    total = np.einsum("dkn,dkn->dn", solution.fixed_covariance @ fixed, fixed)
    return equations.add_prediction_variances(total, roots, solution.cholesky) * equations.weights
