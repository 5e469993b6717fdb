"""Serialization of per-dataset results for `keep: replicates`, in chunks of bounded size."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from qqcover.envelope.limits import FAILED

MAX_ROWS_PER_TASK = 1 << 18  # so that memory does not grow with a worker's speed


def serialize_rows(batches: Sequence[Mapping[str, np.ndarray]]) -> bytes:
    """Concatenate `batches`, each a mapping of columns, into a compressed Arrow IPC stream."""
    columns = {}
    for name in {name: None for batch in batches for name in batch}:
        # Only a statistic can be missing from a batch.
        values = np.concatenate(
            [b[name] if name in b else np.full(len(b["replicate"]), np.nan) for b in batches]
        )
        columns[name] = pa.array(values, mask=values == FAILED if name == "outside" else None)
    table = pa.table(columns)
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def deserialize_rows(chunk: bytes) -> pa.Table:
    """Return the table that `serialize_rows` wrote to `chunk`."""
    return pa.ipc.open_stream(chunk).read_all()
