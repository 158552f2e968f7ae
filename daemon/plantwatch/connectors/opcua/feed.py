"""One session's subscriptions, and the checks that they still tell the truth.

Three checks, since each part of a server can fail alone: a heartbeat proves the session, keep-alive messages prove each
subscription, and reading the nodes that have gone quiet proves each item.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
from asyncua import ua
from asyncua.ua.object_ids import ObjectIds

from plantwatch.connectors.opcua.items import WAITING, Indexes, Items, decode
from plantwatch.connectors.opcua.nodes import NodeName
from plantwatch.connectors.opcua.session import Session
from plantwatch.connectors.opcua.subscription import Pace, Subscription
from plantwatch.connectors.source import Inbox
from plantwatch.engine.log import take
from plantwatch.values.errors import UserError
from plantwatch.values.times import MILLISECOND, from_datetime

log = logging.getLogger(__name__)

MARGIN = 200 * MILLISECOND  # added to the sampling and publishing intervals to give the lateness
_FLAGS = (  # in a status code (OPC 10000-4, "StatusCode bit assignments")
    (0x0C80, 0x0480, "dropped", "the server's queue for {} overflowed"),
    (0x4000, 0x4000, "semantics_changed", "the unit or range of {} has changed on the server; check the signal's unit"),
)
_HEARTBEAT = (
    ObjectIds.Server_ServerStatus_CurrentTime,
    ObjectIds.Server_ServerStatus_State,
    ObjectIds.Server_NamespaceArray,
)


@dataclass
class Nodes:
    """What a source wants, item by item. It outlives the sessions."""

    texts: list[str]  # as the config has them
    names: list[NodeName]
    item_of: Indexes  # [signals]
    problems: dict[int, str] = field(default_factory=dict)

    def resolve(self, namespaces: list[str]) -> list[ua.NodeId | None]:
        """From here on an index stands for the URI that it has now, in case the server later orders them otherwise."""
        self.names = [name.by_uri(namespaces) for name in self.names]
        return [name.resolve(namespaces) for name in self.names]


class Feed:
    def __init__(self, session: Session, nodes: Nodes, pace: Pace, inbox: Inbox) -> None:
        self._session, self._nodes, self._pace, self._inbox = session, nodes, pace, inbox
        self._items = Items(nodes.item_of, inbox)
        self._namespaces: list[str] | None = None
        self._ids: list[ua.NodeId | None] = [None] * self._items.size
        self._subscriptions: list[Subscription] = []
        self._per_subscription = pace.items_per_subscription or session.limits.get("subscription") or 2**32
        self._offsets: deque[int] = deque(maxlen=10)
        self._ended = False  # a value that came after the link went down would stand as good, with nothing to follow it

    async def run(self) -> None:
        """Fill the inbox. Raises once the session is no longer to be trusted."""
        await self._heartbeat()
        await self._subscribe()
        self._report_up()
        # Not a TaskGroup: on Python 3.11 it takes asyncua's subclass of CancelledError for a failure.
        beat = self._pace.beat
        loops = _repeat(self._watch, beat / 2), _repeat(self._heartbeat, beat), self._keep_items()
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            await asyncio.gather(*tasks)
        finally:
            self._ended = True
            for task in tasks:
                task.cancel()

    async def _keep_items(self) -> None:
        await self._monitor(np.arange(self._items.size))
        await _repeat(self._audit, self._pace.beat)

    async def _subscribe(self) -> None:
        for _ in range(math.ceil(self._items.size / self._per_subscription)):
            subscription = Subscription(self._session, self._pace, self._notified)
            try:
                await subscription.create()
            except ua.uaerrors.BadTooManySubscriptions:
                if self._subscriptions:
                    return
                raise
            self._subscriptions.append(subscription)

    def _notified(self, notifications: list[Any], sent: datetime | None) -> None:
        self._measure_offset(sent)
        if notifications and not self._ended:
            items = np.array([each.ClientHandle for each in notifications], np.intp)
            readings = decode([each.Value for each in notifications])
            self._items.update(items, readings)
            for mask, bits, kind, text in _FLAGS:
                if len(flagged := items[readings.codes & mask == bits]):
                    self._inbox.count(kind, text.format(self._nodes.texts[flagged[0]]), len(flagged))

    def _measure_offset(self, server_time: object) -> None:
        """Caching and the network only make a server's time look older, so the least difference is the truest."""
        if isinstance(server_time, datetime) and server_time.year > 1601:
            self._offsets.append(time.time_ns() - from_datetime(server_time))
            self._inbox.measured_offset = min(self._offsets)

    async def _watch(self) -> None:
        """Never waits for the network, so the link goes down on time however long a request hangs."""
        for subscription in self._subscriptions:
            subscription.check()
        if any(subscription.overdue() for subscription in self._subscriptions):
            self._inbox.set_down("the server has fallen silent")
        elif not self._inbox.up:
            self._items.resume()
            self._report_up()

    async def _heartbeat(self) -> None:
        server_time, state, namespaces = await self._session.standard_values(*_HEARTBEAT)
        self._measure_offset(server_time)
        if isinstance(state, int) and state != ua.ServerState.Running:
            name = next((each.name for each in ua.ServerState if each == state), state)
            raise UserError(f"the server's state is {name}, not Running")
        if not isinstance(namespaces, list):
            raise UserError("the server does not give its namespace table")
        if namespaces != self._namespaces:
            ids = self._nodes.resolve(namespaces)
            if any(old is not None and old != new for old, new in zip(self._ids, ids, strict=True)):
                raise UserError("the server has changed its namespaces")
            self._namespaces, self._ids = namespaces, ids
        for subscription in self._subscriptions:
            subscription.server_answered()

    async def _audit(self) -> None:
        """Try refused nodes again, and make anew any item that has stopped following its node."""
        if not self._inbox.up:  # every item is quiet then, and none is to blame
            return
        pace, items = self._pace, self._items
        grace = pace.beat + max((each.delay for each in self._subscriptions), default=0)
        due = items.due(grace, pace.timeout / 2, math.ceil(pace.audit_rate * pace.beat))
        live = np.array([(each := self._home(item)) and item in each.items for item in due.tolist()], bool)
        frozen = due[:0]
        with suppress(TimeoutError):  # one dead device behind a gateway must not cost the session
            frozen = await self._find_frozen(due[live])
        await self._monitor(np.concatenate([due[~live], frozen]))

    async def _find_frozen(self, due: Indexes) -> Indexes:
        items, asked = self._items, time.monotonic()
        nodes = [node for item in due.tolist() if (node := self._ids[item])]
        read = decode(await self._session.read(nodes, self._pace.sampling * 1000))
        frozen = items.audit(due, read, asked)
        waiting = items.status[due] == WAITING
        items.mark_bad(due[waiting])  # nothing follows these nodes, so no value of theirs may stand
        for subscription in {self._home(item) for item in due[frozen & waiting].tolist()}:
            assert subscription
            subscription.data_owed()
        if len(stopped := np.flatnonzero(frozen & ~waiting)):
            example = self._nodes.texts[due[stopped[0]]]
            self._inbox.count("frozen_items", f"the server stopped sending changes of {example}", len(stopped))
            items.expect(due[stopped])  # what was read bridges the moment until the new item's first value
            items.update(due[stopped], take(read, stopped))
        return due[frozen]

    def _home(self, item: int) -> Subscription | None:
        index = item // self._per_subscription
        return self._subscriptions[index] if index < len(self._subscriptions) else None

    async def _monitor(self, items: Indexes) -> None:
        refusals: dict[int, str] = {}
        wanted: defaultdict[Subscription, dict[int, ua.NodeId]] = defaultdict(dict)
        for item in items.tolist():
            if (node := self._ids[item]) is None:
                refusals[item] = f'the server has no namespace "{self._nodes.names[item].namespace}"'
            elif subscription := self._home(item):
                wanted[subscription][item] = node
            else:
                refusals[item] = "BadTooManySubscriptions"
        self._items.expect(items)
        for subscription, nodes in wanted.items():
            refusals |= await subscription.monitor(nodes)
            granted = round(subscription.delay * 1000) * MILLISECOND + MARGIN
            if granted > self._inbox.settings.default_lateness():
                self._inbox.granted_lateness = max(self._inbox.granted_lateness or 0, granted * self._pace.speed)
        if len(items):
            self._items.refuse(np.array(list(refusals), np.intp))
            self._report(items, refusals)

    def _report(self, tried: Indexes, refusals: dict[int, str]) -> None:
        """Name each refused node once, however often it is tried."""
        problems, news = self._nodes.problems, defaultdict(list)
        for item in tried.tolist():
            if problems.get(item) != refusals.get(item):
                news[refusals.get(item)].append(self._nodes.texts[item])
            problems.pop(item, None)
        problems |= refusals
        for cause, texts in news.items():
            for start in range(0, len(texts), 25):
                level, verb = (logging.WARNING, f"cannot monitor ({cause})") if cause else (logging.INFO, "monitoring")
                log.log(level, "%s: %s %s", self._inbox.name, verb, ", ".join(texts[start : start + 25]))
        if news:
            signals = enumerate(self._nodes.item_of.tolist())
            self._inbox.problems = {signal: problems[item] for signal, item in signals if item in problems}
        if self._inbox.up:
            self._report_up()

    def _report_up(self) -> None:
        self._inbox.set_up()
        if problems := self._nodes.problems:
            item = min(problems)
            self._inbox.detail = (
                f"{len(problems):,} of {self._items.size:,} nodes cannot be monitored, "
                f"such as {self._nodes.texts[item]}: {problems[item]}"
            )


async def _repeat(step: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        await step()
