"""Keep a sink's messages while its broker is away, and send them afterwards."""

import asyncio
from collections.abc import Callable, Sequence
from urllib.parse import quote

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSinkSettings
from plantwatch.state.outbox import Message, Outbox

RATE = 2_000  # messages a second; a broker drops what its subscribers cannot take in


class Backfill:
    def __init__(self, name: str, settings: BrokerSinkSettings, link: Link, context: Context) -> None:
        path = context.state_dir / f"outbox-{settings.kind}-{quote(name, safe='')}.sqlite"
        self.outbox = Outbox(path, int(settings.outbox_mb * 1e6))
        self.allowed = asyncio.Event()  # the sink sets it once the present is published
        self._link = link
        self._kept = False  # since the last look at the outbox

    def keep(self, messages: Sequence[Message]) -> None:
        if messages:
            self.outbox.add(messages)
            self._kept = True
            self._report()

    async def run(self, connection: Connection, wrap: Callable[[list[Message]], list[Outgoing]]) -> None:
        """Run the connection, and send the backlog through it whenever that is allowed."""
        await self.outbox.open()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(connection.run())
                while True:
                    self._report()
                    await self.allowed.wait()
                    self._kept = False
                    if batch := await self.outbox.oldest():
                        if self.allowed.is_set() and await connection.deliver(wrap(batch.messages)):
                            await self.outbox.remove(batch)
                            await asyncio.sleep(len(batch.messages) / RATE)
                    elif self._kept or self.outbox.waiting:  # the disk is slow, or would not be read
                        await asyncio.sleep(1)
                    else:
                        self.allowed.clear()
        finally:
            await self.outbox.close()

    def _report(self) -> None:
        self._link.backlog = self.outbox.waiting
        self._link.counts["dropped"] = self.outbox.dropped
