"""The records in a payload, and the envelopes around them."""

from collections.abc import Iterator
from time import thread_time
from typing import Any

from plantwatch.connectors.mqtt.documents import descend
from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.payloads.gateways import Role, known
from plantwatch.connectors.mqtt.payloads.layouts import Fields, Layout, Shape, fields_of
from plantwatch.connectors.mqtt.payloads.stamps import NO_STAMP, Stamp, stamp_of
from plantwatch.values.quality import Status

MAX_DEPTH = 4  # of envelopes
MAX_SECONDS = 0.5  # of CPU for one payload, during which no tick can run

Found = tuple[Any, Stamp]  # a list of records, and what its envelopes say of them


def is_records(value: Any) -> bool:
    return type(value) is list and bool(value) and type(value[0]) in (dict, list)


def device_of(holder: dict[str, Any], layout: Layout) -> str:
    name = holder[layout.device] if layout.device else None
    return str(name) if type(name) in (str, int) else ""


def named_list(document: Any, outline: Fields, shape: Shape) -> Found:
    """The list at the config's `records_field`. It is empty if an envelope reports a fault in its place."""
    holder, stamp = document, NO_STAMP
    for inner in descend(document, shape.records or ""):
        if type(holder) is dict:
            stamp = stamp_of(holder, outline.layout(holder), shape, stamp)
        holder = inner
        outline = fields_of(shape)
    if type(holder) is list:
        return holder, stamp
    if stamp[2].status == Status.BAD:
        return [], stamp
    raise Malformed(f'there is no list "{shape.records}"')


def list_keys(holder: dict[str, Any], layout: Layout) -> list[str]:
    """The keys of an envelope that may lead to records: the usual ones, or else its only list of objects."""
    if usual := [key for key in layout.records if type(holder[key]) is dict or is_records(holder[key])]:
        return usual
    lists = [key for key, each in holder.items() if is_records(each) and known(key).role is not Role.CLUTTER]
    return lists if len(lists) == 1 else []


def usual_lists(holder: dict[str, Any], outline: Fields, shape: Shape, outer: Stamp, depth: int = 0) -> Iterator[Found]:
    """The lists of records in an envelope, and in the envelopes within it."""
    layout = outline.layout(holder)
    if depth < MAX_DEPTH and (keys := list_keys(holder, layout)):
        stamp = stamp_of(holder, layout, shape, outer)
        for inner in map(holder.__getitem__, keys):
            if type(inner) is dict:
                yield from usual_lists(inner, fields_of(shape), shape, stamp, depth + 1)
            else:
                yield inner, stamp


class Allowance:
    """Some payloads are within the limits of size and still take seconds, such as thousands of oddly written times."""

    def __init__(self) -> None:
        self._spent = 0
        self._deadline = 0.0

    def spend(self, parts: int) -> None:
        """Raises Malformed."""
        self._spent += parts + 1
        if self._spent > 500:  # a look at the clock costs as much as a record
            self._spent = 0
            self._deadline = self._deadline or thread_time() + MAX_SECONDS
            if thread_time() > self._deadline:
                raise Malformed(
                    f"the payload takes more than the limit of {MAX_SECONDS} s to read; send smaller batches"
                )
