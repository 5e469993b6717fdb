"""The parts of Henderson's mixed-model equations that depend only on the design.

A term's effects are scale * root * u, where u is standard normal and root has shape (q, q). With W
= [Z root, X] and weights w, the solution s = (u, coefficients) satisfies M s = W' w y, where M = W'
w W + diag(I, 0).

The terms of a nested chain are ordered first, from the finest grouping, because eliminating them
causes no fill-in. Crossed terms and the fixed effects form a dense trailing block.

A generalized model solves the same equations without X, with weights that change at each step.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from qqcover.dataset import Design, RandomTerm
from qqcover.models.mixed.cholesky import SparseCholesky, SparsityPattern
from qqcover.models.mixed.groups import add_effects, add_group_forms, sum_group_products
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers


@dataclass(frozen=True)
class EquationTerm:
    """A random term, or the fixed effects as a single group, with orthogonal columns.

    The columns are scaled so that an average group's cross-product matrix is the identity. A root
    of 1 then means that the effects' sd equals their standard error, in any units.
    """

    codes: Integers  # (n,)
    columns: Array  # (1 or dataset_count, q, n)
    r_factor: Array  # (1 or dataset_count, q, q); the original columns are r_factor' columns
    group_count: int
    first_index: int  # the index of the term's first element of the solution

    @classmethod
    def from_basis(
        cls, basis: WeightedQR, codes: Integers, group_count: int, first_index: int
    ) -> Self:
        scale = np.sqrt(group_count)
        return cls(codes, basis.vectors * scale, basis.r_factor / scale, group_count, first_index)

    @property
    def q(self) -> int:
        return self.columns.shape[1]

    def get_view(self, values: Array) -> Array:
        """Return this term's rows of `values` as a view, shape (group_count, q, dataset_count)."""
        term_values = values[self.first_index : self.first_index + self.group_count * self.q]
        return term_values.reshape(self.group_count, self.q, values.shape[-1])

    def get_indices(self, group_indices: Integers) -> Integers:
        """Return the solution indices of `group_indices`, with shape (len(group_indices), q)."""
        return self.first_index + group_indices[:, None] * self.q + np.arange(self.q)


@dataclass(frozen=True)
class EquationBlock:
    """The block of M for two terms: one small matrix per pair of groups with a row in common."""

    left: int
    right: int
    codes: Integers  # (n,), each row's pair index
    positions: Integers  # (pair_count, left q, right q), indices into M's entries
    # (pair_count, left q, right q, 1 or dataset_count), the columns' cross products
    products: Array


