"""Assign the levels of `design.factors` to rows, and expand `design.interactions` to terms."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations, groupby, product

from qqcover.catalogue.entry import resolve_name
from qqcover.errors import InputError
from qqcover.study.config.design_schema import MAX_TERMS, DesignConfig, GroupingConfig

type Codes = Mapping[str, Sequence[int]]  # The level index of each row, by factor name.
type VariableTerms = Mapping[str, tuple[str, ...]]  # The terms that code each variable.


def assign_levels(
    config: DesignConfig, n: int, treatment_codes: Codes, grouping_codes: Codes
) -> dict[str, list[int]]:
    """Return the level index of each of `n` rows, for each entry of `config.factors`.

    The unit of a factor is the group of the grouping that names it in `between`, or else the row.
    Units take the combinations of their factors' levels in turn, within each stratum of the
    treatment groups, the factors of coarser units and the groupings. The names in `between` and
    `within` must already be resolved.
    """
    levels = config.factors or {}
    entries = config.random or {}
    groupings = sorted(entries, key=lambda name: max(grouping_codes[name]))
    within = {name for entry in entries.values() for name in entry.within or ()}
    nested = [grouping_codes[name] for name in groupings if not entries[name].crossed]
    crossed = [grouping_codes[name] for name in groupings if entries[name].crossed]
    codes: dict[str, list[int]] = {}
    for grouping in (*groupings, None):
        candidates = (entries[grouping].between or ()) if grouping else levels.keys() - codes.keys()
        names = sorted((name for name in levels if name in candidates), key=within.__contains__)
        if not names:
            continue
        units = grouping_codes[grouping] if grouping else range(n)
        outer, inner = (
            [stratum for stratum in strata if stratum is not units and is_nested(units, stratum)]
            for strata in ([*treatment_codes.values(), *codes.values(), *nested], crossed)
        )
        turns = _assign_turns(units, outer + inner, counterbalance=bool(inner))
        period = math.prod(len(levels[name]) for name in names)
        for name in names:
            period //= len(levels[name])
            codes[name] = [turns[unit] // period % len(levels[name]) for unit in units]
    return {name: codes[name] for name in levels}


def _assign_turns(
    units: Sequence[int], strata: list[Sequence[int]], counterbalance: bool
) -> dict[int, int]:
    """Number the `units` consecutively, in the order of their `strata`.

    With `counterbalance`, the last stratum is crossed with the others. Each block of the others
    then starts one turn later than the previous block, as the rows of a Latin square do.
    """
    keys = sorted(set(zip(*strata, units, strict=True)))
    blocks = groupby(keys, key=lambda key: key[:-2] if counterbalance else ())
    return {
        key[-1]: turn
        for block_index, (_, block) in enumerate(blocks)
        for turn, key in enumerate(block, start=block_index)
    }


def is_nested(units: Sequence[int], values: Sequence[float]) -> bool:
    """Return whether the `values` of the rows are constant within each of their `units`."""
    return len(set(zip(units, values, strict=True))) == len(set(units))


def validate_combinations(codes: Codes, level_counts: Mapping[str, int]) -> None:
    """Raise InputError unless some row has each combination of the factors in `codes`."""
    expected_count = math.prod(level_counts[name] for name in codes)
    actual_count = len(set(zip(*codes.values(), strict=True)))
    if actual_count < expected_count:
        raise InputError(
            f"only {actual_count} of the {expected_count} combinations of {' and '.join(codes)} "
            "occur. Increase n, or the number of groups that a factor lies `between`."
        )


def validate_between_and_within(
    name: str, entry: GroupingConfig, units: Sequence[int], values: Mapping[str, Sequence[float]]
) -> None:
    """Raise InputError unless the groups `units` of `name` satisfy `between` and `within`.

    `values` holds the value or level index of each row, for the variables that are not drawn.
    """
    for variable in entry.between or ():
        if variable in values and not is_nested(units, values[variable]):
            raise InputError(f"{variable} is in `between`, but varies within a group of {name}.")
    if not entry.within:
        return
    columns = [values[variable] for variable in entry.within]
    combination_count = math.prod(len(set(column)) for column in columns)
    counts = Counter(zip(units, *columns, strict=True))
    group_count = len(set(units))
    counts_by_group = {(key[0], count) for key, count in counts.items()}
    if len(counts) < group_count * combination_count or len(counts_by_group) > group_count:
        hint = " The design's `groups` need `crossed: true`." * ("group" in entry.within)
        raise InputError(
            f"each group of {name} must have the {combination_count} conditions of "
            f"{' and '.join(entry.within)} equally often, but its {group_count} groups of "
            f"{len(units) / group_count:g} rows on average do not.{hint}"
        )


def expand_interactions(texts: Sequence[str], terms: VariableTerms) -> tuple[tuple[str, ...], ...]:
    """Return the terms that each interaction term multiplies, lowest order first.

    `a:b` is one interaction of variables. `a*b*c` is every interaction of two or more of them.
    """
    interactions: dict[frozenset[str], tuple[str, ...]] = {}
    for text in texts:
        operands = [
            [resolve_name("variable", name.strip(), terms) for name in operand.split(":")]
            for operand in text.split("*")
        ]
        variables = [name for operand in operands for name in operand]
        if not 2 <= len(set(variables)) == len(variables) <= 6:
            raise InputError(
                f'an interaction joins 2 to 6 distinct variables, as "a:b" does, not {text!r}.'
            )
        for size in range(1, len(operands) + 1):
            for subset in combinations(operands, size):
                if len(names := tuple(name for operand in subset for name in operand)) > 1:
                    interactions.setdefault(frozenset(names), names)
    factors = [[terms[name] for name in names] for names in sorted(interactions.values(), key=len)]
    if sum(math.prod(map(len, parts)) for parts in factors) > MAX_TERMS:
        raise InputError(f"a design may have at most {MAX_TERMS} terms.")
    return tuple(components for parts in factors for components in product(*parts))
