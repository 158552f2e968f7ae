"""What a pull has got so far, kept beside its file so that the same command can go on from there."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

import filelock
import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.values.errors import UserError, at
from plantwatch.values.files import make_private_folder, write_atomically

ROW = np.dtype([("signal", "<u4"), ("time", "<i8"), ("value", "<f8"), ("status", "u1")])
ROWS_AT_ONCE = 2**18
SAVE_SECONDS = 2.0


class State(msgspec.Struct):
    job: str  # a digest of the signals and times that were asked for
    start: int
    end: int  # not included
    reached: list[int]  # by signal: the time from which values are still to come, or 0 before its first
    units: list[str | None]  # by signal
    rows: int = 0
    version: Literal[1] = 1


class Partial:
    def __init__(self, folder: Path, file: BinaryIO, state: State) -> None:
        self._folder, self._file, self.state = folder, file, state
        self.resumed = state.rows
        self.keep = True  # for the next run
        self._saved_at = time.monotonic()

    def add(self, rows: NDArray[Any], reached: dict[int, int]) -> None:
        """`reached` is by signal."""
        with at(self._folder):
            self._file.write(rows.tobytes())
        self.state.rows += len(rows)
        for signal, moment in reached.items():
            self.state.reached[signal] = moment
        if time.monotonic() - self._saved_at > SAVE_SECONDS:
            with at(self._folder):
                self.save()

    def save(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        with write_atomically(self._folder / "state.json") as file:
            file.write(msgspec.json.encode(self.state))
        self._saved_at = time.monotonic()

    def read(self) -> Iterator[NDArray[Any]]:
        self._file.seek(0)
        while data := self._file.read(ROWS_AT_ONCE * ROW.itemsize):
            yield np.frombuffer(data, ROW)


@contextmanager
def open_partial(out: Path, fresh: State) -> Iterator[Partial]:
    """Goes on with a stored pull of the same job."""
    folder = out.with_name(f".{out.name}.pull")
    make_private_folder(folder)
    try:
        lock = filelock.FileLock(folder / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another pull is writing {out}; wait for it, or give another --out") from None
    with lock, (folder / "rows").open("a+b") as file:
        state = _stored(folder) or fresh
        if state.job != fresh.job:
            raise UserError(
                f"an unfinished pull to {out} has other signals or times; run that again to finish it, "
                f"give another --out, or delete {folder}"
            )
        file.truncate(state.rows * ROW.itemsize)
        partial = Partial(folder, file, state)
        try:
            yield partial
        finally:
            with suppress(OSError):  # a full disk is reported by what failed first
                partial.save()
            if not (partial.keep and state.rows):
                file.close()
                shutil.rmtree(folder, ignore_errors=True)


def _stored(folder: Path) -> State | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        state = msgspec.json.decode((folder / "state.json").read_bytes(), type=State)
        if 0 < state.rows * ROW.itemsize <= (folder / "rows").stat().st_size:
            return state
    return None
