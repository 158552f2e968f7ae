"""A monitor's inputs and results over time, as plain numbers to plot."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes, Times
from plantwatch.engine.quality import BAD, QUALITIES, quality_of
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.values.times import NEVER

Numbers = NDArray[np.float32]  # NaN where there is no value


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    """Stored numbers are of use wherever their column is the same."""

    role: Literal["quality", "input", "output"]
    name: str
    unit: str | None = None
    labels: tuple[str, ...] = ()  # the numbers index these
    ahead: int = 0  # of a forecast only the last step is kept, which is so long after its tick


class Trend(NamedTuple):
    """Of one monitor on one asset. A point is one tick, or the least and greatest values of several."""

    columns: Sequence[Column]
    first: Times  # [points], in order
    last: Times
    low: Numbers  # [points, columns]
    high: Numbers

    def between(self, start: int, end: int) -> "Trend":
        some = (self.last >= start) & (self.first <= end)
        return Trend(self.columns, self.first[some], self.last[some], self.low[some], self.high[some])

    def thinned(self, width: int) -> "Trend":
        """One point for each `width` of time, which keeps the peaks."""
        if not len(self.first):
            return self
        starts = starts_of_buckets(self.first, width)
        low, high = np.fmin.reduceat(self.low, starts), np.fmax.reduceat(self.high, starts)
        return Trend(self.columns, self.first[starts], np.maximum.reduceat(self.last, starts), low, high)


def starts_of_buckets(times: Times, width: int) -> Indexes:
    return np.flatnonzero(np.diff(times // width, prepend=-NEVER))


def join_trends(parts: Iterable[Trend], columns: Sequence[Column]) -> Trend:
    """With these columns, whichever the parts have."""
    times = [np.zeros((2, 0), np.int64)]
    numbers = [np.zeros((2, 0, len(columns)), np.float32)]
    for part in parts:
        mine, theirs = shared(columns, part.columns)
        found = np.full((2, len(part.first), len(columns)), np.nan, np.float32)
        found[:, :, mine] = part.low[:, theirs], part.high[:, theirs]
        numbers.append(found)
        times.append(np.array([part.first, part.last]))
    first, last = np.concatenate(times, axis=1)
    low, high = np.concatenate(numbers, axis=1)
    order = np.argsort(first, kind="stable")
    return Trend(columns, first[order], last[order], low[order], high[order])


def shared(mine: Sequence[Column], theirs: Sequence[Column]) -> tuple[list[int], list[int]]:
    """The places in each of the columns that both have."""
    places: Mapping[Column, int] = {column: place for place, column in enumerate(theirs)}
    found = [place for place, column in enumerate(mine) if column in places]
    return found, [places[mine[place]] for place in found]


def columns_of(batch: Batch) -> list[Column]:
    """The quality, the inputs, and then the outputs."""
    inputs = [Column("input", each.name, each.unit) for each in batch.common.inputs]
    outputs = [
        Column("output", each.name, each.unit, each.labels, int(each.steps * batch.period))
        for each in batch.fields
        if each.metric and not each.keys
    ]
    return [Column("quality", "quality", labels=QUALITIES), *inputs, *outputs]


class Recent:
    """The last ticks of a batch, in a ring."""

    def __init__(self, batch: Batch, ticks: int) -> None:
        self.batch = batch
        self.columns = columns_of(batch)
        self.times = np.full(ticks, -NEVER)
        self.numbers = np.full((ticks, len(self.columns), len(batch.assets)), np.nan, np.float32)
        self.newest = -NEVER
        self._first_output = 1 + len(batch.common.inputs)
        self._count = 0  # of ticks ever put

    def read(self, results: Results, ticks: slice = slice(None)) -> Numbers:
        """Some ticks of the engine's results as `[ticks, columns, assets]`."""
        assert results.inputs is not None
        verdicts = results.verdicts[ticks]
        start = self._first_output
        numbers = np.zeros((len(verdicts), *self.numbers.shape[1:]), np.float32)
        with np.errstate(over="ignore"):  # what is bad may be anything
            numbers[:, 1:start] = results.inputs.values[ticks].swapaxes(1, 2)
            for place, column in enumerate(self.columns[start:] if results.values else (), start):
                values = results.values[column.name]
                numbers[:, place] = values[ticks, :, -1] if column.ahead else values[ticks]
        if verdicts.any():  # a good result has no bad input
            numbers[:, 0] = quality_of(verdicts)
            np.copyto(numbers[:, 1:start], np.nan, where=results.inputs.verdicts[ticks].swapaxes(1, 2) >= BAD)
            np.copyto(numbers[:, start:], np.nan, where=verdicts[:, None] >= BAD)
        return numbers

    def put(self, times: Times, numbers: Numbers) -> None:
        size = len(self.times)
        slots = self._count % size if len(times) == 1 else (self._count + np.arange(len(times))[-size:]) % size
        self.times[slots] = times[-size:] if len(times) > 1 else times[0]
        self.numbers[slots] = numbers[-size:] if len(times) > 1 else numbers[0]
        self._count += len(times)
        self.newest = times.item(-1)

    def trend(self, asset: int) -> Trend:
        slots = self.slots()
        times, numbers = self.times[slots], self.numbers[slots, :, asset]
        return Trend(self.columns, times, times, numbers, numbers)

    def slots(self) -> Indexes:
        """Those that hold a tick, oldest first."""
        size = len(self.times)
        return np.arange(max(self._count - size, 0), self._count) % size

    def fill(self, parts: Sequence["Ticks"]) -> None:
        """Start a new ring with the newest of what is known of its assets."""
        size = len(self.times)
        places = {asset: place for place, asset in enumerate(self.batch.assets)}
        times = np.unique(np.concatenate([np.zeros(0, np.int64), *(part.times for part in parts)]))[-size:]
        if not len(times):
            return
        for part in parts:
            their_assets = [place for place, asset in enumerate(part.assets) if asset in places]
            my_assets = [places[part.assets[place]] for place in their_assets]
            my_columns, their_columns = shared(self.columns, part.columns)
            mine, theirs = np.ix_(my_columns, my_assets), np.ix_(their_columns, their_assets)
            for tick in np.flatnonzero(part.times >= times[0]).tolist():
                self.numbers[np.searchsorted(times, part.times[tick])][mine] = part.numbers[tick][theirs]
        self.times[: len(times)] = times
        self._count = len(times)
        self.newest = times.item(-1)

    def ticks(self) -> "Ticks":
        used = slice(self._count)
        return Ticks(self.batch.assets, self.columns, self.times[used], self.numbers[used])


class Ticks(NamedTuple):
    """Single ticks of some assets, in any order."""

    assets: Sequence[str]
    columns: Sequence[Column]
    times: Times  # [ticks]
    numbers: Numbers  # [ticks, columns, assets]
