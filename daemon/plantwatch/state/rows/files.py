"""The file format of rows: a line with the version, a line of JSON that names the columns, then records of one size.

A file is only appended to, so a reader needs no lock. Each record has a check, so a torn one costs only itself.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Times
from plantwatch.state.frames import Damaged, check_version

FORMAT = 1
_MAGIC = b"plantwatch rows "
_WORD_SUM = 0x726F7773  # of a whole record; not zero, which is what a power cut leaves


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    signal: str
    unit: str | None = None
    mean: bool = False  # over the period that ends at the tick


class Group(msgspec.Struct, frozen=True):
    """Assets that have the same columns."""

    assets: tuple[str, ...]
    columns: tuple[Column, ...]
    inputs: tuple[tuple[str, str], ...] = ()  # the monitor's name for each signal, lab signals too, and the config's


class Header(msgspec.Struct, frozen=True):
    """A record's values go group by group, asset by asset within a group, and column by column within an asset."""

    monitor: str
    period: int  # between records
    groups: list[Group]

    @property
    def record(self) -> np.dtype[np.void]:
        width = sum(len(group.assets) * len(group.columns) for group in self.groups)
        fields = [("time", "<i8"), ("check", "<u4"), ("values", "<f4", (width,)), ("reasons", "u1", (width,))]
        return np.dtype([*fields, ("padding", "u1", (-width % 4,))])

    def columns(self) -> Iterator[tuple[str, Column]]:
        return ((asset, each) for group in self.groups for asset in group.assets for each in group.columns)

    def encode(self) -> bytes:
        return b"%s%d\n%s\n" % (_MAGIC, FORMAT, msgspec.json.encode(self))


class RowBlock(NamedTuple):
    times: Times  # [ticks]
    values: NDArray[np.float32]  # [ticks, columns]; anything where the reason is bad
    reasons: NDArray[np.uint8]  # [ticks, columns], as `Reason` numbers them


def row_files(state_dir: Path) -> list[Path]:
    """Oldest first within each folder."""
    return sorted(path for path in (state_dir / "rows").glob("*/*.rows") if path.stem.isdecimal())


def pack(record: np.dtype[np.void], block: RowBlock) -> bytes:
    records = np.zeros(len(block.times), record)
    records["time"] = block.times
    records["values"] = block.values
    records["reasons"] = block.reasons
    records["check"] = np.uint32(_WORD_SUM) - _word_sums(records)
    return records.tobytes()


def read_header(file: BinaryIO) -> Header:
    """Leaves the file at its first record."""
    check_version(file, _MAGIC, FORMAT, "row")
    try:
        return msgspec.json.decode(file.readline(), type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Damaged from None


def read_records(file: BinaryIO, record: np.dtype[np.void]) -> NDArray[np.void]:
    """The whole ones, from here to the end of the file."""
    data = file.read()
    records = np.frombuffer(data, record, len(data) // record.itemsize)
    whole = _word_sums(records) == _WORD_SUM
    return records if whole.all() else records[whole]


def _word_sums(records: NDArray[Any]) -> NDArray[np.uint32]:
    words = records.view("<u4").reshape(len(records), records.itemsize // 4)
    sums: NDArray[np.uint32] = words.sum(axis=1, dtype=np.uint32)
    return sums
