"""What subscribing and polling share: a heartbeat that proves the session, and the way from a value to the inbox."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from asyncua import ua
from asyncua.ua import uaerrors
from asyncua.ua.object_ids import ObjectIds

from plantwatch.connectors.opcua.items import Items
from plantwatch.connectors.opcua.readings import Decoder, Readings
from plantwatch.connectors.opcua.session import Session, namespace_table
from plantwatch.connectors.opcua.structures import Structures
from plantwatch.connectors.opcua.units import Units
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.connectors.source import Inbox
from plantwatch.engine.arrays import Indexes
from plantwatch.values.errors import UserError
from plantwatch.values.times import from_datetime

# How a read fails when a device behind the server is dead or busy. That must not cost the session.
DEVICE_TROUBLE = (
    TimeoutError,
    uaerrors.BadTimeout,
    uaerrors.BadRequestTimeout,
    uaerrors.BadResourceUnavailable,
    uaerrors.BadTcpServerTooBusy,
    uaerrors.BadServerTooBusy,
    uaerrors.BadNoCommunication,
    uaerrors.BadCommunicationError,
)
UNITS_PER_BEAT = 100
_HEARTBEAT = (
    ObjectIds.Server_ServerStatus_CurrentTime,
    ObjectIds.Server_ServerStatus_State,
    ObjectIds.Server_NamespaceArray,
)


@dataclass(frozen=True)
class Pace:
    """Times are seconds on the host's clock, which the service's runs `speed` times as fast as."""

    sampling: float
    publishing: float
    timeout: float
    audit_rate: int
    items_per_subscription: int | None
    speed: int

    @property
    def beat(self) -> float:
        """The time between heartbeats, audits and keep-alive messages."""
        return self.timeout / 10

    @property
    def queue(self) -> int:
        """The changes of one node that the server keeps for us, so that `mean` gets every sample."""
        return max(10, math.ceil(4 * self.publishing / self.sampling))


class Feed:
    """The values of one session."""

    def __init__(self, session: Session, wanted: Wanted, pace: Pace, inbox: Inbox) -> None:
        self._session, self._wanted, self._pace, self._inbox = session, wanted, pace, inbox
        self._items = Items(wanted, inbox)
        self._units = Units(session, wanted, inbox)
        self._structures = Structures(session)
        self._decoder = Decoder(wanted, self._structures)
        self._namespaces: list[str] | None = None
        self._ids: list[ua.NodeId | None] = [None] * wanted.size
        self._offsets: deque[int] = deque(maxlen=10)
        self._ended = False  # a value that came after the link went down would stand as good, with nothing to follow it

    async def run(self) -> None:
        """Fill the inbox. Raises once the session is no longer to be trusted."""
        await self._heartbeat()
        await self._prepare()
        self._report_up()
        beat = self._pace.beat
        loops: list[Coroutine[Any, Any, None]] = [
            self._follow(),
            repeat(self._watch, beat / 2),
            repeat(self._heartbeat, beat),
            repeat(self._review, self._pace.timeout),
        ]
        # Not a TaskGroup: on Python 3.11 it takes asyncua's subclass of CancelledError for a failure.
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            await asyncio.gather(*tasks)
        finally:
            self._ended = True
            for task in tasks:
                task.cancel()

    async def _prepare(self) -> None:
        """What must succeed before the link counts as up."""

    async def _follow(self) -> None:
        """Keep the values coming."""
        raise NotImplementedError

    def _silence(self) -> str | None:
        """Why the values that we hold are in doubt just now. Raises if only a new session can help."""
        raise NotImplementedError

    async def _watch(self) -> None:
        """Never waits for the network, so the link goes down on time however long a request hangs."""
        if cause := self._silence():
            self._inbox.set_down(cause)
        elif not self._inbox.up:
            self._items.resume(np.arange(self._wanted.size))  # nothing was lost meanwhile
            self._report_up()

    async def _heartbeat(self) -> None:
        server_time, state, namespaces = await self._session.standard_values(*_HEARTBEAT)
        self._measure_offset(server_time)
        if isinstance(state, int) and state != ua.ServerState.Running:
            name = next((each.name for each in ua.ServerState if each == state), state)
            raise UserError(f"the server's state is {name}, not Running")
        if namespace_table(namespaces) != self._namespaces:
            ids = self._wanted.resolve(namespaces)
            if any(old is not None and old != new for old, new in zip(self._ids, ids, strict=True)):
                raise UserError("the server has changed its namespaces")
            self._namespaces, self._ids = namespaces, ids
        await self._structures.verify()

    async def _review(self) -> None:
        """Look for changes that nobody tells us of: to the certificate folder, and to the nodes' units."""
        self._session.check_trust()
        items = self._units.items
        for start in range(0, len(items), UNITS_PER_BEAT):
            with suppress(*DEVICE_TROUBLE):
                changed = await self._units.read(items[start : start + UNITS_PER_BEAT])
                if changed and self._inbox.up:
                    self._items.resume(np.array(changed))
            await asyncio.sleep(self._pace.beat)

    async def _read(self, items: Indexes, max_age: float) -> Readings:
        """The server may answer from its cache, if that is no older than `max_age` seconds."""
        data = await self._session.read(list(self._nodes_of(items.tolist()).values()), max_age * 1000)
        return await self._decoder.decode(items, data, self._ids)

    def _nodes_of(self, items: Sequence[int]) -> dict[int, ua.NodeId]:
        """Leaves out the items whose namespace the server lacks."""
        return {item: node for item in items if (node := self._ids[item]) is not None}

    def _without_namespace(self, items: Sequence[int]) -> dict[int, str]:
        return {item: self._wanted.why_unresolved(item) for item in items if self._ids[item] is None}

    def _refuse(self, tried: Indexes, refusals: dict[int, str]) -> None:
        self._items.refuse(np.array(list(refusals), np.intp))
        self._wanted.set_refused(tried, refusals)
        if self._inbox.up:
            self._report_up()

    def _measure_offset(self, server_time: object) -> None:
        """Caching and the network only make a server's time look older, so the least difference is the truest."""
        if isinstance(server_time, datetime) and server_time.year > 1601:
            self._offsets.append(time.time_ns() - from_datetime(server_time))
            self._inbox.measured_offset = min(self._offsets)

    def _report_up(self) -> None:
        self._inbox.set_up()
        self._inbox.detail = self._wanted.summary()


async def repeat(step: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        await step()
