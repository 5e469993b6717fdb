"""Generate a study's designs."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from qqcover.catalogue.models import INTERCEPT
from qqcover.dataset import Design, GroupingFactor, RandomTerm
from qqcover.errors import InputError
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.rank import find_independent_terms
from qqcover.numerics.seeds import create_rng
from qqcover.study.config.designs import get_variable_terms
from qqcover.study.config.specs import DesignSpec, DistributionSpec, GroupingSpec, JointColumnSpec
from qqcover.study.generate.distributions import draw_values

Variables = dict[str, Array]  # Each has shape (1, n) if the datasets share it, else (datasets, n).
SLOPE_PROBE_COUNT = 16  # The number of datasets in which a random slope's covariate is examined.


class DesignGenerator:
    """A generator of the designs that `spec` describes, with `trials` trials in each row."""

    def __init__(self, spec: DesignSpec, trials: int = 1) -> None:
        self.spec = spec
        self.trials = np.full(spec.n, float(trials))
        n = spec.n
        group = np.repeat(np.arange(len(spec.group_sizes)), spec.group_sizes)
        self.constant: Variables = {INTERCEPT: np.ones((1, n))}
        for g in range(1, len(spec.group_sizes)):
            self.constant[f"group_{g + 1}"] = 1.0 * (group[None] == g)
        self.constant |= {name: np.array([column.values]) for name, column in spec.columns}
        self.groupings = {grouping.name: np.array(grouping.codes) for grouping in spec.random}
        self.covariate_groups = {
            name: self.groupings[grouping.name]
            for grouping in spec.random
            for name in grouping.covariates
        }
        self.shared: Design | None = None
        if spec.is_shared:
            rng = create_rng("design", spec.seed, n)
            self.constant = self._draw_covariates(spec.covariates, self.constant, rng, 1)
            self.shared = self.build_design(self.constant)
            if len(find_independent_terms(self.shared.terms[0])) < self.shared.k:
                raise InputError(
                    "the design's terms are constant or collinear. An intercept is implied."
                )
        if any(grouping.slopes for grouping in spec.random):
            variables = self.draw_variables(create_rng("slopes"), SLOPE_PROBE_COUNT)
            for grouping in spec.random:
                _validate_slopes(grouping, variables)

    def draw_variables(self, rng: np.random.Generator, dataset_count: int) -> Variables:
        """Draw the terms and unobserved covariates, each of shape (1, n) or (dataset_count, n)."""
        covariates = (() if self.shared else self.spec.covariates) + self.spec.unobserved
        return self._draw_covariates(covariates, self.constant, rng, dataset_count)

    def compute_interactions(self, variables: Variables) -> Variables:
        """Return each interaction term, as the product of its components in `variables`."""
        return {
            ":".join(terms): np.asarray(math.prod(variables[term] for term in terms))
            for terms in self.spec.interactions
        }

    def build_design(self, variables: Variables) -> Design:
        """Return the Design of `variables`, with the predictors and factors that `check` finds."""
        spec = self.spec
        terms = _stack_columns([variables[name] for name in spec.terms])
        levels = dict(spec.levels)
        factors = {
            name: GroupingFactor(codes[0], levels[name])
            for name, dummies in spec.factors
            if len(codes := _decode_dummies([variables[term] for term in dummies])) == 1
        }
        numeric = {name: variables[name] for name in get_variable_terms(spec) if name not in levels}
        for name, x in numeric.items():
            # A covariate that is drawn anew has no fixed groups, even if it takes just two values.
            if len(x) == 1 and len(values := np.unique(x)) == 2:
                factors[name] = GroupingFactor(
                    1 * (x[0] == values[1]), tuple(f"{value:g}" for value in values)
                )
        return replace(
            Design.from_terms(terms),
            trials=self.trials,
            predictors={k: np.ascontiguousarray(x) for k, x in numeric.items() if k not in factors},
            factors=factors,
            random_terms=tuple(
                self.build_random_term(grouping, variables) for grouping in spec.random
            ),
        )

    def build_random_term(self, grouping: GroupingSpec, variables: Variables) -> RandomTerm:
        """Return the random intercept and slopes of `grouping`, with values from `variables`."""
        names = INTERCEPT, *grouping.slopes
        labels = _create_group_labels(grouping)
        values = _stack_columns([variables[name] for name in names])
        return RandomTerm(grouping.name, self.groupings[grouping.name], labels, names, values)

    def _draw_covariates(
        self,
        covariates: tuple[tuple[str, DistributionSpec], ...],
        known: Variables,
        rng: np.random.Generator,
        dataset_count: int,
    ) -> Variables:
        """Return `known`, the `covariates` and the interactions.

        A user function receives the earlier variables; for a cluster-level covariate, it receives
        their means by group.
        """
        variables = dict(known)
        row_indices: dict[str, Integers] = {}  # The resampled rows, by table.
        for name, distribution in covariates:
            codes = self.covariate_groups.get(name)
            size = dataset_count, self.spec.n if codes is None else int(codes.max()) + 1
            if isinstance(distribution, JointColumnSpec):
                if distribution.table not in row_indices:
                    row_indices[distribution.table] = rng.integers(
                        len(distribution.values), size=size
                    )
                values = _get_column_values(distribution)[row_indices[distribution.table]]
            else:
                earlier = variables if distribution.calls else {}
                if codes is not None:
                    earlier = {key: _average_groups(x, codes) for key, x in earlier.items()}
                values = draw_values(distribution, rng, size, broadcast_terms(earlier, size))
            variables[name] = values if codes is None else values[:, codes]
        return variables | self.compute_interactions(variables)


def get_variable_levels(spec: DesignSpec) -> dict[str, tuple[str, ...]]:
    """Return the labels of each categorical factor and each grouping, the reference first."""
    return dict(spec.levels) | {g.name: _create_group_labels(g) for g in spec.random}


def extract_variables(spec: DesignSpec, design: Design) -> dict[str, np.ndarray]:
    """Return the variables of `design` by name, each of shape (1, n) or (datasets, n).

    A categorical factor or a grouping holds integer indices into `get_variable_levels(spec)`.
    """
    columns = dict(zip(spec.terms, design.terms.swapaxes(0, 1), strict=True))
    factors = dict(spec.factors)
    return {
        name: _decode_dummies([columns[term] for term in terms])
        if name in factors
        else columns[name]
        for name, terms in get_variable_terms(spec).items()
    } | {grouping.name: np.array([grouping.codes]) for grouping in spec.random}


def broadcast_terms(variables: Variables, size: tuple[int, int]) -> Variables:
    """Return read-only views of the non-intercept `variables`, broadcast to `size`."""
    return {name: np.broadcast_to(x, size) for name, x in variables.items() if name != INTERCEPT}


def _stack_columns(columns: list[Array]) -> Array:
    return np.ascontiguousarray(np.stack(np.broadcast_arrays(*columns), axis=1))


def _decode_dummies(dummies: list[Array]) -> Integers:
    """Return the level index of each row: 0 for the reference, or 1 + its dummy's index."""
    return np.asarray(sum(i * dummy for i, dummy in enumerate(dummies, start=1)), np.int64)


def _create_group_labels(grouping: GroupingSpec) -> tuple[str, ...]:
    return tuple(str(g + 1) for g in range(max(grouping.codes) + 1))


def _average_groups(values: Array, codes: Integers) -> Array:
    """Return the means of each row of `values` by `codes`, of shape (len(values), groups)."""
    return np.array([np.bincount(codes, row) for row in values]) / np.bincount(codes)


@lru_cache(maxsize=128)
def _get_column_values(column: JointColumnSpec) -> Array:
    return np.array(column.values)


def _validate_slopes(grouping: GroupingSpec, variables: Variables) -> None:
    """Reject a random slope on a term that is constant within every group of `grouping`."""
    _, first_rows, codes = np.unique(grouping.codes, return_index=True, return_inverse=True)
    for name in grouping.slopes:
        values = variables[name]
        if np.ptp(values - values[:, first_rows[codes]]) <= 1e-9 * np.ptp(values):
            raise InputError(
                f"{name} is constant within every group of {grouping.name}, so its random slope "
                f"is not identified. Remove it from `slopes`, or make it vary within groups: "
                f"`crossed: true` gives each {grouping.name} rows in all of the design's `groups`."
            )
