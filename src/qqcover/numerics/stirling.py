"""The remainder of Stirling's formula, which avoids cancellation between log-gamma terms.

delta(x) = log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2
"""

import math

import numpy as np

from qqcover.numerics.kernel import Array, kernel

MIN_SERIES_ARGUMENT = 10  # from here the series is accurate to 1e-13


@kernel
def compute_stirling_series(x: float) -> tuple[float, float, float]:
    """Return delta(x) and its first two derivatives, for `x` >= MIN_SERIES_ARGUMENT."""
    r = 1 / x
    s = r * r
    return (
        r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188))))),
        -s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132))))),
        r * s * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66))))),
    )


@kernel
def compute_stirling_difference(x: float) -> tuple[float, float, float]:
    """Return delta(x) - delta(x + 1) and its first two derivatives with respect to `x`."""
    log = math.log1p(1 / x)
    r = 1 / (x * (x + 1))
    return (x + 0.5) * log - 1, log - (x + 0.5) * r, r * r / 2


def gamma_remainder(x: Array) -> Array:
    """Return log Gamma(x) - x log x + x and its first two derivatives, for `x` > 0.

    The result has shape (3, *x.shape).
    """
    flat = x.ravel()
    terms, (relative_shift, product) = _compute_shifted_terms(flat)
    terms[1] += np.log1p(relative_shift, out=relative_shift)
    terms[0] += np.multiply(flat, relative_shift, out=relative_shift)
    terms[0] -= np.log(product, out=product)
    return terms.reshape(3, *x.shape)


@kernel
def _compute_shifted_terms(values: Array) -> tuple[Array, Array]:
    """Shift small `values` into the series' range by the recurrence Gamma(x + 1) = x Gamma(x).

    Return the non-logarithmic terms, with shape (3, len(values)), and the arguments of the
    logarithms, with shape (2, len(values)). Calling log here would prevent vectorization.
    """
    terms = np.empty((3, len(values)))
    arguments = np.empty((2, len(values)))
    for i in range(len(values)):
        x = values[i]
        is_small = x < MIN_SERIES_ARGUMENT
        shift = float(MIN_SERIES_ARGUMENT) if is_small else 0.0
        # The rising factorial x (x + 1) (x + 2) ... and its derivatives.
        product = 1.0
        first_derivative = 0.0
        second_derivative = 0.0
        for j in range(MIN_SERIES_ARGUMENT):
            second_derivative = second_derivative * (x + j) + 2 * first_derivative
            first_derivative = first_derivative * (x + j) + product
            product *= x + j
        inverse_x = 1 / x
        inverse_shifted = 1 / (x + shift)
        inverse_product = 1 / product
        reciprocal_sum = first_derivative * inverse_product
        series_terms = compute_stirling_series(x + shift)
        second_order_term = (
            reciprocal_sum * reciprocal_sum
            - second_derivative * inverse_product
            - shift * inverse_x * inverse_shifted
        )
        terms[0, i] = series_terms[0] - shift + math.log(2 * math.pi) / 2
        terms[1, i] = series_terms[1] - inverse_shifted / 2 - (reciprocal_sum if is_small else 0.0)
        terms[2, i] = (
            series_terms[2]
            + inverse_shifted * inverse_shifted / 2
            + (second_order_term if is_small else 0.0)
        )
        arguments[0, i] = shift * inverse_x
        arguments[1, i] = np.sqrt(x + shift) * (
            product * inverse_shifted**MIN_SERIES_ARGUMENT if is_small else 1.0
        )
    return terms, arguments
