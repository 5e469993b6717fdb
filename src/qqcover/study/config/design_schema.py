"""The schema of a config's `design`. This module does not import the numerical libraries."""

# ruff: noqa: RUF012  (pydantic copies a default for each config)

from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator

from qqcover.errors import InputError
from qqcover.study.config.sections import (
    FINITE,
    MAX_N,
    POSITIVE,
    CoerceToList,
    ConfigKeyError,
    ConfigSection,
    DistributionConfig,
    Label,
    SerializeUnchanged,
    create_integer_rule,
    create_number_rule,
    create_sweep_validator,
)
from qqcover.study.config.sweeps import Sweep

MAX_TERMS = 100


def _validate_group_shares(raw_value: Any) -> list[Any]:
    """Validate `group_shares`: one list of positive weights, or a sweep of such lists."""
    if not (isinstance(raw_value, list) and 0 < len(raw_value) <= MAX_TERMS):
        raise InputError("give one share for each group, such as [1, 2].")
    if all(isinstance(item, list) for item in raw_value):
        return Sweep.from_values(
            [[POSITIVE(share) for share in _validate_group_shares(item)] for item in raw_value]
        )
    return [POSITIVE(share) for share in raw_value]


def _validate_levels(raw_value: Any) -> list[Any]:
    """Return a factor's levels, all labels or all numbers. A count k gives the labels 1 to k."""
    if isinstance(raw_value, int | float):
        level_count = create_integer_rule(2, MAX_TERMS)(raw_value)
        return [str(level) for level in range(1, level_count + 1)]
    if not (isinstance(raw_value, list) and 2 <= len(raw_value) <= MAX_TERMS):
        raise InputError(
            f"give the number of levels, or a list of 2 to {MAX_TERMS} labels or numbers, such as "
            "[control, treated] or [-0.5, 0.5]."
        )
    if any(isinstance(level, str) for level in raw_value):
        levels = [level if isinstance(level, str) else f"{FINITE(level):g}" for level in raw_value]
    else:
        levels = list(map(FINITE, raw_value))
    if len(set(levels)) < len(levels):
        raise InputError(f"the levels must be distinct, not {raw_value}.")
    return levels


Counts = Annotated[int, create_sweep_validator(create_integer_rule(1, MAX_N)), SerializeUnchanged]
Names = Annotated[list[Label], CoerceToList, Field(max_length=MAX_TERMS)]
Levels = Annotated[list[Any], PlainValidator(_validate_levels), SerializeUnchanged]
CovariateConfigs = Annotated[dict[Label, DistributionConfig], Field(max_length=MAX_TERMS)]


class GroupingConfig(ConfigSection):
    """An entry of `design.random`: a factor whose groups have random effects."""

    groups: Counts | None = None
    rows: Counts | None = None  # The mean number of rows in a group.
    slopes: Annotated[list[str], CoerceToList] = []
    imbalance: Annotated[
        float,
        create_sweep_validator(create_number_rule("1 or more", lambda ratio: ratio >= 1)),
        SerializeUnchanged,
    ] = 1
    crossed: bool = False
    between: Names | None = None  # The factors and covariates that are constant in each group.
    within: Names | None = None  # The factors whose combinations each group has equally often.

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if self.groups and self.rows:
            raise ValueError("give either the number of `groups`, or the `rows` in each.")
        return self


class DesignConfig(ConfigSection):
    """A config's `design`."""

    covariates: CovariateConfigs = {}
    unobserved: CovariateConfigs | None = None
    fixed: bool = False
    groups: Annotated[
        int, create_sweep_validator(create_integer_rule(1, MAX_TERMS)), SerializeUnchanged
    ] = 1
    group_shares: (
        Annotated[list[float], PlainValidator(_validate_group_shares), SerializeUnchanged] | None
    ) = None
    factors: Annotated[dict[Label, Levels], Field(max_length=10)] | None = None
    interactions: Names | None = None
    random: Annotated[dict[Label, GroupingConfig], Field(max_length=10)] | None = None
    file: str | None = None
    columns: Names | None = None
    resample: bool | None = None

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        is_generated = self.covariates or self.factors or self.groups != 1 or self.group_shares
        if self.sets_row_count and is_generated:
            raise ConfigKeyError(
                "file",
                "a design comes from a file, or from covariates and groups. To combine them, "
                "add `resample: true`.",
            )
        for key in "columns", "resample":
            if getattr(self, key) and not self.file:
                raise ConfigKeyError(key, f"`{key}` needs a `file`.")
        return self

    @property
    def sets_row_count(self) -> bool:
        """Whether the rows of `file` are the design's rows, so that they set n."""
        return bool(self.file) and not self.resample
