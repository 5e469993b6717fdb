"""A diagnostic and an observation process that are defined only here, with one entry each."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import qqcover
from qqcover.catalogue.bands import ASPECTS, OBSERVATION_PROCESSES
from qqcover.catalogue.entry import CatalogueEntry
from qqcover.diagnostics.diagnostic import Diagnostic
from qqcover.models.observation import ObservationProcess


class AutocorrelationDiagnostic(Diagnostic):
    aspect = "lag_one"

    def compute_statistic(self, batch):
        scores = batch.scores[:, np.argsort(batch.design.input_positions)]
        products = (scores[:, 1:] * scores[:, :-1]).sum(axis=1)
        return (products / (scores**2).sum(axis=1))[:, None]


class Ceiling(ObservationProcess):
    def __init__(self, limit):
        self.limit = limit

    @classmethod
    def infer(cls, data, resolution):
        limit = data.y.max()
        return cls(limit) if (data.y == limit).sum() > 1 else None

    def record(self, y):
        return np.minimum(y, self.limit)

    def estimate_latent_model(self, y, data, plot):
        """Fit a Tobit regression by maximum likelihood."""
        terms = data.design.terms[0]

        def compute_loss(parameters):
            latent = stats.norm(parameters[1:] @ terms, np.exp(parameters[0]))
            return -np.where(y < self.limit, latent.logpdf(y), latent.logsf(y)).sum()

        estimates = optimize.minimize(compute_loss, [0, *data.fit.coefficients[0]]).x
        coefficients = estimates[None, 1:]
        parameters = {"scale": np.exp(estimates[:1])}
        mean = coefficients @ terms
        fit = replace(data.fit, coefficients=coefficients, mean=mean, parameters=parameters)
        return data.model, fit


@pytest.fixture
def autocorrelation_entry(monkeypatch):
    entry = CatalogueEntry(lambda: [AutocorrelationDiagnostic], "lag-1 autocorrelation")
    monkeypatch.setitem(ASPECTS, "lag_one", entry)


@pytest.mark.usefixtures("autocorrelation_entry")
def test_custom_diagnostic_detects_autocorrelated_counts(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    wave = np.sin(np.arange(200) / 5)
    y = stats.poisson.ppf(stats.norm.cdf(wave + 0.7 * rng.normal(size=200)), np.exp(1 + 0.3 * x))
    result = qqcover.check({"x": x, "y": y}, "y ~ x", family="poisson", draws=199)
    assert result.aspects.query("flagged").aspect.tolist() == ["lag_one"]
    assert "the lag one statistic is 0." in str(result)
    assert [panel.aspect for panel in result.test_result.results[-1].create_panels()] == ["lag_one"]
    result.save(tmp_path / "check.png")
    assert (tmp_path / "check.png").stat().st_size

    order = rng.permutation(200)
    shuffled = qqcover.check({"x": x[order], "y": y[order]}, "y ~ x", family="poisson", draws=199)
    assert shuffled.consistent


@pytest.mark.usefixtures("autocorrelation_entry")
def test_custom_diagnostic_type_i_error_matches_alpha_in_study(run):
    study = run(
        n=30,
        replicates=200,
        level=0.8,
        design={"covariates": {"x": "normal"}},
        coefficients={"Intercept": 1, "x": 0.4},
        distributions={"right": {"response": "poisson"}},
        models={"fit": "poisson"},
        bands={"check": {"method": "check", "draws": 99, "aspects": ["lag_one"]}},
    )
    assert study.aspects.aspect.tolist() == ["lag_one"]
    assert abs(study.aspects.rate.item() - 0.2) < 3.5 * np.sqrt(0.2 * 0.8 / 200)


def test_custom_observation_process_accounts_for_ceiling(monkeypatch):
    def count_rejections():
        rng = np.random.default_rng(0)
        rejection_count = 0
        for seed in range(20):
            x = rng.normal(size=100)
            table = {"x": x, "y": np.minimum(x + rng.normal(size=100), 1)}
            result = qqcover.check(table, "y ~ x", resolution=0, draws=99, seed=seed)
            rejection_count += not result.consistent
        return rejection_count

    assert count_rejections() == 20
    monkeypatch.setitem(OBSERVATION_PROCESSES, "ceiling", CatalogueEntry(lambda: Ceiling, "a cap"))
    assert count_rejections() <= stats.binom.ppf(0.999, 20, 0.05)
