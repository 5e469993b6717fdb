import csv
import io
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from qqcover.errors import InputError
from qqcover.io import limits, read_table
from qqcover.io.delimited import read_delimited

Y = [1.5, -2.25, 30.0]
SAME_Y = {
    "plain": ("g,y\na,1.5\nb,-2.25\nc,30\n", 2),
    "carriage returns": ("g,y\ra,1.5\rb,-2.25\rc,30", 2),
    "semicolons": ("g;y\r\na;1,5\r\nb;-2,25\r\nc;30\r\n", 2),
    "commas in names": ("length, cm;y\n1,5;1,5\n2,5;-2,25\n3,5;30\n", 2),
    "semicolons in labels": ("g,y\na;b,1.5\nb;c,-2.25\nc;d,30\n", 2),
    "tabs": ("g\ty\na b\t1,5\nb c\t-2,25\nc d\t30\n", 2),
    "aligned": ("  x      y\n  1    1.5\n 20  -2.25 \n300     30\n", 2),
    "spaces after commas": ('g, y\n"a", 1.5\n"b", "-2.25"\n"c", 30\n', 2),
    "quoted decimal commas": ('g,y\na,"1,5"\nb,"-2,25"\nc,30\n', 2),
    "title": ("Mass, in grams\n\ng;y\na;1,5\nb;-2,25\nc;30\n", 4),
    "metadata": ("Run,B12\nOperator,AB\n\ng,y\na,1.5\nb,-2.25\nc,30\n", 5),
    "group names above": ("Mouse,\ng,y\na,1.5\nb,-2.25\nc,30\n", 3),
    "empty columns": (",g,,y,\n,a,,1.5,\n,b,,-2.25,\n,c,,30,\n,,,,\n", 2),
    "sep line": ("sep=;\ng;y\na;1,5\nb;-2,25\nc;30\n", 2),
    "write.csv": ('"","y"\n"1",1.5\n"2",-2.25\n"3",30\n', 2),
    "write.table": ('"g" "y"\n"4" "a" 1.5\n"2" "b" -2.25\n"9" "c" 30\n', 2),
    "write.table, one column": ('"y"\n"1" 1.5\n"2" -2.25\n"3" 30\n', 2),
    "write.table, unquoted": ("g\ty\n1\ta\t1.5\n2\tb\t-2.25\n3\tc\t30\n", 2),
    "printed by pandas": ("   g      y\n0  a   1.50\n1  b  -2.25\n2  c  30.00\n", 2),
    "a quote in the first rows": ('g,y\n"a,""\n",1.5\n5" b,-2.25\nc,30\n', 2),
    "one column": ("y\n1.5\n-2.25\n30\n\n\n", 2),
    "one column under a title": ("Body mass\ny\n1.5\n-2.25\n30\n", 3),
    "one column of decimal commas": ("y\n1,5\n-2,25\n30\n", 2),
    "typeset": ("y\n+1.50\n\N{MINUS SIGN}2.25\n3E+01\n", 2),
    "a line break in a cell": ('g,y\n"a\nb",1.5\nb,-2.25\nc,30\n', 2),
}


@pytest.mark.parametrize("case", SAME_Y)
def test_dialects_give_same_values_and_row_numbers(read_content, case):
    text, first = SAME_Y[case]
    expected = pd.Series(Y, np.arange(first, first + 3), name="y")
    pd.testing.assert_series_equal(read_content(text, "Y").read_numbers("Y"), expected)


@pytest.mark.parametrize("case", SAME_Y)
def test_header_detection_needs_no_names(read_content, case):
    table = read_content(SAME_Y[case][0])
    assert table.find_numeric_columns()[-1] == "y"
    assert table.read_numbers("y").tolist() == Y


@pytest.mark.parametrize("name", ["airquality", "cars", "esoph", "student_t", "warpbreaks"])
def test_read_table_matches_pandas(reference, name):
    path = reference / "data" / f"{name}.csv"
    table, frame = read_table(path), pd.read_csv(path, engine="pyarrow")
    assert table.columns == list(frame)
    assert table.find_numeric_columns() == list(frame.select_dtypes("number"))
    actual = pd.concat(map(table.read_column, frame), axis=1).reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, frame, check_dtype=False, rtol=1e-14, atol=0)


