"""Gather and scatter operations between rows and groups.

Columns have shape (1 or dataset_count, q, n). `codes`, of shape (n,), holds each row's group index.
"""

import numpy as np

from qqcover.numerics.kernel import Array, Integers, kernel


def sum_group_products(left: Array, right: Array, codes: Integers, group_count: int) -> Array:
    """Return each group's sum of left[a] * right[b].

    The result has shape (dataset_count, a, b, group_count).
    """
    sums = np.zeros((max(len(left), len(right)), left.shape[1], right.shape[1], group_count))
    _gather_products(np.ascontiguousarray(left), np.ascontiguousarray(right), codes, sums)
    return sums


def add_group_forms(total: Array, left: Array, right: Array, codes: Integers, forms: Array) -> None:
    """Add left' form right to each row of `total`.

    `forms` has shape (dataset_count, a, b, group_count).
    """
    left, right, forms = (np.ascontiguousarray(x) for x in (left, right, forms))
    _scatter_forms(left, right, codes, forms, total)


def add_effects(total: Array, columns: Array, codes: Integers, effects: Array) -> None:
    """Add Z b to `total`, of shape (dataset_count, n).

    `effects` has shape (dataset_count, q, group_count).
    """
    add_group_forms(total, columns, np.ones((1, 1, len(codes))), codes, effects[:, :, None])


@kernel
def _gather_products(left: Array, right: Array, codes: Integers, sums: Array) -> None:
    for j in range(len(sums)):
        left_index = j % len(left)
        right_index = j % len(right)
        for a in range(left.shape[1]):
            for b in range(right.shape[1]):
                # A group's rows are often contiguous.
                group = codes[0]
                run_sum = 0.0
                for i in range(len(codes)):
                    if codes[i] != group:
                        sums[j, a, b, group] += run_sum
                        group = codes[i]
                        run_sum = 0.0
                    run_sum += left[left_index, a, i] * right[right_index, b, i]
                sums[j, a, b, group] += run_sum


@kernel
def _scatter_forms(left: Array, right: Array, codes: Integers, forms: Array, total: Array) -> None:
    for j in range(len(total)):
        left_index = j % len(left)
        right_index = j % len(right)
        for a in range(left.shape[1]):
            for b in range(right.shape[1]):
                for i in range(len(codes)):
                    form = forms[j, a, b, np.uint64(codes[i])]
                    total[j, i] += left[left_index, a, i] * right[right_index, b, i] * form
