"""Keep a sink's messages while its broker is away, and send them afterwards."""

import asyncio
import math
from collections.abc import Callable, Sequence

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSinkSettings, publishing_rate
from plantwatch.state.outbox import Backlog, Message, Outbox, outbox_path

RATE = 2_000  # messages a second; a broker drops what its subscribers cannot take in
RETRY = 10.0  # seconds before what the broker has refused is offered again

Wrap = Callable[[list[Message]], list[Outgoing]]


class Backfill:
    def __init__(self, name: str, settings: BrokerSinkSettings, link: Link, context: Context) -> None:
        self.outbox = Outbox(outbox_path(context.state_dir, settings.kind, name), int(settings.outbox_mb * 1e6))
        self.allowed = asyncio.Event()  # the sink sets it once the present is published
        self._link = link
        self._rate = min(RATE, publishing_rate(settings))
        self._kept = False  # since the last look at the outbox

    def keep(self, messages: Sequence[Message]) -> None:
        if messages:
            self.outbox.add(messages)
            self._kept = True
            self._report()

    async def run(self, connection: Connection, wrap: Wrap) -> None:
        """Run the connection, and send the backlog whenever that is allowed."""
        await self.outbox.open()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(connection.run())
                while True:
                    self._report()
                    await self.allowed.wait()
                    await self._send_all(connection, wrap)
        finally:
            await self.outbox.close()

    async def _send_all(self, connection: Connection, wrap: Wrap) -> None:
        """Until the outbox is empty, or sending is no longer allowed."""
        while self.allowed.is_set():
            self._kept = False
            if batch := await self.outbox.oldest():
                if not await connection.deliver([]):  # the present goes first
                    return
                await self._send(batch, connection, wrap)
            elif self._kept or self.outbox.waiting:  # the disk is slow, or would not be read
                await asyncio.sleep(1)
            else:
                self.allowed.clear()
            self._report()

    async def _send(self, batch: Backlog, connection: Connection, wrap: Wrap) -> None:
        """What the broker refuses stays in the outbox."""
        size = math.ceil(self._rate / 4)  # so that live results never wait long behind them
        kept: list[Message] = []
        for start in range(0, len(batch.messages), size):
            messages = batch.messages[start : start + size]
            if not self.allowed.is_set():
                return await asyncio.sleep(0.1)
            sent = wrap(messages)
            refused = await connection.offer(sent)
            if refused is None:  # the link has failed
                return await asyncio.sleep(0.1)
            if refused:  # only QoS 1 is ever refused, and such messages are wrapped one for one
                kept += [message for message, each in zip(messages, sent, strict=True) if each in refused]
            await asyncio.sleep(len(messages) / RATE)
        if kept and len(kept) == len(batch.messages):
            return await asyncio.sleep(RETRY)
        self.keep(kept)  # behind the rest, which may be welcome
        return await self.outbox.remove(batch)

    def _report(self) -> None:
        self._link.backlog = self.outbox.waiting
        self._link.counts["dropped"] = self.outbox.dropped
