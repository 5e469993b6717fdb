"""The standard normal quantile function as one branch-free polynomial, which vectorizes.

With w = -log(4 p (1 - p)), the quantile is (2 p - 1) times a smooth function of sqrt(w + SHIFT).
That function is interpolated from SciPy's `ndtri`, which is also the fallback for w >= MAX_W.
"""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import ndtri

from qqcover.numerics.kernel import Array, summing_kernel

MAX_W = 14.0  # corresponds to a quantile of about 5
SHIFT = 2.0  # With this shift and DEGREE, the absolute error is below 1e-11.
DEGREE = 23
DOMAIN = (SHIFT**0.5, (MAX_W + SHIFT) ** 0.5)


def normal_quantile(p: Array) -> Array:
    """Return the standard normal quantile of each probability in `p`."""
    flat = p.ravel()
    with np.errstate(divide="ignore", invalid="ignore"):
        z = 1 - flat
        np.log(np.multiply(z, flat, out=z), out=z)
    if _evaluate_polynomial(flat, z):
        out_of_range = np.isnan(z)
        z[out_of_range] = ndtri(flat[out_of_range])
    return z.reshape(p.shape)


def _compute_quantile_ratio(root: Array) -> Array:
    """Return quantile / (2 p - 1) at `root` = sqrt(w + SHIFT)."""
    w = root**2 - SHIFT
    centered = np.sqrt(-np.expm1(-w))
    return -ndtri(np.exp(-w) / (2 + 2 * centered)) / centered


COEFFICIENTS = (
    Chebyshev.interpolate(_compute_quantile_ratio, DEGREE, DOMAIN).convert(DOMAIN, Polynomial).coef
)


@summing_kernel
def _evaluate_polynomial(p: Array, z: Array) -> int:
    """Replace each log(p (1 - p)) in `z` by the quantile of `p`.

    Values with w >= MAX_W become NaN; return their count.
    """
    out_of_range_count = 0
    for i in range(len(p)):
        w = -np.log(4.0) - z[i]
        x = (2 * np.sqrt(w + SHIFT) - (DOMAIN[0] + DOMAIN[1])) * (1 / (DOMAIN[1] - DOMAIN[0]))
        square = x * x
        total = 0.0
        for j in range((DEGREE + 1) // 4):  # A longer loop would not be unrolled.
            c = DEGREE - 4 * j
            cubic = (COEFFICIENTS[c] * x + COEFFICIENTS[c - 1]) * square + (
                COEFFICIENTS[c - 2] * x + COEFFICIENTS[c - 3]
            )
            total = total * (square * square) + cubic
        z[i] = (2 * p[i] - 1) * total if w < MAX_W else np.nan
        out_of_range_count += not w < MAX_W
    return out_of_range_count
