"""Typed descriptions of a study's work, which can be hashed and sent to a worker."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from hashlib import blake2b
from typing import Any, dataclass_transform

from qqcover.catalogue.bands import BANDS
from qqcover.catalogue.models import INTERCEPT
from qqcover.options import Options
from qqcover.study.config.user_code import UserFunction
from qqcover.study.generate.blocks import floor_power_of_two, get_max_block_size

# In a block of a linear model's datasets: enough that a call to a user's function costs little.
LINEAR_BLOCK_VALUES = 1 << 18
# A generator's n need not be the size of its datasets, so their number has a limit of its own.
MAX_GENERATOR_BLOCK_SIZE = 1 << 15
UNBATCHED_BLOCK_SIZE = 1 << 12

Parameters = tuple[tuple[str, Any], ...]
Product = tuple[tuple[str, int], ...]  # terms and their powers: x^2 z is (("x", 2), ("z", 1))


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def spec[Class](cls: type[Class]) -> type[Class]:
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@spec
class Spec:
    """An immutable description of work. Its `key` hashes every field once, however long."""

    @cached_property
    def key(self) -> str:
        values = [type(self).__name__, *(getattr(self, f.name) for f in fields(self))]
        return blake2b(repr(values).encode(), digest_size=12).hexdigest()

    @cached_property
    def calls(self) -> tuple[UserCall, ...]:
        """The distinct user function calls in this spec and in its nested specs."""
        return tuple(dict.fromkeys(_find_calls(tuple(getattr(self, f.name) for f in fields(self)))))

    @cached_property
    def functions(self) -> tuple[UserFunction, ...]:
        return tuple(dict.fromkeys(call.function for call in self.calls))

    @property
    def is_slow(self) -> bool:
        """Whether it refits models, or takes its datasets one at a time."""
        return any(not call.batched for call in self.calls)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.key}>"

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, Spec) and self.key == other.key
        return same and self.functions == other.functions  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.key)


@spec
class UserCall(Spec):
    function: UserFunction
    arguments: Parameters = ()
    batched: bool = True


def _find_calls(value: Any) -> Iterator[UserCall]:
    if isinstance(value, Spec):
        yield from (value,) if isinstance(value, UserCall) else value.calls
    elif isinstance(value, tuple):
        for part in value:
            yield from _find_calls(part)


# What generates the data


@spec
class NamedDistributionSpec(Spec):
    family: str
    parameters: Parameters = ()


@spec
class MixtureSpec(Spec):
    components: tuple[DistributionSpec, ...]
    weights: tuple[float, ...]


@spec
class ColumnSpec(Spec):
    """A column of observed values. As a distribution, it is sampled with replacement."""

    values: list[float]


@spec
class JointColumnSpec(ColumnSpec):
    """A column that is resampled by the same row indices as the other columns of its `table`."""

    table: str


@spec
class UserDistributionSpec(Spec):
    call: UserCall
    takes_terms: bool


@spec
class GeneratorSpec(UserDistributionSpec):
    """A user function that returns whole datasets of any type, with their truths."""

    takes_terms: bool = False


DistributionSpec = NamedDistributionSpec | MixtureSpec | ColumnSpec | UserDistributionSpec


@spec
class ResponseSpec(Spec):
    """A response that is drawn by the model of `family`."""

    family: str
    parameters: Parameters = ()
    trials: int = 1
    zero_inflation: float = 0


@spec
class GroupingSpec(Spec):
    """A factor whose groups have random effects."""

    name: str
    codes: list[int]  # the group index of each row, from 0
    slopes: tuple[str, ...]
    covariates: tuple[str, ...] = ()  # those that are drawn once for each group


@spec
class RandomEffectsSpec(Spec):
    distribution: DistributionSpec  # standardized before use
    sd: float = 1
    slope_sd: float = 1
    correlation: float = 0


@spec
class DesignSpec(Spec):
    seed: int
    n: int
    covariates: tuple[tuple[str, DistributionSpec], ...] = ()
    unobserved: tuple[tuple[str, DistributionSpec], ...] = ()
    fixed: bool = False
    group_sizes: tuple[int, ...] = ()  # none for a single group
    columns: tuple[tuple[str, ColumnSpec], ...] = ()  # from a file
    factors: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each one's name, and its 0/1 terms
    random: tuple[GroupingSpec, ...] = ()
    levels: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each factor's labels, reference first
    assigned_terms: tuple[str, ...] = ()  # those that code a factor, so `x_error` skips them
    interactions: tuple[tuple[str, ...], ...] = ()  # the terms that each one multiplies

    @cached_property
    def terms(self) -> tuple[str, ...]:
        groups = (f"group_{g}" for g in range(2, len(self.group_sizes) + 1))
        interactions = map(":".join, self.interactions)
        return INTERCEPT, *dict(self.covariates), *groups, *dict(self.columns), *interactions

    @property
    def is_shared(self) -> bool:
        return self.fixed or not self.covariates


@spec
class DependenceSpec(Spec):
    """The correlation of a regression's errors. Each field is 0 if that kind is absent."""

    autocorrelation: float = 0  # of an AR(1) process, at lag 1
    period: float = 0  # of a sine wave that is added
    amplitude: float = 0
    spatial_range: float = 0  # the distance at which the correlation is 1 / e


