"""The engine's only input: samples, link events, lab results and history, in order of arrival."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

PIECE = 2**15  # values that are worked on at once, so that temporary arrays stay small and in the cache
FIRST = 0x80  # added to a status: the first value of a session, which counts whatever its time


class Samples(NamedTuple):
    """Columns of equal length. A channel is one signal of one asset."""

    channel: NDArray[np.intp]
    time: NDArray[np.int64]
    arrival: NDArray[np.int64]
    value: NDArray[np.float64]
    status: NDArray[np.uint8]

    @classmethod
    def of(cls, channel: Any, time: Any, arrival: Any, value: Any, status: Any) -> "Samples":
        """Make columns of arrays, lists or single values."""
        columns = np.broadcast_arrays(np.atleast_1d(channel), time, arrival, value, status)
        types = np.intp, np.int64, np.int64, np.float64, np.uint8
        return cls._make(column.astype(dtype, copy=False) for column, dtype in zip(columns, types, strict=True))


class History(NamedTuple):
    """Samples of the past. They repair the rows from `start` to `end`, and are never a signal's present value."""

    samples: Samples  # sorted by channel, then by time. Those before `start` say what held then
    start: int
    end: int
    complete: bool  # none is left out up to `end`, so a value holds until the next. Else they are only some

    @classmethod
    def of(cls, parts: Sequence[Samples], start: int, end: int, *, complete: bool) -> "History":
        """From samples in any order. Their arrivals are 0, but for lab results, which count from theirs."""
        samples = join(parts)
        order = np.lexsort((np.maximum(samples.time, samples.arrival), samples.channel))
        return cls(take(samples, order), start, end, complete)

    def renumbered(self, channel: NDArray[np.intp]) -> "History":
        """With these channels for its own. Those that get -1 are left out."""
        samples = self.samples._replace(channel=channel[self.samples.channel])
        return History.of([take(samples, samples.channel >= 0)], self.start, self.end, complete=self.complete)


class LabResult(msgspec.Struct, frozen=True):
    """Keyed by asset, signal and sample time: a later report replaces an earlier one, and None withdraws it."""

    asset: str
    signal: str
    sample_time: int
    reported_time: int
    value: float | None


Columns = TypeVar("Columns", bound=NamedTuple)


def pieces(count: int, width: int = 1) -> Iterator[slice]:
    """Cut `count` rows of `width` values."""
    rows = max(PIECE // width, 1)
    return (slice(start, start + rows) for start in range(0, count, rows))


def take(columns: Columns, index: Any) -> Columns:
    return columns._make([column[index] for column in columns])


def join(parts: Sequence[Columns]) -> Columns:
    return parts[0] if len(parts) == 1 else parts[0]._make(map(np.concatenate, zip(*parts, strict=True)))
