"""The reference distribution of a Q-Q plot: a continuous family and its fixed parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import stats

from qqcover.catalogue.distributions import UNIT_INTERVAL_FAMILIES
from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.references import FREE, NamedReference, parse_reference
from qqcover.distributions.families import (
    Distribution,
    DistributionFamily,
    RandomVariable,
    get_family,
    get_stable_family,
    is_discrete,
)
from qqcover.errors import InputError

COMPARISON_PROBABILITIES = np.array([0.001, 0.02, 0.1, 0.3, 0.5, 0.8, 0.95, 0.999])
# Maps (nested family, general family) to a function from the former's shapes to the latter's.
NESTED_SHAPES: dict[tuple[str, str], Callable[..., dict[str, float]]] = {
    ("normal", "t"): lambda: {"df": 1e12},
    ("normal", "skewnorm"): lambda: {"a": 0},
    ("normal", "gennorm"): lambda: {"beta": 2},
    ("normal", "pearson3"): lambda: {"skew": 0},
    ("normal", "powernorm"): lambda: {"c": 1},
    ("expon", "gamma"): lambda: {"a": 1},
    ("expon", "weibull_min"): lambda: {"c": 1},
    ("expon", "genpareto"): lambda: {"c": 0},
    ("expon", "chi2"): lambda: {"df": 2},
    ("chi2", "gamma"): lambda df: {"a": df / 2},
    ("gamma", "chi2"): lambda a: {"df": 2 * a},
    ("erlang", "gamma"): lambda a: {"a": a},
    ("cauchy", "t"): lambda: {"df": 1},
    ("laplace", "gennorm"): lambda: {"beta": 1},
    ("rayleigh", "weibull_min"): lambda: {"c": 2},
    ("gumbel_r", "genextreme"): lambda: {"c": 0},
    ("uniform", "beta"): lambda: {"a": 1, "b": 1},
}


class LogDistribution(NamedTuple):
    """The `family` of log(x - loc), with location log(scale) and scale shape ** `power`."""

    family: str
    power: int


LOG_DISTRIBUTIONS = {
    "lognorm": LogDistribution("normal", 1),
    "weibull_min": LogDistribution("gumbel_l", -1),
    "invweibull": LogDistribution("gumbel_r", -1),
    "fisk": LogDistribution("logistic", -1),
    "loglaplace": LogDistribution("laplace", -1),
    "pareto": LogDistribution("expon", -1),
}


@dataclass(frozen=True)
class Reference:
    """A family with fixed parameters; a `location` or `scale` of None is estimated."""

    family: DistributionFamily
    shapes: tuple[tuple[str, float], ...] = ()  # The fixed shape parameters.
    location: float | None = None
    scale: float | None = None
    # Whether `loc` or `scale` was specified together with a family's name.
    has_explicit_location_or_scale: bool = field(default=False, compare=False)

    @property
    def is_normal(self) -> bool:
        return self.family.name == "normal"

    @property
    def known(self) -> tuple[float, float] | None:
        """The location and scale, if both are fixed."""
        return None if self.location is None or self.scale is None else (self.location, self.scale)

    @property
    def estimated(self) -> tuple[str, ...]:
        """The shapes that are estimated from each dataset."""
        return tuple(name for name in self.family.required if name not in dict(self.shapes))

    @property
    def free(self) -> tuple[str, ...]:
        """The names of all estimated parameters, including loc and scale."""
        values = {"loc": self.location, "scale": self.scale}
        return *self.estimated, *(name for name, value in values.items() if value is None)

    @cached_property
    def log_distribution(self) -> LogDistribution | None:
        """The distribution of the logarithms, if it turns the estimated shape into a scale."""
        is_builtin = self.family.name in LOG_DISTRIBUTIONS and self.family == get_family(
            self.family.name
        )
        is_applicable = is_builtin and self.estimated and self.location is not None
        return LOG_DISTRIBUTIONS[self.family.name] if is_applicable else None

    @cached_property
    def may_be_bounded(self) -> bool:
        """Whether the support is bounded at the fixed shapes, for some estimated shapes."""
        candidate_shapes = product((-2.0, -0.5, 0.5, 2.0), repeat=len(self.estimated))
        free = dict(zip(self.estimated, np.array(list(candidate_shapes)).T, strict=True))
        with np.errstate(all="ignore"):
            limits = self.family.freeze(**dict(self.shapes), **free).support()
        return any(np.isfinite(end).any() for end in limits)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The limits of the support that do not depend on estimates, in the data's units."""
        if self.location is None:
            return -np.inf, np.inf
        if self.estimated:
            lower, upper = (getattr(self.family.freeze, end, np.nan) for end in "ab")
        else:
            lower, upper = self.create_distribution().support()
        if self.scale is None:  # An estimated scale preserves only the sign of each limit.
            lower = 0 if lower >= 0 else -np.inf
            upper = 0 if upper <= 0 else np.inf
        limits = self.location + (self.scale or 1) * np.array([lower, upper], float)
        return float(np.fmax(limits[0], -np.inf)), float(np.fmin(limits[1], np.inf))

    def create_distribution(self, **estimates: float) -> Distribution:
        """Return the standard distribution with the fixed shapes and the shape `estimates`."""
        return self.family.create_distribution({**dict(self.shapes), **estimates})

    def free_location_and_scale(self) -> Reference:
        """Return this reference with the location and scale estimated, as for a model's errors."""
        return replace(self, location=None, scale=None, has_explicit_location_or_scale=False)

    def admits(self, name: str, parameters: Mapping[str, float]) -> bool:
        """Return whether the family `name` with these `parameters` satisfies the reference."""
        other = get_family(name)
        if is_discrete(distribution := other.create_distribution(dict(parameters))):
            return False
        shapes: Mapping[str, float] = {key: parameters[key] for key in other.required}
        if self.estimated and other.name != self.family.name:
            if not (map_shapes := NESTED_SHAPES.get((other.name, self.family.name))):
                return False
            shapes = map_shapes(**shapes)
        x = distribution.ppf(COMPARISON_PROBABILITIES)
        z = self.create_distribution(**{key: shapes[key] for key in self.estimated}).ppf(
            COMPARISON_PROBABILITIES
        )
        scale = self.scale or (x[-1] - x[0]) / (z[-1] - z[0])
        location = x[3] - scale * z[3] if self.location is None else self.location
        return bool(np.allclose((x - location) / scale, z, rtol=1e-6, atol=1e-6))

    def describe(self, estimates: Mapping[str, float]) -> str:
        """Format the family's name, its shapes with their `estimates`, and other fixed values."""
        values = dict(self.shapes) | {k: v for k, v in estimates.items() if k in self.estimated}
        if self.family.optional:
            implied = _get_default_location_scale(self.family)
            fixed = zip(("loc", "scale"), (self.location, self.scale), implied, strict=True)
            values |= {key: value for key, value, default in fixed if value not in (None, default)}
        formatted = ", ".join(f"{name} = {value:.4g}" for name, value in values.items())
        return self.family.name + (f" ({formatted})" if formatted else "")


