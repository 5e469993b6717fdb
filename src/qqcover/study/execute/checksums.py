"""Checksums of a cell's datasets, with which a replay verifies that it regenerates the same data.

They cover the blocks that start at 0 or at a power of two. They are weighted sums rather than
hashes, because another processor may round the last digit differently.
"""

from collections.abc import Iterable, Mapping
from hashlib import blake2b

import numpy as np

from qqcover.inference.methods.data import RESULT_FIELDS
from qqcover.numerics.kernel import Array
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.analyses import STATISTIC_PREFIX

DATASETS_PER_CHECKSUM = 16  # enough to distinguish random streams even for small binary datasets


def compute_checksum(*arrays: Array) -> float:
    """Return an order-dependent weighted sum of all the values in `arrays`."""
    values = np.concatenate([np.asarray(array, float).ravel() for array in arrays])
    # The transform keeps one huge value from dominating the sum.
    values = np.arcsinh(np.nan_to_num(values, posinf=1, neginf=-1))
    return float(values @ (2 + np.cos(np.arange(len(values)))))


def compute_block_digest(block: DatasetBlock) -> bytes:
    """Return an exact hash of `block`, which detects a change in a user function's output."""
    if block.generated:
        arrays = block.generated.extract_first_arrays()
    else:
        arrays = [block.drawn, block.design.terms]
    return blake2b(b"".join(array.tobytes() for array in arrays)).digest()


def add_block_checksum(block: DatasetBlock, accumulators: Iterable[Accumulator]) -> None:
    """Store the bits of the checksum of `block` in each accumulator, at that block's own index."""
    start = block.datasets.start
    if start.bit_count() > 1:
        return
    checksums = np.zeros(start.bit_length() + 1)
    if block.generated:
        arrays = block.generated.extract_first_arrays()
    else:
        arrays = [block.y[:DATASETS_PER_CHECKSUM], block.design.terms[:DATASETS_PER_CHECKSUM]]
    shape = (len(block.datasets), block.source.n) if block.generated else block.y.shape
    checksums[-1] = compute_checksum(*arrays, np.array(shape))
    for accumulator in accumulators:
        accumulator.add("checksums", checksums.view(np.int64))


def add_result_checksum(rows: Mapping[str, np.ndarray], accumulator: Accumulator) -> None:
    """Store a checksum of a method's `rows` for dataset 0, which identifies its random stream."""
    is_first = rows["replicate"] == 0
    # Another dataset of `rows` may have a statistic that dataset 0 lacks.
    statistics = [
        values[is_first & ~np.isnan(values)]
        for name, values in sorted(rows.items())
        if name.startswith(STATISTIC_PREFIX)
    ]
    checksum = compute_checksum(*(rows[name][is_first] for name in RESULT_FIELDS), *statistics)
    accumulator.add("first", np.array([checksum]).view(np.int64))


def get_result_checksum(accumulator: Accumulator) -> float:
    """Return the checksum that `add_result_checksum` stored, or 0 if there is none."""
    return float(accumulator.sums["first"].view(float)[0]) if "first" in accumulator.sums else 0.0


def get_block_checksums(accumulator: Accumulator) -> list[float]:
    """Return the checksums. Index k is for the block that starts at 2^k // 2, or 0 if none does."""
    return accumulator.sums.get("checksums", np.zeros(0)).view(float).tolist()
