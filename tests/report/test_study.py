"""Tests of a study's printed, notebook and plotted output."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqcover
from qqcover.errors import InputError
from qqcover.report.sections import build_sections
from qqcover.report.sections.estimators import REJECTION_TITLE
from qqcover.report.sections.power import build_sample_size_tables
from qqcover.report.table import HighlightedText, format_proportion

CONFIG = {
    "n": [8, 40],
    "replicates": 400,
    "keep": "replicates",
    "design": {"groups": 2},
    "coefficients": {"group_2": [0, 1.2]},
    "distributions": {"<b>$a$": "normal"},
    "bands": {"sw": "shapiro_wilk", "se": "se"},
    "methods": {"t": "t", "loose": {"method": "welch", "level": 0.5}, "ranks": "mann_whitney"},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return qqcover.run(CONFIG, out=tmp_path_factory.mktemp("study"), jobs=1)


def get_report_items(study, kind):
    parts = build_sections(study._study_tables).values()
    return {item.name: item for part in parts for item in getattr(part, kind)}


def test_study_repr_is_briefer_than_str(study):
    assert len(repr(study).splitlines()) < 20 < len(str(study).splitlines())
    assert study._repr_html_().count("<tr") == 2 + len(CONFIG["bands"]) + len(CONFIG["methods"])


def test_notebook_summary_escapes_labels(run):
    assert "&lt;b&gt;" in run(bands={"<b>": "se"}, replicates=10)._repr_html_()


def test_full_output_lists_rejection_and_coverage_by_method(study):
    for title, measure in (REJECTION_TITLE, "rejection"), ("Coverage", "coverage"):
        lines = study.format_tables().split(f"\n{title}\n")[1].split("\n\n")[0].splitlines()
        rows = [re.split(r"\s{2,}", line) for line in lines]
        printed = pd.DataFrame(rows[2:], columns=rows[0]).set_index(["group_2", "n"])
        for row in study.estimates.dropna(subset=measure).itertuples():
            entry = printed.loc[(f"{row.group_2:g}", str(row.n)), row.model]
            assert float(entry.split()[0]) == pytest.approx(getattr(row, measure), abs=6e-4)


def test_report_puts_intervals_first_and_width_in_overview(study):
    text = study.format_tables()
    page = study.report().read_text("utf-8")
    assert text.index("\nCoverage\n") < text.index("\nMean width\n") < text.index(REJECTION_TITLE)
    assert page.index('id="table-width"') < page.index('id="table-rejection"')
    overview = get_report_items(study, "tables")["methods_overview"].frame.set_index("model")
    # The mean of 2 t s sqrt(4 / n), for two equal groups of standard normal values.
    n = np.array(CONFIG["n"])
    expected = np.mean(4 * stats.t.ppf(0.975, n - 2) * stats.chi.mean(n - 2) / np.sqrt((n - 2) * n))
    assert float(overview.loc["t", "mean width"].split()[0]) == pytest.approx(expected, rel=0.03)


def test_coverage_highlight_uses_method_level(study):
    table = get_report_items(study, "tables")["coverage"]
    row = {"model": "loose", "coverage": 0.5, "coverage_mcse": 0.01, "replicates": 9, "failures": 0}
    assert not isinstance(table.formatters["{}"](row), HighlightedText)
    assert isinstance(table.formatters["{}"](row | {"model": "t"}), HighlightedText)


def test_table_of_tests_has_no_threshold_rows(study):
    grid = get_report_items(study, "tables")["false_positive_tests"].format_cells()
    assert grid.headers == ["group_2", "n", "sw"]
    assert len(grid.rows) == 4


def test_zip_plot_matches_stored_coverage(study):
    panels = get_report_items(study, "charts")["zip"].panels
    rows = study.estimates.dropna(subset="coverage")
    for panel, row in zip(panels, rows.itertuples(), strict=True):
        covers, misses = panel.series
        assert panel.truth == row.truth
        assert len(covers.x) / (len(covers.x) + len(misses.x)) == pytest.approx(
            row.coverage, abs=0.02
        )
        assert np.median(covers.y) < np.median(misses.y)


def test_plot_selects_figures_by_name(study):
    figures = study.plot("coverage", "zip")
    assert [figure.get_label() for figure in figures] == ["coverage_by_n", "zip"]
    assert type(figures)(figures[:1])._repr_html_().startswith('<p><img src="data:image/png')
    with pytest.raises(InputError, match="coverage_by_n"):
        study.plot("covrage")


def test_sample_size_and_standard_error_match_z_test():
    n = np.array([20, 50, 120])
    effect = 0.35
    rng = np.random.default_rng(1)
    power = stats.norm.cdf(effect * np.sqrt(n) - stats.norm.ppf(0.975))
    error = np.sqrt(power * (1 - power) / 4000)
    noisy = np.vstack([power, 0 * power, rng.normal(power, error, (300, 3))])
    curves = [
        pd.DataFrame({"n": n, "y": y, "e": error, "s": i, "m": "z"}) for i, y in enumerate(noisy)
    ]
    (table,) = build_sample_size_tables("z", pd.concat(curves), ["s"], "m", "y", "e")
    expected = (stats.norm.ppf([0.975, 0.8]).sum() / effect) ** 2
    assert table.frame["n"][0] == pytest.approx(expected)
    assert table.format_cells().rows[1] == ["1", "over 120"]
    assert table.frame["n"][2:].std() == pytest.approx(table.frame["mcse"][0], rel=4 / 600**0.5)


def test_format_proportion_gives_wilson_limit_at_zero():
    bound = stats.binomtest(0, 500).proportion_ci(method="wilson").high
    assert float(format_proportion(0, 0, 500, 6)[4:-1]) == pytest.approx(bound, abs=1e-6)


@pytest.mark.parametrize("name", ["models", "samples"])
def test_format_1_results_print_and_report(reference, tmp_path, name):
    stored = qqcover.load(shutil.copytree(reference / "format_1" / name, tmp_path / name))
    first_rate = f"{stored.rates['rate'][0]:.3f}"
    assert first_rate in str(stored)
    assert first_rate in repr(stored)
    assert first_rate in stored.report().read_text(encoding="utf-8")
