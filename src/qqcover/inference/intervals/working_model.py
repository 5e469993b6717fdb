"""The linear model that approximates any fit near its estimates.

Its terms are weighted by the square root of each row's information, and its residuals are the
standardized scores, so its errors are uncorrelated with variance 1 if the model is right. For least
squares it is the model itself. Methods that relax assumptions on the errors are written for it.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from qqcover.dataset import Dataset, Design, GroupingFactor, RandomTerm
from qqcover.errors import InputError
from qqcover.models.mixed.fit import format_sd_name
from qqcover.models.mixed.groups import add_effects, sum_group_products
from qqcover.models.model import Fit, Model
from qqcover.models.prediction import LocationScaleDistribution
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers

# Relative to the largest information. Less, as under separation, makes the terms singular.
MIN_INFORMATION = 1e-14


@dataclass(frozen=True)
class WorkingModel:
    """A batch of working models. Arrays that depend only on a shared design have one dataset."""

    basis: WeightedQR  # with unit weights
    residuals: Array  # (dataset_count, n)
    estimate: Array  # (dataset_count, k)
    # (dataset_count, k), the ratio of the model's standard errors to the working model's
    units: Array
    clusters: GroupingFactor | None  # None if each row is independent

    @classmethod
    def from_fit(cls, model: Model, dataset: Dataset, fit: Fit) -> Self:
        """Linearize `fit`. A mixed model is linearized marginally, within independent clusters."""
        design = dataset.design
        if model.is_censored(design):
            raise InputError(
                "censored data take the interval methods usual and parametric_bootstrap, which "
                "assume independent rows. The others would ignore the censoring."
            )
        if model.has_serial_errors:
            raise InputError(
                f"robust intervals do not apply to {model.title}. Use the method 'satterthwaite' "
                "or 'parametric_bootstrap', or leave out `correlation`."
            )
        clusters = find_clusters(design)
        residuals = model.compute_scores(dataset, fit)
        root_information = np.sqrt(compute_row_information(model, design, fit))
        terms = design.terms * root_information[:, None]
        if design.random_terms:
            terms, residuals = _whiten_random_effects(
                design, fit, root_information, terms, residuals
            )
        basis = WeightedQR.from_terms(terms, np.ones(design.n))
        units = model.compute_standard_errors(dataset, fit) / basis.compute_standard_errors()
        _, residuals, _ = basis.project_responses(residuals)
        return cls(basis, residuals, fit.coefficients, units, clusters)

    @property
    def cluster_count(self) -> int:
        """The number of independent units, which are clusters or rows."""
        return self.residuals.shape[1] if self.clusters is None else len(self.clusters.labels)

    @cached_property
    def influence(self) -> Array:
        """The weight of each row's error in each coefficient, (1 or dataset_count, k, n)."""
        return self.basis.r_inverse @ self.basis.vectors

    def sum_products(self, left: Array, right: Array) -> Array:
        """Return each cluster's sum of left[a] * right[b], (dataset_count, a, b, cluster_count)."""
        if self.clusters is None:
            return left[:, :, None] * right[:, None]
        return sum_group_products(left, right, self.clusters.codes, self.cluster_count)

    def compute_sandwich(self, influence: Array) -> Array:
        """Return the cluster-robust covariance for the row weights `influence`, in model units."""
        scores = self.sum_products(influence, self.residuals[:, None])[:, :, 0]
        return self.scale_covariance(scores @ scores.mT)

    def compute_pooled_variances(self) -> Array:
        """Return the coefficients' variances, (dataset_count, k), if all errors have the same."""
        _, k, n = self.basis.vectors.shape
        mean_square = np.vecdot(self.residuals, self.residuals)[:, None] / (n - k)
        return mean_square * (self.units * self.basis.compute_standard_errors()) ** 2

    def scale_covariance(self, covariance: Array) -> Array:
        """Convert the coefficients' `covariance` from working units to the model's units."""
        return covariance * self.units[:, :, None] * self.units[:, None]


def compute_row_information(model: Model, design: Design, fit: Fit) -> Array:
    """Return each row's information for eta. In a mixed model it has no arbitrary factor."""
    information = model.compute_information(design, fit)
    if design.random_terms:
        distribution = model.predict_distribution(design, fit)
        if isinstance(distribution, LocationScaleDistribution):
            information = 1 / distribution.variance
    return np.maximum(information, MIN_INFORMATION * information.max(axis=1, keepdims=True))


def find_clusters(design: Design) -> GroupingFactor | None:
    """Return the coarsest of `cluster` and the random factors, which must contain the others."""
    factors = [GroupingFactor(term.codes, term.labels) for term in design.random_terms]
    if design.cluster is not None:
        factors.append(design.cluster)
    if not factors:
        return None
    clusters = min(factors, key=lambda factor: len(factor.labels))
    if len(clusters.labels) < 2:
        raise InputError("`cluster` has 1 level, but a cluster-robust variance needs at least 2.")
    if not all(is_nested_in(factor.codes, clusters.codes) for factor in factors):
        raise InputError(
            "a cluster-robust variance needs independent clusters, but the grouping factors are "
            "crossed. Give each a random effect, or use the method 'parametric_bootstrap'."
        )
    return clusters


def is_nested_in(inner: Integers, outer: Integers) -> bool:
    """Return whether rows with equal codes in `inner` have equal codes in `outer`."""
    parent = np.empty(inner.max() + 1, np.int64)
    parent[inner] = outer
    return bool((parent[inner] == outer).all())


def _whiten_random_effects(
    design: Design, fit: Fit, root_information: Array, terms: Array, residuals: Array
) -> tuple[Array, Array]:
    """Return `terms` and the marginal residuals, decorrelated within each nested group.

    A term with weighted columns Z and covariance D adds U U' to the identity, where U = Z D^(1/2).
    (I + U U')^(-1/2) is I - U f(U'U) U', so only q by q matrices are decomposed.
    """
    total_effects = np.zeros(residuals.shape)
    for term, effects in zip(design.random_terms, fit.effects, strict=True):
        add_effects(total_effects, term.values, term.codes, effects)
    finest_first = sorted(design.random_terms, key=lambda term: -len(term.labels))
    loadings = [
        _compute_covariance_root(term, fit).mT @ term.values * root_information[:, None]
        for term in finest_first
    ]
    marginal_residuals = residuals + root_information * total_effects
    rows = np.concatenate([*loadings, terms, marginal_residuals[:, None]], axis=1)
    for term in finest_first:
        loading, rows = np.split(rows, [len(term.names)], axis=1)
        gram, totals = (
            sum_group_products(loading, right, term.codes, len(term.labels)).transpose(0, 3, 1, 2)
            for right in (loading, rows)
        )
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(gram))
        root = np.sqrt(1 + eigenvalues)[:, :, None]
        shrinkage = eigenvectors / (root * (1 + root)) @ eigenvectors.mT @ totals
        rows = rows - np.einsum("dqn,dnqa->dan", loading, shrinkage[:, term.codes])
    return rows[:, :-1], rows[:, -1]


def _compute_covariance_root(term: RandomTerm, fit: Fit) -> Array:
    """Return a square root of the covariance of the effects of `term`, (dataset_count, q, q)."""
    q = len(term.names)
    sd = np.column_stack([fit.parameters[format_sd_name(term, a)] for a in range(q)])
    correlation = np.tile(np.eye(q), (len(sd), 1, 1))
    for a, b in combinations(range(q), 2):
        correlation[:, b, a] = fit.parameters[
            f"cor({term.names[a]}, {term.names[b]} | {term.name})"
        ]
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(correlation))
    return sd[:, :, None] * eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None]
