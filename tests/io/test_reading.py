"""Compare `qqcover.read` with pandas, and test the keywords in its errors."""

import doctest
import pickle

import pandas as pd
import pytest

import qqcover
from qqcover import InputError
from qqcover.data import reading

ROWS = [["g", "x", "y"], *(["ab"[i % 2], i / 4, 3 + i * 7 % 11] for i in range(14))]


@pytest.fixture
def book(tmp_path, create_xlsx):
    total = ["Total", None, sum(row[2] for row in ROWS[1:])]
    (tmp_path / "a.xlsx").write_bytes(
        create_xlsx(Notes=[["wet"]], Data=[["Survey"], [], *ROWS, total])
    )
    return tmp_path / "a.xlsx"


def test_read_matches_pandas_in_public_functions(book):
    table = qqcover.read(book, sheet="Data", cell_range="A3:C17")
    frame = pd.read_excel(book, "Data", skiprows=2, nrows=14, engine="openpyxl").set_axis(
        range(4, 18)
    )
    assert table[table.names].to_dict() == frame.to_dict()
    for run in (
        lambda data: qqcover.check(data, "y ~ x + g", draws=200),
        lambda data: qqcover.check(data["y"], draws=200),
        lambda data: qqcover.check_each(data, "y ~ x", by="g", draws=200),
        lambda data: qqcover.directions(data["x"], data["y"]),
    ):
        assert str(run(table)) == str(run(frame))
    assert pickle.loads(pickle.dumps(table))["y"].equals(table["y"])


def test_read_formats_hints_as_keywords(book):
    with pytest.raises(InputError, match="Choose one with `sheet`"):
        qqcover.read(book)
    with pytest.raises(InputError, match=r'row 18 .* cell_range="A3:C17" reads .* all_rows=True'):
        qqcover.check(qqcover.read(book, sheet="Data"), "y ~ 1")
    assert len(qqcover.read(book, sheet="Data", all_rows=True)["y"]) == 15


@pytest.mark.parametrize(
    ("text", "options", "hint"),
    [
        ('y\n"1,234"\n"2,345"\n', {}, 'decimal="." reads 2 .* decimal="," reads 2'),
        ("y,1,2,3\nz,4,5,7\n", {"names": "y"}, "transpose=True reads"),
        ("y,\n1,5\n2,9\n7,4\n", {"header_row": 1}, r'table\["A:B"\]'),
        ("y\n1\n", {"header_row": 9}, "header_row=9"),
    ],
)
def test_read_errors_name_no_flags(tmp_path, text, options, hint):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=hint) as error:
        qqcover.read(tmp_path / "a.csv", **options)["y"]
    assert "--" not in str(error.value)


@pytest.mark.parametrize("function", ["check", "check_each"])
def test_check_error_for_path_suggests_read(book, function):
    for path in book, str(book):
        with pytest.raises(InputError, match=r"qqcover\.read"):
            getattr(qqcover, function)(path, "y ~ x")


def test_read_doctest_passes():
    assert doctest.testmod(reading).failed == 0
