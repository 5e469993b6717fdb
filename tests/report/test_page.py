import re
from dataclasses import replace
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

import qqcover
from qqcover.report.html import page
from qqcover.report.sections import build_sections
from qqcover.report.study_tables import OutsideCountHistogram, StudyTables
from qqcover.report.table import format_estimate

SCRIPT = "<script>alert(1)</script>"
MATHS = '_a $\\frac$ "{{ 7 * 7 }}" {0} &amp;'
SMALL_CONFIG = {
    "name": "<b>small & plain",
    "replicates": 400,
    "n": [10, 20],
    "distributions": {
        "normal": "normal",
        SCRIPT: {"family": "t", "df": 2},
        "constant": {"family": "bernoulli", "p": 1e-12},
    },
    "bands": {MATHS: "se", "loose": {"method": "beta", "level": 0.8}, "sw": "shapiro_wilk"},
    "measures": ["slope_gap"],
}


class ParsedPage(HTMLParser):
    """The tags, text and table cells of the HTML file at `path`."""

    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.tables = {}
        self.row = None
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes := dict(attributes)))
        if tag == "details":
            self.rows = self.tables.setdefault(attributes.get("id"), [])
        elif tag == "tr":
            self.rows.append(row := [])
            self.row = row
        elif tag in ("th", "td"):
            self.row.append("")
        elif tag == "mark" and self.row:
            self.row[-1] += "!"

    def handle_endtag(self, tag):
        if tag == "table":
            self.row = None

    def handle_data(self, data):
        self.text += data
        if self.row:
            self.row[-1] += data.strip("\n")

    def get_table(self, name, keys):
        headers, *rows = self.tables[f"table-{name}"]
        return {tuple(row[:keys]): dict(zip(headers, row, strict=True)) for row in rows}


def build_charts(study):
    parts = build_sections(StudyTables(study.tables, study.config))
    return {chart.name: chart for part in parts.values() for chart in part.charts}


def parse_numbers(entry):
    return [float(number) for number in re.findall(r"-?[\d.]+", entry)]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return qqcover.run(SMALL_CONFIG, out=tmp_path_factory.mktemp("small"), jobs=1)


@pytest.fixture(scope="module")
def parsed_page(small):
    return ParsedPage(small.report())


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    distributions = {
        "normal": "normal",
        "beta": {"family": "beta", "a": [*range(15, 0, -1)], "b": [1, 2]},
    }
    config = {"replicates": 50, "n": [8, 12], "distributions": distributions, "bands": {"se": "se"}}
    return qqcover.run(config, out=tmp_path_factory.mktemp("sweep"), jobs=1)


def test_page_has_no_scripts_or_external_resources(parsed_page):
    assert not {"script", "link", "iframe", "object"} & {tag for tag, _ in parsed_page.tags}
    assert not re.search(r"url\(|@import", parsed_page.text)
    ids = [attributes["id"] for _, attributes in parsed_page.tags if "id" in attributes]
    assert len(ids) == len(set(ids))
    links = [attributes["href"] for tag, attributes in parsed_page.tags if tag == "a"]
    assert links and set(links) <= {f"#{name}" for name in ids}
    images = [attributes["src"] for tag, attributes in parsed_page.tags if tag == "img"]
    assert images
    for image in images:
        svg = ElementTree.fromstring(unquote(image.removeprefix("data:image/svg+xml,")))
        assert svg.tag.endswith("svg")


def test_page_escapes_labels(parsed_page):
    assert SMALL_CONFIG["name"] in parsed_page.text
    assert MATHS in parsed_page.get_table("true_positive_rates", 3)[SCRIPT, "10", "1"]


