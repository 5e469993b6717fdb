import io

import openpyxl
import pytest

from qqcover.io import read_table


@pytest.fixture(scope="session")
def read_content(tmp_path_factory):
    """Read text or bytes as a file."""
    path = tmp_path_factory.mktemp("reading") / "data"

    def read_content(content, *names, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, names, **options)

    return read_content


@pytest.fixture(scope="session")
def create_xlsx():
    """Return the bytes of a workbook with `sheets`, after calling `edit` on the last sheet."""

    def create_xlsx(edit=lambda sheet: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        edit(sheet)
        book.save(content := io.BytesIO())
        return content.getvalue()

    return create_xlsx
