"""A server's address, and the endpoints that it offers there."""

from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from asyncua import ua
from asyncua.client.client import Client
from asyncua.ua import uaerrors
from cryptography import x509

from plantwatch.connectors.opcua.security import MODES, POLICIES, Policy, Security
from plantwatch.values.errors import UserError

DISCOVERY = "/discovery"  # added to the path by servers that allow no unsecured channel elsewhere (OPC 10000-6)
_REFUSALS = (uaerrors.UaError, ConnectionError, AssertionError)  # a fault in place of a channel trips an assertion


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


async def discover(url: str, timeout: float) -> list[ua.EndpointDescription]:
    """Where the server says that sessions can be opened. Nothing vouches for this answer."""
    url = check_url(url)
    try:
        return await _ask(url, timeout)
    except _REFUSALS as error:
        if not isinstance(error, ConnectionRefusedError) and not _path(url).endswith(DISCOVERY):
            with suppress(*_REFUSALS):
                return await _ask(url.rstrip("/") + DISCOVERY, timeout)
        if isinstance(error, AssertionError):
            raise UserError(f"{url} would not tell its endpoints; set the url to its discovery address") from None
        raise


async def _ask(url: str, timeout: float) -> list[ua.EndpointDescription]:
    found = await Client(url, timeout).connect_and_get_server_endpoints()
    ours = [each for each in found or () if str(each.EndpointUrl).startswith("opc.tcp")]
    return [each for each in ours if not _path(str(each.EndpointUrl)).endswith(DISCOVERY)] or ours


def choose(
    offered: Sequence[ua.EndpointDescription], url: str, security: Security, policy: Policy | None
) -> ua.EndpointDescription:
    """The one with the best policy, and of those the one at the path of `url`."""
    wanted_path = _path(url).removesuffix(DISCOVERY)
    by_offer = {offer(each): each for each in sorted(offered, key=lambda e: _path(str(e.EndpointUrl)) == wanted_path)}
    acceptable: Sequence[str] = [policy] if policy else POLICIES
    if security == "none":
        acceptable = ["None"]
    for name in acceptable:
        if endpoint := by_offer.get((security, name)):
            return endpoint
    wanted = "" if security == "none" else f" with {policy or 'a current policy'}"
    raise UserError(
        f'{url} does not offer security "{security}"{wanted}; '
        f'set "security" and "policy" to one of: {describe_offers(offered)}'
    )


def session_url(url: str, endpoint: ua.EndpointDescription) -> str:
    """The endpoint's path on the configured host and port: the server's name for itself may lead anywhere."""
    return urlsplit(check_url(url))._replace(path=_path(str(endpoint.EndpointUrl), whole=True)).geturl()


def offer(endpoint: ua.EndpointDescription) -> tuple[str, str]:
    """An endpoint's `security` and `policy`, as the config spells them."""
    security = next((name for name, mode in MODES.items() if mode == endpoint.SecurityMode), "invalid")
    return security, policy_name(endpoint.SecurityPolicyUri)


def policy_name(uri: str | None) -> str:
    """As the config spells it."""
    return str(uri).rpartition("#")[2].replace("_", "")


def describe_offers(offered: Sequence[ua.EndpointDescription]) -> str:
    pairs = sorted(set(map(offer, offered)))
    return ", ".join(security if security == "none" else f"{security} ({policy})" for security, policy in pairs)


def server_chain(endpoint: ua.EndpointDescription) -> list[x509.Certificate]:
    """The server's certificate, then any of its issuers' that it sends along."""
    data = endpoint.ServerCertificate or b""
    chain = []
    with suppress(ValueError):
        while data:
            size = 4 + int.from_bytes(data[2:4])  # DER gives the length of anything this long in these two bytes
            chain.append(x509.load_der_x509_certificate(data[:size]))
            data = data[size:]
    if not chain:
        raise UserError("the server sent no readable certificate")
    return chain


def _path(url: str, *, whole: bool = False) -> str:
    """Unless `whole`, without a slash at its end. A server's name for itself need not be one that can be parsed."""
    _, slash, path = url.partition("://")[2].partition("/")
    return slash + path if whole else (slash + path).rstrip("/")
