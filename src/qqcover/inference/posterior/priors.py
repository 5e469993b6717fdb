"""The priors of the Bayesian Student-t regression, and their defaults."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.student_t import student_t
from qqcover.numerics.kernel import Array

# A slope's default prior variance is this multiple of the largest squared least squares slope that
# the response's variance allows, so the prior is nearly flat over the feasible range.
SLOPE_VARIANCE_FACTOR = 1000


@dataclass(frozen=True)
class Priors:
    """Normal priors for the slopes, gamma priors for tau and df - 2, and a flat intercept prior.

    A setting that is None is derived from the scale of the data.
    """

    slope_mean: float = 0.0
    # A scalar for all slopes, or one value per slope.
    slope_variance: float | tuple[float, ...] | None = None
    precision_shape: float = 1.0
    precision_rate: float | None = None
    df_shape: float = 1.0
    df_rate: float = 0.5

    def __post_init__(self) -> None:
        for field in fields(self):
            name = field.name
            value = getattr(self, field.name)
            if name == "slope_variance" and isinstance(value, tuple):
                object.__setattr__(
                    self, name, tuple(_validate_setting(name, element) for element in value)
                )
            elif value is not None or field.default is not None:
                object.__setattr__(self, name, _validate_setting(name, value))

    def resolve_defaults(
        self, design: Design, y: Array, has_flat_prior: NDArray[np.bool_]
    ) -> Priors:
        """Return priors with each None replaced by a default that is equivariant to the units."""
        variance = self.slope_variance
        rate = self.precision_rate
        if isinstance(variance, tuple) and len(variance) != (~has_flat_prior).sum():
            raise InputError(
                f"give one slope_variance, or one for each of {(~has_flat_prior).sum()} slopes."
            )
        centred = y - np.average(y, weights=design.weights) if has_flat_prior.any() else y
        if not (squares := centred**2 @ design.weights) > 0:
            raise InputError("the response is constant, so the model fits it exactly.")
        if variance is None:
            variance = tuple(
                SLOPE_VARIANCE_FACTOR
                * squares
                * design.basis.compute_standard_errors()[0, ~has_flat_prior] ** 2
            )
        if rate is None:  # the prior mean of tau is then 1 / scale^2
            rate = self.precision_shape * _estimate_error_scale(design, y) ** 2
        return replace(self, slope_variance=variance, precision_rate=rate)


def _validate_setting(name: str, value: object) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"the prior's {name} must be a finite number, not {value!r}.")
    if name != "slope_mean" and float(value) <= 0:
        raise InputError(f"the prior's {name} must be above 0, not {value!r}.")
    return float(value)


def _estimate_error_scale(design: Design, y: Array) -> float:
    """Return the normalized median absolute residual of the Student-t fit to `y`."""
    residuals = (y - student_t.fit(Dataset(design, y[None].copy())).mean[0]) * np.sqrt(
        design.weights
    )
    if not (scale := np.median(np.abs(residuals)) / ndtri(0.75)) > 0:
        raise InputError("the model fits all or most of the data exactly, so they have no scale.")
    return float(scale)