@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20),
    dialect=st.sampled_from([",.", ";,", ";.", "\t,", "\t.", "|.", " ."]),
    title=st.sampled_from(["", "A title\n", "Table 1: mass, by group\n\n"]),
)
@example(values=[1.0], dialect=" .", title="Table 1: mass, by group\n\n")
def test_floats_round_trip(read_content, values, dialect, title):
    frame = pd.DataFrame({"x": 0.5, "g": "a", "y": values})
    text = frame.to_csv(sep=dialect[0], decimal=dialect[1], index=False)
    assert read_content(title + text, all_rows=True).read_numbers("y").tolist() == values


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("name", ["Größe", "µg/l", "conc (µM)", "±", "°C", "€/m²", "é", "a—b"])
def test_encoding_is_detected(read_content, encoding, name):
    assert read_content(f"{name};y\n1,5;2\n".encode(encoding)).read_numbers(name).tolist() == [1.5]


def test_encoding_option_is_applied(read_content):
    assert read_content("вес\n1\n".encode("cp1251"), encoding="cp1251").columns == ["вес"]


def test_empty_rows_preserve_numbering_and_are_missing_in_single_column(read_content):
    assert read_content("x,y\n1,2\n\n,\n3,4\n").read_numbers("y").to_dict() == {2: 2, 5: 4}
    assert read_content("Title\ny\nNA\n0,5\nNA\n").read_numbers("y").dropna().to_dict() == {4: 0.5}
    assert read_content("y\n1\n\n3\n").read_numbers("y").isna().to_dict() == {
        2: False,
        3: True,
        4: False,
    }


def test_groups_may_have_unequal_lengths(read_content):
    table = read_content("a,b\n1.5,2\n3,4\n5\n6\n7\n8\n9\n")
    assert [table.read_numbers(name).count() for name in "ab"] == [7, 2]


def test_find_numeric_columns_skips_row_names(read_content):
    assert read_content(SAME_Y["write.csv"][0]).find_numeric_columns() == ["y"]


def test_standard_input_reads_numbers_without_header(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"NA\n1.5\n2\n")))
    table = read_table("-")
    assert table.find_numeric_columns() == ["column 1"]
    assert table.read_numbers("column 1").dropna().to_dict() == {2: 1.5, 3: 2}


def test_options_resolve_ambiguities(read_content):
    assert read_content("1,5\n2,25\n", decimal=",").read_numbers("column 1").tolist() == [1.5, 2.25]
    assert read_content("1,5\n2,25\n", separator=",").read_numbers("column 2").tolist() == [5, 25]
    assert read_content("g,2019\na,1\nb,2\n", header_row=1).read_numbers("2019").tolist() == [1, 2]
    assert read_content("g,2019\na,1\nb,2\n", header_row=0).read_numbers("column 2").tolist() == [
        2019,
        1,
        2,
    ]
    assert read_content("Run,12\n\ng,y\na,1\nb,2\n", "y").read_numbers("y").tolist() == [1, 2]
    assert read_content("2019,2020\n1.5,2\n", "2020").read_numbers("2020").tolist() == [2]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        ("x,y\n", {}, "no data below the header"),
        ("1,5\n2,25\n", {}, "'1,5' may be one number or two"),
        ("g,2019\na,1\nb,2\n", {}, "row 1 holds names or data"),
        ("1.2.3\n2\n3\n", {}, "row 1 holds names or data"),
        ("x,y\n1,2\n3,4,5\n6,7\n", {}, "row 3 has 3 cell.* where row 1 has 2"),
        ("g,y\na,1,5\nb,2,5\n", {}, "row 2 has 3 cell"),
        ("x,y,z\n1,2,3\n4,6\n7,8,9\n", {}, "row 3 has 2 cell"),
        ("a b\n1.5 2\n3.5 4\n    5\n", {}, "row 4 has 1 cell"),
        ('g,y\na,1\n"b,2\nc,3\n', {}, "row 3 .* unmatched quotation mark"),
        ("g,y\na,1\nb,2\nTotal,3\n", {}, "row 4 is labelled 'Total'"),
        ("g,y\na,1\nb,2\n\nMean:,1.5\nSD,0.7\n", {}, "row 5 is labelled 'Mean:'"),
        ("y\n1\n", {"header_row": 7}, "header_row=7"),
        ("y\n1\n", {"separator": "ab"}, "one character"),
        ("y\n1\n", {"decimal": ";"}, "`decimal` must be"),
        ("y\n1\n", {"encoding": "klingon"}, 'encoding="klingon" is unknown'),
        ("y\n1\n", {"sheet": "a"}, "not a workbook"),
        ("µg\n1\n".encode("cp1252"), {"encoding": "utf-8"}, '"utf-8" cannot decode'),
        ("y\n1\n2\0\n", {}, "not CSV"),
        ("g,y\na\0,1\nbc,2\n", {}, "not CSV"),
        ("mass, g\n1,5\n2,25\n", {}, "'1,5' may be one number or two"),
        ("Run,12\n\ng,y\na,1\nb,2\n", {}, "row 1 holds names or data"),
        (b"\xd0\xcf\x11\xe0....", {}, "cannot read the workbook"),
    ],
)
def test_errors_name_their_carun(read_content, text, options, message):
    with pytest.raises(InputError, match=message):
        read_content(text, **options).read_numbers("y")


