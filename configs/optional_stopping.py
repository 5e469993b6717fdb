"""Repeated z tests of accumulating data. Every array is (datasets, looks)."""

import numpy as np
from scipy import special

STAGE_SIZE = 10


def generate_looks(rng, size, effect):
    return {"stage_mean": rng.normal(effect, STAGE_SIZE**-0.5, size)}, {"effect": effect}


def stop_early(data, level, rng, use_bonferroni):
    looks = np.arange(1, data["stage_mean"].shape[1] + 1)
    means = data["stage_mean"].cumsum(axis=1) / looks
    p_values = 2 * special.ndtr(-abs(means) * np.sqrt(STAGE_SIZE * looks))
    if use_bonferroni:
        p_values = np.minimum(p_values * len(looks), 1)
    last = ((p_values <= 1 - level) | (looks == len(looks))).argmax(axis=1)
    rows = np.arange(len(last))
    result = {"estimate": means[rows, last], "p_value": p_values[rows, last]}
    return {"effect": result, "observation_count": STAGE_SIZE * looks[last]}
