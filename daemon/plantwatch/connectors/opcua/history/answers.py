"""Make a HistoryRead call, and read its answer as columns (OPC 10000-6, 5.2.2.17).

asyncua would make five objects of every value, which takes longer than all else that is done with it.
"""

import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import Primitives, nodeid_from_binary, struct_from_binary
from numpy.typing import NDArray

from plantwatch.connectors.opcua.readings import Columns
from plantwatch.connectors.opcua.session import Session
from plantwatch.engine.arrays import Indexes
from plantwatch.values.errors import UserError
from plantwatch.values.times import NEVER

# A DataValue begins with a mask of the parts that follow. These come after the value, in this order: bit, and bytes.
_VALUE = 0x01
_STATUS = 0x02
_SOURCE_TIME = 0x04
_SERVER_TIME = 0x08
_PARTS = {_STATUS: 4, _SOURCE_TIME: 8, 0x10: 2, _SERVER_TIME: 8, 0x20: 2}
_NUMBERS = dict(enumerate(["u1", "i1", "u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"], 1))  # by type
_BOOLEAN = 1
_MICROSECONDS_TO_1970 = 11_644_473_600_000_000  # from 1601
_HISTORY_DATA = ua.NodeId(ua.Int32(ObjectIds.HistoryData_Encoding_DefaultBinary))


class NodeAnswer(NamedTuple):
    status: ua.StatusCode
    point: bytes | None  # a continuation point
    rows: Indexes  # of the answer's values


class Answer:
    """The values of all nodes, one after another. `answer[row]` is the whole DataValue."""

    def __init__(self, message: bytes) -> None:
        self._message = message
        self._edges: list[int] = []  # where each value begins and ends
        data = Buffer(message)
        nodeid_from_binary(data)
        struct_from_binary(ua.ResponseHeader, data).ServiceResult.check()
        self.nodes = [self._node(data) for _ in range(Primitives.Int32.unpack(data))]
        self._starts, ends = np.array(self._edges, np.intp).reshape(-1, 2).T
        self.columns = _columns(np.frombuffer(message, np.uint8), self._starts, ends)

    def __getitem__(self, row: int) -> Any:
        return struct_from_binary(ua.DataValue, Buffer(self._message, self._starts.item(row)))

    def _node(self, data: Buffer) -> NodeAnswer:
        status = ua.StatusCode(Primitives.UInt32.unpack(data))
        point = Primitives.Bytes.unpack(data)
        encoding = nodeid_from_binary(data)
        first = len(self._edges) // 2
        if Primitives.Byte.unpack(data):  # it has a body
            size = Primitives.Int32.unpack(data)
            if size >= 4 and encoding == _HISTORY_DATA:
                start = len(self._message) - len(data)
                self._find_values(start, start + size)
            elif size > 0:
                raise UserError("the server's history is not in the form that was asked for")
            data.skip(max(size, 0))
        return NodeAnswer(status, point or None, np.arange(first, len(self._edges) // 2))

    def _find_values(self, start: int, end: int) -> None:
        message = self._message
        edges = self._edges
        sizes = _sizes()
        (count,) = struct.unpack_from("<i", message, start)
        start += 4
        for _ in range(count):
            size = sizes[message[start]][message[start + 1]] or self._size_of_other(start)
            edges += start, start + size
            start += size
        if start > end:
            raise ValueError("the values overrun their node")

    def _size_of_other(self, start: int) -> int:
        rest = Buffer(self._message, start)
        struct_from_binary(ua.DataValue, rest)
        return len(self._message) - len(rest) - start


async def ask(session: Session, parameters: ua.HistoryReadParameters) -> Answer:
    data = await session.services._send_request(ua.HistoryReadRequest(Parameters=parameters))
    try:
        answer = Answer(bytes(data))
    except (IndexError, ValueError, struct.error):
        raise UserError("the server's answer with history is damaged") from None
    if len(answer.nodes) != len(parameters.NodesToRead) and not parameters.ReleaseContinuationPoints:
        raise UserError(f"the server gave {len(answer.nodes)} answers to {len(parameters.NodesToRead)} questions")
    return answer


def _size_from(part: int, mask: int) -> int:
    """The bytes from where this part is, or would be, to the end of the DataValue."""
    order = list(_PARTS)
    return sum(_PARTS[each] for each in order[order.index(part) :] if mask & each)


@cache
def _sizes() -> list[list[int]]:
    """A DataValue's bytes, by its first two: the mask and the value's type. 0 unless the value is one number."""
    widths = [np.dtype(_NUMBERS[kind]).itemsize if kind in _NUMBERS else 0 for kind in range(256)]
    sizes = []
    for mask in range(64):
        rest = 1 + _size_from(_STATUS, mask)
        sizes.append([width and rest + 1 + width for width in widths] if mask & _VALUE else [rest] * 256)
    return sizes


def _columns(message: NDArray[np.uint8], starts: Indexes, ends: Indexes) -> Columns:
    def read(places: Indexes, dtype: str) -> NDArray[Any]:
        parts: NDArray[np.uint8] = message[places[:, None] + np.arange(np.dtype(dtype).itemsize)]  # [values, bytes]
        return parts.view(dtype)[:, 0]

    masks = message[starts]
    kinds = np.where(masks & _VALUE, message[starts + 1], 0)
    values = np.full(len(starts), np.nan)
    for kind in _NUMBERS.keys() & np.unique(kinds).tolist():
        numbers = read(starts[kinds == kind] + 2, _NUMBERS[kind])
        values[kinds == kind] = numbers != 0 if kind == _BOOLEAN else numbers

    codes, times = np.zeros(len(starts), np.uint32), np.zeros(len(starts), np.int64)
    for mask in np.unique(masks).tolist():
        rows = np.flatnonzero(masks == mask)
        if mask & _STATUS:
            codes[rows] = read(ends[rows] - _size_from(_STATUS, mask), "<u4")
        for part in _SERVER_TIME, _SOURCE_TIME:  # the source's counts, if there is one
            if mask & part:
                micro = read(ends[rows] - _size_from(part, mask), "<i8") // 10 - _MICROSECONDS_TO_1970
                times[rows] = np.where(micro > 0, micro.clip(0, NEVER // 1000) * 1000, times[rows])
    return Columns(values, codes, times)
