"""The correlations between neighbouring rows, against naive loops and statsmodels."""

from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from statsmodels.tsa.stattools import acf

from qqcover.diagnostics.pairs import CellPairs, create_distance_pairs, create_lag_pairs


def correlate(pairs, scores):
    return pairs.correlate_scores(scores[None], np.ones((1, len(scores))))[0]


def test_regular_series_gives_the_sample_autocorrelation():
    rng = np.random.default_rng(0)
    scores, order = rng.normal(size=80), rng.permutation(80)
    actual = correlate(create_lag_pairs(0.25 * order, None, 6), scores[order])
    np.testing.assert_allclose(actual[1:], acf(scores, adjusted=True, nlags=6)[1:], atol=1e-9)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_lags_respect_gaps_repeats_and_groups(seed):
    rng = np.random.default_rng(seed)
    time, groups = rng.integers(30, size=150), rng.integers(3, size=150)
    pairs = create_lag_pairs(time.astype(float), groups, 3)
    keys = dict(zip(pairs.cells.tolist(), zip(groups, time, strict=True), strict=True))
    assert len(set(keys.values())) == len(keys) == len(set(zip(groups, time, strict=True)))
    for lag, actual in enumerate(np.split(pairs.pairs, pairs.class_ends[:-1], axis=1), start=1):
        expected = {(a, b) for a in keys for b in keys if keys[b] == (keys[a][0], keys[a][1] + lag)}
        assert set(map(tuple, actual.T.tolist())) == expected


def test_intraclass_correlation_is_the_mean_product_within_clusters():
    scores, clusters = np.random.default_rng(1).normal(size=60), np.arange(60) % 12
    z = (scores - scores.mean()) / scores.std()
    products = [z[i] * z[j] for i, j in combinations(range(60), 2) if clusters[i] == clusters[j]]
    np.testing.assert_allclose(
        correlate(CellPairs.from_classes(clusters, []), scores), np.mean(products)
    )


def test_nearest_distance_class_holds_the_nearest_pairs():
    points = np.random.default_rng(2).random((200, 2))
    pairs = create_distance_pairs(np.repeat(points, 3, axis=0).T)
    assert pairs.tie_count == 400
    assert (np.diff(pairs.distances) > 0).all()
    expected = np.sort(pdist(points))[: pairs.class_ends[0]].mean()
    np.testing.assert_allclose(pairs.distances[0], expected)


def test_pair_count_is_linear_in_the_rows():
    pairs = create_distance_pairs(np.random.default_rng(3).random((2, 20_000)))
    assert pairs.pairs.shape[1] < 15 * 20_000
