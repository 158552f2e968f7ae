"""An OPC UA server that can only be read, and only by those named."""

import hmac
import logging
import socket
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import SimpleRoleRuleset, User, UserRole
from asyncua.server.internal_server import InternalServer
from asyncua.server.server import Server
from asyncua.server.user_managers import UserManager
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.status_codes import StatusCodes
from cryptography import x509

from plantwatch.connectors.opcua import certificates, trust
from plantwatch.connectors.opcua.security import MODES, POLICIES, PRODUCT_URI, Security
from plantwatch.values.errors import UserError

log = logging.getLogger(__name__)

_SERVICES = (
    *("Read", "Browse", "BrowseNext", "TranslateBrowsePathsToNodeIds", "RegisterNodes", "UnregisterNodes"),
    *("CreateSubscription", "ModifySubscription", "DeleteSubscriptions", "SetPublishingMode", "Publish", "Republish"),
    *("CreateMonitoredItems", "ModifyMonitoredItems", "DeleteMonitoredItems", "SetMonitoringMode"),
    "CloseSecureChannel",
)
_ALLOWED = {ua.NodeId(getattr(ObjectIds, f"{name}Request_Encoding_DefaultBinary")) for name in _SERVICES}


class _ReadOnly(SimpleRoleRuleset):
    def __init__(self) -> None:
        """None of the parent's roles is used."""

    def check_validity(self, user: User, action_type_id: ua.NodeId, body: object) -> bool:
        return user.role is UserRole.User and action_type_id in _ALLOWED


class _Core(InternalServer):
    """Closes the two services that asyncua offers before any login."""

    def register_external_session(self, session: object) -> None:
        """No session can move to another connection: asyncua numbers them in order, and hands one over unchecked."""

    def register_server(self, server: object, conf: object = None) -> None:
        raise ServiceError(StatusCodes.BadServiceUnsupported)


class _Doorkeeper(UserManager):
    """Decides who gets a session. Everyone who does is a plain user, whatever their name."""

    def __init__(self, secured: bool, passwords: Mapping[str, str], trust_folder: Path | None) -> None:
        self._secured = secured
        self._passwords = passwords
        self._trust_folder = trust_folder
        self._last_refusal = ""

    def get_user(
        self, iserver: object, username: str | None = None, password: str | None = None, certificate: Any = None
    ) -> User | None:
        try:
            self._check(username or "", password or "", certificate)
        except UserError as refusal:
            if str(refusal) != self._last_refusal:  # clients retry for ever
                log.warning("OPC UA client refused: %s", refusal)
            self._last_refusal = str(refusal)
            return None
        return User(UserRole.User, username)

    def _check(self, username: str, password: str, channel_certificate: bytes | None) -> None:
        # asyncua opens an unsecured channel for discovery whatever the endpoints say, and allows sessions on it.
        if self._secured and not channel_certificate:
            raise UserError("it connected without security")
        if self._trust_folder and channel_certificate:
            _check_trust(self._trust_folder, x509.load_der_x509_certificate(channel_certificate))
        expected = self._passwords.get(username)
        if self._passwords and not (expected and hmac.compare_digest(expected.encode(), password.encode())):
            raise UserError("wrong user name or password")


def _check_trust(folder: Path, certificate: x509.Certificate) -> None:
    try:
        trust.check(folder, [certificate])
    except trust.Refused as refusal:
        raise UserError(f"its certificate {refusal}") from None
    except trust.Untrusted:
        raise UserError(
            f"its certificate, with fingerprint {certificates.fingerprint(certificate)}, is not trusted; "
            f"export it and run: plantwatch cert trust FILE {certificates.folder_option(folder)}"
        ) from None


async def read_only_server(
    host: str, port: int, security: Security, folder: Path, passwords: Mapping[str, str], trusted_only: bool
) -> Server:
    """A server ready to be filled and started. With no `passwords`, clients are anonymous."""
    secured = security != "none"
    core = _Core(_Doorkeeper(secured, passwords, folder if trusted_only else None))
    core.allow_remote_admin = False
    core.max_connections = 100
    core.max_session_timeout_ms = 120_000  # a lost client's subscriptions live this long
    core.max_monitored_item_queue_size = 100
    core.max_unacked_messages_per_subscription = 20
    server = Server(core)
    server.name = server.manufacturer_name = "plantwatch"
    server.product_uri = PRODUCT_URI
    server.application_type = ua.ApplicationType.Server
    server.limits.max_message_size = 4 * 2**20
    server.limits.max_chunk_count = server.limits.max_message_size // 8192  # the smallest chunk allowed
    await server.init()
    await server.set_build_info(PRODUCT_URI, server.name, server.name, version("plantwatch"), "", datetime.now(UTC))
    server.set_endpoint(f"opc.tcp://{f'[{host}]' if ':' in host else host}:{port}")
    server.set_identity_tokens([ua.UserNameIdentityToken if passwords else ua.AnonymousIdentityToken])
    uri = None
    policies = [ua.SecurityPolicyType.NoSecurity]
    if secured:
        identity = certificates.own_identity(folder)
        core.certificate, core.private_key = identity.certificate, identity.key
        uri = certificates.application_uri(identity.certificate)
        modes = {MODES[security], MODES["sign_and_encrypt"]}
        policies = [ua.SecurityPolicyType[f"{name}_{mode.name}"] for name in POLICIES for mode in sorted(modes)]
    await server.set_application_uri(uri or f"urn:{socket.gethostname()}:plantwatch")
    server.set_security_policy(policies, _ReadOnly())
    return server
