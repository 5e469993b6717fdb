"""A linear model with AR(1) errors and any random effects, by restricted maximum likelihood."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.distributions.families import NORMAL
from qqcover.distributions.sampling import create_sampler
from qqcover.errors import InputError
from qqcover.models.autoregressive.layout import get_layout
from qqcover.models.autoregressive.reml import RestrictedLikelihood, Solution
from qqcover.models.least_squares import (
    LeastSquaresModel,
    compute_row_scales,
    compute_scaled_residuals,
    validate_residual_variance,
)
from qqcover.models.mixed.fit import (
    MixedFit,
    collect_boundary_notes,
    compute_covariance_parameters,
    fit_in_chunks,
)
from qqcover.models.mixed.groups import add_effects
from qqcover.models.mixed.validation import validate_identifiability, validate_replication
from qqcover.models.model import Fit, Model
from qqcover.models.prediction import LocationScaleDistribution
from qqcover.notes import Note
from qqcover.numerics.autoregression import filter_autoregressive, whiten_rows
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import select_best_optimum

# Pairs of rho and the effects' sd over the errors'. Either can explain a group's correlation.
INITIAL_VALUES = (0.1, 2.0), (0.5, 0.5), (0.9, 0.2)
# The likelihood is flat at the ends of rho's range and at a variance of 0. No refit starts there.
MAX_INITIAL_RHO = 0.95
MIN_INITIAL_IRREGULAR_RHO = 0.05
# These are the effects' sd in units of their standard error.
MIN_INITIAL_SIGNAL_RATIO = 0.5
ZERO_SIGNAL_RATIO = 1e-3
MIN_INFORMATION = 1e-3  # The likelihood is flat along a direction with less.
UNIT_ROOT_RHO = 0.999


@dataclass(frozen=True, kw_only=True)
class AutoregressiveFit(MixedFit):
    covariance: Array  # of the coefficients, (dataset_count, k, k)
    optimum: Array  # (dataset_count, m), the parameters of `RestrictedLikelihood`
    covariance_roots: tuple[Array, ...]  # of each term's effects, (dataset_count, q, q)


@dataclass(frozen=True)
class AutoregressiveModel(Model):
    """The model y = offset + X b + Z effects + scale * errors / sqrt(w).

    Errors of one series that are d steps apart have the correlation rho^d.
    """

    residual_kinds: ClassVar[dict[str, bool]] = {"whitened": True}
    has_serial_errors = True

    has_random_effects: bool = field(default=False, kw_only=True)  # type: ignore[misc]

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"a linear {'mixed ' * self.has_random_effects}model with AR(1) errors"

    def validate_data(self, dataset: Dataset) -> None:
        design = dataset.design
        validate_residual_variance(design, dataset.response[0])
        if design.random_terms:
            validate_replication(design)
            validate_identifiability(design)
        layout = get_layout(design)
        if design.random_terms and np.bincount(layout.series).max() < 3 and layout.is_regular:
            raise InputError(
                "no series has more than 2 rows, so AR(1) errors and random effects are not "
                "separately identifiable. Keep one of them."
            )

    def fit(self, dataset: Dataset, start: Fit | None = None) -> MixedFit:
        design = dataset.design
        layout = get_layout(design)
        width = layout.effect_indices.shape[1] + design.k + 1
        workspace_size = 8 * width * design.n + len(layout.blocks) * 3 * width**2
        workspace_size += 4 * (layout.blocks.max() + 1) * (layout.block_size + width) ** 2
        return fit_in_chunks(
            partial(self._fit_chunk, start=start), design, dataset.response, workspace_size
        )

    @np.errstate(all="ignore")  # A failed fit is NaN.
    def _fit_chunk(self, design: Design, y: Array, start: Fit | None) -> AutoregressiveFit:
        coordinates, residuals, norm = design.basis.project_responses(y - design.offset)
        likelihood = RestrictedLikelihood.from_residuals(design, residuals / norm[:, None])
        optimum = select_best_optimum(
            *map(likelihood.maximize_likelihood, _generate_starts(likelihood, start))
        )
        rho = likelihood.to_rho(optimum[:, 0])
        # A small positive variance gives the limit of the standardized effects at a variance of 0.
        standard_errors = _compute_effect_standard_errors(design)
        roots = likelihood.to_roots(optimum)
        is_nonzero = np.linalg.norm(roots, axis=1) > ZERO_SIGNAL_RATIO * standard_errors
        roots = _raise_diagonal(roots, ZERO_SIGNAL_RATIO / 10 * standard_errors)
        optimum[:, 1:] = likelihood.pack_parameters(rho, roots)[:, 1:]
        solution = likelihood.solve_equations(slice(None), optimum, likelihood.stencil[:1])

        residual_df = design.n - design.k
        scale = norm * np.sqrt(solution.rss[:, 0] / residual_df)
        fixed_root = solution.compute_covariance_root()[:, 0]
        shift = np.matvec(fixed_root, solution.factor[:, 0, :-1, -1])
        coordinates += shift * norm[:, None]
        mean = design.basis.compute_linear_predictor(coordinates, design.offset)
        parameters = {"scale": scale, "rho": rho}
        effects, standardized_effects, covariance_roots = [], [], []
        for t, (u, covariance) in enumerate(_predict_effects(likelihood, solution, shift)):
            term, columns = design.random_terms[t], likelihood.effect_slices[t]
            root = likelihood.effect_bases[t].r_inverse @ roots[:, columns, columns]
            u = u * (norm / scale)[:, None, None]
            variances = np.einsum("dia,dib,dgab->dig", root, root, covariance)
            standardized_effects.append(
                root @ u / np.sqrt(np.where(variances > 0, variances, np.inf))
            )
            root = root * is_nonzero[:, None, columns] * scale[:, None, None]
            covariance_roots.append(root)
            effects.append(root @ u)
            parameters |= compute_covariance_parameters(term, root)
            add_effects(mean, term.values, term.codes, effects[-1])
        coefficient_root = design.basis.r_inverse @ fixed_root * scale[:, None, None]
        constant = (
            np.log(design.weights).sum() - residual_df * (1 + np.log(2 * np.pi / residual_df))
        ) / 2 - np.log(design.basis.r_factor.diagonal(0, 1, 2)).sum(axis=1)
        return AutoregressiveFit(
            design.basis.to_coefficients(coordinates),
            mean,
            parameters,
            tuple(effects),
            standardized_effects=tuple(standardized_effects),
            covariance=coefficient_root @ coefficient_root.mT,
            log_likelihood=solution.log_likelihood[:, 0] - residual_df * np.log(norm) + constant,
            optimum=optimum,
            covariance_roots=tuple(covariance_roots),
        )

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the restricted log-likelihood, with the same constants as nlme."""
        return _as_autoregressive_fit(fit).log_likelihood

    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the covariance that treats rho and the variances as known."""
        return _as_autoregressive_fit(fit).covariance

    def get_residual_df(self, design: Design) -> float:
        return np.inf if design.random_terms else design.n - design.k

    def create_df_function(self, dataset: Dataset, fit: Fit) -> Callable[[Array], Array]:
        """Return the function from contrasts, (1 or dataset_count, m, k), to Satterthwaite's df."""
        design = dataset.design
        _, residuals, norm = design.basis.project_responses(dataset.response - design.offset)
        likelihood = RestrictedLikelihood.from_residuals(design, residuals / norm[:, None])
        optimum = _as_autoregressive_fit(fit).optimum
        solution = likelihood.solve_equations(slice(None), optimum, likelihood.stencil)
        information = np.nan_to_num(likelihood.compute_information(solution.log_likelihood))
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        eigenvalues[eigenvalues < MIN_INFORMATION] = np.inf
        roots = design.basis.r_inverse[:, None] @ solution.compute_covariance_root()

        def compute_df(contrasts: Array) -> Array:
            variances = np.square(contrasts[:, None] @ roots).sum(axis=3) * solution.rss[:, :, None]
            gradients = likelihood.compute_gradient(np.log(variances)).mT @ eigenvectors
            log_variance = (gradients**2 / eigenvalues[:, None]).sum(axis=2)
            return np.maximum(1 / (1 / (design.n - design.k) + log_variance / 2), 1)

        return compute_df

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        notes = []
        roots = _as_autoregressive_fit(fit).covariance_roots
        for term, (root,) in zip(dataset.design.random_terms, roots, strict=True):
            notes += collect_boundary_notes(term, root.any(axis=0).sum())
        return notes + [Note("unit_root")] * bool(fit.parameters["rho"][0] > UNIT_ROOT_RHO)

    def predict_distribution(self, design: Design, fit: Fit) -> LocationScaleDistribution:
        """Return each row's distribution, not conditional on the previous rows."""
        return LocationScaleDistribution(NORMAL, fit.mean, compute_row_scales(design, fit))

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        normal = create_sampler(NORMAL)
        layout = get_layout(design)
        (decays,) = layout.compute_decays(fit.parameters["rho"])
        errors = filter_autoregressive(np.ascontiguousarray(normal(rng, (draws, design.n))), decays)
        y = layout.unsort_rows(errors) * compute_row_scales(design, fit)
        roots = _as_autoregressive_fit(fit).covariance_roots
        for term, root in zip(design.random_terms, roots, strict=True):
            u = normal(rng, (draws, len(term.names) * len(term.labels)))
            add_effects(y, term.values, term.codes, root @ u.reshape(draws, len(term.names), -1))
        return y + self.predict_linear_predictor(design, fit)

    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        """Return each residual's standardized deviation from what the previous one predicts."""
        return self.compute_scores(dataset, fit)

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        layout = get_layout(dataset.design)
        residuals = compute_scaled_residuals(dataset.design, dataset.response, fit)
        decays = layout.compute_decays(fit.parameters["rho"][:, None])
        whitened, _ = whiten_rows(residuals.take(layout.order, axis=1)[:, None], decays)
        return layout.unsort_rows(whitened[:, 0, 0])


