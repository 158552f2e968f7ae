"""The inputs and results around an alert or a change of label, tick by tick."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from plantwatch.engine.alerts import limits_of
from plantwatch.engine.arrays import Times
from plantwatch.engine.events.event import Event
from plantwatch.engine.results import Results
from plantwatch.engine.trends import Column, Numbers, Recent, Trend, join_trends

BEFORE, AFTER = 180, 120  # ticks
RING = 300  # ticks, enough for those before and a piece of a block
STRIDE = 30  # ticks, at most, between the pieces that follow the start
MOST_FOLLOWED = 100  # events at a time, in one batch


class Excerpt(msgspec.Struct, frozen=True):
    """One piece. It explains itself, since it may outlive its monitor."""

    event: str  # the id
    period: int
    columns: Sequence[Column]
    limits: dict[str, tuple[float, ...]]
    times: bytes  # little-endian int64 [ticks]
    numbers: bytes  # little-endian float32 [ticks, columns]

    def trend(self) -> Trend:
        times = np.frombuffer(self.times, "<i8")
        numbers = np.frombuffer(self.numbers, "<f4").reshape(len(times), len(self.columns))
        return Trend(self.columns, times, times, numbers, numbers)


def join_excerpts(pieces: Sequence[Excerpt]) -> Trend:
    return join_trends((each.trend() for each in pieces), pieces[0].columns)


@dataclass
class _Followed:
    event: Event
    asset: int
    taken: int  # up to this time


class Cutter:
    """Cuts excerpts out of a batch's ring before they are overwritten."""

    def __init__(self, recent: Recent) -> None:
        self.recent = recent
        self._period = int(recent.batch.period)
        self._piece_ticks = len(recent.times) // 3  # the most that may be put in the ring between two cuts
        self.followed: list[_Followed] = []

    def follow(self, event: Event, taken: int | None = None) -> None:
        asset = self.recent.batch.assets.index(str(event.asset))
        self.followed.append(_Followed(event, asset, taken or event.start - (BEFORE + 1) * self._period))

    def pieces(self, results: Results) -> Iterator[tuple[Times, Numbers]]:
        """The new ticks of some results. Put each piece in the ring, and then call `cut`."""
        if results.inputs is not None and results.times.item(0) > self.recent.newest:
            for start in range(0, len(results.times), self._piece_ticks):
                some = slice(start, start + self._piece_ticks)
                yield results.times[some], self.recent.read(results, some)

    def cut(self, *, everything: bool = False) -> Iterator[Excerpt]:
        """What is due. All up to an event's start is due at once, so that a crash cannot lose it."""
        newest = self.recent.newest
        stride = min(STRIDE, self._piece_ticks) * self._period
        for each in self.followed:
            start = each.event.start
            end = self._end(each)
            due = everything or each.taken < start or newest >= min(each.taken + stride, end)
            if due and newest >= start and newest > each.taken:
                yield self._piece(each, end)
                each.taken = newest
        self.followed = [each for each in self.followed if each.taken < self._end(each)]

    def uncut(self, event: str) -> list[Excerpt]:
        """What the ring holds of an event beyond its last piece."""
        return [self._piece(each, self._end(each)) for each in self.followed if each.event.id == event]

    def _end(self, followed: _Followed) -> int:
        return followed.event.start + AFTER * self._period

    def _piece(self, followed: _Followed, end: int) -> Excerpt:
        trend = self.recent.trend(followed.asset).between(followed.taken + 1, end)
        limits = limits_of(self.recent.batch.task_of(followed.asset))
        times = trend.first.astype("<i8").tobytes()
        numbers = trend.low.astype("<f4").tobytes()
        return Excerpt(followed.event.id, self._period, trend.columns, limits, times, numbers)


def wants_excerpt(event: Event) -> bool:
    return event.kind in ("alert", "label")
