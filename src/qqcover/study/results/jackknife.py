"""The delete-one-group jackknife, over independent groups of datasets.

A statistic in jackknife form is an array whose last axis holds its value on all groups, followed
by its value with each group omitted. Arithmetic preserves that form, so one function gives the
Monte Carlo error of a rate, a paired difference or a size-adjusted power.
"""

import numpy as np

from qqcover.numerics.kernel import Array


def leave_one_out(by_group: np.ndarray) -> np.ndarray:
    """Return the sum of `by_group`, of shape (..., group_count), in jackknife form."""
    total = by_group.sum(axis=-1, keepdims=True)
    return np.concatenate([total, total - by_group], axis=-1)


def compute_jackknife_error(statistic: Array) -> Array:
    """Return the standard error of `statistic`, which is in jackknife form. One group gives NaN."""
    partial_values = statistic[..., 1:]
    group_count = partial_values.shape[-1]
    deviations = partial_values - partial_values.mean(axis=-1, keepdims=True)
    error = np.sqrt((deviations * deviations).sum(axis=-1) * (1 - 1 / group_count))
    return error if group_count > 1 else np.nan * error
