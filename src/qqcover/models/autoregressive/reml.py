"""The restricted likelihood of AR(1) errors and random effects, for a batch of responses.

With the coefficients and the scale profiled out, it depends on m parameters: a transform of rho,
and the arcsinh of each entry of the lower triangular roots of the effects' relative covariances.
Its derivatives are finite differences, whose points share three whitenings.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from qqcover.dataset import Design
from qqcover.models.autoregressive.layout import SeriesLayout, get_layout
from qqcover.models.mixed.groups import sum_group_products
from qqcover.numerics.autoregression import whiten_rows
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers, kernel
from qqcover.numerics.newton import LikelihoodDerivatives, maximize_likelihood

FINITE_DIFFERENCE_STEP = 1e-3
MAX_PARAMETER = 12.0
RIDGE = 1e-5  # added to the information, above the rounding error of its finite differences


class Solution(NamedTuple):
    """The generalized least-squares fits at each of `point_count` parameter values."""

    log_likelihood: Array  # (dataset_count, point_count), up to a constant
    # (dataset_count, point_count, k + 1, k + 1): the upper Cholesky factor of [X y]' V^-1 [X y]
    factor: Array
    # (dataset_count, block_count, block_size, block_size + k + 1), for the last point: the rows of
    # the upper Cholesky factor of the mixed model equations that belong to each block's effects
    panels: Array

    @property
    def rss(self) -> Array:
        """The whitened residual sum of squares, with shape (dataset_count, point_count)."""
        return self.factor[:, :, -1, -1] ** 2

    def compute_covariance_root(self) -> Array:
        """Return a root of the coordinates' covariance at a scale of 1, as (..., k, k)."""
        return np.linalg.inv(self.factor[:, :, :-1, :-1])


@dataclass(frozen=True)
class RestrictedLikelihood:
    """The restricted likelihood of responses whose least-squares residuals have a norm of 1."""

    design: Design
    layout: SeriesLayout
    effect_bases: tuple[WeightedQR, ...]  # of each random term's values, with a mean square of 1
    columns: Array  # (dataset_count, q + k + 1, n): the weighted, sorted rows of [Z X y]

    @classmethod
    def from_residuals(cls, design: Design, residuals: Array) -> Self:
        """Return the likelihood of `residuals`, (dataset_count, n), with a weighted norm of 1."""
        layout = get_layout(design)
        bases = tuple(
            WeightedQR.from_terms(term.values, design.weights / design.n)
            for term in design.random_terms
        )
        parts = [*(basis.vectors for basis in bases), design.basis.vectors, residuals[:, None]]
        columns = np.hstack([np.broadcast_to(x, (len(residuals), *x.shape[1:])) for x in parts])
        return cls(design, layout, bases, (columns * np.sqrt(design.weights)).take(layout.order, 2))

    @cached_property
    def effect_slices(self) -> list[slice]:
        """The position of each random term's effects among all q."""
        ends = np.cumsum([0, *(len(term.names) for term in self.design.random_terms)])
        return list(map(slice, ends[:-1], ends[1:], strict=True))

    @cached_property
    def root_mask(self) -> np.ndarray:
        """The free entries of the block-diagonal root of the effects' covariance, as (q, q)."""
        q = self.layout.effect_indices.shape[1]
        mask = np.zeros((q, q), bool)
        for effects in self.effect_slices:
            mask[effects, effects] = True
        return np.tril(mask)

    @cached_property
    def stencil(self) -> Array:
        """The finite-difference offsets, (point_count, m): 0, each axis's two, and each pair's."""
        axes = np.eye(1 + self.root_mask.sum())
        pairs = [a + b for a, b in combinations(axes, 2)]
        return np.array([0 * axes[0], *axes, *-axes, *pairs])

    def pack_parameters(self, rho: Array, roots: Array) -> Array:
        """Return the parameters, (count, m), for `rho` and `roots`, (count, q, q)."""
        transformed = 2 * np.arctanh(rho) if self.layout.is_regular else -np.log(-np.log(rho))
        return np.column_stack([transformed, np.arcsinh(roots[:, self.root_mask])])

    def to_rho(self, transformed: Array) -> Array:
        """Return rho for the first parameter. At irregular times it is positive."""
        return np.tanh(transformed / 2) if self.layout.is_regular else np.exp(-np.exp(-transformed))

    def to_roots(self, parameters: Array) -> Array:
        """Return the roots, (..., q, q), for `parameters` of shape (..., m)."""
        roots = np.zeros((*parameters.shape[:-1], *self.root_mask.shape))
        roots[..., self.root_mask] = np.sinh(parameters[..., 1:])
        return roots

    def solve_equations(
        self, dataset_indices: Integers | slice, parameters: Array, offsets: Array
    ) -> Solution:
        """Solve at `parameters`, (dataset_count, m), plus each of `offsets`, rows of `stencil`."""
        layout = self.layout
        rho_offsets, rho_indices = np.unique(offsets[:, 0], return_inverse=True)
        rho = self.to_rho(parameters[:, :1] + FINITE_DIFFERENCE_STEP * rho_offsets)
        whitened, log_determinants = whiten_rows(
            self.columns[dataset_indices], layout.compute_decays(rho)
        )
        whitened = whitened.reshape(-1, *whitened.shape[2:])
        products = sum_group_products(whitened, whitened, layout.series, len(layout.blocks))
        factor, panels, log_pivots = _factor_equations(
            products.reshape(*rho.shape, *products.shape[1:]),
            rho_indices,
            self.to_roots(parameters[:, None] + FINITE_DIFFERENCE_STEP * offsets),
            layout.blocks,
            layout.effect_indices,
            layout.block_size,
        )
        residual_df = self.design.n - self.design.k
        log_pivots += (residual_df - 1) * np.log(factor[:, :, -1, -1])
        return Solution(log_determinants[:, rho_indices] - log_pivots, factor, panels)

    def compute_gradient(self, values: Array) -> Array:
        """Return the derivatives of `values`, (dataset_count, point_count, ...), on `stencil`."""
        m = self.stencil.shape[1]
        return (values[:, 1 : m + 1] - values[:, m + 1 : 2 * m + 1]) / (2 * FINITE_DIFFERENCE_STEP)

    def compute_information(self, log_likelihood: Array) -> Array:
        """Return the negated Hessian of `log_likelihood`, (dataset_count, point_count)."""
        m = self.stencil.shape[1]
        changes = (log_likelihood[:, :1] - log_likelihood[:, 1:]) / FINITE_DIFFERENCE_STEP**2
        forward, backward, pairs = np.split(changes, [m, 2 * m], axis=1)
        information = (forward + backward + RIDGE)[:, None] * np.eye(m)
        a, b = np.triu_indices(m, 1)
        information[:, a, b] = information[:, b, a] = pairs - forward[:, a] - forward[:, b]
        return information

    def maximize_likelihood(self, start: Array) -> tuple[Array, Array]:
        """Return the parameters at the local maximum from `start`, and the log-likelihood there."""

        def compute_derivatives(
            dataset_indices: Integers, empty: Array, parameters: Array
        ) -> LikelihoodDerivatives:
            values = self.solve_equations(dataset_indices, parameters, self.stencil).log_likelihood
            return LikelihoodDerivatives(
                np.where(np.isfinite(values).all(axis=1), values[:, 0], np.nan),
                empty,
                empty,
                np.ascontiguousarray(self.compute_gradient(values)),
                np.ascontiguousarray(self.compute_information(values)),
                np.empty((start.shape[1], *empty.shape)),
            )

        start = np.broadcast_to(start, (len(self.columns), start.shape[1])).copy()
        bounds = np.tile([-MAX_PARAMETER, MAX_PARAMETER], (*start.shape, 1))
        no_terms = WeightedQR.from_terms(np.empty((1, 0, 0)), np.empty(0))
        return maximize_likelihood(compute_derivatives, no_terms, np.empty(0), start, bounds)


