"""The config schema. This module does not import the numerical libraries."""

# ruff: noqa: RUF012  (pydantic copies a default for each config)

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from qqcover.catalogue.bands import BANDS
from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.lines import LINE_MEASURES
from qqcover.catalogue.methods import CHECK, TESTS
from qqcover.catalogue.models import DIRECTIONS
from qqcover.errors import InputError
from qqcover.options import VALIDATORS
from qqcover.study.config.design_schema import DesignConfig
from qqcover.study.config.document import ConfigError, Document
from qqcover.study.config.sections import (
    MAX_N,
    Arguments,
    CoerceToList,
    ConfigKeyError,
    ConfigSection,
    DistributionConfig,
    Draws,
    Label,
    Level,
    Number,
    Positive,
    SerializeUnchanged,
    create_choice_rule,
    create_integer_rule,
    create_sweep_validator,
    is_generator,
    is_user_function,
    parse_distribution_spec,
    validate_argument,
)
from qqcover.study.config.solve_schema import SolveConfig
from qqcover.study.config.sweeps import Sweep, expand_sweeps

MAX_REPLICATES = 10**10
MAX_MEASURES = 100
RESPONSE = "response"  # as a model's family, that of each distribution
MIN_BUILT_IN_N = 3
OPTIONAL_TABLES = ["replicates"]


def _validate_band_method(raw_name: str) -> str:
    return (
        raw_name
        if is_user_function(raw_name)
        else resolve_name("method", raw_name, [*BANDS, CHECK, *TESTS])
    )


def _validate_function_name(raw_name: str) -> str:
    if not is_user_function(raw_name):
        raise InputError(f"name a function of your own as file.py:function, not {raw_name!r}.")
    return raw_name


def _validate_family(raw_name: Any) -> str:
    try:
        return resolve_name("family", raw_name, [*DIRECTIONS, RESPONSE])
    except InputError:
        return VALIDATORS["family"](raw_name)


def _validate_reference(raw_value: Any) -> Any:
    if not isinstance(raw_value := parse_distribution_spec(raw_value), dict):
        raise InputError(f'give a name, or a distribution such as "t(df=3)", not {raw_value!r}.')
    distribution = {
        k.casefold(): Sweep.from_values(v) if v and isinstance(v, list) else v
        for k, v in raw_value.items()
    }
    for _, item in expand_sweeps(distribution):
        VALIDATORS["reference"](item)
    return distribution


def _validate_directory_name(name: Any) -> Any:
    if not isinstance(name, str | int | float):
        return name
    name = str(name)
    if (
        name.strip(". ") == ""
        or set(name) & set("/\\")
        or not name.isprintable()
        or len(name.encode()) > 255
    ):
        raise ValueError(f"{name!r} cannot name a directory.")
    return name


def _create_option_validator(name: str) -> PlainValidator:
    return PlainValidator(VALIDATORS[name])


Count = Annotated[int, BeforeValidator(create_integer_rule(1, MAX_N))]
UserFunctionName = Annotated[str, AfterValidator(_validate_function_name)]
Target = Annotated[str | float, create_sweep_validator(validate_argument), SerializeUnchanged]
BandOutcome = Annotated[str, BeforeValidator(create_choice_rule("verdict", ["pass", "fail"]))]
MODEL_OPTION_KEYS = "censoring_limits", "dispersion", "zero_inflation", "correlation"


class FormulaSection(ConfigSection):
    """The keys that fit a band, method or model through a formula, as in `check`."""

    formula: str | None = None
    weights: str | None = None
    offset: str | None = None
    trials: str | int | None = None
    event: str | None = None
    censoring_limits: Annotated[Any, _create_option_validator("censoring_limits")] = None
    dispersion: Annotated[str, _create_option_validator("dispersion")] | None = None
    zero_inflation: Annotated[str, _create_option_validator("zero_inflation")] | None = None
    correlation: Annotated[str, _create_option_validator("correlation")] | None = None
    time: str | None = None
    cluster: str | None = None
    coordinates: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None

    @model_validator(mode="after")
    def _require_formula(self) -> Self:
        if (keys := [*self.model_options, *self.row_columns]) and self.formula is None:
            raise ConfigKeyError(keys[0], "needs a `formula`.")
        return self

    @property
    def model_options(self) -> dict[str, Any]:
        """The specified keys that are fields of `Options`."""
        return {key: value for key in MODEL_OPTION_KEYS if (value := getattr(self, key))}

    @property
    def row_columns(self) -> dict[str, Any]:
        """The specified keys that give a value for every row."""
        keys = [x for x in FormulaSection.model_fields if x not in ("formula", *MODEL_OPTION_KEYS)]
        values = {key: getattr(self, key) for key in keys}
        values["coordinates"] = self.coordinates and tuple(self.coordinates)  # A spec is hashed.
        return {key: value for key, value in values.items() if value is not None}


