"""Measure the error of `estimate_coverage`, averaged over datasets of 200 rows.

The true coverage is simulated in plain NumPy, from the data-generating distribution. For least
squares, the wild bootstrap's estimate is shown too. Each figure is for the last coefficient, except
the maximum error, which is over all coefficients and both confidence intervals. "in range" is the
fraction of datasets whose range for the usual interval holds its true coverage, for the worst term.

Usage: interval_coverage.py [dataset count] [part of a design's name]
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special, stats

from qqcover.catalogue.models import MODELS
from qqcover.checks.advice.coverage import estimate_coverage
from qqcover.dataset import Design, GroupingFactor
from qqcover.numerics.kernel import Array

N = 200
TRUE_DRAWS = 8000
DRAWS = 200
TRIALS = 20
DATASET_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 100
DESIGN_FILTER = sys.argv[2] if len(sys.argv) > 2 else ""
METHODS = "usual", "hc3"
rng = np.random.default_rng(1)

x = rng.normal(size=N)
other_predictors = rng.normal(size=(4, N))
rare_group = 1.0 * (np.arange(N) < N // 10)
DESIGNS = {  # the error variance depends on the last column
    "normal x": [x],
    "skewed x": [np.exp(0.8 * x) / 1.2],
    "groups of 180 and 20": [rare_group],
    "five predictors": [*other_predictors, x],
}
ERRORS = {
    "normal": lambda x, size: rng.normal(size=size),
    "lognormal": lambda x, size: rng.lognormal(size=size) - np.exp(0.5),
    "t, 3 df": lambda x, size: rng.standard_t(3, size),
    "sd exp(0.7 x)": lambda x, size: np.exp(0.7 * np.minimum(x, 3)) * rng.normal(size=size),
    "sd exp(-x)": lambda x, size: np.exp(-x) * rng.normal(size=size),
    "sd 0.3 + |x|": lambda x, size: (0.3 + np.abs(x)) * rng.normal(size=size),
    "sd 1.1 + tanh(x - 1)": lambda x, size: (1.1 + np.tanh(x - 1)) * rng.normal(size=size),
    "skewed, sd exp(0.4 x)": lambda x, size: np.exp(0.4 * x) * (rng.exponential(size=size) - 1),
}
RESPONSES = {  # the family that is fitted, and the response for its fitted mean
    "Poisson": ("poisson", lambda mean, size: rng.poisson(mean, size)),
    "theta 2": ("poisson", lambda mean, size: rng.poisson(mean * rng.gamma(2, 0.5, size))),
    "3 x mean": ("poisson", lambda mean, size: rng.poisson(rng.gamma(mean / 2, 2, size))),
    "30% zeros": ("poisson", lambda m, size: rng.poisson(m / 0.7, size) * (rng.random(size) < 0.7)),
    "precision 5": (
        "binomial",
        lambda p, size: rng.binomial(TRIALS, rng.beta(5 * p, 5 - 5 * p, size)),
    ),
    "lognormal": ("gamma", lambda mean, size: mean * rng.lognormal(-0.32, 0.8, size)),
}


def compute_coverage(family: str, terms: Array, y: Array, truth: Array) -> Array:
    """Return the coverage of `truth` by the usual and HC3 intervals of `y`, with shape (2, k)."""
    k = len(terms)
    trials = TRIALS if family == "binomial" else 1
    b = np.tile(truth, (len(y), 1))
    for _ in range(2 if family == "gaussian" else 7):  # Fisher scoring
        eta = b @ terms
        mean = {"gaussian": eta, "binomial": special.expit(eta)}.get(
            family, np.exp(eta.clip(max=50))
        )
        weight = {"poisson": mean, "binomial": trials * mean * (1 - mean)}.get(
            family, np.ones((1, N))
        )
        score = (y - trials * mean) / (mean if family == "gamma" else 1)
        influence = np.linalg.inv((terms * weight[:, None]) @ terms.T) @ terms
        b = b + (influence @ score[..., None])[..., 0]
    leverage = weight * (influence * terms).sum(axis=1)
    variance = (influence**2 @ weight[..., None])[..., 0]
    if family == "gaussian":
        variance = variance * (score**2).sum(axis=1, keepdims=True) / (N - k)
    elif family == "gamma":  # over the shape of maximum likelihood, by Minka's approximation
        s = (score - np.log1p(score)).mean(axis=1, keepdims=True)
        variance = variance * 12 * s / (3 - s + np.sqrt((s - 3) ** 2 + 24 * s))
    hc3 = (influence**2 @ ((score / (1 - leverage)) ** 2)[..., None])[..., 0]
    quantile = stats.t.ppf(0.975, N - k if family == "gaussian" else np.inf)
    return np.array([((b - truth) ** 2 <= quantile**2 * v).mean(axis=0) for v in (variance, hc3)])


def compute_wild_bootstrap_coverage(terms: Array, y: Array) -> Array:
    hat = terms.T @ np.linalg.solve(terms @ terms.T, terms)
    residuals = (y - y @ hat) / np.sqrt(1 - hat.diagonal())
    resampled = (residuals[:, None] * rng.choice([-1, 1], (len(y), 50, N))).reshape(-1, N)
    return compute_coverage("gaussian", terms, resampled, np.zeros(len(terms)))


def compare_coverages(
    design_name: str, name: str, family: str, draw: Callable[..., Array]
) -> dict[str, object]:
    columns = DESIGNS[design_name]
    terms = np.array([np.ones(N), *columns])
    model = MODELS[family].load()
    truth = np.array([-0.5 if family == "binomial" else 1, *[0.3] * len(columns)])
    mean = model.link.inverse(truth @ terms)
    y = (
        mean + draw(columns[-1], (TRUE_DRAWS, N))
        if family == "gaussian"
        else draw(mean, (TRUE_DRAWS, N))
    )
    y = y.astype(float)
    is_grouped = columns[0] is rare_group
    design = Design(
        terms[None], np.zeros(N), np.ones(N), np.full(N, TRIALS if model.has_trials else 1.0),
        predictors={} if is_grouped else {str(j): c[None] for j, c in enumerate(columns)},
        factors={"group": GroupingFactor(rare_group.astype(int), ("0", "1"))} if is_grouped else {},
    )  # fmt: skip
    tables = [
        estimate_coverage(model, design, response, range(len(terms)), 0.95, rng, DRAWS, METHODS)
        for response in y[:DATASET_COUNT]
    ]
    estimates = np.array([table["coverage"] for table in tables]).reshape(DATASET_COUNT, -1, 2).mT
    actual = compute_coverage(family, terms, y, truth)
    estimated = estimates.mean(axis=0)
    row = {"design": design_name, "family": family, "data": name}
    row |= {
        "usual": actual[0, -1],
        "estimate": estimated[0, -1],
        "se": stats.sem(estimates[:, 0, -1]),
    }
    row |= {
        "hc3": actual[1, -1],
        "estimate (hc3)": estimated[1, -1],
        "max error": np.abs(estimated - actual).max(),
    }
    low, high = (np.array([table[name][::2] for table in tables]) for name in ("low", "high"))
    row["in range"] = ((low <= actual[0]) & (actual[0] <= high)).mean(axis=0).min()
    row["range width"] = (high - low)[:, -1].mean()
    if family == "gaussian":
        row["wild max error"] = np.abs(
            compute_wild_bootstrap_coverage(terms, y[:DATASET_COUNT]) - actual
        ).max()
    return row


cases = [(name, "gaussian", draw) for name, draw in ERRORS.items()]
cases += [(name, *case) for name, case in RESPONSES.items()]
table = pd.DataFrame(
    compare_coverages(design_name, *case)
    for design_name in DESIGNS
    if DESIGN_FILTER in design_name
    for case in cases
)
print(table.round(3).to_string(index=False, na_rep=""))
by_design = table.assign(within=table["max error"].round(3) <= 0.02).groupby("design", sort=False)
print(by_design.agg({"max error": "max", "within": "sum", "wild max error": "max"}).round(3))
