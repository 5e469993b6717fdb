"""The schema of a config's `solve`. This module does not import the numerical libraries."""

from typing import Annotated, Any

from pydantic import PlainValidator

from qqcover.errors import InputError
from qqcover.study.config.sections import FINITE, POSITIVE, ConfigSection, Label, SerializeUnchanged


def _validate_bounds(raw_value: Any) -> list[float]:
    if not (isinstance(raw_value, list) and len(raw_value) == 2):
        raise InputError("give the lower and the upper bound, such as [20, 2000].")
    lower, upper = map(FINITE, raw_value)
    if not lower < upper:
        raise InputError(f"the lower bound, {lower:g}, must be less than the upper, {upper:g}.")
    return [lower, upper]


class SolveConfig(ConfigSection):
    """The equation `measure` = `value`, to be solved for `parameter` within `bounds`."""

    parameter: Label
    measure: Label
    value: Annotated[float, PlainValidator(FINITE), SerializeUnchanged]
    bounds: Annotated[list[float], PlainValidator(_validate_bounds), SerializeUnchanged]
    step: Annotated[float, PlainValidator(POSITIVE), SerializeUnchanged] | None = None
    model: Label | None = None  # None solves for every model, method or band
    term: Label | None = None  # None solves for every term
