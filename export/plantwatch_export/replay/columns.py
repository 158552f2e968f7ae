"""Results as a table: a row per result, a column per value."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.values.times import MILLISECOND

FEW_ROWS = 4096  # making a column of fewer costs more than its values do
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

    def rows(self, blocks: Iterable[Results]) -> Iterator[pa.RecordBatch]:
        """Rows go block by block, then tick by tick, and asset by asset within a tick."""
        return map(self._rows, _alike(blocks))

    def _rows(self, blocks: Sequence[Results]) -> pa.RecordBatch:
        first, batch = blocks[0], blocks[0].batch
        verdicts = np.concatenate([each.verdicts.ravel() for each in blocks])
        times = np.concatenate([(each.times // MILLISECOND).repeat(len(each.batch.assets)) for each in blocks])
        count, bad = len(verdicts), verdicts >= BAD
        asset = _asset_numbers(blocks)
        distinct, index = np.unique(verdicts, return_inverse=True)
        quality, reason, signal = zip(*map(first.explain, distinct), strict=True)
        columns = {
            "time": pa.array(times).view(_HEAD["time"]),
            "asset": _text([name for each in blocks for name in each.batch.assets], asset),
            "monitor": _text([batch.name], np.zeros(count, int)),
            "quality": _text(quality, index),
            "reason": _text(reason, index),
            "signal": _text(signal, index),
            "model": _text([model for each in blocks for model in each.models], asset),
        }
        for field in batch.fields if first.values else ():
            names = self._names[batch.name, field]
            values = np.concatenate([_by_result(each.values[field.name]) for each in blocks])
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


def _alike(blocks: Iterable[Results]) -> Iterator[list[Results]]:
    """The blocks in order, with small ones of the same columns together, as those of short runs are."""
    for _, same in groupby(blocks, _kind):
        some: list[Results] = []
        count = 0
        for results in same:
            some.append(results)
            count += results.verdicts.size
            if count >= FEW_ROWS:
                yield some
                some = []
                count = 0
        if some:
            yield some


def _kind(results: Results) -> object:
    batch = results.batch
    return batch.name, batch.fields, batch.common.dtype, batch.signal_names, bool(results.values)


def _asset_numbers(blocks: Sequence[Results]) -> NDArray[np.intp]:
    """Of each result, into the assets of one block after another."""
    numbers = []
    start = 0
    for results in blocks:
        end = start + len(results.batch.assets)
        numbers.append(np.tile(np.arange(start, end), len(results.times)))
        start = end
    return np.concatenate(numbers)


def _by_result(values: NDArray[Any]) -> NDArray[Any]:
    """`[ticks, assets, ...]` -> `[results, ...]`."""
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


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
