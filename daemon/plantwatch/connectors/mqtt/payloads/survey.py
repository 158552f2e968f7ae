"""Every value in a payload, with the address by which the source finds it. This is what `browse` lists."""

import math
from collections.abc import Iterator
from typing import Any

from plantwatch.connectors.mqtt.payloads.decoding import may_be_hex, proves_hex
from plantwatch.connectors.mqtt.payloads.gateways import QUALITIES, Role, is_hex_key, known, owner_of
from plantwatch.connectors.mqtt.payloads.layouts import Layout, Shape, fields_of
from plantwatch.connectors.mqtt.payloads.records import device_of, is_records, list_keys
from plantwatch.connectors.mqtt.times import looks_like_time
from plantwatch.values.numbers import number

MAX_DEPTH = 8
MAX_POSITIONS = 100  # of a list of numbers
_OUTLINE = fields_of(Shape())
_NOT_VALUES = {*QUALITIES, Role.TIME, Role.DEVICE, Role.CLUTTER} - {Role.STATE, Role.REPLY}

Keys = dict[str, str]  # of a signal, and perhaps its "device", which `with_device` makes a part of its tag
Surveyed = Iterator[tuple[Keys, Any]]  # with the value as it was sent, or None at a fault


def survey(document: Any) -> Surveyed:
    """Raises Malformed."""
    if is_records(document):
        yield from _records(document, {}, 0) if type(document[0]) is dict else _row(document[0])
    elif type(document) is dict and _is_record(document):
        yield from _records([document], {}, 0)
    else:
        yield from _values(document, _device(document, {}), (), envelope=True)


def with_device(keys: Keys) -> Keys:
    """The address that tells this device from the others on its topic."""
    rest = {key: text for key, text in keys.items() if key != "device"}
    return rest | {"tag": "/".join(filter(None, [keys["device"], keys.get("tag")]))} if "device" in keys else rest


def _device(holder: Any, keys: Keys) -> Keys:
    name = device_of(holder, _OUTLINE.layout(holder)) if type(holder) is dict else ""
    return keys | {"device": name} if name else keys


def _is_record(holder: dict[str, Any]) -> bool:
    """Outside a list, an `id` may number the message, and then would never come again."""
    layout = _OUTLINE.layout(holder)
    if any(is_records(holder[key]) for key in layout.records):
        return False
    is_strict = any(known(key).role is Role.TAG for key in layout.tags)
    has_value = layout.value is not None and layout.value not in layout.records
    return is_strict or (has_value and any(type(holder[key]) is str for key in layout.tags))


def _records(records: list[Any], keys: Keys, depth: int) -> Surveyed:
    records = [each for each in records if type(each) is dict]
    tag_key = _tag_key(records)
    for record in records:
        layout = _OUTLINE.layout(record)
        own_key = tag_key if tag_key in layout.tags else next(iter(layout.tags), None)
        if own_key is None:
            yield from _values(record, _device(record, keys), (), envelope=depth < MAX_DEPTH, depth=depth + 1)
        elif type(record[own_key]) in (str, int):
            tagged = _device(record, keys) | {"tag": str(record[own_key])}
            rest = {key: each for key, each in record.items() if key not in layout.tags}
            yield from _values(rest, tagged, (), envelope=False)


def _row(row: list[Any]) -> Surveyed:
    """A record that is read by position, such as `[1798884000, 3]`."""
    time = next((str(position) for position, each in enumerate(row[:MAX_POSITIONS]) if looks_like_time(each)), None)
    for keys, value in _values(row, {"time_field": time} if time else {}, (), envelope=False):
        if keys["field"] != time:
            yield keys, value


def _tag_key(records: list[dict[str, Any]]) -> str | None:
    """The most usual key that tells the records apart. One sensor's records may differ in their times alone."""
    if not records:
        return None
    layout = _OUTLINE.layout(records[0])
    times = [[str(each.get(key)) for key, _ in layout.times] for each in records]

    def distinct(key: str) -> int:
        return len({(str(each.get(key)), *time) for each, time in zip(records, times, strict=True)})

    return max(layout.tags, key=distinct, default=None)


