"""A slice of the comparison of `check` with independent evidence on public data."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from qqcover import check

SCRIPT = Path(__file__).parents[1] / "experiments" / "public_data.py"
experiment = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
TABLE_STRIDE = 50
PAST_FAILURES = "MASS::mcycle", "Ecdat::Somerville", "stevedata::usa_tradegdp"


@pytest.mark.parametrize("table_name", [*experiment.list_tables()[::TABLE_STRIDE], *PAST_FAILURES])
def test_public_table_has_no_anomaly(table_name):
    reports = experiment.run_table(table_name, column_count=2, draws=300, seed=1)
    answered = [report for report in reports if report.status != "refused"]
    assert {report.name: report.anomalies for report in answered if report.anomalies} == {}


def test_experiment_detects_answer_for_other_data():
    rng = np.random.default_rng(0)
    normal, skewed = rng.normal(size=300), rng.lognormal(size=300)
    for checked, compared, expected in [
        (normal, skewed, "passed, but Shapiro-Wilk rejects decisively"),
        (
            skewed,
            stats.norm.ppf(np.arange(1, 301) / 301),
            "flagged for shape, but no test comes near",
        ),
        (-skewed, skewed, "skew named against the sample skewness"),
    ]:
        result = check(checked, draws=300)
        anomalies = dict(experiment.find_contradictions(result, pd.DataFrame({"y": compared})))
        assert any(kind.startswith(expected) for kind in anomalies)


def test_experiment_detects_absurd_numbers():
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=50)})
    result = replace(check(data["y"], draws=300), parameters={"scale": np.nan})
    anomalies = dict(experiment.find_absurd_numbers(result, data))
    assert list(anomalies) == ["summary with a number that is not finite"]
