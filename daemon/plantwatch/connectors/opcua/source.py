"""The OPC UA source: its settings, and a new session whenever the last one fails."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import ClassVar

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context
from plantwatch.connectors.opcua.connect import FAILURES, LOGIN_REFUSALS, Login, explain, open_session
from plantwatch.connectors.opcua.feed import Pace
from plantwatch.connectors.opcua.history.backfill import Backfill
from plantwatch.connectors.opcua.nodes import parse_node
from plantwatch.connectors.opcua.parts import parse_field
from plantwatch.connectors.opcua.polled import PolledFeed
from plantwatch.connectors.opcua.session import UNSUPPORTED, Limits, Session
from plantwatch.connectors.opcua.settings import HistorianSettings, ServerSettings
from plantwatch.connectors.opcua.subscribed import MARGIN, SubscribedFeed
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.connectors.source import Inbox
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError, at
from plantwatch.values.times import MILLISECOND, SECOND, Period

log = logging.getLogger(__name__)


class OpcUaSettings(ServerSettings, frozen=True, kw_only=True):
    on_change: ClassVar[bool] = True

    sampling: Period = Period(250 * MILLISECOND)
    publishing: Period = Period(250 * MILLISECOND)
    poll: bool = False
    audit_rate: int = 500
    items_per_subscription: int | None = None
    history: bool = True
    historian: HistorianSettings | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.audit_rate < 1 or (self.items_per_subscription is not None and self.items_per_subscription < 1):
            raise UserError('"audit_rate" and "items_per_subscription" must be at least 1')

    def default_lateness(self) -> int:
        return self.sampling + self.publishing + MARGIN

    def check_signal(self, signal: Signal) -> None:
        if signal.node is None:
            raise UserError('an OPC UA signal needs a "node", such as "nsu=urn:plant;s=Tag"')
        if "{asset}" not in signal.node:  # the others are checked once they are filled in
            parse_node(signal.node)
        parse_field(signal.field)
        for key in "topic", "tag", "time_field", "metric":
            if getattr(signal, key) is not None:
                raise UserError(f'"{key}" means nothing to an OPC UA source; remove it')

    def history_bindings(self, bindings: Sequence[Binding]) -> Sequence[Binding]:
        """The same signals, with their nodes on the server that has their history."""
        return [self.historian.bind(each) for each in bindings] if self.historian else bindings

    def create(self, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> "OpcUaSource":
        pace = Pace(
            sampling=max(0.001, context.clock.seconds(self.sampling)),
            publishing=self.publishing / SECOND,
            timeout=self.timeout / SECOND,
            audit_rate=self.audit_rate,
            items_per_subscription=self.items_per_subscription,
            speed=context.clock.speed,
        )
        wanted = Wanted(bindings, inbox, self.url, context)
        login = self.login()
        history = None
        if self.history:
            with at("historian"):
                server = self.historian.login() if self.historian else login
                history = Backfill(server, self.history_bindings(bindings), inbox, context, apart=bool(self.historian))
        return OpcUaSource(login, wanted, pace, inbox, history, poll=self.poll)


class OpcUaSource:
    """Starts afresh after every failure: asyncua's own reconnection can report success with nothing flowing."""

    def __init__(
        self, login: Login, wanted: Wanted, pace: Pace, inbox: Inbox, history: Backfill | None, *, poll: bool
    ) -> None:
        self._login = login
        self._wanted = wanted
        self._pace = pace
        self._inbox = inbox
        self._history = history
        self._poll = poll
        self._limits: Limits = {}

    async def run(self) -> None:
        beats = 0.125
        while True:
            connects = self._inbox.counts["connects"]
            beats = min(2 * beats, 4)
            try:
                await self._session()
            except Exception as error:
                self._report(error)
                if isinstance(error, LOGIN_REFUSALS):
                    beats = 30  # quick retries of a wrong password would lock the account
            if self._inbox.counts["connects"] > connects:
                beats = 0.25
            await asyncio.sleep(beats * self._pace.beat)

    async def _session(self) -> None:
        """Raises if no session can be opened, and returns when an open one has failed."""
        async with open_session(self._login, self._limits) as session, AsyncExitStack() as stack:
            if self._history:
                await stack.enter_async_context(self._history.beside(session, self._wanted))
            try:
                await self._feed(session)
            except Exception as error:
                self._report(error)  # before the goodbye, which may take a second

    async def _feed(self, session: Session) -> None:
        if not self._poll:
            try:
                await SubscribedFeed(session, self._wanted, self._pace, self._inbox).run()
            except UNSUPPORTED:
                log.info("%s: the server has no subscriptions, so its nodes are polled", self._inbox.name)
        await PolledFeed(session, self._wanted, self._pace, self._inbox).run()

    def _report(self, error: Exception) -> None:
        detail = explain(error, self._login)
        if not isinstance(error, FAILURES) and detail != self._inbox.detail:
            log.error("%s: unexpected failure", self._inbox.name, exc_info=error)
        self._inbox.set_down(detail)
