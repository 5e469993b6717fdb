"""A pooled effect and the variance between studies. Every array is (datasets, studies)."""

import numpy as np
from scipy import special


def generate_studies(rng, size, tau):
    variance = 4 / rng.integers(20, 200, size)
    effect = rng.normal(0.5, np.sqrt(variance + tau**2))
    return {"effect": effect, "variance": variance}, {"pooled_effect": 0.5, "tau_squared": tau**2}


def pool(data, level, rng, use_hartung_knapp):
    effect, weights = data["effect"], 1 / data["variance"]
    df = effect.shape[1] - 1
    _, q = compute_mean_and_q(effect, weights)
    scale = weights.sum(axis=1) - (weights**2).sum(axis=1) / weights.sum(axis=1)
    tau_squared = np.maximum(q - df, 0) / scale
    weights = 1 / (data["variance"] + tau_squared[:, None])
    estimate, q = compute_mean_and_q(effect, weights)
    se = np.sqrt((q / df if use_hartung_knapp else 1) / weights.sum(axis=1))
    margin = special.stdtrit(df if use_hartung_knapp else np.inf, (1 + level) / 2) * se
    interval = {"estimate": estimate, "se": se, "low": estimate - margin, "high": estimate + margin}
    return {"pooled_effect": interval, "tau_squared": {"estimate": tau_squared}}


def compute_mean_and_q(effect, weights):
    mean = np.average(effect, axis=1, weights=weights)
    return mean, (weights * (effect - mean[:, None]) ** 2).sum(axis=1)
