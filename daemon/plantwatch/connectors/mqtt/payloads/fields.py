"""The samples in one record."""

import math
import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from plantwatch.config.bindings import Binding
from plantwatch.connectors.mqtt.payloads.decoding import Decoder, HexSeen, changes_numbers
from plantwatch.connectors.mqtt.payloads.layouts import Fields, Layout, Shape
from plantwatch.connectors.mqtt.payloads.qualities import Finding
from plantwatch.connectors.mqtt.payloads.stamps import Own, Stamp, own_stamps, stamp_of
from plantwatch.connectors.source import Inbox
from plantwatch.values.config_lines import printable
from plantwatch.values.errors import suggest
from plantwatch.values.quality import Status

MAX_DEPTH = 4  # of values that are themselves objects with a value
AddRow = Callable[["array[int]", bytes, int, int], None]  # indexes, doubles, time (0 for none), status
_NOTHING: Mapping[int, Own] = {}
_NO_VALUE = Finding(Status.BAD, "the payload names it, but gives no value")


class RecordReader:
    """Reads the signals that have one tag, or none. A place is a position in `indexes`."""

    __slots__ = "_as_sent", "_decoders", "_inbox", "_shape", "_signals", "_units", "_watched", "fields", "indexes"

    def __init__(self, shape: Shape, fields: Fields, signals: Sequence[tuple[int, Binding]], inbox: Inbox) -> None:
        self._shape = shape
        self.fields = fields
        self._signals = signals
        self._inbox = inbox
        self.indexes = array("i", [index for index, _ in signals])
        self._as_sent = not any(changes_numbers(binding.signal) for _, binding in signals)
        self._decoders: dict[int, Decoder] = {}
        self._units: dict[int, Any] = {}
        self._watched = set(self.indexes)  # those that have had no good sample yet, or none since a problem

    def read(self, record: dict[str, Any], outer: Stamp, add: AddRow, *, named: bool = False) -> bool:
        """False if it gives no sample. A record that is `named` by its tag should have a value. Raises Malformed."""
        return self._read(record, self.fields, outer, _NOTHING, add, int(named))

    @property
    def all_good(self) -> bool:
        """Whether each signal's last sample was good, and is the number that was sent."""
        return self._as_sent and not self._watched

    def fail(self, stamp: Stamp, add: AddRow) -> None:
        """For a payload that reports a fault in place of its records."""
        for place in range(len(self.indexes)):
            self._add_one(place, math.nan, stamp, None, add)

    def blame(self, problem: str) -> None:
        self._watched.update(self.indexes)
        self._inbox.problems.update(dict.fromkeys(self.indexes, problem))

    def _read(
        self, holder: dict[str, Any], fields: Fields, outer: Stamp, own: Mapping[int, Own], add: AddRow, depth: int
    ) -> bool:
        layout = fields.layout(holder)
        stamp = stamp_of(holder, layout, self._shape, outer)
        says_more = bool(layout.beside)
        for key, _ in layout.qualities:
            says_more |= type(holder.get(key)) is dict
        if says_more:
            own = own_stamps(holder, layout, self._shape, fields.paths, own)
        if layout.unit:
            self._announce(holder[layout.unit[0]], layout.unit[1])
        found = bool(layout.keys)
        if found and (own or not self._add_plain(holder, layout, stamp, add)):
            for key, place in zip(layout.keys, layout.places, strict=True):
                value = holder[key]
                if type(value) is dict and depth < MAX_DEPTH:
                    self._read(value, fields.value_in(key, place), stamp, own, add, depth + 1)
                else:
                    self._add_one(place, value, stamp, own.get(place), add)
        for key, inner in layout.inner:
            found |= self._read(inner.as_object(holder[key]), inner, stamp, own, add, depth)
        if layout.missing and (own or depth or stamp[2].status or self._watched):
            found |= self._on_missing(holder, fields, layout, stamp, own, add, expected=depth > 0)
        return found

    def _add_plain(self, holder: dict[str, Any], layout: Layout, stamp: Stamp, add: AddRow) -> bool:
        """Add the fields at once if nothing is said against them, and none needs a reading of its own."""
        time, _, finding = stamp
        if finding.status:
            return False
        sent = layout.get(holder)
        try:
            values = layout.pack(*sent) if self._as_sent and type(sent[0]) is not dict else self._decode(sent, layout)
        except struct.error:
            values = self._decode(sent, layout)
        if not values:
            return False
        indexes = self.indexes
        if len(layout.places) < len(indexes):
            indexes = array("i", map(indexes.__getitem__, layout.places))
        if self._watched:
            self._clear(indexes)
        add(indexes, values, time, finding.status)
        return True

    def _decode(self, sent: Sequence[Any], layout: Layout) -> bytes | None:
        if dict in map(type, sent):
            return None
        try:
            pairs = zip(layout.places, sent, strict=True)
            return layout.pack(*[self._decoder(place).read(each) for place, each in pairs])
        except HexSeen:
            return None

    def _add_one(self, place: int, value: Any, stamp: Stamp, own: Own | None, add: AddRow) -> None:
        time, _, finding = stamp
        if own:
            time = own.time or time
            finding = max(finding, own.finding)
        if type(value) is not float or not self._as_sent:
            try:
                value = self._decoder(place).read(value)
            except HexSeen as error:
                value = math.nan
                finding = max(finding, Finding(Status.BAD, str(error), unclear=True))
        index = self.indexes[place : place + 1]
        if finding.status:
            self._note(place, finding)
        elif self._watched:
            self._clear(index)
        add(index, struct.pack("d", value), time, finding.status)

    def _on_missing(
        self,
        holder: dict[str, Any],
        fields: Fields,
        layout: Layout,
        stamp: Stamp,
        own: Mapping[int, Own],
        add: AddRow,
        *,
        expected: bool,
    ) -> bool:
        """A field that is left out has not changed, unless the payload reports a fault. True if it does."""
        failed = False
        for place in layout.missing:
            path, index = fields.paths[place], self.indexes[place]
            finding = max(stamp[2], own.get(place, Own()).finding)
            if finding.status < Status.BAD and expected and not path:
                finding = _NO_VALUE
            if finding.status == Status.BAD:
                self._add_one(place, math.nan, (stamp[0], stamp[1], finding), own.get(place), add)
                failed = True
            elif index in self._watched and index not in self._inbox.problems:
                self._inbox.problems[index] = no_field(path or self._shape.value or "value", holder)
        return failed

    def _decoder(self, place: int) -> Decoder:
        if place not in self._decoders:
            self._decoders[place] = Decoder(self._signals[place][1].signal)
        return self._decoders[place]

    def _announce(self, unit: Any, places: list[int]) -> None:
        for place in places:
            index, binding = self._signals[place]
            if unit != self._units.get(place) and not changes_numbers(binding.signal):  # else it is the raw value's
                self._units[place] = unit
                self._inbox.announce_unit(index, binding, unit[:100] if type(unit) is str else None)

    def _note(self, place: int, finding: Finding) -> None:
        index, binding = self._signals[place]
        self._watched.add(index)
        self._inbox.problems[index] = finding.why
        if finding.unclear:
            self._inbox.count("unclear", f"{binding.asset}.{binding.name}: {finding.why}")

    def _clear(self, indexes: "array[int]") -> None:
        for index in self._watched.intersection(indexes):
            self._inbox.problems.pop(index, None)
            self._watched.remove(index)
        self._watched = self._watched or set()  # an emptied set keeps its memory


def no_field(name: str, record: dict[str, Any]) -> str:
    return printable(f'there is no field "{name}"; {suggest(name, islice(record, 1000))}'[:500])
