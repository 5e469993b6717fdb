"""Families of distributions by name, with the interface of a frozen SciPy distribution."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
lazy from scipy import stats

from qqcover.catalogue.distributions import FAMILIES, normalize_family_name
from qqcover.catalogue.entry import resolve_name
from qqcover.distributions.builtin import HalfNormal, NormalDistribution
from qqcover.distributions.solved_quantiles import vectorize_quantiles
from qqcover.errors import InputError

Distribution = Any  # SciPy publishes no type for frozen distributions


class RandomVariable:
    """An adapter from a SciPy random variable to the interface of a frozen distribution."""

    def __init__(self, variable: Any) -> None:
        self.ppf = variable.icdf
        self.isf = variable.iccdf
        self.cdf = variable.cdf
        self.pdf = variable.pdf
        self.logpdf = variable.logpdf
        self.mean = variable.mean
        self.std = variable.standard_deviation
        self.support = variable.support


NORMAL = NormalDistribution()
HALF_NORMAL = HalfNormal()


def is_discrete(distribution: Distribution) -> bool:
    """Return whether `distribution`, a SciPy distribution of either interface, is discrete."""
    if hasattr(distribution, "icdf"):  # Its `pmf` always exists, and can recurse infinitely.
        return any(base.__name__ == "DiscreteDistribution" for base in type(distribution).__mro__)
    return hasattr(getattr(distribution, "dist", distribution), "pmf")


@dataclass(frozen=True)
class DistributionFamily:
    """A named family of distributions, with its `required` and `optional` parameter names."""

    name: str
    freeze: Any  # takes the parameters as keywords, and returns a frozen distribution
    required: tuple[str, ...]
    optional: tuple[str, ...]

    @classmethod
    def from_scipy(cls, generator: Any) -> DistributionFamily:
        shapes = tuple((generator.shapes or "").replace(",", " ").split())
        optional = ("loc",) if is_discrete(generator) else ("loc", "scale")
        return cls(generator.name, vectorize_quantiles(generator), shapes, optional)

    @property
    def starts_at_zero(self) -> bool:
        """Whether the support starts at 0 for all values of the shape parameters."""
        return getattr(self.freeze, "a", None) == 0

    def create_distribution(self, parameters: dict[str, Any]) -> Distribution:
        return _freeze_distribution(self, tuple(sorted(parameters.items())))


@lru_cache(maxsize=256)
def _freeze_distribution(
    family: DistributionFamily, parameters: tuple[tuple[str, Any], ...]
) -> Distribution:
    if family.name in FAMILIES:
        FAMILIES[family.name].validate(dict(parameters))
    with np.errstate(all="ignore"):
        distribution = family.freeze(**dict(parameters))
        # An infinite shape is valid in truncnorm, but SciPy also accepts invalid ones.
        has_infinite_parameter = any(np.isinf(value) for _, value in parameters)
        if np.isnan(distribution.support()).any() or (
            has_infinite_parameter and not _has_quartiles(distribution)
        ):
            description = ", ".join(f"{name} = {value:g}" for name, value in parameters)
            raise InputError(f"{family.name} is not defined for {description}.")
    return distribution


def _has_quartiles(distribution: Distribution) -> bool:
    try:
        lower, upper = distribution.ppf(np.array([0.25, 0.75]))
    except ArithmeticError, RuntimeError, ValueError:
        return False
    return bool(-np.inf < lower < upper < np.inf)


@cache
def get_stable_family(parameterization: str) -> DistributionFamily:
    """Return `levy_stable` in `parameterization`, whatever SciPy's global setting is or becomes."""
    generator = type(stats.levy_stable)(name="levy_stable")
    generator.parameterization = parameterization
    return DistributionFamily.from_scipy(generator)


@lru_cache(maxsize=256)
def get_family(raw_name: str) -> DistributionFamily:
    """Return the family called `raw_name` in the catalogue or in scipy.stats."""
    name = normalize_family_name(raw_name)
    if name not in FAMILIES:
        generator_types = stats.rv_continuous, stats.rv_discrete
        generators = {
            key: value for key, value in vars(stats).items() if isinstance(value, generator_types)
        }
        name = resolve_name("family", name, [*FAMILIES, *generators])
        if name == "poisson_binom":
            raise InputError("poisson_binom takes a list, which is a sweep here. Use a function.")
        if name == "levy_stable":
            return get_stable_family("S1")
        if name not in FAMILIES:
            return DistributionFamily.from_scipy(generators[name])
    entry = FAMILIES[name]
    return DistributionFamily(name, entry.load(), entry.required, entry.optional)
