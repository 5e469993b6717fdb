"""Reading and writing Parquet files that carry the metadata of the run that produced them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from qqcover.errors import InputError

FORMAT_VERSION = 3
WRITER_OPTIONS = frozendict(compression="zstd", write_page_checksum=True)

type Metadata = dict[str, Any]


class UnreadableTableError(InputError):
    """A Parquet file is missing or corrupt."""


def write_parquet(frame: pd.DataFrame, path: Path, schema_metadata: dict[str, str]) -> None:
    """Write `frame` to `path`, with `schema_metadata` and without its index."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    pq.write_table(table.replace_schema_metadata(schema_metadata), path, **WRITER_OPTIONS)


def read_parquet(path: Path, expected_metadata: Metadata) -> pd.DataFrame:
    """Return the table at `path`, after verifying its run and its page checksums."""
    validate_same_run(path, expected_metadata)
    with _wrap_read_errors(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read().to_pandas()


def validate_same_run(path: Path, expected_metadata: Metadata) -> None:
    """Raise InputError unless the table at `path` has `expected_metadata`."""
    if read_metadata(path) != expected_metadata:
        raise InputError(f"{path} comes from another run. Run the study again.")


def read_metadata(path: Path) -> Metadata:
    """Return the run metadata of the table at `path`, if its format version is supported."""
    with _wrap_read_errors(path):
        metadata = json.loads((pq.read_schema(path).metadata or {}).get(b"qqcover", "{}"))
    if "format_version" not in metadata:
        raise InputError(f"{path} is not a qqcover result.")
    if metadata["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {metadata['format_version']}, from a newer qqcover. "
            f"This one reads up to version {FORMAT_VERSION}; upgrade it."
        )
    return metadata


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UnreadableTableError(f"cannot read {path}: {error}") from None
