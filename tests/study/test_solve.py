"""Test `solve` against exact power functions, and its Monte Carlo error against repeated runs."""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.power import TTestIndPower, TTestPower

import qqcover
from qqcover.study.solve_search import CurvePoint, RootSearch, SearchInterval

TWO_GROUPS = {
    "design": {"groups": 2},
    "coefficients": {"group_2": 0.5},
    "methods": {"t": "t"},
}
POWER = {"parameter": "n", "measure": "rejection", "value": 0.8, "bounds": [10, 400]}


def search_binomial_curve(probability, domain, target, count, seed):
    """Return the Solution and the points of a search of the exact curve `probability`."""
    rng = np.random.default_rng(seed)
    points = {}
    requests = RootSearch(domain, points, target, "probit", [count]).run()
    try:
        while True:
            for value, total in next(requests).items():
                old = points.get(value, CurvePoint(0, 0, 0, 0))
                if total > old.replicates:
                    added = rng.binomial(total - old.replicates, probability(value))
                    rate = (round(old.estimate * old.replicates) + added) / total
                    points[value] = CurvePoint(
                        rate, np.sqrt(rate * (1 - rate) / total), total, total
                    )
    except StopIteration as stop:
        return stop.value, points


def compute_z_power(n):
    return stats.norm.cdf(0.25 * np.sqrt(n) - 1.96)


Z_TEST_N = ((1.96 + stats.norm.ppf(0.8)) / 0.25) ** 2
CURVES = {
    "sample_size": (compute_z_power, SearchInterval(20, 2000, 2), 0.8, Z_TEST_N),
    "near_bound": (compute_z_power, SearchInterval(20, 170, 1), 0.8, Z_TEST_N),
    "falling": (
        lambda x: 0.95 * np.exp(-x * x),
        SearchInterval(0, 3),
        0.9,
        np.log(0.95 / 0.9) ** 0.5,
    ),
    "steep": (lambda x: stats.logistic.cdf(x, 7.3, 0.05), SearchInterval(0, 100), 0.5, 7.3),
}


@pytest.mark.parametrize("count", [1000, 10_000])
@pytest.mark.parametrize("curve", CURVES)
def test_search_mcse_matches_spread_over_seeds(curve, count):
    probability, domain, target, expected = CURVES[curve]
    run_count = 150
    results = [
        search_binomial_curve(probability, domain, target, count, s) for s in range(run_count)
    ]
    scores = np.array([(solution.root - expected) / solution.mcse for solution, _ in results])
    assert np.isfinite(scores).all()
    assert abs(scores.mean()) < 4 / np.sqrt(run_count)
    assert abs(scores.std() - 1) < 4 / np.sqrt(2 * run_count)
    assert (
        np.mean([sum(p.replicates for p in points.values()) for _, points in results]) < 5 * count
    )


@pytest.mark.parametrize(
    ("probability", "status"),
    [(lambda n: 0.5, "below"), (lambda n: 1 - 1 / n, "above"), (lambda n: 0.8, "flat")],
)
def test_search_reports_why_there_is_no_solution(probability, status):
    for seed in range(20):
        solution, _ = search_binomial_curve(
            probability, SearchInterval(20, 200, 1), 0.8, 2000, seed
        )
        assert solution.status == status
        assert np.isnan(solution.solution)


def test_sample_size_matches_exact_power(run):
    config = TWO_GROUPS | {"coefficients": {"group_2": [0.5, 1]}}
    study = run(**config, replicates=10_000, solve=POWER)
    for row in study.solutions.itertuples():
        assert (
            abs(row.root - 2 * TTestIndPower().solve_power(row.group_2, None, 0.05, 0.8))
            < 4 * row.mcse
        )
        assert row.solution % 2 == 0
        assert row.root <= row.solution < row.root + 2
        points = study.estimates[study.estimates.group_2 == row.group_2]
        assert points.replicates.sum() == row.total_replicates
        assert (
            points.replicates[abs(points.n / row.root - 1) < 0.25].sum()
            > 0.8 * row.total_replicates
        )
    assert len(study.solutions) == 2
    assert (study.estimates.n % 2 == 0).all()
    pd.testing.assert_frame_equal(qqcover.load(study.folder).solutions, study.solutions)
    assert f"{study.solutions.solution[0]:.0f} (" in str(study)


def test_effect_is_solved_without_a_placeholder(run):
    solve = POWER | {"parameter": "group_2", "bounds": [0, 2]}
    study = run(**TWO_GROUPS | {"coefficients": {}}, n=[20, 80], replicates=4000, solve=solve)
    for row in study.solutions.itertuples():
        assert (
            abs(row.solution - TTestIndPower().solve_power(None, row.n / 2, 0.05, 0.8))
            < 4 * row.mcse
        )
    assert study.solutions.n.tolist() == [20, 80]


def test_falling_measure_matches_theory(run):
    solve = {"parameter": "n", "measure": "empirical_se", "value": 0.2, "bounds": [5, 500]}
    row = run(methods={"t": "t"}, replicates=4000, solve=solve).solutions.iloc[0]
    assert abs(row.root - 25) < 4 * row.mcse


