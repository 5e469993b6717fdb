"""Maximization of the Laplace approximation to the marginal likelihood, by the BFGS method.

The estimates are the coefficients' coordinates, the lower triangle of a matrix T for each term, and
the family's parameters. A term's root is axes @ sinh(T), where `axes` are the principal axes of the
initial covariance. T is unconstrained in sign, so a singular covariance is an interior maximum.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from qqcover.dataset import Design
from qqcover.models.glm import GLM
from qqcover.models.links import identity
from qqcover.models.mixed.equations import get_equations, select_datasets
from qqcover.models.mixed.laplace import ConditionalLikelihood, LaplaceApproximation, find_modes
from qqcover.numerics import newton
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers

# `newton` limits each step to 2. These units allow 4 in eta, and 2/3 of an axis's initial length.
COLUMN_RMS = 2.0
TRIANGLE_UNIT = 1 / 3
MAX_TRIANGLE_ENTRY = 30.0  # The axis is then 10^4 times its initial length.
# The gradient vanishes at a root of 0, so no axis starts below this multiple of the unit length.
MIN_INITIAL_LENGTH = 0.5
MIN_INITIAL_INFORMATION = 1e-6  # added to the diagonal, since the modes can absorb a coordinate
MIN_PARAMETER_INFORMATION = 0.1
MIN_CURVATURE_RATIO = 0.2  # Powell's damping: the least curvature that one update retains
VALUE_TOLERANCE = 1e-4  # A point whose log-likelihood is lower by more does not update BFGS.
HESSIAN_STEP = 1e-4
HESSIAN_MODE_TOLERANCE = 1e-14


class MarginalParameters(NamedTuple):
    """A batch of parameter values. An array whose first axis has length 1 serves all datasets."""

    coordinates: Array  # (dataset_count, k), of the coefficients in the design's basis
    roots: list[Array]  # each (dataset_count, q, q), for the orthogonal columns of `equations`
    family: dict[str, Array]


class MarginalLikelihood:
    """The likelihood of each row of `y` near `start`, with the random effects integrated out.

    If `design` has several datasets, the rows of `y` cycle through them. `eta` is the initial
    linear predictor with the modes; the default has no random effects.
    """

    def __init__(
        self,
        model: GLM,
        design: Design,
        y: Array,
        start: MarginalParameters,
        eta: Array | None = None,
    ) -> None:
        self.model = model
        self.design = design
        self.equations = get_equations(design, has_fixed_effects=False)
        self.optimizer = model.create_optimizer(design, y)
        self.all_indices = np.arange(len(y))
        eta_unit = compute_eta_unit(model, y)
        self.column_norm = COLUMN_RMS * eta_unit * np.sqrt(design.weights.sum())
        self.columns = design.basis.vectors * self.column_norm
        sizes = [term.q * (term.q + 1) // 2 for term in self.equations.random_terms]
        limits = list(accumulate(sizes, initial=design.k))
        self.triangle_slices = [slice(*pair) for pair in pairwise(limits)]
        self.family_slice = slice(limits[-1], None)

        packed = self.optimizer.pack_estimates(start.coordinates, {**start.family})
        self.start = np.insert(packed, [design.k] * sum(sizes), 0.0, axis=1)
        self.start[:, : design.k] /= self.column_norm
        fixed = self.compute_fixed_predictor(self.all_indices, self.start)
        self.eta = fixed if eta is None else eta.copy()  # the latest modes, as a warm start
        # At this length, an average group's effect has an sd equal to its standard error.
        information = self.compute_row_information(self.start, self.eta).sum(axis=1, keepdims=True)
        self.unit_length = np.sqrt(design.weights.sum() / np.fmax(information, eta_unit**-2))
        self.axes = []
        for root, entries in zip(start.roots, self.triangle_slices, strict=True):
            directions, lengths = find_principal_axes(root)
            axis_lengths = np.maximum(lengths, self.unit_length)
            self.axes.append(directions * axis_lengths[:, None])
            rows, columns = np.tril_indices(root.shape[1])
            diagonal = np.arcsinh(lengths / axis_lengths) / TRIANGLE_UNIT
            self.start[:, entries] = diagonal[:, rows] * (rows == columns)

    def maximize_likelihood(self, tolerance: float) -> tuple[Array, Array]:
        """Return the estimates at a Newton decrement of `tolerance`, and their objective values."""
        start = self.start.copy()
        bounds = np.tile([-np.inf, np.inf], (*start.shape, 1))
        bounds[:, self.family_slice] = self.optimizer.bounds
        for axes, entries in zip(self.axes, self.triangle_slices, strict=True):
            is_diagonal = np.equal(*np.tril_indices(axes.shape[1]))
            min_entry = np.arcsinh(MIN_INITIAL_LENGTH) / TRIANGLE_UNIT
            start[:, entries] = np.maximum(start[:, entries], min_entry * is_diagonal)
            bounds[:, entries] = -MAX_TRIANGLE_ENTRY, MAX_TRIANGLE_ENTRY
        state: BfgsState | None = None
        objective_scale = newton.TOLERANCE / tolerance

        def compute_derivatives(
            dataset_indices: Integers, _: Array, estimates: Array
        ) -> newton.LikelihoodDerivatives:
            nonlocal state
            laplace = self.approximate_likelihood(dataset_indices, estimates, tolerance / 10)
            value = laplace.derivatives.value + laplace.correction
            gradient = self.compute_gradient(dataset_indices, estimates, laplace)
            value[~np.isfinite(gradient).all(axis=1)] = np.nan
            if state is None:
                information = self._approximate_information(estimates, laplace)
                state = BfgsState(estimates.copy(), value, gradient, information)
            else:
                state.update(dataset_indices, estimates, value, gradient)
            is_accepted = value == state.values[dataset_indices]
            self.eta[dataset_indices[is_accepted]] = laplace.eta[is_accepted]
            no_rows = np.empty((len(value), 0))
            return newton.LikelihoodDerivatives(
                value * objective_scale,
                no_rows,
                no_rows,
                gradient * objective_scale,
                state.information[dataset_indices] * objective_scale,
                np.empty((gradient.shape[1], len(value), 0)),
            )

        # The modes couple the rows, so all estimates are passed as bounded parameters.
        empty_basis = WeightedQR.from_terms(np.empty((1, 0, 0)), np.empty(0))
        return newton.maximize_likelihood(
            compute_derivatives, empty_basis, np.empty(0), start, bounds
        )

    def compute_covariance(self) -> Array:
        """Return the coefficients' covariance from the observed information at the start.

        A parameter on its bound is treated as known.
        """
        size = self.start.shape[1]
        is_free = np.ones(self.start.shape, bool)
        distances = np.abs(self.start[:, self.family_slice, None] - self.optimizer.bounds)
        is_free[:, self.family_slice] = distances.min(axis=2) > HESSIAN_STEP

        def compute_gradient(estimates: Array) -> Array:
            indices = self.all_indices
            laplace = self.approximate_likelihood(indices, estimates, HESSIAN_MODE_TOLERANCE)
            return self.compute_gradient(indices, estimates, laplace)

        steps = HESSIAN_STEP * np.eye(size)[:, None] * is_free
        differences = np.stack(
            [compute_gradient(self.start - x) - compute_gradient(self.start + x) for x in steps], 1
        )
        information = (differences + differences.mT) / (4 * HESSIAN_STEP)
        information = np.where(is_free[:, None] & is_free[:, :, None], information, np.eye(size))
        covariance = self.design.basis.invert_information(information) * self.column_norm**2
        return np.where(np.isnan(information).any(axis=(1, 2), keepdims=True), np.nan, covariance)

    def approximate_likelihood(
        self,
        dataset_indices: Integers,
        estimates: Array,
        tolerance: float,
        roots: list[Array] | None = None,
    ) -> LaplaceApproximation:
        """Find the modes at `estimates` to `tolerance`. `roots` replace those of `estimates`."""
        likelihood = ConditionalLikelihood(
            self.model, self.optimizer, dataset_indices, estimates[:, self.family_slice]
        )
        equations = self.equations.select_datasets(dataset_indices)
        roots = roots or self.unpack_roots(dataset_indices, estimates)
        roots = [np.ascontiguousarray(root.transpose(1, 2, 0)) for root in roots]
        fixed = self.compute_fixed_predictor(dataset_indices, estimates)
        eta = find_modes(likelihood, equations, roots, fixed, self.eta[dataset_indices], tolerance)
        return LaplaceApproximation(likelihood, equations, roots, fixed, eta)

    def compute_fixed_predictor(self, dataset_indices: Integers, estimates: Array) -> Array:
        basis = self.design.basis
        coordinates = estimates[:, : self.design.k] * self.column_norm
        return basis.compute_linear_predictor(
            coordinates, self.design.offset, dataset_indices % len(basis.vectors)
        )

    def compute_row_information(self, estimates: Array, eta: Array) -> Array:
        """Return each row's Fisher information at `eta`, with the parameters of `estimates`."""
        parameters = self._unpack_family(estimates)
        return self.optimizer.create_distribution(eta, **parameters).compute_information()

    def unpack_estimates(self, estimates: Array) -> MarginalParameters:
        """Return the parameters that the `estimates` of all datasets encode."""
        return MarginalParameters(
            estimates[:, : self.design.k] * self.column_norm,
            self.unpack_roots(self.all_indices, estimates),
            self._unpack_family(estimates),
        )

    def unpack_roots(self, dataset_indices: Integers, estimates: Array) -> list[Array]:
        roots = []
        for axes, entries in zip(self.axes, self.triangle_slices, strict=True):
            triangle = np.zeros((len(estimates), *axes.shape[1:]))
            triangle[:, np.tri(axes.shape[1], dtype=bool)] = np.sinh(
                estimates[:, entries] * TRIANGLE_UNIT
            )
            roots.append(axes[dataset_indices] @ triangle)
        return roots

    def _unpack_family(self, estimates: Array) -> dict[str, Array]:
        # The optimizer ignores the first k columns.
        return self.optimizer.unpack_parameters(
            estimates[:, self.family_slice.start - self.design.k :]
        )

    def compute_gradient(
        self, dataset_indices: Integers, estimates: Array, laplace: LaplaceApproximation
    ) -> Array:
        """Return the gradient for `estimates`, at which `laplace` was computed."""
        score, root_gradients, family_gradient = laplace.compute_gradient()
        gradient = np.empty(estimates.shape)
        columns = select_datasets(self.columns, dataset_indices)
        gradient[:, : self.design.k] = np.vecdot(columns, score[:, None])
        for axes, entries, root_gradient in zip(
            self.axes, self.triangle_slices, root_gradients, strict=True
        ):
            is_lower = np.tri(axes.shape[1], dtype=bool)
            derivative = np.cosh(estimates[:, entries] * TRIANGLE_UNIT) * TRIANGLE_UNIT
            gradient[:, entries] = (axes[dataset_indices].mT @ root_gradient)[:, is_lower]
            gradient[:, entries] *= derivative
        gradient[:, self.family_slice] = family_gradient
        return gradient

    def _approximate_information(self, estimates: Array, laplace: LaplaceApproximation) -> Array:
        """Return the block-diagonal information of the linear mixed model with the modes' weights.

        Each T in `estimates` must be diagonal and nonsingular.
        """
        k = self.design.k
        information = np.zeros((*estimates.shape, estimates.shape[1]))
        weights = laplace.equations.weights
        equations, cholesky = laplace.equations, laplace.cholesky
        if (weights < 0).any():
            weights = np.maximum(weights, 0)
            equations = equations.with_weights(weights)
            cholesky = equations.factor_matrix(laplace.roots)
        columns = select_datasets(self.columns, self.all_indices)
        totals = np.empty((k, equations.pattern.size, len(estimates)))
        for a in range(k):
            weighted = columns[:, a] * weights
            information[:, a, :k] = np.vecdot(columns, weighted[:, None])
            totals[a] = equations.project_rows(laplace.roots, weighted)
        information[:, :k, :k] -= totals.transpose(2, 0, 1) @ cholesky.solve(totals).T

        for variances, entries in zip(
            equations.compute_effect_variances(cholesky), self.triangle_slices, strict=True
        ):
            i, j = np.tril_indices(variances.shape[1])
            sums = np.einsum("gabd,gced->dabce", variances, variances)
            block = sums[:, i[:, None], i, j[:, None], j] + sums[:, i[:, None], j, j[:, None], i]
            angles = estimates[:, entries] * TRIANGLE_UNIT
            derivative = np.cosh(angles) * TRIANGLE_UNIT / np.sinh(angles[:, i == j])[:, i]
            information[:, entries, entries] = block * derivative[:, None] * derivative[:, :, None]

        if self.optimizer.bounds.shape[1]:
            values, vectors = np.linalg.eigh(np.nan_to_num(laplace.derivatives.information))
            values = np.maximum(np.abs(values), MIN_PARAMETER_INFORMATION)
            information[:, self.family_slice, self.family_slice] = (
                vectors * values[:, None] @ vectors.mT
            )
        return information + MIN_INITIAL_INFORMATION * np.eye(estimates.shape[1])


