"""Tests of the short answer that a study prints."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qqcover
from qqcover.report.table import ReportTable
from qqcover.report.table_layout import MAX_LINE_WIDTH, fit_table

GRID = {
    "n": [10, 20, 40, 80],
    "replicates": 300,
    "design": {"groups": 2, "group_shares": [[1, 1], [1, 4]]},
    "coefficients": {"group_2": [0, 0.4, 0.8]},
    "distributions": {"normal": {"family": "normal", "spread": {"group_2": [-1, -0.5, 0, 1]}}},
    "methods": {"student": "t", "welch": "welch"},
}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return qqcover.run(GRID, out=tmp_path_factory.mktemp("grid"), jobs=1)


def parse_table(text, title):
    lines = text.split(f"\n{title}")[1].split("\n\n")[0].splitlines()[1:]
    rows = [re.split(r"\s{2,}", line) for line in lines if not line.startswith("...")]
    return pd.DataFrame(rows[2:], columns=rows[0])


def test_answer_fits_a_screen_and_names_the_directory(grid):
    lines = str(grid).splitlines()
    assert len(lines) <= 60
    assert max(len(line) for line in lines if str(grid.folder) not in line) <= MAX_LINE_WIDTH
    assert str(grid.folder) in lines[-2]
    assert lines[3] == "The methods at a glance"


def test_abridged_table_has_factor_columns_and_the_worst_type_i_error(grid):
    printed = parse_table(str(grid), "Rejection rate")
    assert list(printed.columns[:3]) == ["spread_group_2", "group_shares", "group_2"]
    worst = grid.estimates.query("truth == 0").nlargest(1, "rejection").iloc[0]
    row = printed.set_index([*printed.columns[:4]]).loc[
        f"{worst.spread_group_2:g}", worst.group_shares, "0", worst.model
    ]
    assert float(row[f"n = {worst.n}"].split()[0]) == pytest.approx(worst.rejection, abs=6e-4)


def test_full_output_has_every_cell(grid, command):
    assert len(parse_table(grid.format_tables(), "Coverage")) == 96
    assert command("report", grid.folder, "--full").stdout.startswith(grid.format_tables())


def test_study_of_bands_leads_with_rates_for_each_threshold(run):
    study = run(n=[10, 20, 40], distributions={"normal": "normal", "skewed": "expon"})
    titles = [part.splitlines()[0] for part in str(study).split("\n\n")[1:3]]
    assert titles == [
        f"{kind}-positive rate: p or more points outside" for kind in ("False", "True")
    ]
    assert sum(len(parse_table(str(study), title)) for title in titles) == len(
        study.rates.drop_duplicates(["scenario", "n", "p"])
    )


@given(st.integers(1, 80), st.integers(1, 30), st.integers(3, 40), st.integers(0, 2**32))
def test_fit_table_keeps_the_limits_and_the_most_severe_value(size, method_count, max_rows, seed):
    index = pd.MultiIndex.from_product(
        [range(size), [f"method_{i}" for i in range(method_count)]], names=["n", "model"]
    )
    frame = pd.DataFrame({"rate": np.random.default_rng(seed).random(len(index))}, index)
    formatters = {"{}": lambda row: f"{row['rate']:.9f}"}
    table = ReportTable(
        "t", "T", "", frame.reset_index(), ["n"], formatters, "model", severity=lambda f: f["rate"]
    )
    _, cells, omission = fit_table(table, max_rows)
    values = [value for row in cells.rows for value in row[cells.key_count :]]
    assert len(cells.rows) + bool(omission) <= max_rows
    assert f"{frame['rate'].max():.9f}" in values
    assert bool(omission) == (len(values) < len(frame))


def test_panels_share_their_axis_and_have_no_caption(grid):
    for figure in grid.plot("coverage", "rejection", "width"):
        assert len({ax.get_ylim() for ax in figure.axes}) == 1
        assert figure.get_suptitle() == ""


def test_nested_loop_plot_has_every_cell_in_order(grid):
    (figure,) = grid.plot("coverage")
    assert figure.get_label() == "coverage_by_cell"
    expected = grid.estimates.query("model == 'student'")["coverage"]
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata()[::2], expected)
    texts = " ".join(text.get_text() for text in figure.axes[0].texts)
    assert all(name in texts for name in ("spread_group_2", "group_shares", "10, 20, 40, 80"))


def test_single_sample_size_is_not_an_axis(run, tmp_path):
    study = run(distributions={"normal": "normal", "skewed": "expon"}, methods={"t": "t"})
    figures = study.plot()
    assert figures
    assert all(ax.get_xlabel() != "n" for figure in figures for ax in figure.axes)


def test_design_section_shows_nested_lists_and_truth_source(grid):
    page = grid.report().read_text("utf-8")
    assert "<dd>[1, 1], [1, 4]</dd>" in page
    assert "<dt>coefficients</dt><dd>student, welch</dd>" in page
