"""List the tags heard on a broker, as lines for a config."""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from paho.mqtt.client import MQTTMessage

from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.connection import Connection, Handler
from plantwatch.connectors.mqtt.documents import parse
from plantwatch.connectors.mqtt.payloads import MAX_BYTES
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.mqtt.topics import check_topic
from plantwatch.values.config_lines import quote, signal_line
from plantwatch.values.errors import UserError
from plantwatch.values.numbers import number

MAX_TAGS = 100_000
MAX_DEPTH = 8
_TIMES = ("time", "timestamp", "ts", "t")
_TAGS = ("tag", "id", "name")
_QUALITIES = ("quality", "q")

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
    link, listener = _QuietLink(settings.url), _Listener(namespaces)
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
    for address, value in sorted(listener.tags.items()):
        keys = dict(address)
        label = keys.get("metric") or keys.get("tag") or keys.get("field") or keys["topic"].rpartition("/")[2]
        lines.append(signal_line(label, {"source": "sparkplug" if "metric" in keys else source} | keys, value, taken))
    return lines or [f'# Nothing with a number in it was heard on "{topic}" in {seconds:g} s']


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
        self.notes: dict[str, None] = {}

    def on_up(self) -> None:
        self.changed.set()

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self.changed.set()

    def on_message(self, message: MQTTMessage) -> None:
        if find := self._namespaces.get(message.topic.partition("/")[0]):
            found = find(message, self.notes)
        else:
            found = self._plain(message) if len(message.payload) <= MAX_BYTES else iter(())
        for keys, value in found:
            if len(self.tags) >= MAX_TAGS:
                self.notes[f"Stopped at {MAX_TAGS:,} tags; narrow the topic"] = None
                break
            self.tags[tuple(keys.items())] = value + ", retained" * message.retain

    def _plain(self, message: MQTTMessage) -> Iterator[tuple[dict[str, str], str]]:
        document = parse(message.payload)
        lists = [key for key, each in document.items() if _is_records(each)] if isinstance(document, dict) else []
        needs = {"records_field": lists[0]} if lists else {}
        document = document[lists[0]] if lists else document
        for record in document if _is_records(document) else [document]:
            keys, own = {"topic": message.topic}, {}
            if isinstance(record, dict):
                own = {
                    setting: next(filter(record.__contains__, names), None)
                    for setting, names in (("time", _TIMES), ("tag", _TAGS), ("quality", _QUALITIES))
                }
                if own["tag"] and (record is not document or own["tag"] == "tag"):
                    keys["tag"] = str(record[own["tag"]])
                needs |= {f"{setting}_field": key for setting, key in own.items() if key and key != setting}
                if "tag" not in keys:
                    needs.pop("tag_field", None)
            time = {"time_field": needs["time_field"]} if "time_field" in needs else {}
            for path, value in _leaves(record):
                if path not in own.values():
                    yield keys | ({"field": path} if path not in ("", "value") else {}) | time, f"{value:g}"
        needs.pop("time_field", None)
        if needs:
            self.notes["The source needs " + ", ".join(f"{key} = {quote(text)}" for key, text in needs.items())] = None


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _leaves(value: Any, *path: str) -> Iterator[tuple[str, float]]:
    if not isinstance(value, dict | list):
        if not math.isnan(found := number(value)):
            yield ".".join(path), found
    elif isinstance(value, dict) and "value" in value and path:
        yield from _leaves(value["value"], *path)
    elif len(path) < MAX_DEPTH:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value[:100]):
            yield from _leaves(each, *path, str(key))
