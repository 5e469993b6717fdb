"""The syntax that names a reference distribution and its parameters, such as "t(df=3)"."""

import re
from collections.abc import Mapping
from math import inf
from typing import Any, NamedTuple

from qqcover.catalogue.entry import is_number
from qqcover.errors import InputError

FREE = "free"  # As a parameter's value, requests that it be estimated.


class NamedReference(NamedTuple):
    """A reference distribution, as a `family` name and the `parameters` that were specified."""

    family: str
    parameters: frozendict[str, float | str] = frozendict()


def parse_reference(reference: Any) -> Any:
    """Convert a name, "t(df=3)" or a mapping to a `NamedReference`; pass other objects on."""
    if isinstance(reference, str):
        reference = _parse_distribution_text(reference)
    if not isinstance(reference, Mapping):
        return reference
    raw_values = {str(key).casefold(): value for key, value in reference.items()}
    if "family" not in raw_values:
        raise InputError("the reference needs a `family`.")
    family = str(raw_values.pop("family"))
    parameters = {name: _validate_parameter(name, raw_values[name]) for name in sorted(raw_values)}
    return NamedReference(family, frozendict(parameters))


def _validate_parameter(name: str, value: Any) -> float | str:
    """Return `value` as a float or FREE. Magnitudes from 1e300 become infinite."""
    if isinstance(value, str) and value.casefold() == FREE:
        return FREE
    if not (is_number(value) and value == value):
        raise InputError(f"the reference's {name} must be one number, or free, not {value!r}.")
    if abs(value) < 1e300:
        return float(value)
    return inf if value > 0 else -inf


def _parse_distribution_text(text: str) -> dict[str, Any]:
    """Parse `text`, such as `t`, `t(df=3)` or `{family: t, df: 3}`, to a config's mapping."""
    if not re.search(r"[(){}:=,]", text):
        return {"family": text}
    unquoted = re.sub("[\"']", "", text)
    mapping: dict[str, Any] = {}
    for item in re.findall(r"[^(){},\s]+", re.sub(r"\s*[:=]\s*", "=", unquoted)):
        name, _, value = item.rpartition("=")
        name = name.casefold() or "family"
        if name in mapping:
            raise InputError(f'write the reference as t, or as "t(df=3)", not {text!r}.')
        try:
            mapping[name] = float(value)
        except ValueError:
            mapping[name] = value
    return mapping
