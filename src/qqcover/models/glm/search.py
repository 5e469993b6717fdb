"""Maximum likelihood optimization for a GLM family under any link."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from qqcover.dataset import Design
from qqcover.models.glm.family import Family
from qqcover.models.links import Link
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.newton import (
    LikelihoodDerivatives,
    VarianceInflationScale,
    maximize_likelihood,
)

# A count of 0 does not constrain its mean to be positive, so under the identity link the maximum
# can be on the boundary. An interior-point method approaches it with these log-barrier weights in
# turn.
BARRIER_WEIGHTS = (1e-1, 1e-3, 1e-5, 1e-7)

Parameters = dict[str, Array | float]


class ParameterRange(NamedTuple):
    """A parameter's optimization scale and bounds. Array bounds have shape (dataset_count,)."""

    scale: Link | VarianceInflationScale
    lower: Array | float
    upper: Array | float


@dataclass(frozen=True)
class LikelihoodOptimizer:
    """Maximizes the likelihood of each row of `y`.

    The estimates are the k coordinates of eta, followed by the parameters on their optimization
    scales.
    """

    design: Design
    y: Array
    create_distribution: Callable[..., Family]  # takes eta, and the parameters as keywords
    # Takes any subset of the rows of y.
    get_parameter_ranges: Callable[[Array], dict[str, ParameterRange]]
    mean_bounds: tuple[float, ...] = ()  # bounds that a mean can reach but must not cross

    @cached_property
    def parameter_ranges(self) -> dict[str, ParameterRange]:
        return self.get_parameter_ranges(self.y)

    @cached_property
    def bounds(self) -> Array:
        """The parameters' bounds on their optimization scales, with shape (dataset_count, m, 2)."""
        bounds = np.empty((len(self.y), len(self.parameter_ranges), 2))
        for p, (scale, lower, upper) in enumerate(self.parameter_ranges.values()):
            bounds[:, p, 0] = scale.link(np.asarray(lower))
            bounds[:, p, 1] = scale.link(np.asarray(upper))
        bounds.sort(axis=2)
        return bounds

    def pack_estimates(self, coordinates: Array, parameters: Parameters) -> Array:
        """Concatenate `coordinates` and the transformed `parameters`.

        The result has shape (dataset_count, k + m).
        """
        k = self.design.k
        estimates = np.empty((len(self.y), k + len(self.parameter_ranges)))
        estimates[:, :k] = coordinates
        for p, (name, (scale, lower, upper)) in enumerate(self.parameter_ranges.items()):
            estimates[:, k + p] = scale.link(np.clip(parameters[name], lower, upper))
        return estimates

    def unpack_parameters(self, estimates: Array) -> dict[str, Array]:
        """Return the parameters in `estimates` by name, on their original scales."""
        return _inverse_transform_parameters(self.parameter_ranges, estimates[:, self.design.k :])

    def maximize_likelihood(
        self, estimates: Array, stop_early: bool = False
    ) -> tuple[Array, Array]:
        """Maximize the log-likelihood from `estimates`. Return (estimates, log_likelihood)."""
        basis = self.design.basis
        offset = self.design.offset
        for barrier in BARRIER_WEIGHTS if self.mean_bounds else (0.0,):
            likelihood = partial(self.compute_derivatives, barrier=barrier)
            estimates, log_likelihood = maximize_likelihood(
                likelihood, basis, offset, estimates, self.bounds, stop_early
            )
        return estimates, log_likelihood

    def compute_covariance(self, estimates: Array) -> Array:
        """Return the coefficients' covariance from the observed information at `estimates`.

        A parameter on its bound is treated as known.
        """
        basis = self.design.basis
        k = self.design.k
        eta = basis.compute_linear_predictor(estimates, self.design.offset)
        derivatives = self.compute_derivatives(np.arange(len(eta)), eta, estimates[:, k:])
        is_free = np.abs(estimates[:, k:, None] - self.bounds).min(axis=2) > 1e-9
        parameter_information = np.where(
            is_free[:, None] & is_free[:, :, None],
            derivatives.information,
            np.eye(is_free.shape[1]),
        )
        mixed = derivatives.mixed * is_free.T[:, :, None]
        return compute_profile_covariance(
            basis, eta, derivatives._replace(information=parameter_information, mixed=mixed)
        )

    def compute_derivatives(
        self, dataset_indices: Integers, eta: Array, transformed: Array, barrier: float = 0
    ) -> LikelihoodDerivatives:
        """Return the derivatives of `dataset_indices` at `eta` and the `transformed` parameters."""
        y = self.y.take(dataset_indices, axis=0)
        ranges = self.get_parameter_ranges(y)
        parameters = _inverse_transform_parameters(ranges, transformed)
        distribution = self.create_distribution(eta, **parameters)
        derivatives = distribution.compute_derivatives(y)
        if ranges:
            scale_derivatives = [
                ranges[name].scale.compute_derivatives(x) for name, x in parameters.items()
            ]
            derivatives = derivatives.reparameterize(
                *np.ascontiguousarray(np.transpose(scale_derivatives, (1, 2, 0)))
            )
        for bound in self.mean_bounds if barrier else ():
            derivatives = _add_log_barrier(
                derivatives, distribution, bound, barrier, 1 + y.mean(axis=1, keepdims=True)
            )
        return derivatives


