import datetime
import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
import xlwt

from qqcover.errors import InputError
from qqcover.io import limits


def test_workbook_reads_groups_under_merged_title_on_named_sheet(read_content, create_xlsx):
    rows = [[], [None, "Serum level"], [None, "WT", "KO"], [None, 1.234, 0.1], [None, None, 2]]
    book = create_xlsx(lambda sheet: sheet.merge_cells("B2:C2"), Notes=[["none"]], Data=rows)
    table = read_content(book, sheet="data")
    assert table.columns == ["WT", "KO"]
    assert table.read_numbers("wt").dropna().to_dict() == {4: 1.234}
    assert table.read_numbers("ko").to_dict() == {4: 0.1, 5: 2}


@pytest.mark.parametrize("sheet", [None, "Three"])
def test_workbook_error_lists_sheets(read_content, create_xlsx, sheet):
    with pytest.raises(InputError, match="'One', 'Two'"):
        read_content(create_xlsx(One=[[1]], Two=[[2]]), sheet=sheet)


def test_workbook_text_numbers_do_not_affect_stored_numbers(read_content, create_xlsx):
    book = create_xlsx(Data=[["y"], [1.234], [" 2,5 "], [1000], ["#N/A"]])
    np.testing.assert_array_equal(read_content(book).read_numbers("y"), [1.234, 2.5, 1000, np.nan])


@pytest.mark.parametrize(
    ("cell", "text"),
    [("#DIV/0!", "#DIV/0!"), (True, "TRUE"), (datetime.date(2020, 5, 1), "2020-05-01")],
)
def test_workbook_rejects_errors_booleans_and_dates_among_numbers(
    read_content, create_xlsx, cell, text
):
    with pytest.raises(InputError, match=f"row 3, column 'y': '{text}"):
        read_content(create_xlsx(Data=[["y"], [1], [cell], [3]])).read_column("y")


def test_workbook_rejects_out_of_range_date(read_content, create_xlsx):
    def format_as_date(sheet):
        sheet["A2"].number_format = "yyyy-mm-dd"

    with pytest.raises(InputError, match="cannot read the workbook"):
        read_content(create_xlsx(format_as_date, Data=[["y"], [-1e308]]))


def test_merged_label_fills_its_rows(read_content, create_xlsx):
    book = create_xlsx(
        lambda sheet: sheet.merge_cells("A2:A3"), Data=[["g", "y"], ["a", 1], [None, 2]]
    )
    assert read_content(book).read_labels("g").tolist() == ["a", "a"]


@pytest.mark.parametrize("method", ["read_numbers", "read_column", "read_levels"])
def test_merged_number_raises(read_content, create_xlsx, method):
    rows = [["dose", "y"], [5, 1], [None, 2], [None, 3]]
    table = read_content(create_xlsx(lambda sheet: sheet.merge_cells("A2:A4"), Data=rows))
    assert table.read_numbers("y").tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="row 3, column 'dose' is merged"):
        getattr(table, method)("dose")


def test_merged_name_groups_its_replicates(read_content, create_xlsx):
    book = create_xlsx(lambda sheet: sheet.merge_cells("A1:B1"), Data=[["WT"], [1, 2], [3, 4]])
    assert read_content(book, "WT").read_group("WT").tolist() == [1, 3, 2, 4]
    assert read_content(book).find_numeric_columns() == ["WT"]
    with pytest.raises(InputError, match="spans 2 column"):
        read_content(book, "WT").read_numbers("WT")


@pytest.mark.parametrize("corner", ["Z1000", "XFD1048576"])
def test_workbook_rejects_large_sparse_sheet(read_content, create_xlsx, monkeypatch, corner):
    monkeypatch.setitem(limits.MAX_SIZES, "cells", 10_000)
    with pytest.raises(InputError, match=r"too large|Cell limit"):
        read_content(create_xlsx(lambda sheet: sheet.__setitem__(corner, 1), Data=[["y"], [1]]))


