import numpy as np
import pandas as pd
import pytest

from qqcover.errors import InputError


def create_text(*cells, separator="\t"):
    return f"g{separator}y\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["1\N{NO-BREAK SPACE}234,5", "2 000"], [1234.5, 2000]),
        (["1'234.5", "7"], [1234.5, 7]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1.234", "2.345"], [1.234, 2.345]),
        ([".5", "5.", "1e-3", "007"], [0.5, 5, 0.001, 7]),
    ],
)
def test_read_numbers_parses_number_formats(read_content, cells, values):
    assert read_content(create_text(*cells)).read_numbers("y").tolist() == values


@pytest.mark.parametrize(
    "text",
    [
        create_text("1,234", "2,345"),
        create_text("1,234", "987", separator=","),
        create_text("1,234", "2.5", "3.5"),
        create_text("1.234", "2,5", "3,5"),
        create_text("1.234", "987"),
        create_text("1.234", "2.345", separator=";"),
        "x\ty\n0,5\t1.234\n",
    ],
)
def test_read_numbers_rejects_ambiguous_decimal_mark(read_content, text):
    with pytest.raises(InputError, match=r"row 2, column 'y': '1.234' is ambiguous.*decimal="):
        read_content(text).read_numbers("y")


def test_decimal_mark_comes_from_option_or_other_column(read_content):
    assert read_content(create_text("1,234"), decimal=",").read_numbers("y").item() == 1.234
    assert read_content(create_text("1,234"), decimal=".").read_numbers("y").item() == 1234
    assert read_content("x;y\n0,5;1,234\n").read_numbers("y").item() == 1.234


@pytest.mark.parametrize("spelling", ["", "NA", "n/a", "#N/A", "NaN", "null", ".", "-", "?"])
def test_read_column_parses_missing_values(read_content, spelling):
    np.testing.assert_array_equal(
        read_content(create_text(1, spelling, 3)).read_column("y"), [1, np.nan, 3]
    )


@pytest.mark.parametrize("method", ["read_numbers", "read_column"])
@pytest.mark.parametrize(
    "cell", ["1O", "<0.1", "2,5", "1.2.3", "12%", "#DIV/0!", "inf", "1e999", "2020-01-02", "TRUE"]
)
def test_invalid_cell_raises_and_creates_no_factor(read_content, method, cell):
    table = read_content(create_text(1.5, cell, 3.5))
    assert table.find_numeric_columns() == ["y"]
    with pytest.raises(InputError, match=f"row 3, column 'y': '{cell}'"):
        getattr(table, method)("y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y\n<0.1\n2\n3\n", "row 2, column 'y': '<0.1'"),
        (",y\na,about 1\nb,2\nc,3\n", "row 2, column 'y': 'about 1'"),
        ("Body mass\ny\n1.5\n(2.5)\n3\n", r"row 4, column 'y': '\(2.5\)'"),
        ("y\n1\n2\n3\n* estimated\n", r"row 5, column 'y': '\* estimated'"),
        ("x,y\n1,2\n3,4\nx,y\n5,6\n", "row 4, column 'y': 'y'"),
        (create_text("12%", "15%"), "row 2, column 'y': '12%'"),
    ],
)
def test_text_in_first_or_last_row_raises(read_content, text, message):
    with pytest.raises(InputError, match=message):
        read_content(text).read_column("y")


def test_read_column_parses_labels_and_booleans(read_content):
    table = read_content("g,dose,dead\n None ,1,TRUE\nNA,01,false\n-,2,\n")
    assert table.read_column("g").dropna().to_dict() == {2: "None", 4: "-"}
    assert read_content("g,y\na b,1\na\N{NO-BREAK SPACE}b,2\n").read_labels("g").nunique() == 1
    assert table.read_labels("dose").tolist() == ["1", "01", "2"]
    assert table.read_column("dead").array.equals(pd.array([True, False, None], "boolean"))


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["10", "2", "."], [10, 2]),
        (["1.1", "1.10", "NA"], ["1.1", "1.10"]),
        (["none", "1", "2"], ["none", "1", "2"]),
        (["ctrl", "1", "4+"], ["ctrl", "1", "4+"]),
    ],
)
def test_read_levels_converts_to_numbers_only_without_loss(read_content, cells, levels):
    assert read_content(create_text(*cells), "y").read_levels("y").dropna().tolist() == levels


def test_resolve_name_normalizes_case_and_spaces(read_content):
    table = read_content("Body Mass,x,X,y,y\n1,2,3,4,5\n")
    assert [table.resolve_name(name)[1] for name in (" bodymass", "x", "X")] == [
        "Body Mass",
        "x",
        "X",
    ]
    with pytest.raises(InputError, match="'y' is ambiguous"):
        table.resolve_name("y")
    with pytest.raises(InputError, match=r"Did you mean 'Body Mass'\? .* 'x', 'X', 'y'"):
        table.resolve_name("body mas")


@pytest.mark.parametrize("name", ["y", "z"])
def test_errors_escape_control_characters(read_content, name):
    with pytest.raises(InputError, match=r"\\x1b") as error:
        read_content("\x1b[2Jg,y\na,1\nb,\x1b[2J\nc,2\n").read_numbers(name)
    assert str(error.value).isprintable()


def test_censored_values_create_no_factor(read_content):
    table = read_content("x,age\n<1,<18\n<1,<18\n<1,>65\n2.3,adult\n")
    assert table.read_column("age").nunique() == 3
    with pytest.raises(InputError, match="row 2, column 'x': '<1'"):
        table.read_column("x")


def test_read_labels_merges_unicode_forms(read_content):
    labels = ["cafe\N{COMBINING ACUTE ACCENT}", "café", "5 µM", "5 \N{GREEK SMALL LETTER MU}M"]
    assert read_content(create_text(*labels), "y").read_labels("y").tolist() == [
        "café",
        "café",
        "5 µM",
        "5 µM",
    ]


def test_read_numbers_preserves_large_integers(read_content):
    ids = [10**17 + 1, 10**17 + 2]
    table = read_content(create_text(*ids, "NA"), "y")
    assert (
        table.read_numbers("y").dropna().tolist() == table.read_levels("y").dropna().tolist() == ids
    )
