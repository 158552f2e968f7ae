"""What a history is, and the options that settle how to read one."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Signal, for_asset
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.units import conversion
from plantwatch_export.history.names import Names, match_name

Source = str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame]

_names_of = lru_cache(maxsize=1)(Names)  # the runs of a file have the same headings


class NoSamples(UserError):
    """A file or sheet holds no samples at all, like a page of notes or the log of a day without data."""


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a file cannot say for itself. `None` means: tell from the file, and refuse it if that is ambiguous."""

    time_column: str | None = None
    timezone: str | None = None  # of times written without one; UTC, with a notice, if not given
    day_first: bool | None = None
    time_format: str | None = None  # strptime codes; or for numbers s, ms, us, ns or excel
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None  # None reads every sheet
    tag_column: str | None = None  # of a long file, as are the next two; "none" where the file has none
    value_column: str | None = None
    quality_column: str | None = None
    good_quality: list[str] | None = None  # the entries of a quality column that mean good
    spread_repeats: bool = False  # space rows that share a time evenly up to the next time
    # Which part of a daemon's recording to read.
    asset: list[str] | None = None
    since: str | None = None  # a date or time, or how long before its end
    before: str | None = None


@dataclass(frozen=True)
class Need:
    """What a model or config will look for. Only that much of a recording is read, and given these headings."""

    headings: Callable[[str], Mapping[str, str]]  # of an asset's signals, by the signals' names
    period: Callable[[str, str], int]  # of the ticks that read an asset's signal
    # Of a model: the signals that it cannot do without, on an asset that has the given ones.
    required: Callable[[Collection[str]], Collection[str]] | None = None
    others: bool = False  # whether an asset's other signals are wanted too
    with_stops: bool = False  # the reader has its own `run_when`, so a stopped machine's values need not be bad


@dataclass(frozen=True)
class Tag:
    """One tag's samples in time order. Tags may share arrays, so treat them as read-only."""

    time: NDArray[np.int64]  # [n] UTC nanoseconds, never falling; of equal times the later sample holds
    value: NDArray[np.float64]  # [n] NaN where bad
    status: NDArray[np.uint8]  # [n] plantwatch.engine.log.Status
    unit: str | None = None  # as the file writes it
    labels: tuple[str, ...] = ()  # for a text column: each value is an index into these
    # Only a recording has the next two.
    judged: bool = False  # by a daemon: a sample holds until the next, and there is a bad one wherever none held
    reports: tuple[LabResult, ...] = ()  # of a lab signal: its results as they came in, with corrections

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Tag":
        return Tag(self.time[rows], self.value[rows], self.status[rows], self.unit, self.labels, self.judged)


@dataclass(frozen=True)
class History:
    """Tags by name, and what the reader had to assume or leave out."""

    tags: dict[str, Tag]
    notices: list[str] = field(default_factory=list)

    @property
    def start(self) -> int:
        """The time of the first sample, UTC nanoseconds."""
        return min(int(tag.time[0]) for tag in self.tags.values() if len(tag.time))

    @property
    def end(self) -> int:
        """The time of the last sample, UTC nanoseconds."""
        return max(int(tag.time[-1]) for tag in self.tags.values() if len(tag.time))

    def lab_results(self, asset: str, name: str, signal: Signal) -> list[LabResult]:
        """Those that a recording has for a signal, in the signal's unit. Other history has none."""
        tag = self.find(for_asset(signal.column or name, asset)) or self.find(name)
        if tag is None or not tag.reports:
            return []
        with at(name):
            scale, offset = conversion(tag.unit, signal.unit)
        values = (None if each.value is None else each.value * scale + offset for each in tag.reports)
        return [
            LabResult(asset, name, each.sample_time, each.reported_time, value)
            for each, value in zip(tag.reports, values, strict=True)
        ]

    def find(self, name: str) -> Tag | None:
        """The tag of that name, or else the only one that differs in letter case or by a unit in brackets."""
        found = name if name in self.tags else self._names.match(name)
        return None if found is None else self.tags[found]

    @cached_property
    def _names(self) -> Names:
        return _names_of(tuple(self.tags))

    def tag(self, name: str) -> Tag:
        """As `find`, but a missing tag is an error that suggests the nearest."""
        if (tag := self.find(name)) is None:
            raise UserError(f'the history has no tag "{name}"; {suggest(name, self.tags)}')
        return tag


class Part(NamedTuple):
    """The rows of a table that come from one file."""

    row: int  # the first
    line: int  # of the file, that holds that row
    path: Path


@dataclass
class Table:
    """The cells of a sheet, a file or several like files, under their headings."""

    name: str  # of the file or sheet, for a column that has none of its own
    columns: dict[str, pa.ChunkedArray]  # typed where the file is, else text; null where empty
    units: dict[str, str] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)  # none for a DataFrame
    separator: str | None = None
    notices: list[str] = field(default_factory=list)
    zone: str | None = None  # as the lines above the header state it
    sheet: str | None = None  # in a workbook of several
    marks: set[str] | None = None  # the decimal marks in use, once a column has had to ask

    def heading(self, name: str, option: str) -> str:
        """The heading that an option means by `name`."""
        if (found := match_name(name, self.columns)) is None:
            raise UserError(f'{option}: there is no column "{name}"; {suggest(name, self.columns)}')
        return found

    def line(self, rows: NDArray[np.bool_]) -> str:
        """Where the first of some rows is, for a message."""
        return self.place(int(rows.argmax()))

    def place(self, row: int) -> str:
        if not self.parts:
            return f"line {row + 1}"
        part = self.parts[bisect_right(self.parts, row, key=lambda each: each.row) - 1]
        line = f"line {part.line + row - part.row}"
        return f"{line} of {part.path.name}" if len(self.parts) > 1 else line

    def files(self, *, whole: bool = False) -> str:
        """What the table was read from, by name or with its `whole` path."""
        if not self.parts:
            return "DataFrame"
        first, others = self.parts[0].path, len(self.parts) - 1
        return (str(first) if whole else first.name) + (f" (and {others:,} like it)" if others else "")

    def part_of_rows(self, count: int) -> NDArray[np.int64]:
        """`[count]`, the number of each row's file."""
        sizes = np.diff([each.row for each in self.parts] or [0], append=count)
        return np.repeat(np.arange(len(sizes)), sizes)
