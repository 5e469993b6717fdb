"""Interval methods as built-in methods of a study."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qqcover

REGRESSION = {"n": 40, "design": {"covariates": {"x": "normal"}}, "bands": {}, "replicates": 5}
MIXED_COUNTS = REGRESSION | {
    "design": {"covariates": {"x": "normal"}, "random": {"g": {"groups": 8}}},
    "distributions": {"normal": {"response": "poisson"}},
}


def get_slope(study, label):
    replay = qqcover.replay(study, "normal", 40, 3)
    row = replay.estimates.query("model == @label and term == 'x'")
    return replay.data, row[["estimate", "se", "low", "high", "p_value"]].to_numpy()[0]


def compute_slope(data, formula, method, **options):
    table = qqcover.check(data, formula, draws=99, **options).compute_intervals(method)
    return table.set_index("term").loc["x", ["estimate", "se", "low", "high", "p_value"]].tolist()


def test_methods_match_those_of_check(run):
    names = "recommended", "usual", "hc3", "bell_mccaffrey", "satterthwaite"
    study = run(**REGRESSION, methods={name: name for name in names})
    for name in names:
        data, actual = get_slope(study, name)
        assert_allclose(actual, compute_slope(data, "y ~ x", name))


def test_mixed_model_uses_recommended_method_by_default(run):
    study = run(
        **MIXED_COUNTS,
        models={"default": {"family": "poisson"}, "wald": {"family": "poisson", "method": "usual"}},
        methods={"plain": {"method": "hc3", "family": "poisson", "random": False}},
    )
    for label, formula, method in (
        ("default", "y ~ x + (1 | g)", "recommended"),
        ("wald", "y ~ x + (1 | g)", "usual"),
        ("plain", "y ~ x", "hc3"),
    ):
        data, actual = get_slope(study, label)
        assert_allclose(actual, compute_slope(data, formula, method, family="poisson"), 1e-3)


@pytest.mark.parametrize("name", ["wild_bootstrap", "parametric_bootstrap"])
def test_bootstrap_covers_and_replays(run, name):
    methods = {"bootstrap": {"method": name, "draws": 99, "level": 0.8}}
    study = run(**REGRESSION | {"replicates": 300}, methods=methods, keep="replicates")
    (coverage,) = study.estimates.query("model == 'bootstrap'").coverage
    assert abs(coverage - 0.8) < 3.5 * np.sqrt(0.16 / 300)
    stored = study.replicates.query("measure == 'bootstrap' and replicate == 3")
    assert_allclose(get_slope(study, "bootstrap")[1][2], stored.low)


def test_plain_sample_gets_interval_for_mean(run):
    study = run(replicates=20, bands={}, methods={"a": "bell_mccaffrey", "b": "t"})
    assert_allclose(*study.estimates.width)


def test_label_takes_precedence_over_interval_method(run):
    study = run(
        **REGRESSION,
        models={"usual": {"family": "student_t"}},
        methods={"slope": {"method": "usual", "target": "x"}},
    )
    assert_allclose(get_slope(study, "slope")[1], get_slope(study, "usual")[1])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"methods": {"a": {"method": "usual", "draws": 99}}}, "usual takes no draws"),
        ({"methods": {"a": {"method": "t", "family": "poisson"}}}, "t takes no `family`"),
        ({"models": {"a": {"family": "gaussian", "method": "welch"}}}, "unknown interval method"),
        ({"methods": {"a": {"method": "satterthwaite", "family": "poisson"}}}, "linear mixed"),
    ],
)
def test_invalid_method_raises_input_error(run, config, message):
    with pytest.raises(qqcover.InputError, match=message):
        run(**MIXED_COUNTS, **config)