@kernel
def _factor_equations(
    products: Array,
    rho_indices: Integers,
    roots: Array,
    blocks: Integers,
    effect_indices: Integers,
    block_size: int,
) -> tuple[Array, Array, Array]:
    """Return the `factor` and `panels` of a Solution, and the sum of the logs of all pivots.

    `products` has shape (dataset_count, rho_count, q + k + 1, q + k + 1, series_count), and `roots`
    has shape (dataset_count, point_count, q, q). `rho_indices` gives each point's rho.
    """
    dataset_count, point_count, q, _ = roots.shape
    size = products.shape[2] - q
    factor = np.zeros((dataset_count, point_count, size, size))
    panels = np.empty((dataset_count, blocks.max() + 1, block_size, block_size + size))
    log_pivots = np.zeros((dataset_count, point_count))
    row = np.empty(q + size)
    for d in range(dataset_count):
        for p in range(point_count):
            g = rho_indices[p]
            panels[d] = 0.0
            for s in range(len(blocks)):
                for a in range(size):
                    for b in range(a, size):
                        factor[d, p, a, b] += products[d, g, q + a, q + b, s]
                for a in range(q):
                    for b in range(q + size):
                        row[b] = 0.0
                        for c in range(a, q):
                            row[b] += roots[d, p, c, a] * products[d, g, c, b, s]
                    i = effect_indices[s, a]
                    for b in range(size):
                        panels[d, blocks[s], i, block_size + b] += row[q + b]
                    for b in range(q):
                        for c in range(b, q):
                            value = row[c] * roots[d, p, c, b]
                            panels[d, blocks[s], i, effect_indices[s, b]] += value
            for block in range(panels.shape[1]):
                panel = panels[d, block]
                for i in range(block_size):
                    panel[i, i] += 1.0
                log_pivots[d, p] += _factor_panel(panel)
                for i in range(block_size):
                    for a in range(size):
                        for b in range(a, size):
                            value = panel[i, block_size + a] * panel[i, block_size + b]
                            factor[d, p, a, b] -= value
            log_pivots[d, p] += _factor_panel(factor[d, p])
    return factor, panels, log_pivots


@kernel
def _factor_panel(panel: Array) -> float:
    """Replace the leading rows `panel` of a matrix by those of its upper Cholesky factor.

    Return the sum of the logs of their pivots.
    """
    total = 0.0
    for i in range(len(panel)):
        for j in range(i):
            panel[i, j] = 0.0
            for a in range(i, panel.shape[1]):
                panel[i, a] -= panel[j, i] * panel[j, a]
        pivot = np.sqrt(panel[i, i])
        total += np.log(pivot)
        for a in range(i, panel.shape[1]):
            panel[i, a] /= pivot
    return total
