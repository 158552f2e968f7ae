"""A session with a plant's server: secured as the user says, and with no way to write or call."""

import asyncio
import os
import shlex
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto import security_policies
from asyncua.crypto.uacrypto import x509_from_der
from asyncua.ua import uaerrors
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from cryptography import x509

from plantwatch.connectors.opcua import certificates
from plantwatch.connectors.opcua.security import MODES, POLICIES, PRODUCT_URI, Policy, Security
from plantwatch.values.errors import UserError

Request = TypeVar("Request")
Result = TypeVar("Result")

FAILURES = (UserError, OSError, uaerrors.UaError)  # what a server or the network can cause; TimeoutError is an OSError
LOGIN_REFUSALS = (uaerrors.BadUserAccessDenied, uaerrors.BadIdentityTokenRejected, uaerrors.BadIdentityTokenInvalid)
MAX_PER_CALL = 1000  # however many the server allows, so that no call holds it or our event loop for long
_LIMITS = {
    "read": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    "browse": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
    "monitor": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall,
    "subscription": ObjectIds.Server_ServerCapabilities_MaxMonitoredItemsPerSubscription,
}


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
    user: certificates.Credentials | None = None
    timeout: float = 10.0  # seconds for any one request


class Session:
    """Keeps each call within the server's limits."""

    def __init__(self, client: Client) -> None:
        self.services = client.uaclient
        self.limits: dict[str, int] = {}  # by the keys of _LIMITS, where the server has one

    async def in_chunks(
        self, limit: str, call: Callable[[list[Request]], Awaitable[list[Result]]], requests: Sequence[Request]
    ) -> list[Result]:
        results: list[Result] = []
        while len(results) < len(requests):
            chunk = list(requests[len(results) :][: min(self.limits.get(limit, MAX_PER_CALL), MAX_PER_CALL)])
            try:
                answers = await call(chunk)
            except (uaerrors.BadTooManyOperations, uaerrors.BadRequestTooLarge, uaerrors.BadResponseTooLarge):
                if len(chunk) == 1:
                    raise
                self.limits[limit] = len(chunk) // 2  # many servers have limits that they do not publish
                continue
            if len(answers or ()) != len(chunk):
                raise UserError(f"the server gave {len(answers or ())} answers to {len(chunk)} questions")
            results += answers
        return results

    async def read(self, nodes: Sequence[ua.NodeId], max_age_ms: float = 0) -> list[Any]:
        """The nodes' DataValues. The server may answer from its cache where that is no older than `max_age_ms`."""

        async def call(chunk: list[ua.ReadValueId]) -> list[ua.DataValue]:
            return await self.services.read(ua.ReadParameters(max_age_ms, ua.TimestampsToReturn.Both, chunk))

        return await self.in_chunks("read", call, [value_of(node) for node in nodes])

    async def standard_values(self, *identifiers: Any) -> list[Any]:
        """The values of nodes in namespace 0, None where the server has none."""
        answers = await self.read([ua.NodeId(identifier) for identifier in identifiers])
        return [answer.Value.Value if answer.StatusCode.is_good() else None for answer in answers]


def value_of(node: ua.NodeId) -> ua.ReadValueId:
    return ua.ReadValueId(node, AttributeIds.Value)


def check_url(url: str) -> str:
    """The URL with the standard port, if it had none."""
    if "@" in url:
        raise UserError('the url may not hold a login; use "username" with "password_file" or "password_env"')
    try:
        parts = urlsplit(url)
        if parts.scheme == "opc.tcp" and parts.hostname and parts.hostname.encode("idna"):
            return url if parts.port else parts._replace(netloc=f"{parts.netloc.rstrip(':')}:4840").geturl()
    except ValueError:
        pass
    raise UserError(f'"{url}" is not an OPC UA address; write it like "opc.tcp://plc1:4840"')


async def endpoints(url: str, timeout: float) -> list[ua.EndpointDescription]:
    """What the server says it offers. Nothing vouches for this answer."""
    found = await Client(check_url(url), timeout).connect_and_get_server_endpoints()
    return [each for each in found or () if str(each.EndpointUrl).startswith("opc.tcp")]


def offer(endpoint: ua.EndpointDescription) -> tuple[str, str]:
    """An endpoint's `security` and `policy`, as the config spells them."""
    security = next((name for name, mode in MODES.items() if mode == endpoint.SecurityMode), "invalid")
    return security, str(endpoint.SecurityPolicyUri).rpartition("#")[2].replace("_", "")