NORMAL_REFERENCE = Reference(get_family("normal"))


def as_reference(raw_value: Any) -> Reference:
    """Convert `raw_value`, a name, a config mapping or a SciPy distribution, to a reference.

    A frozen distribution fixes every parameter; one that is not frozen stands for its name.
    """
    if isinstance(raw_value := parse_reference(raw_value), NamedReference):
        return _create_reference(get_family(raw_value.family), dict(raw_value.parameters))
    if hasattr(raw_value, "icdf"):
        return (
            _from_class(raw_value)
            if isinstance(raw_value, type)
            else _from_random_variable(raw_value)
        )
    generator = getattr(raw_value, "dist", raw_value)
    if not hasattr(generator, "shapes"):
        raise InputError(
            f"the reference must be a name or a SciPy distribution, not {raw_value!r}."
        )
    family = _get_family(generator)
    if generator is raw_value:
        return _create_reference(family, {})
    values = dict(zip(family.required + family.optional, raw_value.args, strict=False))
    return _create_fixed_reference(family, values | raw_value.kwds)


def _get_family(generator: Any) -> DistributionFamily:
    # Freezing copies the generator, so a built-in one is identified by its class.
    builtin: Any = getattr(stats, generator.name, None)
    if type(generator) is not type(builtin) or (generator.a, generator.b) != (builtin.a, builtin.b):
        return DistributionFamily.from_scipy(generator)
    if builtin is stats.levy_stable:
        return get_stable_family(generator.parameterization)
    return get_family(generator.name)


