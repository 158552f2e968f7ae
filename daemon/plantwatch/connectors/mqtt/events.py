"""Send events in order, by way of an outbox of their own, so that none waits behind a backlog of results."""

import asyncio
from collections.abc import Sequence

import msgspec

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt import backfill
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.engine.events.event import Event
from plantwatch.state.outbox import Outbox, outbox_path

OUTBOX_BYTES = 16_000_000


class EventSender:
    def __init__(self, name: str, topic: str, link: Link, context: Context) -> None:
        self.due = asyncio.Event()  # the sink sets it on connecting
        self._topic, self._link = topic, link
        self._outbox = Outbox(outbox_path(context.state_dir / "past", "mqtt", name), OUTBOX_BYTES)

    def add(self, events: Sequence[Event]) -> None:
        self._outbox.add([(self._topic, msgspec.json.encode(event.published())) for event in events])
        self.due.set()

    async def run(self, connection: Connection) -> None:
        await self._outbox.open()
        try:
            while True:
                await self.due.wait()
                self.due.clear()
                while connection.up and (batch := await self._outbox.oldest()):
                    refused = await connection.offer([(*message, 1, False) for message in batch.messages])
                    if refused is None:
                        break
                    await (asyncio.sleep(backfill.RETRY) if refused else self._outbox.remove(batch))
                if self._outbox.dropped:
                    self._link.counts["events_dropped"] = self._outbox.dropped
        finally:
            await self._outbox.close()
