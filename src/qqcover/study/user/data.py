"""Copying, stacking and comparing the data of any type that user functions exchange."""

import copy
import pickle
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

lazy import numpy as np

from qqcover.errors import InputError

IMMUTABLE_TYPES = frozenset({float, int, bool, str, type(None)})
DEFAULT_BYTE_COUNT = 1 << 20  # assumed for data that cannot be pickled
MAX_DEPTH = 6  # of the containers and attributes that are searched for values


def copy_data(data: Any) -> Any:
    """Return a deep copy of `data`. The usual containers avoid the overhead of `copy.deepcopy`."""
    data_type = type(data)
    if data_type is np.ndarray and not data.dtype.hasobject:
        return data.copy("K")
    if data_type is dict:
        return {key: copy_data(value) for key, value in data.items()}
    if data_type is tuple or data_type is list:
        return data_type([copy_data(value) for value in data])
    if data_type in IMMUTABLE_TYPES or isinstance(data, np.number):
        return data
    try:
        return copy.deepcopy(data)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"each method gets its own copy of a dataset, and a {data_type.__name__} cannot be "
            f"copied: {error}."
        ) from None


def select_datasets(batch: Any, selection: Any) -> Any:
    """Return `batch`, an array or a dict of arrays, indexed by `selection` on the first axis."""
    if isinstance(batch, Mapping):
        return {key: values[selection] for key, values in batch.items()}
    return batch[selection]


def stack_datasets(datasets: Sequence[Any]) -> Any:
    """Return `datasets` as one array, or as one dict of arrays, with a row for each dataset."""
    first = datasets[0]
    try:
        if isinstance(first, np.ndarray):
            return np.stack(datasets)
        names = getattr(first, "columns", None)
        names = first.keys() if names is None else names
        return {name: np.stack([data[name] for data in datasets]) for name in names}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            "a batch needs datasets that are tables, arrays or dicts of arrays, all of one shape "
            f"({error}). Use `batched: false`."
        ) from None


def estimate_byte_count(data: Any) -> int:
    """Return the approximate size of `data` in memory."""
    try:
        return len(pickle.dumps(data))
    except AttributeError, TypeError, pickle.PicklingError:
        return DEFAULT_BYTE_COUNT


def extract_arrays(data: Any) -> list[np.ndarray]:
    """Return copies of all the values in `data` as float arrays. A string becomes its CRC."""
    return list(_iterate_arrays(data, 0))


def _iterate_arrays(data: Any, depth: int) -> Iterator[np.ndarray]:
    if depth > MAX_DEPTH or callable(data) or isinstance(data, ModuleType):
        return
    parts: Any = ()
    if isinstance(data, str):
        yield np.array(zlib.crc32(data.encode(errors="replace")), float)
    elif isinstance(data, Mapping):
        parts = data.values()
    elif isinstance(data, tuple | list):
        parts = data
    elif (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        parts = (column for _, column in data.items())
    elif isinstance(data, np.random.Generator):
        parts = [data.bit_generator.state]
    elif isinstance(data, int | float) or hasattr(data, "__array__"):
        values = np.asarray(data)
        if values.dtype.kind in "biufmM":
            yield values.astype(float)
        else:
            parts = values.ravel().tolist()
    else:
        parts = getattr(data, "__dict__", {}).values()
    for part in parts:
        yield from _iterate_arrays(part, depth + 1)


def are_arrays_close(expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
    """Return whether the two lists have equal shapes, and equal values up to rounding error."""
    return len(expected) == len(actual) and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=1e-300, equal_nan=True)
        for a, b in zip(expected, actual, strict=True)
    )
