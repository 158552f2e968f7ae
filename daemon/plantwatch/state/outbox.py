"""Messages that wait on disk for a broker, oldest first, up to a cap.

One thread does all the disk work, so a slow, full or failing disk never holds up a tick. While the disk takes nothing,
messages wait in memory, which has a bound too.
"""

import asyncio
import logging
import sqlite3
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote

import msgspec

from plantwatch.values.errors import UserError

log = logging.getLogger(__name__)
T = TypeVar("T")
Message = tuple[str, bytes]  # topic, payload

VERSION = 1
BATCH = 500  # messages in one compressed row
MAX_INCOMING = 100_000  # messages that wait for the thread
MAX_HELD = 8 << 20  # compressed bytes that wait for the disk
RETRY = 2.0  # seconds between tries of a failing disk

# The column `letters` is the number of messages in a row.
SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 200;
PRAGMA journal_size_limit = 1048576;
CREATE TABLE IF NOT EXISTS batch (id INTEGER PRIMARY KEY, letters INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS note (name TEXT PRIMARY KEY, data BLOB NOT NULL);
"""


class Backlog(NamedTuple):
    id: int
    messages: list[Message]


class _Row(NamedTuple):
    id: int
    messages: int
    data: bytes


def outbox_path(state_dir: Path, kind: str, name: str) -> Path:
    return state_dir / f"outbox-{kind}-{quote(name, safe='')}.sqlite"


def report_stranded(state_dir: Path, sinks: Mapping[str, str]) -> None:
    """Name the outboxes that hold results but belong to none of these sinks, which are given with their kinds."""
    own = {outbox_path(state_dir, kind, name) for name, kind in sinks.items()}
    for path in sorted(set(state_dir.glob("outbox-*.sqlite")) - own):
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as db:
            if waiting := int(db.execute("SELECT total(letters) FROM batch").fetchone()[0]):
                _, kind, name = unquote(path.stem).split("-", 2)
                log.warning(
                    '%d results wait in %s for the %s sink "%s", which the config no longer has; '
                    "to send them, give a sink that name again; to give them up, delete the file",
                    *(waiting, path, kind, name),
                )


class Outbox:
    """A queue in one SQLite file. A message stays until `remove`, so each goes out at least once, `kill -9` or not."""

    def __init__(self, path: Path, cap_bytes: int) -> None:
        self.waiting = 0
        self.notes: dict[str, bytes] = {}  # what the sink asked to remember
        self._path, self._cap = path, cap_bytes
        self._refused = self._evicted = 0  # one counter for each thread
        self._incoming: deque[Message] = deque()
        self._held: deque[_Row] = deque()
        self._unsaved_notes: dict[str, bytes] = {}
        self._last_id = self._removed_id = 0
        self._lent: Backlog | None = None
        self._scheduled = False
        self._retry_at = 0.0  # 0 while the disk works
        self._db: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1, "outbox")

    @property
    def dropped(self) -> int:
        """Messages lost for want of room."""
        return self._refused + self._evicted

    def add(self, messages: Sequence[Message]) -> None:
        """Returns at once."""
        if len(self._incoming) >= MAX_INCOMING:
            self._refused += len(messages)
            return
        self._incoming.extend(messages)
        if not self._scheduled:
            self._scheduled = True
            self._thread.submit(self._store)

    def note(self, name: str, data: bytes) -> None:
        """Remember something across restarts. Returns at once."""
        if self.notes.get(name) != data:
            self.notes[name] = data
            self._thread.submit(self._unsaved_notes.__setitem__, name, data)
            self._thread.submit(self._store)

    async def open(self) -> None:
        """Read `waiting` and `notes` from the file."""
        await self._call(self._write)

    async def oldest(self) -> Backlog | None:
        return await self._call(self._oldest)

    async def remove(self, batch: Backlog) -> None:
        await self._call(lambda: self._remove(batch))

    async def close(self) -> None:
        await self._call(self._close)

    async def _call(self, work: Callable[[], T]) -> T:
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(work)))

    @contextmanager
    def _disk(self) -> Iterator[None]:
        """Outlive a failing disk, and say so once. A damaged file is set aside, and the next use starts a new one."""
        try:
            yield
        except (sqlite3.Error, OSError, UserError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                log.warning("%s is damaged (%s); it is set aside as .damaged", self._path, error)
                self._disconnect()
                self.waiting = sum(row.messages for row in self._held)
                with suppress(OSError):
                    self._path.replace(self._path.with_suffix(".damaged"))
            else:
                if not self._retry_at:
                    log.warning("%s: %s; meanwhile results wait in memory", self._path, error)
                self._retry_at = monotonic() + RETRY

    def _open(self) -> sqlite3.Connection:
        if self._db and self._path.exists():
            return self._db
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._db:
            self._rescue(self._db)
        db = sqlite3.connect(self._path, check_same_thread=False)
        try:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise UserError("was written by a newer plantwatch, so upgrade or move it away")
            db.executescript(SCHEMA if version else f"{SCHEMA} PRAGMA user_version = {VERSION};")
            last, stored = db.execute("SELECT ifnull(max(id), 0), total(letters) FROM batch").fetchone()
            self.notes = dict(db.execute("SELECT name, data FROM note")) | self.notes
        except BaseException:
            db.close()
            raise
        # Rows made while the file could not be opened go behind those in it.
        self._held = deque(row._replace(id=last + n) for n, row in enumerate(self._held, 1))
        self._last_id = last + len(self._held)
        self._removed_id = 0
        self.waiting = int(stored) + sum(row.messages for row in self._held)
        self._db, self._lent = db, None
        return db

    def _rescue(self, deleted: sqlite3.Connection) -> None:
        """The file was deleted while we had it open, so we can still copy what it held."""
        log.warning("%s was deleted, and is made again", self._path)
        with deleted:
            deleted.execute("DELETE FROM batch WHERE id <= ?", [self._removed_id])
        copy = self._path.with_suffix(".rescued")  # as closing the old file deletes the log of any with its name
        with closing(sqlite3.connect(copy)) as db:
            deleted.backup(db)
        self._disconnect()
        copy.replace(self._path)

    def _store(self) -> None:
        self._scheduled = False
        while self._incoming:
            messages = [self._incoming.popleft() for _ in range(min(BATCH, len(self._incoming)))]
            self._last_id += 1
            self._held.append(_Row(self._last_id, len(messages), pack(messages)))
            self.waiting += len(messages)
        if (self._held or self._unsaved_notes) and monotonic() > self._retry_at:
            self._write()
        excess = sum(len(row.data) for row in self._held) - MAX_HELD
        while excess > 0:
            row = self._held.popleft()
            excess -= len(row.data)
            self._evict(row.messages)

    def _write(self) -> None:
        """Move the held rows to the file in one transaction, dropping its oldest rows to stay within the cap."""
        with self._disk():
            db = self._open()
            evicted = 0
            with db:
                db.execute("DELETE FROM batch WHERE id <= ?", [self._removed_id])
                db.executemany("REPLACE INTO note VALUES (?, ?)", self._unsaved_notes.items())
                db.executemany("INSERT INTO batch VALUES (?, ?, ?)", self._held)
                while _size(db) > self._cap and (
                    row := db.execute("SELECT id, letters FROM batch ORDER BY id").fetchone()
                ):
                    db.execute("DELETE FROM batch WHERE id = ?", row[:1])
                    evicted += row[1]
            self._evict(evicted)
            self._held.clear()
            self._unsaved_notes.clear()
            self._retry_at = 0.0

    def _evict(self, messages: int) -> None:
        if messages and not self._evicted:
            log.warning("%s is full; the oldest results are being dropped", self._path)
        self._evicted += messages
        self.waiting -= messages

    def _oldest(self) -> Backlog | None:
        rows: list[_Row] = []
        with self._disk():
            query = "SELECT id, letters, data FROM batch WHERE id > ? ORDER BY id LIMIT ?"
            with closing(self._open().execute(query, [self._removed_id, BATCH])) as cursor:
                while sum(row.messages for row in rows) < BATCH and (found := cursor.fetchone()):
                    rows.append(_Row(*found))
        rows = rows or list(self._held)[:1]
        if not rows:
            return None
        messages: list[Message] = []
        for row in rows:
            try:
                messages += unpack(row.data)
            except (zlib.error, msgspec.DecodeError):
                self._evicted += row.messages
                log.warning("%s: %d results are damaged and left out", self._path, row.messages)
        self._lent = Backlog(rows[-1].id, messages)
        return self._lent

    def _remove(self, batch: Backlog) -> None:
        if batch is not self._lent:  # the file was opened anew, and ids have changed
            return
        self.waiting -= sum(row.messages for row in self._held if row.id <= batch.id)
        self._held = deque(row for row in self._held if row.id > batch.id)
        if self._db:
            with self._disk():
                query = "SELECT total(letters) FROM batch WHERE id > ? AND id <= ?"
                self.waiting -= int(self._db.execute(query, [self._removed_id, batch.id]).fetchone()[0])
        self._removed_id = batch.id  # holds even if the disk refuses the deletion
        self._write()

    def _close(self) -> None:
        self._store()
        if self._retry_at:
            self._write()
        self._disconnect()

    def _disconnect(self) -> None:
        if self._db:
            with suppress(sqlite3.Error):
                self._db.close()
        self._db = None


def pack(messages: Sequence[Message]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(messages), 1)


def unpack(data: bytes) -> list[Message]:
    return msgspec.msgpack.decode(zlib.decompress(data), type=list[Message])


def _size(db: sqlite3.Connection) -> int:
    """Bytes in use."""
    pages, free, size = (
        db.execute(f"PRAGMA {each}").fetchone()[0] for each in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
