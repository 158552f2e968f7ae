"""JSON payloads to samples."""

import json
import math
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import tzinfo
from functools import lru_cache, partial
from itertools import islice
from operator import itemgetter
from typing import Any

import msgspec

from plantwatch.config_lines import printable
from plantwatch.errors import suggest
from plantwatch.mqtt.connection import Malformed
from plantwatch.mqtt.values import QualityCodes, number, source_time, status

MAX_BYTES = 4 << 20
MISSING: Any = object()
_NONE: Set[int] = frozenset()

_decode = msgspec.json.Decoder().decode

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
    """What is wanted of the records with one tag."""

    names: tuple[str, ...]
    get: Callable[[Any], Any]  # a record's values under these names
    pack: Callable[..., bytes]
    places: list[int]  # among the reader's signals


class Reader:
    """Reads the messages of one topic."""

    __slots__ = "_problems", "_quality", "_shape", "_tagged", "_unseen", "_untagged", "indexes"

    def __init__(
        self, shape: Shape, signals: Sequence[tuple[int, str | None, str | None]], problems: dict[int, str]
    ) -> None:
        """`signals` holds the index, tag and field of each. `problems` names the fields that no message has had yet."""
        self._problems = problems
        self._unseen: Set[int] | None = None  # made at the first message
        self._shape = shape
        self.indexes = array("i", [index for index, _, _ in signals])
        self._untagged, self._tagged, self._quality = _layout(shape, tuple(each[1:] for each in signals))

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
        elif not (found := self._read_record({self._shape.value: document}, 0, 0, add)) or (
            type(document) is str and math.isnan(number(document))
        ):
            raise Malformed(f"{document!r:.60} is not {'a number' if found else 'a JSON object'}")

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
        indexes = array("i", map(self.indexes.__getitem__, fields.places)) if self._tagged else self.indexes
        try:
            values = fields.pack(*fields.get(record))
        except (KeyError, struct.error):
            return self._dig(record, zip(indexes, fields.names, strict=True), (time, worst), add)
        add(indexes, values, time, worst)
        return True

    def _dig(self, record: dict[str, Any], wanted: Iterable[tuple[int, str]], outer: _Stamp, add: AddRow) -> bool:
        """Some value is nested, left out or no plain number."""
        rows: dict[_Stamp, tuple[list[int], list[float]]] = {}
        for index, name in wanted:
            stamp, value = outer, record.get(name, MISSING)
            if value is MISSING or isinstance(value, dict):
                for value in descend(record, name):  # an inner object may have a time and a quality of its own
                    stamp = self._stamp(value, *stamp)
                if isinstance(value, dict):
                    value = value.get(self._shape.value)
            if value is not MISSING:
                indexes, values = rows.setdefault(stamp, ([], []))
                indexes.append(index)
                values.append(number(value))
            elif self._unseen and index in self._unseen and index not in self._problems:
                self._problems[index] = _no_field(name, record)
        for stamp, (indexes, values) in sorted(rows.items()):
            add(array("i", indexes), array("d", values).tobytes(), *stamp)
        return bool(rows)

    def _complain(self, record: dict[str, Any]) -> None:
        """A message may well lack our tags, but not all of our fields."""
        if self._untagged:
            raise Unmatched(_no_field(self._untagged.names[0], record))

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


def parse(payload: bytes | bytearray) -> Any:
    """JSON, with the NaN and Infinity that many publishers write; or a short text, such as `+12.5` or `Bad`."""
    try:
        return _decode(payload)
    except (ValueError, RecursionError):
        pass
    try:
        text = payload.decode("utf-8-sig").strip("\0 \t\r\n")
        return json.loads(text)
    except RecursionError:
        raise Malformed("the payload is nested too deeply") from None
    except UnicodeDecodeError:
        raise Malformed("the payload is not UTF-8 text") from None
    except ValueError as error:
        if len(text) < 100 and not text.startswith(("{", "[")):
            return text
        raise Malformed(f"the payload is not JSON: {error}") from None


def descend(value: Any, path: str) -> Iterator[Any]:
    """Each value along a path such as `motor.phases.0`; the last is MISSING if the path leads nowhere."""
    while path:
        key = path
        if isinstance(value, list):
            key = path.partition(".")[0]
            value = value[int(key)] if key.isdecimal() and len(key) < 9 and int(key) < len(value) else MISSING
        elif isinstance(value, Mapping):
            while key not in value and "." in key:
                key = key.rpartition(".")[0]
            value = value.get(key, MISSING)
        else:
            value = MISSING
        yield value
        path = path[len(key) + 1 :]


def find(record: Any, path: str) -> Any:
    if isinstance(record, dict) and "." not in path:
        return record.get(path, MISSING)
    *_, value = MISSING, *descend(record, path)
    return value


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
) -> tuple[_Fields | None, dict[str, _Fields], str]:
    """What readers of like topics share: the fields of any record, those of each tag, and the quality field."""
    names = [field or shape.value for _, field in signals]
    by_tag: dict[str | None, list[int]] = {}
    for place, (tag, _) in enumerate(signals):
        by_tag.setdefault(tag, []).append(place)
    common = by_tag.pop(None, [])

    def fields(places: list[int]) -> _Fields:
        return _Fields(*_access(*(names[place] for place in places)), places)

    tagged = {str(tag): fields(common + places) for tag, places in by_tag.items()}
    quality = "" if shape.quality in names else shape.quality  # steam has a quality too
    return fields(common) if common else None, tagged, quality


@lru_cache(maxsize=1024)
def _access(*names: str) -> tuple[tuple[str, ...], Callable[[Any], Any], Callable[..., bytes]]:
    """Shared, since one topic may carry a plant's every tag."""
    get = itemgetter(*names) if len(names) > 1 else lambda record: (record[names[0]],)
    return names, get, struct.Struct(f"{len(names)}d").pack
