import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import qqcover
from qqcover.errors import InputError
from qqcover.report import export
from qqcover.report.chart import Chart, ChartPanel, ChartSeries
from qqcover.report.export import format_csv
from qqcover.report.export_directory import MANIFEST_FILE, write_exports
from qqcover.report.markup import format_latex, format_markdown
from qqcover.report.plots.curves import render_chart_files, use_report_style
from qqcover.report.table import ReportTable

LABEL_FRAGMENTS = [
    *"\\`*_[]()<>|~&$^{}@#%!=+-;:,.\"' aé1",
    "www.",
    "http://",
    "&amp;",
    "<b>",
    "\\input",
]
labels = st.lists(st.sampled_from(LABEL_FRAGMENTS), min_size=1, max_size=12).map("".join)


def create_table(*names, name="rates", bands=None):
    frame = pd.DataFrame([{"scenario": s, "band": b} for s in names for b in bands or names])
    return ReportTable(
        name, "Rates", "", frame, ["scenario"], {"{}": lambda row: "-0.5 (5%)"}, "band"
    )


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_export_is_complete_exact_and_reproducible(tmp_path):
    config = {"replicates": 99, "n": 10, "distributions": {"a": "expon"}, "bands": {"se": "se"}}
    study = qqcover.run(config, out=tmp_path / "study", jobs=1)
    page = study.report(tmp_path / "one").read_text(encoding="utf-8")
    files = read_files(tmp_path / "one")
    formats = {"table": ("csv", "md", "tex"), "figure": ("png", "svg", "pdf")}
    parts = re.findall(r'id="(table|figure)-(\w+)"', page)
    expected = {f"{name}.{file_format}" for kind, name in parts for file_format in formats[kind]}
    assert files.keys() == expected | {MANIFEST_FILE, "captions.txt"}
    assert files["true_positive_rate_by_p.png"].startswith(b"\x89PNG")
    assert files["true_positive_rate_by_p.pdf"].startswith(b"%PDF")
    saved = pd.read_csv(tmp_path / "one/true_positive_rates.csv")
    pd.testing.assert_frame_equal(saved, study.rates, rtol=1e-13, atol=0, check_dtype=False)
    study.report(tmp_path / "two")
    assert read_files(tmp_path / "two") == files


def test_export_replaces_previous_export_and_keeps_other_files(tmp_path):
    (tmp_path / "notes.md").write_text("mine")
    write_exports(tmp_path, [create_table("old"), create_table("old", name="gone")], [])
    (tmp_path / "gone.tex").write_text("edited")
    write_exports(tmp_path, [create_table("new")], [])
    files = read_files(tmp_path)
    assert (files.pop("notes.md"), files.pop("gone.tex")) == (b"mine", b"edited")
    assert files.keys() == {"rates.csv", "rates.md", "rates.tex", MANIFEST_FILE}
    assert b"new" in files["rates.md"]


@pytest.mark.parametrize("exported_before", [False, True])
def test_export_rejects_user_file_before_writing(tmp_path, exported_before):
    if exported_before:
        write_exports(tmp_path, [create_table("old")], [])
    (tmp_path / "rates.tex").write_text("mine")
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=r"rates\.tex is not a qqcover export"):
        write_exports(tmp_path, [create_table("new")], [])
    assert read_files(tmp_path) == before


def test_export_rejects_file_as_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="needs a directory"):
        write_exports(tmp_path / "file", [create_table("a")], [])


def test_export_can_be_repeated_after_failure(tmp_path, monkeypatch):
    write_exports(tmp_path, [create_table("old")], [])
    replacing = export.write_atomically

    def raise_disk_full(path):
        if path.suffix == ".tex":
            raise OSError("no space")
        return replacing(path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(export, "write_atomically", raise_disk_full)
        write_exports(tmp_path, [create_table("half")], [])
    write_exports(tmp_path, [create_table("new")], [])
    assert all("new" in path.read_text() for path in tmp_path.glob("rates.*"))


@given(st.text('=+-@;,\t\r\n "a', min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_csv_label_starts_no_formula_for_any_delimiter(label, separator):
    text = format_csv(pd.DataFrame({"first": [label], label: [label]}))
    for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
    expected = re.sub("\r(?!\n)", r"\\r", label)
    assert list(csv.reader(io.StringIO(text, newline="")))[1][0].replace("'", "") == expected


def test_csv_keeps_negative_numbers_numeric(tmp_path):
    export.write_csv(pd.DataFrame({"-x": [-1.5], "g": ["-a"]}), tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_text().splitlines() == ["'-x,g", "-1.5,'-a"]


@given(labels)
@example("_a_ *b* a_b \\| [c](d) <i>")
def test_markdown_label_parses_as_plain_text(label):
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(format_markdown(create_table(label)))
    )
    cells = [token.children for token in tokens if token.type == "inline"][1:]
    assert {part.type for cell in cells for part in cell} <= {"text"}
    texts = ["".join(part.content for part in cell) for cell in cells]
    assert texts == ["distribution", label.strip(), label.strip(), "-0.5 (5%)"]


@given(labels)
def test_latex_label_has_no_active_characters(label):
    row = format_latex(create_table(label)).split("\\midrule\n")[1].splitlines()[0]
    text = row.removesuffix(r" & $-$0.5 (5\%) \\")
    symbols = "backslash|asciitilde|asciicircum|asciigrave|less|greater|bar"
    escape_pattern = rf"\\[&%$#_{{}}]|\\text({symbols}){{}}|\\texttt{{\\char34}}|{{[][*]?}}"
    assert not set(re.sub(escape_pattern, "", text)) & set("\\&%$#_{}~^[]*<>|")


def test_latex_splits_wide_and_long_tables():
    text = format_latex(create_table(*map(str, range(50)), bands=list("abcdef")))
    assert re.findall(r"\\begin\{longtable\}\{(\w+)\}", text) == ["lrrrr", "lrr"]
    assert text.count("0.5") == 50 * 6


def test_chart_renders_labels_verbatim():
    names = ["_hidden", r"$\nosuch$", r"a\$b", "<b> & 5%"]
    series = [ChartSeries(name, np.arange(3), np.arange(3)) for name in names]
    chart = Chart("c", "Title", "", "y", [ChartPanel("$x^$ title", "$a_$", series)], names)
    with use_report_style():
        svg = ElementTree.fromstring(dict(render_chart_files(chart))["svg"])
    texts = {element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")}
    assert {*names, "$x^$ title", "$a_$"} <= texts


def test_export_rejects_file_name_and_logs_file_count(tmp_path, caplog):
    with pytest.raises(InputError, match="takes a directory"):
        write_exports(tmp_path / "table.xlsx", [create_table("a")], [])
    assert not list(tmp_path.iterdir())
    with caplog.at_level("INFO", "qqcover"):
        write_exports(tmp_path / "v1.2", [create_table("a")], [])
    written = [name for name in read_files(tmp_path / "v1.2") if name != MANIFEST_FILE]
    assert f"as {len(written)} files, in {tmp_path / 'v1.2'}" in caplog.text
