"""Bring the history of a group of signals from its server."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.announced import unit_conflict
from plantwatch.connectors.link import Context
from plantwatch.connectors.opcua.connect import FAILURES, LOGIN_REFUSALS, explain, open_session
from plantwatch.connectors.opcua.history.reader import Page, Reader
from plantwatch.connectors.opcua.session import Limits
from plantwatch.connectors.opcua.units import read_units
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.connectors.source import Inbox
from plantwatch.engine.intake import is_sentinel
from plantwatch.values.errors import UserError
from plantwatch.values.progress import show_progress
from plantwatch.values.quality import Status
from plantwatch.values.times import MILLISECOND
from plantwatch_export.pull.partial import ROW, Partial
from plantwatch_export.pull.signals import Group
from plantwatch_export.terminal import counted

Value = TypeVar("Value")

RETRY_SECONDS = 1.0, 3.0  # the waits before each new session, counted anew once one has brought values


class Fetch:
    def __init__(self, group: Group, partial: Partial, context: Context) -> None:
        self._group, self._partial, self._state = group, partial, partial.state
        inbox = Inbox(group.source, group.settings, 0, context)
        self._wanted = Wanted(group.bindings, inbox, group.login.url, context)
        self._limits: Limits = {}
        self._connected = False
        self._done = sum(map(self._span_done, self._state.reached))
        # These two are by the signal's number among those of all groups.
        self.refused: dict[int, str] = {}
        self.failed: dict[int, str] = {}

    async def run(self) -> None:
        waits = list(RETRY_SECONDS)
        while True:
            rows = self._state.rows
            try:
                return await self._session()
            except FAILURES as error:
                if self._state.rows > rows:
                    waits = list(RETRY_SECONDS)
                if isinstance(error, (UserError, *LOGIN_REFUSALS)) or not (self._connected and waits):
                    raise UserError(explain(error, self._group.login)) from None
                show_progress(None, f"{explain(error, self._group.login)}; trying again")
                await asyncio.sleep(waits.pop(0))

    async def _session(self) -> None:
        async with open_session(self._group.login, self._limits) as session:
            self._connected = True
            reader = Reader(session, self._wanted)
            await reader.open()
            await self._check_units(reader)
            self.failed = {}
            await self._first_values(reader)
            for reached, items in self._items_by_reached().items():
                if 0 < reached < self._state.end:
                    await self._values(reader, items, reached)
            for signal, cause in self._by_signal(reader.refused).items():
                # A node that has given history may do so again, as when its server has only just restarted.
                causes = self.failed if self._state.reached[signal] else self.refused
                causes[signal] = cause

    async def _check_units(self, reader: Reader) -> None:
        """The daemon takes a value to be in the config's unit. Where that names none, the server's is worth keeping."""
        units = await read_units(reader.session, self._wanted, reader.nodes_of(range(self._wanted.size)))
        for signal, unit in units.items():
            binding = self._group.bindings[signal]
            if conflict := unit_conflict(binding, unit):
                raise UserError(conflict)
            if not binding.signal.unit and unit.strip() != binding.signal.ignore_unit:
                self._state.units[self._group.first + signal] = unit.strip()[:100]

    async def _first_values(self, reader: Reader) -> None:
        """A historian stores changes, so the value that held at the start may be far older. It is dated then."""
        start, items = self._state.start, self._items_by_reached().get(0, [])
        parts = []
        show_progress(None, f"reading the first values of {counted(len(items), 'node')}")
        async for page in reader.read(items, start - self._group.offset, start + MILLISECOND - self._group.offset):
            parts.append(self._rows(page))
        self.failed |= self._by_signal(reader.failed)
        rows = np.concatenate([np.zeros(0, ROW), *parts])
        rows["time"] = np.maximum(rows["time"], start)
        sound = set(items) - reader.failed.keys() - reader.refused.keys()
        reached = self._by_signal(dict.fromkeys(sound, start + MILLISECOND))
        self._add(rows[np.isin(rows["signal"], list(reached))], reached)

    async def _values(self, reader: Reader, items: Sequence[int], start: int) -> None:
        offset, end = self._group.offset, self._state.end
        whole_until = np.array(self._state.reached)  # [signals]
        # Values can share a time, and a page can end among them. They wait for the rest, or a resume would skip it.
        waiting = np.zeros(0, ROW)
        # Some servers count in milliseconds, and would cut a finer end short.
        async for page in reader.read(items, start - offset, end + MILLISECOND - offset, bound=False):
            reached = self._by_signal({item: min(moment + offset, end) for item, moment in page.reached.items()})
            whole_until[list(reached)] = list(reached.values())
            rows = np.concatenate([waiting, self._rows(page)])
            whole = rows["time"] < whole_until[rows["signal"]]
            waiting = rows[~whole & (rows["time"] < end)]
            self._add(rows[whole], reached)
        self.failed |= self._by_signal(reader.failed)

    def _rows(self, page: Page) -> NDArray[Any]:
        """On our clock, and bad where the config's `range` or `sentinels` say so."""
        read = page.readings
        rows = np.empty(len(read.times), ROW)
        rows["signal"] = read.signals + self._group.first
        rows["time"] = read.times + self._group.offset
        rows["value"] = read.values
        rows["status"] = read.statuses
        for number in np.unique(read.signals).tolist():
            signal = self._group.bindings[number].signal
            if signal.range or signal.sentinels:
                low, high = signal.limits
                unusable = (read.values < low) | (read.values > high) | is_sentinel(read.values, signal.sentinels)
                rows["status"][unusable & (read.signals == number)] = Status.BAD
        return rows

    def _add(self, rows: NDArray[Any], reached: dict[int, int]) -> None:
        state = self._state
        self._done += sum(self._span_done(now) - self._span_done(state.reached[each]) for each, now in reached.items())
        self._partial.add(rows, reached)
        show_progress(self._done / len(state.reached) / (state.end - state.start), counted(state.rows, "value"))

    def _span_done(self, reached: int) -> int:
        return max(reached - self._state.start, 0)

    def _items_by_reached(self) -> dict[int, list[int]]:
        items = defaultdict(list)
        for item in range(self._wanted.size):
            items[self._state.reached[self._group.first + self._wanted.signals_of(item)[0]]].append(item)
        return items

    def _by_signal(self, by_item: dict[int, Value]) -> dict[int, Value]:
        first = self._group.first
        return {first + signal: each for item, each in by_item.items() for signal in self._wanted.signals_of(item)}
