"""One process at a time in a state folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from plantwatch.values.errors import UserError, at
from plantwatch.values.files import file_id, make_private_folder


class Lock:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "lock"
        self._lock = FileLock(self._path, blocking=False)
        self._id: object = None
        self._mode: int | None = None  # of the folder

    @property
    def lost(self) -> bool:
        """The folder was deleted, or another was put in its place."""
        return self._id is None or file_id(self._path) != self._id

    def take(self) -> None:
        """Makes the folder if it is missing."""
        self.release()
        with at(self._path.parent):
            make_private_folder(self._path.parent)
            if self._mode is None:
                self._mode = self._path.parent.stat().st_mode
            else:  # whatever wrote first has made it again, open to all
                with suppress(PermissionError):
                    self._path.parent.chmod(self._mode)
            try:
                self._lock.acquire()
            except Timeout:
                raise UserError(
                    "another plantwatch is using this state folder; stop it, or set another state_dir"
                ) from None
        self._id = file_id(self._path)

    def release(self) -> None:
        self._lock.release()
        self._id = None


@contextmanager
def locked(state_dir: Path) -> Iterator[Lock]:
    lock = Lock(state_dir)
    lock.take()
    try:
        yield lock
    finally:
        lock.release()


def in_use(state_dir: Path) -> bool:
    """Whether another process holds the folder."""
    if not state_dir.is_dir():
        return False
    with at(state_dir), suppress(Timeout), FileLock(state_dir / "lock", blocking=False):
        return False
    return True