def add_serial_errors(model: Model, has_random_effects: bool) -> AutoregressiveModel:
    """Return `model` with AR(1) errors, or raise InputError unless it is normal and linear."""
    if not (isinstance(model, LeastSquaresModel) and model.reference.is_normal):
        raise InputError(
            "correlation='ar1' needs normal errors of one variance and the identity link, so it "
            "takes no other `family`, `link` or `reference`, no `dispersion` and no censoring."
        )
    return AutoregressiveModel(has_random_effects=has_random_effects)


def _as_autoregressive_fit(fit: Fit) -> AutoregressiveFit:
    assert isinstance(fit, AutoregressiveFit)
    return fit


def _compute_effect_standard_errors(design: Design) -> Array:
    """Return the typical standard error of each of the q effects, in units of the errors' sd."""
    group_counts = [len(term.labels) for term in design.random_terms for _ in term.names]
    return np.sqrt(np.array(group_counts) / design.n)


def _raise_diagonal(roots: Array, minimum: Array) -> Array:
    """Return `roots` with the magnitude of their diagonals raised to `minimum`, (q,)."""
    diagonal = roots.diagonal(0, 1, 2)
    increase = np.copysign(np.maximum(minimum - np.abs(diagonal), 0), diagonal)
    return roots + increase[:, None] * np.eye(len(minimum))


