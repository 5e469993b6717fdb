"""Locate the parameter of `solve` in a config, and plan the config's cells at its values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from qqcover.errors import InputError, format_truncated_list
from qqcover.study.config.design_schema import DesignConfig
from qqcover.study.config.distributions import RANDOM_EFFECT_RULES
from qqcover.study.config.document import Document, KeyPath
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.plan import Cell, Plan, make_plan
from qqcover.study.config.schema import parse_config
from qqcover.study.config.sections import MAX_N
from qqcover.study.config.sweeps import (
    expand_sweeps,
    find_sweeps,
    list_column_names,
    replace_value,
)

MAX_SHARE_DENOMINATOR = 20  # Finer `group_shares` do not constrain n.
CONSTANT_KEYS = "solve", "seed", "replicates", "target_mcse", "thresholds"


@dataclass(frozen=True, eq=False)
class DesignVariant:
    """A config at one combination of its design's sweeps, and the step of its parameter."""

    data: dict[str, Any]
    step: float | None
    lower: float
    upper: float


def has_solve(document: Document) -> bool:
    """Return whether the config `document` has a `solve` section."""
    data = document.data
    return isinstance(data, dict) and data.get(_match_key(data, "solve")) is not None


class ParameterPlanner:
    """A planner of the config `document` at any value of the parameter of its `solve`.

    `bounds_plan` has the cells at both bounds, and the config that is saved with the results.
    """

    def __init__(self, document: Document, inputs: Inputs, **overrides: Any) -> None:
        self.document = document
        self.inputs = inputs
        self.overrides = overrides
        config = parse_config(document, **overrides, n=MAX_N)  # `n` may be absent.
        assert config.solve
        self.solve = config.solve
        self.design = config.design or DesignConfig()
        self.is_sample_size = self.solve.parameter.casefold() == "n"
        with document.annotate_errors("solve", "parameter"):
            self.key_paths = self._locate_parameter()
        self.variants = list(self._create_variants())
        plans = [self.make_plan(v.data, [v.lower, v.upper]) for v in self.variants]
        saved_config = plans[0].config
        for key_path, sweep in find_sweeps(self.design, ("design",)) if self.is_sample_size else ():
            saved_config = replace_value(saved_config, key_path, sweep)
        cells = [cell for plan in plans for cell in plan.cells]
        self.bounds_plan = replace(plans[0], config=saved_config, cells=cells)

    def make_plan(self, data: dict[str, Any], values: Sequence[float]) -> Plan:
        """Return the plan of the config `data`, with the parameter swept over `values`."""
        for key_path in self.key_paths:
            data = _set_value(data, key_path, list(values))
        return make_plan(replace(self.document, data=data), self.inputs, **self.overrides)

    def get_column(self, cell: Cell) -> str | None:
        """Return the parameter's name in `cell`, or None if its distribution does not take it."""
        if self.is_sample_size:
            return "n"
        names = {
            name
            for key_path in self.key_paths
            if _get_distribution(key_path) in (None, cell.distribution)
            for name in _list_names(key_path)
        }
        return next((name for name in cell.swept if name.casefold() in names), None)

    def _locate_parameter(self) -> list[KeyPath]:
        """Return the parameter's key paths: one for the study, or one for each distribution."""
        name = self.solve.parameter
        if self.is_sample_size:
            if self.design.sets_row_count:
                raise InputError("`design.file` sets n. To vary it, add `resample: true`.")
            return [("n",)]
        if name.casefold() == "level":
            return [("level",)]
        data = self.document.data
        numbers = [p for p in _find_numbers(data, ()) if p[0].casefold() not in CONSTANT_KEYS]
        matches = [path for path in numbers if name.casefold() in _list_names(path)]
        if study_path := _select_unique([p for p in matches if not _get_distribution(p)]):
            return [study_path]
        key_paths = []
        for label, entry in data[section := _match_key(data, "distributions")].items():
            explicit_path = _select_unique([p for p in matches if _get_distribution(p) == label])
            implicit_paths = (
                key_path
                for key_path in self._list_implicit_paths(label)
                if name.casefold() in _list_names(key_path)
                and self._accepts(data | {section: {label: entry}}, key_path)
            )
            if key_path := explicit_path or next(implicit_paths, None):
                key_paths.append(key_path)
        if key_paths:
            return key_paths
        if self._accepts(data, ("coefficients", name)):
            return [("coefficients", name)]
        plan = make_plan(self.document, self.inputs, **self.overrides)  # It raises other errors.
        design = getattr(plan.cells[0].source, "design", None)
        names = ["n", *(_list_names(p)[0] for p in numbers), *(design.terms if design else ())]
        names = list(dict.fromkeys(names))
        raise InputError(
            f"the config has no number named {name!r}. Give it any value where it belongs, or "
            f"name one of: {format_truncated_list(names[:20], len(names))}."
        )

    def _list_implicit_paths(self, label: str) -> Iterator[KeyPath]:
        """Yield the key paths at which the distribution `label` may take an omitted parameter."""
        yield "distributions", label, self.solve.parameter
        for grouping in self.design.random or ():
            for key in RANDOM_EFFECT_RULES:
                yield "distributions", label, "random_effects", grouping, key

    def _accepts(self, data: dict[str, Any], key_path: KeyPath) -> bool:
        """Return whether the config `data` is valid with either bound at `key_path`."""
        for bound in self.solve.bounds:
            document = replace(self.document, data=_set_value(data, key_path, [bound]))
            try:
                make_plan(document, self.inputs, **self.overrides)
            except InputError:
                continue
            return True
        return False

    def _create_variants(self) -> Iterator[DesignVariant]:
        """Yield one variant, or one for each swept design if n is the parameter."""
        data = self.document.data
        if not self.is_sample_size:
            yield self._create_variant(data, self.solve.step)
            return
        if (step := self.solve.step) and step % 1:
            with self.document.annotate_errors("solve", "step"):
                raise InputError(f"n needs an integer step, not {step:g}.")
        for selected_values, design in expand_sweeps(self.design):
            for key_path, value in selected_values.items():
                data = _set_value(data, ("design", *key_path), [value])
            yield self._create_variant(data, int(step or compute_row_step(design)))

    def _create_variant(self, data: dict[str, Any], step: float | None) -> DesignVariant:
        lower, upper = self.solve.bounds
        if step:
            lower = math.ceil(round(lower / step, 9)) * step
            upper = math.floor(round(upper / step, 9)) * step
            if not lower < upper:
                with self.document.annotate_errors("solve", "bounds"):
                    raise InputError(f"they must hold at least two multiples of {step:g}.")
        return DesignVariant(data, step, normalize_number(lower), normalize_number(upper))


