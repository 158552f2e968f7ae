"""The Sparkplug B 3.0 payload, as far as we use it. Protobuf skips the fields that are left out."""

import zlib
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.topics import check_topic
from plantwatch.values.errors import UserError
from plantwatch.values.protobuf import message_types
from plantwatch.values.quality import status

NAMESPACE = "spBv1.0"
REBIRTH = "Node Control/Rebirth"
MAX_BYTES = 16 << 20  # of a payload, also once decompressed
MAX_METRICS = 200_000  # in a payload
GOOD, BAD, STALE = 192, 0, 500  # values of the Quality property


class Type(IntEnum):
    INT8 = 1
    INT16 = 2
    INT32 = 3
    INT64 = 4
    DOUBLE = 10
    BOOLEAN = 11
    STRING = 12
    DATETIME = 13
    DOUBLE_ARRAY = 31


_SCHEMA = {
    "Payload": {
        "timestamp": (1, "uint64"),
        "metrics": (2, "Metric[]"),
        "seq": (3, "uint64"),
        "uuid": (4, "string"),
        "body": (5, "bytes"),
    },
    "Metric": {
        "name": (1, "string"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_historical": (5, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "bytes"),  # a PropertySet; the same few come again and again, so each is parsed once
        "int_value": (10, "uint32"),
        "long_value": (11, "uint64"),
        "float_value": (12, "float"),
        "double_value": (13, "double"),
        "boolean_value": (14, "bool"),
        "string_value": (15, "string"),
        "bytes_value": (16, "bytes"),
        "template_value": (18, "Template"),
    },
    "Template": {"metrics": (2, "Metric[]"), "is_definition": (5, "bool")},
    "PropertySet": {"keys": (1, "string[]"), "values": (2, "PropertyValue[]")},
    "PropertyValue": {
        "type": (1, "uint32"),
        "int_value": (3, "uint32"),
        "long_value": (4, "uint64"),
        "boolean_value": (7, "bool"),
        "string_value": (8, "string"),
    },
}
# Other readings of the same bytes, for `columns`.
_SCHEMA["Envelope"] = _SCHEMA["Payload"] | {"metrics": (2, "bytes[]")}
_SCHEMA["Members"] = _SCHEMA["Template"] | {"metrics": (2, "bytes[]")}
_SCHEMA["Bag"] = {"envelopes": (1, "Envelope[]"), "templates": (2, "Members[]")}  # sharing its memory is much cheaper
_SCHEMA["Fields"] = {
    key: (position, {"bool": "uint64", "Template": "bytes"}.get(kind, kind) + "[]")
    for key, (position, kind) in _SCHEMA["Metric"].items()
}


_TYPES = message_types(_SCHEMA, one_value=("Metric", "PropertyValue"))
Payload = _TYPES["Payload"]
Envelope = _TYPES["Envelope"]
Bag = _TYPES["Bag"]
Fields = _TYPES["Fields"]
_PropertySet = _TYPES["PropertySet"]


def decode(data: bytes | bytearray) -> Any:
    return unwrap(data, Payload)[0]


def metrics_of(data: bytes | bytearray) -> Any:
    """Each as an object, which is slow."""
    metrics = decode(data).metrics
    check_count(len(metrics))
    return metrics[:]  # a slice is quicker to walk


def check_count(metrics: int) -> None:
    if metrics > MAX_METRICS:
        raise Malformed(f"the payload has more than the limit of {MAX_METRICS:,} metrics")


def unwrap(data: bytes | bytearray, new: Callable[[], Any]) -> tuple[Any, int]:
    """The payload and its size once decompressed. `new` makes a Payload, or an Envelope, whose metrics stay encoded."""
    payload = parse(data, new())
    if payload.uuid == "SPBV1.0_COMPRESSED":
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # DEFLATE or GZIP, by the header
        try:
            payload = parse(data := inflater.decompress(payload.body, MAX_BYTES + 1), new())
        except zlib.error as error:
            raise Malformed(f"the payload cannot be decompressed: {error}") from None
        if not inflater.eof:
            raise Malformed("the compressed payload is cut short")
    return payload, len(data)


def parse(data: bytes | bytearray, message: Any, limit: float = MAX_BYTES) -> Any:
    if len(data) > limit:
        raise Malformed(f"the payload is larger than the limit of {MAX_BYTES >> 20} MB")
    try:
        message.MergeFromString(data)
    except DecodeError as error:
        raise Malformed(f"the payload is not Sparkplug B: {error}") from None
    return message


def value_of(holder: Any) -> Any:
    """The value of a metric or a property, as it was sent: a negative integer is still unsigned."""
    return getattr(holder, field) if (field := holder.WhichOneof("value")) else None


def read_properties(data: bytes) -> dict[str, Any]:
    """Unreadable ones may have said that the value is bad, so they do."""
    try:
        found = _PropertySet.FromString(data)
    except DecodeError:
        return {"Quality": BAD}
    return dict(zip(map(str, found.keys), map(value_of, found.values), strict=False))


def unit_of(properties: bytes) -> str | None:
    unit = read_properties(properties).get("engUnit") if b"engUnit" in properties else None
    return unit[:100] if isinstance(unit, str) else None


def status_of(properties: bytes) -> int:
    read = _status_of if len(properties) < 200 else _status_of.__wrapped__  # the cache must stay small
    return read(properties)


@lru_cache(maxsize=1024)
def _status_of(properties: bytes) -> int:
    said = [value for key, value in read_properties(properties).items() if key.lower() == "quality"]
    return int(max(map(status, said), default=0))


@lru_cache(maxsize=1024)
def write_properties(quality: int | None, unit: str | None) -> bytes:
    written = _PropertySet()
    if quality is not None:
        written.keys.append("Quality")
        written.values.add(type=Type.INT32, int_value=quality)
    if unit:
        written.keys.append("engUnit")
        written.values.add(type=Type.STRING, string_value=unit)
    return bytes(written.SerializeToString())


def check_id(key: str, text: str) -> None:
    check_topic(key, text, wildcards=False)
    if "/" in text:
        raise UserError(f'{key} "{text}" may not hold /')
