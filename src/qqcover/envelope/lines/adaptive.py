"""The base line of the calibrated band for a normal reference distribution.

The sample mean and sd absorb much of the non-normality of a skewed or heavy-tailed sample. This
line equals them for a typical normal sample, and shifts by a few standard errors when the
L-skewness t3 or the L-kurtosis t4 is extreme, which increases the band's power:

    slope     = sd exp(-3 g(1.35 r (t4 - 0.1226)) / sqrt(n + 60))
    intercept = mean - 2 slope g(0.9 r t3) / sqrt(n + 20)

with g(v) = tanh(v^5) and r = sqrt(n - 2). For residuals that are already scaled, 0 and 1 replace
the mean and sd.
"""

import numpy as np

from qqcover.distributions.axis import ReferenceQuantiles
from qqcover.envelope.lines.line import ReferenceLine, fit_moments_line, get_known_line
from qqcover.numerics.kernel import Array, kernel

NORMAL_L_KURTOSIS = 0.1226
# The constants below maximize the band's mean power over the alternatives of configs/bands.yaml. An
# L-moment ratio takes effect from about 1 / (gain * sqrt(n)), which is two standard errors.
KURTOSIS_GAIN = 1.35
SKEWNESS_GAIN = 0.9
# The shift is at most this many sds / sqrt(n + damping); the damping limits it at small n.
MAX_SLOPE_SHIFT = 3
SLOPE_DAMPING = 60
MAX_INTERCEPT_SHIFT = 2
INTERCEPT_DAMPING = 20


@np.errstate(divide="ignore", invalid="ignore")
def fit_adaptive_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit the adaptive line to each row of `x`, sorted with shape (dataset_count, n)."""
    n = axis.n
    mean, sd = (get_known_line if axis.known else fit_moments_line)(x, axis)
    skewness, kurtosis = compute_l_moment_ratios(x)
    kurtosis_signal = compute_soft_sign(
        KURTOSIS_GAIN * (n - 2) ** 0.5 * (kurtosis - NORMAL_L_KURTOSIS)
    )
    skewness_signal = compute_soft_sign(SKEWNESS_GAIN * (n - 2) ** 0.5 * skewness)
    slope = sd * np.exp(kurtosis_signal * (-MAX_SLOPE_SHIFT / (n + SLOPE_DAMPING) ** 0.5))
    return ReferenceLine(
        mean - slope * skewness_signal * (MAX_INTERCEPT_SHIFT / (n + INTERCEPT_DAMPING) ** 0.5),
        slope,
    )


def compute_soft_sign(v: Array) -> Array:
    """Return tanh(v^5), which is near 0 for |v| < 1 and near sign(v) for |v| > 1."""
    square = v * v
    return np.tanh(square * square * v)


def compute_l_moment_ratios(x: Array) -> tuple[Array, Array]:
    """Return Hosking's L-skewness and L-kurtosis of each sorted row of `x`."""
    return _compute_l_moment_ratios(x.T)


@kernel
def _compute_l_moment_ratios(by_rank: Array) -> tuple[Array, Array]:
    """Return (l3 / l2, l4 / l2) for each column of `by_rank`, of shape (n, dataset_count).

    The L-moments are the unbiased estimates. l4 is undefined for n = 3 and is set to 0.
    """
    n, dataset_count = by_rank.shape
    middle = by_rank[n // 2]
    l2 = np.zeros(dataset_count)
    l3 = np.zeros(dataset_count)
    l4 = np.zeros(dataset_count)
    for i in range(n):
        b1 = i / (n - 1)
        b2 = b1 * (i - 1) / (n - 2)
        b3 = b2 * (i - 2) / max(n - 3, 1)
        w2 = 2 * b1 - 1
        w3 = 6 * b2 - 6 * b1 + 1
        w4 = 20 * b3 - 30 * b2 + 12 * b1 - 1 if n > 3 else 0.0
        for j in range(dataset_count):
            deviation = by_rank[i, j] - middle[j]
            l2[j] += w2 * deviation
            l3[j] += w3 * deviation
            l4[j] += w4 * deviation
    for j in range(dataset_count):
        l3[j] /= l2[j]
        l4[j] /= l2[j]
    return l3, l4