def _from_class(variable_class: type) -> Reference:
    """Return the location-scale family that a SciPy random variable class stands for."""
    if variable_class not in (stats.Normal, stats.Logistic):
        raise InputError(
            f"the reference {variable_class.__name__} is a class. Pass an instance with its "
            "parameters, or the name of a family, such as 'gamma', to have them estimated."
        )
    return _create_reference(get_family(variable_class.__name__.lower()), {})


def _from_random_variable(variable: Any) -> Reference:
    median = variable.median()  # A mixture has many lines.
    name = " ".join(str(variable).split())
    if np.ndim(median) or not np.isfinite(median):
        raise InputError(
            f"the reference must be one distribution with valid parameters, not {name}."
        )
    if is_discrete(variable):
        raise _create_discrete_error(name)
    if isinstance(variable, stats.Normal):
        return _create_fixed_reference(
            get_family("normal"), {"loc": variable.mu, "scale": variable.sigma}
        )
    distribution = RandomVariable(variable)
    return Reference(DistributionFamily(name, lambda: distribution, (), ()), (), 0.0, 1.0)


def _create_fixed_reference(family: DistributionFamily, parameters: dict[str, Any]) -> Reference:
    return replace(
        _create_reference(family, {"loc": 0, "scale": 1} | parameters),
        has_explicit_location_or_scale=False,
    )


def _create_reference(family: DistributionFamily, raw_parameters: dict[str, Any]) -> Reference:
    if "scale" not in family.optional or is_discrete(family.freeze):
        raise _create_discrete_error(family.name)
    names = family.required + family.optional
    values = {
        resolve_name(f"{family.name} parameter", k, names): _parse_parameter(k, v)
        for k, v in raw_parameters.items()
    }
    is_explicit = values.get("loc") is not None or values.get("scale") is not None
    location, scale = map(
        values.pop, ("loc", "scale"), _get_default_location_scale(family), strict=False
    )
    if scale is not None and not 0 < scale < np.inf:
        raise InputError(f"the reference's scale must be positive and finite, not {scale:g}.")
    if location is not None and np.isinf(location):
        raise InputError("the reference's loc must be finite.")
    is_s1 = getattr(family.freeze, "parameterization", None) == "S1"
    beta = values.get("beta")
    if is_s1 and values.get("alpha") == 1 and beta and location is not None and scale:
        location += 2 / np.pi * beta * scale * np.log(scale)  # Here `scale` shifts too.
    shapes = tuple(sorted((name, value) for name, value in values.items() if value is not None))
    reference = Reference(family, shapes, location, scale, is_explicit)
    if not reference.estimated:
        reference.create_distribution()  # Raises InputError for invalid shapes.
    return reference


def _get_default_location_scale(
    family: DistributionFamily,
) -> tuple[float | None, float | None]:
    """Return the location and scale that the name of `family` fixes, or None for each."""
    return (
        0.0 if family.starts_at_zero else None,
        1.0 if family.name in UNIT_INTERVAL_FAMILIES else None,
    )


def _parse_parameter(name: str, value: Any) -> float | None:
    if isinstance(value, str) and value == FREE:
        return None
    number = np.asarray(value)[()]  # a 0-d array is one number too
    if not isinstance(number, Real) or number != number:
        raise InputError(f"the reference's {name} must be one number, not {value!r}.")
    return float(number)


def _create_discrete_error(name: str) -> InputError:
    return InputError(
        f"{name} is discrete, and a reference must be continuous. "
        "Check counts with a model of the poisson, negative_binomial or binomial family."
    )
