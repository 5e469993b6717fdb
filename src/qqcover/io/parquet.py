"""Read parquet through Arrow. The schema names the columns, so no header is detected."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qqcover.errors import InputError
from qqcover.io.grid import TEXT_TYPE, Cells
from qqcover.io.limits import validate_size
from qqcover.io.names import quote_text
from qqcover.io.numerals import NumberFormat
from qqcover.io.table import FileTable


def read_parquet(data: bytes, decimal: str | None) -> FileTable:
    """Return the table in `data`, a parquet file."""
    with convert_errors("parquet"):
        metadata = pq.read_metadata(pa.BufferReader(data))
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        validate_size(metadata.num_columns, "columns")
        validate_size(sum(group.num_rows for group in groups) * metadata.num_columns, "cells")
        validate_size(sum(group.total_byte_size for group in groups), "bytes")
        schema = metadata.schema.to_arrow_schema()
        names = [field.name for field in schema if _is_variable(field)]
        # Strings stay dictionary-encoded until their decoded size has been validated.
        file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=names)
        table = file.read(list(dict.fromkeys(names)), use_threads=False)
        table.validate(full=True)
        table = table.select([j for j, column in enumerate(table.columns) if _is_text(column)])
        # Parquet's schema preserves only the categories that are strings.
        fields = (schema.pandas_metadata or {}).get("columns", [])
        factors = {field["field_name"] for field in fields if field["pandas_type"] == "categorical"}
        factors |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    return create_typed_table(table, factors, "parquet", decimal)


def create_typed_table(
    table: pa.Table, factors: set[str], file_format: str, decimal: str | None
) -> FileTable:
    """Wrap `table`, which was read from a `file_format` file, with the columns `factors`."""
    if not table.num_rows or not table.num_columns:
        raise InputError("the table is empty.")

    @cache
    def get_cells(index: int) -> Cells:
        with convert_errors(file_format):
            return _convert_column(table.column(index), table.column_names[index] in factors)

    rows = np.arange(table.num_rows) + 1  # the first row of a spreadsheet would be the header
    spans = [[j] for j in range(table.num_columns)]
    return FileTable(table.column_names, spans, rows, get_cells, NumberFormat(decimal))


def _is_variable(field: pa.Field) -> bool:
    """Return False for pandas' index, nested types and extension types such as periods."""
    return not (
        b"ARROW:extension:name" in (field.metadata or {})
        or isinstance(field.type, pa.BaseExtensionType)
        or pa.types.is_nested(field.type)
        or field.name.startswith("__index_level_")
    )


def _is_text(column: pa.ChunkedArray) -> bool:
    """Return False if `column` holds bytes that are not valid UTF-8."""
    try:
        for chunk in column.chunks:
            if isinstance(chunk, pa.DictionaryArray):
                chunk.dictionary.cast(TEXT_TYPE)
    except pa.ArrowInvalid:
        return False
    return True


def _convert_column(column: pa.ChunkedArray, is_factor: bool) -> Cells:
    kind = column.type
    if is_encoded := pa.types.is_dictionary(kind):
        sizes = (
            pc.binary_length(c.dictionary.cast(TEXT_TYPE)).take(c.indices) for c in column.chunks
        )
        validate_size(sum(pc.sum(size, min_count=0).as_py() for size in sizes), "bytes")
    values = column.combine_chunks()
    if pa.types.is_duration(kind):  # a cast to text would drop the unit
        values = pa.array(values.to_pandas().map(str, na_action="ignore"), TEXT_TYPE)
    is_number = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    text = pc.utf8_trim_whitespace(values.cast(TEXT_TYPE).fill_null(""))
    categories = None
    if is_factor:
        levels = values.dictionary if is_encoded else values.unique().sort()
        categories = pc.utf8_trim_whitespace(levels.drop_null().cast(TEXT_TYPE)).to_pylist()
    return Cells(text, np.full(len(text), is_number), True, categories)


@contextmanager
def convert_errors(file_format: str) -> Iterator[None]:
    """Turn any exception into an InputError about a file of `file_format`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a corrupt file raises many types, some of them from pandas
        cause = quote_text(str(error))
        raise InputError(f"cannot read the {file_format} file: {cause}.") from None
