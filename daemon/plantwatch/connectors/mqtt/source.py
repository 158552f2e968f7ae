"""Samples from plain MQTT topics."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import partial
from itertools import compress
from operator import attrgetter
from time import monotonic
from typing import Any

import numpy as np
from paho.mqtt.client import MQTTMessage

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.documents import parse_values
from plantwatch.connectors.mqtt.handler import Handler, Malformed
from plantwatch.connectors.mqtt.holds import Holds
from plantwatch.connectors.mqtt.payloads.decoding import check_decoding
from plantwatch.connectors.mqtt.payloads.fields import AddRow
from plantwatch.connectors.mqtt.payloads.layouts import Shape
from plantwatch.connectors.mqtt.payloads.reader import Reader, Signals, Unmatched
from plantwatch.connectors.mqtt.payloads.shortcut import Shortcut
from plantwatch.connectors.mqtt.proofs import Proof, Proofs, ProofSettings
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.topics import Filters, check_topic, has_wildcard
from plantwatch.connectors.source import Inbox
from plantwatch.engine.log import FIRST
from plantwatch.engine.settings import Signal, for_asset
from plantwatch.values.errors import UserError
from plantwatch.values.quality import OwnCodes, QualityCodes, Status
from plantwatch.values.times import NEVER

REVIEW = 0.25  # seconds between looks at the heartbeats
MAX_ROUTES = 100_000  # topics remembered, beyond those that signals name
TRY_EVERY = 100  # messages of a topic between tries to find a shortcut, each of which costs as much as ten
_GOOD = int(Status.GOOD)
_SHAPING_KEYS = attrgetter("quality_field", "quality_codes", "ignore_fields", "records_field")


class MqttSettings(ProofSettings, frozen=True, kw_only=True):
    qos: int = 0
    time_field: str | None = None
    quality_field: str | None = None
    quality_codes: QualityCodes | OwnCodes | None = None
    ignore_fields: tuple[str, ...] = ()
    tag_field: str | None = None
    value_field: str | None = None
    records_field: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.qos not in (0, 1):
            raise UserError("qos must be 0 or 1")

    def check_signal(self, signal: Signal) -> None:
        if signal.topic is None:
            raise UserError('a signal of an MQTT source needs a "topic"')
        if signal.node or signal.metric:
            raise UserError('"node" and "metric" are not for an MQTT source; use "topic", "field" and "tag"')
        check_topic("topic", signal.topic, wildcards=True)
        check_decoding(signal)

    def create(self, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> "MqttSource":
        return MqttSource(self, bindings, inbox, context)

    def shape(self, signal: Signal, zone: tzinfo, asset: str) -> Shape:
        """A signal's own keys win."""
        ignored = frozenset(self.ignore_fields + signal.ignore_fields)
        time = for_asset(signal.time_field or self.time_field or "", asset)
        quality = signal.quality_field or self.quality_field
        return Shape(
            time=time if time and time not in ignored else None,
            quality=None if quality in ignored else quality,
            tag=self.tag_field,
            value=self.value_field,
            records=signal.records_field or self.records_field,
            codes=signal.quality_codes or self.quality_codes,
            ignored=ignored,
            zone=zone,
            timed=self.time == "source",
        )


@dataclass(slots=True)
class _Route:
    readers: list[Reader] = field(default_factory=list)
    proofs: list[Proof] = field(default_factory=list)
    alone: bool = False  # it has one reader, which no other topic reaches
    lasting: bool = False  # some of its signals never expire
    guarded: bool = False  # some of its signals depend on a proof, or never expire
    shortcut: Shortcut | None = None
    until_next_try: int = 0  # messages that are read in full before a shortcut is sought again


