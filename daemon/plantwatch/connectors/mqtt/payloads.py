"""JSON payloads to samples."""

import math
import struct
from array import array
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from datetime import tzinfo
from functools import lru_cache, partial
from itertools import islice
from operator import itemgetter
from typing import Any

from plantwatch.connectors.mqtt.connection import Malformed
from plantwatch.connectors.mqtt.documents import MISSING, descend, find, parse
from plantwatch.connectors.mqtt.times import source_time
from plantwatch.values.config_lines import printable
from plantwatch.values.errors import suggest
from plantwatch.values.numbers import number
from plantwatch.values.quality import QualityCodes, status

MAX_BYTES = 4 << 20
_NONE: Set[int] = frozenset()

AddRow = Callable[["array[int]", bytes, int, int], None]  # indexes, doubles, time (0 for none), status
_Stamp = tuple[int, int]  # time, status


class Unmatched(Malformed):
    """Readable, but with none of the fields that we want: a misspelt name, or news of other fields."""

    kind = "unmatched"


@dataclass(frozen=True)
class Shape:
    """Where a record keeps what. A name with dots is a path into nested objects and lists, or a key with dots."""

    time: str
    quality: str
    tag: str
    value: str
    records: str | None
    codes: QualityCodes
    zone: tzinfo
    timed: bool  # False: the times only order the records of one message, and need not be readable


@dataclass(frozen=True, slots=True)
class _Fields:
    """What is wanted of one object: a record with a certain tag, or an object within it."""

    get: Callable[[Any], Any]  # the object's values
    pack: Callable[..., bytes]
    places: list[int]  # among the reader's signals
    inner: Sequence[tuple[str, "_Fields"]] = ()  # the same again, by the path to the object that may hold them


class Reader:
    """Reads the messages of one topic."""

    __slots__ = "_names", "_problems", "_quality", "_shape", "_tagged", "_unseen", "_untagged", "indexes"

    def __init__(
        self, shape: Shape, signals: Sequence[tuple[int, str | None, str | None]], problems: dict[int, str]
    ) -> None:
        """`signals` holds the index, tag and field of each. `problems` names the fields that no message has had yet."""
        self._problems = problems
        self._unseen: Set[int] | None = None  # made at the first message
        self._shape = shape
        self.indexes = array("i", [index for index, _, _ in signals])
        self._names, self._untagged, self._tagged, self._quality = _layout(shape, tuple(each[1:] for each in signals))

    def read(self, payload: bytes | bytearray, add: AddRow) -> None:
        """Add the samples, oldest first. Raises Malformed for whatever is unreadable, after adding the rest."""
        if len(payload) > MAX_BYTES:
            raise Malformed(f"the payload is larger than the limit of {MAX_BYTES >> 20} MB")
        if self._unseen is not _NONE:
            self._unseen = self._unseen or set(self.indexes)
            add = partial(self._add_seen, self._unseen, add)
        if not self._shape.timed:
            add = partial(_add_untimed, add)
        document = parse(payload)
        if self._shape.records or type(document) is list:
            self._read_list(document, add)
        elif type(document) is dict:
            if not self._read_record(document, 0, 0, add):
                self._complain(document)
        elif not self._read_record({self._shape.value: document}, 0, 0, add):
            raise Malformed(f"{document!r:.60} is not a JSON object")
        elif type(document) is str and math.isnan(number(document)):
            raise Malformed(f"{document!r:.60} is not a number")

    def _add_seen(
        self, unseen: Set[int], add: AddRow, indexes: "array[int]", values: bytes, time: int, status: int
    ) -> None:
        unseen -= set(indexes)
        self._unseen = unseen or _NONE
        for index in indexes:
            self._problems.pop(index, None)
        add(indexes, values, time, status)

    def _read_list(self, document: Any, add: AddRow) -> None:
        shape, time, worst = self._shape, 0, 0
        if shape.records:
            time, worst = self._stamp(document, time, worst)
            document = find(document, shape.records)
            if not isinstance(document, list):
                raise Malformed(f'there is no list "{shape.records}"')
        listed = all(isinstance(each, dict | list) for each in document[:1])
        records = [_as_object(each, shape.value) for each in (document if listed else [document])]
        rows: list[Any] = []
        keep, problem = lambda *row: rows.append(row), None
        for record in records:
            try:
                self._read_record(record, time, worst, keep)
            except Malformed as error:
                problem = error
        for row in sorted(rows, key=itemgetter(2)):
            add(*row)
        if problem:
            raise problem
        if records and not rows:
            self._complain(records[0])

    def _read_record(self, record: dict[str, Any], time: int, worst: int, add: AddRow) -> bool:
        """False if it holds nothing that we want."""
        fields = self._untagged
        if self._tagged:
            if (tag := find(record, self._shape.tag)) is MISSING and not fields:
                raise Malformed(f'a record has no field "{self._shape.tag}"; set tag_field')
            fields = self._tagged.get(str(tag), fields) if isinstance(tag, str | int) else fields
        if not fields:
            return False
        time, worst = self._stamp(record, time, worst)
        if self._read_plain(record, fields, time, worst, add):
            return True
        found, rest = False, [] if fields.inner else fields.places
        for path, part in fields.inner:
            if not path or record.keys().isdisjoint(map(self._names.__getitem__, part.places)):  # keys with dots win
                holder, stamp = self._descend(record, path, (time, worst))
                if isinstance(holder, dict) and self._read_plain(holder, part, *stamp, add):
                    found = True
                    continue
            rest += part.places
        return self._read_each(record, sorted(rest), (time, worst), add) or found

    def _read_plain(self, holder: dict[str, Any], fields: _Fields, time: int, worst: int, add: AddRow) -> bool:
        """Add the fields if each is there and is a number, and so needs no reading of its own."""
        try:
            values = fields.pack(*fields.get(holder))
        except (KeyError, struct.error):
            return False
        whole = fields is self._untagged and not self._tagged
        add(self.indexes if whole else array("i", map(self.indexes.__getitem__, fields.places)), values, time, worst)
        return True

    def _read_each(self, record: dict[str, Any], places: list[int], outer: _Stamp, add: AddRow) -> bool:
        rows: dict[_Stamp, tuple[list[int], list[float]]] = {}
        for place in places:
            index, name = self.indexes[place], self._names[place]
            stamp, value = outer, record.get(name, MISSING)
            if value is MISSING or isinstance(value, dict):
                value, stamp = self._descend(record, name, outer)
                if isinstance(value, dict):
                    value = value.get(self._shape.value)
            if value is not MISSING:
                indexes, values = rows.setdefault(stamp, ([], []))
                indexes.append(index)
                values.append(value if type(value) is float else number(value))
            elif self._unseen and index in self._unseen and index not in self._problems:
                self._problems[index] = _no_field(name, record)
        for stamp, (indexes, values) in sorted(rows.items()):
            add(array("i", indexes), array("d", values).tobytes(), *stamp)
        return bool(rows)

    def _descend(self, record: Any, path: str, stamp: _Stamp) -> tuple[Any, _Stamp]:
        """An inner object may have a time and a quality of its own."""
        value = record
        for value in descend(record, path):
            stamp = self._stamp(value, *stamp)
        return value, stamp

    def _complain(self, record: dict[str, Any]) -> None:
        """A message may well lack our tags, but not all of our fields."""
        if self._untagged:
            raise Unmatched(_no_field(self._names[self._untagged.places[0]], record))

    def _stamp(self, record: Any, time: int, worst: int) -> _Stamp:
        """The record's own time, else the one given, and the worse of the two statuses."""
        if isinstance(record, dict):
            if self._quality and (quality := find(record, self._quality)) is not MISSING:
                worst = max(worst, status(quality, self._shape.codes))
            if (own := find(record, self._shape.time)) is not MISSING:
                try:
                    time = source_time(own, self._shape.zone) or time
                except Malformed:
                    if self._shape.timed:
                        raise
        return time, worst


