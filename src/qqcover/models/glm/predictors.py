"""Linear predictors for the parameters of a distribution other than its mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qqcover.dataset import Design, ParameterTerms
from qqcover.models.glm.family import Family, RowDerivatives
from qqcover.models.glm.model import GLM
from qqcover.models.glm.search import compute_profile_covariance
from qqcover.models.links import Link
from qqcover.models.model import Fit
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.newton import LikelihoodDerivatives, maximize_likelihood

# Added to the information, so that rounding errors take no steps where the likelihood is flat.
RIDGE = 1e-9


@dataclass(frozen=True)
class ParameterPredictor:
    """The model link(parameter) = terms @ coefficients. Without `terms`, it is a constant."""

    parameter: str  # a field of the family
    link: Link
    terms: ParameterTerms | None
    n: int
    # Beyond these values of the predictor the likelihood is flat, so the predictor is clipped.
    limits: tuple[float, float] = -np.inf, np.inf

    @property
    def names(self) -> tuple[str, ...]:
        """The keys in `Fit.parameters`, such as log_scale(x), or the name of a constant."""
        if self.terms is None:
            return (self.parameter,)
        return tuple(f"{self.link.name}_{self.parameter}({name})" for name in self.terms.names)

    @cached_property
    def basis(self) -> WeightedQR:
        """A basis with a mean square of 1, so that its coordinates are in the predictor's units."""
        values = np.ones((1, 1, self.n)) if self.terms is None else self.terms.values
        return WeightedQR.from_terms(values, np.full(self.n, 1 / self.n))

    def to_estimates(self, coordinates: Array) -> dict[str, Array]:
        """Return the entries of `Fit.parameters` for `coordinates`, (dataset_count, k)."""
        coefficients = self.basis.to_coefficients(coordinates)
        if self.terms is None:
            coefficients = self.link.inverse(coefficients.clip(*self.limits))
        return dict(zip(self.names, coefficients.T.copy(), strict=True))

    def to_coordinates(self, estimates: dict[str, Array]) -> Array:
        """Invert `to_estimates`."""
        values = np.column_stack([estimates[name] for name in self.names])
        return self.basis.to_coordinates(values if self.terms else self.link.link(values))

    def predict_values(self, estimates: dict[str, Array]) -> Array:
        """Return the parameter at `estimates`, with shape (dataset_count, n or 1)."""
        coefficients = np.column_stack([estimates[name] for name in self.names])
        if self.terms is None:
            return coefficients
        predictor = (coefficients[:, None] @ self.terms.values)[:, 0]
        return self.link.inverse(predictor.clip(*self.limits))

    def project_values(self, values: Array) -> Array:
        """Return the coordinates that best reproduce the parameter's `values`, (count, n or 1)."""
        count = max(len(values), len(self.basis.vectors))
        return self.basis.project_responses(
            np.broadcast_to(self.link.link(values), (count, self.n))
        )[0]