def test_summary_detection_accepts_group_named_total(read_content):
    assert len(read_content("g,y\nfree,1\ntotal,2\nfree,3\ntotal,4\n").read_numbers("y")) == 4


@pytest.mark.parametrize(
    ("rows", "row"),
    [
        ("a,1.5 a,2.5 Total,4 b,3 b,4.25 Total,7.25", 4),
        ("a,1.5 a,2 a_Average,1.8 b,3 b,4 b_Average,3.5", 4),
        ("a,1 b,2 c,4 SD,1.53", 5),
        ("a,1 b,2 c,4 Min,1 Max,4", 5),
        ("n,3 a,1 b,2 c,4", 2),
        ("a,1 b,2 c,4 Mean_mass,2.333333", 5),
    ],
)
def test_summary_detection_rejects_labelled_statistics(read_content, rows, row):
    with pytest.raises(InputError, match=f"row {row} is labelled"):
        read_content("g,y\n" + rows.replace(" ", "\n").replace("_", " ")).read_numbers("y")


@pytest.mark.parametrize(
    "rows", ["P,1 P,5 N,2 N,7", "ND,1 SD,2 TN,4", "a,1,,mean,2 b,3,,sd,1.41 c,2,,,"]
)
def test_summary_detection_accepts_labels_without_matching_values(read_content, rows):
    header = "g,y" + "," * (rows.split()[0].count(",") - 1)
    assert len(read_content("\n".join([header, *rows.split()]), "y").read_numbers("y")) == len(
        rows.split()
    )


def test_header_detection_ignores_value_equal_to_name(read_content):
    assert read_content("id,count\n1,2\n2,5\n", "2").columns == ["id", "count"]
    assert read_content("Yield,\n2019,2020\n1.5,2\n", "2020").columns == ["2019", "2020"]
    with pytest.raises(InputError, match="row 1 holds names or data"):
        read_content("1,2,7\n2,5,8\n", "2")


def test_header_detection_skips_title_equal_to_name(read_content):
    assert read_content("Mass\n\nid,mass\n1,2.5\n", "mass").read_numbers("mass").tolist() == [2.5]
    with pytest.raises(InputError, match="row 2 holds names or data"):
        read_content("Yield,\n2019,2020\n1.5,2\n", "Yield")


def test_read_table_rejects_wildcards_directories_and_urls(tmp_path):
    (tmp_path / "a.csv").write_text("y\n1\n")
    for source in (tmp_path / "*.csv", tmp_path):
        with pytest.raises(InputError, match="cannot read"):
            read_table(source)
    with pytest.raises(InputError, match="web address"):
        read_table((tmp_path / "a.csv").as_uri())


@pytest.mark.parametrize("unit", limits.MAX_SIZES)
def test_size_limits_raise(read_content, monkeypatch, unit):
    monkeypatch.setitem(limits.MAX_SIZES, unit, 2)
    with pytest.raises(InputError, match=f"more than 2 {unit}"):
        read_content("x,y,z\n1,2,3\n")


def test_separator_detection_ignores_comma_in_title(tmp_path):
    (tmp_path / "table.txt").write_text("Table 1: mass, by group\n\nx g y\n0.5 a 0.0\n")
    assert read_table(tmp_path / "table.txt", ["y"]).read_numbers("y").tolist() == [0]


@given(
    rows=st.lists(st.lists(st.text('a1,;" \n', max_size=4), min_size=2, max_size=3), max_size=5),
    separator=st.sampled_from(",;\t^"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_quoted_cells_round_trip(rows, separator, quoting):
    rows = [["x", "y", "z"], *rows]
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
    grid, _ = read_delimited(text.getvalue().encode(), "utf-8", separator, None)
    assert [*map(grid.get_row, range(len(grid.offsets) - 1))] == [
        [*map(str.strip, r)] for r in rows
    ]


def test_encoding_ignores_charset_in_title(read_content):
    assert read_content("Export, charset=cp1252\n\nid,Größe\n1,2.5\n").columns == ["id", "Größe"]
