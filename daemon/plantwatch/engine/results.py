"""Results as columns, and their JSON form."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import repeat
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.alerts import Firing
from plantwatch.engine.align import Rows
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD, Reason, Verdicts, blame_of, reason_of
from plantwatch.engine.task import Batch
from plantwatch.values.times import format_time

_WARMING_UP = Reason.WARMING_UP.text
_encode = msgspec.json.Encoder().encode
_format_time = lru_cache(maxsize=64)(format_time)  # batches share their ticks
_SCALES = 10.0 ** np.arange(23)  # the powers of ten that float64 holds exactly


class Payload(msgspec.Struct, gc=False):
    asset: str
    monitor: str
    time: str
    valid_until: str
    quality: str
    reason: str | None
    signal: str | None
    model: str
    values: Any
    progress: float | msgspec.UnsetType = msgspec.UNSET


@dataclass(frozen=True, eq=False)
class Results:
    """A block of results of one batch. Where a verdict is bad, the arrays in `values` mean nothing."""

    batch: Batch
    times: NDArray[np.int64]  # [ticks]
    verdicts: Verdicts  # [ticks, assets]
    progress: NDArray[np.float64]  # [ticks, assets], the share of the window that is filled
    values: Mapping[str, NDArray[Any]]  # by field; empty when every result is bad
    made_by: Sequence[str] = ()  # [assets], for stored results, whose models may have been replaced since
    # The present state, shown again after a start or reload. A sink that sends a stream of events leaves it out, since
    # its time has been published before. Its time is 0 if the monitor has had no tick yet.
    repeat: bool = False
    # What the engine judged and read. Both are None in a result that stands in for the engine's, as when one expires.
    firing: Firing | None = None
    inputs: Rows | None = None  # [ticks, assets, inputs], the newest row of each window

    @classmethod
    def all_bad(cls, batch: Batch, time: int, verdict: Verdicts, *, repeat: bool = False) -> "Results":
        shape = 1, len(batch.assets)
        return cls(batch, np.array([time]), np.broadcast_to(verdict, shape), np.zeros(shape), {}, repeat=repeat)

    @property
    def models(self) -> Sequence[str]:
        """`[assets]`, what each publishes as `model`."""
        return self.made_by or self.batch.models

    def only(self, asset: int) -> "Results":
        """The newest result of one asset."""
        cut = slice(-1, None), slice(asset, asset + 1)
        values = {name: each[cut] for name, each in self.values.items()}
        batch = self.batch.only([asset])
        models = [self.models[asset]]
        return Results(batch, self.times[-1:], self.verdicts[cut], self.progress[cut], values, models, self.repeat)

    def explain(self, verdict: Any) -> tuple[str, str | None, str | None]:
        """The quality, reason and signal of one verdict."""
        reason = Reason(int(reason_of(verdict)))
        return reason.quality, reason.text, self.batch.signal_names[int(blame_of(verdict))]

    def column(self, field: Field) -> list[Any]:
        """A field's values as plain data, tick by tick and asset by asset. NaN stands for null."""
        return list(self._column(field))

    def records(self) -> list[Payload]:
        """Tick by tick, and asset by asset within a tick."""
        return list(self._records())

    @property
    def payloads(self) -> list[bytes]:
        """`records` as JSON: the MQTT payloads, and the lines of a replay. Not kept, as results outlive them."""
        return list(map(_encode, self._records()))

    def _records(self) -> Iterator[Payload]:
        """One at a time, since a forecast has thousands of numbers."""
        batch = self.batch
        verdicts = self.verdicts.ravel().tolist()
        values: Iterable[Any] = repeat({})
        if self.values:
            fields = batch.fields
            values = map(_record(tuple(field.name for field in fields)), *map(self._column, fields))
        explained = {verdict: (*self.explain(verdict), verdict < BAD) for verdict in set(verdicts)}
        name = batch.name
        rows = zip(verdicts, values, strict=False)
        for tick, time in enumerate(self.times.tolist()):
            at, until = _format_time(time), _format_time(time + batch.valid_for)
            for index, (asset, model, (verdict, each)) in enumerate(zip(batch.assets, self.models, rows, strict=False)):
                quality, reason, signal, shown = explained[verdict]
                record = Payload(asset, name, at, until, quality, reason, signal, model, each if shown else {})
                if reason == _WARMING_UP:
                    record.progress = round(self.progress.item(tick, index), 3)
                yield record

    def _column(self, field: Field) -> Iterable[Any]:
        values = self.values[field.name]
        values = values.reshape(self.verdicts.size, *values.shape[2:])
        if field.labels:
            names = np.array([*field.labels, None], object)
            if values.ndim == 1:
                return cast(list[Any], names[values].tolist())
            lists: list[list[str]] = [[]] * len(values)  # most are empty
            for row in set((values >= 0).nonzero()[0].tolist()):
                lists[row] = [field.labels[each] for each in values[row].tolist() if each >= 0]
            return lists
        if field.keys:
            return map(_record(field.keys), *shorten(values.T).tolist())
        return map(np.ndarray.tolist, shorten(values)) if values.ndim > 1 else cast(list[Any], shorten(values).tolist())


def shorten(values: NDArray[Any]) -> NDArray[Any]:
    """Round to the seven digits that float32 holds, so that 0.1 is not published as 0.10000000149011612."""
    if values.dtype.kind != "f":
        return values
    values = values.astype(np.float64)
    with np.errstate(all="ignore"):
        scale = _SCALES.take((6 - np.floor(np.log10(np.abs(values)))).astype(np.intp), mode="clip")
        return np.asarray(np.rint(values * scale) / scale)


@cache
def _record(keys: tuple[str, ...]) -> Callable[..., Any]:
    """Makes what encodes as an object with these keys. A Struct is several times cheaper to make than a dict."""
    if any(_encode(key) != f'"{key}"'.encode() for key in keys):  # a Struct's keys cannot hold what JSON escapes
        return lambda *values: dict(zip(keys, values, strict=True))
    names = {f"f{index}": key for index, key in enumerate(keys)}
    return msgspec.defstruct("Values", list(names), rename=names, gc=False)
