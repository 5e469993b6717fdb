"""Call a user's generator, which returns data of any type and the truths of its estimands."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from qqcover.errors import InputError
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng
from qqcover.study.config.specs import UserCall
from qqcover.study.config.user_code import UserFunctionError
from qqcover.study.generate.blocks import FIRST_BLOCK_SIZE, floor_power_of_two
from qqcover.study.generate.streams import DatasetStreams
from qqcover.study.user.data import (
    are_arrays_close,
    copy_data,
    estimate_byte_count,
    extract_arrays,
    select_datasets,
    stack_datasets,
)

MAX_TRIAL_COUNT = 64  # datasets, of which one must be generated without an exception
IDENTIFYING_DATASET_COUNT = 4
MAX_IDENTIFYING_VALUE_COUNT = 4096  # from each array of such a dataset
MAX_BUFFER_BYTES = 1 << 24
BATCHES_PER_DOUBLING = 8  # so that a run generates at most an eighth more datasets than it uses
CACHED_VALUE_COUNT = 1 << 16  # in each array of a full batch, so that it fits in the CPU's cache
MIN_FULL_BATCH_SIZE = 512  # so that it contains the largest batch of a method that uses `rng`

type Truths = dict[str, Any]


class UserGenerator:
    """The generator `call` of one cell. `identity` seeds its datasets."""

    def __init__(self, call: UserCall, identity: str, n: int, block_size: int) -> None:
        self.call = call
        self.name = call.function.name
        self.identity = identity
        self.n = n
        self._first_block = range(min(FIRST_BLOCK_SIZE, block_size))

    @property
    def truths(self) -> dict[str, float]:
        """The truth of each estimand in the first dataset, or NaN where there is none."""
        return self._first_dataset[0]

    @property
    def max_buffered_count(self) -> int:
        """The number of datasets that fit in MAX_BUFFER_BYTES."""
        return floor_power_of_two(MAX_BUFFER_BYTES / self._first_dataset[1])

    def draw(self, rngs: Iterable[np.random.Generator], dataset_count: int = 1) -> list[Any]:
        """Return (data, truths), or else the UserFunctionError, for a call with each of `rngs`."""
        size = (dataset_count, self.n) if self.call.batched else self.n
        arguments = ((rng, size) for rng in rngs)
        function = self.call.function.load()
        return function.call_each(arguments, dict(self.call.arguments), self._unpack)

    def validate(self) -> None:
        """Raise InputError if the generator always raises, or if it ignores its `rng`."""
        _ = self.truths
        rngs = [create_rng("independence", index) for index in range(2)]
        first, second = self.draw(rngs, 2)
        is_unused = rngs[0].random() == create_rng("independence", 0).random()
        if (
            is_unused
            and isinstance(first, tuple)
            and are_arrays_close(extract_arrays(first), extract_arrays(second))
        ):
            raise InputError(
                f"{self.name} returns the same data whatever its `rng`, so the datasets would be "
                "copies. Take all randomness from `rng`, and set no seed in the function."
            )

    @cached_property
    def _first_dataset(self) -> tuple[dict[str, float], int]:
        """The truths and the size in bytes of the first dataset that does not fail."""
        generated = GeneratedDatasets(self, self._first_block)
        for index in self._first_block[:MAX_TRIAL_COUNT]:
            if generated.generate(range(index, index + 1)):
                truths = {name: float(values[index]) for name, values in generated.truths.items()}
                return truths, estimate_byte_count(generated.get_dataset(index))
        raise InputError(f"it failed on every dataset that was tried. {generated.errors[0]}")

    def _unpack(self, returned: Any) -> tuple[Any, Truths]:
        """Return copies of the data and truths in `returned`, since a generator may reuse them."""
        if isinstance(returned, tuple) and len(returned) == 2:
            data, truths = returned
            if truths is None or type(truths) is dict or isinstance(truths, Mapping):
                return copy_data(data), dict(truths or {})
        raise InputError(
            f"{self.name} must return (data, truths), such as (data, {{'effect': 0.5}}) or "
            f"(data, None), not {' '.join(repr(returned).split())[:60]}."
        )


class GeneratedDatasets:
    """The `datasets` of one block, generated on demand. Indices count from the block's start.

    A reader gets a copy of the data. If `is_last_reader`, it gets the buffered data instead, which
    are generated again if they are needed after all.
    """

    def __init__(self, generator: UserGenerator, datasets: range) -> None:
        self.generator = generator
        self.datasets = datasets
        self.errors: dict[int, str] = {}  # of the datasets on which the generator raised
        self.truths: dict[str, Array] = {}  # each of shape (len(datasets),)
        self.is_last_reader = False
        self.batch_size = 1
        if generator.call.batched:
            size = floor_power_of_two(datasets.start) // BATCHES_PER_DOUBLING
            cached_count = floor_power_of_two(CACHED_VALUE_COUNT / generator.n)
            size = min(size, max(cached_count, MIN_FULL_BATCH_SIZE))
            self.batch_size = min(max(size, FIRST_BLOCK_SIZE), len(datasets))
        self._buffer: dict[int, Any] = {}  # each call's data, by the index of its first dataset
        self._is_generated = np.zeros(len(datasets), bool)

    def split_part(self, part: slice) -> list[slice]:
        """Split `part` into whole batches, so that the datasets of each piece fit in the buffer."""
        size = max(self.generator.max_buffered_count, self.batch_size)
        starts = range(part.start - part.start % size, part.stop, size)
        return [slice(max(start, part.start), min(start + size, part.stop)) for start in starts]

    def generate(self, indices: range) -> Sequence[int]:
        """Generate the datasets `indices` unless that was done, and return those that exist."""
        missing = indices.start + np.flatnonzero(~self._is_generated[indices.start : indices.stop])
        if len(missing) and self.generator.call.batched:
            for batch in range(missing[0] // self.batch_size, missing[-1] // self.batch_size + 1):
                self._generate_batch(batch * self.batch_size)
        elif len(missing):
            self._generate_each(missing.tolist())
        return [index for index in indices if index not in self.errors] if self.errors else indices

    def get_truths(self, name: str, part: slice) -> Array:
        """Return the truth of the estimand `name` in each dataset of `part`, or NaN."""
        self.generate(range(part.start, part.stop))
        return self.truths.get(name, np.full(len(self.datasets), np.nan))[part]

    def get_dataset(self, index: int) -> Any:
        """Return the dataset `index`, which must not be modified, or None if it failed."""
        start = index - index % self.batch_size
        if start not in self._buffer and index not in self.errors:
            self._is_generated[start] = False
            self.generate(range(start, start + 1))
        if index in self.errors:
            return None
        data = self._buffer[start]
        return select_datasets(data, index - start) if self.generator.call.batched else data

    def take_dataset(self, index: int) -> Any:
        """Return the dataset `index` for a reader that may modify it."""
        data = self.get_dataset(index)
        if self.is_last_reader and not self.generator.call.batched:
            return self._buffer.pop(index)
        return copy_data(data)

    def take_batch(self, indices: Sequence[int]) -> Any:
        """Return the datasets `indices`, all of one batch, for a reader that may modify them."""
        if not self.generator.call.batched:
            return stack_datasets([self.get_dataset(index) for index in indices])
        start = indices[0] - indices[0] % self.batch_size
        self.get_dataset(indices[0])
        if self.is_last_reader and indices == range(start, start + self.batch_size):
            return self._buffer.pop(start)
        if isinstance(indices, range):
            selection = slice(indices.start - start, indices.stop - start)
            return copy_data(select_datasets(self._buffer[start], selection))
        return select_datasets(self._buffer[start], np.array(indices) - start)

    def extract_first_arrays(self) -> list[np.ndarray]:
        """Return the values and the truths of the first datasets, which identify the block."""
        part = slice(0, IDENTIFYING_DATASET_COUNT)
        indices = self.generate(range(part.stop))
        truths = [self.get_truths(name, part) for name in self.generator.truths]
        arrays = extract_arrays([list(indices), truths])
        for index in indices:
            values = extract_arrays(self.get_dataset(index))
            arrays += [array.flat[:MAX_IDENTIFYING_VALUE_COUNT] for array in values]
        return arrays

    def clear_buffer(self) -> None:
        """Free the buffered data. The truths and the errors remain."""
        self._buffer.clear()
        self._is_generated[:] = False

    @cached_property
    def _streams(self) -> DatasetStreams:
        return DatasetStreams("data", self.generator.identity, self.datasets)

    def _generate_each(self, indices: list[int]) -> None:
        """Call the generator once for each of `indices`."""
        successes = []
        all_truths = []
        draws = self.generator.draw(map(self._streams.create_rng, indices))
        for index, draw in zip(indices, draws, strict=True):
            if isinstance(draw, UserFunctionError):
                self.errors[index] = str(draw)
            else:
                self._buffer[index] = draw[0]
                successes.append(index)
                all_truths.append(draw[1])
        self._is_generated[indices] = True
        for name in {name: None for truths in all_truths for name in truths}:
            self._set_truths(name, successes, [truths.get(name) for truths in all_truths])

    def _generate_batch(self, start: int) -> None:
        """Call the generator for the batch that starts at the index `start`."""
        if start in self._buffer:
            return
        part = slice(start, start + self.batch_size)
        rng = create_rng("data", self.generator.identity, self.datasets[start])
        (draw,) = self.generator.draw([rng], self.batch_size)
        if isinstance(draw, UserFunctionError):
            self._buffer[start] = self._generate_singly(range(part.start, part.stop), draw)
        else:
            self._buffer[start] = self._accept_batch(part, *draw)
        self._is_generated[part] = True

    def _generate_singly(self, indices: range, error: UserFunctionError) -> Any:
        """Return a batch in place of one that raised `error`, from one call for each dataset.

        At least one of `indices` counts as failed, since one of the original batch did.
        """
        draws = self.generator.draw(map(self._streams.create_rng, indices))
        if not any(isinstance(draw, UserFunctionError) for draw in draws):
            draws[-1] = error
        successes = {}
        for index, draw in zip(indices, draws, strict=True):
            if isinstance(draw, UserFunctionError):
                self.errors[index] = str(draw)
            else:
                data = self._accept_batch(slice(index, index + 1), *draw)
                successes[index] = select_datasets(data, 0)
        if not successes:
            return None
        placeholder = next(iter(successes.values()))  # no reader selects a failed dataset
        return stack_datasets([successes.get(index, placeholder) for index in indices])

    def _accept_batch(self, part: slice, data: Any, truths: Truths) -> Any:
        """Validate the batch `data` for the datasets `part`, store `truths`, and return `data`."""
        size = part.stop - part.start, self.generator.n
        arrays = data if isinstance(data, Mapping) else {"data": data}
        for key, values in arrays.items():
            if not isinstance(values, np.ndarray) or values.shape[:1] != size[:1]:
                actual = getattr(values, "shape", "")
                raise InputError(
                    f"{self.generator.name} takes `size`, so it must return a dict of arrays with "
                    f"a row for each dataset. For the size {size}, {key!r} is of the type "
                    f"{type(values).__name__}{f' and the shape {actual}' if actual != '' else ''}."
                )
        for name, values in truths.items():
            self._set_truths(name, part, values)
        return data

    def _set_truths(self, name: str, indices: slice | list[int], values: Any) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"{self.generator.name} must name its estimands, not {name!r}.")
        if name not in self.truths:
            self.truths[name] = np.full(len(self.datasets), np.nan)
        try:
            truths = np.array(values, float)
            is_valid = truths.shape in ((), self.truths[name][indices].shape)
        except TypeError, ValueError:
            is_valid = False
        if not is_valid:
            example = values[0] if isinstance(indices, list) else values
            raise InputError(
                f"{self.generator.name} must return as the truth of {name!r} one number for each "
                f"dataset, or None, not {' '.join(repr(example).split())[:60]}."
            )
        self.truths[name][indices] = np.where(np.isfinite(truths), truths, np.nan)