@spec
class SourceSpec(Spec):
    """One cell's datasets. A plain sample has no design."""

    identity: str  # what the seeds hash
    n: int
    distribution: DistributionSpec | ResponseSpec
    resolution: float = 0
    design: DesignSpec | None = None
    coefficients: tuple[float, ...] = ()
    link: str | None = None
    omitted: tuple[tuple[Product, float], ...] = ()
    spread: tuple[tuple[Product, float], ...] = ()
    x_error: float = 0
    random_effects: tuple[RandomEffectsSpec, ...] = ()  # for each of the design's groupings
    dependence: DependenceSpec | None = None

    @property
    def block_size(self) -> int:
        size = get_max_block_size(self.n, self.design is not None)
        design = self.design
        if isinstance(self.distribution, GeneratorSpec):
            is_batched = self.distribution.call.batched
            return min(size, MAX_GENERATOR_BLOCK_SIZE) if is_batched else UNBATCHED_BLOCK_SIZE
        if not design or design.random or isinstance(self.distribution, ResponseSpec):
            return size
        columns = 1 if design.is_shared and not self.x_error else len(design.terms)
        return max(size, floor_power_of_two(LINEAR_BLOCK_VALUES / (self.n * columns)))


# What is measured on them


@spec
class FormulaSpec(Spec):
    """A model formula, with the arguments of `check` that select columns, such as `weights`."""

    text: str
    family: str
    row_columns: Parameters = ()
    parameter_formulas: Parameters = ()  # as in `Options`


@spec
class RejectionSpec(Spec):
    """A procedure that accepts or rejects each dataset."""

    options: Options
    n: int
    design: DesignSpec | None
    random: bool  # whether the model has the design's random effects
    study_level: float  # at which powers are compared
    formula: FormulaSpec | None = field(default=None, kw_only=True)

    @property
    def is_simulated(self) -> bool:
        return False

    @property
    def is_slow(self) -> bool:
        is_refitted = self.is_simulated and self.design is not None
        return super().is_slow or is_refitted or self.formula is not None

    @property
    def has_counts(self) -> bool:
        """Whether it counts points outside. If not, a rejection counts as one."""
        return False


@spec
class BandSpec(RejectionSpec):
    user_call: UserCall | None = None

    @property
    def is_simulated(self) -> bool:
        return bool(self.options.draws) if self.user_call else BANDS[self.options.band].simulated

    @property
    def has_counts(self) -> bool:
        return True


@spec
class TestSpec(RejectionSpec):
    test: str | UserCall  # a user's gives p-values


@spec
class StatisticSpec(RejectionSpec):
    statistic: UserCall

    @property
    def is_simulated(self) -> bool:
        return True


@spec
class CheckSpec(RejectionSpec):
    @property
    def is_slow(self) -> bool:
        return True

    @property
    def is_simulated(self) -> bool:
        return True


@spec
class PerGroupSpec(RejectionSpec):
    """A procedure that rejects a dataset if it rejects any of its `groups`."""

    groups: tuple[RejectionSpec, ...]

    @property
    def is_simulated(self) -> bool:
        return self.groups[0].is_simulated

    @property
    def has_counts(self) -> bool:
        return self.groups[0].has_counts

    @property
    def is_slow(self) -> bool:
        return self.groups[0].is_slow


@spec
class LineSpec(Spec):
    measure: str
    options: Options
    n: int


@spec
class AnalysisSpec(Spec):
    """A procedure that returns estimates, confidence intervals or p-values."""

    level: float
    # Each is a term, a statistic of a plain sample, a true value, or None for no estimand.
    # It is empty if the estimands are whichever the analysis finds in a generator's data.
    targets: tuple[str | float | None, ...]


@spec
class ModelSpec(AnalysisSpec):
    options: Options
    random: bool
    formula: FormulaSpec | None = None
    # A key of INTERVAL_METHODS. None is "recommended" if rows are dependent, and otherwise "usual".
    method: str | None = None
    arguments: Parameters = ()  # of `method`

    @property
    def is_slow(self) -> bool:
        return True


@spec
class DirectionSpec(AnalysisSpec):
    line: str
    arguments: Parameters


@spec
class MethodSpec(AnalysisSpec):
    method: str | UserCall
    arguments: Parameters  # of a built-in one
    infers_target: bool = False  # True for a user method whose `target` the config omits
    formula: FormulaSpec | None = None

    @property
    def is_slow(self) -> bool:
        return super().is_slow or self.formula is not None


@spec
class ChoiceSpec(AnalysisSpec):
    """The verdict chooses the analysis. Where it has none to choose, the dataset is left out."""

    by: RejectionSpec
    passed: AnalysisSpec | None
    failed: AnalysisSpec | None

    @property
    def branches(self) -> list[AnalysisSpec]:
        return [branch for branch in (self.passed, self.failed) if branch]

    @property
    def is_slow(self) -> bool:
        return any(part.is_slow for part in (self.by, *self.branches))
