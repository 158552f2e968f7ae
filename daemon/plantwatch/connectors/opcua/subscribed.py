"""Values by subscription, and the checks that they still tell the truth.

Each part of a server can fail alone. Beside the heartbeat, keep-alive messages prove each subscription, and reading the
nodes that have gone quiet proves each item.
"""

import math
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
from asyncua import ua

from plantwatch.connectors.opcua.feed import DEVICE_TROUBLE, Feed, Pace, repeat
from plantwatch.connectors.opcua.items import WAITING
from plantwatch.connectors.opcua.session import Session
from plantwatch.connectors.opcua.subscription import Subscription
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.connectors.source import Inbox
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.log import take
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.times import MILLISECOND

MARGIN = 200 * MILLISECOND  # added to the sampling and publishing intervals to give the lateness
# In a status code (OPC 10000-4, "StatusCode bit assignments").
_INFO_BITS, _OVERFLOW = 0x0C80, 0x0480
_SEMANTICS_CHANGED, _STRUCTURE_CHANGED = 0x4000, 0x8000


class SubscribedFeed(Feed):
    def __init__(self, session: Session, wanted: Wanted, pace: Pace, inbox: Inbox) -> None:
        super().__init__(session, wanted, pace, inbox)
        self._subscriptions: list[Subscription] = []
        self._per_subscription = pace.items_per_subscription or session.stated.get("subscription") or 2**32

    async def _prepare(self) -> None:
        for _ in range(math.ceil(self._wanted.size / self._per_subscription)):
            subscription = Subscription(self._session, self._pace, self._inbox, self._notified)
            try:
                await subscription.create()
            except ua.uaerrors.BadTooManySubscriptions:
                if self._subscriptions:
                    return
                raise UserError(
                    "the server has no subscription to spare (BadTooManySubscriptions); free one, or set poll = true"
                ) from None
            self._subscriptions.append(subscription)

    async def _follow(self) -> None:
        await self._monitor(np.arange(self._wanted.size))
        await repeat(self._audit, self._pace.beat)

    def _silence(self) -> str | None:
        for subscription in self._subscriptions:
            subscription.check()
        return "the server has fallen silent" if any(each.overdue() for each in self._subscriptions) else None

    async def _heartbeat(self) -> None:
        await super()._heartbeat()
        for subscription in self._subscriptions:
            subscription.server_answered()

    async def _notified(self, notifications: list[Any], sent: datetime | None) -> None:
        """The next message is not asked for until this returns, so values keep their order."""
        self._measure_offset(sent)
        if not notifications or self._ended:
            return
        items = np.array([each.ClientHandle for each in notifications], np.intp)
        readings = await self._decoder.decode(items, [each.Value for each in notifications], self._ids)
        if (readings.codes & (_INFO_BITS | _SEMANTICS_CHANGED | _STRUCTURE_CHANGED)).any():
            await self._heed_flags(self._wanted.item_of[readings.signals], readings.codes)
        self._count_full_queues(items)
        if not self._ended:
            self._items.update(readings)

    def _count_full_queues(self, items: Indexes) -> None:
        """Some servers, such as asyncua's, drop values without setting the overflow bit.

        A queue that fills between two messages shows only that the server samples faster than it was asked to.
        """
        pace = self._pace
        full = np.flatnonzero(np.bincount(items) >= pace.queue)
        if len(full := full[self._items.quiet_for(full) > pace.queue * pace.sampling]):
            text = f"the server's queue for {self._wanted.texts[full[0]]} was full, so it may have dropped values"
            self._inbox.count("overflows", text, len(full))

    async def _heed_flags(self, items: Indexes, codes: Any) -> None:
        texts = self._wanted.texts
        if len(lost := items[codes & _INFO_BITS == _OVERFLOW]):
            self._inbox.count("dropped", f"the server's queue for {texts[lost[0]]} overflowed", len(lost))
        if (codes & _STRUCTURE_CHANGED).any():
            await self._structures.verify()
        if len(changed := items[codes & _SEMANTICS_CHANGED > 0]):
            text = f"the unit or range of {texts[changed[0]]} has changed on the server"
            self._inbox.count("semantics_changed", text, len(changed))
            await self._units.find(self._nodes_of(changed.tolist()))
            self._items.expect(changed)  # the value that follows is the first of its kind

    async def _audit(self) -> None:
        """Try refused nodes again, and make anew any item that has stopped following its node."""
        if not self._inbox.up:  # every item is quiet then, and none is to blame
            return
        pace, items = self._pace, self._items
        delay = max((each.delay for each in self._subscriptions), default=0)
        due = items.due(pace.beat + delay, pace.timeout / 2, math.ceil(pace.audit_rate * pace.beat))
        live = np.array([(each := self._home(item)) and item in each.items for item in due.tolist()], bool)
        bad = items.have_status(due, Status.BAD)
        renew = [due[~live]]
        for some in due[live & ~bad], due[live & bad]:  # apart, so that a dead device holds up no other's audit
            with suppress(*DEVICE_TROUBLE):
                # Twice the intervals that the server granted: its cache is that fresh, so no device is asked.
                renew.append(await self._find_frozen(some, max_age=2 * delay))
        await self._monitor(np.concatenate(renew))

    async def _find_frozen(self, due: Indexes, max_age: float) -> Indexes:
        if not len(due):
            return due
        items, asked = self._items, time.monotonic()
        read = await self._read(due, max_age)
        frozen = items.audit(due, read, asked)
        waiting = items.have_status(due, WAITING)
        items.mark_bad(due[waiting])  # nothing follows these nodes, so no value of theirs may stand
        for subscription in {self._home(item) for item in due[frozen & waiting].tolist()}:
            assert subscription
            subscription.data_owed()
        if len(stopped := due[frozen & ~waiting]):
            example = self._wanted.texts[stopped[0]]
            self._inbox.count("frozen_items", f"the server stopped sending changes of {example}", len(stopped))
            items.expect(stopped)  # what was read bridges the moment until the new item's first value
            items.update(take(read, np.isin(self._wanted.item_of[read.signals], stopped)))
        return due[frozen]

    def _home(self, item: int) -> Subscription | None:
        index = item // self._per_subscription
        return self._subscriptions[index] if index < len(self._subscriptions) else None

    async def _monitor(self, items: Indexes) -> None:
        if not len(items):
            return
        refusals = self._without_namespace(items.tolist())
        wanted: defaultdict[Subscription, dict[int, ua.NodeId]] = defaultdict(dict)
        for item, node in self._nodes_of(items.tolist()).items():
            if subscription := self._home(item):
                wanted[subscription][item] = node
            else:
                refusals[item] = "BadTooManySubscriptions"
        self._items.expect(items)
        for subscription, nodes in wanted.items():
            await self._units.find(nodes)
            refusals |= await subscription.monitor(nodes)
            granted = round(subscription.delay * 1000) * MILLISECOND + MARGIN
            if granted > self._inbox.settings.default_lateness():
                self._inbox.granted_lateness = max(self._inbox.granted_lateness or 0, granted * self._pace.speed)
        self._refuse(items, refusals)
