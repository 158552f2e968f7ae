"""The files of rows on disk: append to them, and keep them within their share of the recording's cap."""

import os
import shutil
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from plantwatch.config.daemon import Recording
from plantwatch.state.frames import Damaged
from plantwatch.state.rows.files import RowBlock, pack, read_header, read_records, row_files
from plantwatch.state.rows.streams import Stream
from plantwatch.values.errors import UserError
from plantwatch.values.files import make_private_folder, write_atomically

SHARE = 0.5  # of the cap; samples have the rest, and whatever rows leave
PARTS = 50  # a file holds at most this part of the size and the age that are allowed, since it is deleted whole
LEAST_ROWS = 16  # in a full file, so that its header does not outweigh them
MOST_FILE_BYTES = 16_000_000  # a reader holds a whole file


@dataclass
class _Open:
    path: Path
    start: int  # of its records
    rows: int
    began: int  # the time of its first row


class RowStore:
    """For one thread, but any may read `size`."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._open: dict[Stream, _Open] = {}
        self._sizes: dict[Path, int] = {}
        self._aged_at: int | None = None
        self.size = self._peak = 0
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the streams, and look again at what is on the disk."""
        self._open, self._sizes = {}, {}
        for path in row_files(self._state_dir):
            with suppress(OSError):
                self._sizes[path] = path.stat().st_size
        self.size = sum(self._sizes.values())

    def allowance(self, limits: Recording, other_bytes: int) -> float:
        """The bytes that rows may take. `other_bytes` is what the rest of the recording holds."""
        make_private_folder(self._state_dir)
        space = shutil.disk_usage(self._state_dir).free + self.size + other_bytes
        # A disk that others fill stops the rows from growing, but does not take away those that are there.
        self._peak = max(self._peak, self.size)
        return min(max(SHARE * limits.cap(space), self._peak), SHARE * limits.most_bytes)

    def append(self, stream: Stream, block: RowBlock, allowed: float, keep: int) -> None:
        """If it raises OSError, it may be tried again."""
        most_rows = min(allowed / PARTS, MOST_FILE_BYTES) / stream.record.itemsize
        self._write(stream, block, max(most_rows, LEAST_ROWS), keep // PARTS)
        self._drop_old(block.times.item(-1), keep)
        while self.size > allowed:
            self._delete(self._least_worth())

    def _write(self, stream: Stream, block: RowBlock, most_rows: float, longest: int) -> None:
        record = stream.record
        now = block.times.item(0)
        if stream in self._open and not self._open[stream].path.exists():  # deleted under us
            self.start_afresh()
        current = self._open.get(stream) or self._reopen(stream)
        if current is None or current.rows >= most_rows or abs(now - current.began) >= longest:
            current = self._begin(stream, now)
        self._open[stream] = current
        with current.path.open("r+b") as file:
            file.seek(current.start + current.rows * record.itemsize)  # over a torn record, if there is one
            file.write(pack(record, block))
        current.rows += len(block.times)
        self._note_size(current.path, current.start + current.rows * record.itemsize)

    def _reopen(self, stream: Stream) -> _Open | None:
        """After a restart or a reload, so that these do not leave many small files."""
        header = stream.header.encode()
        taken = {each.path for each in self._open.values()}
        for path in [each for each in self._in(stream.folder) if each not in taken][-1:]:
            with suppress(FileNotFoundError), path.open("rb") as file:
                if file.read(len(header)) == header:
                    rows = (os.fstat(file.fileno()).st_size - len(header)) // stream.record.itemsize
                    began = int.from_bytes(file.read(8), "little", signed=True)  # a record begins with its time
                    return _Open(path, len(header), rows, began)
        return None

    def _begin(self, stream: Stream, now: int) -> _Open:
        number = max((int(path.stem) for path in self._in(stream.folder)), default=0) + 1
        path = self._state_dir / "rows" / stream.folder / f"{number:010}.rows"
        with write_atomically(path) as file:
            start = file.write(stream.header.encode())
        self._note_size(path, start)
        return _Open(path, start, 0, now)

    def _in(self, folder: str) -> list[Path]:
        """Oldest first."""
        return [path for path in self._sizes if path.parts[-2] == folder]

    def _closed(self) -> dict[str, list[Path]]:
        """By folder, oldest first."""
        found = defaultdict(list)
        in_use = {each.path for each in self._open.values()}
        for path in self._sizes:
            if path not in in_use:
                found[path.parts[-2]].append(path)
        return found

    def _drop_old(self, now: int, keep: int) -> None:
        """A little at a time, so that a clock that jumps years ahead does not take everything."""
        if self._aged_at is not None and abs(now - self._aged_at) < keep // (2 * PARTS):
            return
        self._aged_at = now
        for paths in self._closed().values():
            left = sum(map(self._sizes.__getitem__, paths)) / PARTS
            for path in paths:
                if left <= 0 or _newest_time(path) >= now - keep:
                    break
                left -= self._sizes[path]
                self._delete(path)

    def _least_worth(self) -> Path:
        """The oldest file of the largest monitor of the largest period. So a fast fleet pushes out only its own."""
        by_folder, by_period = Counter[str](), Counter[str]()
        for path, size in self._sizes.items():
            by_folder[path.parts[-2]] += size
            by_period[_period(path.parts[-2])] += size
        largest = max(by_folder, key=lambda each: (by_period[_period(each)], by_folder[each]))
        return (self._closed()[largest] or self._in(largest))[0]

    def _delete(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self.size -= self._sizes.pop(path)
        self._open = {stream: each for stream, each in self._open.items() if each.path != path}
        with suppress(OSError):  # unless it was the last
            path.parent.rmdir()

    def _note_size(self, path: Path, size: int) -> None:
        self.size += size - self._sizes.get(path, 0)
        self._sizes[path] = size


def _period(folder: str) -> str:
    return folder.partition("-")[0]


def _newest_time(path: Path) -> int:
    """Of its rows. A file that cannot be read, or is in a newer format, goes by when it was written."""
    try:
        with path.open("rb") as file:
            return int(read_records(file, read_header(file).record)["time"].max(initial=0))
    except (Damaged, UserError):
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0
