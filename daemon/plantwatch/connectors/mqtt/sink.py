"""Results as retained JSON messages, with a status topic and a backfill of what an outage held up."""

import asyncio
from collections.abc import Sequence
from itertools import repeat

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.backfill import Backfill
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.events import EventSender
from plantwatch.connectors.mqtt.handler import Handler
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSinkSettings, Version
from plantwatch.connectors.mqtt.topics import check_topic
from plantwatch.connectors.source import SourceSettings
from plantwatch.engine.events.event import Event
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.state.outbox import Message
from plantwatch.values.errors import UserError


class MqttSinkSettings(BrokerSinkSettings, frozen=True, kw_only=True):
    version: Version = "auto"  # under 3.1.1 a broker acknowledges a result that its access rules refuse
    prefix: str = "plantwatch"
    qos: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_topic("prefix", self.prefix, wildcards=False)
        if self.prefix.startswith("$") or self.prefix.endswith("/"):
            raise UserError(f'prefix "{self.prefix}" may not begin with $ or end with /')
        if self.qos not in (0, 1):
            raise UserError("qos must be 0 or 1")

    def topics(self, batch: Batch) -> list[str]:
        return [f"{self.prefix}/{asset}/{batch.name}" for asset in batch.assets]

    def check_loop(self, batches: Sequence[Batch], source: SourceSettings, bindings: Sequence[Binding]) -> None:
        topics = [topic for batch in batches for topic in self.topics(batch)]
        topics += [f"{topic}/backfill" for topic in topics]
        self.refuse_loop([*topics, f"{self.prefix}/status", f"{self.prefix}/events"], source, bindings, "prefix")

    def create(self, name: str, link: Link, context: Context) -> "MqttSink":
        return MqttSink(name, self, link, context)


class MqttSink(Handler):
    def __init__(self, name: str, settings: MqttSinkSettings, link: Link, context: Context) -> None:
        self._settings = settings
        self._status = f"{settings.prefix}/status" + ("" if context.shard is None else f"/{context.shard}")
        self._connection = Connection(settings, link, context, self)
        self._backfill = Backfill(name, settings, link, context)
        self._events = EventSender(name, f"{settings.prefix}/events", link, context)
        self._topics: dict[Batch, list[str]] = {}
        self._current: set[str] = set()
        self._owed: dict[str, bytes] = {}  # by topic, the newest result that the broker may not have
        self._cleared_at: int | None = None  # the place in the send queue by which the leftovers are gone

    def configure(self, batches: Sequence[Batch]) -> None:
        self._topics = {batch: self._settings.topics(batch) for batch in batches}
        self._current = {self._status, *(topic for topics in self._topics.values() for topic in topics)}
        self._owed = {topic: payload for topic, payload in self._owed.items() if topic in self._current}
        if self._connection.up:
            self._clear_leftovers()

    def publish(self, results: Results) -> None:
        if not results.repeat and (topics := self._topics.get(results.batch)):
            messages = list(zip(topics, results.payloads, repeat(self._settings.qos), repeat(True)))
            if not self._connection.send(messages):
                self._keep(messages)

    def announce(self, events: Sequence[Event]) -> None:
        self._events.add(events)

    async def run(self) -> None:
        sending = asyncio.create_task(self._events.run(self._connection))
        try:
            await self._backfill.run(self._connection, self._as_backfill)
        finally:
            sending.cancel()
            await asyncio.wait([sending])

    def will(self) -> Outgoing:
        return self._status, b"offline", 1, True

    def farewell(self) -> list[Outgoing]:
        return [self.will()]

    def on_up(self) -> None:
        newest = [(topic, payload, self._settings.qos, True) for topic, payload in self._owed.items()]
        self._connection.send([*newest, (self._status, b"online", 1, True)])
        self._owed = {}
        self._clear_leftovers()
        self._backfill.allowed.set()
        self._events.due.set()

    def on_turn(self) -> None:
        if self._cleared_at is not None and self._connection.queue.settled >= self._cleared_at:
            self._cleared_at = None
            self._note_retained(self._current)

    def on_refused(self, message: Outgoing) -> None:
        if _is_live_result(message):
            self._backfill.keep([message[:2]])
            self._backfill.allowed.set()

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self._backfill.allowed.clear()
        self._keep(list(filter(_is_live_result, unsettled)))

    def _keep(self, messages: Sequence[Outgoing]) -> None:
        unsent = [message[:2] for message in messages]
        self._owed.update(each for each in unsent if each[0] in self._current)
        self._backfill.keep(unsent)

    def _as_backfill(self, unsent: list[Message]) -> list[Outgoing]:
        return [(f"{topic}/backfill", payload, 1, False) for topic, payload in unsent]

    def _clear_leftovers(self) -> None:
        """Delete what an earlier config left retained, in this run or another. It stays noted until that is done."""
        leftovers = set(self._backfill.outbox.notes.get("retained", b"").decode().splitlines()) - self._current
        self._note_retained(self._current | leftovers)
        self._connection.send([(topic, b"", 1, True) for topic in sorted(leftovers)])
        self._cleared_at = self._connection.queue.accepted

    def _note_retained(self, topics: set[str]) -> None:
        self._backfill.outbox.note("retained", "\n".join(sorted(topics)).encode())


def _is_live_result(message: Outgoing) -> bool:
    _, payload, _, retained = message
    return retained and payload.startswith(b"{")