class BandConfig(FormulaSection):
    shorthand = "method"

    method: Annotated[str, AfterValidator(_validate_band_method)] | None = None
    statistic: UserFunctionName | None = None
    test: UserFunctionName | None = None
    line: Annotated[str, _create_option_validator("line")] | None = None
    positions: Annotated[str, _create_option_validator("positions")] = "r"
    draws: Draws | None = None
    level: Level | None = None
    model: str | None = None
    family: Annotated[str, _create_option_validator("family")] | None = None
    link: Annotated[str, _create_option_validator("link")] | None = None
    residual: str | None = None
    aspects: Annotated[Any, _create_option_validator("aspects")] | None = None
    resolution: (
        Annotated[float, create_sweep_validator(VALIDATORS["resolution"]), SerializeUnchanged]
        | None
    ) = None
    per_group: bool | None = None
    batched: bool | None = None
    options: Arguments = {}

    @model_validator(mode="after")
    def _validate_keys_for_method(self) -> Self:
        if sum(map(bool, (self.method, self.statistic, self.test))) != 1:
            raise ValueError("give one of `method`, `statistic` and `test`.")
        is_test = self.method in TESTS or not self.method
        for key, allowed, message in (
            ("options", is_user_function(self.name), "only a function of your own takes options."),
            ("batched", not self.method, "only a `statistic` or `test` takes `batched`."),
            ("line", not is_test, "a test takes no line."),
            ("draws", self.statistic or not is_test, "a test takes no draws."),
            ("aspects", self.method == CHECK, "only `method: check` takes aspects."),
            ("resolution", self.method == CHECK, "only `method: check` allows for rounding."),
            ("model", not self.per_group, "`per_group` judges each group's own values."),
            ("residual", not self.per_group, "`per_group` judges each group's own values."),
        ):
            if getattr(self, key) not in (None, {}) and not allowed:
                raise ConfigKeyError(key, message)
        return self

    @property
    def name(self) -> str:
        return self.method or self.statistic or self.test or ""


class MethodConfig(FormulaSection):
    shorthand = "method"

    method: str | None = None
    by: str | None = None
    passed: str | None = Field(None, alias="pass")
    failed: str | None = Field(None, alias="fail")
    given: dict[str, BandOutcome] | None = None
    target: Target | None = None
    level: Level | None = None
    draws: Draws | None = None
    batched: bool | None = None
    options: Arguments = {}
    # The model of an interval method:
    family: Annotated[str, _create_option_validator("family")] | None = None
    link: Annotated[str, _create_option_validator("link")] | None = None
    random: bool | None = None

    @model_validator(mode="after")
    def _validate_form(self) -> Self:
        if sum(map(bool, (self.by, self.passed, self.failed))) != (0 if self.method else 3):
            raise ValueError("give either `method`, or all of `by`, `pass` and `fail`.")
        return self


class ModelConfig(FormulaSection):
    shorthand = "family"

    family: Annotated[str, PlainValidator(_validate_family)] = "gaussian"
    link: Annotated[str, _create_option_validator("link")] | None = None
    ratio: Positive | None = None
    random: bool | None = None  # false leaves out the design's random effects
    estimates: bool | None = None  # false fits it for the bands alone
    method: str | None = None  # of its confidence intervals
    draws: Draws | None = None  # of a bootstrap `method`


