"""The contract of every diagnostic in the catalogue."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import qqcover
from qqcover.catalogue.bands import ASPECTS
from qqcover.dataset import Dataset
from qqcover.models.observation import EXACT, FittedBatch
from qqcover.report.effects import format_effect, format_measure

CLASSES = [cls for entry in ASPECTS.values() for cls in entry.load()]
CASES = {
    "censored": ("capped ~ x + factor", "gaussian"),
    "counts": ("count ~ x + factor", "poisson"),
    "mixed": ("y ~ x + (1 | subject)", "gaussian"),
    "dependent": ("count ~ 1", "poisson"),
}
DEPENDENCE_COLUMNS = {"time": "x", "cluster": "subject", "coordinates": ("x", "y")}
each_class = pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)


def create_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=90)
    subject = np.arange(90) % 10
    y = x + rng.normal(size=10)[subject] + rng.normal(size=90)
    return pd.DataFrame(
        {
            "x": x,
            "y": y,
            "capped": np.minimum(y, np.quantile(y, 0.8)),
            "count": rng.poisson(np.exp(0.5 + 0.4 * x)),
            "factor": rng.choice(list("abc"), 90),
            "subject": subject.astype(str),
        }
    )


@cache
def run_case(name, level=0.95, is_shuffled=False):
    table = create_table()
    if is_shuffled:
        table = table.sample(frac=1, random_state=1)
    formula, family = CASES[name]
    columns = DEPENDENCE_COLUMNS if name == "dependent" else {}
    return qqcover.check(table, formula, family=family, level=level, draws=199, **columns)


def find_results(cls, **options):
    """Return each check that has a diagnostic of type `cls`, paired with that result."""
    checks = [run_case(name, **options) for name in CASES]
    pairs = [
        (check, result)
        for check in checks
        for result in check.test_result.results
        if type(result.diagnostic) is cls
    ]
    assert pairs, f"CASES needs a model to which {cls.__name__} applies."
    return pairs


@pytest.mark.parametrize("aspect", ASPECTS)
def test_diagnostic_aspect_matches_catalogue_key(aspect):
    assert {cls.aspect for cls in ASPECTS[aspect].load()} == {aspect}


@each_class
def test_statistic_has_one_independent_row_per_dataset(cls):
    for check, result in find_results(cls):
        data = result.data
        rng = np.random.default_rng(0)
        y = np.vstack([data.model.simulate_responses(data.design, data.fit, rng, 3), data.y])
        batch = EXACT.fit_recorded(data.model, Dataset(data.design, y), check.procedure.qq, rng)
        curves = result.diagnostic.compute_statistic(batch)
        assert curves.shape == (4, len(result.curve))
        assert np.isfinite(curves).all()
        np.testing.assert_allclose(curves[3], result.curve, atol=1e-3)


@each_class
def test_failed_fit_sets_nan_only_in_its_dataset(cls):
    for check, result in find_results(cls):
        data = result.data
        dataset = Dataset(data.design, np.vstack([np.full_like(data.y, np.nan), data.y]))
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            fit = data.model.fit(dataset)
            residuals = check.procedure.qq.compute_residuals(dataset, fit, rng)
            batch = FittedBatch(data.model, data.design, dataset.response, fit, residuals)
            curves = result.diagnostic.compute_statistic(batch)
        assert np.isnan(curves[0]).all()
        np.testing.assert_allclose(curves[1], result.curve, atol=1e-3)


@each_class
def test_rejection_matches_panel_exceedance(cls):
    for level in 0.05, 0.5, 0.95:
        for check, result in find_results(cls, level=level):
            is_outside = any(panel.outside.any() for panel in result.create_panels())
            assert is_outside == (result.p_value <= check.test_result.alpha)


@each_class
def test_statistic_is_invariant_to_row_order(cls):
    pairs = zip(find_results(cls), find_results(cls, is_shuffled=True), strict=True)
    for (_, expected), (_, actual) in pairs:
        # The order of a factor's levels may follow the order of the rows.
        np.testing.assert_allclose(np.sort(actual.curve), np.sort(expected.curve), atol=1e-3)


@each_class
def test_effect_has_finite_size_and_specific_wording(cls):
    for _, result in find_results(cls):
        effect = result.measure_effect()
        assert np.isfinite(effect.size)
        assert format_measure(effect) != "test statistic"
        assert "statistic" not in format_effect(effect)
