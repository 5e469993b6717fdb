"""Input validation shared by the GLM families."""

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Design
from qqcover.errors import InputError, RowError
from qqcover.numerics.kernel import Array

MAX_COUNT = 1e15  # float64 represents every integer and half-integer up to this value.


def validate_rows(is_valid: NDArray[np.bool_], values: Array, message: str) -> None:
    """Raise RowError for the first row where `is_valid` is False.

    The row's entry of `values` replaces {} in `message`.
    """
    if not is_valid.all():
        row_index = int(np.argmin(is_valid))
        raise RowError(row_index, message.format(f"{values[row_index]:.15g}"))


def validate_counts(design: Design, y: Array, weights_alternative: str) -> None:
    """Raise InputError unless `y` holds unweighted non-negative integers that are not all 0.

    `weights_alternative` is the advice given if `design` has weights.
    """
    if (design.weights != 1).any():
        raise InputError(
            "`weights` are not supported for counts, because they do not define a "
            f"distribution to simulate from. Instead, {weights_alternative}."
        )
    validate_rows(y >= 0, y, "the response is {}, but a count cannot be negative")
    validate_rows(y <= MAX_COUNT, y, "the response is {}, but counts are limited to 1e15")
    validate_rows(y % 1 == 0, y, "the response is {}, but a count must be an integer")
    if not y.any():
        raise InputError("every response is zero, so there is no variation to check.")
