"""Checks with a time, a cluster or coordinates, and the warnings about columns that are unused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from scipy import stats
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from statsmodels.stats.outliers_influence import variance_inflation_factor

import qqcover
from qqcover.cli import app

COLUMNS = {"time": "day", "cluster": "site", "coordinates": ("east", "north")}
KEYWORDS = {"autocorrelation": "time", "clustering": "cluster", "spatial": "coordinates"}


def create_table(aspect=None, seed=0, n=240):
    rng = np.random.default_rng(seed)
    x, errors = rng.normal(size=(2, n))
    site, points = rng.integers(20, size=n), rng.random((n, 2))
    if aspect == "autocorrelation":
        errors = lfilter([0.6], [1, -0.8], errors)
    elif aspect == "clustering":
        errors = 0.6 * errors + 0.8 * rng.normal(size=20)[site]
    elif aspect == "spatial":
        errors = np.linalg.cholesky(np.exp(-cdist(points, points) / 0.1)) @ errors
    days = pd.date_range("2024-01-01", periods=n)
    columns = {"x": x, "y": x + errors, "day": days, "site": site}
    table = pd.DataFrame(columns | {"east": points[:, 0], "north": points[:, 1]})
    return table.sample(frac=1, random_state=0)


def get_flagged(result):
    return result.aspects.query("flagged")["aspect"].tolist()


def find_notes(result, kind):
    return [note.values for note in result.raw_notes if note.kind == kind]


@pytest.mark.parametrize("aspect", KEYWORDS)
def test_cause_is_named_first_among_all_three(aspect):
    result = qqcover.check(create_table(aspect), "y ~ x", draws=199, **COLUMNS)
    assert get_flagged(result)[0] == aspect
    assert "Independence" not in repr(result)


@pytest.mark.parametrize("aspect", KEYWORDS)
@pytest.mark.parametrize("model", ["binomial", "sample", "gamma sample", "fit", "simulated"])
def test_dependence_is_found_in_other_models(aspect, model):
    table = create_table(aspect).eval("e = y - x")
    names = COLUMNS[KEYWORDS[aspect]]
    options = {KEYWORDS[aspect]: table[list(names) if aspect == "spatial" else names], "draws": 199}
    data = table["e"]
    if model == "binomial":
        data, options["family"] = 1 * (data > 0), "binomial"
    elif model == "gamma sample":
        data = pd.Series(stats.gamma(3).ppf(stats.norm.cdf(data)), data.index)
        options["reference"] = "gamma"
    elif model == "fit":
        options["fit"] = lambda y: stats.norm(np.full(len(y), y.mean()), y.std())
    elif model == "simulated":
        options["simulated"] = np.random.default_rng(0).normal(size=(400, len(data)))
    assert aspect in get_flagged(qqcover.check(data, **options))


def test_size_with_all_three_columns_is_the_level():
    p_values = [
        qqcover.check(create_table(None, seed, 60), "y ~ x", draws=39, seed=seed, **COLUMNS).p_value
        for seed in range(120)
    ]
    assert stats.binomtest(int((np.array(p_values) <= 0.25).sum()), 120, 0.25).pvalue > 0.001


@pytest.mark.parametrize("formula", ["y ~ x + C(site)", "y ~ x + (1 | site)"])
def test_cluster_that_the_model_fits_is_not_tested(formula):
    result = qqcover.check(create_table("clustering"), formula, cluster="site", draws=39)
    assert "clustering" not in result.aspects["aspect"].tolist()
    assert "Not tested: clustering" in repr(result)


@pytest.mark.parametrize("aspect", ["clustering", "spatial"])
def test_aspect_without_its_column_is_refused(aspect):
    with pytest.raises(qqcover.InputError, match=f"without the option `{KEYWORDS[aspect]}`"):
        qqcover.check(create_table(), "y ~ x", aspects=aspect)


@pytest.mark.parametrize(("aspect", "column"), [("clustering", "site"), ("autocorrelation", "day")])
def test_unused_column_is_named_and_leaves_the_verdict(aspect, column):
    table = create_table(aspect)
    result = qqcover.check(table, "y ~ x", draws=199)
    assert list(result.unused_dependence) == [KEYWORDS[aspect]]
    assert f'Give {KEYWORDS[aspect]}="{column}"' in repr(result)
    bare = qqcover.check(table[["x", "y"]], "y ~ x", draws=199)
    assert bare.p_value == result.p_value
    assert "Independence was not tested" in repr(bare)
    assert not qqcover.check(table, "y ~ x", cluster=False, draws=39).unused_dependence


def test_datetime_index_is_named():
    series = create_table("autocorrelation").set_index("day").rename_axis(None).eval("y - x")
    assert "time=data.index" in repr(qqcover.check(series, draws=39))


def test_omitted_predictor_is_not_taken_for_an_identifier_or_a_time():
    rng = np.random.default_rng(0)
    table = create_table().assign(age=np.arange(240) % 20 + 30, sex=rng.choice(["f", "m"], 240))
    table["y"] += 0.2 * table["age"] + 2 * (table["sex"] == "f")
    table["time"] = np.exp(table["y"] / 4)
    assert not qqcover.check(table, "y ~ x", draws=39).unused_dependence


def test_command_names_the_flag_and_takes_it(tmp_path):
    path = tmp_path / "data.csv"
    create_table("clustering").to_csv(path, index=False)
    arguments = ["check", str(path), "--formula", "y ~ x", "--draws", "199"]
    assert "Give --cluster site." in CliRunner().invoke(app, arguments).stdout
    arguments += ["--cluster", "site", "--time", "day", "--coordinates", "east,north"]
    assert "likeliest cause is clustering" in CliRunner().invoke(app, arguments).stdout
    assert 'cluster="site"' in repr(qqcover.check(qqcover.read(path), "y ~ x", draws=39))


def test_each_group_keeps_its_own_columns():
    table = create_table("autocorrelation").eval("is_late = day > '2024-04-30'")
    checks = qqcover.check_each(table, "y ~ x", by="is_late", draws=199, **COLUMNS)
    assert [get_flagged(result)[0] for result in checks.values()] == ["autocorrelation"] * 2


@pytest.mark.parametrize("cov_type", ["cluster", "HAC"])
def test_declared_dependence_does_not_cause_rejections(cov_type):
    rng = np.random.default_rng(0)
    groups, rejections = np.arange(160) // 8, 0
    settings = {"groups": groups} if cov_type == "cluster" else {"maxlags": 4}
    for seed in range(25):
        errors = rng.normal(size=160)
        if cov_type == "cluster":
            errors += rng.normal(size=20)[groups]
        else:
            errors = lfilter([1], [1, -0.7], errors)
        model = smf.ols("y ~ x", pd.DataFrame({"x": groups, "y": errors}))
        fit = model.fit(cov_type=cov_type, cov_kwds=settings)
        rejections += not qqcover.check(fit, draws=99, seed=seed).consistent
    assert rejections <= stats.binom.ppf(0.999, 25, 0.05)


def test_collinearity_note_has_the_variance_inflation_factor():
    table = create_table().eval("z = x + 0.3 * east")
    (note,) = find_notes(qqcover.check(table, "y ~ x + z + north", draws=39), "collinearity")
    terms = table.assign(one=1.0)[["x", "z", "north", "one"]].to_numpy()
    expected = max(variance_inflation_factor(terms, index) for index in range(3))
    assert set(note["names"]) == {"x", "z"}
    assert note["max_inflation"] == pytest.approx(expected)
    polynomial = qqcover.check(table, "y ~ east + I(east^2) + I(east^3)", draws=39)
    assert not find_notes(polynomial, "collinearity")
