"""Give each record of a topic's messages to the signals that read it."""

import math
from array import array
from collections.abc import Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from plantwatch.config.bindings import Binding
from plantwatch.connectors.mqtt.documents import find
from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.payloads.decoding import proves_hex
from plantwatch.connectors.mqtt.payloads.fields import AddRow, RecordReader, no_field
from plantwatch.connectors.mqtt.payloads.layouts import Layout, Shape, fields_of
from plantwatch.connectors.mqtt.payloads.records import (
    MAX_DEPTH,
    Allowance,
    Found,
    device_of,
    is_records,
    named_list,
    usual_lists,
)
from plantwatch.connectors.mqtt.payloads.shortcut import Shortcut, find_shortcut
from plantwatch.connectors.mqtt.payloads.stamps import NO_STAMP, Stamp, stamp_of
from plantwatch.connectors.source import Inbox
from plantwatch.engine.settings import for_asset
from plantwatch.values.numbers import number
from plantwatch.values.quality import Status

Signals = Sequence[tuple[int, Binding]]  # with each one's index in the inbox
Origin = tuple[str, str]  # of a record: its topic, and its device or ""


class Unmatched(Malformed):
    """Readable, but with none of the fields that we want: a misspelt name, or news of other fields."""

    kind = "unmatched"


class Reader:
    """Reads the messages of one topic filter, for the signals that share a shape."""

    __slots__ = "_origins", "_outline", "_shape", "_tagged", "_untagged", "indexes"

    def __init__(self, shape: Shape, signals: Signals, inbox: Inbox, others: Signals = ()) -> None:
        """`others` read the same topic with another shape."""
        self._shape = shape
        self.indexes = array("i", [index for index, _ in signals])
        own, foreign = _by_tag(signals), _by_tag(others)
        common = _paths(own.get(None, [])) + _paths(foreign.get(None, []))
        readers = {}
        for tag, group in own.items():
            also_read = _paths(foreign.get(tag, [])) + (common if tag else [])
            fields = fields_of(shape, tuple(enumerate(_paths(group))), frozenset(also_read))
            readers[tag] = RecordReader(shape, fields, group, inbox)
        self._untagged = readers.pop(None, None)
        self._tagged = readers
        self._origins: dict[str, Origin] = {}  # by tag: where it was last heard
        self._outline = fields_of(shape, (), frozenset(common))

    def read(self, document: Any, topic: str, add: AddRow) -> None:
        """Add the samples, oldest first. Raises Malformed for whatever is unreadable, after adding the rest."""
        shape = self._shape
        if not shape.timed:
            add = partial(_add_untimed, add)
        if type(document) is dict:
            if self._tagged or shape.records or not (self._untagged and self._untagged.read(document, NO_STAMP, add)):
                self._read_object(document, topic, add)
        elif shape.records:
            self._read_lists([named_list(document, self._outline, shape)], (topic, ""), add, given=True)
        elif type(document) is list:
            self._read_lists([(document, NO_STAMP)], (topic, ""), add, given=True)
        elif not (self._untagged and self._untagged.read({shape.value or "value": document}, NO_STAMP, add)):
            raise Malformed(f"{document!r:.60} is not a JSON object")
        elif type(document) is str and math.isnan(number(document)) and not proves_hex(document):
            raise Malformed(f"{document!r:.60} is not a number")

    def shortcut(self, payload: bytes | bytearray, document: Any) -> Shortcut | None:
        """For messages like this one, which has just been read."""
        reader = self._untagged
        if self._tagged or self._shape.records or type(document) is not dict or not (reader and reader.all_good):
            return None
        return find_shortcut(reader.fields, self._shape, payload, document)

    def blame(self, problem: str) -> None:
        """Say why a message could not be read, for each signal until its next good sample."""
        for reader in filter(None, [self._untagged, *self._tagged.values()]):
            reader.blame(problem)

    def _read_object(self, document: dict[str, Any], topic: str, add: AddRow) -> None:
        """It may be a record with a tag, an envelope of records, or both."""
        shape = self._shape
        layout = self._outline.layout(document)
        found = False
        origin = topic, device_of(document, layout)
        if shape.records:
            return self._read_lists([named_list(document, self._outline, shape)], origin, add, given=True)
        if self._tagged:
            found = self._read_untagged(document, layout, NO_STAMP, add, given=True)
            if self._read_tagged(document, layout, NO_STAMP, origin, add) and layout.tags:
                return None
        if lists := list(usual_lists(document, self._outline, shape, NO_STAMP)):
            return self._read_lists(lists, origin, add, given=False, untagged=not found)
        if self._tagged and not layout.tags:
            found |= self._fail(stamp_of(document, layout, shape, NO_STAMP), origin, add)
        return None if found else self._complain(document)

    def _read_lists(
        self, lists: Iterable[Found], origin: Origin, add: AddRow, *, given: bool, untagged: bool = True
    ) -> None:
        """A list is `given` if it is the payload itself or the config names it, and else we have found it."""
        rows: list[Any] = []

        def keep(*row: Any) -> None:
            rows.append(row)

        allowance = Allowance()
        first, problem, failed = None, None, False
        wanted = self._untagged.fields if self._untagged else self._outline
        pending = [(records, stamp, origin, 0) for records, stamp in lists]
        for records, stamp, outer, depth in pending:
            if not records:
                failed |= self._fail(stamp, outer, add)
            for each in records if is_records(records) or not records else [records]:
                record = each if type(each) is dict else wanted.as_object(each)
                first = record if first is None else first
                allowance.spend(len(record) + len(wanted.paths))
                try:
                    layout = self._outline.layout(record)
                    own = (outer[0], device_of(record, layout)) if layout.device else outer
                    if untagged and self._untagged:
                        self._read_untagged(record, layout, stamp, keep, given=given)
                    if self._tagged:
                        self._read_tagged(record, layout, stamp, own, keep)
                    if layout.records and not layout.tags and depth < MAX_DEPTH:  # as in Siemens's time series
                        inner = usual_lists(record, self._outline, self._shape, stamp)
                        pending += [(*found, own, depth + 1) for found in inner]
                except Malformed as error:
                    problem = error
        rows.sort(key=itemgetter(2))
        for row in rows:
            add(*row)
        if problem:
            raise problem
        if first is not None and untagged and not rows and not failed:
            self._complain(first)

    def _read_untagged(
        self, record: dict[str, Any], outline: Layout, stamp: Stamp, add: AddRow, *, given: bool
    ) -> bool:
        """A record with a tag is of one sensor among several, unless it holds the very fields that we want."""
        if not self._untagged:
            return False
        is_named = bool(outline.tags or outline.device)
        if is_named or not given:
            layout = self._untagged.fields.layout(record)
            if not (layout.inner or layout.keys) or (is_named and not given and (layout.keys or layout.value)):
                return False
        return self._untagged.read(record, stamp, add)

    def _read_tagged(self, record: dict[str, Any], layout: Layout, stamp: Stamp, origin: Origin, add: AddRow) -> bool:
        """True if it has a tag that we want. It may have several: an id, a name, each after its device's, and that."""
        device = origin[1]
        names = [device] if device and (layout.device or not layout.tags) else []
        for key in layout.tags:
            tag = record[key] if key in record else find(record, key)
            if type(tag) in (str, int) and (tag := str(tag)) not in names:
                names += (tag, f"{device}/{tag}") if device else (tag,)
        found = False
        for name in names:
            if reader := self._tagged.get(name):
                reader.read(record, stamp, add, named=True)
                self._origins[name], found = origin, True
        return found

    def _fail(self, stamp: Stamp, origin: Origin, add: AddRow) -> bool:
        """A fault in place of the records is a fault of all that this publisher sends. True if there is one."""
        if stamp[2].status < Status.BAD:
            return False
        topic, device = origin
        tags = [tag for tag, heard in self._origins.items() if heard[0] == topic and device in ("", heard[1])]
        for reader in filter(None, [*map(self._tagged.get, tags), self._untagged]):
            reader.fail(stamp, add)
        return True

    def _complain(self, record: dict[str, Any]) -> None:
        """A message may well lack our tags, but not all of our fields."""
        if self._untagged:
            raise Unmatched(no_field(self._untagged.fields.paths[0] or self._shape.value or "value", record))
        layout = self._outline.layout(record)
        if not (layout.tags or layout.device or layout.records):
            raise Malformed(f'a record has no field "{self._shape.tag or "tag"}"; set tag_field or records_field')


def _add_untimed(add: AddRow, indexes: "array[int]", values: bytes, _: int, status: int) -> None:
    add(indexes, values, 0, status)


def _by_tag(signals: Signals) -> dict[Any, list[tuple[int, Binding]]]:
    groups: dict[Any, list[tuple[int, Binding]]] = {}
    for index, binding in signals:
        tag = binding.signal.tag
        groups.setdefault(for_asset(tag, binding.asset) if tag else None, []).append((index, binding))
    return groups


def _paths(signals: Signals) -> list[str]:
    return [for_asset(binding.signal.field or "", binding.asset) for _, binding in signals]