@dataclass(frozen=True)
class MixedModelEquations:
    """The structure of M for one design."""

    terms: list[EquationTerm]  # the random terms in the design's order, then the fixed effects
    blocks: dict[tuple[int, int], EquationBlock]
    pattern: SparsityPattern
    weights: Array

    @classmethod
    def from_design(cls, design: Design, has_fixed_effects: bool) -> Self:
        terms, dense_start = _create_terms(design, has_fixed_effects)
        group_pairs = {
            (a, b): _find_group_pairs(terms[a], terms[b])
            for a, b in combinations_with_replacement(range(len(terms)), 2)
            if has_fixed_effects or b < len(terms) - 1
        }
        size = terms[-1].first_index + terms[-1].q
        pattern = SparsityPattern.from_pairs(
            [entries for _, entries in group_pairs.values()], size, dense_start
        )
        blocks = {}
        for (a, b), (codes, entries) in group_pairs.items():
            positions = pattern.find_positions(*entries)
            products = _sum_products(terms[a], terms[b], design.weights, codes, len(positions))
            blocks[a, b] = EquationBlock(a, b, codes, positions, products)
        return cls(terms, blocks, pattern, design.weights)

    @property
    def random_terms(self) -> list[EquationTerm]:
        return self.terms[:-1]

    @property
    def residual_df(self) -> int:
        return len(self.weights) - self.terms[-1].q

    def select_datasets(self, dataset_indices: Integers) -> Self:
        """Return the equations with the columns of `dataset_indices`, for `with_weights`."""
        terms = [
            replace(term, columns=select_datasets(term.columns, dataset_indices))
            for term in self.terms
        ]
        return replace(self, terms=terms)

    def with_weights(self, weights: Array) -> Self:
        """Return the equations with other `weights`, of shape (dataset_count, n)."""
        blocks = {}
        for (a, b), block in self.blocks.items():
            products = _sum_products(
                self.terms[a], self.terms[b], weights[:, None], block.codes, len(block.positions)
            )
            blocks[a, b] = EquationBlock(a, b, block.codes, block.positions, products)
        return replace(self, blocks=blocks, weights=weights)

    def sum_by_effect(self, values: Array) -> list[Array]:
        """Return each term's Z' `values`, from shape (d, n) to (d, q, group_count)."""
        return [
            sum_group_products(term.columns, values[:, None], term.codes, term.group_count)[:, :, 0]
            for term in self.random_terms
        ]

    def project_rows(self, roots: list[Array], values: Array) -> Array:
        """Return (Z root)' `values`, from shape (d, n) to (size, d). Roots are (q, q, d)."""
        totals = np.zeros((self.pattern.size, len(values)))
        sums = self.sum_by_effect(values)
        for term, root, term_sums in zip(self.random_terms, roots, sums, strict=True):
            term.get_view(totals)[:] = np.einsum("aid,dag->gid", root, term_sums)
        return totals

    def add_predictor(self, total: Array, roots: list[Array], u: Array) -> Array:
        """Add Z root `u` to `total`, (d, n), and return it. `u` has shape (size, d)."""
        for term, root in zip(self.random_terms, roots, strict=True):
            effects = np.einsum("aid,gid->dag", root, term.get_view(u))
            add_effects(total, term.columns, term.codes, effects)
        return total

    def add_prediction_variances(
        self, total: Array, roots: list[Array], cholesky: SparseCholesky
    ) -> Array:
        """Add the diagonal of W M^-1 W', without its block for X, to `total`, and return it."""
        for (a, b), block in self.blocks.items():
            if a < len(roots):
                forms = np.einsum("pijd,aid->pajd", cholesky.inverse[block.positions], roots[a])
                if b < len(roots):
                    forms = np.einsum("pajd,bjd->pabd", forms, roots[b])
                forms = forms.transpose(3, 1, 2, 0) * (1 if a == b else 2)
                left, right = self.terms[a].columns, self.terms[b].columns
                add_group_forms(total, left, right, block.codes, forms)
        return total

    def compute_effect_variances(self, cholesky: SparseCholesky) -> list[Array]:
        """Return the covariance of each term's predicted u, (group_count, q, q, dataset_count)."""
        return [
            np.eye(term.q)[:, :, None] - cholesky.inverse[self.blocks[t, t].positions]
            for t, term in enumerate(self.random_terms)
        ]

    def factor_matrix(
        self, roots: list[Array], dataset_indices: Integers | None = None
    ) -> SparseCholesky:
        """Factor M for `dataset_indices`, or for all datasets if that is None.

        Each of `roots` has shape (q, q, len(dataset_indices)).
        """
        entries = np.zeros((len(self.pattern.keys), roots[0].shape[-1]))
        for block in self.blocks.values():
            products = block.products
            if dataset_indices is not None and products.shape[-1] > 1:
                products = products.take(dataset_indices, axis=-1)
            if block.left < len(roots):
                products = np.einsum("pabd,aid->pibd", products, roots[block.left])
            if block.right < len(roots):
                products = np.einsum("pibd,bjd->pijd", products, roots[block.right])
            entries[block.positions] = products
        entries[self.pattern.column_starts[: self.terms[-1].first_index]] += 1
        return SparseCholesky(self.pattern, entries)


