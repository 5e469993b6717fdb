"""Call a user's methods and tests, and validate their results. An exception fails one dataset."""

import inspect
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy import pandas as pd

from qqcover.errors import InputError, create_unknown_name_error
from qqcover.inference.methods.data import RESULT_FIELDS, MethodData
from qqcover.numerics.kernel import Array, Integers
from qqcover.study.config.specs import UserCall
from qqcover.study.config.user_code import UserFunctionError
from qqcover.study.measures.outcomes import FAILED, UNNAMED, Outcomes

ISOLATED_TRIAL_COUNT = 4  # datasets, to test whether a batched function treats them independently
# In standard deviations of a result. An optimizer that runs until all converge moves it far less.
MAX_BATCH_DEPENDENCE = 0.02
MIN_MISSPELLING_SIMILARITY = 0.86  # "pvalue" is a misspelling of a result field; "slow" is not

# The key of each value that a method returned: (estimand, field), or a top-level key.
type Layout = tuple[Any, ...]


@dataclass(frozen=True)
class UnbatchedMethodData:
    """A built-in distribution's dataset, for `batched: false`. Each array has the shape (n,)."""

    y: Array
    terms: dict[str, Array]
    groupings: dict[str, np.ndarray]
    target: str | float

    @classmethod
    def from_batch(cls, data: MethodData) -> UnbatchedMethodData:
        """Return the first dataset of `data`."""
        terms = {name: values[0].copy() for name, values in data.terms.items()}
        return cls(data.y[0], terms, data.groupings, data.target)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame({"y": self.y, **self.terms, **self.groupings})


def bind_options(call: UserCall, *leading: str) -> Callable[..., Any]:
    """Return the function of `call` with its options bound. It must take `leading` before them."""
    function = call.function.load()
    options = dict(call.arguments)
    try:
        inspect.signature(function).bind(*leading, **options)
    except TypeError as error:
        expected = ", ".join([*leading, *options])
        raise InputError(f"{call.function.name} must take ({expected}): {error}.") from None
    return lambda *arguments: function(*arguments, **options)


def convert_numbers(call: UserCall, returned: Any, dataset_count: int, key: str = "") -> Array:
    """Return the value `returned` under `key` as floats of shape (dataset_count,)."""
    if (
        type(returned) is np.ndarray
        and returned.dtype.kind in "biuf"
        and returned.shape == (dataset_count,)
    ):
        return returned.astype(float)
    name = call.function.name
    role = f"as {key!r} " if key else ""
    try:
        values = np.ma.asarray(returned)
    except TypeError, ValueError:
        values = np.ma.asarray(None)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must return {role}real numbers, not {repr(returned)[:60]}.")
    if values.shape != (dataset_count,) and not values.size == dataset_count == 1:
        expected = "one number."
        if call.batched:
            expected = (
                f"one number for each dataset, ({dataset_count},). "
                "For one dataset at a time, add `batched: false`."
            )
        raise InputError(f"{name} returned {role}the shape {values.shape}, not {expected}")
    return np.ma.filled(values.astype(float), np.nan).reshape(dataset_count)


def validate_p_values(call: UserCall, p_values: Array) -> Array:
    """Return `p_values`, or raise InputError. A doubled tail may exceed 1, but not 2."""
    if (invalid := p_values[(p_values < -1e-9) | (p_values > 2)]).size:
        raise InputError(f"{call.function.name} returned a p-value of {invalid[0]:g}.")
    return p_values


def convert_batch(call: UserCall, returned: Any, datasets: Sequence[int]) -> Outcomes:
    """Return the outcomes in `returned`, the result of one batched call on `datasets`."""
    layout, values = _flatten_result(call, returned, len(datasets))
    return _create_outcomes(call, layout, values, datasets)


def run_unbatched(
    call: UserCall, arguments: Iterable[tuple[Any, ...]], datasets: Sequence[int]
) -> Outcomes:
    """Return the outcomes of calling a method on each of `datasets`, with its `arguments`."""
    returned = call.function.load().call_each(
        arguments, dict(call.arguments), partial(_flatten_scalars, call)
    )
    errors = {}
    groups: dict[Layout, tuple[list[int], array[float]]] = {}
    for index, result in enumerate(returned):
        if isinstance(result, UserFunctionError):
            errors[datasets[index]] = str(result)
            continue
        layout, values = result
        if (group := groups.get(layout)) is None:
            group = groups[layout] = [], array("d")
        group[0].append(index)
        group[1].extend(values)
    parts = []
    for layout, (indices, values) in groups.items():
        columns = np.array(values).reshape(len(indices), len(layout)).T
        members = [datasets[index] for index in indices]
        parts.append((indices, _create_outcomes(call, layout, list(columns), members)))
    outcomes = Outcomes.from_parts(parts, len(datasets))
    return replace(outcomes, errors=outcomes.errors | errors)


def _flatten_scalars(call: UserCall, returned: Any) -> tuple[Layout, array[float]]:
    """Return the keys and the values of one dataset's result, quickly if they are plain numbers."""
    if type(returned) is dict and returned:
        layout: list[Any] = []
        values: list[Any] = []
        for key, value in returned.items():
            if type(value) is dict:
                layout += [(key, name) for name in value]
                values += value.values()
            else:
                layout.append(key)
                values.append(value)
        try:
            return tuple(layout), array("d", values)
        except TypeError:
            pass
    keys, columns = _flatten_result(call, returned, 1)
    return keys, array("d", [column[0] for column in columns])


