"""Generate regression datasets: a design and a response."""

import math

import numpy as np

from qqcover.catalogue.models import LINKS, MODELS
from qqcover.dataset import Design, RandomTerm
from qqcover.distributions.families import NORMAL
from qqcover.distributions.sampling import create_sampler
from qqcover.errors import InputError
from qqcover.numerics.kernel import Array
from qqcover.study.config.specs import Product, RandomEffectsSpec, ResponseSpec, SourceSpec
from qqcover.study.generate.dependence import ErrorDependence
from qqcover.study.generate.designs import DesignGenerator, Variables, broadcast_terms
from qqcover.study.generate.distributions import Population, draw_values


class RegressionGenerator:
    """A generator of the designs and responses that `spec` describes."""

    def __init__(self, spec: SourceSpec) -> None:
        assert spec.design
        self.spec = spec
        self.terms = spec.design.terms
        distribution = spec.distribution
        self.designs = DesignGenerator(
            spec.design, distribution.trials if isinstance(distribution, ResponseSpec) else 1
        )
        self.link = LINKS[spec.link or "identity"].load()
        if isinstance(distribution, ResponseSpec):
            model = MODELS[distribution.family].load()
            self.model = model.with_link(self.link) if spec.link else model
            self.link = self.model.link
        self.measurement_error_columns = [
            name
            for name, _ in (*spec.design.covariates, *spec.design.columns)
            if spec.x_error and name not in spec.design.assigned_terms
        ]
        if spec.x_error and not self.measurement_error_columns:
            raise InputError("x_error needs a design with a covariate.")
        self.random_effect_moments = [
            _compute_mean_and_sd(effects) for effects in spec.random_effects
        ]
        self.dependence = None
        if spec.dependence:
            assert not isinstance(distribution, ResponseSpec)
            self.dependence = ErrorDependence(spec.dependence, spec.design, distribution)

    def draw(self, rng: np.random.Generator, size: tuple[int, int]) -> tuple[Array, Design]:
        """Draw responses of shape `size`, which is (datasets, n), and their observed design."""
        spec = self.spec
        variables = self.designs.draw_variables(rng, size[0])
        design = self.designs.shared or self.designs.build_design(variables)
        predictor = self.compute_fixed_predictor(variables) + _sum_products(spec.omitted, variables)
        for term, effects, moments in zip(
            design.random_terms, spec.random_effects, self.random_effect_moments, strict=True
        ):
            predictor = predictor + _draw_random_predictor(term, effects, *moments, rng, size[0])
        if isinstance(distribution := spec.distribution, ResponseSpec):
            predictor = np.ascontiguousarray(np.broadcast_to(predictor, size))
            y = self.model.draw_responses(rng, design, predictor, **dict(distribution.parameters))
            if distribution.zero_inflation:
                y[rng.random(size) < distribution.zero_inflation] = 0
        else:
            y = self.draw_errors(rng, size, variables)
            y += self.link.inverse(predictor)
        if not self.measurement_error_columns:
            return y, design
        for name in self.measurement_error_columns:
            codes = self.designs.covariate_groups.get(name)  # A group's value is measured once.
            errors = create_sampler(NORMAL)(rng, size)
            variables[name] = variables[name] + spec.x_error * (
                errors if codes is None else errors[:, codes]
            )
        variables |= self.designs.compute_interactions(variables)
        return y, self.designs.build_design(variables)

    def compute_fixed_predictor(self, variables: Variables) -> Array:
        """Return the fixed part of the linear predictor, of shape (1, n) or (datasets, n)."""
        pairs = zip(self.terms, self.spec.coefficients, strict=True)
        products = tuple((((term, 1),), b) for term, b in pairs if b)
        return np.zeros((1, self.spec.n)) + _sum_products(products, variables)

    def draw_errors(
        self, rng: np.random.Generator, size: tuple[int, int], variables: Variables
    ) -> Array:
        """Draw additive errors of shape `size`, scaled by `spread` at `variables`."""
        assert not isinstance(self.spec.distribution, ResponseSpec)
        errors = draw_values(self.spec.distribution, rng, size, broadcast_terms(variables, size))
        if self.dependence:
            errors = self.dependence.correlate_errors(errors, rng)
        if self.spec.spread:
            errors *= self.compute_error_scale(variables)
        return errors

    def compute_error_scale(self, variables: Variables) -> Array:
        """Return the factor by which `spread` multiplies the error of each row."""
        return np.exp(_sum_products(self.spec.spread, variables))


def _sum_products(products: tuple[tuple[Product, float], ...], variables: Variables) -> Array:
    total = np.zeros((1, 1))
    for term, b in products:
        total = total + b * math.prod(variables[x] ** power for x, power in term)
    return total


def _compute_mean_and_sd(effects: RandomEffectsSpec) -> tuple[float, float]:
    """Return the mean and sd of the distribution of `effects`: (0, 1) for a user function."""
    if effects.distribution.calls:
        return 0.0, 1.0
    population = Population(effects.distribution)
    if not population.variance > 0:
        raise InputError(
            "the distribution of random effects is scaled to `sd`, so it needs a positive variance."
        )
    return population.mean, math.sqrt(population.variance)


def _draw_random_predictor(
    term: RandomTerm,
    effects: RandomEffectsSpec,
    mean: float,
    sd: float,
    rng: np.random.Generator,
    dataset_count: int,
) -> Array:
    """Draw the contribution of `term` to the linear predictor, of shape (dataset_count, n)."""
    q = len(term.names)
    group_count = len(term.labels)
    standardized = (
        draw_values(effects.distribution, rng, (dataset_count, q * group_count)) - mean
    ) / sd
    correlations = np.full((q, q), effects.correlation * (1 - 1e-12))  # +/-1 is singular.
    np.fill_diagonal(correlations, 1)
    cholesky_factor = (
        np.linalg.cholesky(correlations) * np.c_[[effects.sd, *[effects.slope_sd] * (q - 1)]]
    )
    group_effects = cholesky_factor @ standardized.reshape(dataset_count, q, group_count)
    return (term.values * group_effects[:, :, term.codes]).sum(axis=1)
