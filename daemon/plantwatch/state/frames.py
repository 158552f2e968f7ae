"""The journal's file format: a line with the version, then checksummed frames.

A frame is MessagePack followed by the bytes of its arrays, which are written and read without a copy.
"""

import math
import os
import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.config.plan import Plan, channel_keys
from plantwatch.engine.log import History, LabResult, Samples, take
from plantwatch.engine.snapshot import Keys, Table
from plantwatch.values.errors import UserError

FORMAT = 2
_MAGIC = b"plantwatch journal "
_PREFIX = struct.Struct("<QQI")  # the lengths of the MessagePack and of the arrays, and the CRC-32 of both
_ARRAY = 1  # MessagePack extension: [dtype, shape, offset among the arrays]


class Damaged(Exception):
    pass


class Checkpoint(msgspec.Struct, frozen=True):
    """The first frame: all that the engine held at `now`."""

    now: int
    identities: msgspec.Raw = msgspec.field(name="blocks")
    tables: list[tuple[str, int, Any, dict[str, Any]]]
    labs: list[LabResult]
    continues: bool  # the file before it holds every step up to `now`
    format: int = 1  # of the tables
    rules: dict[str, Any] = {}  # the columns of `Rules` for each block's signals, so that a reader needs no config

    @classmethod
    def of(cls, plan: Plan, now: int, tables: list[Table], labs: list[LabResult], continues: bool) -> "Checkpoint":
        starts = accumulate((len(block.names) * len(block.signals) for block in plan.blocks), initial=0)
        blocks = ((start, block) for start, block in zip(starts, plan.blocks, strict=False) if block.names)
        first_assets = [start + place for start, block in blocks for place in range(len(block.signals))]
        rules = take(plan.circuit.rules, np.array(first_assets, np.intp))._asdict()
        return cls(now, plan.identities, list(tables), labs, continues, FORMAT, rules)

    @property
    def blocks(self) -> list[tuple[list[str], list[tuple[str, str]]]]:
        """Asset names, and signal names and identities."""
        return msgspec.msgpack.decode(self.identities, type=list[tuple[list[str], list[tuple[str, str]]]])

    @property
    def keys(self) -> Keys:
        """Of the channels that the steps refer to."""
        return np.concatenate([channel_keys(*block) for block in self.blocks])


class _Outline(msgspec.Struct):
    now: int
    blocks: msgspec.Raw
    continues: bool


class Step(msgspec.Struct, frozen=True, array_like=True):
    """What the engine was fed before it was advanced to `now`."""

    now: int
    columns: list[Any]
    labs: list[LabResult] = []
    irregular: bool = False  # ticks were skipped, or the clock went back
    last: bool = False  # the daemon stopped here in good order
    history: tuple[list[Any], int, int, bool] | None = None  # a step that has this has nothing else

    @classmethod
    def of_history(cls, now: int, history: History) -> "Step":
        return cls(now, [], history=(cls.pack(history.samples), history.start, history.end, history.complete))

    @property
    def past(self) -> History | None:
        samples = self.history and Step(self.now, self.history[0]).samples
        return History(samples, *self.history[1:]) if self.history and samples else None

    @staticmethod
    def pack(samples: Samples | None) -> list[Any]:
        """A message's samples have consecutive channels and differ only in value, so the rest is run-length coded."""
        if samples is None or not len(samples.channel):
            return []
        offset = (samples.channel - np.arange(len(samples.channel))).astype(np.int32)
        packed: list[Any] = [samples.value]
        for column in offset, samples.time, samples.arrival, samples.status:
            starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
            packed += [column[starts], np.diff(starts, append=len(column)).astype(np.int32)]
        return packed

    @property
    def samples(self) -> Samples | None:
        if not self.columns:
            return None
        value, *runs = self.columns
        offset, time, arrival, status = map(np.repeat, runs[::2], runs[1::2])
        return Samples(offset + np.arange(len(value)), time, arrival, value, status)


Frame = TypeVar("Frame", Checkpoint, Step)


def write_header(file: BinaryIO) -> None:
    file.write(b"%s%d\n" % (_MAGIC, FORMAT))


def write_frame(file: BinaryIO, frame: Checkpoint | Step) -> int:
    arrays: list[NDArray[np.uint8]] = []
    size = 0

    def encode(value: Any) -> Any:
        nonlocal size
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            arrays.append(value.ravel().view(np.uint8))
            place = [value.dtype.str, value.shape, size]
            size = size + value.nbytes
            return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(place))
        if isinstance(value, int | np.integer):
            return int(value)
        raise NotImplementedError(type(value))

    head = msgspec.msgpack.encode(frame, enc_hook=encode)
    checksum = zlib.crc32(head)
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    file.writelines([_PREFIX.pack(len(head), size, checksum), head, *(array.data for array in arrays)])
    return len(head) + size


def read(file: BinaryIO) -> tuple[Checkpoint, Iterator[Step]]:
    """The steps end before the first that is not whole, such as one that a power cut tore. Arrays are read-only."""
    check_version(file, _MAGIC, FORMAT, "state")
    frames = _frames(file)
    if (first := next(frames, None)) is None:
        raise Damaged
    return _decode(Checkpoint, *first), (_decode(Step, *each) for each in frames)


def peek(file: BinaryIO) -> Checkpoint:
    """The checkpoint without its arrays, which is much sooner read. It is not checked."""
    check_version(file, _MAGIC, FORMAT, "state")
    try:
        head_size = _PREFIX.unpack(file.read(_PREFIX.size))[0]
        head = file.read(min(head_size, os.fstat(file.fileno()).st_size))
        found = msgspec.msgpack.decode(head, type=_Outline)
    except (struct.error, msgspec.DecodeError):
        raise Damaged from None
    return Checkpoint(found.now, found.blocks.copy(), [], [], found.continues)


def check_version(file: BinaryIO, magic: bytes, newest: int, what: str) -> None:
    """Read a file's first line."""
    line = file.readline(64)
    version = line.removeprefix(magic).strip()
    if not line.startswith(magic) or not version.isdigit():
        raise Damaged
    if int(version) > newest:
        raise UserError(f"has {what} format {int(version)}, newer than this plantwatch reads; upgrade it")


def _frames(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    start = file.tell()
    size = file.seek(0, 2)
    file.seek(start)
    while len(prefix := file.read(_PREFIX.size)) == _PREFIX.size:
        head_size, arrays_size, checksum = _PREFIX.unpack(prefix)
        if not 0 < head_size <= size - file.tell() - arrays_size:
            return
        head, arrays = file.read(head_size), file.read(arrays_size)
        if zlib.crc32(arrays, zlib.crc32(head)) != checksum:
            return
        yield head, arrays


def _decode(kind: type[Frame], head: bytes, arrays: bytes) -> Frame:
    def array(code: int, place: memoryview) -> NDArray[Any]:
        dtype, shape, offset = msgspec.msgpack.decode(place)
        return np.frombuffer(arrays, dtype, math.prod(shape), offset).reshape(shape)

    return msgspec.msgpack.decode(head, type=kind, ext_hook=array)