# Every batch of a check's simulations has the same design.
_EQUATIONS_CACHE: WeakKeyDictionary[Design, dict[bool, MixedModelEquations]] = WeakKeyDictionary()


def get_equations(design: Design, has_fixed_effects: bool = True) -> MixedModelEquations:
    """Return the equations of `design`, cached for the design's lifetime."""
    cache = _EQUATIONS_CACHE.setdefault(design, {})
    if has_fixed_effects not in cache:
        cache[has_fixed_effects] = MixedModelEquations.from_design(design, has_fixed_effects)
    return cache[has_fixed_effects]


def select_datasets(values: Array, dataset_indices: Integers) -> Array:
    """Return `values` at `dataset_indices` modulo their length, or as they are if that is 1."""
    return values if len(values) == 1 else values.take(dataset_indices, axis=0, mode="wrap")


def find_nested_chain(random_terms: tuple[RandomTerm, ...]) -> list[int]:
    """Return the indices of the chain of nested `random_terms` that has the most effects."""
    by_group_count = sorted(range(len(random_terms)), key=lambda t: -len(random_terms[t].labels))
    chains = [[t] for t in by_group_count]
    for index, chain in enumerate(chains):
        for t in by_group_count[index + 1 :]:
            if is_nested(random_terms[chain[-1]], random_terms[t]):
                chain.append(t)
    return max(chains, key=lambda chain: sum(count_effects(random_terms[t]) for t in chain))


def is_nested(inner: RandomTerm, outer: RandomTerm) -> bool:
    """Return whether each group of `inner` lies within one group of `outer`."""
    parent = np.empty(len(inner.labels), np.int64)
    parent[inner.codes] = outer.codes
    return bool((parent[inner.codes] == outer.codes).all())


def count_effects(term: RandomTerm) -> int:
    return len(term.labels) * term.values.shape[1]


def _sum_products(
    left: EquationTerm, right: EquationTerm, weights: Array, codes: Integers, pair_count: int
) -> Array:
    """Return the weighted cross products of two terms' columns, as in `EquationBlock`."""
    products = sum_group_products(left.columns * weights, right.columns, codes, pair_count)
    return products.transpose(3, 1, 2, 0).copy()


def _create_terms(design: Design, has_fixed_effects: bool) -> tuple[list[EquationTerm], int]:
    """Return the terms of `design`, and the first index of the dense trailing block."""
    random_terms = design.random_terms
    chain = find_nested_chain(design.random_terms)
    terms = {}
    first_index = 0
    for t in chain + [t for t in range(len(random_terms)) if t not in chain]:
        basis = WeightedQR.from_terms(random_terms[t].values, design.weights)
        terms[t] = EquationTerm.from_basis(
            basis, random_terms[t].codes, len(random_terms[t].labels), first_index
        )
        first_index += count_effects(random_terms[t])
    basis = design.basis
    if not has_fixed_effects:
        basis = WeightedQR.from_terms(np.empty((1, 0, design.n)), design.weights)
    fixed = EquationTerm.from_basis(basis, np.zeros(design.n, np.int64), 1, first_index)
    dense_start = sum(count_effects(random_terms[t]) for t in chain)
    return [*(terms[t] for t in range(len(random_terms))), fixed], dense_start


def _find_group_pairs(
    left: EquationTerm, right: EquationTerm
) -> tuple[Integers, tuple[Integers, Integers]]:
    """Return each row's index of its pair of groups, and each pair's rows and columns in M."""
    if left is right or right.group_count == 1:
        codes = left.codes
        first = np.arange(left.group_count)
        second = first % right.group_count
    else:
        pairs, codes = np.unique(left.codes * right.group_count + right.codes, return_inverse=True)
        first, second = np.divmod(pairs, right.group_count)
    return codes, (left.get_indices(first)[:, :, None], right.get_indices(second)[:, None, :])
