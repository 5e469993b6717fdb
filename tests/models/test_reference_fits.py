"""Fits and residuals compared with reference values from R."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose
from scipy import stats

from qqcover.dataset import Dataset, Design
from qqcover.models import glm
from qqcover.models.least_squares import LeastSquaresModel
from qqcover.models.student_t import student_t

CASES = ["missing_values", "weights", "poisson", "negative_binomial", "offset", "binomial", "gamma"]


def load_case(reference, case):
    frame = pd.read_csv(reference / case["data"]).dropna()
    if "tension" in frame:
        frame["tension"] = pd.Categorical(frame["tension"], ["L", "M", "H"])
    y, terms = model_matrix(case["formula"], frame)
    columns = [
        frame[case[role]].to_numpy(float, copy=True) if role in case else np.full(len(y), default)
        for role, default in [("offset", 0.0), ("weights", 1.0), ("trials", 1.0)]
    ]
    return Design(terms.to_numpy(float).T[None].copy(), *columns), y.to_numpy(float).T.copy()


@pytest.mark.parametrize("name", CASES)
def test_fit_and_residuals_match_r(reference, r_models, name):
    case = r_models[name]
    design, y = load_case(reference, case)
    gaussian = LeastSquaresModel()
    model = gaussian if case["family"] == "gaussian" else getattr(glm, case["family"])
    model.validate_data(Dataset(design, y))
    fit = model.fit(Dataset(design, y))
    assert_allclose(fit.coefficients[0], list(case["coefficients"].values()), rtol=1e-7)
    assert_allclose(fit.mean[0], case["fitted"], rtol=1e-7)
    if "theta" in case:
        assert_allclose(fit.parameters["theta"], case["theta"], rtol=1e-7)
    for kind in ["studentized"] if model is gaussian else ["deviance", "pearson"]:
        residuals = model.compute_residuals(kind, Dataset(design, y), fit, np.random.default_rng(0))
        assert_allclose(residuals[0], case[kind], atol=1e-7)


def test_student_t_fit_matches_reference_maximum(reference):
    frame = pd.read_csv(reference / "data/student_t.csv")
    y = frame["y_t"].to_numpy(copy=True)[None]
    fit = student_t.fit(
        Dataset(Design.from_terms(np.array([[np.ones(len(frame)), frame["x"]]])), y)
    )
    (scale,) = fit.parameters["scale"]
    (df,) = fit.parameters["df"]
    assert_allclose([*fit.coefficients[0], scale], [0.525873, 0.729660, 0.574110], atol=1e-6)
    assert df == pytest.approx(1.97616, abs=1e-5)
    assert stats.t.logpdf(y, df, fit.mean, scale).sum() == pytest.approx(-141.21644, abs=1e-5)
