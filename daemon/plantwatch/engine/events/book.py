"""The events that last now, and the rule that keeps flapping from making a flood."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from plantwatch.engine.events.event import Event, Key, make_id
from plantwatch.values.times import MINUTE

IN_A_ROW = 3  # events of one key, after which further starts only add to the count of the last
CALM = 10 * MINUTE  # between two starts, after which they are no longer in a row
CALM_TICKS = 10  # the same for a slow monitor


class _Row(NamedTuple):
    length: int
    until: int  # a start up to this time continues it
    last: Event


class Book:
    def __init__(self, lasting: Iterable[Event] = ()) -> None:
        self.lasting = {event.key: event for event in lasting}
        self._rows: dict[Key, _Row] = {}
        self._changed: dict[str, Event] = {}

    def begin(self, event: Event, period: int = 0) -> Event:
        key = event.key
        row = self._rows.get(key)
        length = row.length + 1 if row and event.start <= row.until else 1
        self._rows[key] = _Row(length, event.start + max(CALM, CALM_TICKS * period), event)
        if row and length > IN_A_ROW:
            assets = tuple(dict.fromkeys(row.last.assets + event.assets))
            return self.change(row.last, end=None, count=row.last.count + 1, assets=assets)
        return self.change(event, id=make_id(key, event.start))

    def end(self, key: Key, time: int) -> None:
        if event := self.lasting.get(key):
            self.change(event, end=max(time, event.start))

    def change(self, event: Event, **fields: Any) -> Event:
        event = replace(event, revision=event.revision + 1, **fields)
        key = event.key
        if event.end is None:
            self.lasting[key] = event
        else:
            self.lasting.pop(key, None)
        if row := self._rows.get(key):
            self._rows[key] = _Row(row.length, row.until, event)
        self._changed[event.id] = event
        return event

    def take_changes(self) -> list[Event]:
        """Each event that has changed since the last call, as it is now."""
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def forget(self, before: int) -> None:
        """Free what only a start before this time could need."""
        self._rows = {key: row for key, row in self._rows.items() if row.until >= before}
