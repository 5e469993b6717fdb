"""Partition a cell's datasets into blocks, for generation, and folds, for Monte Carlo errors.

Both depend only on a dataset's index and on n, so a short run is a prefix of any longer run.
"""

from collections.abc import Iterator

BLOCK_VALUES = 1 << 20  # This is large so that threads seldom need the GIL.
FIRST_BLOCK_SIZE = 256
MAX_REGRESSION_BLOCK_SIZE = 1024


def floor_power_of_two(number: float) -> int:
    """Return the largest power of two that is at most `number`, or 1 if `number` is below 1."""
    return 1 << max(int(number).bit_length() - 1, 0)


def get_fold_count(n: int) -> int:
    """Return the number of folds for sample size `n`. Dataset i is in fold i modulo that number.

    No two folds share a simulated band, so the variation between folds includes the bands' Monte
    Carlo error. Each fold needs a band even in the shortest run, so a large `n` has fewer folds.
    """
    if n <= 256:
        return 64
    return 32 if n <= 1024 else 16


def get_max_block_size(n: int, regression: bool) -> int:
    """Return the most datasets of size `n` in one block, which is limited for a `regression`."""
    size = max(floor_power_of_two(BLOCK_VALUES / n), get_fold_count(n))
    return min(size, MAX_REGRESSION_BLOCK_SIZE) if regression else size


def iterate_blocks(start: int, stop: int, max_size: int) -> Iterator[range]:
    """Yield the blocks that cover datasets `start` to `stop - 1`. Sizes double up to `max_size`."""
    while start < stop:
        size = min(max(floor_power_of_two(start), FIRST_BLOCK_SIZE), max_size)
        block_start = start - start % size
        start = block_start + size
        yield range(block_start, start)
