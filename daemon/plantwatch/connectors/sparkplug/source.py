"""Samples from Sparkplug B edge nodes. We only listen, unless `rebirth` lets us ask for their births."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from time import monotonic
from typing import Any, ClassVar

import numpy as np
from paho.mqtt.client import MQTTMessage

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.connection import Connection, Handler, Malformed
from plantwatch.connectors.mqtt.holds import Holds
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.source import Inbox
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.samples import Metrics, Packet, Reader
from plantwatch.engine.log import FIRST, take
from plantwatch.engine.settings import Signal, for_asset
from plantwatch.values.config_lines import printable
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.times import MILLISECOND

REBIRTH_INTERVAL = 10.0  # seconds between requests to one node
BATCH_BYTES = 1 << 19  # of payloads that are read together, unless a tick comes first
_ALIKE = {"NDATA": "DATA", "DDATA": "DATA", "NCMD": "CMD", "DCMD": "CMD"}


class SparkplugSettings(BrokerSourceSettings, frozen=True, kw_only=True):
    on_change: ClassVar[bool] = True

    rebirth: bool = False

    def check_signal(self, signal: Signal) -> None:
        levels = (signal.node or "").split("/")
        if len(levels) not in (2, 3) or not signal.metric or signal.topic or signal.field or signal.tag:
            raise UserError('a Sparkplug signal takes node = "GROUP/NODE" or "GROUP/NODE/DEVICE", and a "metric"')
        for level in levels:
            spb.check_id("each part of node", level)

    def filters(self, bindings: Sequence[Binding]) -> list[str]:
        # All of a node's messages, since they share one sequence.
        templates = {(signal.node or "", asset) for asset, _, signal in bindings}
        nodes = {_address(*each)[:2] for each in templates}
        return [f"{spb.NAMESPACE}/{group}/+/{node}/#" for group, node in nodes]

    def create(self, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> "SparkplugSource":
        return SparkplugSource(self, bindings, inbox, context)


@dataclass(slots=True)
class _Device:
    """A device, or a node's own metrics."""

    wanted: dict[str, int] = field(default_factory=dict)  # metric -> its first signal
    indexes: list[int] = field(default_factory=list)
    table: Metrics | None = None  # from its birth
    dead: bool = False


@dataclass(slots=True)
class _Node:
    group: str
    name: str
    devices: dict[str, _Device] = field(default_factory=dict)  # "" is the node itself
    seq: int | None = None
    session: int | None = None  # bdSeq
    asked: float = -math.inf
    waiting: bool = False  # a packet of its own is yet to be read


