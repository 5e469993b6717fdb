"""Vectorized Markov chains whose stationary distribution is the exact posterior.

A sweep has three updates: an independence Metropolis-Hastings step, which does most of the mixing
when n is much larger than k; a random-walk step in log(s) and log(df - 2); and a Gibbs draw of the
coefficients, which remains efficient at large k.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from qqcover.errors import InputError
from qqcover.inference.posterior.density import BayesianRegression, ParameterBatch
from qqcover.inference.posterior.proposal import MixtureProposal
from qqcover.numerics.kernel import Array

MIN_CHAIN_COUNT = 8
MAX_CHAIN_COUNT = 256
VALUES_PER_SWEEP = 30_000
WARM_UP_SWEEPS = 60
SWEEPS_PER_ROUND = 300
MAX_ROUNDS = 4
MIN_EFFECTIVE_SIZE = 400  # At this size a mean's Monte Carlo standard error is 0.05 posterior sds.
MAX_R_HAT = 1.05  # the convergence threshold
# In posterior sds; about 2.4 is optimal for a one-dimensional random walk.
MAX_STEP_SIZE = 2.5
CANDIDATES_PER_CHAIN = 8  # proposal draws from which initial values are resampled


class PosteriorSample(NamedTuple):
    """The pooled draws of all chains, with their convergence diagnostics."""

    points: ParameterBatch
    effective_size: float  # the minimum over parameters
    r_hat: float  # the maximum over parameters


# An extreme candidate has log density -inf or NaN, and is rejected.
@np.errstate(over="ignore", invalid="ignore")
def sample_posterior(model: BayesianRegression, rng: np.random.Generator) -> PosteriorSample:
    """Sample until MIN_EFFECTIVE_SIZE and MAX_R_HAT are met, for at most MAX_ROUNDS rounds."""
    size = VALUES_PER_SWEEP // (model.n + model.k**2 // 4)
    chains = _Chains(model, rng, min(max(size, MIN_CHAIN_COUNT), MAX_CHAIN_COUNT))
    for _ in range(WARM_UP_SWEEPS):
        chains.run_sweep()
    history = []
    for _ in range(MAX_ROUNDS):
        history += [chains.run_sweep() for _ in range(SWEEPS_PER_ROUND)]
        points = ParameterBatch.concatenate(history)
        coefficients = points.theta @ model.to_coefficients
        draws = np.column_stack([coefficients, points.log_scale, points.log_excess])
        draws = draws.reshape(len(history), chains.size, -1)
        min_effective_size = compute_effective_size(draws)
        max_r_hat = compute_r_hat(draws)
        if min_effective_size >= MIN_EFFECTIVE_SIZE and max_r_hat <= MAX_R_HAT:
            break
    return PosteriorSample(points, min_effective_size, max_r_hat)


def compute_effective_size(draws: Array) -> float:
    """Return the minimum over parameters of chain_count * var(draws) / var(chain means).

    `draws` has shape (sweep, chain, parameter). Chains are split in half to detect drift. The
    result is at most the number of draws.
    """
    means = np.concatenate([half.mean(axis=0) for half in np.array_split(draws, 2)])
    sizes = len(means) * draws.var(axis=(0, 1)) / means.var(axis=0, ddof=1)
    return float(min(sizes.min(), draws[..., 0].size))


def compute_r_hat(draws: Array) -> float:
    """Return the maximum split R-hat over parameters (Gelman et al., Bayesian Data Analysis, 3rd
    ed.).

    R-hat is the pooled sd of `draws` over the within-half-chain sd, and tends to 1 as chains mix.
    """
    halves = np.concatenate(np.split(draws, 2), axis=1)
    within = halves.var(axis=0, ddof=1).mean(axis=0)
    between = halves.mean(axis=0).var(axis=0, ddof=1)
    return float(np.sqrt(1 - 1 / len(halves) + between / within).max())


class _Chains:
    def __init__(self, model: BayesianRegression, rng: np.random.Generator, size: int) -> None:
        self.model = model
        self.rng = rng
        self.size = size
        self.proposal = MixtureProposal(model)
        candidates = self.proposal.draw_points(rng, CANDIDATES_PER_CHAIN * size)
        density = model.log_posterior(candidates)
        # Tempered, because at large k importance weights would start all chains at one point.
        probabilities = softmax((density - self.proposal.log_density(candidates)) / model.k)
        initial_indices = rng.choice(len(probabilities), size, p=probabilities)
        self.points = candidates.take(initial_indices)
        self.density = density[initial_indices]
        self.scale_step = (self.proposal.weights * self.proposal.modes.sd).sum()
        self.excess_step = candidates.log_excess.std()

    def run_sweep(self) -> ParameterBatch:
        self.run_independence_step()
        self.run_random_walk_step()
        self.draw_coefficients()
        if self.points.log_scale.min() < np.log(self.model.min_scale):
            raise InputError(
                "the model fits all or most of the data exactly, so the posterior concentrates at "
                "a scale of 0."
            )
        return self.points

    def run_independence_step(self) -> None:
        target = self.proposal.draw_points(self.rng, self.size)
        forward, backward = map(self.proposal.log_density, (target, self.points))
        self.accept_or_reject(target, backward - forward)

    def run_random_walk_step(self) -> None:
        theta, log_scale, log_excess = self.points
        # Random step sizes suit both narrow and wide modes.
        steps = self.rng.normal(size=(2, self.size)) * self.rng.uniform(
            0, MAX_STEP_SIZE, (2, self.size)
        )
        log_scale = log_scale + self.scale_step * steps[0]
        self.accept_or_reject(
            ParameterBatch(theta, log_scale, log_excess + self.excess_step * steps[1]), 0
        )

    def accept_or_reject(self, target: ParameterBatch, log_correction: Array | float) -> None:
        """Accept or reject `target`, given the log proposal ratio `log_correction`."""
        density = self.model.log_posterior(target)
        accept = density - self.density + log_correction > -self.rng.exponential(size=self.size)
        rows = np.arange(self.size) + self.size * accept
        self.points = ParameterBatch.concatenate([self.points, target]).take(rows)
        self.density = np.where(accept, density, self.density)

    def draw_coefficients(self) -> None:
        """Draw theta by Gibbs sampling, using the normal-gamma mixture form of the t errors."""
        model = self.model
        points = self.points
        df = points.df[:, None]
        weights = self.rng.chisquare(df + 1, (self.size, model.n)) / (
            df + model.compute_scaled_squares(points)
        )
        weights *= np.exp(-2 * points.log_scale)[:, None]
        precision = np.array([(model.terms * w) @ model.terms.T for w in weights])
        precision += np.diag(model.prior_root_precision**2)
        gradient = (weights * model.compute_residuals(points.theta)) @ model.terms.T
        gradient += model.prior_root_precision * (
            model.prior_scaled_mean - model.prior_root_precision * points.theta
        )
        noise = np.linalg.cholesky(precision) @ self.rng.normal(size=(self.size, model.k, 1))
        move = np.linalg.solve(precision, gradient[..., None] + noise)[..., 0]
        self.points = points._replace(theta=points.theta + move)
        self.density = model.log_posterior(self.points)
