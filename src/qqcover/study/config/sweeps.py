"""A list in place of a number sweeps it. Several lists give every combination."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from pydantic import BaseModel

from qqcover.errors import InputError
from qqcover.study.config.document import KeyPath

MAX_CELLS = 20_000


class Sweep(list):
    """The values that one setting takes in turn. Any other list is a single value."""

    @classmethod
    def from_values(cls, values: list[Any]) -> Sweep:
        """Return a Sweep of the distinct `values`, in which 5 and 5.0 are the same."""
        return cls({str(value).removesuffix(".0"): value for value in values}.values())


def expand_sweeps[Tree](tree: Tree) -> Iterator[tuple[dict[KeyPath, Any], Tree]]:
    """Yield each combination of swept values by key path, with a copy of `tree` that has them."""
    sweeps = dict(find_sweeps(tree, ()))
    if math.prod(map(len, sweeps.values())) > MAX_CELLS:
        raise InputError(f"this sweep has more than {MAX_CELLS:,} combinations.")
    for values in product(*sweeps.values()):
        selected_values = dict(zip(sweeps, values, strict=True))
        current = tree
        for key_path, value in selected_values.items():
            current = replace_value(current, key_path, value)
        yield selected_values, current


def name_swept_values(selected_values: dict[KeyPath, Any]) -> dict[str, Any]:
    """Return each swept value under its shortest unique column name."""
    names = {key_path: list_column_names(key_path) for key_path in selected_values}
    for _ in range(2):
        counts = Counter(current[0] for current in names.values())
        names = {key_path: current[counts[current[0]] > 1 :] for key_path, current in names.items()}
    return {
        names[key_path][0]: ":".join(f"{v:g}" for v in value) if isinstance(value, list) else value
        for key_path, value in selected_values.items()
    }


def list_column_names(key_path: KeyPath) -> list[str]:
    """Return candidate column names, shortest first. Component 2's scale is `scale_2`."""
    suffix = "".join(f"_{key + 1}" for key in key_path if isinstance(key, int))
    keys = [key for key in key_path if isinstance(key, str) and key not in ("components", "law")]
    match keys:
        case ["bands" | "methods" | "models", label, *_, last]:
            short = [last]
            longer = [label, last]
        case ["distributions", label, "coefficients" | "random_effects", *rest]:
            short = rest
            longer = [label, *rest]
        case ["distributions", label, *rest]:
            short = rest
            longer = [label, *rest]
        case ["design", _, _, _, *_]:
            short = keys[2:]
            longer = keys[1:]
        case ["coefficients" | "design", *rest]:
            short = rest
            longer = keys
        case _:
            short = longer = keys
    return ["_".join(parts) + suffix for parts in (short, longer, keys)]


def find_sweeps(tree: Any, key_path: KeyPath) -> Iterator[tuple[KeyPath, Sweep]]:
    """Yield each Sweep in `tree` with its key path, which starts with `key_path`."""
    if isinstance(tree, Sweep):
        yield key_path, tree
    elif isinstance(tree, BaseModel | dict | list):
        for key, item in enumerate(tree) if isinstance(tree, list) else dict(tree).items():
            yield from find_sweeps(item, (*key_path, key))


def replace_value(tree: Any, key_path: KeyPath, value: Any) -> Any:
    """Return a copy of `tree` that has `value` at the existing `key_path`."""
    if not key_path:
        return value
    key = key_path[0]
    remaining = key_path[1:]
    if isinstance(tree, BaseModel):
        return tree.model_copy(
            update={str(key): replace_value(getattr(tree, str(key)), remaining, value)}
        )
    copy = tree.copy()
    copy[key] = replace_value(tree[key], remaining, value)
    return copy
