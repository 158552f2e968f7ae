"""Open a session with a plant's server, secured as the user says, and explain why that fails."""

import asyncio
import os
import shlex
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

from asyncua import ua
from asyncua.client.client import Client
from asyncua.common.connection import TransportLimits
from asyncua.crypto import security_policies
from asyncua.ua import uaerrors
from cryptography import x509

from plantwatch.connectors.opcua import certificates, endpoints, trust
from plantwatch.connectors.opcua.security import MODES, PRODUCT_URI, Policy, Security
from plantwatch.connectors.opcua.session import Limits, Session, room_in_message
from plantwatch.values.errors import UserError

FAILURES = (UserError, OSError, uaerrors.UaError)  # what a server or the network can cause; TimeoutError is an OSError
LOGIN_REFUSALS = (uaerrors.BadUserAccessDenied, uaerrors.BadIdentityTokenRejected, uaerrors.BadIdentityTokenInvalid)


@dataclass(frozen=True, kw_only=True)
class Login:
    """How to reach a server and who to be there."""

    url: str
    security: Security = "none"
    policy: Policy | None = None
    folder: Path = certificates.DEFAULT_FOLDER
    allow_expired: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    allow_plain_password: bool = False
    user: certificates.Credentials | None = None
    timeout: float = 10.0  # seconds for any one request


class _Client(Client):
    """Keeps what the server says of its message sizes, and keeps a password secret."""

    room = 0  # bytes for the operations of one call
    allow_plain_password = False

    async def send_hello(self) -> None:
        self.room = room_in_message(await self.uaclient.send_hello(self.server_url.geturl()))
        # Those sizes bound our requests. asyncua would hold the answers to them, and hang up at a larger one.
        assert self.uaclient.protocol
        limits = self.uaclient.protocol._connection._limits
        limits.max_message_size = TransportLimits().max_message_size
        limits.max_chunk_count = 0

    def server_policy(self, token_type: ua.UserTokenType) -> ua.UserTokenPolicy:
        """Of the server's ways to log in with a password, one that keeps it secret. asyncua would take the first."""
        first = super().server_policy(token_type)
        channel = self.security_policy
        if token_type != ua.UserTokenType.UserName or channel.Mode == ua.MessageSecurityMode.SignAndEncrypt:
            return first
        for policy in [first, *(each for each in self._policy_ids if each.TokenType == token_type)]:
            uri = policy.SecurityPolicyUri or channel.URI  # one without a policy of its own takes the channel's
            if endpoints.policy_name(uri) in get_args(Policy):
                return replace(policy, SecurityPolicyUri=uri)
        if self._password and not self.allow_plain_password:
            raise UserError(
                f"{self.server_url.geturl()} would get the password unencrypted, so it was not sent; "
                'set security = "sign_and_encrypt", or on a network that you trust, allow_plain_password = true'
            )
        return first


@asynccontextmanager
async def open_session(login: Login, learnt: Limits) -> AsyncIterator[Session]:
    """`learnt` is as for `Session`."""
    try:
        offered = await endpoints.discover(login.url, login.timeout)
    finally:
        _heed_cancellation()
    endpoint = endpoints.choose(offered, login.url, login.security, login.policy)
    client = _make_client(endpoints.session_url(login.url, endpoint), login)

    def check_trust() -> None:
        if login.security != "none":  # mere age does not end a session that is open
            _check_trust(login, endpoints.server_chain(endpoint), allow_expired=True)

    try:
        await _secure(client, login, endpoint)
        await _connect(client, login)
        _heed_cancellation()
        session = Session(client.uaclient, client.room, learnt, check_trust)
        await session.read_limits()
        yield session
    finally:
        # In a task of its own, as `disconnect` swallows cancellation. Closing the socket ends it at the latest.
        try:
            await asyncio.wait([asyncio.create_task(client.disconnect())], timeout=min(1, login.timeout))
        finally:
            client.disconnect_socket()
        _heed_cancellation()


