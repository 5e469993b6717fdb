"""`qqcover.read`: the command's file reader, for Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from qqcover.data.values import Columns
from qqcover.errors import InputError
from qqcover.io.names import format_names
lazy from qqcover.io import read_table
lazy from qqcover.io.table import FileTable


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FileColumns(Columns):
    """The table that `read` returns."""

    read_group: Callable[[str], pd.Series]

    def __getitem__(self, names: str | list[str]) -> Any:
        if isinstance(names, list):
            return pd.DataFrame({column.name: column for column in map(self.get, names)})
        return self.read_group(str(names))

    def __repr__(self) -> str:
        return f"A table of {len(self.rows):,} rows, with the columns {format_names(self.names)}."


def read(
    path: str | Path,
    *,
    sheet: str | None = None,
    cell_range: str | None = None,
    header_row: int | None = None,
    transpose: bool = False,
    all_rows: bool = False,
    decimal: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    names: str | Sequence[str] = (),
) -> FileColumns:
    """Read delimited text, a workbook, or a parquet, SPSS or Stata file, as ``qqcover check`` does.

    A column is interpreted when it is used. It raises an error then if it holds a total, a mean,
    a typo or any other value that is not an observation.

    Parameters
    ----------
    path : str or Path
        A local file. Its content decides the format.
    sheet : str, optional
        The workbook's sheet.
    cell_range : str, optional
        The table's cells, header included, such as "B3:E20" or "A1:C5,A7:C9".
    header_row : int, optional
        The header's row number, from 1, or 0 if there is none. By default it is detected.
    transpose : bool, default False
        Each variable runs along a row.
    all_rows : bool, default False
        Take rows that look like summaries as observations.
    decimal : {".", ","}, optional
        The decimal mark, if the file is ambiguous.
    encoding, separator : str, optional
        The encoding and the separator of a text file, if they are not detected.
    names : str or list of str, optional
        The columns that will be used. They help to detect the header, and to detect that several
        tables have them.

    Returns
    -------
    table
        To pass to `check` or `check_each`. ``table.names`` lists its columns. ``table["y"]`` is a
        Series, and ``table[["x", "y"]]`` a DataFrame, indexed by the spreadsheet's row numbers.

    Raises
    ------
    InputError
        If the file is ambiguous. The message names the row, the keywords that read it, and the
        values that those omit.

    Examples
    --------
    >>> import pathlib, tempfile, qqcover
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "counts.csv")
    ...     _ = path.write_text("site,count\\na,12\\nb,7\\nc,9\\nd,15\\nTotal,43\\n")
    ...     full_table = qqcover.read(path)
    ...     table = qqcover.read(path, cell_range="A1:B5")
    >>> full_table["count"]  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    qqcover.io.hints.ReadError: row 6 ... cell_range="A1:B5" reads 4 values and omits B6 (43). ...
    >>> qqcover.check(table, "count ~ 1", family="poisson").n
    4
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"expected the name of a file, not a {type(path).__name__}.")
    table = read_table(
        path,
        [names] if isinstance(names, str) else list(names),
        sheet=sheet,
        cell_range=cell_range,
        header_row=header_row,
        transpose=transpose,
        all_rows=all_rows,
        decimal=decimal,
        encoding=encoding,
        separator=separator,
    )
    return create_file_columns(table)


def create_file_columns(table: FileTable) -> FileColumns:
    """Return the columns of `table`, without its row names."""
    return FileColumns(
        table.columns[table.has_row_names :],
        pd.Index(table.rows + 1),
        table.read_column,
        table.read_levels,
        read_group=partial(table.read_group, read=table.read_column),
    )
