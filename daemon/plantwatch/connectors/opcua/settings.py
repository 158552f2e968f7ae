"""The keys that say how to reach a server: a source's own, or its historian."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from plantwatch.config.bindings import Binding
from plantwatch.connectors.opcua import certificates
from plantwatch.connectors.opcua.connect import Login
from plantwatch.connectors.opcua.endpoints import check_url
from plantwatch.connectors.opcua.nodes import parse_node
from plantwatch.connectors.opcua.security import Policy, Security, check_folder
from plantwatch.connectors.passwords import read_password
from plantwatch.connectors.source import SourceSettings
from plantwatch.engine.settings import for_asset
from plantwatch.values.errors import UserError
from plantwatch.values.times import HOUR, SECOND, Duration


class ServerSettings(SourceSettings, frozen=True, kw_only=True):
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
    allow_plain_password: bool = False
    timeout: Duration = Duration(10 * SECOND)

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
            allow_plain_password=self.allow_plain_password,
            user=user,
            timeout=self.timeout / SECOND,
        )


class HistorianSettings(ServerSettings, frozen=True, kw_only=True):
    """Another server, which has the history of a source's nodes."""

    kind: str = "opcua"
    node: str | None = None  # a signal's node there, with {asset}, {signal} and {id}; by default the same as live

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.node is not None and "{signal}" not in self.node and "{id}" not in self.node:
            raise UserError('"node" needs {id} or {signal} in it, or all signals would get the same history')

    @classmethod
    def variant(cls, table: Mapping[str, Any]) -> type[Self]:
        for key in table.keys() & set(SourceSettings.__struct_fields__):
            raise UserError(f'"{key}" is a key of the source, and holds for its historian too; remove it here')
        return cls

    def bind(self, binding: Binding) -> Binding:
        """The signal with its node on the historian."""
        live = for_asset(binding.signal.node or "", binding.asset)
        if self.node is None:
            if parse_node(live).namespace != 0 and not live.startswith("nsu="):
                raise UserError(
                    f'"{live}" may be another node on the historian; write its namespace as "nsu=", '
                    'as "plantwatch browse" shows, or set "node" for the historian'
                )
            return binding
        identifier = (live.partition(";")[2] if live.startswith("ns") else live).partition("=")[2]
        node = for_asset(self.node, binding.asset).replace("{signal}", binding.name).replace("{id}", identifier)
        parse_node(node)
        return binding._replace(signal=replace(binding.signal, node=node))
