"""Every model in the catalogue, and one defined only here, works in studies, checks and plots."""

import json
from dataclasses import dataclass
from typing import ClassVar

import naive
import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

import qqcover
from qqcover.catalogue.entry import CatalogueEntry
from qqcover.catalogue.models import MODELS
from qqcover.models.links import log
from qqcover.models.model import Model, create_fit_masking_failures
from qqcover.models.prediction import LocationScaleDistribution

PARAMETERS = {
    "dispersion": 1.5,
    "scale": 0.5,
    "theta": 3,
    "shape": 4,
    "precision": 8,
    "zero_inflation": 0.2,
}


@dataclass(frozen=True)
class WaitingTimeModel(Model):
    """Exponential waiting times, fitted by least squares on their logarithms."""

    title = "a model of waiting times"
    residual_kinds: ClassVar = {"quantile": True}
    links = ("log",)
    response_parameters = ()

    def validate_data(self, dataset):
        if dataset.response[0].min() <= 0:
            raise qqcover.InputError("a waiting time is positive.")

    def fit(self, dataset, start=None):
        design = dataset.design
        coordinates = design.basis.project_responses(np.log(dataset.response) + np.euler_gamma)[0]
        mean = np.exp(design.basis.compute_linear_predictor(coordinates, design.offset))
        return create_fit_masking_failures(design.basis.to_coefficients(coordinates), mean)

    def log_likelihood(self, dataset, fit):
        return -(np.log(fit.mean) + dataset.response / fit.mean).sum(axis=1)

    def compute_covariance(self, dataset, fit):
        return np.pi**2 / 6 * dataset.design.basis.compute_covariance()

    def predict_distribution(self, design, fit):
        return LocationScaleDistribution(stats.expon(), np.zeros_like(fit.mean), fit.mean)

    def simulate_responses(self, design, fit, rng, draws):
        return rng.exponential(fit.mean, (draws, design.n))

    def draw_responses(self, rng, design, predictor):
        return rng.exponential(np.exp(predictor))

    def compute_residuals(self, kind, dataset, fit, rng):
        return ndtri(-np.expm1(-dataset.response / fit.mean)).clip(max=8)

    def compute_scores(self, dataset, fit):
        return (np.log(dataset.response / fit.mean) + np.euler_gamma) * np.sqrt(6) / np.pi


@pytest.fixture(autouse=True)
def register_custom_model(monkeypatch):
    monkeypatch.setitem(
        MODELS, "waiting", CatalogueEntry(lambda: WaitingTimeModel(log), "waiting times")
    )


def run_study(run, name, replicates):
    model = MODELS[name].load()
    distribution = {"family": "normal"}
    if model.response_parameters is not None:
        parameters = {key: PARAMETERS[key] for key in model.response_parameters}
        distribution = {"response": name} | parameters
    return run(
        n=40, replicates=replicates, design={"covariates": {"x": "normal"}}, models={"fit": name},
        coefficients={"Intercept": 0.8, "x": 0.4},
        bands={"check": {"method": "check", "draws": 99}},
        distributions={"right": distribution | ({"trials": 9} if model.has_trials else {})},
    )  # fmt: skip


@pytest.mark.parametrize("name", [*MODELS, "waiting"])
def test_model_supports_study_check_summary_and_figure(name, run, tmp_path):
    model = MODELS[name].load()
    study = run_study(run, name, 20)
    assert study.rates.kind.tolist() == ["false_positive"]
    assert study.rates.failures[0] == 0
    slope = study.estimates.set_index("term").loc["x"]
    assert abs(slope["mean"] - 0.4) < 4 * slope.bias_mcse + 0.05  # small samples have some bias

    data = qqcover.replay(study, "right", 40, 3).data
    trials = 9 if model.has_trials else None
    result = qqcover.check(data, "y ~ x", family=name, trials=trials, draws=200)
    assert model.title in str(result)
    actual = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (actual["family"], list(actual["coefficients"])) == (name, ["Intercept", "x"])
    assert actual["aic"] > -2 * actual["log_likelihood"]
    aspects = [row["aspect"] for row in actual["aspects"]]
    assert set(aspects) == set(study.aspects.aspect) >= {"shape", "trend", "spread"}
    assert len(result.figure().axes) == len(aspects)
    result.save(tmp_path / "check.png")


def test_custom_model_type_i_error_matches_alpha(run):
    rate = run_study(run, "waiting", 1000).rates.rate[0]
    assert abs(rate - 0.05) < 3.5 * naive.binomial_standard_error(0.05, 1000)
