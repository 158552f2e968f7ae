"""Stream results to JSON Lines, CSV or Parquet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.values.errors import UserError
from plantwatch.values.files import inert
from plantwatch_export.replay.columns import TEXT, Columns, decoded

Writer = Callable[[Iterable[Results], Sequence[Batch], BinaryIO], None]
TABLE_BYTES = 16 * 2**20


def writer_for(path: Path) -> Writer:
    writers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _csv, ".parquet": _parquet}
    if path.suffix.lower() not in writers:
        raise UserError(f"{path}: the name must end in .jsonl, .csv or .parquet")
    return writers[path.suffix.lower()]


def _json_lines(blocks: Iterable[Results], batches: Sequence[Batch], file: BinaryIO) -> None:
    for results in blocks:
        file.write(b"\n".join([*results.payloads, b""]))


def _tables(blocks: Iterable[Results], columns: Columns) -> Iterator[pa.Table]:
    parts, size = [], 0
    for rows in columns.rows(blocks):
        parts.append(rows)
        size += rows.get_total_buffer_size()
        if size > TABLE_BYTES:
            yield pa.Table.from_batches(parts)
            parts, size = [], 0
    if parts:
        yield pa.Table.from_batches(parts)


def _parquet(blocks: Iterable[Results], batches: Sequence[Batch], file: BinaryIO) -> None:
    columns = Columns(batches)
    texts = [each.name for each in columns.schema if each.type == TEXT]
    # Without Arrow's own schema, readers get strings and not categories.
    with pq.ParquetWriter(
        file,
        columns.schema,
        store_schema=False,
        use_dictionary=texts,
        column_encoding={"time": "DELTA_BINARY_PACKED"},
        write_statistics=["time"],
    ) as writer:
        for table in _tables(blocks, columns):
            writer.write_table(table.unify_dictionaries())


def _csv(blocks: Iterable[Results], batches: Sequence[Batch], file: BinaryIO) -> None:
    columns = Columns(batches, flat=True)
    names = list(map(inert, columns.schema.names))
    arrow_csv.write_csv(decoded(columns.schema.empty_table()).rename_columns(names), file)
    for table in _tables(blocks, columns):
        arrays = [column.combine_chunks() for column in table.columns]
        for place, array in enumerate(arrays):
            if array.type == TEXT:
                arrays[place] = pa.array(map(inert, array.dictionary.to_pylist()), pa.string()).take(array.indices)
        arrow_csv.write_csv(pa.table(arrays, names=names), file, arrow_csv.WriteOptions(include_header=False))