class BfgsState(NamedTuple):
    """Each dataset's last accepted point, and the approximate information there."""

    estimates: Array
    values: Array
    gradient: Array
    information: Array

    def update(
        self, dataset_indices: Integers, estimates: Array, values: Array, gradient: Array
    ) -> None:
        """Accept the `estimates` of `dataset_indices` whose `values` have not decreased."""
        is_accepted = values >= self.values[dataset_indices] - VALUE_TOLERANCE
        indices = dataset_indices[is_accepted]
        step = estimates[is_accepted] - self.estimates[indices]
        change = self.gradient[indices] - gradient[is_accepted]
        predicted = np.vecdot(self.information[indices], step[:, None])
        predicted_curvature = np.vecdot(step, predicted)[:, None]
        ratio = np.vecdot(step, change)[:, None] / predicted_curvature
        damping = (1 - MIN_CURVATURE_RATIO) / (1 - np.minimum(ratio, MIN_CURVATURE_RATIO))
        change = predicted + damping * (change - predicted)
        update = (change / np.vecdot(step, change)[:, None])[:, None] * change[:, :, None]
        update -= (predicted / predicted_curvature)[:, None] * predicted[:, :, None]
        self.information[indices] += np.where(np.isfinite(update), update, 0)
        self.estimates[indices] = estimates[is_accepted]
        self.values[indices] = values[is_accepted]
        self.gradient[indices] = gradient[is_accepted]


def compute_eta_unit(model: GLM, y: Array) -> float:
    """Return a large change in eta: the typical sd of `y` under the identity link, or else 1."""
    return float(np.nanmedian(y.std(axis=1))) if model.link == identity else 1.0


def find_principal_axes(root: Array) -> tuple[Array, Array]:
    """Return the unit axes of root @ root' as columns, and their lengths, longest first.

    `root` has shape (dataset_count, q, q). The lengths of a failed fit are NaN.
    """
    if root.shape[1] == 1:
        return np.ones(root.shape), np.abs(root[:, 0])
    directions, lengths, _ = np.linalg.svd(np.nan_to_num(root))
    return directions, lengths + 0 * root[:, 0]