def _make_client(url: str, login: Login) -> _Client:
    # asyncua's watchdog drops a session after a one-second pause, so it is left to report closed sockets only.
    client = _Client(url, login.timeout, watchdog_intervall=86_400)
    client.name = client.description = "plantwatch"
    client.product_uri = PRODUCT_URI
    client.application_uri = f"urn:{socket.gethostname()}:plantwatch"
    client.session_timeout = round(max(30, 3 * login.timeout) * 1000)  # a PLC has few sessions; free a lost one soon
    if login.user:
        client.user_certificate = login.user.certificate
        client.user_private_key = login.user.key
    elif login.username:
        client.set_user(login.username)
        client.set_password(login.password or "")
        client.allow_plain_password = login.allow_plain_password
    return client


async def _connect(client: Client, login: Login) -> None:
    try:
        await client.connect()
    except (AssertionError, ConnectionError) as error:
        if login.security == "none" or isinstance(error, ConnectionRefusedError):
            raise
        # A server that does not trust us may just hang up, or send a fault that trips an assertion in asyncua.
        raise UserError(_certificate_refused(login, "it would not open a secure channel")) from None


def _certificate_refused(login: Login, how: str) -> str:
    ours = login.folder / certificates.CERTIFICATE
    return f"{login.url} refused our certificate ({how}); trust {ours} on the server, and check both clocks"


def _heed_cancellation() -> None:
    """Before Python 3.12, a cancellation is lost if it comes just as asyncua's attempt to connect ends."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def explain(error: BaseException, login: Login) -> str:
    """The cause of a failure and the next step."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"{login.url} did not answer within {login.timeout:g} s"
    if isinstance(error, OSError):
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
        return f"no connection to {login.url}: {cause}"
    if not isinstance(error, uaerrors.UaStatusCodeError):
        return f"{login.url}: {type(error).__name__}: {error}"
    name = ua.StatusCode(error.code).name
    if isinstance(error, LOGIN_REFUSALS):
        if login.user:
            who = "the user certificate"
        elif login.username:
            who = f'user "{login.username}"'
        else:
            who = "anonymous use"
        return f"{login.url} refused {who} ({name}); check the login and its rights on the server"
    if login.security != "none" and name.startswith(("BadCertificate", "BadSecurityChecks")):
        return _certificate_refused(login, name)
    return f"{login.url} answered {name}: {ua.StatusCode(error.code).doc}"


def _check_trust(login: Login, chain: Sequence[x509.Certificate], allow_expired: bool) -> None:
    try:
        trust.check(login.folder, chain, host=urlsplit(login.url).hostname, allow_expired=allow_expired)
    except trust.OutOfDate as refusal:
        raise UserError(f'the certificate of {login.url} {refusal}, or set "allow_expired"') from None
    except trust.Refused as refusal:
        raise UserError(f"the certificate of {login.url} {refusal}") from None
    except trust.Untrusted:
        fingerprint = certificates.fingerprint(chain[0])
        raise UserError(
            f"the certificate of {login.url} is not trusted. If the server itself shows the fingerprint {fingerprint}, "
            f"run: plantwatch cert trust {shlex.quote(login.url)} --fingerprint {fingerprint} "
            f"{certificates.folder_option(login.folder)}"
        ) from None


async def _secure(client: Client, login: Login, endpoint: ua.EndpointDescription) -> None:
    """Check the server's certificate, and bind the channel to it: only the holder of its key can then answer."""
    if login.security == "none":
        return
    ours = certificates.own_identity(login.folder)
    chain = endpoints.server_chain(endpoint)
    _check_trust(login, chain, login.allow_expired)
    client.application_uri = certificates.application_uri(ours.certificate) or ""
    await client.set_security(
        getattr(security_policies, f"SecurityPolicy{endpoints.offer(endpoint)[1]}"),
        certificates.der(ours.certificate),
        ours.key_der(),
        server_certificate=certificates.der(chain[0]),
        mode=MODES[login.security],
    )
