"""Value validators, and the base class of config sections."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from qqcover import options
from qqcover.catalogue.entry import resolve_name
from qqcover.errors import InputError
from qqcover.options import VALIDATORS
from qqcover.study.config.sweeps import Sweep

MAX_N = 100_000

Rule = Callable[[Any], Any]  # normalizes a value, or raises an InputError


class ConfigKeyError(ValueError):
    """An error in one key of the mapping that is being validated."""

    def __init__(self, key: str, message: object) -> None:
        super().__init__(str(message))
        self.key = key


def normalize_keys(
    raw_value: dict[str, Any], description: str, names: Iterable[str]
) -> dict[str, Any]:
    names = list(names)
    normalized = {}
    for raw_name, value in raw_value.items():
        try:
            name = resolve_name(description, raw_name, names)
        except InputError as error:
            raise ConfigKeyError(raw_name, error) from None
        if name in normalized:
            raise ConfigKeyError(raw_name, f"duplicate key {name!r}.")
        normalized[name] = value
    return normalized


class ConfigSection(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, protected_namespaces=())
    shorthand: ClassVar[str | None] = None  # the key that a bare name stands for

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, raw_value: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(raw_value, str) and cls.shorthand:
            return {cls.shorthand: raw_value}
        if not isinstance(raw_value, dict):
            raise ValueError(f"expected `key: value` pairs, such as {', '.join(keys)}.")
        return normalize_keys(raw_value, "key", keys)


def is_user_function(name: str) -> bool:
    return ":" in name


def is_generator(entry: dict[str, Any]) -> bool:
    """Return whether the `distributions` entry, raw or validated, names a `generator`."""
    distribution = entry.get("law")
    keys = {key.casefold() for key in (distribution if isinstance(distribution, dict) else entry)}
    return "generator" in keys and "family" not in keys


def create_number_rule(
    description: str = "a finite number", predicate: Callable[[Any], bool] = lambda _: True
) -> Rule:
    def validate(value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
            raise InputError(f"must be a finite number, not {repr(value)[:60]}.")
        if not predicate(value):
            raise InputError(f"must be {description}, not {value:g}.")
        return value

    return validate


FINITE = create_number_rule()
POSITIVE = create_number_rule("positive", lambda value: value > 0)
NOT_NEGATIVE = create_number_rule("0 or more", lambda value: value >= 0)


def validate_argument(value: Any) -> Any:
    """Validate an argument of a user function: a string, a bool or a finite number."""
    return value if isinstance(value, str | bool) else FINITE(value)


def create_integer_rule(minimum: int, maximum: int) -> Rule:
    def validate(value: Any) -> int:
        if isinstance(value, str) and "," in value:
            raise InputError(f"write a number as 10000, and a list as [10, 20], not {value!r}.")
        return options.create_integer_validator("it", minimum, maximum)(value)

    return validate


def create_choice_rule(description: str, names: Iterable[str]) -> Rule:
    return lambda raw_name: resolve_name(description, raw_name, names)


def allow_sweep(rule: Rule) -> Rule:
    def validate(value: Any) -> Any:
        if isinstance(value, list) and value:
            return Sweep.from_values([rule(item) for item in value])
        return rule(value)

    return validate


def create_sweep_validator(rule: Rule) -> PlainValidator:
    return PlainValidator(allow_sweep(rule))


def parse_distribution_spec(raw_value: Any) -> Any:
    """Convert a distribution written as a name or as "t(df=3)" to a mapping."""
    if not isinstance(raw_value, str):
        return raw_value
    if is_user_function(raw_value) and not set(raw_value) & set("({"):
        return {"family": raw_value}
    distribution = VALIDATORS["reference"](raw_value)
    return {"family": distribution.family, **dict(distribution.parameters)}


# A sweep stands in for such a value until the plan takes each of its values in turn.
SerializeUnchanged = PlainSerializer(lambda value: value)
Number = Annotated[float, create_sweep_validator(FINITE), SerializeUnchanged]
Positive = Annotated[float, create_sweep_validator(POSITIVE), SerializeUnchanged]
Level = Annotated[float, create_sweep_validator(VALIDATORS["level"]), SerializeUnchanged]
Draws = Annotated[int, create_sweep_validator(VALIDATORS["draws"]), SerializeUnchanged]
Arguments = dict[str, Annotated[Any, create_sweep_validator(validate_argument)]]
Label = Annotated[str, Field(min_length=1, max_length=200)]
DistributionConfig = Annotated[dict[str, Any], BeforeValidator(parse_distribution_spec)]
CoerceToList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
