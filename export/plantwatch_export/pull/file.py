"""Write what was pulled as a long table: a row for each sample."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from plantwatch.config.bindings import Binding
from plantwatch.engine.settings import for_asset
from plantwatch.values.files import inert, write_atomically
from plantwatch.values.progress import show_progress
from plantwatch_export.pull.partial import Partial

WRITERS = {".parquet": pyarrow.parquet.ParquetWriter, ".csv": pyarrow.csv.CSVWriter}
_QUALITIES = "Good", "Uncertain", "Bad"  # by Status
_TIME = pa.timestamp("us", "UTC")


def write_file(out: Path, partial: Partial, bindings: Sequence[Binding], *, by_asset: bool) -> NDArray[np.int64]:
    """Returns how many values each signal has."""
    suffix = out.suffix.lower()
    texts: dict[str, Sequence[str | None]] = {"asset": [each.asset for each in bindings]} if by_asset else {}
    texts["tag"] = [for_asset(each.signal.column, each.asset) if each.signal.column else each.name for each in bindings]
    texts["unit"] = partial.state.units
    if suffix == ".csv":
        texts = {name: [each and inert(each) for each in column] for name, column in texts.items()}
    by_signal = {name: pa.array(column, pa.string()) for name, column in texts.items()}
    schema = pa.schema(
        [("time", _TIME), *((name, pa.string()) for name in texts), ("value", pa.float64()), ("quality", pa.string())]
    )

    counts = np.zeros(len(bindings), np.int64)
    with write_atomically(out) as file, WRITERS[suffix](file, schema) as writer:
        for rows in partial.read():
            show_progress(counts.sum() / partial.state.rows, f"writing {out.name}")
            signals = pa.array(rows["signal"])
            columns = {name: column.take(signals) for name, column in by_signal.items()}
            columns["time"] = pa.array(rows["time"] // 1000, _TIME)
            columns["value"] = pa.array(rows["value"], mask=~np.isfinite(rows["value"]))
            columns["quality"] = pa.array(_QUALITIES).take(pa.array(rows["status"]))
            writer.write_table(pa.table(columns, schema))
            counts += np.bincount(rows["signal"], minlength=len(bindings))
    return counts
