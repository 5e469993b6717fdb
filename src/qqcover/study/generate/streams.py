"""A random number generator for each dataset of a block, at a fraction of the usual cost."""

from typing import Any

import numpy as np
from numpy.random import SFC64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence

from qqcover.numerics.seeds import create_rng

SEED_WORD_COUNT = 3  # the 64-bit words that seed SFC64


class DatasetStreams:
    """Independent streams for the block `datasets` of the cell `identity`, for one `purpose`."""

    def __init__(self, purpose: str, identity: str, datasets: range) -> None:
        rng = create_rng(purpose, "streams", identity, datasets.start)
        self._seeds = rng.bit_generator.random_raw((len(datasets), SEED_WORD_COUNT))

    def create_rng(self, index: int) -> Generator:
        """Return a new generator at the start of the stream of the dataset `index`."""
        return Generator(SFC64(_RandomSeed(self._seeds[index])))  # type: ignore[arg-type]


class _RandomSeed(ISpawnableSeedSequence):
    """A seed whose `words` are already random, so that it skips the hashing of a SeedSequence."""

    _sequence: SeedSequence | None = None

    def __init__(self, words: np.ndarray) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        if n_words == SEED_WORD_COUNT and dtype is np.uint64:
            return self._words
        return SeedSequence(self._words).generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        self._sequence = self._sequence or SeedSequence(self._words)
        return self._sequence.spawn(n_children)
