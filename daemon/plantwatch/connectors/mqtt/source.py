"""Samples from plain MQTT topics."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC
from functools import partial
from itertools import compress
from time import monotonic

import numpy as np
from paho.mqtt.client import MQTTMessage

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.connection import Connection, Handler, Malformed
from plantwatch.connectors.mqtt.documents import MISSING, find, parse
from plantwatch.connectors.mqtt.holds import Holds
from plantwatch.connectors.mqtt.payloads import AddRow, Reader, Shape, Unmatched
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.mqtt.topics import Filters, check_topic, has_wildcard
from plantwatch.connectors.source import Inbox
from plantwatch.engine.log import FIRST
from plantwatch.engine.settings import Signal, for_asset
from plantwatch.values.errors import UserError
from plantwatch.values.quality import QualityCodes
from plantwatch.values.times import NEVER, SECOND, MaxAge

REVIEW = 0.25  # seconds between looks at the heartbeats
MAX_ROUTES = 100_000  # topics remembered, beyond those that signals name


class MqttSettings(BrokerSourceSettings, frozen=True, kw_only=True):
    qos: int = 0
    time_field: str = "time"
    quality_field: str = "quality"
    quality_codes: QualityCodes = "opc_da"
    tag_field: str = "tag"
    value_field: str = "value"
    records_field: str | None = None
    heartbeat: str | None = None
    heartbeat_timeout: MaxAge = MaxAge(30 * SECOND)
    status_topic: str | None = None
    status_field: str | None = None
    online: tuple[str, ...] = ("online", "true", "1")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.qos not in (0, 1):
            raise UserError("qos must be 0 or 1")
        for key in "heartbeat", "status_topic":
            if (topic := getattr(self, key)) is not None:
                check_topic(key, topic, wildcards=False)

    def check_signal(self, signal: Signal) -> None:
        if signal.topic is None:
            raise UserError('a signal of an MQTT source needs a "topic"')
        if signal.node or signal.metric:
            raise UserError('"node" and "metric" are not for an MQTT source; use "topic", "field" and "tag"')
        check_topic("topic", signal.topic, wildcards=True)

    def filters(self, bindings: Sequence[Binding]) -> list[str]:
        proofs = [topic for topic in (self.heartbeat, self.status_topic) if topic]
        return super().filters(bindings) + [for_asset(topic, each.asset) for topic in proofs for each in bindings]

    def create(self, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> "MqttSource":
        return MqttSource(self, bindings, inbox, context)


@dataclass(slots=True)
class _Proof:
    """A heartbeat or status topic, and the signals whose publisher it speaks for."""

    is_status: bool
    indexes: list[int] = field(default_factory=list)
    until: float = -math.inf  # the publisher is alive until then, on the clock's `elapsed`


@dataclass(slots=True)
class _Route:
    readers: list[Reader] = field(default_factory=list)
    proofs: list[_Proof] = field(default_factory=list)
    lasting: list[int] = field(default_factory=list)  # its signals that never expire
    guarded: bool = False  # some of its signals depend on a proof, or never expire


class MqttSource(Handler):
    def __init__(self, settings: MqttSettings, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> None:
        self._settings, self._inbox, self._clock = settings, inbox, context.clock
        self._lasting = np.array([each.signal.max_age == NEVER for each in bindings], bool)
        self._holds = Holds(inbox)
        self._holds.known[:] = ~self._lasting
        self._by_filter = _routes(settings, bindings, context, inbox.problems)
        self._proofs = [proof for route in self._by_filter.values() for proof in route.proofs]
        self._wildcards = Filters(filter(has_wildcard, self._by_filter))
        self._by_topic: dict[str, _Route] = {}
        self._review_at = 0.0 if self._proofs or self._lasting.any() else math.inf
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
                self._prove(proof, message, age)
        try:
            for reader in route.readers if payload else ():  # an empty payload only deletes a retained message
                reader.read(payload, add)
        except Malformed as error:
            if route.lasting and not isinstance(error, Unmatched):  # it may have been a change
                self._holds.forget(route.lasting, self._arrival)
            raise

    def on_turn(self) -> None:
        if monotonic() >= self._review_at:
            self._review_at = monotonic() + REVIEW
            self._review()

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self._holds.known[:] = ~self._lasting
        for proof in self._proofs:
            proof.until = -math.inf
        self._review()

    def _route(self, topic: str) -> _Route:
        filters = dict.fromkeys([topic, *self._wildcards.matching(topic)])
        routes = [self._by_filter[each] for each in filters if each in self._by_filter]
        if len(self._by_topic) > len(self._by_filter) + MAX_ROUTES:
            self._by_topic.clear()
        merged = _Route()
        for each in routes:
            merged.readers += each.readers
            merged.proofs += each.proofs
            merged.lasting += each.lasting
            merged.guarded |= each.guarded
        return self._by_topic.setdefault(topic, routes[0] if len(routes) == 1 else merged)

    def _add_with_care(
        self, age: int, retained: bool, indexes: "array[int]", values: bytes, time: int, status: int
    ) -> None:
        if retained and not time:
            # It may be years old. It counts only where values never expire and something proves the publisher alive.
            if not (self._proofs and (kept := self._lasting[indexes]).any()):
                return self._inbox.count("retained")
            indexes, values = array("i", compress(indexes, kept)), np.frombuffer(values)[kept].tobytes()
        if (age and not time) or (retained and not self._holds.known[indexes].any()):
            status |= FIRST
        self._add(indexes, values, time or -age, status)
        return self._holds.heard(indexes)

    def _prove(self, proof: _Proof, message: MQTTMessage, age: int) -> None:
        settings, now = self._settings, self._clock.elapsed()
        was_alive = proof.until > now
        if proof.is_status:
            proof.until, self._review_at = -math.inf, 0  # also if the payload proves unreadable
            said = parse(message.payload)
            said = find(said, settings.status_field) if settings.status_field else said
            if said is not MISSING and str(said).lower() in map(str.lower, settings.online):
                proof.until = math.inf
        elif not message.retain:
            proof.until = now - age + settings.heartbeat_timeout
            if not was_alive:
                self._review_at = 0

    def _review(self) -> None:
        doubted, now = self._lasting & self._connection.lag.stalled, self._clock.elapsed()
        doubted[[index for proof in self._proofs if proof.until <= now for index in proof.indexes]] = True
        self._holds.doubt(doubted)


def _routes(
    settings: MqttSettings, bindings: Sequence[Binding], context: Context, problems: dict[int, str]
) -> dict[str, _Route]:
    """By filter."""
    routes: dict[str, _Route] = defaultdict(_Route)
    signals: dict[tuple[str, str], list[tuple[int, str | None, str | None]]] = defaultdict(list)
    proofs: dict[tuple[str, bool], _Proof] = {}
    kinds = (settings.heartbeat, False), (settings.status_topic, True)
    templates = [(template, is_status) for template, is_status in kinds if template]
    for index, (asset, _, signal) in enumerate(bindings):
        topic, tag, name = for_asset(signal.topic or "", asset), signal.tag, signal.field
        key = topic, for_asset(signal.time_field or settings.time_field, asset)
        signals[key].append((index, tag and for_asset(tag, asset), name and for_asset(name, asset)))
        route = routes[topic]
        if signal.max_age == NEVER:
            route.lasting.append(index)
        route.guarded = bool(route.lasting or templates)
        for template, is_status in templates:
            proofs.setdefault((for_asset(template, asset), is_status), _Proof(is_status)).indexes.append(index)
    for (topic, _), proof in proofs.items():
        routes[topic].proofs.append(proof)
        routes[topic].guarded = True
    shape = Shape(
        time=settings.time_field,
        quality=settings.quality_field,
        tag=settings.tag_field,
        value=settings.value_field,
        records=settings.records_field,
        codes=settings.quality_codes,
        zone=context.timezone or UTC,
        timed=settings.time == "source",
    )
    for (topic, time_field), each in signals.items():
        routes[topic].readers.append(
            Reader(shape if time_field == shape.time else replace(shape, time=time_field), each, problems)
        )
    return dict(routes)
