"""Events and their excerpts in one SQLite file, within a bound on size and age."""

import math
import sqlite3
import time
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import msgspec

from plantwatch.engine.events.event import Event
from plantwatch.engine.events.excerpts import Excerpt
from plantwatch.state.database import Database, Unavailable, bytes_in_use
from plantwatch.state.past.daemon_events import Models
from plantwatch.values.times import DAY, NEVER

VERSION = 1
KEEP = 90 * DAY  # after its end
MOST_EVENTS = 100_000
MOST_BYTES = 200_000_000
MOST_UNSAVED = 50_000  # events that wait for a failing disk
MOST_UNSAVED_EXCERPTS = 2_000
WRITES_AT_ONCE = 200  # after so many in quick succession, to spare the flash, one in WRITE_EVERY
WRITE_EVERY = 10  # seconds

# `assets` holds those of an event that has many, each between line ends. `words` is what a search looks in.
SCHEMA = """
CREATE TABLE IF NOT EXISTS event (
    id TEXT NOT NULL UNIQUE, start INTEGER NOT NULL, until INTEGER NOT NULL, kind TEXT NOT NULL, severity TEXT,
    asset TEXT, monitor TEXT, words TEXT NOT NULL, assets TEXT NOT NULL, data BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS event_start ON event (start, id);
CREATE TABLE IF NOT EXISTS excerpt (event TEXT NOT NULL, data BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS excerpt_event ON excerpt (event);
CREATE TABLE IF NOT EXISTS note (name TEXT PRIMARY KEY, data BLOB NOT NULL);
"""
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Event).decode


@dataclass(frozen=True, kw_only=True)
class Filter:
    asset: str | None = None
    monitor: str | None = None
    kinds: Sequence[str] = ()
    severity: str | None = None
    words: Sequence[str] = ()
    start: int = -NEVER  # events that overlap this span
    end: int = NEVER
    lasting: bool = False
    after: tuple[int, str] | None = None  # the start and id of the last event of the page before

    def sql(self) -> tuple[str, list[object]]:
        tests: list[tuple[str, Sequence[object]]] = [("start <= ? AND until >= ?", [self.end, self.start])]
        if self.asset:
            tests.append(("(asset = ? OR instr(assets, ?))", [self.asset, f"\n{self.asset}\n"]))
        if self.monitor:
            tests.append(("monitor = ?", [self.monitor]))
        if self.kinds:
            tests.append((f"kind IN ({', '.join('?' * len(self.kinds))})", self.kinds))
        if self.severity:
            tests.append(("severity = ?", [self.severity]))
        if self.lasting:
            tests.append(("until = ?", [NEVER]))
        if self.after:
            tests.append(("(start, id) < (?, ?)", self.after))
        tests += [("instr(words, ?)", [word.casefold()]) for word in self.words]
        return " AND ".join(test for test, _ in tests), [each for _, values in tests for each in values]


class EventStore:
    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / "events.sqlite", SCHEMA, VERSION)
        self._unsaved: deque[Event] = deque(maxlen=MOST_UNSAVED)
        self._unsaved_excerpts: deque[Excerpt] = deque(maxlen=MOST_UNSAVED_EXCERPTS)
        self._saving: Future[None] | None = None
        self._next_write = -math.inf
        self._being_saved: tuple[list[Event], list[Excerpt]] = [], []

    def load(self) -> tuple[list[Event], Models]:
        """The events that last, and the models that ran. Waits for the disk."""

        def read(db: sqlite3.Connection) -> tuple[list[Event], Models]:
            events = [_decode(data) for (data,) in db.execute("SELECT data FROM event WHERE until = ?", [NEVER])]
            return events, read_models(db)

        try:
            return self.database.submit(read).result()
        except Unavailable:
            return [], {}

    def save(self, events: Iterable[Event] = (), excerpts: Iterable[Excerpt] = ()) -> None:
        """Returns at once. In a flood, or while the disk fails, they wait, and a later call takes them along."""
        self._unsaved += events
        self._unsaved_excerpts += excerpts
        if (self._saving is None or self._saving.done()) and time.monotonic() >= self._next_write:
            self.flush()

    def flush(self) -> None:
        under_way = self._saving and not self._saving.done()
        failed = self._saving and not under_way and self._saving.exception()
        if failed or under_way:  # which may yet fail; an event that is written twice replaces itself
            self._unsaved = deque([*self._being_saved[0], *self._unsaved], MOST_UNSAVED)
        if failed:
            self._unsaved_excerpts = deque([*self._being_saved[1], *self._unsaved_excerpts], MOST_UNSAVED_EXCERPTS)
        self._saving = None
        self._being_saved = events, excerpts = list(self._unsaved), list(self._unsaved_excerpts)
        if events or excerpts:
            self._next_write = max(self._next_write, time.monotonic() - WRITES_AT_ONCE * WRITE_EVERY) + WRITE_EVERY
            self._unsaved.clear()
            self._unsaved_excerpts.clear()
            self._saving = self.database.submit(lambda db: _write(db, events, excerpts))

    def save_models(self, models: Models) -> None:
        self.database.submit(lambda db: put_models(db, models))

    def prune(self, now: int) -> None:
        self.database.submit(lambda db: _prune(db, now))

    async def find(self, wanted: Filter, limit: int) -> list[Event]:
        """Newest first."""
        where, values = wanted.sql()
        query = f"SELECT data FROM event WHERE {where} ORDER BY start DESC, id DESC LIMIT ?"
        await self._catch_up()
        return await self.database.call(lambda db: [_decode(data) for (data,) in db.execute(query, [*values, limit])])

    async def get(self, event: str) -> tuple[Event, list[Excerpt]] | None:
        def read(db: sqlite3.Connection) -> tuple[Event, list[Excerpt]] | None:
            found = db.execute("SELECT data FROM event WHERE id = ?", [event]).fetchone()
            pieces = db.execute("SELECT data FROM excerpt WHERE event = ? ORDER BY rowid", [event])
            excerpts = [msgspec.msgpack.decode(zlib.decompress(data), type=Excerpt) for (data,) in pieces]
            return (_decode(found[0]), excerpts) if found else None

        await self._catch_up()
        return await self.database.call(read)

    async def _catch_up(self) -> None:
        """So that a reader sees all that has been handed in."""
        if self._saving and not self._saving.done():
            await self.database.call(lambda db: None)
        self.flush()
        self._next_write = min(self._next_write, time.monotonic() + WRITE_EVERY)  # readers must not delay later writes


