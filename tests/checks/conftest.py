import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    x = rng.uniform(0, 3, 120)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.normal(size=120),
            "g": np.tile(list("abcdefghijkl"), 10),
            "w": rng.uniform(0.8, 1.2, 120),
            "skewed": np.exp(x + rng.normal(0, 0.8, 120)),
            "curved": (x - 1.5) ** 2 + rng.normal(0, 0.4, 120),
            "both": np.exp(2 * (x - 1) ** 2 + rng.normal(0, 0.8, 120)),
            "count": rng.negative_binomial(1.5, 1.5 / (1.5 + np.exp(1 + x / 2))),
        }
    )