def test_rate_table_shows_rate_and_standard_error(small, parsed_page):
    for row in small.rates.itertuples():
        name, p = ("tests", []) if row.band == "sw" else ("rates", [str(row.p)])
        entry = parsed_page.get_table(f"{row.kind}_{name}", 2 + len(p))[
            row.scenario, str(row.n), *p
        ][row.band]
        if np.isnan(row.rate):
            assert entry == "n/a"
        else:
            error = {0: row.ci_high, 1: row.ci_low}.get(row.rate, row.mcse)
            assert parse_numbers(entry) == pytest.approx([row.rate, error], abs=1e-3)
            nominal = 0.2 if row.band == "loose" else 0.05
            assert ("!" in entry) == (row.kind == "false_positive" and row.ci_low > nominal)


def test_difference_table_subtracts_column_from_row(small, parsed_page):
    rates = small.rates.query("scenario == @SCRIPT and n == 20 and p == 1").set_index("band").rate
    entry = parsed_page.get_table("rate_differences", 4)[SCRIPT, "20", MATHS, "1"]["minus sw"]
    assert parse_numbers(entry)[0] == pytest.approx(rates[MATHS] - rates["sw"], abs=1e-3)


def test_failure_table_counts_failed_datasets(parsed_page):
    failures = parsed_page.get_table("failures", 4)
    assert {key[0] for key in failures} == {"constant"}
    assert failures["constant", "10", "band", "sw"]["failed datasets"] == "400 of 400 (100%)"


def test_failure_table_counts_failed_refits(small, tmp_path):
    rates = small.rates.assign(refits=8000, failed_refits=2 * (small.rates["band"] == "loose"))
    changed = replace(small, folder=tmp_path, tables=small.tables | {"rates": rates})
    failures = ParsedPage(changed.report()).get_table("failures", 4)
    assert failures["normal", "10", "band", "loose"]["failed refits"] == "2 of 8,000 (0.025%)"
    assert ("normal", "10", "band", "sw") not in failures


def test_rate_curves_match_stored_rates(small):
    chart = build_charts(small)["true_positive_rate_by_p"]
    assert sorted(chart.y_guides) == [0.05, 0.2]
    rates = small.rates.query("scenario == @SCRIPT and n == 20 and p <= 4")
    for series in chart.panels[1].series:
        band_rates = rates[rates["band"] == series.label]
        assert np.interp(band_rates["p"], series.x, series.y) == pytest.approx(band_rates["rate"])
        assert (len(series.x) == 1) == (series.label == "sw")


def test_size_power_curve_matches_adjusted_power(small):
    series = build_charts(small)["size_against_power"].panels[0].series[0]
    power = small.power.query("scenario == @SCRIPT and n == 10 and band == @MATHS")["power"].item()
    assert series.y[np.isclose(series.x, 0.05)] == pytest.approx([power])


def test_page_is_independent_of_rc_params(small, parsed_page):
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9}):
        before = dict(matplotlib.rcParams.copy())
        assert qqcover.load(small.folder).report().read_text(encoding="utf-8") == parsed_page.source
        assert dict(matplotlib.rcParams.copy()) == before


def test_provenance_has_config_and_versions(small, parsed_page):
    assert (
        YAML(typ="safe").load(parsed_page.text[parsed_page.text.rindex("name: ") :]) == small.config
    )
    assert f"numpy{np.__version__}" in parsed_page.text


def test_provenance_has_file_digest_without_directory(tmp_path):
    (tmp_path / "distributions.py").write_text(
        "def flat(rng, size):\n    return rng.random(size)\n"
    )
    distributions = {"user": f"{tmp_path / 'distributions.py'}:flat"}
    config = {"replicates": 1, "n": 5, "distributions": distributions, "bands": {"se": "se"}}
    study = qqcover.run(config, out=tmp_path / "out", jobs=1)
    parsed_page = ParsedPage(study.report())
    (digest,) = study.metadata["files"].values()
    assert f"distributions.py{digest}" in parsed_page.text
    assert "distributions.py:flat" in parsed_page.text
    assert tmp_path.name not in parsed_page.source


