"""Benchmarks of one simulation of a default check, against one fit in statsmodels."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.signal import lfilter
from scipy.special import expit
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel

from benchmarks.checks import run_check
from benchmarks.timing import (
    QQCOVER,
    BenchmarkRow,
    measure_best_time,
    measure_marginal_time,
    measure_peak_megabytes,
    run_study,
)

LINKS = sm.families.links
TRIALS = 20
POISSON_STUDY = {
    "n": 50,
    "design": {"covariates": {"x": {"family": "normal"}}},
    "coefficients": {"Intercept": 1, "x": 0.4},
    "distributions": {"poisson": {"response": "poisson"}},
}


def create_glm_fitter(family: Any) -> Callable[..., Any]:
    return lambda y, x: sm.GLM(y, x, family).fit()


def create_likelihood_fitter(model: Any) -> Callable[..., Any]:
    return lambda y, x: model(y, x).fit(disp=0)


def draw_negative_binomial(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return rng.negative_binomial(3, 3 / (3 + np.exp(eta)))


def draw_binary(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return 1 * (rng.logistic(eta) > 1.5)


def draw_beta(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return rng.beta(10 * expit(eta - 1.5), 10 * expit(1.5 - eta))


def inflate_zeros(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return counts * (rng.random(len(counts)) > 0.25)


def draw_gamma(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return rng.gamma(4, np.exp(eta))


# For each family and link, how to draw a response, and how statsmodels fits it.
MODELS = {
    ("gaussian", None): (lambda rng, eta: rng.normal(eta), lambda y, x: sm.OLS(y, x).fit()),
    ("poisson", None): (
        lambda rng, eta: rng.poisson(np.exp(eta)),
        create_glm_fitter(sm.families.Poisson()),
    ),
    ("negative_binomial", None): (
        draw_negative_binomial,
        create_likelihood_fitter(sm.NegativeBinomial),
    ),
    ("negative_binomial_1", None): (
        draw_negative_binomial,
        create_likelihood_fitter(partial(sm.NegativeBinomial, loglike_method="nb1")),
    ),
    ("zero_inflated_poisson", None): (
        lambda rng, eta: inflate_zeros(rng.poisson(np.exp(eta)), rng),
        create_likelihood_fitter(sm.ZeroInflatedPoisson),
    ),
    ("zero_inflated_negative_binomial", None): (
        lambda rng, eta: inflate_zeros(draw_negative_binomial(rng, eta), rng),
        create_likelihood_fitter(sm.ZeroInflatedNegativeBinomialP),
    ),
    ("binomial", None): (draw_binary, create_glm_fitter(sm.families.Binomial())),
    ("binomial", "probit"): (draw_binary, create_glm_fitter(sm.families.Binomial(LINKS.Probit()))),
    ("beta_binomial", None): (lambda rng, eta: rng.binomial(TRIALS, draw_beta(rng, eta)), None),
    ("beta", None): (draw_beta, create_likelihood_fitter(BetaModel)),
    ("gamma", None): (draw_gamma, create_glm_fitter(sm.families.Gamma(LINKS.Log()))),
    ("gamma", "inverse"): (draw_gamma, create_glm_fitter(sm.families.Gamma())),
    ("student_t", None): (
        lambda rng, eta: eta + rng.standard_t(4, len(eta)),
        create_likelihood_fitter(TLinearModel),
    ),
}
# For each model of a variance or of the zeros: its keywords, how to draw it, and how to fit it.
VARIANCE_MODELS = {
    "gaussian with `dispersion`": (
        {"dispersion": "~ x"},
        lambda rng, eta: rng.normal(eta, np.exp(eta)),
        None,
    ),
    "beta with `dispersion`": (
        {"family": "beta", "dispersion": "~ x"},
        draw_beta,
        lambda y, x: BetaModel(y, x, exog_precision=x).fit(disp=0),
    ),
    "poisson with `zero_inflation`": (
        {"family": "poisson", "zero_inflation": "~ x"},
        lambda rng, eta: inflate_zeros(rng.poisson(np.exp(eta)), rng),
        lambda y, x: sm.ZeroInflatedPoisson(y, x, exog_infl=x).fit(disp=0),
    ),
    "AR(1) errors": (
        {"correlation": "ar1", "time": "time"},
        lambda rng, eta: eta + lfilter([1], [1, -0.6], rng.normal(size=len(eta))),
        lambda y, x: sm.tsa.ARIMA(y, x, order=(1, 0, 0), trend="n").fit(),
    ),
}
LARGE_SAMPLE_FAMILIES = (
    "gaussian",
    "poisson",
    "negative_binomial",
    "binomial",
)  # also timed on many rows


def compare_with_fit(
    case: str,
    run: Callable[[], Any],
    repeats: int,
    fit: Callable[..., Any] | None,
    responses: list[np.ndarray],
    x: np.ndarray,
) -> BenchmarkRow:
    """Time one simulation of the check `run`, beside one `fit` of `responses` on `x`."""
    qqcover_time = measure_best_time(run, repeats) / run().simulations
    if fit is None:
        return BenchmarkRow(case, qqcover_time)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
        peer_time = measure_best_time(lambda: [fit(y, x) for y in responses], 2) / len(responses)
    return BenchmarkRow(case, qqcover_time, "statsmodels", peer_time)


def benchmark_variance_models(rng: np.random.Generator, n: int = 100) -> Iterator[BenchmarkRow]:
    """Time each of VARIANCE_MODELS on `n` rows with one covariate."""
    x = sm.add_constant(rng.normal(size=n))
    for name, (keywords, draw, fit) in VARIANCE_MODELS.items():
        responses = [draw(rng, x @ [1.5, 0.4]) for _ in range(10)]
        frame = pd.DataFrame({"y": responses[0], "x": x[:, 1], "time": np.arange(n)})
        run = partial(run_check, frame, "y ~ x", draws=2000, **keywords)
        yield compare_with_fit(f"{name}, per simulation, n = {n}", run, 2, fit, responses, x)


def benchmark_refits(options: Namespace) -> Iterator[BenchmarkRow]:
    rng = np.random.default_rng(0)
    for n, k, draws, fits in (100, 3, 2000, 20), (10_000, 20, 200, 1):
        x = sm.add_constant(rng.normal(size=(n, k - 1)))
        eta = 1.5 + x[:, 1:].sum(axis=1) * 0.4 / np.sqrt(k)
        for (family, link), (draw, fit) in MODELS.items():
            if n > 100 and (link or family not in LARGE_SAMPLE_FAMILIES):
                continue
            responses = [draw(rng, eta) for _ in range(fits)]
            frame = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=responses[0])
            trials = np.full(n, TRIALS) if family == "beta_binomial" else None
            model = {"family": family, "link": link, "trials": trials}
            function = partial(run_check, frame, "y ~ .", draws=draws, **model)
            name = f"{family} ({link})" if link else family
            case = f"{name}, per simulation, n = {n:,}, {k} coefficients"
            yield compare_with_fit(case, function, 3 if n == 100 else 1, fit, responses, x)
    yield from benchmark_variance_models(rng)
    with TemporaryDirectory() as directory:
        frame.to_parquet(path := Path(directory, "data.parquet"))
        arguments = "check", path, "--formula", "y ~ .", "--family", "binomial"
        yield BenchmarkRow(
            "binomial check at that size: memory",
            measure_peak_megabytes(*QQCOVER, *arguments),
            unit="MB",
        )
    per_dataset = measure_marginal_time(partial(run_study, POISSON_STUDY), 1000)
    yield BenchmarkRow("study of Poisson models with a band, n = 50, per dataset", per_dataset)
