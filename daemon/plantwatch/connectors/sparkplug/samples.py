"""Sparkplug metrics to samples, many payloads at a time."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.mqtt.connection import Malformed
from plantwatch.connectors.mqtt.times import LATEST
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.columns import Columns
from plantwatch.engine.log import FIRST, Samples, join, take
from plantwatch.values.times import MILLISECOND

MAX_DEPTH = 49  # of templates; protobuf allows a birth no more


@dataclass(slots=True)
class Metrics:
    """The metrics that we want of a device or template, by name and by alias."""

    signals: dict[Any, int]  # the first signal that reads each
    templates: dict[Any, "Metrics"]
    born: bool = True  # else it holds only our own names, and knows no types

    def members(self, alias: int | None, name: str | None) -> "Metrics | None":
        if self.born:
            return self.templates.get(alias if alias or not name else name) or self.templates.get(name)
        prefix = f"{name}/"
        inner = {key.removeprefix(prefix): each for key, each in self.signals.items() if key.startswith(prefix)}
        return Metrics(inner, {}, born=False) if name and inner else None


# A payload or a template: its envelope, table, time in ms (0 for none), arrival, least age then, and status flags.
Packet = tuple[Any, Metrics, int, int, int, int]


class Reader:
    def __init__(self, signals: int, *, timed: bool) -> None:
        self._timed = timed
        self._types = np.zeros(signals, np.uint32)  # by a metric's first signal, as its birth gave it
        self._fields: dict[int, Collection[str]] = {}  # by depth: those that the last batch had

    def learn(self, metrics: Any, wanted: Mapping[str, int], names: set[str], prefix: str = "") -> Metrics:
        """The table of a birth. Adds the name of every metric to `names`."""
        table = Metrics({}, {})
        for metric in metrics:
            own = sys.intern(str(metric.name))
            entries: dict[Any, Any] = table.signals
            if metric.HasField("template_value"):
                template, entries = metric.template_value, table.templates
                members = self.learn(
                    [] if template.is_definition else template.metrics, wanted, names, f"{prefix}{own}/"
                )
                entry: Any = members if members.signals or members.templates else None
            else:
                names.add(name := prefix + own)
                if (entry := wanted.get(name)) is not None:
                    self._types[entry] = metric.datatype
            if entry is not None and own:
                entries[own] = entry
                if (alias := metric.alias) or metric.HasField("alias"):
                    entries[alias] = entry
        return table

    def read(self, packets: Sequence[Packet]) -> Samples:
        """The wanted metrics, with signals for channels and times as the inbox takes them. Raises Malformed."""
        parts: list[Samples] = []
        origins, origin = [], np.arange(len(packets))  # which of the given packets a metric or a template came in
        while packets:  # a round for each level of templates
            if len(parts) > MAX_DEPTH:
                raise Malformed("the payload is nested too deeply")
            columns = Columns([packet[0] for packet in packets], self._fields.get(len(parts), ()))
            self._fields[len(parts)] = set(columns.fields)
            samples, time = self._samples(columns, packets)
            parts.append(samples)
            origins.append(origin.repeat(columns.counts))
            members = dict(_members(columns, packets, time))
            packets, origin = list(members.values()), origins[-1][list(members)]
        samples = join(parts)
        if len(parts) > 1:
            samples = take(samples, np.argsort(np.concatenate(origins), kind="stable"))
        return samples if samples.channel.min(initial=0) >= 0 else take(samples, samples.channel >= 0)

    def _samples(self, columns: Columns, packets: Sequence[Packet]) -> tuple[Samples, NDArray[np.uint64]]:
        """One for every metric, with channel -1 if it is not wanted; and their times in ms."""
        _, tables, *shared = zip(*packets, strict=True)
        counts = np.array(columns.counts)
        time, arrival, age, flags = np.array(shared, np.uint64)
        index, types = self._identify(columns, tables, counts)

        time = time.repeat(counts)
        rows, own = columns["timestamp"]
        time[rows] = np.where(own, own, time.take(rows))
        times = np.minimum(time, LATEST // MILLISECOND).view(np.int64) * (MILLISECOND if self._timed else 0)
        status = flags.astype(np.uint8).repeat(counts)
        rows, properties = columns["properties"]
        status[rows] |= np.fromiter(map(spb.status_of, properties), np.uint8, len(rows))
        if age.any():
            waited = age.view(np.int64).repeat(counts) * (times == 0)
            times, status = times - waited, status | np.uint8(FIRST) * (waited > 0)
        return Samples(index, times, arrival.view(np.int64).repeat(counts), columns.numbers(types), status), time

    def _identify(self, columns: Columns, tables: Sequence[Metrics], counts: NDArray[np.intp]) -> tuple[Any, Any]:
        """The signal of each metric, by its alias or else its name, or -1; and its datatype."""
        index = np.full(columns.size, -1)
        signals = np.fromiter([each.signals for each in tables], object, len(tables)).repeat(counts)
        for field in "alias", "name":
            rows, keys = columns[field]
            if field == "name" and len(rows):  # it overrules an alias of 0, which some publishers write for none
                decides = ((index[rows] < 0) | (columns.filled("alias")[rows] == 0)) & (keys != "")
                rows, keys = rows[decides], keys[decides]
            found = map(dict.get, signals.take(rows).tolist(), keys.tolist(), repeat(-1))
            index[rows] = np.fromiter(found, np.intp, len(rows))
        index[columns.flagged("is_historical")] = -1
        types = self._types.take(index)
        if not all(born := [each.born for each in tables]):
            unborn, stated = ~np.repeat(born, counts), columns.filled("datatype")
            types = np.where(unborn, stated, types)
            large = (columns.filled("int_value") | columns.filled("long_value")) > 127
            index[unborn & (stated == 0) & large] = -1  # its sign is unknown
        return index, types


def _members(columns: Columns, packets: Sequence[Packet], time: NDArray[np.uint64]) -> Iterator[tuple[int, Packet]]:
    """Each template that we want something of: its row, and a packet of its members."""
    if "template_value" not in columns.fields:
        return
    owner, new = np.repeat(np.arange(len(packets)), columns.counts), spb.Bag().templates.add
    aliases, names, templates = (
        dict(zip(*(each.tolist() for each in columns[field]), strict=True))
        for field in ("alias", "name", "template_value")
    )
    for row in sorted(templates.keys() - set(columns.flagged("is_historical").tolist())):
        _, table, _, arrival, age, flags = packets[owner[row]]
        inner = table.members(aliases.get(row), names.get(row))
        if inner and not (template := spb.parse(templates[row], new())).is_definition:
            yield row, (template, inner, time.item(row), arrival, age, flags)
