"""A SQLite file with a thread of its own, so that a slow, full or failing disk never holds up a tick."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from plantwatch.values.errors import UserError
from plantwatch.values.files import file_id

log = logging.getLogger(__name__)
T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 4194304;
"""


class Unavailable(Exception):
    """The file cannot be used just now. The message names it, and the cause."""


class Database:
    """Each piece of work is one transaction, and they run in the order given."""

    def __init__(self, path: Path, schema: str, version: int) -> None:
        self.errors = 0
        self._path, self._schema, self._version = path, schema, version
        self._db: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None
        self._failing = False
        self._thread = ThreadPoolExecutor(1, path.stem)

    def submit(self, work: Work[T]) -> Future[T]:
        """Returns at once. The future's only exception is `Unavailable`."""
        return self._thread.submit(self._run, work)

    async def call(self, work: Work[T]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    def close(self, timeout: float) -> None:
        wait([self._thread.submit(self._disconnect)], timeout)

    def _run(self, work: Work[T]) -> T:
        try:
            with self._open() as db:
                changes = db.total_changes
                found = work(db)
        except Exception as error:
            self._fail(error)
            raise Unavailable(f"{self._path.name}: {error}") from error
        self._failing &= db.total_changes == changes
        return found

    def _open(self) -> sqlite3.Connection:
        if self._db and file_id(self._path) == self._file:  # else it was deleted or replaced under us
            return self._db
        self._disconnect()
        self._path.parent.mkdir(exist_ok=True)
        self._db = db = sqlite3.connect(self._path)
        self._file = file_id(self._path)
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > self._version:
            raise UserError("was written by a newer plantwatch, so upgrade or move it away")
        if not version:
            db.executescript(f"{PRAGMAS} {self._schema} PRAGMA user_version = {self._version};")
        db.execute("PRAGMA synchronous = NORMAL")  # a power cut may lose the last changes, but never the file
        db.execute("PRAGMA secure_delete = OFF")  # some builds write zeros over all that is deleted
        return db

    def _fail(self, error: Exception) -> None:
        """Say so once. A damaged file is set aside, and the next use starts a new one."""
        self.errors += 1
        self._disconnect()
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            log.warning("%s is damaged (%s); it is set aside as .damaged", self._path, error)
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".damaged"))
        elif not self._failing:
            log.warning("%s: %s", self._path, error)
        self._failing = True

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            with suppress(sqlite3.Error):
                db.close()


def bytes_in_use(db: sqlite3.Connection) -> int:
    pages, free, size = (
        db.execute(f"PRAGMA {each}").fetchone()[0] for each in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
