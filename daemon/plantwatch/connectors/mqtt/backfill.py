"""Keep a sink's messages while its broker is away, and send them afterwards."""

import asyncio
import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.handler import Handler
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSinkSettings, publishing_rate
from plantwatch.state.outbox import Backlog, Message, Outbox, outbox_path

RATE = 2_000  # messages a second; a broker drops what its subscribers cannot take in
RETRY = 10.0  # seconds before what the broker has refused is offered again

Wrap = Callable[[list[Message]], list[Outgoing]]


class Courier(Handler):
    """A second connection, under MQTT 5, for as long as there is a backlog.

    Under MQTT 3.1.1 a broker acknowledges a message that its access rules refuse, so we would delete our only copy.
    """

    def __init__(self, settings: BrokerSinkSettings, link: Link, context: Context) -> None:
        own = replace(settings, version="5", client_id=settings.client_id and f"{settings.client_id}-backfill")
        self._connection = Connection(own, _CourierLink(link), context, self)
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._evictions = 0  # times in a row that the sink's own connection ended as this one began

    async def connect(self, beside: Connection, tasks: asyncio.TaskGroup) -> Connection | None:
        """None if the broker will not have it: it may speak no MQTT 5, or allow one connection to a login."""
        if not self._task and self._evictions < 2:
            self._changed.clear()
            self._task = tasks.create_task(self._connection.run())
            await self._changed.wait()
            if self._connection.up:
                self._evictions = 0 if await beside.round_trip() else self._evictions + 1
        if not self._connection.up:
            await self.close()
        return self._connection if self._task else None

    async def close(self) -> None:
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.wait([task])

    def on_up(self) -> None:
        self._changed.set()

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self._changed.set()


class _CourierLink(Link):
    """Its troubles count for the sink, but its coming and going do not."""

    def __init__(self, sink: Link) -> None:
        super().__init__(f"{sink.name}, backfill")
        self.counts = sink.counts

    def set_up(self) -> None:
        self.up = True

    def set_down(self, detail: str) -> None:
        self.up = False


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

    async def run(self, connection: Connection, wrap: Wrap, courier: Courier | None = None) -> None:
        """Run the connection, and send the backlog whenever that is allowed."""
        await self.outbox.open()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(connection.run())
                while True:
                    self._report()
                    await self.allowed.wait()
                    await self._send_all(connection, wrap, courier, tasks)
                    if courier:
                        await courier.close()
        finally:
            await self.outbox.close()

    async def _send_all(
        self, connection: Connection, wrap: Wrap, courier: Courier | None, tasks: asyncio.TaskGroup
    ) -> None:
        """Until the outbox is empty, or sending is no longer allowed."""
        while self.allowed.is_set():
            self._kept = False
            if batch := await self.outbox.oldest():
                carrier = await courier.connect(connection, tasks) if courier else None
                courier = courier if carrier else None
                if not await connection.deliver([]):  # the present goes first
                    return
                await self._send(batch, carrier or connection, wrap)
            elif self._kept or self.outbox.waiting:  # the disk is slow, or would not be read
                await asyncio.sleep(1)
            else:
                self.allowed.clear()
            self._report()

    async def _send(self, batch: Backlog, connection: Connection, wrap: Wrap) -> None:
        """What the broker refuses stays in the outbox."""
        refused: list[Outgoing] = []
        connection.queue.on_refused = refused.append
        size = math.ceil(self._rate / 4)  # so that live results never wait long behind them
        kept: list[Message] = []
        for start in range(0, len(batch.messages), size):
            messages = batch.messages[start : start + size]
            if not self.allowed.is_set() or not await connection.deliver(sent := wrap(messages)):
                return await asyncio.sleep(0.1)
            if unwelcome := set(refused):  # only QoS 1 is ever refused, and such messages are wrapped one for one
                kept += [message for message, each in zip(messages, sent, strict=False) if each in unwelcome]
            await asyncio.sleep(len(messages) / RATE)
        if kept and len(kept) == len(batch.messages):
            return await asyncio.sleep(RETRY)
        self.keep(kept)  # behind the rest, which may be welcome
        return await self.outbox.remove(batch)

    def _report(self) -> None:
        self._link.backlog = self.outbox.waiting
        self._link.counts["dropped"] = self.outbox.dropped
