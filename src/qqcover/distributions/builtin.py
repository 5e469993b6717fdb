"""The distributions that are defined here, with the interface of a frozen SciPy distribution.

The normal and t distributions use scipy.special directly, as scipy.stats is slow to import.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
lazy from scipy import stats

from qqcover.numerics.kernel import Array


@dataclass(frozen=True, kw_only=True)
class _SymmetricDistribution:
    loc: float = 0.0
    scale: float = 1.0

    def ppf(self, p: Array) -> Array:
        return self.loc + self.scale * self._ppf(p)  # type: ignore[attr-defined]

    def isf(self, p: Array) -> Array:
        return self.loc - self.scale * self._ppf(p)  # type: ignore[attr-defined]

    def cdf(self, x: Array) -> Array:
        return self._cdf((x - self.loc) / self.scale)  # type: ignore[attr-defined]

    def pdf(self, x: Array) -> Array:
        return self._pdf((x - self.loc) / self.scale) / self.scale  # type: ignore[attr-defined]

    def logpdf(self, x: Array) -> Array:
        standard_values = (x - self.loc) / self.scale
        return self._logpdf(standard_values) - np.log(self.scale)  # type: ignore[attr-defined]

    def mean(self) -> float:
        return self.loc

    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf


@dataclass(frozen=True)
class NormalDistribution(_SymmetricDistribution):
    _ppf = staticmethod(special.ndtri)
    _cdf = staticmethod(special.ndtr)

    def _pdf(self, z: Array) -> Array:
        return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    def _logpdf(self, z: Array) -> Array:
        return (z * z + np.log(2 * np.pi)) / -2

    def std(self) -> float:
        return self.scale


@dataclass(frozen=True)
class StudentTDistribution(_SymmetricDistribution):
    df: Any  # a float, or an array that broadcasts with the argument

    def _ppf(self, p: Array) -> Array:
        return special.stdtrit(self.df, p)

    def _cdf(self, z: Array) -> Array:
        return special.stdtr(self.df, z)

    def _pdf(self, z: Array) -> Array:
        normalizer = special.poch(self.df / 2, 0.5) / np.sqrt(self.df * np.pi)
        return normalizer * np.exp(-(self.df + 1) / 2 * np.log1p(z * z / self.df))

    def _logpdf(self, z: Array) -> Array:
        log_normalizer = -special.betaln(self.df / 2, 0.5) - np.log(self.df) / 2
        return log_normalizer - (self.df + 1) / 2 * np.log1p(z * z / self.df)

    @np.errstate(divide="ignore")
    def std(self) -> float:
        return self.scale * np.sqrt(self.df / np.maximum(self.df - 2, 0))


class HalfNormal:
    """The distribution of the absolute value of a standard normal variable."""

    def ppf(self, p: Array) -> Array:
        return np.sqrt(2) * special.erfinv(p)

    def isf(self, p: Array) -> Array:
        return np.sqrt(2) * special.erfcinv(p)

    def cdf(self, x: Array) -> Array:
        return special.erf(np.maximum(x, 0) / np.sqrt(2))

    def pdf(self, x: Array) -> Array:
        return 2 * NormalDistribution().pdf(x)

    def mean(self) -> float:
        return np.sqrt(2 / np.pi)

    def std(self) -> float:
        return np.sqrt(1 - 2 / np.pi)

    def support(self) -> tuple[float, float]:
        return 0.0, np.inf


def create_negative_binomial(mu: float, theta: float) -> Any:
    """Return the frozen distribution of counts with mean `mu` and variance mu + mu^2 / `theta`."""
    return stats.nbinom(theta, theta / (theta + mu))
