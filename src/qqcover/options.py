"""The options of a check, shared by config keys, the keywords of `check` and command-line flags.

Nothing here loads the numerical libraries, so an invalid option is reported at once.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf
from numbers import Integral
from typing import Any

from qqcover.catalogue.bands import ASPECTS, BANDS, MAX_DRAWS, MAX_LEVEL
from qqcover.catalogue.entry import is_number, resolve_name
from qqcover.catalogue.lines import LINES, POSITIONS
from qqcover.catalogue.models import LINKS, MODELS
from qqcover.catalogue.references import NamedReference, parse_reference
from qqcover.errors import InputError


def create_integer_validator(name: str, minimum: int, maximum: int) -> Callable[[Any], int]:
    """Return a validator of the integer option `name`, which also accepts floats such as 1e6."""

    def validate_integer(value: Any) -> int:
        is_numeric = isinstance(value, Integral | float) and not isinstance(value, bool)
        if not (is_numeric and minimum <= value <= maximum and value % 1 == 0):
            limit = f"{maximum:,}" if maximum < 1e15 else f"{maximum:.0e}"
            raise InputError(
                f"{name} must be a whole number from {minimum} to {limit}, not {value!r}."
            )
        return int(value)

    return validate_integer


def _validate_level(value: Any) -> float:
    if not (is_number(value) and 0 < value <= MAX_LEVEL):
        raise InputError(
            f"level must be above 0 and at most {MAX_LEVEL}, such as 0.95, not {value!r}."
        )
    return float(value)


def _validate_resolution(value: Any) -> float:
    if not (is_number(value) and 0 <= value < inf):
        raise InputError(f"resolution must be a step such as 0.5, or 0 for exact, not {value!r}.")
    return float(value)


def _validate_censoring_limits(value: Any) -> tuple[float | None, float | None] | None:
    """Return (lower, upper) from a pair or from text such as "0,none", or None for no limit."""
    try:
        parts = value.split(",") if isinstance(value, str) else value
        lower, upper = (
            default if str(part).strip().casefold() in ("", "none") else float(part)
            for part, default in zip(parts, (-inf, inf), strict=True)
        )
    except TypeError, ValueError:
        lower = upper = inf
    if not lower < upper:
        raise InputError(
            "censoring_limits must be two numbers, the lower below the upper and either None, "
            f"such as (0, None), not {value!r}."
        )
    limits = None if lower == -inf else lower, None if upper == inf else upper
    return None if limits == (None, None) else limits


def _resolve_family(raw_name: Any) -> str:
    is_normal = str(raw_name).casefold() == "normal"
    return resolve_name("family", "gaussian" if is_normal else raw_name, MODELS)


def _resolve_aspects(raw_names: Any) -> tuple[str, ...]:
    """Return the aspects in `raw_names`, a sequence or a delimited string, in catalogue order."""
    if isinstance(raw_names, str) or not isinstance(raw_names, Iterable):
        raw_names = [name for name in re.split(r"[,+\s]+", str(raw_names)) if name]
    requested = {resolve_name("aspect", name, ASPECTS) for name in raw_names}
    if not requested:
        raise InputError(f"give one or more aspects: {', '.join(ASPECTS)}.")
    return tuple(name for name in ASPECTS if name in requested)


def create_formula_validator(name: str) -> Callable[[Any], str]:
    """Return a validator of the option `name`, which is a one-sided formula."""

    def validate_formula(value: Any) -> str:
        if not (isinstance(value, str) and value.lstrip().startswith("~")):
            raise InputError(
                f"{name} must be a one-sided formula, such as '~ x + group', not {value!r:.300}."
            )
        return value.strip()

    return validate_formula


PARAMETER_FORMULAS = "dispersion", "zero_inflation"
# For each option, a function that returns the canonical form of a value or raises InputError.
VALIDATORS: dict[str, Callable[[Any], Any]] = {
    "reference": parse_reference,
    "family": _resolve_family,
    "link": lambda raw_name: resolve_name("link", raw_name, LINKS),
    "line": lambda raw_name: resolve_name("line", raw_name, LINES),
    "band": lambda raw_name: resolve_name("band", raw_name, BANDS),
    "positions": lambda raw_name: resolve_name("positions", raw_name, POSITIONS),
    "level": _validate_level,
    "draws": create_integer_validator("draws", 2, MAX_DRAWS),
    "seed": create_integer_validator("seed", 0, 2**128),
    "aspects": _resolve_aspects,
    "resolution": _validate_resolution,
    "correlation": lambda raw_name: resolve_name("correlation", raw_name, ["ar1"]),
    "censoring_limits": _validate_censoring_limits,
    **{name: create_formula_validator(name) for name in PARAMETER_FORMULAS},
}


@dataclass(frozen=True)
class Options:
    """The options that `qqcover.check` documents. None selects the default for the model."""

    reference: NamedReference | Any = "normal"  # Any other object is left to `as_reference`.
    family: str = "gaussian"
    link: str | None = None
    residual: str | None = None
    line: str | None = None
    band: str = "calibrated"
    level: float = 0.95
    draws: int | None = None
    seed: int = 1
    positions: str = "r"
    half_normal: bool = False
    aspects: tuple[str, ...] | None = None
    resolution: float | None = None
    censoring_limits: tuple[float | None, float | None] | None = None
    dispersion: str | None = None
    zero_inflation: str | None = None
    correlation: str | None = None

    @property
    def parameter_formulas(self) -> dict[str, str]:
        """The formula of each parameter other than the mean that has one."""
        return {name: text for name in PARAMETER_FORMULAS if (text := getattr(self, name))}

    def __post_init__(self) -> None:
        for name, validate in VALIDATORS.items():
            value = getattr(self, name)
            if value is not None or getattr(Options, name) is not None:
                object.__setattr__(self, name, validate(value))
        if self.draws and not BANDS[self.band].simulated:
            raise InputError(f"the {self.band} band simulates nothing, so it takes no draws.")
        if not BANDS[self.band].joint and self.aspects not in (None, ("shape",)):
            raise InputError(f"the {self.band} band judges the shape alone; use `calibrated`.")
