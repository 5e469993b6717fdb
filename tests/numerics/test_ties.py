import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qqcover.dataset import Design
from qqcover.numerics.ties import spread_ties


@given(st.integers(1, 300), st.integers(0, 999))
def test_spread_ties_is_uniform_and_invariant_to_row_order(n, seed):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n) * 1.0
    y = rng.integers(-2, 3, n) * 1.0

    def compute_fractions(rows):
        return spread_ties(
            y[None, rows], Design.from_terms(group[None, None, rows]).canonical_order
        )[0]

    fractions = compute_fractions(np.arange(n))
    rows = rng.permutation(n)
    for level in set(y):
        m = (y == level).sum()
        np.testing.assert_allclose(np.sort(fractions[y == level]), (np.arange(m) + 0.5) / m)
    shuffled = zip(group[rows], y[rows], compute_fractions(rows), strict=True)
    assert sorted(shuffled) == sorted(zip(group, y, fractions, strict=True))
