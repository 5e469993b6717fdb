"""The response at a new x, after n observations about a line with gamma errors."""

import math

import numpy as np
from scipy import special


def generate_line(rng, n, shape):
    x = rng.normal(size=n + 1)
    y = x + rng.gamma(shape, shape**-0.5, n + 1)
    return {"x": x[:n], "y": y[:n], "new_x": x[n]}, {"new_y": y[n]}


def predict_conformal(data, level, rng):
    x, y, half = data["x"], data["y"], len(data["y"]) // 2
    line = np.polyfit(x[:half], y[:half], 1)
    scores = np.append(np.sort(abs(y[half:] - np.polyval(line, x[half:]))), np.inf)
    margin = scores[math.ceil(round(level * len(scores), 9)) - 1]
    prediction = np.polyval(line, data["new_x"])
    return {"low": prediction - margin, "high": prediction + margin}


def predict_normal(data, level, rng):
    x, y, n = data["x"], data["y"], len(data["y"])
    line = np.polyfit(x, y, 1)
    leverage = (1 + (data["new_x"] - x.mean()) ** 2 / x.var()) / n
    se = np.std(y - np.polyval(line, x), ddof=2) * np.sqrt(1 + leverage)
    margin = special.stdtrit(n - 2, (1 + level) / 2) * se
    prediction = np.polyval(line, data["new_x"])
    return {"low": prediction - margin, "high": prediction + margin}