def test_sweep_chart_uses_longest_parameter(sweep):
    chart = build_charts(sweep)["true_positive_rate_by_parameter"]
    assert [panel.x_name for panel in chart.panels] == ["a"] * 4
    assert "Only" not in chart.note
    (series,) = chart.panels[3].series
    rates = sweep.rates.query("b == 2 and n == 12 and p == 1").sort_values("a")
    assert chart.panels[3].title.split() == ["beta,", "b", "=", "2,", "n", "=", "12"]
    assert (series.x.tolist(), series.y.tolist()) == (rates["a"].tolist(), rates["rate"].tolist())


def test_page_reports_omitted_panels_and_rows(sweep, monkeypatch):
    monkeypatch.setattr(page, "MAX_TABLE_CELLS", 20)
    parsed_page = ParsedPage(sweep.report())
    assert (
        "Only 12 of 60 panels are drawn: an evenly spaced selection of those at n"
        in parsed_page.text
    )
    assert "Only the first 20 rows" in parsed_page.text
    assert len(parsed_page.get_table("adjusted_power", 4)) == 20


def test_page_of_study_without_bands(tmp_path):
    config = {
        "replicates": 50,
        "n": 10,
        "design": {"covariates": {"$x": "normal"}},
        "coefficients": {"$x": 2},
        "distributions": {"normal": {"family": "normal", "x_error": [0, 0.5, 1]}},
        "models": {"ols": "gaussian", "back": "x_on_y"},
        "bands": {},
    }
    study = qqcover.run(config, out=tmp_path, jobs=1)
    parsed_page = ParsedPage(study.report())
    assert 'id="intervals"' in parsed_page.source
    assert 'id="false_positive"' not in parsed_page.source
    assert "No dataset or refit failed." in parsed_page.text
    table = parsed_page.get_table("estimators", 4)
    for row in study.estimates.itertuples():
        bias = parse_numbers(table[f"{row.x_error:g}", "10", row.term, row.model]["bias"])
        assert bias == pytest.approx([row.bias, row.bias_mcse], abs=row.bias_mcse / 10)
    coverage = build_charts(study)["coverage_by_parameter"]
    assert list(coverage.y_guides) == [0.95]
    expected = study.estimates.query("term == '$x' and model == 'ols'")["coverage"]
    assert coverage.panels[0].series[0].y.tolist() == expected.tolist()


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(0, 40))
def test_histogram_rate_is_fraction_at_or_above_p(counts, p):
    histogram = OutsideCountHistogram(*np.unique(counts, return_counts=True))
    assert histogram.compute_rate(np.array([p])) == pytest.approx([np.mean(np.array(counts) >= p)])


@given(st.floats(-1e9, 1e9), st.floats(1e-6, 1e5))
def test_format_estimate_rounds_well_within_standard_error(value, error):
    assert parse_numbers(format_estimate(value, error)) == pytest.approx(
        [value, error], abs=error / 15
    )


def test_zip_plot_handles_unbounded_intervals(tmp_path):
    def return_unbounded_interval(data, level, rng):
        return {"low": np.full(len(data.y), -np.inf)}

    config = {
        "n": 5,
        "distributions": {"d": "normal"},
        "methods": {"all": {"method": return_unbounded_interval, "target": "mean"}},
    }
    qqcover.run(config | {"keep": "replicates"}, out=tmp_path, replicates=20, report=True)
    assert 'id="figure-zip"' in ParsedPage(tmp_path / "report.html").source


def test_page_handles_method_with_no_selected_dataset(tmp_path):
    config = {
        "n": 5,
        "distributions": {"d": "normal"},
        "bands": {"wide": "ks"},
        "methods": {"flagged": {"method": "t", "given": {"wide": "fail"}}},
    }
    qqcover.run(config, out=tmp_path, replicates=20, report=True)
    assert ParsedPage(tmp_path / "report.html").tables["table-analysed"][1][-1].strip() == "0"
