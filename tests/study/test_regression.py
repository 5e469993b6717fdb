import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import qqcover
from qqcover.study.measures.accumulator import Accumulator

SLOPE = {"design": {"covariates": {"x": "normal"}}, "coefficients": {"x": 1}, "bands": {}}


def test_least_squares_performance_matches_theory(run):
    n = 20
    row = run(n=n, replicates=40_000, **SLOPE).estimates.set_index("term").loc["x"]
    expected_sd = np.sqrt(2) * special.poch((n - 2) / 2, 0.5) / np.sqrt(n - 2)  # E s
    expected_inverse_root = special.poch((n - 1) / 2, -0.5) / np.sqrt(2)  # E 1 / sqrt(Sxx)
    expected = {
        "bias": 0,
        "empirical_se": (n - 3) ** -0.5,
        "rmse": (n - 3) ** -0.5,
        "coverage": 0.95,
        "width": 2 * stats.t.ppf(0.975, n - 2) * expected_sd * expected_inverse_root,
    }
    for name, value in expected.items():
        assert abs(row[name] - value) < 4 * row[f"{name}_mcse"], name


def test_x_error_attenuates_least_squares_but_not_deming(run):
    distribution = {"family": "normal", "x_error": [0.5, 1]}
    models = {"y_on_x": "gaussian", "deming": {"family": "orthogonal", "ratio": 4}}
    estimates = run(
        n=400, replicates=3000, distributions={"e": distribution}, models=models, **SLOPE
    ).estimates
    slopes = estimates.query("term == 'x' and model == 'y_on_x'")
    assert ((slopes["mean"] - 1 / (1 + slopes.x_error**2)).abs() < 4 * slopes.bias_mcse).all()
    deming = estimates.query("model == 'deming' and x_error == 0.5").iloc[0]
    assert abs(deming.coverage - 0.95) < 4 * deming.coverage_mcse


def test_estimates_match_statsmodels_on_replayed_datasets(run):
    study = run(
        n=30, replicates=12, distributions={"d": {"response": "poisson"}}, bands={},
        models={"m": "poisson"}, design={"covariates": {"x": "uniform"}, "groups": 2},
        coefficients={"intercept": 1, "group_2": 0.5},
    )  # fmt: skip
    data = [qqcover.replay(study, "d", 30, i).data for i in range(12)]
    fits = [sm.GLM(d.y, sm.add_constant(d.iloc[:, 1:]), sm.families.Poisson()).fit() for d in data]
    estimates = np.array([fit.params for fit in fits])
    widths = np.array([np.ptp(fit.conf_int(), axis=1) for fit in fits])
    np.testing.assert_allclose(study.estimates["mean"], estimates.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(study.estimates.empirical_se, estimates.std(axis=0, ddof=1), 1e-5)
    np.testing.assert_allclose(study.estimates.width, widths.mean(axis=0), 1e-4)


def test_design_file_matches_least_squares_theory(run, tmp_path):
    design = pd.DataFrame({"dose": np.arange(12.0), "site": list("abc") * 4})
    design.to_csv(tmp_path / "design.csv", index=False, sep=";")
    study = run(n=[], replicates=20_000, design={"file": str(tmp_path / "design.csv")})
    terms = sm.add_constant(pd.get_dummies(design, drop_first=True, dtype=float))
    estimates, rate = study.estimates, study.rates.iloc[0]
    assert estimates.term.tolist() == ["Intercept", "dose", "site_b", "site_c"]
    expected = np.sqrt(np.diag(np.linalg.inv(terms.T @ terms)))
    assert ((estimates.empirical_se - expected).abs() < 4 * estimates.empirical_se_mcse).all()
    assert abs(rate.rate - 0.05) < 4 * rate.mcse


def test_extended_model_study_equals_fresh_run(run, tmp_path):
    config = SLOPE | {
        "n": 15,
        "distributions": {"d": {"response": "poisson", "zero_inflation": 0.3}},
        "models": {"m": "negative_binomial"},
        "bands": {"b": {"method": "envelope", "draws": 20}},
    }
    run(out=tmp_path / "extended", replicates=37, **config)
    extended, fresh = (
        run(out=tmp_path / "extended", jobs=2, replicates=300, **config),
        run(replicates=300, **config),
    )
    for name, table in fresh.tables.items():
        pd.testing.assert_frame_equal(table, extended.tables[name], check_exact=True)
    assert set(fresh.rates.kind) == {"true_positive"}
    assert fresh.rates.refits[0] == 20 * (300 - fresh.rates.failures[0])


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=50), st.integers(1, 49))
def test_accumulator_sums_are_independent_of_partition(values, split_index):
    def accumulate(batch):
        accumulator = Accumulator()
        accumulator.add_values("x", np.array(batch, float), np.zeros(len(batch), int), 1)
        return accumulator

    unsplit, merged = (
        accumulate(values),
        accumulate(values[split_index:]) + accumulate(values[:split_index]),
    )
    assert unsplit.get_values("x", 1) == merged.get_values("x", 1)
    assert unsplit.get_values("x", 1)[0] == pytest.approx(
        sum(values), abs=1e-14 * sum(map(abs, values)) + 1e-90
    )


def test_response_sets_default_model_and_truth_scale(run):
    counts = {"n": 30, "distributions": {"d": {"response": "poisson"}}, **SLOPE}
    assert set(run(**counts).estimates.model) == {"poisson"}
    study = run(**counts, models={"poisson": "poisson", "line": "gaussian"})
    slopes = study.estimates.query("term == 'x'").set_index("model")
    assert slopes.coverage.isna().to_dict() == {"poisson": False, "line": True}
    assert slopes["mean"].notna().all()
    assert "<td>nan" not in study.report().read_text("utf-8")


def test_user_distribution_accepts_trials_parameter(run, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "def shifted(rng, size, trials=0):\n    return trials + rng.normal(size=size)\n"
    )
    study = run(distributions={"d": {"family": f"{file}:shifted", "trials": 5}}, **SLOPE)
    row = study.estimates.set_index("term").loc["Intercept"]
    assert abs(row["mean"] - 5) < 4 * row.bias_mcse


def test_design_file_ignores_r_row_names(run, tmp_path):
    rows = "".join(f'"{i}",{i * i % 7}.5\n' for i in range(1, 9))
    (file := tmp_path / "design.csv").write_text('"","x"\n' + rows)
    study = run(n=[], replicates=10, design={"file": str(file)})
    assert study.estimates.term.tolist() == ["Intercept", "x"]
