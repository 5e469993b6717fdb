import numpy as np
import pytest
from scipy import stats

from qqcover import check
from qqcover.dataset import Design
from qqcover.distributions.axis import r_positions
from qqcover.distributions.reference import as_reference
from qqcover.goodness_of_fit.long_sample import (
    MAX_FULL_SAMPLE_SIZE,
    select_tested_ranks,
    simulate_order_statistics,
)
from qqcover.models.observation import EXACT
from qqcover.models.rounding import Rounding
from qqcover.models.rounding_cells import RoundingCells
from qqcover.models.sample import SampleModel
from qqcover.numerics.intervals import compute_interval_quantiles

N = MAX_FULL_SAMPLE_SIZE + 1


@pytest.mark.parametrize(
    ("reference", "step"),
    [("normal", 0), ("normal", 0.7), ("normal", 0.02), ("expon", 0.3), ("weibull", 0.5)],
)
def test_simulate_order_statistics_matches_full_samples(reference, step):
    n = 300
    draws = 3000
    rng = np.random.default_rng(0)
    ranks = np.array([0, 1, 2, 9, 60, 61, 150, 170, 280, 298, 299])
    design = Design.from_sample_size(n)
    model = SampleModel(reference=as_reference(reference))
    model = model.with_axis(
        model.create_axis_rule("raw", np.arange(1, n + 1) / (n + 1), 0).fixed, 1, 0.8
    )
    samples = model.simulate_responses(design, None, rng, draws)
    process = EXACT
    if step:
        support = model.support_lower, model.support_upper
        process = Rounding(RoundingCells.from_step(step, 0.0), support)
        samples = compute_interval_quantiles(*process.cells.observe(samples, support))
    expected = np.sort(samples)[:, ranks]
    actual = simulate_order_statistics(model, ranks, process, rng, draws)
    for transform in np.asarray, np.diff:  # The spacings test the dependence between ranks.
        p_values = stats.ks_2samp(transform(expected).round(7), transform(actual).round(7)).pvalue
        assert p_values.min() > 0.001 / len(ranks)


@pytest.mark.parametrize("n", [N, 1_000_000, 10_000_000])
def test_select_tested_ranks_includes_all_extreme_ranks(n):
    ranks = select_tested_ranks(n)
    assert {*range(8), *range(n - 8, n)} < set(ranks)
    assert len(ranks) < 600
    assert np.diff(ranks).max() < n / 200


@pytest.mark.parametrize(
    ("reference", "distribution", "step"),
    [
        ("normal", stats.norm(170, 7), 0),
        ("normal", stats.norm(170.3, 1.2), 1),
        ("t", stats.t(4), 0),
        ("gamma", stats.gamma(3), 0),
    ],
    ids=["exact", "rounded", "shape", "shape from 0"],
)
def test_long_sample_p_values_are_uniform_and_match_band(reference, distribution, step):
    rng = np.random.default_rng(1)
    p_values = []
    for seed in range(60):
        y = distribution.rvs(N, random_state=rng)
        result = check(
            y.round() if step else y, reference=reference, level=0.5, draws=99, seed=seed
        )
        assert result.consistent == (result.outside == 0)
        assert result.resolution == step
        p_values.append(result.p_value)
    assert stats.kstest(p_values, "uniform").pvalue > 0.001


def test_long_sample_detects_slight_departure_and_single_outlier():
    rng = np.random.default_rng(2)
    assert check(stats.t.ppf(r_positions(100_000), 40), draws=400).departure.shape == [
        "heavy tails"
    ]
    assert check([*rng.normal(size=N), 9], draws=400).outside_rows == [N]
