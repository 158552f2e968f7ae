"""What each signal last said in a session, and which items have gone quiet."""

import math
import time

import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.opcua.readings import Readings
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.connectors.source import Inbox
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.log import FIRST
from plantwatch.values.quality import Status

WAITING = 3  # in place of a status: no value since the item was made


class Items:
    """An item's number is its client handle."""

    def __init__(self, wanted: Wanted, inbox: Inbox) -> None:
        self._wanted, self._inbox = wanted, inbox
        self._value = np.full(len(wanted.item_of), math.nan)  # these three: [signals]
        self._status = np.full(len(wanted.item_of), WAITING, np.uint8)
        self._time = np.zeros(len(wanted.item_of), np.int64)
        self._suspect = np.zeros(wanted.size, bool)  # the last audit found another value than the one notified
        self._active = np.full(wanted.size, time.monotonic())  # when it was last notified or suspected
        self._audited = self._active.copy()
        self._notified = self._active.copy()

    def update(self, readings: Readings) -> None:
        """Pass readings on, oldest first."""
        signals, values, statuses, times, _ = readings
        # A first value may be a month old, and servers often leave the source time alone when only the status
        # changes. Both must count whatever their time.
        changed = signals[statuses != self._status[signals]]
        flagged = np.where(np.isin(signals, changed), statuses | FIRST, statuses) if len(changed) else statuses
        self._value[signals], self._status[signals], self._time[signals] = values, statuses, times
        items = self._wanted.item_of[signals]
        self._active[items] = self._notified[items] = time.monotonic()
        self._suspect[items] = False
        self._inbox.add(signals, values, times, flagged)

    def is_news(self, read: Readings) -> NDArray[np.bool_]:
        """Which readings differ from what is held, or are the first."""
        held = self._status[read.signals]
        is_news: NDArray[np.bool_] = (read.statuses != held) | (
            (held != Status.BAD) & (read.values != self._value[read.signals])
        )
        return is_news

    def have_status(self, items: Indexes, status: int) -> NDArray[np.bool_]:
        """For each item, whether all its signals have."""
        rows, signals = self._wanted.fan_out(items)
        return ~np.isin(np.arange(len(items)), rows[self._status[signals] != status])

    def quiet_for(self, items: Indexes) -> NDArray[np.float64]:
        """Seconds since each was last notified."""
        return np.asarray(time.monotonic() - self._notified[items])

    def expect(self, items: Indexes) -> None:
        """Each of the items owes a first value, as when it is about to be made anew."""
        self._status[self._wanted.fan_out(items)[1]] = WAITING
        self._audited[items] = time.monotonic()

    def refuse(self, items: Indexes) -> None:
        self._status[self._wanted.fan_out(items)[1]] = Status.BAD
        self.mark_bad(items)

    def mark_bad(self, items: Indexes) -> None:
        if len(items):
            self._inbox.add(self._wanted.fan_out(items)[1], math.nan, 0, Status.BAD | FIRST)

    def resume(self, items: Indexes) -> None:
        """Say again what these items hold, which is known to be current."""
        signals = self._wanted.fan_out(items)[1]
        held = signals[self._status[signals] != WAITING]
        self._inbox.add(held, self._value[held], self._time[held], self._status[held] | FIRST)

    def due(self, shortest: float, longest: float, most: int) -> Indexes:
        """The quiet items to audit now: soon after they fall quiet, then ever less often, down to `longest` seconds."""
        now = time.monotonic()
        quiet, unproven = now - self._active, now - np.maximum(self._active, self._audited)
        due = np.flatnonzero(unproven >= np.maximum(shortest, np.minimum(quiet / 4, longest)))
        due = due[np.argsort(-unproven[due] / quiet[due], kind="stable")[:most]]
        self._audited[due] = now
        return due

    def audit(self, items: Indexes, read: Readings, asked: float) -> NDArray[np.bool_]:
        """Which of the items are frozen: twice running, a read has found what no notification told of."""
        both_bad = (read.statuses == Status.BAD) & (self._status[read.signals] == WAITING)
        differs = np.isin(items, self._wanted.item_of[read.signals[self.is_news(read) & ~both_bad]])
        differs &= self._active[items] < asked
        frozen: NDArray[np.bool_] = differs & self._suspect[items]
        self._suspect[items] = differs & ~frozen
        self._active[items[differs]] = time.monotonic()
        return frozen
