"""The groups of rows within which a time orders them."""

import numpy as np

from qqcover.dataset import Design
from qqcover.numerics.kernel import Array, Integers


def select_series_groups(design: Design, values: Array) -> tuple[str, Integers] | None:
    """Return the name and codes of the grouping within which `values`, (n,), order the rows.

    It is the cluster, or else the random term that leaves the fewest ties, or else a factor that
    leaves none. A grouping within which `values` do not vary is never chosen.
    """
    _, ranks = np.unique(values, return_inverse=True)

    def count_cells(codes: Integers) -> int:
        return len(np.unique(codes * design.n + ranks))

    clusters = [("cluster", design.cluster.codes)] if design.cluster else []
    random_groups = [(term.name, term.codes) for term in design.random_terms]
    factors = [
        (name, factor.codes)
        for name, factor in design.factors.items()
        if 2 * ranks.max() < design.n == count_cells(factor.codes)
    ]
    for groupings in clusters, random_groups, factors:
        if varying := [item for item in groupings if count_cells(item[1]) > item[1].max() + 1]:
            return max(varying, key=lambda item: (count_cells(item[1]), -item[1].max()))
    return None
