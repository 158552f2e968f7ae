"""How to reach a broker: its address, TLS and the login."""

import math
import re
import ssl
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from plantwatch.config.bindings import Binding
from plantwatch.connectors.mqtt.topics import Filters
from plantwatch.connectors.sink import SinkSettings
from plantwatch.connectors.source import SourceSettings
from plantwatch.engine.settings import for_asset
from plantwatch.values.errors import UserError, at
from plantwatch.values.times import HOUR, SECOND, Duration

_SCHEMES = {"mqtt": False, "tcp": False, "mqtts": True, "ssl": True}  # whether each means TLS
_AWS_IOT = re.compile(r".+\.iot\.[\w-]+\.amazonaws\.com(\.cn)?")
CLOUD_RATE = 90  # AWS IoT discards what exceeds 100 a second, and does not state that limit on connecting

Version = Literal["3.1.1", "5", "auto"]  # the last is 5 where the broker speaks it


class BrokerSourceSettings(SourceSettings, frozen=True, kw_only=True):
    url: str
    version: Version = "3.1.1"
    client_id: str | None = None
    username: str | None = None
    password_file: Path | None = None
    password_env: str | None = None
    ca: Path | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    timeout: Duration = Duration(10 * SECOND)

    def __post_init__(self) -> None:
        _check(self)

    def filters(self, bindings: Sequence[Binding]) -> list[str]:
        """What the source subscribes to."""
        return _topics(bindings)


class BrokerSinkSettings(SinkSettings, frozen=True, kw_only=True):
    # The same keys again, as a Struct cannot take fields from two parents.
    url: str
    version: Version = "3.1.1"
    client_id: str | None = None
    username: str | None = None
    password_file: Path | None = None
    password_env: str | None = None
    ca: Path | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    timeout: Duration = Duration(10 * SECOND)
    outbox_mb: float = 256
    max_rate: float | None = None  # messages a second

    def __post_init__(self) -> None:
        _check(self)
        if not 0.1 <= self.outbox_mb < 1e7:
            raise UserError("outbox_mb must be between 0.1 and 10,000,000")
        if self.max_rate is not None and self.max_rate < 1:
            raise UserError("max_rate must be at least 1 message a second")

    def refuse_loop(self, topics: Iterable[str], source: SourceSettings, bindings: Sequence[Binding], key: str) -> None:
        """Refuse a source that listens to any of `topics`. URLs are not compared: one broker has many names."""
        if isinstance(source, BrokerSourceSettings):
            if self.client_id and (source.client_id, source.url) == (self.client_id, self.url):
                raise UserError(f'a source has client_id "{self.client_id}" too; the broker would evict each in turn')
            filters = Filters(source.filters(bindings))
        else:
            filters = Filters(_topics(bindings))
        for topic in topics:
            for match in filters.matching(topic):
                raise UserError(
                    f'output topic "{topic}" matches the input topic "{match}", so results would come back as samples; '
                    f'change "{key}", or chain monitors with {{ monitor = ..., output = ... }}'
                )


BrokerSettings = BrokerSourceSettings | BrokerSinkSettings


class Address(NamedTuple):
    host: str
    port: int
    tls: bool


def address(url: str) -> Address:
    if "@" in url:  # and so never quoted in a message
        raise UserError('the url may not hold a login; use "username" with "password_file" or "password_env"')
    with suppress(KeyError, ValueError):
        parts = urlsplit(url)
        tls = _SCHEMES[parts.scheme]
        if parts.hostname and parts.hostname.encode("idna") and not parts.path.strip("/") and not parts.query:
            return Address(parts.hostname, parts.port or (8883 if tls else 1883), tls)
    raise UserError(
        f'"{url}" is not a broker\'s url; write it like "mqtt://host:1883" or, for TLS, "mqtts://host:8883"'
    )


def publishing_rate(settings: BrokerSettings) -> float:
    """The most messages that we may send in a second."""
    if isinstance(settings, BrokerSinkSettings) and settings.max_rate:
        return settings.max_rate
    return CLOUD_RATE if _AWS_IOT.fullmatch(address(settings.url).host) else math.inf


def tls_context(settings: BrokerSettings) -> ssl.SSLContext | None:
    """The broker's certificate and name are always checked, against `ca` or else the system's authorities."""
    if not address(settings.url).tls:
        return None
    with at(f"ca {settings.ca}"):
        try:
            context = ssl.create_default_context(cafile=settings.ca)
        except ssl.SSLError:
            raise UserError("holds no certificate in PEM form") from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that `ca` may be the broker's own certificate
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's default refuses a CA made by Mosquitto's manual
    if settings.certificate:
        with at(f"certificate {settings.certificate}, private_key {settings.private_key or 'in the same file'}"):
            try:
                context.load_cert_chain(settings.certificate, settings.private_key, password="")  # never prompt
            except ssl.SSLError:
                raise UserError("must be a certificate and its own key, in PEM form, without a passphrase") from None
    return context


def _topics(bindings: Sequence[Binding]) -> list[str]:
    templates = dict.fromkeys((signal.topic, asset) for asset, _, signal in bindings)
    return [for_asset(topic, asset) for topic, asset in templates if topic]


def _check(settings: BrokerSettings) -> None:
    if not address(settings.url).tls and (settings.ca or settings.certificate):
        raise UserError('"ca" and "certificate" need TLS; begin the url with mqtts://')
    if settings.private_key and not settings.certificate:
        raise UserError('"private_key" needs a "certificate"')
    if (settings.password_file or settings.password_env) and not settings.username:
        raise UserError('a password needs a "username"')
    if not 2 * SECOND <= settings.timeout <= HOUR:
        raise UserError('timeout must be between "2s" and "1h"')
