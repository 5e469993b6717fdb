"""Straightforward reference implementations that process one dataset at a time."""

import numpy as np
from scipy import stats


def compute_positions(n):
    a = 3 / 8 if n <= 10 else 1 / 2
    return (np.arange(1, n + 1) - a) / (n + 1 - 2 * a)


def fit_quartile_line(x):
    lower, upper = np.quantile(x, [0.25, 0.75])
    return (lower + upper) / 2, (upper - lower) / (2 * stats.norm.ppf(0.75))


def fit_huber_line(x):
    x, z = np.sort(x), stats.norm.ppf(compute_positions(len(x)))
    line = np.polyfit(z, x, 1)
    for _ in range(20):
        residuals = x - np.polyval(line, z)
        s = np.median(np.abs(residuals)) / 0.6745
        if s == 0:
            break
        line = np.polyfit(z, x, 1, w=np.sqrt(1.345 * s / np.maximum(np.abs(residuals), 1.345 * s)))
        if np.linalg.norm(residuals - (x - np.polyval(line, z))) <= 1e-4 * np.linalg.norm(
            residuals
        ):
            break
    return line[1], line[0]


def compute_se_band(x):
    p = compute_positions(len(x))
    z = stats.norm.ppf(p)
    intercept, slope = fit_quartile_line(x)
    half_width = stats.norm.ppf(0.975) * slope * np.sqrt(p * (1 - p) / len(x)) / stats.norm.pdf(z)
    return intercept + slope * z - half_width, intercept + slope * z + half_width


def simulate_band(x, rng, draws, rescaled):
    """Return the envelope band of `x` if `rescaled`, and otherwise the bootstrap band."""
    simulations = rng.standard_normal((draws, len(x)))
    simulations -= simulations.mean(axis=1, keepdims=True)
    if rescaled:
        simulations /= simulations.std(axis=1, ddof=1, keepdims=True)
    limits = np.quantile(np.sort(simulations), [0.025, 0.975], axis=0)
    return np.mean(x) + np.std(x, ddof=1) * limits


def count_outside(x, band):
    return int(np.sum((np.sort(x) < band[0]) | (np.sort(x) > band[1])))


def binomial_standard_error(rate, trials):
    return np.sqrt(rate * (1 - rate) / trials)
