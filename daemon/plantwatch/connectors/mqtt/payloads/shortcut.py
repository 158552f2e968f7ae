"""Read a message that is like an earlier one, in half the time.

Most publishers repeat themselves: only the numbers and the time change. Once such a message has been read in full and
found good, its like needs no second look. Any other difference that could matter sends a message the long way again.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from plantwatch.connectors.mqtt.payloads.gateways import Role
from plantwatch.connectors.mqtt.payloads.layouts import Fields, Shape
from plantwatch.connectors.mqtt.payloads.stamps import UNSET_BEFORE
from plantwatch.connectors.mqtt.times import source_time

MAX_KEYS = 2_000  # in one object
MAX_BYTES = 100_000  # a longer payload is held to the limits of a full reading
_TIME = "time"


class _Key(NamedTuple):
    name: str  # in the payload
    attribute: str
    holds: Any  # a type, or the keys of an inner object


@dataclass
class _Paths:
    """Of attributes in a decoded message."""

    numbers: dict[int, str] = field(default_factory=dict)  # by place
    fixed: list[str] = field(default_factory=list)  # what must stay as it was: qualities, units and headers


class _Irregular(Exception):
    """This form has no shortcut."""


class Shortcut(NamedTuple):
    decode: Callable[[Any], Any]
    numbers: Callable[[Any], Any]
    pack: Callable[..., bytes]
    zone: tzinfo | None  # None if the message gives no time
    fixed: Callable[[Any], Any] | None
    expected: Any = None  # what `fixed` gave for the good message

    def read(self, payload: bytes | bytearray) -> tuple[bytes, int] | None:
        """The values by place, and the time or 0. None if the message needs a full reading."""
        decode, numbers, pack, zone, fixed, expected = self
        if len(payload) > MAX_BYTES:
            return None
        try:
            message = decode(payload)
            time = (source_time(message.time, zone) or 0) if zone else 0
        except (ValueError, RecursionError):
            return None
        if (zone and time < UNSET_BEFORE) or (fixed and fixed(message) != expected):
            return None
        return pack(*numbers(message)), time


def find_shortcut(fields: Fields, shape: Shape, payload: bytes | bytearray, record: dict[str, Any]) -> Shortcut | None:
    """From a message in which every signal was good."""
    paths = _Paths()
    try:
        keys = _outline(fields, record, paths, "")
        timed = shape.timed and any(key.attribute == _TIME for key in keys)
        numbers = tuple(paths.numbers[place] for place in range(len(fields.paths)))
        shortcut = _make(keys, numbers, tuple(paths.fixed), shape.zone if timed else None)
        message = shortcut.decode(bytes(payload))
    except (_Irregular, ValueError):
        return None
    return shortcut._replace(expected=shortcut.fixed(message)) if shortcut.fixed else shortcut


def _outline(fields: Fields, holder: dict[str, Any], paths: _Paths, prefix: str) -> tuple[_Key, ...]:
    """What each key holds. Adds to `paths`."""
    layout = fields.layout(holder)
    qualities = {key for key, _ in layout.qualities}
    times = [key for key, role in layout.times if role is Role.TIME and key in holder and not prefix]
    if layout.missing or len(holder) > MAX_KEYS or not qualities <= holder.keys():
        raise _Irregular
    if len(times) != len(layout.times) or len(times) > 1 or layout.headers:
        raise _Irregular
    if any(judge is None for _, judge, _ in layout.beside):
        raise _Irregular  # a field has its own time, such as `flow_ts`, and a shortcut gives one time to all
    fixed = qualities | {key for key, _, _ in layout.beside} | {layout.unit and layout.unit[0]}
    inner = dict(layout.inner)
    if len({*fixed, *times, *layout.keys, *inner}) < len(fixed) + len(times) + len(layout.keys) + len(inner):
        raise _Irregular  # one key has two uses
    places = dict(zip(layout.keys, layout.places, strict=True))
    keys = []
    for number, (name, value) in enumerate(holder.items()):
        attribute = _TIME if name in times else f"f{number}"
        holds: Any = Any if name in times else msgspec.Raw
        if name in fixed:
            paths.fixed.append(prefix + attribute)
        elif name in places and type(value) in (int, float):
            paths.numbers[places[name]] = prefix + attribute
            holds = float
        elif name in inner and type(value) is dict:
            holds = _outline(inner[name], value, paths, f"{prefix}{attribute}.")
        elif name in places or name in inner:
            raise _Irregular
        keys.append(_Key(name, attribute, holds))
    return tuple(keys)


@lru_cache(maxsize=256)  # like assets share one
def _make(keys: tuple[_Key, ...], numbers: tuple[str, ...], fixed: tuple[str, ...], zone: tzinfo | None) -> Shortcut:
    get = attrgetter(*numbers)
    return Shortcut(
        decode=msgspec.json.Decoder(_struct(keys)).decode,
        numbers=get if len(numbers) > 1 else lambda message: (get(message),),
        pack=struct.Struct(f"{len(numbers)}d").pack,
        zone=zone,
        fixed=attrgetter(*fixed) if fixed else None,
    )


def _struct(keys: tuple[_Key, ...]) -> type:
    """It takes an object with these keys and no other."""
    attributes = [(key.attribute, _struct(key.holds) if type(key.holds) is tuple else key.holds) for key in keys]
    names = {key.attribute: key.name for key in keys}
    return msgspec.defstruct("Message", attributes, rename=names, forbid_unknown_fields=True, gc=False)