def describe_offers(offered: Sequence[ua.EndpointDescription]) -> str:
    pairs = sorted(set(map(offer, offered)))
    return ", ".join(security if security == "none" else f"{security} ({policy})" for security, policy in pairs)


def server_certificate(endpoint: ua.EndpointDescription) -> x509.Certificate:
    try:
        certificate: x509.Certificate | None = x509_from_der(endpoint.ServerCertificate)  # the first of a chain
    except (ValueError, IndexError):
        certificate = None
    if certificate is None:
        raise UserError("the server sent no readable certificate")
    return certificate


@asynccontextmanager
async def open_session(login: Login) -> AsyncIterator[Session]:
    # asyncua's watchdog drops a session after a one-second pause, so it is left to report closed sockets only.
    client = Client(check_url(login.url), login.timeout, watchdog_intervall=86_400)
    client.name = client.description = "plantwatch"
    client.product_uri, client.application_uri = PRODUCT_URI, f"urn:{socket.gethostname()}:plantwatch"
    client.session_timeout = round(max(30, 3 * login.timeout) * 1000)  # a PLC has few sessions; free a lost one soon
    if login.user:
        client.user_certificate, client.user_private_key = login.user.certificate, login.user.key
    elif login.username:
        client.set_user(login.username)
        client.set_password(login.password or "")
    try:
        await _secure(client, login, _choose(await endpoints(login.url, login.timeout), login))
        await _connect(client, login)
        _heed_cancellation()
        session = Session(client)
        stated = zip(_LIMITS, await session.standard_values(*_LIMITS.values()), strict=True)
        session.limits = {
            name: limit for name, limit in stated if isinstance(limit, int) and limit > 0
        } | session.limits
        yield session
    finally:
        # In a task of its own, as `disconnect` swallows cancellation. Closing the socket ends it at the latest.
        try:
            await asyncio.wait([asyncio.create_task(client.disconnect())], timeout=min(1, login.timeout))
        finally:
            client.disconnect_socket()
        _heed_cancellation()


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
        who = (
            "the user certificate" if login.user else f'user "{login.username}"' if login.username else "anonymous use"
        )
        return f"{login.url} refused {who} ({name}); check the login and its rights on the server"
    if login.security != "none" and name.startswith(("BadCertificate", "BadSecurityChecks")):
        return _certificate_refused(login, name)
    return f"{login.url} answered {name}: {ua.StatusCode(error.code).doc}"


def _choose(offered: Sequence[ua.EndpointDescription], login: Login) -> ua.EndpointDescription:
    by_offer = {offer(each): each for each in offered}
    for policy in ("None",) if login.security == "none" else (login.policy,) if login.policy else POLICIES:
        if endpoint := by_offer.get((login.security, policy)):
            return endpoint
    wanted = "" if login.security == "none" else f" with {login.policy or 'a current policy'}"
    raise UserError(
        f'{login.url} does not offer security "{login.security}"{wanted}; '
        f'set "security" and "policy" to one of: {describe_offers(offered)}'
    )


async def _secure(client: Client, login: Login, endpoint: ua.EndpointDescription) -> None:
    """Check the server's certificate, and bind the channel to it: only the holder of its key can then answer."""
    if login.security == "none":
        return
    ours, theirs = certificates.own_identity(login.folder), server_certificate(endpoint)
    if not certificates.is_trusted(login.folder, theirs):
        fingerprint = certificates.fingerprint(theirs)
        raise UserError(
            f"the certificate of {login.url} is not trusted. If the server itself shows the fingerprint {fingerprint}, "
            f"run: plantwatch cert trust {shlex.quote(login.url)} --fingerprint {fingerprint} "
            f"{certificates.folder_option(login.folder)}"
        )
    if not (certificates.is_current(theirs) or login.allow_expired):
        raise UserError(
            f"the certificate of {login.url} is valid only from {certificates.validity(theirs)}; "
            'renew it, or set "allow_expired"'
        )
    client.application_uri = certificates.application_uri(ours.certificate) or ""
    await client.set_security(
        getattr(security_policies, f"SecurityPolicy{offer(endpoint)[1]}"),
        certificates.der(ours.certificate),
        ours.key_der(),
        server_certificate=certificates.der(theirs),
        mode=MODES[login.security],
    )