def _generate_starts(likelihood: RestrictedLikelihood, start: Fit | None) -> Iterator[Array]:
    """Yield initial parameters of shape (1, m): those near `start`, or several if it is None."""
    if start is None:
        identity = np.eye(len(likelihood.root_mask))[None]
        for rho, sd in INITIAL_VALUES:
            yield likelihood.pack_parameters(np.array([rho]), sd * identity)
        return
    min_rho = -MAX_INITIAL_RHO if likelihood.layout.is_regular else MIN_INITIAL_IRREGULAR_RHO
    roots = likelihood.to_roots(_as_autoregressive_fit(start).optimum)
    minimum = MIN_INITIAL_SIGNAL_RATIO * _compute_effect_standard_errors(likelihood.design)
    yield likelihood.pack_parameters(
        start.parameters["rho"].clip(min_rho, MAX_INITIAL_RHO), _raise_diagonal(roots, minimum)
    )


def _predict_effects(
    likelihood: RestrictedLikelihood, solution: Solution, shift: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield each term's predicted spherical effects, and their covariance at a scale of 1.

    They have shapes (dataset_count, q, group_count) and (dataset_count, group_count, q, q). `shift`
    holds the fitted coordinates of the fixed effects.
    """
    layout = likelihood.layout
    size = layout.block_size
    inverse = np.linalg.inv(solution.panels[..., :size])
    projections = inverse @ solution.panels[..., size:]
    u = projections[..., -1] - np.matvec(projections[..., :-1], shift[:, None])
    loadings = projections[..., :-1] @ solution.compute_covariance_root()
    covariance = np.eye(size) - inverse @ inverse.mT - loadings @ loadings.mT
    for term, columns in zip(likelihood.design.random_terms, likelihood.effect_slices, strict=True):
        series = np.empty(len(term.labels), np.int64)  # one series of each group
        series[term.codes[layout.order]] = layout.series
        blocks, indices = layout.blocks[series, None], layout.effect_indices[series, columns]
        yield (
            u[:, blocks, indices].mT,
            covariance[:, blocks[:, None], indices[:, :, None], indices[:, None]],
        )
