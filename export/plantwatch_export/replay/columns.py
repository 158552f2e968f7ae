"""Results as a table: a row per result, a column per value."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.values.times import MILLISECOND

TEXT = pa.dictionary(pa.int32(), pa.string())
_HEAD = {"time": pa.timestamp("ms", "UTC")} | dict.fromkeys(
    ("asset", "monitor", "quality", "reason", "signal", "model"), TEXT
)


class Columns:
    """One schema for all the monitors of a replay. A value is null where its result is bad or of another monitor.

    With `flat`, a forecast has a column per step in place of a list.
    """

    def __init__(self, batches: Iterable[Batch], *, flat: bool = False) -> None:
        self._flat = flat
        self._names: dict[tuple[str, Field], list[str]] = {}
        types = dict(_HEAD)
        for batch in batches:
            for field in batch.fields:
                if (batch.name, field) not in self._names:
                    own = dict(self._types(field, pa.from_numpy_dtype(batch.common.dtype)))
                    clashes = any(name in _HEAD or types.get(name, kind) != kind for name, kind in own.items())
                    own = {f"{batch.name}.{name}" if clashes else name: kind for name, kind in own.items()}
                    self._names[batch.name, field] = list(own)
                    types |= own
        self.schema = pa.schema(types)

    def _types(self, field: Field, number: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
        if field.labels:
            yield field.name, TEXT
        elif field.keys:
            yield from ((f"{field.name}.{key}", number) for key in field.keys)
        elif field.steps and self._flat:
            yield from ((f"{field.name}[{step + 1}]", number) for step in range(field.steps))
        else:
            yield field.name, pa.list_(number) if field.steps else number

    def rows(self, results: Results) -> pa.RecordBatch:
        """Rows go tick by tick, and asset by asset within a tick."""
        batch, verdicts = results.batch, results.verdicts.ravel()
        count, bad = len(verdicts), verdicts >= BAD
        asset = np.arange(count) % len(batch.assets)
        distinct, index = np.unique(verdicts, return_inverse=True)
        quality, reason, signal = zip(*map(results.explain, distinct), strict=True)
        columns = {
            "time": pa.array((results.times // MILLISECOND).repeat(len(batch.assets))).view(_HEAD["time"]),
            "asset": _text(batch.assets, asset),
            "monitor": _text([batch.name], np.zeros(count, int)),
            "quality": _text(quality, index),
            "reason": _text(reason, index),
            "signal": _text(signal, index),
            "model": _text(results.models, asset),
        }
        for field in batch.fields if results.values else ():
            names, values = self._names[batch.name, field], results.values[field.name]
            values = values.reshape(count, *values.shape[2:])
            if field.labels:
                columns[names[0]] = _labels(field.labels, values, bad)
            elif field.steps and not self._flat:
                ends = np.concatenate([[0], np.cumsum(~bad * field.steps)]).astype(np.int32)
                steps = pa.array(values[~bad].ravel().astype(batch.common.dtype), from_pandas=True)
                columns[names[0]] = pa.ListArray.from_arrays(ends, steps, mask=pa.array(bad))
            else:
                numbers = np.ascontiguousarray(values.reshape(count, -1).T, batch.common.dtype)
                columns |= {
                    name: _nullable(each, ~(bad | np.isnan(each))) for name, each in zip(names, numbers, strict=True)
                }
        arrays = [columns[each.name] if each.name in columns else pa.nulls(count, each.type) for each in self.schema]
        return pa.record_batch(arrays, schema=self.schema)


def _nullable(values: NDArray[Any], valid: NDArray[np.bool_]) -> pa.Array:
    """As `pa.array(values, mask=~valid)`, which visits the mask one cell at a time. `values` must be contiguous."""
    buffers = [pa.py_buffer(np.packbits(valid, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _text(words: Sequence[str | None], index: NDArray[Any]) -> pa.DictionaryArray:
    """`words[index]`, null where the word is None or the index is -1."""
    places, dictionary = _dictionary(tuple(words))
    codes = places.take(index)
    return pa.DictionaryArray.from_arrays(_nullable(codes, codes >= 0), dictionary, safe=False)


@lru_cache(maxsize=256)  # most blocks have the same words
def _dictionary(words: tuple[str | None, ...]) -> tuple[NDArray[np.int32], pa.Array]:
    """The place of each word, and then -1; and the distinct words."""
    places = {word: place for place, word in enumerate(dict.fromkeys(filter(None, words)))}
    return np.array([*(places.get(word or "", -1) for word in words), -1], np.int32), pa.array([*places], pa.string())


def _labels(labels: Sequence[str], values: NDArray[Any], bad: NDArray[np.bool_]) -> pa.DictionaryArray:
    """A label, or a short list of them as one text."""
    if values.ndim == 1:
        return _text(labels, np.where(bad, -1, values))
    values = np.where(bad[:, None], -1, values)
    keys = np.ravel_multi_index(tuple(values.T + 1), (len(labels) + 1,) * values.shape[1])
    _, firsts, index = np.unique(keys, return_index=True, return_inverse=True)
    return _text([", ".join(labels[each] for each in row if each >= 0) for row in values[firsts].tolist()], index)


def decoded(table: pa.Table) -> pa.Table:
    """With plain strings in place of dictionaries."""
    return table.cast(pa.schema([each.with_type(pa.string()) if each.type == TEXT else each for each in table.schema]))