def test_size_limit_counts_each_use_of_shared_string(read_content, create_xlsx, monkeypatch):
    rows = '<row><c t="s"><v>0</v></c></row>' * 200
    with zipfile.ZipFile(io.BytesIO(create_xlsx(Data=[]))) as empty:
        parts = {name: empty.read(name) for name in empty.namelist()}
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{'a' * 1000}</t></si></sst>"
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    with zipfile.ZipFile(book := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    monkeypatch.setitem(limits.MAX_SIZES, "bytes", 100_000)
    with pytest.raises(InputError, match="too large"):
        read_content(book.getvalue())


def test_size_limit_applies_to_decompressed_workbook(read_content, create_xlsx, monkeypatch):
    book = io.BytesIO(create_xlsx(Data=[["y"], [1]]))
    with zipfile.ZipFile(book, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(200_000))
    monkeypatch.setitem(limits.MAX_SIZES, "bytes", 100_000)
    with pytest.raises(InputError, match="too large"):
        read_content(book.getvalue())


def test_parquet_preserves_values_and_types(read_content):
    frame = pd.DataFrame(
        {
            "y": [1.234, np.nan, 1 / 3],
            "count": pd.array([1, None, 3], "Int64"),
            "g": pd.Categorical([" a", None, "b"]),
            "day": pd.to_datetime(["2020-01-02"] * 3),
            "blob": [b"\xff"] * 3,
            "wait": pd.to_timedelta([1, 2, 3], "s"),
            "year": pd.period_range("2020", periods=3, freq="Y"),
            "nested": [[1], [2], []],
        },
        index=[7, 3, 5],
    )
    table = read_content(frame.to_parquet())
    assert table.find_numeric_columns() == ["y", "count"]
    np.testing.assert_array_equal(table.read_numbers("Y"), frame["y"])
    assert table.read_numbers("count").dropna().to_dict() == {2: 1, 4: 3}
    assert table.read_column("g").dropna().to_dict() == {2: "a", 4: "b"}
    with pytest.raises(InputError, match="row 2, column 'day': '2020-01-02"):
        table.read_numbers("day")


@pytest.mark.parametrize("unit", ["cells", "bytes"])
def test_size_limit_applies_to_decoded_parquet(read_content, monkeypatch, unit):
    content = pd.DataFrame({"g": ["a" * 100] * 20_000}).to_parquet()
    monkeypatch.setitem(limits.MAX_SIZES, unit, 10_000)
    assert len(content) < 10_000
    with pytest.raises(InputError, match="too large"):
        read_content(content).read_labels("g")


def test_parquet_schema_defines_factors_and_missing_values(read_content):
    frame = pd.DataFrame(
        {
            "dose": pd.Categorical(["10", "1", "2"], ["1", "2", "10"]),
            "block": pd.Categorical([10, 1, 2]),
            "region": ["NA", "EU", None],
            "bytes": [b"a", b"b", b"a"],
        }
    )
    table = read_content(frame.to_parquet())
    for name in "dose", "block":
        assert (
            table.read_column(name).tolist() == table.read_levels(name).tolist() == ["10", "1", "2"]
        )
        assert table.read_column(name).cat.categories.tolist() == ["1", "2", "10"]
    assert table.read_column("region").dropna().tolist() == ["NA", "EU"]
    assert table.read_column("bytes").tolist() == ["a", "b", "a"]


def create_with_xlsxwriter(write):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        sheet = book.add_worksheet("Data")
        sheet.write_column("A1", ["x", 1.5, 0, 4])
        write(book, sheet)
    return content.getvalue()


@pytest.mark.parametrize("formula", ["=A3*2", '=IF(A3<1,A3,"")'])
def test_xlsx_uncomputed_formula_raises(read_content, create_xlsx, formula):
    cells = ["y", 3, formula, 8]
    for book in (
        create_with_xlsxwriter(lambda _, sheet: sheet.write_column("B1", cells)),
        create_xlsx(Data=zip(["x", 1.5, 0, 4], cells, strict=True)),
    ):
        assert read_content(book).read_numbers("x").tolist() == [1.5, 0, 4]
        with pytest.raises(InputError, match=r"row 3, column 'y' holds a formula .* never"):
            read_content(book).read_column("y")


def test_xlsx_formula_reads_stored_value(read_content):
    book = create_with_xlsxwriter(lambda _, sheet: sheet.write_formula("A5", "=A2*2", None, 3))
    assert read_content(book).read_numbers("x").tolist() == [1.5, 0, 4, 3]


def test_sheet_selection_skips_chart_hidden_and_empty_sheets(read_content):
    def add(book, _):
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Data!$A$2:$A$4"})
        book.add_chartsheet("Chart").set_chart(chart)
        book.add_worksheet("Sheet2")
        (hidden := book.add_worksheet("Lists")).write_column("A1", ["z", 7])
        hidden.hide()

    book = create_with_xlsxwriter(add)
    assert read_content(book).columns == ["x"]
    assert read_content(book, sheet="Lists").columns == ["z"]


def test_xls_reads_merged_group(read_content):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    book.add_sheet("Empty")
    sheet.write_merge(0, 0, 0, 1, "µ")
    for cell in (1, 0, 1.5), (1, 1, 2.5), (2, 0, 4):
        sheet.write(*cell)
    book.save(content := io.BytesIO())
    assert read_content(content.getvalue()).read_group("µ").dropna().tolist() == [1.5, 4, 2.5]


def test_ods_reads_merged_group_and_rejects_sparse_sheet(read_content):
    def ods(rows):
        frame = pd.DataFrame(
            [[1.5, 2.5], [4, 7]], columns=pd.MultiIndex.from_product([["y"], ["a", "b"]])
        )
        frame.to_excel(content := io.BytesIO(), engine="odf")
        with zipfile.ZipFile(content) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
            for name in old.namelist():
                new.writestr(
                    name, old.read(name).replace(b"</table:table>", rows + b"</table:table>")
                )
        return out.getvalue()

    assert read_content(ods(b""), "y", cell_range="B1:C1,B4:C5").read_group("y").tolist() == [
        1.5,
        4,
        2.5,
        7,
    ]
    far = (
        b'<table:table-row table:number-rows-repeated="900000">'
        b"<table:table-cell/></table:table-row>"
        b'<table:table-row><table:table-cell table:number-columns-repeated="20"/>'
        b'<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    with pytest.raises(InputError, match="isolated cells"):
        read_content(ods(far))


@pytest.mark.parametrize("corner", ["Y1000000", "XFD1048576", "CZZ30000"])
def test_range_hint_excludes_and_names_isolated_cell(read_content, create_xlsx, corner):
    book = create_xlsx(lambda sheet: sheet.__setitem__(corner, "x"), Data=[["y"], [1], [2]])
    with pytest.raises(
        InputError, match=f"isolated cells.* Without '{corner}', cell_range=.A1:A3. "
    ):
        read_content(book)
    assert read_content(book, cell_range="A1:A3").read_numbers("y").tolist() == [1, 2]


def create_ods(cell):
    """Return a workbook with the columns x and y, and the XML `cell` in B3."""
    frame = pd.DataFrame({"x": [1.5, 2, 4], "y": [3, 999, 8]})
    frame.to_excel(content := io.BytesIO(), engine="odf", index=False)
    placeholder = rb'<table:table-cell[^<>]*"999".*?</table:table-cell>'
    with zipfile.ZipFile(content) as old, zipfile.ZipFile(output := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(placeholder, cell.encode(), old.read(name)))
    return output.getvalue()


FORMULA = '<table:table-cell table:formula="of:=1/[.A9]"'
ZERO = f'{FORMULA} office:value-type="float" office:value="0"'


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (f"{ZERO}><text:p>#DIV/0!</text:p></table:table-cell>", "'#DIV/0!' is not a number"),
        (f"{ZERO}><text:p>Err:502</text:p></table:table-cell>", "'Err:502' is not a number"),
        (f"{FORMULA}/>", "never been computed"),
        (f"{ZERO}></table:table-cell>", "never been computed"),
    ],
)
def test_ods_error_or_uncomputed_formula_raises(read_content, cell, message):
    table = read_content(create_ods(cell))
    assert table.read_numbers("x").tolist() == [1.5, 2, 4]
    with pytest.raises(InputError, match=f"row 3, column 'y'.*{message}"):
        table.read_column("y")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (f"{ZERO}><text:p>0</text:p></table:table-cell>", 0),
        (f'{FORMULA} office:value-type="float" office:value="0.5"/>', 0.5),
        (f"{ZERO}><text:p>#N/A</text:p></table:table-cell>", np.nan),
        (f"{FORMULA}><text:p/></table:table-cell>", np.nan),
    ],
)
def test_ods_formula_reads_stored_value(read_content, cell, expected):
    actual = read_content(create_ods(cell)).read_numbers("y")
    np.testing.assert_array_equal(actual, [3, expected, 8])


def test_xls_uncomputed_formula_raises(read_content):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, cell in enumerate(["y", 3, xlwt.Formula("A2*2"), 8]):
        sheet.write(row, 0, cell)
    book.save(content := io.BytesIO())
    with pytest.raises(InputError, match=r"row 3, column 'y' holds a formula .* never"):
        read_content(content.getvalue()).read_column("y")


def test_dates_and_durations_are_read_as_unambiguous_text(read_content, create_xlsx):
    frame = pd.DataFrame({"day": pd.to_datetime(["2020-02-01", "2020-03-04"]), "y": [1.5, 4]})
    frame["wait"] = pd.to_timedelta([36, 50], "h")
    for content in frame.to_parquet(), create_xlsx(Data=[list(frame), *frame.to_numpy().tolist()]):
        table = read_content(content, "y")
        assert pd.to_datetime(table.read_column("day")).tolist() == frame["day"].tolist()
        assert pd.to_timedelta(table.read_column("wait")).tolist() == frame["wait"].tolist()
