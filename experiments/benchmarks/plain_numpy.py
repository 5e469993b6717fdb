"""The same studies in well-vectorized NumPy, as a careful user would write them."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri

type Sampler = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def compute_quantile(sorted_values: np.ndarray, p: float) -> np.ndarray:
    index = (sorted_values.shape[1] - 1) * p
    left = sorted_values[:, int(index)]
    right = sorted_values[:, int(index) + 1]
    return left + (right - left) * (index % 1)


def compute_positions(n: int) -> np.ndarray:
    a = 0.375 if n <= 10 else 0.5
    return (np.arange(n) + 1 - a) / (n + 1 - 2 * a)


def run_study(sizes: Sequence[int], distributions: Sequence[Sampler], replicates: int) -> None:
    """Count the points outside the se and bootstrap bands, with an envelope per 1,000 datasets."""
    rng = np.random.default_rng()
    for n in sizes:
        p = compute_positions(n)
        histograms = np.zeros((len(distributions), 2, n + 1))
        z = ndtri(p)
        margin = 1.959964 * np.sqrt(2 * np.pi * p * (1 - p) / n) * np.exp(z * z / 2)
        for _ in range(replicates // 1000):
            null = np.sort(rng.standard_normal((1000, n)))
            ranks = np.sort((null - null.mean(axis=1, keepdims=True)).T.copy())
            low = compute_quantile(ranks, 0.025)
            high = compute_quantile(ranks, 0.975)
            for histogram, draw in zip(histograms, distributions, strict=True):
                x = np.sort(draw(rng, (1000, n)))
                x = x - x.mean(axis=1, keepdims=True)
                first = compute_quantile(x, 0.25)
                third = compute_quantile(x, 0.75)
                middle = (first + third)[:, None] / 2
                slope = (third - first)[:, None] / 1.3489795
                sd = np.sqrt(np.vecdot(x, x) / (n - 1))[:, None]
                se = np.abs(x - middle - slope * z) > slope * margin
                bootstrap = (x < sd * low) | (x > sd * high)
                histogram += [
                    np.bincount(outside.sum(axis=1), minlength=n + 1) for outside in (se, bootstrap)
                ]


def fit_moments_line(x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x.mean(axis=1), x.std(axis=1, ddof=1)


def fit_ols_line(x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x.mean(axis=1), x @ (z / (z @ z))


def fit_quartile_line(x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first = compute_quantile(x, 0.25)
    third = compute_quantile(x, 0.75)
    return (first + third) / 2, (third - first) / 1.3489795


LINES = {"moments": fit_moments_line, "ols": fit_ols_line, "quartile": fit_quartile_line}


def run_line_study(line: Callable, n: int, replicates: int) -> None:
    """Count the points outside fixed limits around `line`, in `replicates` samples of size `n`."""
    rng = np.random.default_rng()
    z = ndtri(compute_positions(n))
    histogram = np.zeros(n + 1)
    for _ in range(replicates // 1000):
        x = np.sort(rng.standard_normal((1000, n)))
        intercept, slope = (values[:, None] for values in line(x, z))
        outside = np.abs(x - intercept - slope * z) > slope * 0.5
        histogram += np.bincount(outside.sum(axis=1), minlength=n + 1)
