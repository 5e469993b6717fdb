"""A study's dependent errors, and the checks and intervals that are told about them."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import qqcover
from qqcover.study.config.specs import (
    DependenceSpec,
    DesignSpec,
    GroupingSpec,
    NamedDistributionSpec,
)
from qqcover.study.generate.dependence import ErrorDependence

GRID = np.column_stack(np.divmod(np.arange(9), 3))
LAGS = np.abs(np.subtract.outer(np.arange(9), np.arange(9)))
SAME_GROUP = LAGS % 3 == 0
DESIGN = {"covariates": {"x": {"family": "normal"}}}


@pytest.mark.parametrize(
    ("dependence", "groupings", "expected"),
    [
        (DependenceSpec(autocorrelation=0.6), (), 0.6**LAGS),
        (
            DependenceSpec(autocorrelation=-0.5),
            (GroupingSpec("g", [0, 1, 2] * 3, ()),),
            SAME_GROUP * (-0.5) ** (LAGS // 3),
        ),
        (DependenceSpec(period=4, amplitude=1), (), np.eye(9) + np.cos(np.pi * LAGS / 2) / 2),
        (DependenceSpec(spatial_range=2), (), np.exp(-cdist(GRID, GRID) / 2)),
    ],
)
def test_errors_have_the_stated_covariance_and_keep_their_mean(dependence, groupings, expected):
    rng = np.random.default_rng(0)
    design = DesignSpec(1, 9, random=groupings)
    generator = ErrorDependence(dependence, design, NamedDistributionSpec("expon"))
    errors = generator.correlate_errors(rng.exponential(size=(100_000, 9)), rng)
    np.testing.assert_allclose(errors.mean(axis=0), 1, atol=0.02)
    np.testing.assert_allclose(np.cov(errors.T), expected, atol=0.045)  # 5 standard errors


def test_study_measures_the_aspect_of_each_fault(run):
    check = {"method": "check", "formula": "y ~ x", "draws": 39}
    study = run(
        n=100,
        replicates=8,
        design=DESIGN,
        distributions={
            "ar1": {"family": "normal", "autocorrelation": 0.8},
            "field": {"family": "normal", "spatial_range": 3},
        },
        bands={"told": check | {"time": "time", "coordinates": ["east", "north"]}},
    )
    rates = study.aspects.set_index(["distribution", "aspect"])["rate"]
    assert rates["ar1", "autocorrelation"] > 0.7
    assert rates["field", "spatial"] > 0.7
    assert set(study.rates["kind"]) == {"true_positive"}


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        ({"response": "poisson", "autocorrelation": 0.5}, "a response has none"),
        ({"family": "normal", "autocorrelation": 1}, "below 1"),
        ({"family": "normal", "period": 12}, "`period` and `amplitude`"),
    ],
)
def test_invalid_dependence_is_refused(run, distribution, message):
    with pytest.raises(qqcover.InputError, match=message):
        run(design=DESIGN, distributions={"invalid": distribution})
