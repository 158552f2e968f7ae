"""The metrics of many Sparkplug payloads as columns, with no Python object for each field.

Protobuf reads messages laid end to end as one, and a field that is declared to repeat collects all their values. With a
marked metric after each real one, a value belongs to the metric that has as many marks before it. The mark is
random, so that no publisher can keep sending it; a batch that holds it is read again with another.

Reading metric by metric is the plain way, but makes a result a fifth dearer. So this stays, and protobuf is pinned.
"""

import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.sparkplug import spb
from plantwatch.values.numbers import number

Column = tuple[NDArray[np.intp], NDArray[Any]]  # the metrics that have a field, and its value in each

_MARKS = 2**20, 2**24  # every type of number holds these exactly, and no batch holds most of them
_TEXT: dict[str, Callable[[int], str | bytes]] = {
    **dict.fromkeys(["name", "string_value"], str),
    **dict.fromkeys(["properties", "bytes_value", "template_value"], lambda mark: b"%d" % mark),
}
_FLOATS = {"double_value": np.float64, "float_value": np.float32}
_FIELDS = [field.name for field in spb.Fields.DESCRIPTOR.fields]  # as they are written; of two values the last counts
_EMPTY = np.zeros(0, np.intp), np.zeros(0, np.uint64)


class Columns:
    def __init__(self, envelopes: Sequence[Any], expected: Collection[str] = ()) -> None:
        """Raises Malformed. It takes a second pass if the metrics have fields beyond the `expected` ones."""
        self.fields: dict[str, Column] = {}
        marked = {"alias", *expected}
        while not self._cut(envelopes, marked):
            self.fields = {}

    def __getitem__(self, field: str) -> Column:
        return self.fields.get(field, _EMPTY)

    def filled(self, field: str) -> NDArray[np.uint64]:
        """An integer of every metric, 0 where it is left out."""
        filled, (rows, values) = np.zeros(self.size, np.uint64), self[field]
        filled[rows] = values
        return filled

    def flagged(self, field: str) -> NDArray[np.intp]:
        rows, values = self[field]
        return rows.compress(values != 0)

    def numbers(self, types: NDArray[Any]) -> NDArray[np.float64]:
        """Each metric's value, given its datatype. NaN for null, and for whatever is no number."""
        numbers = np.full(self.size, np.nan)
        for field, (rows, values) in self.fields.items():
            if field in _FLOATS:
                with np.errstate(invalid="ignore"):  # a signalling NaN
                    numbers[rows] = values
            elif field in ("int_value", "long_value"):
                numbers[rows] = _signed(values, types[rows])
            elif field == "boolean_value":
                numbers[rows] = values != 0
            elif field == "string_value":
                numbers[rows] = [number(each if type(each) is str else None) for each in values]
            elif field.endswith("_value"):
                numbers[rows] = np.nan
        numbers[self.flagged("is_null")] = np.nan
        return numbers

    def _cut(self, envelopes: Sequence[Any], marked: set[str]) -> bool:
        """False if a field had no mark, which is then added, or if some value equals the mark."""
        chosen = random.randrange(*_MARKS)
        marks = {field: _TEXT.get(field, int)(chosen) for field in _FIELDS if field in marked}
        join = spb.Fields(**{field: [mark] for field, mark in marks.items()}).SerializeToString().join
        parts, self.counts = [], []  # metrics in each envelope
        for envelope in envelopes:
            self.counts.append(len(metrics := envelope.metrics[: spb.MAX_METRICS + 1]))
            spb.check_count(len(metrics))
            if metrics:
                parts.append(join(metrics))
        self.size = sum(self.counts)
        parsed = spb.parse(join([*parts, b""]), spb.Fields(), limit=math.inf)
        found = {field.name: values for field, values in parsed.ListFields()}
        if found.keys() - marked:
            marked.update(found)
            return False
        for field, mark in marks.items():
            values = found.get(field, [])
            if field in _TEXT:
                values = np.fromiter(values[:], object, len(values))
            else:
                values = np.asarray(values, _FLOATS.get(field, np.uint64))
            places = (values != mark).nonzero()[0]
            if (missing := self.size - (len(values) - len(places))) > 0:
                raise Malformed("the payload is not Sparkplug B: a metric is cut short")
            if missing:
                return False
            if len(places):
                self.fields[field] = places - np.arange(len(places)), values.take(places)
        return True


def _signed(values: NDArray[np.uint64], types: NDArray[Any]) -> NDArray[np.float64]:
    """Publishers differ on whether they extend the sign to the field's width, so it is taken from the type's."""
    is_signed = (types >= spb.Type.INT8) & (types <= spb.Type.INT64)
    spare = 64 - (4 << np.where(is_signed, types, spb.Type.INT64).astype(np.int64))
    return np.where(is_signed, (values.view(np.int64) << spare) >> spare, values.astype(np.float64))
