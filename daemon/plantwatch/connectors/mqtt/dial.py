"""Open a paho client's socket without blocking the event loop."""

import asyncio
import ssl
import threading
from concurrent.futures import Future
from typing import Any, cast

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.client_id import client_id
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSettings, address, tls_context
from plantwatch.connectors.mqtt.stream import Buffering
from plantwatch.connectors.passwords import read_password
from plantwatch.values.times import SECOND

SESSION_EXPIRY = 90 * 24 * 3600  # seconds for which an MQTT 5 broker keeps a persistent session
HUNG_UP = "the broker hung up; check whether this port wants TLS (mqtts://) or a client certificate"


class Dialer:
    def __init__(self, settings: BrokerSettings, context: Context, name: str, *, persistent: bool) -> None:
        self._settings, self._context, self._name, self._persistent = settings, context, name, persistent
        self._password = read_password(settings.password_file, settings.password_env)
        self._tls = tls_context(settings)
        self._id = ""

    async def dial(self, will: Outgoing | None) -> paho.Client:
        """A client with CONNECT in its `Stream`. Raises ConnectionError with the cause and the next step."""
        self._id = self._id or client_id(self._settings, self._context, self._name, persistent=self._persistent)
        done: Future[paho.Client] = Future()
        done.set_running_or_notify_cancel()

        def connect() -> None:
            try:
                done.set_result(self._connect(will))
            except Exception as error:
                done.set_exception(ConnectionError(_explain(error)))

        # Not the loop's executor: a stuck name look-up there would hold up our exit.
        threading.Thread(target=connect, name="mqtt-connect", daemon=True).start()
        return await asyncio.wrap_future(done)

    def _connect(self, will: Outgoing | None) -> paho.Client:
        settings, five = self._settings, self._settings.version == "5"
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            self._id,
            clean_session=None if five else not self._persistent,
            protocol=paho.MQTTv5 if five else paho.MQTTv311,
            reconnect_on_failure=False,  # paho would do that in the middle of a read, and block
            manual_ack=self._persistent,
        )
        client.connect_timeout = settings.timeout / SECOND
        client.max_inflight_messages = 0  # SendQueue keeps the window; paho's costs a scan for each acknowledgement
        if settings.username:
            client.username_pw_set(settings.username, self._password)
        client.tls_set_context(cast(ssl.SSLContext, Buffering(self._tls)))
        if will:
            client.will_set(*will)
        options: dict[str, Any] = {}
        if five:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = SESSION_EXPIRY if self._persistent else 0
            options = {"clean_start": not self._persistent, "properties": properties}
        host, port, _ = address(settings.url)
        client.connect(host, port, keepalive=2 * settings.timeout // SECOND, **options)
        if not client.socket():
            raise ConnectionResetError
        return client


def _explain(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = 'set "ca" to the certificate that signed it, and use a host name that it lists'
        return f"the broker's certificate is not trusted ({error.verify_message}); {remedy}"
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return HUNG_UP
    return f"cannot connect ({getattr(error, 'strerror', None) or error}); check the url and that the broker is running"
