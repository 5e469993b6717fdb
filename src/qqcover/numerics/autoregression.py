"""Simulation and whitening of an AR(1) process in continuous time, with optional noise.

`decays` hold each row's correlation with the previous row, which is 0 where a series begins.
"""

import numpy as np

from qqcover.numerics.kernel import Array, kernel


def compute_decays(rho: Array, steps: Array) -> Array:
    """Return the decays, (*rho.shape, n), of rows that are `steps`, (n,), after their predecessor.

    `rho` is the correlation at one step. A series begins where the step is infinite.
    """
    unique_steps, codes = np.unique(steps, return_inverse=True)
    rho = rho[..., None]
    decays = np.abs(rho) ** unique_steps * np.where(rho < 0, -1.0, 1.0) ** unique_steps.round()
    return decays.take(codes, axis=-1)


def whiten_rows(rows: Array, decays: Array, noise: float = 0.0) -> tuple[Array, Array]:
    """Return the standardized innovations of `rows`, and the log determinant of that transform.

    `rows` has shape (1 or d, m, n), and `decays` (1 or d, g, n). `noise` is the independent
    fraction of the variance. The results have shapes (d, g, m, n) and (1 or d, g).
    """
    gains, precisions = _compute_kalman_gains(decays.reshape(-1, decays.shape[2]), noise)
    gains, precisions = gains.reshape(decays.shape), precisions.reshape(decays.shape)
    whitened = _apply_filter(np.ascontiguousarray(rows), decays, gains, precisions)
    return whitened, np.log(precisions).sum(axis=2)


@kernel
def filter_autoregressive(innovations: Array, correlations: Array) -> Array:
    """Return series with the variance and the shape of `innovations`, (dataset_count, n).

    `correlations`, (n,), holds each value's correlation with the previous one. 0 starts a series.
    """
    series = np.empty_like(innovations)
    scales = np.sqrt(1 - correlations * correlations)
    for j in range(len(series)):
        value = 0.0
        for i in range(len(correlations)):
            value = correlations[i] * value + scales[i] * innovations[j, i]
            series[j, i] = value
    return series


@kernel
def _compute_kalman_gains(decays: Array, noise: float) -> tuple[Array, Array]:
    """Return each row's gain and the reciprocal sd of its innovation, shaped like `decays`."""
    gains = np.ones(decays.shape)
    precisions = np.empty(decays.shape)
    for g in range(len(decays)):
        variance = 0.0
        for i in range(decays.shape[1]):
            retained = decays[g, i] ** 2
            if noise:
                variance = retained * variance + (1 - retained) * (1 - noise)
                gains[g, i] = variance / (variance + noise)
                precisions[g, i] = 1 / np.sqrt(variance + noise)
                variance *= 1 - gains[g, i]
            else:  # The state is observed, so this loop vectorizes.
                precisions[g, i] = 1 / np.sqrt(1 - retained)
    return gains, precisions


@kernel
def _apply_filter(rows: Array, decays: Array, gains: Array, precisions: Array) -> Array:
    _, m, n = rows.shape
    whitened = np.empty((max(len(rows), len(decays)), decays.shape[1], m, n))
    for d in range(len(whitened)):
        r = d % len(rows)
        f = d % len(decays)
        for g in range(decays.shape[1]):
            for a in range(m):
                state = 0.0
                for i in range(n):
                    value = rows[r, a, i]
                    whitened[d, g, a, i] = (value - decays[f, g, i] * state) * precisions[f, g, i]
                    state = decays[f, g, i] * (1 - gains[f, g, i]) * state + gains[f, g, i] * value
    return whitened
