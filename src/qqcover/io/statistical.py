"""Read SPSS and Stata files through pyreadstat, with their value labels."""

from io import BytesIO

import pandas as pd
import pyarrow as pa
import pyreadstat

from qqcover.io.limits import MAX_SIZES, validate_size
from qqcover.io.parquet import convert_errors, create_typed_table
from qqcover.io.table import FileTable


def read_statistical_file(data: bytes, package: str, decimal: str | None) -> FileTable:
    """Return the table in `data`, a file of the `package` "SPSS" or "Stata".

    A variable whose values all have labels is a factor, with its levels in the order of their
    codes. Any other keeps its values. User-defined missing values are missing.
    """
    read = pyreadstat.read_sav if package == "SPSS" else pyreadstat.read_dta
    with convert_errors(package):
        column_count = read(BytesIO(data), metadataonly=True)[1].number_columns or 1
        validate_size(column_count, "columns")
        frame, metadata = read(BytesIO(data), row_limit=MAX_SIZES["cells"] // column_count + 1)
        assert isinstance(frame, pd.DataFrame)
        validate_size(frame.size, "cells")
        factors = set()
        for name, labels in metadata.variable_value_labels.items():
            codes = sorted(frame[name].dropna().unique())
            if codes and labels.keys() >= set(codes):
                levels = dict.fromkeys(labels[code] for code in codes)
                frame[name] = pd.Categorical(frame[name].map(labels), list(levels))
                factors.add(name)
        table = pa.Table.from_pandas(frame, preserve_index=False)
    return create_typed_table(table, factors, package, decimal)