def _add_untimed(add: AddRow, indexes: "array[int]", values: bytes, _: int, status: int) -> None:
    add(indexes, values, 0, status)


def _no_field(name: str, record: dict[str, Any]) -> str:
    return printable(f'there is no field "{name}"; {suggest(name, islice(record, 1000))}'[:500])


def _as_object(record: Any, value_field: str) -> dict[str, Any]:
    if isinstance(record, list):
        return {str(position): each for position, each in enumerate(record)}
    return record if isinstance(record, dict) else {value_field: record}


@lru_cache(maxsize=1024)
def _layout(
    shape: Shape, signals: tuple[tuple[str | None, str | None], ...]
) -> tuple[list[str], _Fields | None, dict[str, _Fields], str]:
    """What like readers share: each signal's field, what they want of any record and by tag, and the quality field."""
    names = [field or shape.value for _, field in signals]
    by_tag: dict[str | None, list[int]] = {}
    for place, (tag, _) in enumerate(signals):
        by_tag.setdefault(tag, []).append(place)
    common = by_tag.pop(None, [])

    def fields(places: list[int]) -> _Fields:
        by_path: dict[str, list[int]] = {}
        for place in places:
            by_path.setdefault(names[place].rpartition(".")[0], []).append(place)
        inner = [
            (path, _Fields(*_access(*(names[place].rpartition(".")[2] for place in own)), own))
            for path, own in by_path.items()
        ]
        return _Fields(*_access(*(names[place] for place in places)), places, inner if any(by_path) else ())

    tagged = {str(tag): fields(common + places) for tag, places in by_tag.items()}
    quality = "" if shape.quality in names else shape.quality  # steam has a quality too
    return names, fields(common) if common else None, tagged, quality


@lru_cache(maxsize=1024)
def _access(*names: str) -> tuple[Callable[[Any], Any], Callable[..., bytes]]:
    """Shared, since one topic may carry a plant's every tag."""
    get = itemgetter(*names) if len(names) > 1 else lambda record: (record[names[0]],)
    return get, struct.Struct(f"{len(names)}d").pack
