"""Mediation, x -> m -> y. The generator takes `size`, so every array is (datasets, n)."""

import numpy as np
from scipy import special


def generate_paths(rng, size, path):
    x = rng.normal(size=size)
    m = path * x + rng.normal(size=size)
    y = path * m + rng.normal(size=size)
    return {"x": x, "m": m, "y": y}, {"indirect_effect": path**2}


def test_both_paths(data, level, rng):
    (t_a, df_a), (t_b, df_b) = compute_t_statistics(data)
    p_value = 2 * np.maximum(special.stdtr(df_a, -abs(t_a)), special.stdtr(df_b, -abs(t_b)))
    return {"p_value": p_value}


def test_product(data, level, rng):
    (t_a, _), (t_b, _) = compute_t_statistics(data)
    return {"p_value": 2 * special.ndtr(-abs(t_a * t_b) / np.hypot(t_a, t_b))}


def compute_t_statistics(data):
    """Return (t, df) for x in m ~ x, and for m in y ~ x + m."""
    x, m, y = (data[name] - data[name].mean(axis=1, keepdims=True) for name in "xmy")
    n = x.shape[1]
    return regress(m, x, n - 2), regress(compute_residuals(y, x), compute_residuals(m, x), n - 3)


def regress(y, x, df):
    r = np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))
    return r * np.sqrt(df / (1 - r**2)), df


def compute_residuals(y, x):
    return y - x * (np.vecdot(x, y) / np.vecdot(x, x))[:, None]