class SparkplugSource(Handler):
    def __init__(
        self, settings: SparkplugSettings, bindings: Sequence[Binding], inbox: Inbox, context: Context
    ) -> None:
        self._settings, self._inbox, self._clock = settings, inbox, context.clock
        self._nodes: dict[tuple[str, str], _Node] = {}
        self._twin = np.full(len(bindings), -1)  # by signal: the next that reads the same metric
        for index, binding in enumerate(bindings):
            group, name, device_name = _address(binding.signal.node or "", binding.asset)
            node = self._nodes.get((group, name)) or self._nodes.setdefault((group, name), _Node(group, name))
            device = node.devices.get(device_name) or node.devices.setdefault(device_name, _Device())
            if (metric := for_asset(binding.signal.metric or "", binding.asset)) in device.wanted:
                self._twin[index] = device.wanted[metric]
            device.wanted[metric] = index
            device.indexes.append(index)
        self._locate = lru_cache(2 * sum(len(node.devices) + 100 for node in self._nodes.values()))(self._parse_topic)
        self._reader = Reader(len(bindings), timed=settings.time == "source")
        self._packets: list[Packet] = []  # that wait to be read together
        self._senders: list[_Node] = []
        self._lost: list[int] = []  # signals that went down before those packets came
        self._lost_at: list[int] = []
        self._new, self._bytes = spb.Bag().envelopes.add, 0
        inbox.flush = self._flush
        self._holds = Holds(inbox)
        self._stalled, self._arrival, self._age = False, 0, 0
        self._connection = Connection(settings, inbox, context, self, filters=settings.filters(bindings))

    async def run(self) -> None:
        await self._connection.run()

    def on_dialled(self) -> None:
        self._inbox.problems.clear()

    def on_up(self) -> None:
        for node in self._nodes.values():
            self._ask_rebirth(node)
            unborn = [index for device in node.devices.values() if device.table is None for index in device.indexes]
            self._inbox.problems |= dict.fromkeys(unborn, f"no birth has been heard; {self._remedy()}")

    def on_read(self, arrival: int, age: int) -> None:
        self._arrival, self._age = arrival, age

    def on_message(self, message: MQTTMessage) -> None:
        kind, node, device = self._locate(message.topic)
        if message.retain or kind == "CMD":  # a retained birth says nothing of the present
            return
        if self._bytes + len(self._lost) > BATCH_BYTES:
            self._flush()
        try:
            if kind == "DATA":
                self._follow(node, envelope := self._open(message))
                if device and (table := device.table or self._without_birth(node, device)):
                    self._queue(node, table, envelope, 0)
            else:
                self._on_event(message, kind, node, device)
        except Malformed:
            self._flush()  # which frees what was read of it
            self._lose(node, births=kind != "DATA")
            self._ask_rebirth(node)
            raise

    def on_turn(self) -> None:
        stalled = self._connection.lag.stalled
        if stalled or self._stalled:  # doubt must follow each sample at once
            self._flush()
        if stalled != self._stalled:
            self._stalled = stalled
            self._holds.doubt(np.full(self._inbox.size, self._stalled))

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self._flush()
        self._holds.known[:] = False
        for node in self._nodes.values():
            node.seq, node.session, node.asked = None, None, -math.inf
            for device in node.devices.values():
                device.table, device.dead = None, False

    def _parse_topic(self, topic: str) -> tuple[str, _Node, _Device | None]:
        _, group, kind, name, *rest = topic.split("/", 4)
        node = self._nodes[group, name]
        return _ALIKE.get(kind, kind), node, node.devices.get(rest[0] if rest else "")

    def _follow(self, node: _Node, payload: Any) -> None:
        if (seq := payload.seq) or payload.HasField("seq"):
            last, node.seq = node.seq, seq
            if last is not None and seq not in ((last + 1) % 256, last):
                self._inbox.count("gaps", f"{node.group}/{node.name}: messages were lost; {self._remedy()}")
                # Any value may have changed. Aliases too, if the sequence went through 0, as it does at a birth.
                self._lose(node, births=seq < last)
                self._ask_rebirth(node)

    def _on_event(self, message: MQTTMessage, kind: str, node: _Node, device: _Device | None) -> None:
        payload = spb.decode(message.payload)
        metrics = payload.metrics[:]  # a slice is quicker to walk
        if kind in ("NBIRTH", "NDEATH"):
            session = next((spb.value_of(each) for each in metrics if each.name == "bdSeq"), None)
            if kind == "NDEATH" and None not in (session, node.session) and session != node.session:
                return self._inbox.count("stale_deaths")  # the will of a connection that has been replaced
            self._lose(node, births=True, dead=kind == "NDEATH")
            node.seq, node.session = None, session
        if kind != "NDEATH":
            self._follow(node, payload)
        if device and kind in ("DBIRTH", "NBIRTH"):
            self._on_birth(node, device, metrics, message)
        elif device and kind == "DDEATH":
            self._lose(node, device, births=True, dead=True)
        return None

    def _on_birth(self, node: _Node, device: _Device, metrics: Any, message: MQTTMessage) -> None:
        if node.waiting and device.table:  # they are to be read with the old types
            self._flush()
        names: set[str] = set()
        device.table, device.dead = self._reader.learn(metrics, device.wanted, names), False
        self._queue(node, device.table, self._open(message), FIRST)
        for index in device.indexes:
            self._inbox.problems.pop(index, None)
        if missing := device.wanted.keys() - names:
            self._flush()
            lost = [index for name in missing for index in self._signals(device.wanted[name])]
            self._holds.forget(lost, self._arrival)
        for name in missing:
            hint = f"; {suggest(name, names)}" if self._inbox.counts["unmatched"] < 20 else ""  # slow
            problem = printable(f'{message.topic} has no metric "{name}"{hint}')
            self._inbox.problems |= dict.fromkeys(self._signals(device.wanted[name]), problem)
            self._inbox.count("unmatched", problem)

    def _without_birth(self, node: _Node, device: _Device) -> Metrics | None:
        """What carries its own name can be read all the same."""
        self._inbox.count("unborn", f"{node.group}/{node.name}: we missed its birth; {self._remedy()}")
        self._ask_rebirth(node)
        return None if device.dead else Metrics(device.wanted, {}, born=False)

    def _open(self, message: MQTTMessage) -> Any:
        envelope, size = spb.unwrap(message.payload, self._new)
        self._bytes += size
        return envelope

    def _queue(self, node: _Node, table: Metrics, envelope: Any, flags: int) -> None:
        self._packets.append((envelope, table, envelope.timestamp, self._arrival, self._age, flags))
        self._senders.append(node)
        node.waiting = True

    def _flush(self) -> None:
        packets, senders, self._packets, self._senders = self._packets, self._senders, [], []
        self._new, self._bytes = spb.Bag().envelopes.add, 0
        for node in senders:
            node.waiting = False
        if self._lost:
            self._holds.forget(np.array(self._lost), np.array(self._lost_at))
            self._lost, self._lost_at = [], []
        if packets:
            self._add(packets, senders)

    def _add(self, packets: list[Packet], senders: list[_Node]) -> None:
        try:
            samples = self._reader.read(packets)
        except Exception as error:  # one message must never stop a source, or the tick that asks for its samples
            if half := len(packets) // 2:  # so that one bad payload costs no other
                self._add(packets[:half], senders[:half])
                return self._add(packets[half:], senders[half:])
            node, (_, _, _, arrival, _, _) = senders[0], packets[0]
            kind = error.kind if isinstance(error, Malformed) else "errors"
            self._inbox.count(kind, f"{node.group}/{node.name}: {error}")
            self._holds.forget([index for device in node.devices.values() for index in device.indexes], arrival)
            return self._ask_rebirth(node)
        while len(samples.channel):
            index, time, arrivals, value, status = samples
            self._inbox.add(index, value, time, status, arrivals)
            self._holds.heard(index)
            twins = self._twin.take(index)
            samples = take(samples._replace(channel=twins), np.flatnonzero(twins >= 0))
        return None

    def _signals(self, index: int) -> Iterator[int]:
        """All that read a metric, from its first."""
        while index >= 0:
            yield index
            index = self._twin.item(index)

    def _lose(self, node: _Node, only: _Device | None = None, *, births: bool, dead: bool | None = None) -> None:
        """The signals of a node, or of one of its devices, are `link_down` until each has a new value."""
        if node.waiting:
            self._flush()
        for device in [only] if only else node.devices.values():
            self._lost += device.indexes
            self._lost_at += [self._arrival] * len(device.indexes)
            if births:
                device.table, device.dead = None, device.dead if dead is None else dead

    def _ask_rebirth(self, node: _Node) -> None:
        if self._settings.rebirth and self._connection.up and monotonic() - node.asked > REBIRTH_INTERVAL:
            node.asked, now = monotonic(), self._clock.now() // MILLISECOND
            payload = spb.Payload(timestamp=now)
            payload.metrics.add(name=spb.REBIRTH, timestamp=now, datatype=spb.Type.BOOLEAN, boolean_value=True)
            topic = f"{spb.NAMESPACE}/{node.group}/NCMD/{node.name}"
            self._connection.send([(topic, payload.SerializeToString(), 0, False)])

    def _remedy(self) -> str:
        if self._settings.rebirth:
            return "asking it for a rebirth"
        return "values may be missing until its next birth; set rebirth = true to let plantwatch ask for one"


def _address(template: str, asset: str) -> tuple[str, str, str]:
    group, node, device, *_ = *for_asset(template, asset).split("/"), ""
    return group, node, device
