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
from paho.mqtt.reasoncodes import ReasonCode

from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt import session
from plantwatch.connectors.mqtt.client_id import client_id
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSettings, address, tls_context
from plantwatch.connectors.mqtt.stream import Buffering
from plantwatch.connectors.passwords import read_password
from plantwatch.values.times import SECOND

HUNG_UP = "the broker hung up; check whether this port wants TLS (mqtts://) or a client certificate"
PATIENCE = 3  # hang-ups, after which we try the other version of MQTT
NO_RETAIN, NO_QOS = "Retain not supported", "QoS not supported"
NO_VERSION = "Unsupported protocol version"
_LOGIN = "check the username, the password and the broker's access rules"
_REMEDIES = {
    "Bad user name or password": _LOGIN,
    "Not authorized": _LOGIN,
    "Client identifier not valid": 'set "client_id" to one that it allows',
    NO_VERSION: 'set "version" to one that it speaks',
    "Session taken over": 'another client has our id; set "client_id"',
    "Message rate too high": 'set "max_rate" to what it allows',
    "Quota exceeded": 'check its limits, and set "max_rate" to what it allows',
    NO_RETAIN: "we go on without retained messages",
    NO_QOS: "we go on at QoS 0",
}


def explain(code: ReasonCode) -> str:
    """A broker's reason for refusing or ending a connection, with the next step."""
    return f"{code}; {_REMEDIES.get(str(code), 'its log may say more')}"


class Dialer:
    def __init__(self, settings: BrokerSettings, context: Context, name: str, *, persistent: bool) -> None:
        self._settings = settings
        self._context = context
        self._name = name
        self._persistent = persistent
        self._password = read_password(settings.password_file, settings.password_env)
        self._tls = tls_context(settings)
        self.client_id = ""
        self._lacks: set[str] = set()  # what the broker has refused in our will
        self._hang_ups = 0  # in a row
        self._asking = False  # this try only asks for their cause
        self._falls_back = False  # to MQTT 3.1.1, for this try

    async def dial(self, will: Outgoing | None) -> paho.Client:
        """A client with CONNECT in its `Stream`. Raises ConnectionError with the cause and the next step."""
        if not self.client_id:
            self.client_id = client_id(self._settings, self._context, self._name, persistent=self._persistent)
        may_ask = self._settings.version == "3.1.1" and not self._lacks
        self._asking = may_ask and bool(will) and self._hang_ups >= PATIENCE
        done: Future[paho.Client] = Future()
        done.set_running_or_notify_cancel()

        def connect() -> None:
            try:
                done.set_result(self._connect(will))
            except Exception as error:
                done.set_exception(ConnectionError(_explain_failure(error)))

        # Not the loop's executor: a stuck name look-up there would hold up our exit.
        threading.Thread(target=connect, name="mqtt-connect", daemon=True).start()
        return await asyncio.wrap_future(done)

    def answered(self, code: ReasonCode) -> str | None:
        """What is wrong, if the connection cannot go on."""
        self._hang_ups = 0
        self._falls_back = str(code) == NO_VERSION and not self._falls_back
        if self._falls_back and self._settings.version == "auto":
            return "the broker speaks no MQTT 5, so we try 3.1.1"
        if str(code) in (NO_RETAIN, NO_QOS):
            self._lacks.add(str(code))
        elif self._asking:
            return HUNG_UP
        return f"the broker refuses us: {explain(code)}" if code.is_failure else None

    def hung_up(self) -> str:
        """That is all that an MQTT 3.1.1 broker can do about a will that it does not support; some do so at MQTT 5."""
        self._hang_ups = 0 if self._asking else self._hang_ups + 1
        self._falls_back = self._hang_ups > 0 and self._hang_ups % PATIENCE == 0
        return HUNG_UP

    @property
    def _speaks_five(self) -> bool:
        if self._settings.version == "auto":
            return not self._falls_back
        return self._settings.version == "5" or bool(self._lacks)  # under which the broker states its limits

    def _connect(self, will: Outgoing | None) -> paho.Client:
        settings = self._settings
        five = self._speaks_five or self._asking
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            self.client_id,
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
            topic, payload, qos, retain = will
            client.will_set(
                topic, payload, 0 if NO_QOS in self._lacks else qos, retain and NO_RETAIN not in self._lacks
            )
        options: dict[str, Any] = {}
        if five:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = session.EXPIRY if self._persistent else 0
            options = {"clean_start": not self._persistent, "properties": properties}
        host, port, _ = address(settings.url)
        client.connect(host, port, keepalive=2 * settings.timeout // SECOND, **options)
        if not client.socket():
            raise ConnectionResetError
        return client


def _explain_failure(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = 'set "ca" to the certificate that signed it, and use a host name that it lists'
        return f"the broker's certificate is not trusted ({error.verify_message}); {remedy}"
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return HUNG_UP
    return f"cannot connect ({getattr(error, 'strerror', None) or error}); check the url and that the broker is running"
