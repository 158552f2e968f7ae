"""Which key of a JSON object is what. That is worked out once for each set of keys, and not for each message.

An error key that comes only at a fault makes another set, and so is seen.
"""

import re
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import lru_cache
from operator import itemgetter
from typing import Any

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.payloads.gateways import (
    OPC_UA_KEYS,
    QUALITIES,
    TIMES,
    Role,
    keys_for,
    known,
    owner_of,
    roles_of,
)
from plantwatch.connectors.mqtt.payloads.qualities import Codes, Judge, judge_of

SHORT_LIST = 64  # of a longer one, only the wanted positions are looked at
MAX_WIDTH = 50_000  # keys in one object
MAX_LAYOUTS = 64  # that one Fields remembers; a publisher of changes may never repeat itself
MAX_KEYS = 200_000  # in all of those


@dataclass(frozen=True)
class Shape:
    """What the config says of a payload. None leaves it to the table of gateways. A name with dots may be a path."""

    time: str | None = None
    quality: str | None = None
    tag: str | None = None
    value: str | None = None
    records: str | None = None
    codes: Codes = None
    ignored: frozenset[str] = frozenset()
    zone: tzinfo = UTC
    timed: bool = True  # False: the times only order the records of one message, and need not be readable


@dataclass(slots=True)
class Layout:
    """Of the objects with one set of keys. A place is a signal's position among those that read the same record."""

    # What it says of everything in it.
    qualities: list[tuple[str, Judge]] = field(default_factory=list)
    times: list[tuple[str, Role]] = field(default_factory=list)
    named_time: bool = False  # the config's `time_field` is here
    headers: list[tuple[str, "Fields"]] = field(default_factory=list)
    # What it says of single fields, in keys such as `flow_quality`. A time has no judge.
    beside: list[tuple[str, Judge | None, list[int]]] = field(default_factory=list)
    unit: tuple[str, list[int]] | None = None
    # As a record, or a wrapper of records.
    value: str | None = None
    tags: list[str] = field(default_factory=list)
    device: str | None = None
    records: list[str] = field(default_factory=list)
    # The fields that are wanted of it.
    keys: list[str] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # one for each of `keys`
    get: Callable[[Any], Any] = lambda _: ()
    pack: Callable[..., bytes] = lambda: b""
    inner: list[tuple[str, "Fields"]] = field(default_factory=list)
    missing: list[int] = field(default_factory=list)