def normalize_number(value: float) -> float:
    """Return `value` without binary rounding error, and as an int if it is an integer."""
    value = float(f"{value:.14g}")
    return int(value) if value.is_integer() else value


def compute_row_step(design: DesignConfig) -> int:
    """Return the number whose multiples, as n, divide evenly among the groups of `design`."""
    treatment_step = design.groups
    if shares := design.group_shares:
        fractions = (Fraction(share / sum(shares)).limit_denominator(10**6) for share in shares)
        treatment_step = math.lcm(*(fraction.denominator for fraction in fractions))
        treatment_step = treatment_step if treatment_step <= MAX_SHARE_DENOMINATOR else 1
    level_counts = {name.casefold(): len(levels) for name, levels in (design.factors or {}).items()}

    def count_conditions(names: list[str] | None) -> int:
        return math.prod(level_counts.get(name.casefold(), 1) for name in names or ())

    entries = (design.random or {}).values()
    crossed_count = math.prod(entry.groups or 1 for entry in entries if entry.crossed)
    steps = [treatment_step * math.prod(level_counts.values())]
    for entry in entries:
        if entry.rows:
            group_step = count_conditions(entry.between) * (1 if entry.crossed else treatment_step)
            steps.append(entry.rows * group_step)
        elif entry.groups:
            row_step = treatment_step if entry.crossed else crossed_count
            steps.append(entry.groups * row_step * count_conditions(entry.within))
    return math.lcm(*steps)


def _find_numbers(tree: Any, key_path: KeyPath) -> Iterator[Any]:
    """Yield the key path of each number, or list of numbers, in the raw config `tree`."""
    items = tree if isinstance(tree, list) and tree else [tree]
    if all(isinstance(item, int | float) and not isinstance(item, bool) for item in items):
        yield key_path
    elif isinstance(tree, dict | list):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _find_numbers(item, (*key_path, key))


def _list_names(key_path: KeyPath) -> list[str]:
    """Return the casefolded names of the number at `key_path`: its columns and its dotted path."""
    folded = tuple(key.casefold() if isinstance(key, str) else key for key in key_path)
    return [*list_column_names(folded), ".".join(map(str, folded))]


def _get_distribution(key_path: KeyPath) -> str | int | None:
    """Return the label of the distribution that holds `key_path`, or None."""
    return key_path[1] if str(key_path[0]).casefold() == "distributions" else None


def _select_unique(key_paths: list[KeyPath]) -> KeyPath | None:
    """Return the only one of `key_paths`, or None if there is none."""
    if len(key_paths) > 1:
        names = " or ".join(_list_names(key_path)[-1] for key_path in key_paths)
        raise InputError(f"several numbers have this name. Write {names}.")
    return next(iter(key_paths), None)


def _match_key(mapping: dict[str, Any], key: str) -> str:
    """Return the key of `mapping` that equals `key`, exactly or else in another letter case."""
    matches = (name for name in mapping if name.casefold() == key.casefold())
    return key if key in mapping else next(matches, key)


def _set_value(tree: Any, key_path: KeyPath, value: Any) -> Any:
    """Return a copy of the raw config `tree` with `value` at `key_path`, which may be new."""
    if not key_path:
        return value
    copy = {"family": tree} if isinstance(tree, str) else (tree or {}).copy()
    key = key_path[0]
    if isinstance(key, str):
        copy.setdefault(key := _match_key(copy, key), None)
    copy[key] = _set_value(copy[key], key_path[1:], value)
    return copy