class Thresholds(ConfigSection):
    counts: Annotated[list[Count], CoerceToList, Field(max_length=1000)] = []
    shares: Annotated[
        list[Annotated[float, Field(gt=0, le=1)]], CoerceToList, Field(max_length=100)
    ] = []

    @model_validator(mode="after")
    def _require_threshold(self) -> Self:
        if not self.counts + self.shares:
            raise ValueError("give at least one of counts and shares.")
        return self

    def compute_counts(self, n: int) -> list[int]:
        # The inner rounding keeps a half, such as 0.35 * 90, from being lost to binary fractions.
        shares = (max(1, round(round(share * n, 9))) for share in self.shares)
        return sorted({*self.counts, *shares})


class Config(ConfigSection):
    name: Annotated[Label, BeforeValidator(_validate_directory_name)] = "study"
    seed: Annotated[int, _create_option_validator("seed")] = 1
    replicates: Annotated[int, BeforeValidator(create_integer_rule(1, MAX_REPLICATES))] | None = (
        None
    )
    target_mcse: Annotated[float, Field(gt=0, lt=0.5)] | None = None
    level: Level = 0.95
    n: Annotated[
        list[Annotated[int, BeforeValidator(create_integer_rule(1, MAX_N))]],
        CoerceToList,
        AfterValidator(lambda sizes: list(dict.fromkeys(sizes))),
    ] = []
    reference: Annotated[dict[str, Any], PlainValidator(_validate_reference)] = {"family": "normal"}
    distributions: Annotated[dict[Label, DistributionConfig], Field(min_length=1)]
    bands: Annotated[dict[Label, BandConfig], Field(max_length=MAX_MEASURES)] | None = None
    thresholds: Thresholds = Thresholds(counts=[1], shares=[0.1, 0.2, 0.4])
    measures: Annotated[
        list[Annotated[str, BeforeValidator(create_choice_rule("measure", LINE_MEASURES))]],
        CoerceToList,
    ] = []
    design: DesignConfig | None = None
    coefficients: dict[str, Number] = {}
    models: Annotated[dict[Label, ModelConfig], Field(max_length=MAX_MEASURES)] = {}
    methods: Annotated[dict[Label, MethodConfig], Field(max_length=MAX_MEASURES)] = {}
    target: Target | None = None
    solve: SolveConfig | None = None
    keep: Annotated[
        list[Annotated[str, BeforeValidator(create_choice_rule("table", OPTIONAL_TABLES))]],
        CoerceToList,
    ] = []

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if not self.n and not (self.design and self.design.sets_row_count):
            raise ConfigKeyError("n", "is missing. Give the sample sizes, such as n: [10, 20, 40].")
        if self.has_built_in_data and min(self.n, default=MIN_BUILT_IN_N) < MIN_BUILT_IN_N:
            raise ConfigKeyError(
                "n",
                f"it must be an integer from {MIN_BUILT_IN_N} to {MAX_N:,}, not {min(self.n)}. "
                "Only a `generator` takes a smaller n.",
            )
        if self.measures and self.is_regression:
            raise ConfigKeyError("measures", "lines are measured on plain samples, not on models.")
        if shared := self.models.keys() & self.methods.keys():
            raise ConfigKeyError("methods", f"{min(shared)!r} is the label of a model too.")
        return self

    @property
    def is_regression(self) -> bool:
        return self.has_built_in_data and bool(self.design or self.models or self.coefficients)

    @property
    def has_built_in_data(self) -> bool:
        """Whether any distribution is not a user's generator."""
        return not all(map(is_generator, self.distributions.values()))


def parse_config(document: Document, **overrides: Any) -> Config:
    """Return the validated config of `document`. `overrides` replace its values, unless None."""
    data = document.data
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if isinstance(data, dict):
        if document.path and "name" not in map(str.casefold, data):
            data = {"name": document.path.stem, **data}
        data = {key: value for key, value in data.items() if key.casefold() not in overrides}
        data |= overrides
    try:
        return Config.model_validate(data)
    except ValidationError as errors:
        error = errors.errors()[0]
    key_path = [key for key in error["loc"] if key != "[key]"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, ConfigKeyError):
        key_path.append(cause.key)
    if error["type"] == "missing":
        message = "is missing."
    elif cause:
        message = str(cause)
    else:
        message = f"{error['msg'].removeprefix('Input ')}, not {repr(error['input'])[:60]}."
    where = (
        key_path[0]
        if key_path and key_path[0] in overrides
        else document.format_location(*key_path)
    )
    raise ConfigError(f"{where}: {message}")