def _values(value: Any, keys: Keys, path: tuple[str, ...], *, envelope: bool, depth: int = 0) -> Surveyed:
    """Of an `envelope`, lists of objects are records. Elsewhere they are left out, as their order may change."""
    if type(value) not in (dict, list):
        yield from _leaf(value, keys, path)
    elif len(path) >= MAX_DEPTH:
        return
    elif type(value) is list:
        for position, each in enumerate(value[:MAX_POSITIONS]):
            if type(each) is not dict or not _OUTLINE.layout(each).tags:
                yield from _values(each, keys, (*path, str(position)), envelope=False)
    else:
        yield from _members(value, keys, path, envelope=envelope, depth=depth)


def _members(holder: dict[str, Any], keys: Keys, path: tuple[str, ...], *, envelope: bool, depth: int) -> Surveyed:
    layout = _OUTLINE.layout(holder)
    usual = list_keys(holder, layout) if all(known(step).role is Role.RECORDS for step in path) else []
    names = {known(key).plain for key in holder}
    listed = False
    for key, each in holder.items():
        if not key or _is_no_value(key, each, layout, names):  # an empty key has no address
            continue
        listed = True
        if is_records(each) and type(each[0]) is dict and envelope:
            is_tagged = bool(_OUTLINE.layout(each[0]).tags)
            where = {} if key in usual and (is_tagged or depth) else {"records_field": ".".join((*path, key))}
            if not depth or (key in usual and key in layout.records):
                yield from _records(each, keys | where, depth + 1)
        elif key == layout.value and _is_one_value(each):
            yield from _value_object(each, keys, path, key)
        else:
            yield from _values(each, keys, (*path, key), envelope=envelope, depth=depth)
    if not listed and layout.qualities and (path or "tag" in keys):  # it is at a fault just now
        yield _address(keys, path), None


def _value_object(value: Any, keys: Keys, path: tuple[str, ...], key: str) -> Surveyed:
    """The source finds the value by itself, however deeply it is wrapped."""
    for _ in range(MAX_DEPTH):
        if type(value) is dict:
            value = value.get(_OUTLINE.layout(value).value)
    yield from _leaf(value, keys, path)


def _is_one_value(value: Any) -> bool:
    """A bare value, or an object with nothing but a value and what is said of it."""
    if type(value) is not dict:
        return type(value) is not list
    layout = _OUTLINE.layout(value)
    rest = [key for key, each in value.items() if not _is_no_value(key, each, layout, set()) and key != "Type"]
    if not rest:
        return bool(layout.qualities)
    return rest == [layout.value] and type(value[rest[0]]) is not list and known(rest[0]).role is Role.VALUE


def _is_no_value(key: str, value: Any, layout: Layout, names: set[str]) -> bool:
    """Pasted as a signal, a time or a quality would no longer count as one."""
    role = known(key).role
    if role in (Role.LOOSE_TIME, Role.RELAY_TIME):
        return looks_like_time(value) or layout.value is not None
    if role is Role.REPLY:
        return layout.value is not None or (type(value) is int and 200 <= value < 600)
    if owner := owner_of(key[:200]):
        return role in _NOT_VALUES or (owner[0] in names and (owner[1] in QUALITIES or looks_like_time(value)))
    return role in _NOT_VALUES


def _leaf(value: Any, keys: Keys, path: tuple[str, ...]) -> Surveyed:
    address = _address(keys, path)
    if type(value) is str and (proves_hex(value) or is_hex_key(address.get("field") or keys.get("tag", ""))):
        yield address | {"encoding": "hex"}, value
    elif value is None or (type(value) is str and may_be_hex(value)) or not math.isnan(number(value)):
        yield address, value


def _address(keys: Keys, path: tuple[str, ...]) -> Keys:
    return keys | {"field": ".".join(path)} if path else keys
