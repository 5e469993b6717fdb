"""Streaming the per-dataset results from the checkpoint to replicates.parquet."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qqcover.study.config.plan import Plan
from qqcover.study.execute.checkpoint import Checkpoint
from qqcover.study.execute.preflight import Dependencies
from qqcover.study.execute.replicates import deserialize_rows
from qqcover.study.measures.analyses import STATISTIC_PREFIX
from qqcover.study.results.parquet import WRITER_OPTIONS
from qqcover.study.results.rates import Accumulators
from qqcover.study.results.tables import describe_cells

ROW_GROUP_SIZE = 1 << 18


def write_replicates(
    plan: Plan,
    accumulators: Accumulators,
    checkpoint: Checkpoint,
    dependencies: Dependencies,
    path: Path,
    schema_metadata: dict[str, str],
) -> None:
    """Write the rows of every dataset that `accumulators` counts to `path`, in constant memory."""
    cell_table = pa.Table.from_pandas(describe_cells(plan.cells), preserve_index=False)
    label_schema = cell_table.schema.append(pa.field("measure", pa.string()))
    schemas = [label_schema]
    pairs_by_type = {type(m.spec): (cell, m) for cell in plan.cells for m in cell.measures}
    for cell, measure in pairs_by_type.values():
        _, chunk = next(checkpoint.iter_chunks(dependencies.get_key(cell, measure)))
        schemas.append(deserialize_rows(chunk).schema)
    reserved_names = {*label_schema.names, "replicate", "term", "truth", "outside", "value"}
    statistic_keys = {
        f"statistic_{name}" if name in reserved_names else name: STATISTIC_PREFIX + name
        for accumulator in accumulators.values()
        for name in sorted(accumulator.list_names("statistic "))
    }
    fields = [f for f in pa.unify_schemas(schemas) if not f.name.startswith(STATISTIC_PREFIX)]
    schema = pa.schema([*fields, *((name, pa.float64()) for name in statistic_keys)])
    sources = [field.with_name(statistic_keys.get(field.name, field.name)) for field in schema]

    def iter_tables() -> Iterator[pa.Table]:
        for index, cell in enumerate(plan.cells):
            for measure in cell.measures:
                labels = {name: cell_table[name][index] for name in cell_table.column_names}
                labels["measure"] = measure.label
                key = dependencies.get_key(cell, measure)
                for rows in _iter_rows(checkpoint, key, accumulators[cell, measure].replicates):
                    columns = [_get_column(field, rows, labels) for field in sources]
                    yield pa.table(columns, schema=schema)

    label_names = [name for name in schema.names if name in label_schema.names or name == "term"]
    with pq.ParquetWriter(
        path, schema.with_metadata(schema_metadata), use_dictionary=label_names, **WRITER_OPTIONS
    ) as writer:
        buffer = []
        row_count = 0
        for table in iter_tables():
            buffer.append(table)
            row_count += len(table)
            if row_count >= ROW_GROUP_SIZE:
                writer.write_table(pa.concat_tables(buffer))
                buffer.clear()
                row_count = 0
        writer.write_table(pa.concat_tables([schema.empty_table(), *buffer]))


def _iter_rows(checkpoint: Checkpoint, key: str, replicate_count: int) -> Iterator[pa.Table]:
    """Yield the rows of the first `replicate_count` datasets once, although chunks may overlap."""
    next_index = 0
    replicate = pc.field("replicate")
    for datasets, chunk in checkpoint.iter_chunks(key):
        if datasets.stop > next_index:
            rows = deserialize_rows(chunk)
            if datasets.start < next_index or datasets.stop > replicate_count:
                rows = rows.filter((replicate >= next_index) & (replicate < replicate_count))
            yield rows
            next_index = datasets.stop
            if next_index >= replicate_count:
                return


def _get_column(field: pa.Field, rows: pa.Table, labels: dict[str, object]) -> pa.Array:
    """Return the column `field` of `rows`, or else its value in `labels` or null, repeated."""
    if field.name in rows.column_names:
        return rows[field.name]
    value = labels.get(field.name)
    scalar = value if isinstance(value, pa.Scalar) else pa.scalar(value, field.type)
    return pa.repeat(scalar, len(rows))
