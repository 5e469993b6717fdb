"""A mixture approximation of the posterior, for initial values and independence proposals.

Priors that conflict with the data's units give distant modes: slopes near their estimates or near
their prior mean, and a scale determined by tau or by df close to 2. A random walk would not move
between them. Each cell of a grid in log(df - 2) therefore has normal approximations to (theta, log
s), found from several starts and weighted by the Laplace estimate of their mass.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from qqcover.inference.posterior.density import BayesianRegression, ParameterBatch
from qqcover.numerics.kernel import Array

START_COUNT = 3  # mode searches per grid node
INITIAL_NODE_COUNT = 20
REFINEMENT_COUNT = 10
SPLITS_PER_REFINEMENT = 2  # The number of highest-mass intervals that each refinement bisects.
SD_INFLATION = 1.2  # Multiplies the sd of log(s), whose posterior is skewed at small n.
# TOLERANCE is in posterior standard deviations.
MAX_ITERATIONS = 200
TOLERANCE = 0.05
# Approximate masses are raised to this power, so that no mode is neglected.
TEMPERING_EXPONENT = 0.8


class MixtureProposal:
    """A mixture of normal approximations to the posterior of `model`."""

    def __init__(self, model: BayesianRegression) -> None:
        self.model = model
        nodes = _create_initial_nodes(model)
        modes = _find_modes(model, nodes)
        for _ in range(REFINEMENT_COUNT):
            new_nodes = _select_new_nodes(nodes, modes.log_marginal)
            field_pairs = zip(modes, _find_modes(model, new_nodes), strict=True)
            nodes, order = np.unique(np.append(nodes, new_nodes), return_index=True)
            modes = _Modes(*(np.concatenate(pair)[order] for pair in field_pairs))
        self.modes = modes
        self.edges = np.concatenate([nodes[:1], (nodes[:-1] + nodes[1:]) / 2, nodes[-1:]])
        self.widths = np.diff(self.edges)
        self.weights = softmax(
            TEMPERING_EXPONENT * modes.log_marginal + np.log(self.widths)[:, None]
        )

    def draw_points(self, rng: np.random.Generator, size: int) -> ParameterBatch:
        cell, start = np.divmod(
            rng.choice(self.weights.size, size, p=self.weights.ravel()), START_COUNT
        )
        log_excess = rng.uniform(self.edges[cell], self.edges[cell + 1])
        log_scale = rng.normal(self.modes.log_scale[cell, start], self.modes.sd[cell, start])
        precision = _compute_theta_precision(self.model, log_scale, 2 + np.exp(log_excess))
        return ParameterBatch(
            rng.normal(self.modes.theta[cell, start], precision**-0.5), log_scale, log_excess
        )

    def log_density(self, points: ParameterBatch) -> Array:
        """Return the log proposal density of `points`, up to a constant."""
        cell = np.searchsorted(self.edges[1:-1], points.log_excess)
        precision = _compute_theta_precision(self.model, points.log_scale, points.df)[:, None]
        squares = precision * (points.theta[:, None] - self.modes.theta[cell]) ** 2
        sd = self.modes.sd[cell]
        component_log_densities = (
            TEMPERING_EXPONENT * self.modes.log_marginal[cell]
            + (np.log(precision) - squares).sum(axis=2) / 2
            - ((points.log_scale[:, None] - self.modes.log_scale[cell]) / sd) ** 2 / 2
            - np.log(sd)
        )
        inside = (self.edges[0] <= points.log_excess) & (points.log_excess <= self.edges[-1])
        return np.where(inside, logsumexp(component_log_densities, axis=1), -np.inf)


class _Modes(NamedTuple):
    """Normal approximations at the modes. Each field has leading axes (node, start)."""

    theta: Array
    log_scale: Array
    sd: Array  # of log_scale
    log_marginal: Array  # the mode's contribution to the log density of log(df - 2)


def _create_initial_nodes(model: BayesianRegression) -> Array:
    """Return a grid over the plausible log(df - 2), densest near the prior mean."""
    priors = model.priors
    centre = np.log(priors.df_shape / priors.df_rate)
    # With tau at its prior mean, s reaches rounding error at this df.
    min_log_excess = np.log(2 * priors.precision_shape / model.precision_rate) + 2 * np.log(
        model.min_scale
    )
    # Over these margins the prior densities decrease by a factor of e^20 or more.
    below = max(centre - min_log_excess, 0) + 10 + 20 / (priors.df_shape + priors.precision_shape)
    above = np.log(10 + (30 + model.n) / priors.df_shape)
    return centre + np.sinh(np.linspace(-np.arcsinh(below), np.arcsinh(above), INITIAL_NODE_COUNT))


def _select_new_nodes(nodes: Array, log_marginals: Array) -> Array:
    """Return the midpoints of the highest-mass intervals and of those next to a local maximum."""
    log_marginal = log_marginals.max(axis=1)
    log_mass = np.maximum(log_marginal[:-1], log_marginal[1:]) + np.log(np.diff(nodes))
    rising = np.diff(log_marginal) > 0
    peaks = np.flatnonzero(rising[:-1] & ~rising[1:])
    split = np.unique(
        np.concatenate([np.argsort(log_mass)[-SPLITS_PER_REFINEMENT:], peaks, peaks + 1])
    )
    return (nodes[split] + nodes[split + 1]) / 2


def _compute_theta_precision(model: BayesianRegression, log_scale: Array, df: Array) -> Array:
    """Return the Fisher information (df + 1) / ((df + 3) s^2) plus the prior precision."""
    return ((df + 1) / (df + 3) * np.exp(-2 * log_scale))[:, None] + model.prior_root_precision**2


def _find_modes(model: BayesianRegression, nodes: Array) -> _Modes:
    """Find modes at each of `nodes`, from START_COUNT initial error scales.

    These range from the residual scale at least squares to that at the slopes' prior mean.
    """
    min_log_scale, max_log_scale = np.log(
        np.sqrt(np.array(model.compute_rss_range()) / model.n) + model.min_scale
    )
    log_scale = np.tile(np.linspace(min_log_scale, max_log_scale, START_COUNT), len(nodes))
    information = np.exp(-2 * log_scale)[:, None]
    theta = (
        information * model.least_squares + model.prior_root_precision * model.prior_scaled_mean
    ) / (information + model.prior_root_precision**2)
    points = ParameterBatch(theta, log_scale, np.repeat(nodes, START_COUNT))
    active = np.arange(len(theta))
    for _ in range(MAX_ITERATIONS):
        theta[active], log_scale[active], distance = _compute_em_step(model, points.take(active))
        if not len(active := active[distance > TOLERANCE]):
            break

    df = points.df
    tau = np.exp(points.log_precision)
    information = 2 * (model.n - model.k) * df / (df + 3) + 4 * model.precision_rate * tau
    sd = SD_INFLATION / np.sqrt(information)
    log_volume = np.log(sd) - np.log(_compute_theta_precision(model, log_scale, df)).sum(axis=1) / 2
    mode_fields = theta, log_scale, sd, model.log_posterior(points) + log_volume
    return _Modes(
        *(values.reshape(len(nodes), START_COUNT, *values.shape[1:]) for values in mode_fields)
    )


def _compute_em_step(
    model: BayesianRegression, points: ParameterBatch
) -> tuple[Array, Array, Array]:
    """Return theta and log(s) after one EM-like step, and its approximate length in sds."""
    df = points.df[:, None]
    scale = np.exp(points.log_scale)[:, None]
    z = model.compute_residuals(points.theta) / scale
    scores = (df + 1) * z / (df + z**2)
    gradient = scores @ model.terms.T / scale + model.prior_root_precision * (
        model.prior_scaled_mean - model.prior_root_precision * points.theta
    )
    # An upper bound on the curvature, so the step cannot overshoot.
    curvature = (df + 1) / (df * scale**2) + model.prior_root_precision**2
    step = gradient / curvature

    # Each coefficient determined by the data, not the prior, costs one degree of freedom.
    effective_parameter_count = (1 - model.prior_root_precision**2 / curvature).sum(axis=1)
    priors = model.priors
    weighted_squares = (scores * z).sum(axis=1) + 2 * model.precision_rate * np.exp(
        points.log_precision
    )
    log_scale_step = (
        np.log(
            weighted_squares / (model.n - effective_parameter_count + 2 * priors.precision_shape)
        )
        / 2
    )
    log_scale = np.maximum(points.log_scale + log_scale_step, np.log(model.min_scale))
    distance = (gradient * step).sum(axis=1) + model.n * (log_scale - points.log_scale) ** 2
    return points.theta + step, log_scale, np.sqrt(distance)