def compute_profile_covariance(
    basis: WeightedQR, eta: Array, derivatives: LikelihoodDerivatives
) -> Array:
    """Return the coefficients' covariance at `eta`, with the other parameters profiled out."""
    mixed = basis.vectors @ derivatives.mixed.transpose(1, 2, 0)
    information = (basis.vectors * derivatives.curvature[:, None]) @ basis.vectors.mT
    covariance = basis.invert_information(
        information - mixed @ np.linalg.pinv(np.nan_to_num(derivatives.information)) @ mixed.mT
    )
    return np.where(np.isnan(eta[:, :1, None]), np.nan, covariance)


def _inverse_transform_parameters(
    ranges: dict[str, ParameterRange], transformed: Array
) -> dict[str, Array]:
    return {
        name: np.minimum(np.maximum(scale.inverse(values), lower), upper)
        for (name, (scale, lower, upper)), values in zip(ranges.items(), transformed.T, strict=True)
    }


def _add_log_barrier(
    derivatives: LikelihoodDerivatives,
    distribution: Family,
    bound: float,
    weight: float,
    saturation: Array,
) -> LikelihoodDerivatives:
    """Add weight * log(distance / (distance + saturation)) for each mean's distance from `bound`.

    The barrier is bounded above, so it cannot drive the means to infinity.
    """
    distance = np.abs(distribution.mean - bound)
    sign = np.sign(distribution.mean - bound)
    first_derivative, second_derivative = distribution.link.compute_derivatives(distribution.mean)
    inverse_distance = 1 / distance
    inverse_shifted_distance = 1 / (distance + saturation)
    barrier_score = weight * sign * (inverse_distance - inverse_shifted_distance)
    relative_curvature = sign * (inverse_distance + inverse_shifted_distance)
    eta_curvature = relative_curvature * first_derivative * first_derivative - second_derivative
    return derivatives._replace(
        value=derivatives.value + weight * np.log(distance * inverse_shifted_distance).sum(axis=1),
        score=derivatives.score + barrier_score * first_derivative,
        curvature=derivatives.curvature + barrier_score * eta_curvature,
    )


def fit_within_limits(
    design: Design, start: Array, lower: Array, upper: Array, weights: Array
) -> Array:
    """Return the coordinates that minimize eta's weighted squared distance from [lower, upper].

    `lower`, `upper` and `weights` broadcast to (dataset_count, n). The optimization begins at
    `start`.
    """
    lower, upper, weights = (
        np.broadcast_to(x, (len(start), design.n)) for x in (lower, upper, weights)
    )

    def compute_penalty(dataset_indices: Integers, eta: Array, _: Array) -> LikelihoodDerivatives:
        distance = eta.clip(lower[dataset_indices], upper[dataset_indices]) - eta
        weight = weights[dataset_indices]
        # A small curvature for the feasible rows damps the step.
        curvature = weight * np.where(distance == 0, 1e-6, 1)
        return LikelihoodDerivatives(
            (weight * distance * distance).sum(axis=1) / -2, weight * distance, curvature
        )

    return maximize_likelihood(compute_penalty, design.basis, design.offset, start)[0]