class Fields:
    """What is wanted of an object, by place. The path "" is the object's value. Like assets share one of these."""

    __slots__ = "_layouts", "_others", "_read_below", "_shape", "_size", "_values", "paths"

    def __init__(self, shape: Shape, paths: Mapping[int, str], others: frozenset[str]) -> None:
        """`others` are the paths that other signals read in it, which are no times or qualities either."""
        self._shape, self.paths, self._others = shape, paths, others
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._size = 0
        self._values: dict[tuple[str, int], Fields] = {}
        self._read_below: dict[str, list[str]] = {}  # by each start of a path: its rest
        for path in *paths.values(), *others:
            for dot in re.finditer(r"\.", path):
                self._read_below.setdefault(path[: dot.start()], []).append(path[dot.end() :])

    def layout(self, holder: dict[str, Any]) -> Layout:
        keys = tuple(holder)
        try:
            return self._layouts[keys]
        except KeyError:
            cost = len(keys) + len(self.paths) + sum(map(len, keys)) // 50
        if self._size + cost > MAX_KEYS or len(self._layouts) >= MAX_LAYOUTS:
            self._layouts = {}
            self._size = 0
        self._size += cost
        layout = self._layouts[keys] = self._discover(holder)
        return layout

    def as_object(self, value: Any) -> dict[str, Any]:
        """A list is read by position. Whatever else is no object holds nothing."""
        if type(value) is not list:
            return value if type(value) is dict else {}
        positions = list(range(min(len(value), SHORT_LIST)))
        if len(value) > SHORT_LIST:
            steps = (path.partition(".")[0] for path in self.paths.values())
            positions += [int(step) for step in steps if step.isdecimal() and len(step) < 9 and int(step) < len(value)]
        return {str(position): value[position] for position in positions}

    def value_in(self, key: str, place: int) -> "Fields":
        """For a field that proves to be an object, such as `{"value": 3, "quality": "good"}`."""
        if (key, place) not in self._values:
            self._values[key, place] = Fields(self._shape, {place: ""}, self._others_in(key))
        return self._values[key, place]

    def _discover(self, holder: dict[str, Any]) -> Layout:
        if len(holder) > MAX_WIDTH:
            raise Malformed(f"an object has more than the limit of {MAX_WIDTH:,} keys")
        shape = self._shape
        layout = Layout()
        roles = {key: role for key, role in roles_of(holder).items() if key not in shape.ignored}
        tags = keys_for(roles, Role.TAG, Role.LOOSE_TAG)
        if shape.tag:
            tags = [shape.tag] if _first_key(holder, shape.tag) else []
        layout.tags = ["tag"] if "tag" in tags else tags
        layout.value = _first_key(holder, shape.value or "") or next(iter(keys_for(roles, Role.VALUE)), None)
        layout.device = next(iter(keys_for(roles, Role.DEVICE)), None)
        layout.records = keys_for(roles, Role.RECORDS)
        self._find_fields(holder, layout)
        read = {*self.paths.values(), *self._others}
        signals = {_first_key(holder, path) for path in read} | {layout.value}
        roles = {key: role for key, role in roles.items() if key not in signals or role is Role.HEADER}
        layout.headers = [(key, fields_of(shape, (), self._others_in(key))) for key in keys_for(roles, Role.HEADER)]
        self._find_qualities(holder, roles, read, layout)
        self._find_times(holder, roles, layout)
        self._find_beside(holder, signals | shape.ignored | {shape.time, shape.quality}, layout)
        valued = [place for key, place in zip(layout.keys, layout.places, strict=True) if key == layout.value]
        if valued and (units := keys_for(roles, Role.UNIT)):
            layout.unit = units[0], valued
        return layout

    def _find_fields(self, holder: dict[str, Any], layout: Layout) -> None:
        inner: dict[str, list[tuple[int, str]]] = {}
        for place, path in self.paths.items():
            path = path or self._shape.value or layout.value or ""
            key = _first_key(holder, path)
            if key is None:
                layout.missing.append(place)
            elif key == path:
                layout.keys.append(key)
                layout.places.append(place)
            else:
                inner.setdefault(key, []).append((place, path[len(key) + 1 :]))
        layout.inner = [(key, fields_of(self._shape, tuple(own), self._others_in(key))) for key, own in inner.items()]
        if keys := layout.keys:
            layout.get = itemgetter(*keys) if len(keys) > 1 else lambda record: (record[keys[0]],)
            layout.pack = struct.Struct(f"{len(keys)}d").pack

    def _find_qualities(self, holder: dict[str, Any], roles: dict[str, Role], read: set[str], layout: Layout) -> None:
        named, codes = self._shape.quality, self._shape.codes
        is_opc_ua = any(known(key).plain in OPC_UA_KEYS for key in roles)
        for key in keys_for(roles, *QUALITIES):
            if key != named:
                takes_codes = not named and roles[key] in (Role.QUALITY, Role.STATUS)
                own = Role.OPC_UA if is_opc_ua and roles[key] is Role.STATUS else roles[key]
                layout.qualities.append((key, judge_of(key, own, codes if takes_codes else None)))
        if named and named not in read and _first_key(holder, named):
            role = known(named).role
            fixed = role in QUALITIES and role not in (Role.STATUS, Role.STATE, Role.REPLY) and not codes
            layout.qualities.append((named, judge_of(named, role if role and fixed else Role.QUALITY, codes)))

    def _find_times(self, holder: dict[str, Any], roles: dict[str, Role], layout: Layout) -> None:
        named = self._shape.time
        if named and _first_key(holder, named):
            layout.times = [(named, Role.TIME)]
            layout.named_time = True
        else:  # a user who names the time may have done so because another key is none
            layout.times = [(key, Role.LOOSE_TIME if named else roles[key]) for key in keys_for(roles, *TIMES)]

    def _find_beside(self, holder: dict[str, Any], taken: set[str | None], layout: Layout) -> None:
        said = [(key, found) for key in holder if key not in taken and (found := owner_of(key[:200]))]
        places: dict[str, list[int]] = {}
        for place, path in self.paths.items() if said else ():
            places.setdefault(known(path).plain, []).append(place)
        for key, (owner, role) in said:
            if owner in places and not (role in TIMES and layout.named_time):
                codes = None if self._shape.quality or role not in (Role.QUALITY, Role.STATUS) else self._shape.codes
                layout.beside.append((key, None if role in TIMES else judge_of(key, role, codes), places[owner]))

    def _others_in(self, key: str) -> frozenset[str]:
        return frozenset(self._read_below.get(key, ()))


@lru_cache(maxsize=1 << 14)
def fields_of(shape: Shape, paths: Sequence[tuple[int, str]] = (), others: frozenset[str] = frozenset()) -> Fields:
    return Fields(shape, dict(paths), others)


def _first_key(holder: dict[str, Any], path: str) -> str | None:
    """The key by which a path starts. One that itself has dots wins."""
    while path and path not in holder:
        path = path.rpartition(".")[0]
    return path or None