def all_events(db: sqlite3.Connection) -> Iterator[Event]:
    return (_decode(data) for (data,) in db.execute("SELECT data FROM event"))


def put_events(db: sqlite3.Connection, events: Iterable[Event]) -> None:
    db.executemany("REPLACE INTO event VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(_row, events))


def read_models(db: sqlite3.Connection) -> Models:
    note = db.execute("SELECT data FROM note WHERE name = 'models'").fetchone()
    return msgspec.msgpack.decode(note[0], type=Models) if note else {}


def put_models(db: sqlite3.Connection, models: Models) -> None:
    db.execute("REPLACE INTO note VALUES ('models', ?)", [_encode(models)])


def _write(db: sqlite3.Connection, events: Sequence[Event], excerpts: Sequence[Excerpt]) -> None:
    put_events(db, events)
    pieces = ((each.event, zlib.compress(_encode(each), 1)) for each in excerpts)
    db.executemany("INSERT INTO excerpt VALUES (?, ?)", pieces)
    (count,) = db.execute("SELECT count(*) FROM event").fetchone()
    if count > MOST_EVENTS:
        _drop_oldest(db, count - MOST_EVENTS)
        _drop_stray_excerpts(db)
    # The oldest excerpts make way first, since an event is worth more than its plots.
    oldest_excerpts = "DELETE FROM excerpt WHERE rowid IN (SELECT rowid FROM excerpt ORDER BY rowid LIMIT 100)"
    while bytes_in_use(db) > MOST_BYTES and (db.execute(oldest_excerpts).rowcount or _drop_oldest(db, 100)):
        pass


def _row(event: Event) -> tuple[object, ...]:
    said = event.asset, event.monitor, event.cause, event.summary, event.value, *event.signals
    words = " ".join(each for each in said if isinstance(each, str)).casefold()
    assets = "\n".join(["", *event.assets, ""])
    until = NEVER if event.end is None else event.end
    where = event.asset, event.monitor
    return event.id, event.start, until, event.kind, event.severity, *where, words, assets, _encode(event)


def _prune(db: sqlite3.Connection, now: int) -> None:
    if db.execute("DELETE FROM event WHERE start < ?1 AND until < ?1", [now - KEEP]).rowcount:
        _drop_stray_excerpts(db)


def _drop_stray_excerpts(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM excerpt WHERE event NOT IN (SELECT id FROM event)")


def _drop_oldest(db: sqlite3.Connection, count: int) -> int:
    """Alerts go last, so that a fleet's changes of label cannot push them out. An event that lasts stays."""
    oldest = "SELECT rowid FROM event WHERE until < ? AND (kind = 'alert') = ? ORDER BY start LIMIT ?"
    dropped = 0
    for alerts in False, True:
        dropped += db.execute(f"DELETE FROM event WHERE rowid IN ({oldest})", [NEVER, alerts, count - dropped]).rowcount
    return dropped
