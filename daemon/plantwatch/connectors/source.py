"""What the service asks of a source, and the inbox that a source fills."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from plantwatch.config.bindings import Binding
from plantwatch.connectors import SOURCES
from plantwatch.connectors.announced import unit_conflict
from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.timing import AssetTiming, TimeBase
from plantwatch.engine.arrays import Flags, Indexes
from plantwatch.engine.log import FIRST, LabResult, Samples, join, take
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.settings import Settings, lookup
from plantwatch.values.times import MILLISECOND, Duration

MAX_WAITING = 2_000_000  # samples in one inbox; the service empties it several times a second


class Source(Protocol):
    async def run(self) -> None:
        """Fill the inbox until cancelled, reconnecting as needed. If it raises, the service starts it again."""


class Historian(Protocol):
    async def read(self, indexes: Indexes, start: int, end: int) -> Samples | None:
        """All that is stored of these signals from `start` to `end`, and each one's last sample before, in any order.

        Times are the source's own, and arrivals are not looked at. A signal without history has no samples. None means
        that it cannot be read just now, and is asked for again later. One call runs at a time, and may be cancelled.
        """


class SourceSettings(Settings, frozen=True, kw_only=True):
    on_change: ClassVar[bool] = False  # quiet is not dead: values hold for as long as the link is up
    lab: ClassVar[bool] = False  # gives lab results, not samples

    kind: str
    lateness: Duration | None = None
    time: TimeBase = "source"
    clock_offset: Duration = Duration(0)  # added to the source's times
    assets: dict[str, AssetTiming] = {}  # those for which these three differ

    @classmethod
    def variant(cls, table: Mapping[str, Any]) -> type[Self]:
        chosen: type[Self] = lookup(SOURCES, "kind", table.get("kind"))
        if str(table.get("lateness")).startswith("-"):
            raise UserError("lateness cannot be negative")
        return chosen

    def default_lateness(self) -> int:
        return 500 * MILLISECOND

    def timing(self, asset: str, signal: str) -> tuple[TimeBase, int]:
        """The `time` and `clock_offset` that hold for one signal."""
        time, offset = self.time, self.clock_offset
        if own := self.assets.get(asset):
            for table in filter(None, [own, own.signals.get(signal)]):
                time = table.time or time
                offset = offset if table.clock_offset is None else table.clock_offset
        return time, offset

    def check_signal(self, signal: Signal) -> None:
        """Raise UserError unless the signal has the keys that this kind of source needs."""

    def create(self, bindings: Sequence[Binding], inbox: "Inbox", context: Context) -> Source:
        """Do no network I/O here: `check` calls it too. Raise UserError for a missing secret or certificate."""
        raise NotImplementedError


class Inbox(Link):
    """Where a source puts what it hears, from the event loop only. Signals are `link_down` until `set_up`.

    A time is the source's own, in nanoseconds, or 0 for none, or minus the least age of a sample that has none and has
    waited. The inbox applies `time` and `clock_offset`.
    A status is a `Status`, plus `FIRST` for the first value of a session. NaN and infinity are bad anyway.
    """

    def __init__(self, name: str, settings: SourceSettings, size: int, context: Context) -> None:
        super().__init__(f"source {name}")
        self.settings, self.size, self._now = settings, size, context.clock.now
        self.granted_lateness: int | None = None  # set where the server grants slower intervals than were asked for
        self.measured_offset: int | None = None  # our clock minus the server's, where the protocol tells
        self.advice: dict[int, str] = {}  # by index, while a signal's samples miss their ticks: why, and what to set
        self.problems: dict[int, str] = {}  # by index: what is wrong with one signal, such as an unknown node
        self.labs: list[LabResult] = []  # append only what is safely stored
        self.flush: Callable[[], None] = lambda: None  # set by a source that holds samples back, to make it add them
        self.historian: Historian | None = None  # set by a source for as long as it may have history
        self._unit_conflicts: dict[int, str] = {}  # by index
        self._units_checked = 0  # of the batches
        self._timed = np.array([settings.time == "source"])  # these two: one for all signals, or [signals]
        self._offsets = np.array([settings.clock_offset], np.int64)
        self._batches: list[Samples] = []
        self._history: list[Samples] = []
        self._waiting = self._drained = 0
        self._lost = np.zeros(size, bool)
        self._start_rows()
        self.mark(range(size), Status.LINK_DOWN)

    def apply_own_timing(self, bindings: Sequence[Binding]) -> None:
        """Heed the settings of single assets and signals."""
        if self.settings.assets:
            bases, offsets = zip(*(self.settings.timing(each.asset, each.name) for each in bindings), strict=True)
            self._timed = np.array(bases) == "source"
            self._offsets = np.array(offsets, np.int64)

    def add_row(self, arrival: int, indexes: "array[int]", values: bytes, time: int, status: int) -> None:
        """Samples with one time and status, such as a message's fields. `values` are packed doubles."""
        if len(self._values) + self._waiting < MAX_WAITING:
            self._values.frombytes(values)
            self._indexes += indexes
            self._rows += (len(indexes), time, arrival, status)
        else:
            self._drop(indexes)

    def add(self, indexes: Any, values: Any, times: Any = 0, statuses: Any = 0, arrivals: Any = None) -> None:
        """Samples as columns: lists or arrays of one length, or single values. Oldest first."""
        batch = Samples.of(indexes, times, self._now() if arrivals is None else arrivals, values, statuses)
        if self._waiting < MAX_WAITING:
            self._append(batch)
        else:
            self._drop(batch.channel)

    def add_history(self, indexes: Any, values: Any, times: Any, statuses: Any) -> None:
        """Samples that the source marks as of the past. They only fill rows that windows lack."""
        samples = Samples.of(indexes, times, self._now(), values, statuses)
        if sum(len(each.channel) for each in self._history) < MAX_WAITING:
            self._history.append(self._as_history(samples))
        else:
            self.count("dropped", "stored samples arrive faster than they can be used", len(samples.channel))

    def drain_history(self) -> list[Samples]:
        history, self._history = self._history, []
        return history

    def with_history(self) -> Flags:
        """`[signals]`: those that the historian may be asked about."""
        return np.broadcast_to(self._timed & (self.historian is not None), self.size)

    async def read_history(self, indexes: Indexes, start: int, end: int) -> Samples | None:
        """As `Historian.read`, on our clock."""
        indexes = indexes[self.with_history()[indexes]]
        if self.historian is None or not len(indexes):
            return Samples.of(indexes, 0, 0, np.nan, Status.BAD)
        offsets = np.broadcast_to(self._offsets, self.size)[indexes]
        samples = await self.historian.read(indexes, start - int(offsets.max()), end - int(offsets.min()))
        if samples is None:
            return None
        samples = self._as_history(samples._replace(arrival=np.zeros_like(samples.time)))
        return take(samples, samples.time <= end)

    def mark(self, indexes: Any, event: Status, arrival: Any = None) -> None:
        """LINK_DOWN or LINK_UP for some signals, as when one publisher is declared dead."""
        self._append(Samples.of(indexes, 0, self._now() if arrival is None else arrival, np.nan, event))

    def announce_unit(self, index: int, binding: Binding, unit: str | None) -> None:
        """The unit that the source itself gives a signal, before the values in it. None takes that back.

        While it contradicts the config, the signal's samples are bad and `problems` says why.
        """
        conflict = unit_conflict(binding, unit)
        if conflict == self._unit_conflicts.get(index):
            return
        self._refuse_wrong_units()  # what came before is judged by the unit that it came in
        if conflict:
            self._unit_conflicts[index] = self.problems[index] = conflict
            self.count("wrong_unit", conflict)
            self.add(index, np.nan, 0, Status.BAD | FIRST)  # the value that it holds may be in that unit too
        else:
            del self._unit_conflicts[index]
            self.problems.pop(index, None)

    def set_up(self) -> None:
        """The link is proven. On-change signals stay `link_down` until their first value of the session."""
        if not self.up and not self.settings.on_change:
            self.mark(range(self.size), Status.LINK_UP)
        super().set_up()

    def set_down(self, detail: str) -> None:
        self.flush()
        self.mark(range(self.size), Status.LINK_DOWN)
        super().set_down(detail)

    def drain(self) -> Samples | None:
        """What has come since the last call, with the source's indexes for channels."""
        self.flush()
        self._refuse_wrong_units()
        last, self._drained = self._drained, self._now()
        if self._waiting >= MAX_WAITING:  # a lost sample must not leave the one before it standing as good
            self._append(Samples.of(np.flatnonzero(self._lost), 0, self._now(), np.nan, Status.BAD | FIRST))
            self._lost[:] = False
        if not self._batches:
            return None
        batch = join(self._batches)
        self._batches = []
        self._waiting = 0
        self._units_checked = 0
        own = batch.channel if len(self._timed) > 1 else 0
        timed = (batch.time > 0) & self._timed[own]
        untimed = batch.arrival + np.minimum(batch.time, 0)
        # What a source had read but not handled by the last call reaches the engine only now, and its log must say so.
        arrival = np.maximum(batch.arrival, min(last + 1, self._drained))
        return batch._replace(time=np.where(timed, batch.time + self._offsets[own], untimed), arrival=arrival)

    def _as_history(self, samples: Samples) -> Samples:
        own = samples.channel if len(self._timed) > 1 else 0
        usable = self._timed[own] & (samples.time > 0) & ~np.isin(samples.channel, list(self._unit_conflicts))
        return take(samples._replace(time=samples.time + self._offsets[own]), usable)

    def _refuse_wrong_units(self) -> None:
        self._end_rows()
        if self._unit_conflicts:
            self.problems.update(self._unit_conflicts)  # a source clears its problems with each session
            for number, batch in enumerate(self._batches[self._units_checked :], self._units_checked):
                wrong = np.isin(batch.channel, list(self._unit_conflicts))
                self._batches[number] = batch._replace(value=np.where(wrong, np.nan, batch.value))
        self._units_checked = len(self._batches)

    def _drop(self, indexes: Any) -> None:
        self._lost[indexes] = True
        self.count("dropped", "samples arrive faster than they can be used", len(indexes))

    def _append(self, batch: Samples) -> None:
        self._end_rows()
        self._batches.append(batch)
        self._waiting += len(batch.channel)

    def _start_rows(self) -> None:
        self._indexes, self._values = array("i"), array("d")
        self._rows: list[int] = []  # count, time, arrival and status of each

    def _end_rows(self) -> None:
        if self._rows:
            count, *rest = np.fromiter(self._rows, np.int64, len(self._rows)).reshape(-1, 4).T
            time, arrival, status = (np.repeat(column, count) for column in rest)
            self._batches.append(Samples.of(self._indexes, time, arrival, self._values, status))
            self._waiting += len(self._values)
            self._start_rows()
