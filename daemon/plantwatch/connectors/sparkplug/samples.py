"""Sparkplug metrics to samples, many payloads at a time."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.times import LATEST
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.columns import Columns
from plantwatch.engine.log import FIRST, Samples, join, take
from plantwatch.values.quality import Status
from plantwatch.values.times import MILLISECOND

MAX_DEPTH = 49  # of templates; protobuf allows a birth no more
# Parts of a status while it is read.
_QUALITY = np.uint8(0x03)
_HISTORICAL = np.uint8(0x40)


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

    def all_signals(self) -> set[int]:
        return set(self.signals.values()).union(*(each.all_signals() for each in self.templates.values()))


@dataclass(slots=True)
class Birth:
    table: Metrics
    names: set[str] = field(default_factory=set)  # of every metric
    units: dict[str, str | None] = field(default_factory=dict)  # of the wanted ones
    size: int = 0  # metrics, with templates and their members


# A payload or a template: its envelope, table, time in ms (0 for none), arrival, least age then, and status flags.
Packet = tuple[Any, Metrics, int, int, int, int]


class Reader:
    def __init__(self, known: NDArray[np.bool_], *, timed: bool) -> None:
        """`known: [signals]` says at any time which signals have a live value."""
        signals = len(known)
        self._known = known
        self._timed = timed
        self._types = np.zeros(signals, np.uint32)  # by a metric's first signal, as its birth gave it
        self._newest = np.full(signals, -1)  # the time of its last value, in ms
        self._held = np.full(signals, np.nan)
        self._quality = np.zeros(signals, np.uint8)
        self._history: list[Samples] = []
        self._fields: dict[int, Collection[str]] = {}  # by depth: those that the last batch had

    def learn(self, metrics: Any, wanted: Mapping[str, int]) -> Birth:
        birth = Birth(Metrics({}, {}))
        self._learn(metrics, wanted, birth, birth.table, "")
        return birth

    def _learn(self, metrics: Any, wanted: Mapping[str, int], birth: Birth, table: Metrics, prefix: str) -> None:
        birth.size += len(metrics)
        spb.check_count(birth.size)
        for metric in metrics:
            own = sys.intern(str(metric.name))
            entries: dict[Any, Any] = table.signals
            if metric.HasField("template_value"):
                template, entries, members = metric.template_value, table.templates, Metrics({}, {})
                self._learn(
                    [] if template.is_definition else template.metrics, wanted, birth, members, f"{prefix}{own}/"
                )
                entry: Any = members if members.signals or members.templates else None
            else:
                birth.names.add(name := prefix + own)
                if (entry := wanted.get(name)) is not None:
                    self._types[entry] = metric.datatype
                    birth.units[name] = spb.unit_of(metric.properties)
            if entry is not None and own:
                entries[own] = entry
                if (alias := metric.alias) or metric.HasField("alias"):
                    entries[alias] = entry

    def read(self, packets: Sequence[Packet]) -> Samples:
        """The wanted metrics, with signals for channels and times as the inbox takes them. Raises Malformed."""
        parts: list[Samples] = []
        ages, origins = [], []
        origin = np.arange(len(packets))  # which of the given packets a metric or a template came in
        for depth in range(MAX_DEPTH + 2):  # a round for each level of templates
            if not packets:
                break
            if depth > MAX_DEPTH:
                raise Malformed("the payload is nested too deeply")
            columns = Columns([packet[0] for packet in packets], self._fields.get(depth, ()))
            self._fields[depth] = set(columns.fields)
            samples, age = self._samples(columns, packets)
            templates = list(_templates(columns, packets, samples))
            rows = origin.repeat(columns.counts)
            parts.append(samples)
            ages.append(age)
            origins.append(rows)
            for row, table, _ in templates:
                if samples.status[row] & _QUALITY:  # it speaks for the members that it leaves out too
                    signals = np.array(sorted(table.all_signals()), np.intp)
                    parts.append(take(samples, np.full(len(signals), row))._replace(channel=signals))
                    ages.append(age[[row] * len(signals)])
                    origins.append(rows[[row] * len(signals)])
            filled = [(row, table, members) for row, table, members in templates if members is not None]
            packets = [_packet(members, table, samples, age, row) for row, table, members in filled]
            origin = rows[[row for row, _, _ in filled]]
        samples, age = join(parts), np.concatenate(ages)
        if len(parts) > 1:
            order = np.argsort(np.concatenate(origins), kind="stable")
            samples, age = take(samples, order), age[order]
        if samples.channel.min(initial=0) < 0:
            samples, age = take(samples, wanted := samples.channel >= 0), age[wanted]
        return self._finish(samples, age)

    def latest(self, signals: NDArray[np.intp]) -> Samples:
        """The last live value of each, with its time in ms."""
        return Samples.of(signals, self._newest[signals], 0, self._held[signals], self._quality[signals])

    def take_history(self) -> list[Samples]:
        """The historical metrics that `read` has met, with their times in ms."""
        history, self._history = self._history, []
        return history

    def _finish(self, samples: Samples, age: NDArray[np.int64]) -> Samples:
        if (samples.status & _HISTORICAL).any():
            past = take(samples, samples.status & _HISTORICAL > 0)
            self._history.append(past._replace(status=past.status & _QUALITY))
            kept = self._judge_history(samples)
            samples, age = take(samples, kept), age[kept]
        self._newest[samples.channel] = samples.time
        self._held[samples.channel] = samples.value
        self._quality[samples.channel] = samples.status & _QUALITY
        times, status = samples.time * (MILLISECOND if self._timed else 0), samples.status
        if age.any():
            waited = age * (times == 0)
            times, status = times - waited, status | np.uint8(FIRST) * (waited > 0)
        return samples._replace(time=times, status=status)

    def _judge_history(self, samples: Samples) -> NDArray[np.bool_]:
        """Which samples count. History is never a live value, but puts an older one in doubt if it differs.

        Such a row is changed in place, to say the live value again with that doubt.
        """
        channel, times, _, values, status = samples
        historical = status & _HISTORICAL > 0
        kept = ~historical
        known = self._known.copy()
        for row in np.flatnonzero(np.isin(channel, channel[historical])).tolist():
            signal, quality = channel[row], status[row] & _QUALITY
            if not historical[row]:
                known[signal] = True
                self._newest[signal] = times[row]
                self._held[signal] = values[row]
                self._quality[signal] = quality
                continue
            doubt = max(quality, Status.UNCERTAIN)
            differs = quality or values[row] != self._held[signal]
            if known[signal] and differs and times[row] > self._newest[signal] and doubt > self._quality[signal]:
                kept[row] = True
                times[row] = self._newest[signal]
                values[row] = self._held[signal]
                status[row] = doubt | FIRST
                self._quality[signal] = doubt
        return kept

    def _samples(self, columns: Columns, packets: Sequence[Packet]) -> tuple[Samples, NDArray[np.int64]]:
        """One for every metric, with channel -1 if it is not wanted, and its time in ms; and the least age of each."""
        _, tables, *shared = zip(*packets, strict=True)
        counts = np.array(columns.counts)
        time, arrival, age, flags = np.array(shared, np.uint64).repeat(counts, axis=1)
        index, types = self._identify(columns, tables, counts)

        rows, own = columns["timestamp"]
        time[rows] = np.where(own, own, time.take(rows))
        time = np.minimum(time, LATEST // MILLISECOND)
        status = flags.astype(np.uint8)
        rows, properties = columns["properties"]
        if len(rows):
            quality = np.fromiter(map(spb.status_of, properties), np.uint8, len(rows))
            status[rows] = np.maximum(status[rows], status[rows] & ~_QUALITY | quality)
        if "is_null" in columns.fields:
            rows = columns.flagged("is_null")
            status[rows] = status[rows] & ~_QUALITY | np.uint8(Status.BAD)
        if "is_historical" in columns.fields:
            status[columns.flagged("is_historical")] |= _HISTORICAL
        samples = Samples(index, time.view(np.int64), arrival.view(np.int64), columns.numbers(types), status)
        return samples, age.view(np.int64)

    def _identify(self, columns: Columns, tables: Sequence[Metrics], counts: NDArray[np.intp]) -> tuple[Any, Any]:
        """The signal of each metric, by its alias or else its name, or -1; and its datatype."""
        index = np.full(columns.size, -1)
        signals = np.fromiter([each.signals for each in tables], object, len(tables)).repeat(counts)
        for column in "alias", "name":
            rows, keys = columns[column]
            if column == "name" and len(rows):  # it overrules an alias of 0, which some publishers write for none
                decides = ((index[rows] < 0) | (columns.filled("alias")[rows] == 0)) & (keys != "")
                rows, keys = rows[decides], keys[decides]
            found = map(dict.get, signals.take(rows).tolist(), keys.tolist(), repeat(-1))
            index[rows] = np.fromiter(found, np.intp, len(rows))
        types = self._types.take(index)
        if not all(born := [each.born for each in tables]):
            unborn, stated = ~np.repeat(born, counts), columns.filled("datatype")
            types = np.where(unborn, stated, types)
            large = (columns.filled("int_value") | columns.filled("long_value")) > 127
            index[unborn & (stated == 0) & large] = -1  # its sign is unknown
        return index, types


def _templates(columns: Columns, packets: Sequence[Packet], samples: Samples) -> Iterator[tuple[int, Metrics, Any]]:
    """Each template that we want something of: its row, its table, and its members, or None if it came without."""
    rows = set(np.flatnonzero((samples.channel < 0) & (samples.status & _QUALITY > 0)).tolist())
    if not rows and "template_value" not in columns.fields:
        return
    owner, new = np.repeat(np.arange(len(packets)), columns.counts), spb.Bag().templates.add
    aliases, names, templates = (
        dict(zip(*(each.tolist() for each in columns[name]), strict=True))
        for name in ("alias", "name", "template_value")
    )
    for row in sorted(rows | templates.keys()):
        if table := packets[owner[row]][1].members(aliases.get(row), names.get(row)):
            members = spb.parse(templates[row], new()) if row in templates else None
            if members is None or not members.is_definition:
                yield row, table, members


def _packet(members: Any, table: Metrics, samples: Samples, age: NDArray[np.int64], row: int) -> Packet:
    """Members take their template's time, quality and history, unless their own say more."""
    return members, table, samples.time.item(row), samples.arrival.item(row), age.item(row), samples.status.item(row)
