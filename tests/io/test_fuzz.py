"""Any mutation of a file gives a table or a printable InputError."""

import io
import os
import random
import zipfile
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from qqcover.errors import InputError

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 50))
ROWS = [["A title"], ["g", "x", "y"], ["a", 1, 2.5], ["b", "NA", -3.25], ["ä", 1234, "1,5"]]
PIECES = [*(bytes([byte]) for byte in b',;\t"\r\n \0\x1b\xff.-e09'), b"99999999999", b"sep=", b""]


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        index = rng.randrange(len(content) + 1)
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), content[index - 9 : index]])
        content[index : index + rng.choice([0, 1, len(piece), len(piece), 20])] = piece
    return bytes(content)


def mutate_archive(book, rng):
    """Mutate one part of `book`, since checksums would reject most mutations of its bytes."""
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        target = rng.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 20])
        for name in old.namelist():
            new.writestr(
                name, mutate_bytes(old.read(name), rng) if name == target else old.read(name)
            )
    return out.getvalue()


@contextmanager
def expect_printable_error():
    try:
        yield
    except InputError as error:
        assert str(error).isprintable()


@pytest.mark.parametrize("kind", ["csv", "column", "xlsx", "xlsx parts", "parquet"])
def test_corrupt_file_gives_table_or_printable_error(read_content, create_xlsx, kind):
    frame = pd.DataFrame(ROWS[2:], columns=ROWS[1]).astype(str).assign(y=[0.5, 1.5, 2.5])
    book = create_xlsx(lambda sheet: sheet.merge_cells("A1:C1"), Data=ROWS)
    clean = {
        "csv": frame.to_csv().encode(),
        "column": b"y\n1,5\n2\n",
        "parquet": frame.to_parquet(),
    }.get(kind, book)
    mutate = mutate_archive if kind == "xlsx parts" else mutate_bytes
    rng = random.Random(1)
    for _ in range(ROUND_COUNT):
        with expect_printable_error():
            table = read_content(mutate(clean, rng), *rng.choice([[], ["y"]]))
            assert set(table.find_numeric_columns()) <= set(table.columns)
            for name in table.columns:
                with expect_printable_error():
                    assert len(table.read_labels(name)) == len(table.read_column(name)) > 0
                    assert not np.isinf(table.read_numbers(name)).any()
