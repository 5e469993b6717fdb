"""The classical Q-Q bands. Each maps a null sampler and a `level` to standardized limits."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from qqcover.distributions.axis import SortedResidualGroup, r_positions
from qqcover.distributions.sampling import create_sorted_sampler
from qqcover.envelope.limits import Limits
from qqcover.envelope.lines.line import fit_location_line
from qqcover.envelope.local_level import (
    compute_beta_limits,
    compute_local_level,
    compute_min_tail_probability,
)
from qqcover.envelope.null import NullSampler, SimulatedBatch
from qqcover.errors import DegenerateDataError
from qqcover.numerics.kernel import Array

# Keeps a point inside when it ties with the simulations that determine its limit.
TIE_TOLERANCE = 1e-7


def compute_se_band(null: NullSampler, level: float) -> Limits:
    """Return z +/- Phi^-1(1 - alpha/2) sqrt(P (1 - P) / n) / f(z), with alpha = 1 - `level`."""
    half_width = ndtri((1 + level) / 2) * null.axis.standard_errors
    return Limits(null.axis.quantiles - half_width, null.axis.quantiles + half_width)


def compute_se_ppoints_band(null: NullSampler, level: float) -> Limits:
    """Return the standard error band with R's plotting positions for P, whichever define z."""
    p = r_positions(null.axis.n)
    z = null.axis.quantiles
    half_width = ndtri((1 + level) / 2) * np.sqrt(p * (1 - p) / len(p)) / null.axis.law.pdf(z)
    return Limits(z - half_width, z + half_width)


def compute_envelope_band(null: NullSampler, level: float) -> Limits:
    """Return the alpha/2 and 1 - alpha/2 quantiles of the null samples at each rank."""
    lower, upper = null.quantiles([(1 - level) / 2, (1 + level) / 2])
    margin = TIE_TOLERANCE * (
        np.abs(lower - null.axis.quantiles) + np.abs(upper - null.axis.quantiles) + 1e-3
    )
    return Limits(lower - margin, upper + margin)


def compute_bootstrap_band(null: NullSampler, level: float) -> Limits:
    """Return the envelope of reference samples that are centred but not rescaled."""
    axis = null.axis
    draw_sorted = create_sorted_sampler(null.axis.law)

    def simulate(rng: np.random.Generator, draws: int) -> SimulatedBatch:
        return SimulatedBatch(
            [SortedResidualGroup(slice(None), draw_sorted(rng, (draws, axis.n)), axis)]
        )

    return compute_envelope_band(replace(null, simulator=simulate, line=fit_location_line), level)


def compute_beta_band(null: NullSampler, level: float) -> Limits:
    """Return Q of the alpha/2 and 1 - alpha/2 quantiles of Beta(i, n + 1 - i)."""
    return _convert_to_quantiles(null, *compute_beta_limits(null.axis.n, 1 - level))


def compute_ks_band(null: NullSampler, level: float) -> Limits:
    """Return Q(P +/- sqrt(ln(2 / alpha) / 2n)), or the support's bound outside (0, 1)."""
    half_width = np.sqrt(np.log(2 / (1 - level)) / (2 * null.axis.n))
    return _convert_to_quantiles(
        null, null.axis.positions - half_width, null.axis.positions + half_width
    )


def compute_ell_band(null: NullSampler, level: float) -> Limits:
    """Return the Beta band at the local level whose family-wise error rate is 1 - `level`."""
    n = null.axis.n
    return _convert_to_quantiles(null, *compute_beta_limits(n, compute_local_level(n, 1 - level)))


def compute_tail_sensitive_band(null: NullSampler, level: float) -> Limits:
    """Return the Beta band at the alpha quantile of the null samples' minimum tail probability."""
    tails = np.concatenate(
        [compute_min_tail_probability(null.axis.law.cdf(u)) for u in null.samples()]
    )
    local_alpha = float(np.quantile(tails, 1 - level))
    if local_alpha == 0:
        raise DegenerateDataError(
            "tail_sensitive has no local level here: the estimated line often puts points where "
            "the reference has no probability. Use the supported line."
        )
    return _convert_to_quantiles(null, *compute_beta_limits(null.axis.n, local_alpha))


def _convert_to_quantiles(null: NullSampler, lower: Array, upper: Array) -> Limits:
    distribution = null.axis.law
    support_lower, support_upper = null.axis.law.support()
    return Limits(
        np.where(lower > 0, distribution.ppf(lower), support_lower),
        np.where(upper < 1, distribution.ppf(upper), support_upper),
    )
