"""Assign a design's rows to the groups of each factor under `design.random`."""

import math
from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise

lazy import pandas as pd

from qqcover.errors import InputError
from qqcover.study.config.design_schema import DesignConfig, GroupingConfig
from qqcover.study.config.distributions import DistributionValidator
from qqcover.study.config.specs import DesignSpec


def find_grouping_columns(config: DesignConfig, validator: DistributionValidator) -> dict[str, str]:
    """Map each column of `design.file` that `design.random` names to that entry's name."""
    if not (config.file and config.random):
        return {}
    columns = validator.inputs.get_table(config.file).columns
    by_folded_name = {column.casefold(): column for column in columns}
    return {
        name if name in columns else by_folded_name[name.casefold()]: name
        for name in config.random
        if name.casefold() in by_folded_name
    }


def assign_groups(
    config: DesignConfig,
    design: DesignSpec,
    grouping_columns: dict[str, str],
    validator: DistributionValidator,
) -> dict[str, list[int]]:
    """Return the group index of each row, for each entry of `config.random`."""
    entries = config.random or {}
    codes: dict[str, list[int]] = {}
    for column, name in grouping_columns.items():
        with validator.document.annotate_errors("design", "random", name):
            table = validator.inputs.get_table(str(config.file))
            codes[name] = _encode_column(table[column], entries[name])

    sizes: dict[str, list[int]] = {}
    for name, entry in entries.items():
        if name not in codes:
            with validator.document.annotate_errors("design", "random", name):
                sizes[name] = _compute_group_sizes(entry, design.n)
    boundaries = {0, design.n}  # the row indices at which a group of a coarser factor starts
    for name in sorted(sizes, key=lambda name: len(sizes[name])):
        if entries[name].crossed:
            codes[name] = _assign_cyclically(sizes[name])
            continue
        with_treatments = boundaries | set(accumulate(design.group_sizes))
        if len(with_treatments) - 1 <= len(sizes[name]):
            boundaries = with_treatments
        with validator.document.annotate_errors("design", "random", name):
            nested_sizes = _nest_groups(sizes[name], sorted(boundaries))
        boundaries |= set(accumulate(nested_sizes))
        codes[name] = [group for group, size in enumerate(nested_sizes) for _ in range(size)]

    with validator.document.annotate_errors("design", "random"):
        crossed = [name for name, entry in entries.items() if entry.crossed]
        for pair in combinations(crossed, 2):
            _validate_crossing({name: codes[name] for name in pair})
    return {name: codes[name] for name in entries}


def apportion_rows(row_count: int, weights: Sequence[float]) -> list[int]:
    """Split `row_count` into integers that are proportional to `weights`."""
    total = sum(weights) or 1
    ends = [math.floor(row_count * end / total + 0.5) for end in accumulate(weights, initial=0)]
    return [end - start for start, end in pairwise(ends)]


def _encode_column(column: pd.Series, entry: GroupingConfig) -> list[int]:
    """Return the group index of each row of `column`, which `entry` must not contradict."""
    codes, levels = pd.factorize(column, sort=True)
    if (codes < 0).any():
        raise InputError(f"row {column.index[codes.argmin()]} has no value for {column.name!r}.")
    _validate_group_count(len(levels), len(codes))
    group_count = entry.groups or (round(len(codes) / entry.rows) if entry.rows else len(levels))
    if group_count != len(levels) or entry.crossed or entry.imbalance != 1:
        raise InputError(
            f"the column {column.name!r} of the design file defines the {len(levels)} groups. "
            "Remove `groups`, `rows`, `imbalance` and `crossed`."
        )
    return codes.tolist()


def _validate_group_count(group_count: int, row_count: int) -> None:
    if not 2 <= group_count < row_count:
        raise InputError(f"{row_count} rows need 2 to {row_count - 1} groups, not {group_count}.")


def _compute_group_sizes(entry: GroupingConfig, row_count: int) -> list[int]:
    """Return each group's row count. They rise linearly by the factor `entry.imbalance`."""
    if not (entry.groups or entry.rows):
        raise InputError(
            "give either the number of `groups`, or the `rows` in each, or name a column of "
            "`design.file`."
        )
    group_count = entry.groups or round(row_count / (entry.rows or 1))
    _validate_group_count(group_count, row_count)
    weights = [1 + (entry.imbalance - 1) * g / (group_count - 1) for g in range(group_count)]
    return _apportion_nonempty(row_count, weights)


def _apportion_nonempty(total_count: int, weights: Sequence[float]) -> list[int]:
    """Split `total_count` into integers of at least 1, in proportion to `weights`."""
    total_weight = sum(weights)
    excess = [max(total_count * weight / total_weight - 1, 0) for weight in weights]
    return [1 + count for count in apportion_rows(total_count - len(weights), excess)]


def _nest_groups(sizes: list[int], boundaries: list[int]) -> list[int]:
    """Adjust the `sizes` of consecutive groups so that none spans a row index in `boundaries`."""
    ends = list(accumulate(sizes, initial=0))
    if set(boundaries) <= set(ends):
        return sizes
    # Each boundary moves to the nearest end of a group, and each parent keeps at least one group.
    cuts = [0]
    for index, boundary in enumerate(boundaries[1:], start=1):
        nearest = min(range(len(ends)), key=lambda cut: abs(ends[cut] - boundary))
        cuts.append(min(max(nearest, cuts[-1] + 1), len(sizes) - (len(boundaries) - 1 - index)))
    nested_sizes = []
    for (first, last), (start, stop) in zip(pairwise(cuts), pairwise(boundaries), strict=True):
        if not 0 < last - first <= stop - start:
            raise InputError(f"{len(sizes)} groups cannot be nested in the coarser factors.")
        nested_sizes += _apportion_nonempty(stop - start, sizes[first:last])
    return nested_sizes


def _assign_cyclically(sizes: list[int]) -> list[int]:
    """Return the group index of each row, where groups of these `sizes` take rows in turn."""
    turns = sorted((turn, group) for group, size in enumerate(sizes) for turn in range(size))
    return [group for _, group in turns]


def _validate_crossing(codes: dict[str, list[int]]) -> None:
    """Reject two cyclic factors whose periods share a divisor, so that some groups never meet."""
    first, second = codes.values()
    first_count = max(first) + 1
    second_count = max(second) + 1
    pair_count = len(set(zip(first, second, strict=True)))
    expected_count = min(len(first), first_count * second_count)
    if math.gcd(first_count, second_count) > 1 and pair_count < expected_count:
        raise InputError(
            f"{' and '.join(codes)} both take rows in turn, so only {pair_count} of their "
            f"{first_count * second_count} combinations occur. Set `crossed: true` on one of them, "
            "or give both as columns of `design.file`."
        )
