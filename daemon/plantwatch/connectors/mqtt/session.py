"""A persistent session, in which the broker keeps messages for us, and whether it really does."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

import paho.mqtt.client as paho
from paho.mqtt.properties import Properties

from plantwatch.connectors.link import Link
from plantwatch.connectors.mqtt.topics import Filters
from plantwatch.values.times import SECOND, format_duration

log = logging.getLogger(__name__)

EXPIRY = 90 * 24 * 3600  # seconds for which we ask an MQTT 5 broker to keep it


class Session:
    def __init__(self, filters: list[str], url: str, link: Link, state_dir: Path) -> None:
        self._wanted = Filters(filters)
        self._url, self._link, self._state_dir = url, link, state_dir
        self._owed: dict[int, tuple[paho.MQTTMessage, bool]] = {}  # by identity: a message, and whether to ack it
        self._begun = False
        self._said: set[str] = set()

    def resume(self, client_id: str, present: bool, limits: Properties | None) -> None:
        """On connecting. An empty file in the state folder shows that there was a session before."""
        mark = self._state_dir / "sessions" / hashlib.sha256(f"{self._url} {client_id}".encode()).hexdigest()[:16]
        with suppress(OSError):  # a full disk must not keep us off the broker
            self._begun |= mark.exists()
            mark.parent.mkdir(exist_ok=True)
            mark.touch()
        if self._begun and not present:
            self._link.count("sessions_lost")
            log.warning(
                "%s: the broker has lost our session, and any result that was sent while we were away; "
                "send those again, and see that the broker keeps sessions on disk",
                self._link.name,
            )
        self._begun = True
        if (granted := getattr(limits, "SessionExpiryInterval", EXPIRY)) < EXPIRY:
            self._warn_once(f"the broker keeps results for only {format_duration(granted * SECOND)} while we are away")

    def subscribed(self, qos: int) -> None:
        if not qos:
            self._warn_once("the broker grants only QoS 0, so it keeps no result while we are away")

    def take(self, client: paho.Client, message: paho.MQTTMessage) -> bool:
        """False for a message that only an older config wanted, which the session remembers."""
        wanted = bool(self._wanted.matching(message.topic))
        self._owed[id(message)] = message, not wanted
        if not wanted:
            client.unsubscribe(message.topic)
        return wanted

    def ack(self, message: paho.MQTTMessage) -> None:
        if id(message) in self._owed:
            self._owed[id(message)] = message, True

    def send_acks(self, client: paho.Client) -> None:
        for key, (message, stored) in list(self._owed.items()):
            if not stored:  # the protocol wants them in order of arrival
                break
            client.ack(message.mid, message.qos)
            del self._owed[key]

    def end(self) -> None:
        self._owed = {}

    def _warn_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            log.warning("%s: %s", self._link.name, text)
