import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils import get_column_letter

from qqcover.errors import InputError
from qqcover.io.area import Area
from qqcover.io.grid import parse_range


@given(
    rows=st.tuples(*[st.integers(1, 2**20)] * 2), columns=st.tuples(*[st.integers(1, 2**14)] * 2)
)
def test_parse_range_matches_openpyxl(rows, columns):
    text = ":".join(f"{get_column_letter(j)}{i}" for i, j in zip(rows, columns, strict=True))
    area = Area(min(rows) - 1, min(columns) - 1, max(rows) - 1, max(columns) - 1)
    assert parse_range(text) == parse_range(str(area)) == [area]


@pytest.mark.parametrize("text", ["B2:C4", " $b$2 : $c$4", "B2:C", "B2:C2,B3:C9", "B:C", "2:4"])
def test_cell_range_accepts_spreadsheet_syntax(read_content, text):
    assert read_content("title,,\n,x,y\n,1,5\n,2,7\n", cell_range=text).read_numbers(
        "y"
    ).tolist() == [5, 7]


@pytest.mark.parametrize("text", ["", "B3", "B0:C4", "B3-E20", ":", "AAAA1:B2", "A1:B2,", "Z8:Z9"])
def test_invalid_range_error_names_option(read_content, text):
    with pytest.raises(InputError, match="cell_range"):
        read_content("y\n1\n2\n", cell_range=text)


def test_random_range_gives_table_or_printable_error(read_content):
    rng = random.Random(1)
    corners = ["A", "B", "c", "D", "ZZZ", ""], ["1", "2", "3", "5", "7", "999999999", ""]
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 100))):
        pairs = [
            ["".join(map(rng.choice, corners)) for _ in "ab"] for _ in range(rng.randint(1, 3))
        ]
        text = ",".join(map(":".join, pairs))
        if rng.random() < 0.2:
            index = rng.randrange(len(text))
            text = text[:index] + rng.choice(":,$ 0ß٣\x1b") + text[index + rng.randrange(2) :]
        options = {"cell_range": text, "transpose": rng.random() < 0.3}
        try:
            names = rng.choice([[], ["y"], ["x", "y"], ["B:C"], ["2:3"]])
            table = read_content(
                "T,,\ng,x,y\na,1,2.5\nb,3,4\n\nMean,2,3.25\nx,y,\n", *names, **options
            )
            for name in names or table.columns:
                assert len(table.read_group(name))
        except InputError as error:
            assert str(error).isprintable()
