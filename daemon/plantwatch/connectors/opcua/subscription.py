"""One subscription (OPC 10000-4, 5.14), and whether it is alive."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any

from asyncua import ua
from asyncua.ua.attribute_ids import AttributeIds

from plantwatch.connectors.opcua.feed import Pace
from plantwatch.connectors.opcua.session import VALUE_BYTES, Session
from plantwatch.connectors.source import Inbox
from plantwatch.values.errors import UserError

MAX_PER_MESSAGE = 5000  # notifications, which asyncua parses without a break for the event loop

Deliver = Callable[[list[Any], datetime | None], Awaitable[None]]  # takes notifications, and when they were sent


class Subscription:
    def __init__(self, session: Session, pace: Pace, inbox: Inbox, deliver: Deliver) -> None:
        self._session, self._pace, self._inbox, self._deliver = session, pace, inbox, deliver
        self.items: dict[int, int] = {}  # the server's id of each item, by our handle
        self._id = 0
        self._sampling = self._publishing = self._keep_alive = 0.0  # seconds, as granted; sampling is the slowest
        self._heard = time.monotonic()
        self._next_number: int | None = None
        self._answers_since_due = 0
        self._delivering = False  # meanwhile the server cannot send, and its silence is our doing
        self._owed_since: float | None = None
        self._fault: Exception | None = None

    @property
    def delay(self) -> float:
        """The most seconds that the server may take to send a change."""
        return self._sampling + self._publishing

    async def create(self) -> None:
        pace = self._pace
        keep_alive = max(1, int(pace.beat / pace.publishing))
        parameters = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=pace.publishing * 1000,
            RequestedLifetimeCount=max(3 * keep_alive, math.ceil(3 * pace.timeout / pace.publishing)),
            RequestedMaxKeepAliveCount=keep_alive,
            MaxNotificationsPerPublish=min(MAX_PER_MESSAGE, self._session.room // VALUE_BYTES),
        )
        granted = await self._session.services.create_subscription(parameters, self._published)
        self._id, self._publishing = granted.SubscriptionId, granted.RevisedPublishingInterval / 1000
        self._keep_alive = self._publishing * (granted.RevisedMaxKeepAliveCount + 1)  # some servers count one over
        self._heard = time.monotonic()

    async def monitor(self, nodes: Mapping[int, ua.NodeId]) -> dict[int, str]:
        """Make an item for each handle, in place of any that it has. Returns why the server refused some."""
        await self._session.in_chunks("monitor", self._delete, [self.items.pop(h) for h in nodes if h in self.items])
        pace = self._pace
        requests = [
            ua.MonitoredItemCreateRequest(
                ua.ReadValueId(node, AttributeIds.Value),
                ua.MonitoringMode.Reporting,
                ua.MonitoringParameters(handle, pace.sampling * 1000, QueueSize=pace.queue, DiscardOldest=True),
            )
            for handle, node in nodes.items()
        ]
        refusals = {}
        for handle, result in zip(nodes, await self._session.in_chunks("monitor", self._create, requests), strict=True):
            if result.StatusCode.is_bad():
                refusals[handle] = result.StatusCode.name
            else:
                self.items[handle] = result.MonitoredItemId
                self._sampling = max(self._sampling, result.RevisedSamplingInterval / 1000)
        return refusals

    def overdue(self) -> bool:
        """Whether even the keep-alive message is late."""
        return time.monotonic() - self._heard > self._keep_alive + 1.25 * self._pace.beat

    def server_answered(self) -> None:
        self._answers_since_due = self._answers_since_due + 1 if self.overdue() and not self._delivering else 0

    def data_owed(self) -> None:
        """An item has a value that it has not sent."""
        self._owed_since = self._owed_since or time.monotonic()

    def check(self) -> None:
        """Raise if the subscription has to be made anew."""
        now, timeout = time.monotonic(), self._pace.timeout
        if self._fault:
            raise self._fault
        if now - self._heard > self._keep_alive + timeout:
            raise TimeoutError
        owes = self._owed_since and now - self._owed_since > self.delay + timeout / 2
        if owes or self._answers_since_due > 1:
            raise UserError("the server still answers, but has stopped sending data")

    async def _published(self, result: Any) -> None:
        """asyncua's batch callback. It would swallow an exception, so `check` raises it."""
        try:
            if not self._fault:
                await self._receive(result.NotificationMessage)
        except Exception as error:
            self._fault = error

    async def _receive(self, message: Any) -> None:
        notifications: list[Any] = []
        for data in message.NotificationData or ():
            if isinstance(data, ua.StatusChangeNotification):  # asyncua also sends one when the socket closes
                raise UserError(f"the connection or the subscription has ended ({data.Status.name})")
            if isinstance(data, ua.DataChangeNotification):
                notifications += data.MonitoredItems or ()
        # A message that went missing, or that asyncua could not parse, may have held a node's last change.
        # A keep-alive carries the number of the next message with data; some servers give the last one's instead.
        number, expected = message.SequenceNumber, self._next_number
        if expected is not None and (number != expected if message.NotificationData else number > expected):
            self._inbox.count("gaps")
            raise UserError("a message from the server was lost")
        if message.NotificationData:
            self._next_number = number % 0xFFFFFFFF + 1
            self._owed_since = None
        self._heard, self._answers_since_due = time.monotonic(), 0
        self._delivering = True
        await self._deliver(notifications, message.PublishTime)
        self._heard, self._delivering = time.monotonic(), False

    async def _create(self, chunk: list[ua.MonitoredItemCreateRequest]) -> list[Any]:
        parameters = ua.CreateMonitoredItemsParameters(self._id, ua.TimestampsToReturn.Both, chunk)
        try:
            return await self._session.services.create_monitored_items(parameters)
        except ua.uaerrors.BadTooManyMonitoredItems:  # meant for each item, but some refuse the whole call
            return [ua.MonitoredItemCreateResult(ua.StatusCode("BadTooManyMonitoredItems"))] * len(chunk)

    async def _delete(self, chunk: list[int]) -> list[ua.StatusCode]:
        return await self._session.services.delete_monitored_items(ua.DeleteMonitoredItemsParameters(self._id, chunk))