class MqttSource(Handler):
    def __init__(self, settings: MqttSettings, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> None:
        self._inbox = inbox
        self._lasting = np.array([each.signal.max_age == NEVER for each in bindings], bool)
        self._holds = Holds(inbox)
        self._holds.known[:] = ~self._lasting
        self._rereading = np.zeros(len(bindings), bool)  # heard live, and then forgotten in a stall
        self._proofs = Proofs(settings, bindings, context.clock)
        self._by_filter = _routes(settings, bindings, self._proofs, inbox, context.timezone or UTC)
        self._wildcards = Filters(filter(has_wildcard, self._by_filter))
        self._by_topic: dict[str, _Route] = {}
        self._review_at = 0.0 if self._proofs.all or self._lasting.any() else math.inf
        self._connection = Connection(settings, inbox, context, self, filters=self._by_filter, qos=settings.qos)
        self._review()
        self.on_read(0, 0)

    async def run(self) -> None:
        await self._connection.run()

    def on_dialled(self) -> None:
        self._inbox.problems.clear()

    def on_up(self) -> None:
        for topic in self._connection.refused:
            for reader in self._by_filter[topic].readers:
                self._holds.known[reader.indexes] = False
                self._inbox.problems |= dict.fromkeys(reader.indexes, f'the broker refuses to let us read "{topic}"')
        self._holds.insist()

    def on_read(self, arrival: int, age: int) -> None:
        self._add: AddRow = partial(self._inbox.add_row, arrival)
        self._arrival, self._age = arrival, age

    def on_message(self, message: MQTTMessage) -> None:
        topic, payload = message.topic, message.payload
        route = self._by_topic.get(topic) or self._route(topic)
        add, age = self._add, self._age
        if age or route.guarded or message.retain:
            add = partial(self._add_with_care, age, message.retain)
            for proof in route.proofs:
                self._proofs.hear(proof, message, age)
        if route.shortcut and (row := route.shortcut.read(payload)):
            add(route.readers[0].indexes, row[0], row[1], _GOOD)
        elif payload and route.readers:  # an empty payload only deletes a retained message
            self._read_in_full(route, topic, payload, add)

    def on_turn(self) -> None:
        if self._proofs.changed or monotonic() >= self._review_at:
            self._review_at = monotonic() + REVIEW
            self._review()

    def on_overflow(self) -> None:
        """A change or a last will may be among what the broker dropped, so ask again for what it retains."""
        self._rereading |= self._holds.known & self._lasting
        self._holds.forget(np.flatnonzero(self._lasting), None)
        self._proofs.question()
        self._connection.subscribe([name for name, route in self._by_filter.items() if route.lasting or route.proofs])

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self._holds.known[:] = ~self._lasting
        self._rereading[:] = False
        self._proofs.reset()
        self._review()

    def _read_in_full(self, route: _Route, topic: str, payload: bytes | bytearray, add: AddRow) -> None:
        route.shortcut, problem = None, None
        try:
            document = parse_values(payload)
        except Malformed as error:
            for reader in route.readers:
                self._on_unreadable(reader, error)
            raise
        for reader in route.readers:
            try:
                reader.read(document, topic, add)
            except Malformed as error:
                self._on_unreadable(reader, error)
                problem = error
        if problem:
            raise problem
        route.until_next_try -= 1
        if route.until_next_try < 0 and route.alone:
            route.shortcut = route.readers[0].shortcut(payload, document)
            route.until_next_try = TRY_EVERY

    def _on_unreadable(self, reader: Reader, error: Malformed) -> None:
        if not isinstance(error, Unmatched):  # it may have been a change
            self._holds.forget(np.compress(self._lasting[reader.indexes], reader.indexes), self._arrival)
            reader.blame(str(error))

    def _route(self, topic: str) -> _Route:
        filters = dict.fromkeys([topic, *self._wildcards.matching(topic)])
        routes = [self._by_filter[each] for each in filters if each in self._by_filter]
        if len(self._by_topic) > len(self._by_filter) + MAX_ROUTES:
            self._by_topic.clear()
        merged = _Route()
        for each in routes:
            merged.readers += each.readers
            merged.proofs += each.proofs
            merged.guarded |= each.guarded
        return self._by_topic.setdefault(topic, routes[0] if len(routes) == 1 else merged)

    def _add_with_care(
        self, age: int, retained: bool, indexes: "array[int]", values: bytes, time: int, status: int
    ) -> None:
        if not retained:
            self._proofs.confirm(indexes)
        elif not time:
            # It may be years old. It counts only where values never expire and something shows the publisher alive.
            kept = (self._lasting if self._proofs.all else self._rereading)[indexes]
            if not kept.any():
                return self._inbox.count("retained")
            indexes = array("i", compress(indexes, kept))
            values = np.frombuffer(values)[kept].tobytes()
        if (age and not time) or (retained and not self._holds.known[indexes].any()):
            status |= FIRST
        self._add(indexes, values, time or -age, status)
        return self._holds.heard(indexes)

    def _review(self) -> None:
        doubted = self._lasting & self._connection.lag.in_doubt
        doubted[self._proofs.unproven()] = True
        self._holds.doubt(doubted)


def _routes(
    settings: MqttSettings, bindings: Sequence[Binding], proofs: Proofs, inbox: Inbox, zone: tzinfo
) -> dict[str, _Route]:
    """By filter."""
    routes: dict[str, _Route] = defaultdict(_Route)
    by_topic: dict[str, list[tuple[int, Binding]]] = defaultdict(list)
    for index, binding in enumerate(bindings):
        by_topic[for_asset(binding.signal.topic or "", binding.asset)].append((index, binding))
    for topic, signals in by_topic.items():
        lasting = any(binding.signal.max_age == NEVER for _, binding in signals)
        readers = readers_of(settings, signals, inbox, zone)
        alone = len(readers) == 1 and not has_wildcard(topic)
        routes[topic] = _Route(readers, [], alone, lasting, lasting or bool(proofs.all))
    for proof in proofs.all:
        routes[proof.topic].proofs.append(proof)
        routes[proof.topic].guarded = True
    return dict(routes)


def readers_of(settings: MqttSettings, signals: Signals, inbox: Inbox, zone: tzinfo) -> list[Reader]:
    """For the signals of one topic: a reader for each shape, which is nearly always one."""
    by_keys: dict[Any, list[tuple[int, Binding]]] = defaultdict(list)
    for index, binding in signals:
        asset, _, signal = binding
        time = for_asset(signal.time_field or settings.time_field or "", asset)
        by_keys[time, *_SHAPING_KEYS(signal)].append((index, binding))
    readers = []
    for keys, own in by_keys.items():
        others = [each for other, theirs in by_keys.items() if other != keys for each in theirs]
        asset, _, signal = own[0][1]
        readers.append(Reader(settings.shape(signal, zone, asset), own, inbox, others))
    return readers
