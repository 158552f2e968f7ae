"""The nodes that a source monitors, and what each last said."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.source import Inbox
from plantwatch.engine.log import FIRST
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER

Indexes = NDArray[np.intp]

NUMBERS = frozenset({float, int, bool})
WAITING = 3  # in place of a status: no value since the item was made


class Readings(NamedTuple):
    values: NDArray[np.float64]
    statuses: NDArray[np.uint8]
    times: NDArray[np.int64]  # 0 for none
    codes: NDArray[np.uint32]  # the whole status codes


def decode(data: Sequence[Any]) -> Readings:
    """DataValues as columns. With asyncua's parsing, this is all the Python that runs for each value."""
    values = np.array([value if type(value := each.Value.Value) in NUMBERS else math.nan for each in data], np.float64)
    codes = np.array([each.StatusCode.value for each in data], np.uint32)
    seconds = np.array([moment.timestamp() if (moment := each.SourceTimestamp) else 0.0 for each in data])
    for index in np.flatnonzero(seconds <= 0).tolist():  # absent, or the year 1601, which means the same
        seconds[index] = moment.timestamp() if (moment := data[index].ServerTimestamp) else 0.0
    times = np.rint(np.clip(seconds, 0, NEVER / 1e9) * 1e6).astype(np.int64) * 1000
    severities = np.minimum(codes >> 30, Status.BAD.value)  # the top two bits count as Status does, and 3 is bad too
    statuses = np.where(np.isfinite(values), severities, Status.BAD.value).astype(np.uint8)
    return Readings(values, statuses, times, codes)


class Items:
    """One session's items. An item's index is its client handle, and several signals may share an item."""

    def __init__(self, item_of: Indexes, inbox: Inbox) -> None:
        """`item_of: [signals]`"""
        self._inbox = inbox
        self._fan = np.bincount(item_of)
        self._signals = np.argsort(item_of, kind="stable")  # item by item
        self._ends = np.cumsum(self._fan)
        self.size = len(self._fan)
        self.value = np.full(self.size, math.nan)
        self.status = np.full(self.size, WAITING, np.uint8)
        self.time = np.zeros(self.size, np.int64)
        self.suspect = np.zeros(self.size, bool)  # the last audit found another value than the one notified
        self.active = np.full(self.size, time.monotonic())  # when it was last notified or suspected
        self.audited = self.active.copy()

    def update(self, items: Indexes, readings: Readings) -> None:
        """Pass notifications on, oldest first."""
        values, statuses, times, _ = readings
        # A first value may be a month old, and servers often leave the source time alone when only the status
        # changes. Both must count whatever their time.
        changed = items[statuses != self.status[items]]
        flagged = np.where(np.isin(items, changed), statuses | FIRST, statuses) if len(changed) else statuses
        self.value[items], self.status[items], self.time[items] = values, statuses, times
        self.active[items], self.suspect[items] = time.monotonic(), False
        rows, signals = self._fan_out(items)
        self._inbox.add(signals, values[rows], times[rows], flagged[rows])

    def expect(self, items: Indexes) -> None:
        """The items are about to be made anew, so each owes a first value."""
        self.status[items], self.audited[items] = WAITING, time.monotonic()

    def refuse(self, items: Indexes) -> None:
        self.status[items] = Status.BAD
        self.mark_bad(items)

    def mark_bad(self, items: Indexes) -> None:
        if len(items):
            self._inbox.add(self._fan_out(items)[1], math.nan, 0, Status.BAD | FIRST)

    def resume(self) -> None:
        """Nothing was lost while the link was in doubt, so the values held are current."""
        held = np.flatnonzero(self.status != WAITING)
        rows, signals = self._fan_out(held)
        items = held[rows]
        self._inbox.add(signals, self.value[items], self.time[items], self.status[items] | FIRST)

    def due(self, shortest: float, longest: float, most: int) -> Indexes:
        """The quiet items to audit now: soon after they fall quiet, then ever less often, down to `longest` seconds."""
        now = time.monotonic()
        quiet, unproven = now - self.active, now - np.maximum(self.active, self.audited)
        due = np.flatnonzero(unproven >= np.maximum(shortest, np.minimum(quiet / 4, longest)))
        due = due[np.argsort(-unproven[due] / quiet[due], kind="stable")[:most]]
        self.audited[due] = now
        return due

    def audit(self, items: Indexes, read: Readings, asked: float) -> NDArray[np.bool_]:
        """Which of the items are frozen: twice running, a read has found what no notification told of."""
        held = np.minimum(self.status[items], Status.BAD.value)
        differs = (read.statuses != held) | ((held != Status.BAD) & (read.values != self.value[items]))
        differs &= self.active[items] < asked
        frozen: NDArray[np.bool_] = differs & self.suspect[items]
        self.suspect[items] = differs & ~frozen
        self.active[items[differs]] = time.monotonic()
        return frozen

    def _fan_out(self, items: Indexes) -> tuple[Indexes, Indexes]:
        """For every signal of the given items: its item's position among them, and the signal."""
        fan = self._fan[items]
        rows = np.repeat(np.arange(len(items)), fan)
        return rows, self._signals[np.arange(len(rows)) + (self._ends[items] - np.cumsum(fan))[rows]]
