"""What a recording holds, and how far back, without reading its values."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.state import frames
from plantwatch.state.frames import Checkpoint, Damaged
from plantwatch.state.journal import journal_files, reached
from plantwatch.state.rows.files import Header, read_header, read_records, row_files
from plantwatch.values.errors import UserError, at
from plantwatch.values.times import MINUTE, NEVER
from plantwatch_export.history.recorded.folders import instances

Key = tuple[str, str]  # asset and signal


@dataclass(frozen=True)
class SampleFile:
    path: Path
    size: int
    head: Checkpoint  # without its tables
    end: int  # no step of it is later

    @property
    def folder(self) -> Path:
        """Of the daemon or shard that wrote it."""
        return self.path.parents[1]


@dataclass(frozen=True, eq=False)
class RowFile:
    path: Path
    size: int
    header: Header  # one object for all the files that have the same

    def records(self) -> NDArray[np.void]:
        with at(self.path), suppress(FileNotFoundError), self.path.open("rb") as file:  # the daemon may have pruned it
            return read_records(file, read_header(file).record)
        return np.zeros(0, self.header.record)

    @cached_property
    def extent(self) -> tuple[int, int, int]:
        """Its first and last times, and its number of rows."""
        times = self.records()["time"]
        return (int(times.min()), int(times.max()), len(times)) if len(times) else (0, 0, 0)


class Contents:
    def __init__(self, state_dir: Path) -> None:
        self.folders = instances(state_dir)
        self.notices: list[str] = []
        self.samples = [each for folder in self.folders for each in self._sample_files(folder)]
        self.rows = [each for folder in self.folders for each in self._row_files(folder)]
        if not (self.samples or self.rows):
            raise UserError("holds no recording; give the state_dir of a daemon that has run, or a file")

    @property
    def end(self) -> int:
        return max([each.end for each in self.samples] or [each.extent[1] for each in self.rows])

    @property
    def rows_reach_further(self) -> bool:
        """Than the samples, by more than a tick that was open when they began."""
        start = min((each.head.now for each in self.samples), default=NEVER)
        return any(each.extent[2] and each.extent[0] + each.header.period + MINUTE < start for each in self.rows)

    @cached_property
    def signals(self) -> dict[str, dict[str, None]]:
        """The names of each asset's signals."""
        found: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for head in {bytes(each.head.identities): each.head for each in self.samples}.values():
            for assets, signals in head.blocks:
                for asset in assets:
                    found[asset] |= dict.fromkeys(name for name, _ in signals)
        for header in self._headers:
            for asset, column in header.columns():
                found[asset][column.signal] = None
        for asset, name in self.labs:
            found[asset][name] = None
        return dict(found)

    @cached_property
    def monitors(self) -> dict[str, dict[str, dict[str, str]]]:
        """By asset and monitor, the signal that the config last gave to each input."""
        found: defaultdict[str, dict[str, dict[str, str]]] = defaultdict(dict)
        for header in self._headers:
            for group in header.groups:
                inputs = dict(group.inputs)
                for asset in group.assets:
                    found[asset][header.monitor] = inputs
        return found

    @property
    def _headers(self) -> list[Header]:
        return list({id(each.header): each.header for each in self.rows}.values())

    @cached_property
    def labs(self) -> dict[Key, tuple[Path, str | None]]:
        """For each signal that has lab results, the folder with the newest, and their unit."""
        query = "SELECT max(reported_time), asset, signal, unit FROM report GROUP BY asset, signal"
        found = [(row, folder) for folder in self.folders for row in select(folder / "lab.sqlite", query)]
        found.sort(key=lambda each: each[0][0])
        return {(asset, signal): (folder, unit) for (_, asset, signal, unit), folder in found}

    def _sample_files(self, folder: Path) -> Iterator[SampleFile]:
        found = []
        for path in journal_files(folder):
            with at(path), self._readable(path), path.open("rb") as file:
                found.append((path, path.stat().st_size, frames.peek(file)))
        ends = [head.now for _, _, head in found[1:]] + [reached(folder)]
        for (path, size, head), end in zip(found, ends, strict=False):
            yield SampleFile(path, size, head, max(end, head.now))

    def _row_files(self, folder: Path) -> Iterator[RowFile]:
        headers: dict[bytes, Header] = {}
        for path in row_files(folder):
            with at(path), self._readable(path), path.open("rb") as file:
                header = read_header(file)
                yield RowFile(path, path.stat().st_size, headers.setdefault(header.encode(), header))

    @contextmanager
    def _readable(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:  # a running daemon has pruned it
            pass
        except Damaged:
            self.notices.append(f"{path} is damaged, and is left out")


def select(path: Path, query: str, *values: object) -> list[tuple[Any, ...]]:
    """From one of the daemon's databases, while it runs too. Nothing, if there is none yet."""
    if not path.exists():
        return []
    # On a read-only copy, SQLite could not make the files with which readers and a writer take turns.
    frozen = not os.access(path.parent, os.W_OK) and not any(path.parent.glob(f"{path.name}-*"))
    with at(path):
        try:
            address = f"{path.resolve().as_uri()}?mode=ro&immutable={frozen:d}"
            with closing(sqlite3.connect(address, uri=True, timeout=10)) as db:
                return db.execute(query, values).fetchall() if db.execute("PRAGMA user_version").fetchone()[0] else []
        except sqlite3.Error as error:
            raise UserError(f"cannot be read: {error}") from None
