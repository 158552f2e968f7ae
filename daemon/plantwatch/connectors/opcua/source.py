"""The OPC UA source: its settings, and a new session whenever the last one fails."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context
from plantwatch.connectors.opcua import certificates
from plantwatch.connectors.opcua.connect import FAILURES, LOGIN_REFUSALS, Login, explain, open_session
from plantwatch.connectors.opcua.endpoints import check_url
from plantwatch.connectors.opcua.feed import Pace
from plantwatch.connectors.opcua.nodes import parse_node
from plantwatch.connectors.opcua.parts import parse_field
from plantwatch.connectors.opcua.polled import PolledFeed
from plantwatch.connectors.opcua.security import Policy, Security, check_folder
from plantwatch.connectors.opcua.session import UNSUPPORTED, Limits, Session
from plantwatch.connectors.opcua.subscribed import MARGIN, SubscribedFeed
from plantwatch.connectors.opcua.wanted import Wanted
from plantwatch.connectors.passwords import read_password
from plantwatch.connectors.source import Inbox, SourceSettings
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError
from plantwatch.values.times import HOUR, MILLISECOND, SECOND, Duration, Period

log = logging.getLogger(__name__)


class OpcUaSettings(SourceSettings, frozen=True, kw_only=True):
    on_change: ClassVar[bool] = True

    url: str
    security: Security
    policy: Policy | None = None
    certificates: Path | None = None
    allow_expired: bool = False
    username: str | None = None
    password_file: Path | None = None
    password_env: str | None = None
    user_certificate: Path | None = None
    user_key: Path | None = None
    sampling: Period = Period(250 * MILLISECOND)
    publishing: Period = Period(250 * MILLISECOND)
    timeout: Duration = Duration(10 * SECOND)
    poll: bool = False
    audit_rate: int = 500
    items_per_subscription: int | None = None

    def __post_init__(self) -> None:
        check_url(self.url)
        check_folder(self.security, self.certificates)
        if self.security == "none" and (self.policy or self.user_certificate):
            raise UserError('"policy" and "user_certificate" need security = "sign" or "sign_and_encrypt"')
        if (self.password_file or self.password_env) and not self.username:
            raise UserError('a password needs a "username"')
        if (self.user_certificate is None) != (self.user_key is None):
            raise UserError('"user_certificate" and "user_key" go together')
        if self.username and self.user_certificate:
            raise UserError('give "username" or "user_certificate", not both')
        if not SECOND <= self.timeout <= HOUR:
            raise UserError('timeout must be between "1s" and "1h"')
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

    def login(self) -> Login:
        """Reads the secrets and certificates."""
        if self.security != "none" and self.certificates:
            certificates.own_identity(self.certificates)
        user = None
        if self.user_certificate and self.user_key:
            user = certificates.read_identity(self.user_certificate, self.user_key)
        return Login(
            url=self.url,
            security=self.security,
            policy=self.policy,
            folder=self.certificates or certificates.DEFAULT_FOLDER,
            allow_expired=self.allow_expired,
            username=self.username,
            password=read_password(self.password_file, self.password_env),
            user=user,
            timeout=self.timeout / SECOND,
        )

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
        return OpcUaSource(self.login(), wanted, pace, inbox, poll=self.poll)


class OpcUaSource:
    """Starts afresh after every failure: asyncua's own reconnection can report success with nothing flowing."""

    def __init__(self, login: Login, wanted: Wanted, pace: Pace, inbox: Inbox, *, poll: bool) -> None:
        self._login, self._wanted, self._pace, self._inbox = login, wanted, pace, inbox
        self._poll = poll
        self._limits: Limits = {}

    async def run(self) -> None:
        beats = 0.125
        while True:
            connects, beats = self._inbox.counts["connects"], min(2 * beats, 4)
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
        async with open_session(self._login, self._limits) as session:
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
