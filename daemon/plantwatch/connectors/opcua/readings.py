"""Turn the DataValues of nodes into the samples of signals."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from asyncua import ua
from numpy.typing import NDArray

from plantwatch.connectors.opcua.parts import number_at, unwrap
from plantwatch.connectors.opcua.structures import NewEncoding, Structures, Unreadable
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.log import take
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER

_NUMBERS = frozenset({float, int, bool})


class Readings(NamedTuple):
    """A row for each signal of each value."""

    signals: Indexes
    values: NDArray[np.float64]
    statuses: NDArray[np.uint8]
    times: NDArray[np.int64]  # 0 for none
    codes: NDArray[np.uint32]  # the whole status codes


class Columns(NamedTuple):
    """A row for each DataValue."""

    values: NDArray[np.float64]  # NaN unless it is one number
    codes: NDArray[np.uint32]
    times: NDArray[np.int64]  # 0 for none


class Decoder:
    def __init__(self, wanted: Wanted, structures: Structures) -> None:
        self._wanted, self._structures = wanted, structures

    async def decode(self, items: Indexes, data: Sequence[Any], ids: Sequence[ua.NodeId | None]) -> Readings:
        """`ids` are those of all items. It waits only to look up a structure that is new to the session."""
        return await self.decode_columns(items, _columns(data), data.__getitem__, ids)

    async def decode_columns(
        self, items: Indexes, columns: Columns, whole: Callable[[int], Any], ids: Sequence[ua.NodeId | None]
    ) -> Readings:
        """`whole` gives the DataValue of a row."""
        wanted = self._wanted
        rows, signals = wanted.fan_out(items)
        values, codes, times = take(columns, rows)
        severities = np.minimum(codes >> 30, Status.BAD.value)  # the top two bits count as Status does; 3 is bad too

        is_plain = ~(np.isnan(values) | wanted.has_path[signals])
        for signal in wanted.unreadable.keys() & signals[is_plain].tolist() if wanted.unreadable else ():
            wanted.set_unreadable(signal, None)
        unwrapped: dict[int, Any] = {}  # by row, since many signals may read one structure
        for place in np.flatnonzero(~is_plain & (severities < Status.BAD.value)).tolist():
            row, signal = rows.item(place), signals.item(place)
            while True:
                try:
                    if row not in unwrapped:
                        unwrapped[row] = unwrap(whole(row).Value, self._structures)
                    values[place] = number_at(unwrapped[row], wanted.paths.get(signal, ()), self._structures)
                    wanted.set_unreadable(signal, None)
                except NewEncoding as new:
                    await self._structures.learn(new.encoding, ids[items.item(row)] or ua.NodeId())
                    continue
                except Unreadable as cause:
                    values[place] = math.nan
                    wanted.set_unreadable(signal, str(cause))
                break

        statuses = np.where(np.isfinite(values), severities, Status.BAD.value).astype(np.uint8)
        return Readings(signals, values, statuses, times, codes)


def _columns(data: Sequence[Any]) -> Columns:
    """With asyncua's parsing, this is all the Python that runs for a plain number."""
    values = np.array([value if type(value := each.Value.Value) in _NUMBERS else math.nan for each in data], np.float64)
    codes = np.array([each.StatusCode.value for each in data], np.uint32)
    seconds = np.array([moment.timestamp() if (moment := each.SourceTimestamp) else 0.0 for each in data])
    for index in np.flatnonzero(seconds <= 0).tolist():  # absent, or the year 1601, which means the same
        seconds[index] = moment.timestamp() if (moment := data[index].ServerTimestamp) else 0.0
    times = np.rint(np.clip(seconds, 0, NEVER / 1e9) * 1e6).astype(np.int64) * 1000
    return Columns(values, codes, times)
