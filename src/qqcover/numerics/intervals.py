"""Kernels for values that are known only to lie in intervals."""

import numpy as np

from qqcover.numerics.kernel import Array, kernel


@kernel
def find_cells(
    y: Array, knots: Array, spacings: Array, support_lower: float, support_upper: float
) -> tuple[Array, Array]:
    """Return the midpoint and width of the cell of each value in `y`, of shape (n,).

    Cell j of segment s surrounds `knots[s] + j * spacings[s]` and ends halfway to its neighbors.
    """
    midpoints = np.empty(len(y))
    widths = np.empty(len(y))
    last = len(spacings) - 1
    inner_knots = knots[1:-1]
    for i in range(len(y)):
        segment = np.searchsorted(inner_knots, y[i]) if last else 0
        below = spacings[segment]
        above = below
        level = knots[segment] + above * np.rint((y[i] - knots[segment]) / above)
        if segment > 0 and level == knots[segment]:
            below = spacings[segment - 1]
        elif segment < last and level > knots[segment + 1] - above / 2:
            level = knots[segment + 1]
            above = spacings[segment + 1]
        below = min(below / 2, level - min(support_lower, y[i]))
        above = min(above / 2, max(support_upper, y[i]) - level)
        midpoints[i] = level + (above - below) / 2
        widths[i] = below + above
    return midpoints, widths


def compute_interval_quantiles(midpoints: Array, widths: Array) -> Array:
    """Return the (i + 1/2) / n quantiles of a mixture of n uniform intervals, for each dataset.

    All arrays have the shape (dataset_count, n). Equal intervals give evenly spaced points, and an
    isolated interval gives its midpoint. The lower and upper ends are paired in sorted order, which
    changes the mixture only where one interval contains another.
    """
    half_widths = widths / 2
    lower, upper = (ufunc(midpoints, half_widths, order="C") for ufunc in (np.subtract, np.add))
    lower.sort()
    upper.sort()
    return invert_mixture_cdf(lower, upper)


@kernel
def invert_mixture_cdf(lower: Array, upper: Array) -> Array:
    """Return mixture quantiles from the sorted ends `lower` and `upper`, overwriting `upper`."""
    dataset_count, n = lower.shape
    quantiles = np.full((dataset_count, n), np.nan)
    densities = np.empty(n)
    for dataset in range(dataset_count):
        starts = lower[dataset]
        ends = upper[dataset]
        if not np.isfinite(starts[0] + ends[n - 1]):
            continue
        min_width = 1e-9 * (ends[n // 2] - starts[n // 4]) + 1e-300
        for i in range(n):
            ends[i] = max(ends[i], starts[i] + min_width + 1e-15 * abs(starts[i]))
            densities[i] = 1 / (ends[i] - starts[i])
        start_count = end_count = rank = 0
        position = starts[0]
        mass = 0.0
        density = 0.0
        while end_count < n:
            is_start = start_count < n and starts[start_count] < ends[end_count]
            next_position = starts[start_count] if is_start else ends[end_count]
            next_mass = mass + density * (next_position - position)
            while rank < start_count and rank + 0.5 <= next_mass:
                quantiles[dataset, rank] = position + max(rank + 0.5 - mass, 0.0) / density
                rank += 1
            position = next_position
            mass = next_mass
            if is_start:
                density += densities[start_count]
                start_count += 1
            else:
                density -= densities[end_count]
                end_count += 1
                if end_count == start_count:  # No interval is open, so discard accumulated error.
                    mass = float(end_count)
                    density = 0.0
    return quantiles
