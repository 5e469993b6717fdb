"""Sample a config's distributions, and compute their means, variances and medians."""

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, partial

import numpy as np

from qqcover.distributions import families
from qqcover.distributions.sampling import create_mixture_sampler, create_sampler
from qqcover.errors import InputError
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng
from qqcover.numerics.uniform import draw_uniform
from qqcover.study.config.specs import (
    ColumnSpec,
    DistributionSpec,
    MixtureSpec,
    NamedDistributionSpec,
    UserDistributionSpec,
)

Terms = Mapping[str, Array]  # each (datasets, n)


def freeze_distribution(distribution: NamedDistributionSpec) -> families.Distribution:
    return families.get_family(distribution.family).create_distribution(
        dict(distribution.parameters)
    )


@lru_cache(maxsize=16)
def _get_sorted_values(column: ColumnSpec) -> Array:
    return np.sort(column.values)


def iterate_components(
    distribution: DistributionSpec,
) -> Iterator[tuple[float, NamedDistributionSpec | ColumnSpec | UserDistributionSpec]]:
    """Yield (weight, component) for each non-mixture component that has positive weight."""
    if not isinstance(distribution, MixtureSpec):
        yield 1.0, distribution
        return
    for component_weight, component in zip(
        distribution.weights, distribution.components, strict=True
    ):
        yield from (
            (component_weight * weight, leaf)
            for weight, leaf in iterate_components(component)
            if component_weight
        )


def validate_parameters(distribution: DistributionSpec) -> None:
    """Refuse parameters that SciPy does not allow."""
    for component in distribution.components if isinstance(distribution, MixtureSpec) else ():
        validate_parameters(component)
    if isinstance(distribution, NamedDistributionSpec) and families.is_discrete(
        freeze_distribution(distribution)
    ):
        create_sampler(freeze_distribution(distribution), exchangeable=True)(
            create_rng(), (1, 3)
        )  # NumPy has limits on counts


def draw_values(
    distribution: DistributionSpec,
    rng: np.random.Generator,
    size: tuple[int, int],
    terms: Terms | None = None,
) -> Array:
    """Return a new array of shape `size`. A user function may take the design's `terms`."""
    if isinstance(distribution, NamedDistributionSpec):
        return create_sampler(freeze_distribution(distribution))(rng, size)
    if isinstance(distribution, MixtureSpec):
        parts = [
            partial(draw_values, component, terms=terms) for component in distribution.components
        ]
        return create_mixture_sampler(parts, distribution.weights)(rng, size)
    if isinstance(distribution, ColumnSpec):
        column = _get_sorted_values(distribution)
        u = draw_uniform(rng, size)
        u.ravel("K")[:] = column.take((u.ravel("K") * len(column)).astype(np.int64))
        return u
    name = distribution.call.function.name
    arguments = dict(distribution.call.arguments)
    if distribution.takes_terms:
        arguments["terms"] = dict(terms or {})
    values = distribution.call.function.load()(rng, size, **arguments)
    if not hasattr(values, "__array__") or np.asarray(values).dtype.kind not in "biuf":
        kind = getattr(values, "dtype", type(values).__name__)
        raise InputError(f"{name} must return an array of real numbers, not {kind}.")
    if np.shape(values) != size:
        raise InputError(f"{name} returned the shape {np.shape(values)} for the size {size}.")
    return np.ma.array(values, dtype=float, copy=True).filled(np.nan)


class Population:
    """The moments and quantiles of a built-in distribution. An undefined moment is NaN."""

    def __init__(self, distribution: DistributionSpec) -> None:
        self.weights, parts = zip(*iterate_components(distribution), strict=True)
        self.parts = [
            _EmpiricalDistribution(_get_sorted_values(part))
            if isinstance(part, ColumnSpec)
            else freeze_distribution(part)
            for part in parts
        ]

    @cached_property
    def mean(self) -> float:
        return _replace_infinite(np.dot(self.weights, self._means))

    @cached_property
    def variance(self) -> float:
        within = np.square([part.std() for part in self.parts])
        return _replace_infinite(np.dot(self.weights, within + (self._means - self.mean) ** 2))

    @cached_property
    def median(self) -> float:
        """The median, or the midpoint of the interval of medians if it is not unique."""
        if len(self.parts) == 1 and not families.is_discrete(self.parts[0]):
            return float(self.parts[0].ppf(0.5))
        return (self.quantile(0.5 - 1e-12) + self.quantile(0.5 + 1e-12)) / 2

    @cached_property
    def is_symmetric(self) -> bool:
        sums = np.array([self.quantile(p) + self.quantile(1 - p) for p in (0.013, 0.11, 0.31)])
        upper_range = self.quantile(0.987) - self.median
        return bool((np.abs(sums - 2 * self.median) <= 1e-6 * upper_range).all())

    def quantile(self, p: float) -> float:
        """Return the smallest value whose cdf is at least `p`, by bisection."""
        component_quantiles = [float(part.ppf(p)) for part in self.parts]
        low = min(component_quantiles)
        high = max(component_quantiles)
        if low == high or self._cdf(low) >= p:
            return low
        for _ in range(64):
            middle = (low + high) / 2
            low, high = (low, middle) if self._cdf(middle) >= p else (middle, high)
        return high

    def _cdf(self, x: float) -> float:
        return np.dot(self.weights, [part.cdf(x) for part in self.parts])

    @cached_property
    def _means(self) -> Array:
        # A t with one degree of freedom or fewer has a centre, but no mean.
        return np.array([p.mean() if getattr(p, "df", 2) > 1 else np.nan for p in self.parts])


class _EmpiricalDistribution:
    pmf = None  # which marks a law as discrete

    def __init__(self, ordered: Array) -> None:
        self.ordered = ordered
        self.mean = ordered.mean
        self.std = ordered.std

    def cdf(self, x: float) -> float:
        return np.searchsorted(self.ordered, x, side="right") / len(self.ordered)

    def ppf(self, p: float) -> float:
        return self.ordered[int(np.ceil(p * len(self.ordered))) - 1]


def _replace_infinite(value: float) -> float:
    return float(value) if np.isfinite(value) else np.nan
