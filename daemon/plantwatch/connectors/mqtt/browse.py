"""List the tags heard on a broker, as lines for a config."""

import asyncio
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from paho.mqtt.client import MQTTMessage

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.documents import parse_values
from plantwatch.connectors.mqtt.handler import Handler, Malformed
from plantwatch.connectors.mqtt.payloads.gateways import Role, known
from plantwatch.connectors.mqtt.payloads.survey import survey, with_device
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.mqtt.source import MqttSettings, readers_of
from plantwatch.connectors.mqtt.topics import check_topic
from plantwatch.connectors.source import Inbox
from plantwatch.engine.settings import Signal
from plantwatch.values.config_lines import signal_line
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert

MAX_TAGS = 100_000

# From a message, the keys and the value of each tag in it. The second argument collects notes for the user.
Finder = Callable[[MQTTMessage, dict[str, None]], Iterator[tuple[dict[str, str], str]]]


async def browse_broker(
    settings: BrokerSourceSettings,
    topic: str = "#",
    seconds: float = 10.0,
    source: str = "broker",
    namespaces: Mapping[str, Finder] = {},
) -> list[str]:
    """Listen for `seconds`, and publish nothing. `namespaces` reads other protocols, by their first topic level."""
    check_topic("the topic", topic, wildcards=True)
    link = _QuietLink(settings.url)
    listener = _Listener(namespaces)
    connection = Connection(settings, link, Context(Path(), probe=True), listener, filters=[topic])
    running = asyncio.create_task(connection.run())
    try:
        await listener.changed.wait()
        if link.up:
            await asyncio.sleep(seconds)
        elif not listener.tags:
            raise UserError(link.detail)
    finally:
        running.cancel()
        await asyncio.wait([running])
    lines = [f"# {note}" for note in listener.notes]
    taken: set[str] = set()
    publishers = {(keys.get("topic"), keys.get("device")) for keys in map(dict, listener.tags)}
    devices = Counter(topic for topic, _ in publishers)
    for address, value in sorted(listener.tags.items()):
        keys = dict(address) | ({"encoding": "hex"} if address in listener.hex else {})
        if devices[keys.get("topic")] == 1:  # so that the line outlasts a change of the device
            keys.pop("device", None)
        keys = {"source": "sparkplug" if "metric" in keys else source} | with_device(keys)
        lines.append(signal_line(_label(keys), keys, value, taken))
    return lines or [f'# Nothing with a number in it was heard on "{topic}" in {seconds:g} s']


def _label(keys: Mapping[str, str]) -> str:
    """The most telling part of an address."""
    *outer, last = keys.get("field", "").split(".")
    field = "_".join([*dropwhile(lambda step: known(step).role is Role.RECORDS, outer), last])
    tag = keys.get("tag", "").rpartition(";s=")[2]  # of an OPC UA node id
    own = "_".join(filter(None, ["" if field and tag.isdecimal() else tag, field]))
    return keys.get("metric") or own or keys["topic"].rpartition("/")[2]


class _QuietLink(Link):
    def set_down(self, detail: str) -> None:
        self.up, self.detail = False, detail

    def count(self, kind: str, detail: str = "", n: int = 1) -> None:
        """Most brokers carry much that is not for us."""


class _Listener(Handler):
    def __init__(self, namespaces: Mapping[str, Finder]) -> None:
        self._namespaces = namespaces
        self.changed = asyncio.Event()
        self.tags: dict[tuple[tuple[str, str], ...], str] = {}  # the keys of a signal -> its last value
        self.hex: set[tuple[tuple[str, str], ...]] = set()
        self.notes: dict[str, None] = {}

    def on_up(self) -> None:
        self.changed.set()

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self.changed.set()

    def on_message(self, message: MQTTMessage) -> None:
        if find := self._namespaces.get(message.topic.partition("/")[0]):
            found = find(message, self.notes)
        else:
            found = self._plain(message)
        for keys, value in found:
            if len(self.tags) >= MAX_TAGS:
                self.notes[f"Stopped at {MAX_TAGS:,} tags; narrow the topic"] = None
                break
            address = tuple(each for each in keys.items() if each[0] != "encoding")
            if "encoding" in keys:  # one value with a letter shows it for all
                self.hex.add(address)
            self.tags[address] = value + ", retained" * message.retain

    def _plain(self, message: MQTTMessage) -> Iterator[tuple[dict[str, str], str]]:
        """The source's own reader tells what each line would give."""
        document = parse_values(message.payload) if message.payload else []
        found = {tuple(keys.items()): value for keys, value in islice(survey(document), MAX_TAGS)}
        addresses = [{"topic": message.topic} | dict(each) for each in found]
        for keys, sent, reading in zip(addresses, found.values(), _readings(document, addresses), strict=True):
            yield keys, f'"{sent}" is {reading}' if "encoding" in keys else reading


def _readings(document: Any, addresses: list[dict[str, str]]) -> list[str]:
    settings = MqttSettings(kind="mqtt", url="mqtt://broker")
    context = Context(Path(), probe=True)
    inbox = _QuietInbox("", settings, len(addresses), context)
    values: dict[int, float] = {}

    def add(indexes: "array[int]", packed: bytes, _time: int, _status: int) -> None:
        values.update(zip(indexes, array("d", packed), strict=True))

    bindings = [Binding("", "", convert(with_device(keys), Signal)) for keys in addresses]
    for reader in readers_of(settings, list(enumerate(bindings)), inbox, UTC):
        try:
            reader.read(document, "", add)
        except Malformed as error:
            reader.blame(str(error))
    shown = [f"{values.get(index, math.nan):g}" for index in range(len(addresses))]
    return [f"{text}, but {inbox.problems[i]}" if i in inbox.problems else text for i, text in enumerate(shown)]


class _QuietInbox(Inbox):
    def count(self, kind: str, detail: str = "", n: int = 1) -> None:
        """Each problem stands beside its line instead."""
