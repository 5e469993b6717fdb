"""Generalized linear mixed models: any GLM family with any random terms."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Dataset, Design
from qqcover.models.glm import GLM
from qqcover.models.mixed.equations import get_equations
from qqcover.models.mixed.fit import (
    MixedFit,
    collect_boundary_notes,
    compute_covariance_parameters,
    fit_in_chunks,
    standardize_effects,
)
from qqcover.models.mixed.groups import add_effects
from qqcover.models.mixed.marginal import (
    MarginalLikelihood,
    MarginalParameters,
    compute_eta_unit,
    find_principal_axes,
)
from qqcover.models.mixed.validation import (
    validate_group_sizes,
    validate_identifiability,
    validate_within_group_variation,
)
from qqcover.models.model import Fit, Model, create_fit_masking_failures
from qqcover.models.prediction import ResponseDistribution
from qqcover.notes import Note
from qqcover.numerics.kernel import Array

WORKSPACE_ARRAY_COUNT = 30  # the approximate number of length-n arrays that `laplace` holds at once
# On the link scale. With few groups, there can be local maxima both at and above 0.
INITIAL_SDS = (0.0, 1.0)
# Newton decrements at convergence. The last step is still taken.
FIT_TOLERANCE = 1e-8
REFIT_TOLERANCE = 1e-4
# In unit lengths. Standardized effects at this length equal their limit at a variance of 0.
MIN_AXIS_LENGTH = 1e-4
# An axis is reported as 0 if no predicted u on it has this variance. That changes the
# log-likelihood by less than 1e-7 per group.
ZERO_SIGNAL_VARIANCE = 5e-4


@dataclass(frozen=True, kw_only=True)
class GeneralizedMixedFit(MixedFit):
    # Each term's covariance is root @ root', (dataset_count, q, q). A singular root has zero
    # columns.
    effect_roots: tuple[Array, ...]


@dataclass(frozen=True)
class GeneralizedMixedModel(Model):
    """The model link(mean) = offset + X b + Z effects, with normal effects.

    Given the predicted effects, the rows follow the model `conditional`, which computes the
    residuals.
    """

    has_random_effects = True

    conditional: GLM = field(kw_only=True)

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"{self.conditional.title} with random effects"

    @property
    def residual_kinds(self) -> dict[str, bool]:  # type: ignore[override]
        return self.conditional.residual_kinds

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.conditional.discrete

    @property
    def support_lower(self) -> float:  # type: ignore[override]
        return self.conditional.support_lower

    @property
    def support_upper(self) -> float:  # type: ignore[override]
        return self.conditional.support_upper

    @property
    def has_trials(self) -> bool:  # type: ignore[override]
        return self.conditional.has_trials

    @property
    def fits_dispersion(self) -> bool:  # type: ignore[override]
        return self.conditional.fits_dispersion

    def validate_data(self, dataset: Dataset) -> None:
        design = dataset.design
        validate_group_sizes(design, self.conditional, self.fits_dispersion or not self.discrete)
        validate_identifiability(design)
        self.conditional.validate_data(dataset)
        validate_within_group_variation(design, dataset.response[0], self.conditional)

    def fit(self, dataset: Dataset, start: Fit | None = None) -> MixedFit:
        design = dataset.design
        pattern = get_equations(design, has_fixed_effects=False).pattern
        workspace_size = design.n * WORKSPACE_ARRAY_COUNT + len(pattern.keys)
        workspace_size += design.k * (pattern.size + design.k)
        return fit_in_chunks(
            partial(self._fit_chunk, start=start), design, dataset.response, workspace_size
        )

    @np.errstate(all="ignore")  # A failed fit is NaN.
    def _fit_chunk(self, design: Design, y: Array, start: Fit | None) -> MixedFit:
        if start is None:
            return self._fit_from_several_starts(design, y)
        marginal = MarginalLikelihood(self.conditional, design, y, self._to_marginal(design, start))
        estimates, _ = marginal.maximize_likelihood(REFIT_TOLERANCE)
        return self._create_fit(marginal, estimates, REFIT_TOLERANCE)

    def _fit_from_several_starts(self, design: Design, y: Array) -> MixedFit:
        terms = get_equations(design, has_fixed_effects=False).random_terms
        sds = [np.full(len(terms), sd) for sd in INITIAL_SDS]
        # Terms can compete for the same variance, so add one start at which each term dominates.
        if len(terms) > 1:
            sds += list(np.eye(len(terms)) * INITIAL_SDS[-1])
        lengths = np.repeat(sds, len(y), axis=0) * [
            np.sqrt(design.weights.sum() / (term.group_count * term.q)) for term in terms
        ]
        lengths *= compute_eta_unit(self.conditional, y)
        dataset_indices = np.tile(np.arange(len(y)), len(sds))
        fixed_fit = self.conditional.fit(Dataset(design, y))
        start = MarginalParameters(
            design.basis.to_coordinates(fixed_fit.coefficients)[dataset_indices],
            [lengths[:, t, None, None] * np.eye(term.q) for t, term in enumerate(terms)],
            {name: values[dataset_indices] for name, values in fixed_fit.parameters.items()},
        )
        marginal = MarginalLikelihood(self.conditional, design, y[dataset_indices], start)
        estimates, values = marginal.maximize_likelihood(FIT_TOLERANCE)
        best_starts = np.nan_to_num(values, nan=-np.inf).reshape(len(sds), -1).argmax(axis=0)
        best = best_starts * len(y) + np.arange(len(y))
        coordinates, roots, family = marginal.unpack_estimates(estimates)
        optimum = MarginalParameters(
            coordinates[best],
            [root[best] for root in roots],
            {name: values[best] for name, values in family.items()},
        )
        marginal = MarginalLikelihood(self.conditional, design, y, optimum, marginal.eta[best])
        return self._create_fit(marginal, marginal.start, FIT_TOLERANCE)

    def _create_fit(
        self, marginal: MarginalLikelihood, estimates: Array, tolerance: float
    ) -> GeneralizedMixedFit:
        """Return the fit at `estimates`, with the modes found to a fraction of `tolerance`."""
        design, equations = marginal.design, marginal.equations
        coordinates, roots, family = marginal.unpack_estimates(estimates)
        roots = [
            directions * np.maximum(lengths, MIN_AXIS_LENGTH * marginal.unit_length)[:, None]
            for directions, lengths in map(find_principal_axes, roots)
        ]
        laplace = marginal.approximate_likelihood(
            marginal.all_indices, estimates, tolerance / 100, roots
        )
        # Evaluated without the modes, the information depends on group sizes and not on effects.
        fixed = marginal.compute_fixed_predictor(marginal.all_indices, estimates)
        prior = equations.with_weights(marginal.compute_row_information(estimates, fixed))
        prior_variances = prior.compute_effect_variances(prior.factor_matrix(laplace.roots))
        mode_variances = equations.compute_effect_variances(laplace.cholesky)
        parameters = dict(family)
        effects, standardized, effect_roots = [], [], []
        for t, term in enumerate(equations.random_terms):
            u = term.get_view(laplace.u).T
            root = np.linalg.inv(term.r_factor) @ roots[t]
            standardized.append(standardize_effects(root, u, prior_variances[t]))
            signal = np.abs(mode_variances[t].diagonal(0, 1, 2)).max(axis=0)
            root = root * (signal > ZERO_SIGNAL_VARIANCE)[:, None]
            parameters |= compute_covariance_parameters(design.random_terms[t], root)
            effects.append(root @ u)
            effect_roots.append(root)
        distribution = marginal.optimizer.create_distribution(laplace.eta, **family)
        log_likelihood = distribution.log_density(marginal.optimizer.y).sum(axis=1)
        fit = create_fit_masking_failures(
            design.basis.to_coefficients(coordinates),
            self.link.inverse(laplace.eta + laplace.step),
            **parameters,
        )
        return GeneralizedMixedFit(
            fit.coefficients,
            fit.mean,
            fit.parameters,
            tuple(effects),
            standardized_effects=tuple(standardized),
            log_likelihood=log_likelihood + laplace.correction,
            effect_roots=tuple(effect_roots),
        )

    def _to_marginal(self, design: Design, fit: Fit) -> MarginalParameters:
        """Return the estimates of `fit` in the orthogonal columns of `design`."""
        terms = get_equations(design, has_fixed_effects=False).random_terms
        return MarginalParameters(
            design.basis.to_coordinates(fit.coefficients),
            [term.r_factor @ root for term, root in zip(terms, _get_roots(fit), strict=True)],
            self._get_conditional_fit(fit).parameters,
        )

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the Laplace approximation to the marginal log-likelihood."""
        assert isinstance(fit, MixedFit)
        return fit.log_likelihood

    @np.errstate(all="ignore")
    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the covariance from the observed information of all the parameters."""
        design = dataset.design
        start = self._to_marginal(design, fit)
        eta = self.link.link(fit.mean)
        marginal = MarginalLikelihood(self.conditional, design, dataset.response, start, eta)
        return marginal.compute_covariance()

    def predict_distribution(self, design: Design, fit: Fit) -> ResponseDistribution:
        return self.conditional.predict_distribution(design, self._get_conditional_fit(fit))

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        eta = self.predict_linear_predictor(design, fit).repeat(draws, axis=0)
        for term, root in zip(design.random_terms, _get_roots(fit), strict=True):
            u = rng.standard_normal((draws, len(term.names), len(term.labels)))
            add_effects(eta, term.values, term.codes, root @ u)
        with np.errstate(over="ignore"):
            mean = np.minimum(self.link.inverse(eta), self.conditional.max_mean)
        conditional_fit = Fit(fit.coefficients, mean, self._get_conditional_fit(fit).parameters)
        return self.conditional.simulate_responses(design, conditional_fit, rng, draws)

    def select_conditional_replicates(self, fit: Fit, refit: Fit) -> NDArray[np.bool_] | None:
        """Compare the family's parameters at the means of `fit`, since effects are redrawn."""
        if not self._get_conditional_fit(fit).parameters:
            return None
        refit = replace(refit, mean=np.broadcast_to(fit.mean, refit.mean.shape))
        return self.conditional.select_conditional_replicates(
            self._get_conditional_fit(fit), self._get_conditional_fit(refit)
        )

    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        return self.conditional.compute_residuals(
            kind, dataset, self._get_conditional_fit(fit), rng
        )

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        return self.conditional.compute_scores(dataset, self._get_conditional_fit(fit))

    def compute_information(self, design: Design, fit: Fit) -> Array:
        return self.conditional.compute_information(design, self._get_conditional_fit(fit))

    def detect_separation(self, dataset: Dataset, fit: Fit) -> NDArray[np.bool_]:
        return self.conditional.detect_separation(dataset, self._get_conditional_fit(fit))

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        notes = self.conditional.collect_notes(dataset, self._get_conditional_fit(fit))
        for term, root in zip(dataset.design.random_terms, _get_roots(fit), strict=True):
            notes += collect_boundary_notes(term, root[0].any(axis=0).sum())
        return notes

    def _get_conditional_fit(self, fit: Fit) -> Fit:
        """Return `fit` as a fit of the conditional model, given the predicted effects."""
        parameters = {
            name: values
            for name, values in fit.parameters.items()
            if not name.startswith(("sd(", "cor("))
        }
        return Fit(fit.coefficients, fit.mean, parameters)


def _get_roots(fit: Fit) -> tuple[Array, ...]:
    assert isinstance(fit, GeneralizedMixedFit)
    return fit.effect_roots
