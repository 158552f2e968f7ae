"""The journal: files that each hold a checkpoint and the engine's input since.

Appending the input costs flash far less than rewriting the windows every few seconds would. The newest file restores
the daemon; kept for longer, the files are the samples of the recording. Its rows are in `rows/`.
"""

import errno
import logging
import os
import queue
import re
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from plantwatch.config.daemon import Recording
from plantwatch.config.plan import Plan
from plantwatch.engine.core import Engine
from plantwatch.engine.log import LabResult
from plantwatch.state.frames import Checkpoint, Step, write_frame, write_header
from plantwatch.state.rows.recorder import Recorder
from plantwatch.values.errors import at
from plantwatch.values.files import file_id, make_private_folder, write_atomically
from plantwatch.values.times import SECOND

log = logging.getLogger(__name__)

SYNC_SECONDS = 5  # the most that a power cut loses
RETRY_SECONDS = 5
MAX_REDO_SECONDS = 5  # of work that a restart has to repeat
LEAST_BYTES = 2**20  # of steps between checkpoints
MAX_QUEUED_BYTES = 2**26  # of steps that wait for a slow disk
_NAME = re.compile(r"\d+\.log")
_REACHED = b"plantwatch reached 1 %020d\n"


def journal_files(state_dir: Path) -> list[Path]:
    """Oldest first."""
    return [state_dir / "journal" / name for name in _names(state_dir)]


def reached(state_dir: Path) -> int:
    """The latest time to which a daemon has run here, even if the journal lacks it."""
    with suppress(OSError):
        if found := re.fullmatch(rb"plantwatch reached 1 (\d+)\n", (state_dir / "journal" / "reached").read_bytes()):
            return int(found[1])
    return 0


def write_checkpoint(state_dir: Path, plan: Plan, engine: Engine) -> None:
    """Leave an engine's state for the daemon to start from. The caller holds the lock."""
    with at(state_dir), _start_file(state_dir, Checkpoint.of(plan, engine.now, engine.snapshot(), [], False)) as file:
        write_frame(file, Step(engine.now, [], last=True))


