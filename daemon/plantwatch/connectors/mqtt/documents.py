"""Parse a JSON payload, and follow a path in it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from plantwatch.connectors.mqtt.handler import Malformed

MISSING: Any = object()
MAX_BYTES = 4 << 20
MAX_OBJECTS = 100_000  # and lists
MAX_VALUES = 400_000
_decode = msgspec.json.Decoder().decode


def parse(payload: bytes | bytearray) -> Any:
    """JSON, with the NaN and Infinity that many publishers write; or a short text, such as `+12.5` or `Bad`."""
    if len(payload) > MAX_OBJECTS:
        _check_size(payload)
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


def parse_values(payload: bytes | bytearray) -> Any:
    """As `parse`, but a bare payload such as 3E80 stays text: JSON would take that hex value for 3e80."""
    document = parse(payload)
    return payload.decode() if type(document) is float and payload.isalnum() else document


def _check_size(payload: bytes | bytearray) -> None:
    """It is the number of parts that costs time and memory, and they can be counted without parsing."""
    if len(payload) > MAX_BYTES:
        raise Malformed(f"the payload is larger than the limit of {MAX_BYTES >> 20} MB")
    if payload.count(b"{") + payload.count(b"[") > MAX_OBJECTS or payload.count(b",") > MAX_VALUES:
        limits = f"{MAX_OBJECTS:,} objects and lists, or {MAX_VALUES:,} values"
        raise Malformed(f"the payload has more than the limit of {limits}; send smaller batches")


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