def _flatten_result(call: UserCall, returned: Any, count: int) -> tuple[Layout, list[Array]]:
    """Return the keys of `returned` and their values, each of shape (count,). None is omitted."""
    if not isinstance(returned, Mapping) or not returned:
        raise InputError(
            f"{call.function.name} must return a dict with any of {', '.join(RESULT_FIELDS)}, "
            f"or with such a dict for each estimand, not {repr(returned)[:60]}."
        )
    columns = {}
    for key, value in returned.items():
        is_estimand = isinstance(value, Mapping)
        for name, values in value.items() if is_estimand else [(key, value)]:
            if values is not None:
                column = convert_numbers(call, values, count, str(name))
                columns[(key, name) if is_estimand else key] = column
    return tuple(columns), list(columns.values())


def _create_outcomes(
    call: UserCall, layout: Layout, columns: list[Array], datasets: Sequence[int]
) -> Outcomes:
    """Return the outcomes of `datasets`, whose values for the keys `layout` are `columns`."""
    results_by_term: dict[str, dict[str, Array]] = {}
    statistics = {}
    for key, values in zip(layout, columns, strict=True):
        if isinstance(key, tuple):
            results_by_term.setdefault(_validate_name(call, key[0]), {})[key[1]] = values
        elif key in RESULT_FIELDS:
            results_by_term.setdefault(UNNAMED, {})[key] = values
        else:
            statistics[_validate_name(call, key)] = values
    _validate_keys(call, results_by_term, statistics)
    parts = [
        (slice(None), _create_term_outcomes(call, term, results, datasets))
        for term, results in results_by_term.items()
    ]
    outcomes = parts[0][1] if len(parts) == 1 else Outcomes.from_parts(parts, len(datasets))
    return replace(outcomes, statistics=statistics)


def _create_term_outcomes(
    call: UserCall, term: str, results: dict[str, Array], datasets: Sequence[int]
) -> Outcomes:
    """Return the outcomes of one `term`. An inverted interval fails its dataset."""
    if "p_value" in results:
        validate_p_values(call, results["p_value"])
    outcomes = Outcomes.from_results(results, len(datasets), [term])
    _, _, low, high, _ = outcomes.results[0]
    for index in np.flatnonzero(low > high).tolist():
        if np.isclose(low[index], high[index], rtol=1e-9, atol=0):
            high[index] = low[index]
        else:
            outcomes.status[0, index] = FAILED
            message = f"{call.function.name} returned a `low` above its `high`."
            outcomes.errors[datasets[index]] = message
    return outcomes


def _validate_name(call: UserCall, key: Any) -> str:
    if not isinstance(key, str) or not key:
        raise InputError(f"{call.function.name} must return keys that are names, not {key!r}.")
    return str(key)


def _validate_keys(
    call: UserCall, results_by_term: dict[str, dict[str, Array]], statistics: dict[str, Array]
) -> None:
    """Raise InputError for an unknown result field, or a statistic that misspells a missing one."""
    name = call.function.name
    for term, results in results_by_term.items():
        for key in results.keys() - RESULT_FIELDS:
            description = f"key that {name} returned for {term!r}:"
            raise create_unknown_name_error(description, str(key), RESULT_FIELDS)
    flat_results = results_by_term.get(UNNAMED, {})
    if results_by_term.keys() - {UNNAMED}:
        if flat_results:
            raise InputError(
                f"{name} returned {next(iter(flat_results))!r} beside named estimands. Put it in "
                "the dict of an estimand, or rename it to make it a statistic."
            )
        return
    missing_fields = [field for field in RESULT_FIELDS if field not in flat_results]
    for key in statistics:
        if get_close_matches(key.casefold(), missing_fields, 1, MIN_MISSPELLING_SIMILARITY):
            raise create_unknown_name_error(f"key that {name} returned:", key, RESULT_FIELDS)


def validate_batch_independence(
    call: UserCall, evaluate: Callable[[Integers, int], Array], dataset_count: int
) -> None:
    """Raise InputError if a batched function's result for one dataset depends on the others.

    `evaluate(indices, seed)` returns the results of a batch, with shape (any, len(indices)).
    """
    if dataset_count < ISOLATED_TRIAL_COUNT:
        return
    indices = np.arange(dataset_count)
    together, repeated = (np.ma.masked_invalid(evaluate(indices, seed)) for seed in (0, 1))
    noise = np.abs(together - repeated) + 1e-9 * np.abs(together)
    tolerance = MAX_BATCH_DEPENDENCE * together.std(axis=1) + 4 * noise.max(axis=1)
    for index in range(ISOLATED_TRIAL_COUNT):
        isolated = evaluate(np.full(dataset_count, index), 0)
        if (np.abs(isolated[:, index] - together[:, index]) > tolerance).any():
            raise InputError(
                f"what {call.function.name} gives for one dataset depends on the others in its "
                "batch. Each row is a dataset, so look for a mean, sd or sum that lacks axis=1, or "
                "a SciPy test that picks one `method` for the whole batch; or add `batched: false`."
            )


def run_isolating_failures(
    call: UserCall, evaluate: Callable[[range], Any], datasets: range
) -> list[tuple[range, Any]]:
    """Return (batch, `evaluate(batch)`) for batches that cover `datasets`.

    A batch that raises is split, down to single datasets, whose result is the UserFunctionError.
    """
    if len(datasets) == 1 or call.batched:
        try:
            return [(datasets, evaluate(datasets))]
        except UserFunctionError as error:
            if len(datasets) == 1:
                return [(datasets, error)]
    step = -(-len(datasets) // 8) if call.batched else 1
    batches = (datasets[start : start + step] for start in range(0, len(datasets), step))
    return [pair for batch in batches for pair in run_isolating_failures(call, evaluate, batch)]