def test_band_rate_is_solved_only_where_the_parameter_applies(run):
    distributions = {"normal": "normal", "t": "t(df=3)"}
    solve = {"parameter": "df", "measure": "rate", "value": 0.4, "bounds": [1, 30]}
    config = {"n": 30, "bands": {"sw": "shapiro_wilk"}, "replicates": 4000}
    study = run(**config, distributions=distributions, solve=solve)
    (row,) = study.solutions.itertuples()
    samples = np.random.default_rng(1).standard_t(row.solution, (2000, 30))
    rate = np.mean(stats.shapiro(samples, axis=1).pvalue < 0.05)
    assert abs(rate - 0.4) < 4 * np.sqrt(0.24 / 2000 + 0.24 / 4000)
    assert study.rates.query("distribution == 'normal'").replicates.tolist() == [4000]


def test_sample_size_is_divisible_among_clusters(run):
    design = {"groups": 2, "random": {"site": {"rows": [3, 5]}}}
    config = TWO_GROUPS | {"design": design, "coefficients": {"group_2": 1.5}}
    study = run(**config, replicates=200, solve=POWER | {"bounds": [15, 200]})
    assert (study.estimates.n % (2 * study.estimates.site_rows) == 0).all()
    assert study.solutions.site_rows.tolist() == [3, 5]
    assert study.config["design"]["random"]["site"]["rows"] == [3, 5]


def test_parameter_that_refuses_fractions_is_an_integer(run):
    def draw_sum(rng, size, term_count):
        return rng.normal(0.1, 1, (term_count, *size)).sum(axis=0)

    solve = POWER | {"parameter": "term_count", "bounds": [1, 100]}
    study = run(n=30, distributions={"sum": draw_sum}, methods={"t": "t"}, target=0, solve=solve)
    (row,) = study.solutions.itertuples()
    assert row.solution == np.ceil(row.root)
    assert abs(row.root - (TTestPower().solve_power(None, 30, 0.05, 0.8) / 0.1) ** 2) < 4 * row.mcse


def test_generator_parameter_matches_exact_power(run):
    def generate_sample(rng, n, shift):
        return rng.normal(shift, 1, n), {"mean": shift}

    def compute_z_test(data, level, rng):
        return {"p_value": 2 * stats.norm.sf(abs(data.sum()) / np.sqrt(len(data)))}

    solve = POWER | {"parameter": "shift", "bounds": [0, 2]}
    distributions = {"normal": {"generator": generate_sample}}
    study = run(n=16, distributions=distributions, methods={"z": compute_z_test}, solve=solve)
    (row,) = study.solutions.itertuples()
    assert abs(row.solution - (1.96 + stats.norm.ppf(0.8)) / 4) < 4 * row.mcse


def test_target_mcse_applies_at_the_solution(run):
    study = run(**TWO_GROUPS, replicates=None, target_mcse=0.008, solve=POWER)
    nearest = study.estimates.loc[study.estimates.replicates.idxmax()]
    assert 0.004 < nearest.rejection_mcse <= 0.008
    assert abs(nearest.n - study.solutions.root[0]) < 8 * study.solutions.mcse[0]


def test_solutions_are_repeatable_and_resumable(run, caplog):
    first = run(**TWO_GROUPS, solve=POWER)
    parallel = run(**TWO_GROUPS, solve=POWER, jobs=2)
    resumed = qqcover.run(first.config, out=first.folder, jobs=1)
    assert "Nothing was left to compute" in caplog.text
    for study in parallel, resumed:
        pd.testing.assert_frame_equal(study.solutions, first.solutions)
        pd.testing.assert_frame_equal(study.estimates, first.estimates)


@pytest.mark.parametrize("solve", [POWER, POWER | {"parameter": "group_2", "bounds": [0, 2]}])
def test_evaluated_points_are_replayed(run, solve):
    study = run(**TWO_GROUPS, n=40, replicates=200, solve=solve, keep="replicates")
    row = study.replicates.iloc[len(study.replicates) // 2]
    replay = qqcover.replay(study, row.scenario, row.n, row.replicate)
    assert replay.estimates.estimate[0] == pytest.approx(row.estimate)


def test_bounds_without_a_solution_are_reported(run, caplog):
    with caplog.at_level(logging.WARNING):
        study = run(**TWO_GROUPS, solve=POWER | {"bounds": [10, 40]})
    assert study.solutions.status.tolist() == ["below"]
    assert study.solutions.solution.isna().all()
    assert "Found no solution" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameter": "effect"}, "no number named 'effect'.*group_2"),
        ({"parameter": "seed"}, "no number named 'seed'"),
        ({"measure": "power"}, "solve.measure"),
        ({"measure": "rate"}, "measured for `bands`"),
        ({"value": 80}, "between 0 and 1"),
        ({"bounds": [400, 10]}, "must be less than"),
        ({"bounds": [11, 13]}, "two multiples of 2"),
        ({"step": 2.5}, "integer step"),
        ({"model": "welch"}, "solve.model"),
    ],
)
def test_invalid_solve_is_refused_before_any_output(run, tmp_path, change, message):
    with pytest.raises(qqcover.InputError, match=message):
        run(**TWO_GROUPS, solve=POWER | change, out=tmp_path / "results")
    assert not (tmp_path / "results").exists()
