"""Tests that control characters in a user's label are escaped in every output format."""

import unicodedata
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qqcover
from qqcover.report.escaping import escape_control_characters
from qqcover.report.export import write_csv

LABEL = "a\x1b[2J\x07\x9b\x7f\rb"
ESCAPED_PREFIX = r"a\x1b"


def find_control_characters(text):
    characters = set(text.replace("\r\n", "\n")) - set("\t\n")
    return {character for character in characters if unicodedata.category(character) == "Cc"}


def assert_label_is_escaped(text):
    assert ESCAPED_PREFIX in text
    assert find_control_characters(text) == set()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    config = {
        "n": 10,
        "replicates": 20,
        "distributions": {LABEL: "normal"},
        "bands": {f"{LABEL} band": "se"},
        "methods": {f"{LABEL} method": "t"},
    }
    return qqcover.run(config, out=tmp_path_factory.mktemp("study"), jobs=1)


@given(st.text(st.characters(max_codepoint=0x200)))
def test_escape_control_characters_changes_only_control_characters(text):
    actual = escape_control_characters(text)
    assert find_control_characters(actual) == set()
    assert (actual == text) == (not find_control_characters(text))


def test_study_text_escapes_label(study):
    for text in str(study), repr(study), study._repr_html_():
        assert_label_is_escaped(text)


def test_page_and_exports_escape_label(study, tmp_path):
    assert_label_is_escaped(unquote(study.report(tmp_path).read_bytes().decode()))
    backslashes = {"csv": "\\", "svg": "\\", "md": r"\\", "tex": r"\textbackslash{}"}
    for suffix, backslash in backslashes.items():
        text = "".join(path.read_bytes().decode() for path in tmp_path.glob(f"*.{suffix}"))
        assert_label_is_escaped(text.replace(backslash, "\\"))


def test_replay_escapes_label(study, tmp_path):
    replay = qqcover.replay(study, LABEL, 10, 0)
    assert_label_is_escaped(str(replay))
    replay.plot().savefig(tmp_path / "replay.svg")
    assert_label_is_escaped((tmp_path / "replay.svg").read_bytes().decode())


def test_check_plot_escapes_group_label(tmp_path):
    y = np.random.default_rng(0).normal(size=40)
    checks = qqcover.check_each(y, by=[LABEL, "b"] * 20, draws=99)
    assert_label_is_escaped(str(checks))
    checks.plot().savefig(tmp_path / "check.svg")
    assert_label_is_escaped((tmp_path / "check.svg").read_bytes().decode())


def test_write_csv_escapes_header_and_values(tmp_path):
    write_csv(pd.DataFrame({LABEL: pd.Categorical([LABEL])}), tmp_path / "data.csv")
    expected = r"a\x1b[2J\x07\x9b\x7f\rb"
    assert (tmp_path / "data.csv").read_text().splitlines() == [expected, expected]