class Journal:
    """Writes on its own thread, so a slow or full disk never holds up a tick."""

    def __init__(self, state_dir: Path, recording: Recording | None) -> None:
        self.state_dir = state_dir
        self.recording = recording or Recording(enabled=False)
        self._errors = 0
        self._closed: dict[str, os.stat_result] = {}  # the files before the newest, by name
        self._bytes = 0  # of all files, at the last checkpoint
        self._rows = Recorder(state_dir, lambda: self._bytes)
        self._queue: queue.SimpleQueue[Checkpoint | Step | int | None] = queue.SimpleQueue()
        self._queued = self._taken = 0  # bytes of steps; one counter for each thread
        self._file: BinaryIO | None = None
        self._reached_path = state_dir / "journal" / "reached"
        self._synced = time.monotonic()
        self._reached = 0
        self._lost_at: float | None = None  # steps are of no use from a loss until the next checkpoint
        self._room, self._work = 0, 0.0  # bytes and seconds until the next checkpoint is due
        self._thread = threading.Thread(target=self._write, name="journal", daemon=True)
        self._thread.start()

    @property
    def errors(self) -> int:
        return self._errors + self._rows.errors

    @property
    def lost(self) -> bool:
        return self._lost_at is not None

    @property
    def checkpoint_due(self) -> bool:
        if self._lost_at is not None:
            return time.monotonic() > self._lost_at + RETRY_SECONDS and self._queue.empty()
        return (self._room < 0 or self._work > MAX_REDO_SECONDS) and self._queue.qsize() < 3  # they are large

    def checkpoint(self, plan: Plan, engine: Engine, labs: list[LabResult], *, continues: bool = True) -> None:
        """Call it for each new engine, whose rows are then recorded too."""
        self._rows.follow(plan, engine, self.recording)
        frame = Checkpoint.of(plan, engine.now, engine.snapshot(), labs, continues and not self.lost)
        size = sum(column.nbytes for table in frame.tables for column in table[3].values())
        self._room = max(2 * size, LEAST_BYTES)
        self._work = 0.0
        self._lost_at = None
        self._queue.put(frame)

    def add(self, step: Step) -> None:
        if not self.lost and self._queued - self._taken > MAX_QUEUED_BYTES:
            self._lose("the disk is too slow")
        if not self.lost:
            self._room, self._queued = self._room - _size(step), self._queued + _size(step)
            self._queue.put(step)
        elif self._queue.empty():
            self._queue.put(step.now)

    def worked(self, seconds: float) -> None:
        self._work += seconds

    def close(self, timeout: float) -> None:
        self._queue.put(None)
        self._rows.close(timeout)
        self._thread.join(timeout)

    def _check_file(self, file: BinaryIO) -> None:
        """Writing to a file that was deleted, or overwritten from a backup, raises no error."""
        path = Path(file.name)
        own = os.fstat(file.fileno())
        if file_id(path) != (own.st_dev, own.st_ino) or own.st_size != file.tell():
            log.warning("%s was deleted or replaced; the state is saved anew", path)
            self._close_file()
            self._errors += 1
            self._lost_at = time.monotonic() - RETRY_SECONDS

    def _lose(self, cause: object) -> None:
        log.warning("%s: cannot save state, so a restart would lose the windows: %s", self.state_dir, cause)
        self._errors += 1
        self._lost_at = time.monotonic()

    def _write(self) -> None:
        while True:
            frame = self._queue.get()
            try:
                self._take(frame)
            except Exception as error:  # without this thread nothing would be saved, and nobody told
                self._close_file()
                self._lose(getattr(error, "strerror", None) or repr(error))
            if frame is None:
                return

    def _take(self, frame: Checkpoint | Step | int | None) -> None:
        """A bare time stands for a step that cannot be saved, and None for the end."""
        if isinstance(frame, Checkpoint):
            with suppress(OSError):  # the checkpoint holds all that the old file would
                self._sync()
            self._close_file()
            self._file = self._next_file(frame)
            self._prune(self.recording)
        elif frame is None:
            self._sync()
            self._close_file()
        else:
            due = time.monotonic() > self._synced + SYNC_SECONDS - 1
            self._note_time(frame if isinstance(frame, int) else frame.now, sync=due and not self._file)
            if isinstance(frame, Step):
                self._taken += _size(frame)
                if self._file:
                    self._check_file(self._file)
                if self._file:
                    write_frame(self._file, frame)
                    self._file.flush()
            if due:
                self._sync()

    def _sync(self) -> None:
        if self._file:
            os.fsync(self._file.fileno())
        self._synced = time.monotonic()

    def _close_file(self) -> None:
        file, self._file = self._file, None
        with suppress(OSError):  # closing tries once more to write what is buffered
            if file:
                file.close()

    def _note_time(self, now: int, *, sync: bool) -> None:
        """Overwriting a few bytes works on a full disk too."""
        self._reached = max(self._reached, now)
        flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
        with suppress(OSError), os.fdopen(os.open(self._reached_path, flags, 0o666), "wb", buffering=0) as file:
            file.write(_REACHED % self._reached)
            if sync:
                os.fsync(file.fileno())

    def _next_file(self, checkpoint: Checkpoint) -> BinaryIO:
        """On a full disk the oldest files make way, since the present state is worth more."""
        while True:
            try:
                return _start_file(self.state_dir, checkpoint)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or len(files := journal_files(self.state_dir)) < 2:
                    raise
                log.warning("%s: the disk is full, so %s is deleted", self.state_dir, files[0].name)
                files[0].unlink()

    def _prune(self, recording: Recording) -> None:
        """Keep two files at least, in case the newest is damaged. Rows come first under the cap."""
        folder = self.state_dir / "journal"
        known = self._closed
        found = {}
        *older, newest = _names(self.state_dir)
        for name in older:
            with suppress(FileNotFoundError):  # somebody else was quicker
                found[name] = known.get(name) or (folder / name).stat()  # a thousand looks each time would be slow
        size = (folder / newest).stat().st_size + sum(each.st_size for each in found.values())
        rows = self._rows.store.size
        room = recording.cap(shutil.disk_usage(folder).free + size + rows) - rows - self._room
        oldest = time.time() - recording.keep / SECOND
        for name, each in list(found.items())[:-1]:
            if recording.enabled and size <= room and each.st_mtime >= oldest:
                break
            (folder / name).unlink(missing_ok=True)
            size -= found.pop(name).st_size
        self._closed, self._bytes = found, size


def _names(state_dir: Path) -> list[str]:
    """Of the journal's files, oldest first."""
    try:
        return sorted(filter(_NAME.fullmatch, os.listdir(state_dir / "journal")))  # noqa: PTH208  paths are slow to make
    except (FileNotFoundError, NotADirectoryError):
        return []


def _start_file(state_dir: Path, checkpoint: Checkpoint) -> BinaryIO:
    make_private_folder(state_dir)
    number = max((int(name.removesuffix(".log")) for name in _names(state_dir)), default=0) + 1
    path = state_dir / "journal" / f"{number:010}.log"
    with write_atomically(path) as file:
        write_header(file)
        write_frame(file, checkpoint)
    return path.open("ab")


def _size(step: Step) -> int:
    columns = step.history[0] if step.history else step.columns
    return 200 + sum(int(column.nbytes) for column in columns)