@dataclass(frozen=True)
class PredictorOptimizer:
    """Maximizes the likelihood of each row of `y` over the coordinates of all linear predictors.

    The estimates are the k coordinates of eta, followed by those of each of `predictors`.
    """

    model: GLM
    design: Design
    y: Array
    predictors: list[ParameterPredictor]

    @cached_property
    def slices(self) -> list[slice]:
        """The position of each predictor's coordinates, counted from the end of eta's."""
        ends = np.cumsum([0, *(len(predictor.names) for predictor in self.predictors)])
        return list(map(slice, ends[:-1], ends[1:], strict=True))

    @cached_property
    def bounds(self) -> Array:
        """The infinite bounds of the predictors' coordinates, with shape (dataset_count, m, 2)."""
        return np.tile([-np.inf, np.inf], (len(self.y), self.slices[-1].stop, 1))

    def pack_estimates(self, coordinates: Array, parameters: dict[str, Array]) -> Array:
        """Return the estimates for eta's `coordinates` and the `parameters` of a fit."""
        parts = [item.to_coordinates(parameters) for item in self.predictors]
        return self._stack_parts([coordinates, *parts])

    def project_estimates(self, coefficients: Array, values: dict[str, Array]) -> Array:
        """Return the estimates nearest to the mean's `coefficients` and the row-wise `values`."""
        parts = [self.design.basis.to_coordinates(coefficients)]
        parts += [item.project_values(values[item.parameter]) for item in self.predictors]
        return self._stack_parts(parts)

    def _stack_parts(self, parts: list[Array]) -> Array:
        return np.hstack([np.broadcast_to(part, (len(self.y), part.shape[1])) for part in parts])

    def unpack_parameters(self, estimates: Array) -> dict[str, Array]:
        """Return `Fit.parameters` for `estimates`."""
        parameters: dict[str, Array] = {}
        for predictor, columns in zip(self.predictors, self.slices, strict=True):
            parameters |= predictor.to_estimates(estimates[:, self.design.k :][:, columns])
        return parameters

    def create_distribution(self, eta: Array, **parameters: Array) -> Family:
        """Return each row's distribution at `eta` and the `parameters` of a fit."""
        values = {item.parameter: item.predict_values(parameters) for item in self.predictors}
        return self._create_family(eta, values)

    def _create_family(self, eta: Array, values: dict[str, Array]) -> Family:
        model, design = self.model, self.design
        mean = model.predict_mean(eta)
        return model.family(mean, design.trials, design.weights, model.link, eta=None, **values)

    def maximize_likelihood(self, start: Array, stop_early: bool = False) -> tuple[Array, Array]:
        """Maximize the log-likelihood from `start`. Return (estimates, log_likelihood)."""
        design = self.design
        return maximize_likelihood(
            self.compute_derivatives, design.basis, design.offset, start, self.bounds, stop_early
        )

    def compute_covariance(self, fit: Fit) -> Array:
        """Return the covariance of the coefficients of `fit`, from the observed information."""
        basis = self.design.basis
        eta = self.model.predict_linear_predictor(self.design, fit)
        coordinates = np.hstack([item.to_coordinates(fit.parameters) for item in self.predictors])
        derivatives = self.compute_derivatives(np.arange(len(eta)), eta, coordinates)
        return compute_profile_covariance(basis, eta, derivatives)

    def compute_derivatives(
        self, dataset_indices: Integers, eta: Array, coordinates: Array
    ) -> LikelihoodDerivatives:
        """Return the derivatives of `dataset_indices` for `eta` and the other `coordinates`."""
        rows = self.compute_row_derivatives(dataset_indices, eta, coordinates)
        count, m = coordinates.shape
        gradient = np.empty((count, m))
        information = np.empty((count, m, m))
        mixed = np.empty((m, *eta.shape))
        vectors = [item.basis.vectors for item in self.predictors]
        vectors = [x if len(x) == 1 else x[dataset_indices] for x in vectors]
        for a, columns in enumerate(self.slices):
            gradient[:, columns] = np.matvec(vectors[a], rows.gradient[a])
            mixed[columns] = vectors[a].swapaxes(0, 1) * rows.mixed[a]
            for b, other_columns in enumerate(self.slices[: a + 1]):
                block = (vectors[a] * rows.information[a, b][:, None]) @ vectors[b].mT
                information[:, columns, other_columns] = block
                information[:, other_columns, columns] = block.mT
        information += RIDGE * np.eye(m)
        return LikelihoodDerivatives(
            rows.value.sum(axis=1), rows.score, rows.curvature, gradient, information, mixed
        )

    def compute_row_derivatives(
        self, dataset_indices: Integers, eta: Array, coordinates: Array
    ) -> RowDerivatives:
        """Return each row's derivatives for `eta` and the values of the other predictors."""
        parameters = {}
        link_derivatives = []
        for predictor, columns in zip(self.predictors, self.slices, strict=True):
            unclipped = predictor.basis.compute_linear_predictor(
                coordinates[:, columns], np.zeros(self.design.n), dataset_indices
            )
            clipped = unclipped.clip(*predictor.limits)
            values = parameters[predictor.parameter] = predictor.link.inverse(clipped)
            is_free = clipped == unclipped
            link_derivatives.append(
                [x * is_free for x in predictor.link.compute_derivatives(values)]
            )
        rows = self._create_family(eta, parameters).compute_row_derivatives(self.y[dataset_indices])
        for a, (first, second) in enumerate(link_derivatives):
            rows.information[a] *= first
            rows.information[:, a] *= first
            rows.information[a, a] -= rows.gradient[a] * second
            rows.gradient[a] *= first
            rows.mixed[a] *= first
        return rows
