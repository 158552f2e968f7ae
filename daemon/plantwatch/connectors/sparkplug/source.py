"""Samples from Sparkplug B edge nodes. We only listen, unless `rebirth` lets us ask for their births."""

import math
from collections.abc import Sequence
from functools import lru_cache
from time import monotonic
from typing import Any, ClassVar

import numpy as np
from paho.mqtt.client import MQTTMessage

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.handler import Handler, Malformed
from plantwatch.connectors.mqtt.sending import Outgoing
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.source import Inbox
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.feed import Feed
from plantwatch.connectors.sparkplug.nodes import Device, Held, Node, address, find_nodes
from plantwatch.connectors.sparkplug.samples import Metrics
from plantwatch.engine.log import FIRST
from plantwatch.engine.settings import Signal
from plantwatch.values.config_lines import printable
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.times import MILLISECOND, MINUTE, SECOND, Duration

REBIRTH_INTERVAL = 10.0  # seconds between requests to one node
_ALIKE = {"NDATA": "DATA", "DDATA": "DATA", "NCMD": "CMD", "DCMD": "CMD"}


class SparkplugSettings(BrokerSourceSettings, frozen=True, kw_only=True):
    on_change: ClassVar[bool] = True

    rebirth: bool = False
    reorder_timeout: Duration = Duration(2 * SECOND)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.reorder_timeout <= MINUTE:
            raise UserError('reorder_timeout must be between "0s" and "1min"')

    def check_signal(self, signal: Signal) -> None:
        levels = (signal.node or "").split("/")
        if len(levels) not in (2, 3) or not signal.metric or signal.topic or signal.field or signal.tag:
            raise UserError('a Sparkplug signal takes node = "GROUP/NODE" or "GROUP/NODE/DEVICE", and a "metric"')
        for level in levels:
            spb.check_id("each part of node", level)

    def filters(self, bindings: Sequence[Binding]) -> list[str]:
        # All of a node's messages, since they share one sequence.
        templates = {(signal.node or "", asset) for asset, _, signal in bindings}
        nodes = {address(*each)[:2] for each in templates}
        return [f"{spb.NAMESPACE}/{group}/+/{node}/#" for group, node in nodes]

    def create(self, bindings: Sequence[Binding], inbox: Inbox, context: Context) -> "SparkplugSource":
        return SparkplugSource(self, bindings, inbox, context)


class SparkplugSource(Handler):
    def __init__(
        self, settings: SparkplugSettings, bindings: Sequence[Binding], inbox: Inbox, context: Context
    ) -> None:
        self._settings, self._bindings, self._inbox, self._clock = settings, bindings, inbox, context.clock
        self._nodes, twins = find_nodes(bindings)
        self._locate = lru_cache(2 * sum(len(node.devices) + 100 for node in self._nodes.values()))(self._parse_topic)
        self._feed = Feed(inbox, twins, self._want_birth)
        inbox.flush = self._feed.flush
        self._unborn: set[Node] = set()  # those that we ask until their birth comes
        self._disordered: set[Node] = set()  # those with messages that wait for an earlier one
        self._unproven: set[Node] = set()  # those whose last messages the broker may have dropped
        self._doubted: tuple[bool, set[Node]] = False, set()  # all nodes, and single ones
        self._arrival = self._age = 0
        self._connection = Connection(settings, inbox, context, self, filters=settings.filters(bindings))

    async def run(self) -> None:
        await self._connection.run()

    def on_dialled(self) -> None:
        self._inbox.problems.clear()

    def on_up(self) -> None:
        for node in self._nodes.values():
            self._want_birth(node)
            unborn = [index for device in node.devices.values() if device.table is None for index in device.indexes]
            self._inbox.problems |= dict.fromkeys(unborn, f"no birth has been heard; {self._remedy()}")

    def on_read(self, arrival: int, age: int) -> None:
        self._arrival, self._age = arrival, age

    def on_message(self, message: MQTTMessage) -> None:
        kind, node, device = self._locate(message.topic)
        if message.retain or kind == "CMD":  # a retained birth says nothing of the present
            return None
        try:
            envelope, order = self._feed.open(message), node.order
            if kind in ("NBIRTH", "NDEATH"):
                self._on_session(node, kind, message, envelope)
            elif (seq := envelope.seq) or envelope.HasField("seq"):
                if not order.is_next(seq):
                    return self._hold(node, seq, Held(message, envelope.timestamp, self._arrival - self._age))
                order.last = seq
                self._unproven.discard(node)  # its number shows that none is missing
            self._use(kind, node, device, message, envelope, self._age)
        except Malformed:
            self._on_malformed(node, kind)
            raise
        if order.held:
            self._release(node)
        return None

    def on_turn(self) -> None:
        now = monotonic()
        for node in [each for each in self._disordered if now >= each.order.deadline]:
            self._give_up(node)
        for node in self._unborn:
            if now - node.asked > REBIRTH_INTERVAL:
                node.asked = now
                self._connection.send([node.rebirth_request(self._clock.now() // MILLISECOND)])
        doubted = self._connection.lag.in_doubt, self._disordered | self._unproven
        if any(doubted) or any(self._doubted):  # doubt must follow each sample at once
            self._feed.flush()
        if doubted != self._doubted:
            self._doubted = doubted
            mask = np.full(self._inbox.size, doubted[0])
            mask[[index for node in doubted[1] for index in node.indexes]] = True
            self._feed.holds.doubt(mask)

    def on_overflow(self) -> None:
        self._unproven = set(self._nodes.values())
        for node in self._unproven:
            self._want_birth(node)

    def on_down(self, unsettled: list[Outgoing]) -> None:
        self._feed.flush()
        self._feed.holds.known[:] = False
        self._feed.note_missed(range(self._inbox.size))
        self._unborn, self._disordered, self._unproven = set(), set(), set()
        for node in self._nodes.values():
            if node.order.held:
                self._count_gap(node)
            node.order.restart(None)
            node.session, node.asked = None, -math.inf
            for device in node.devices.values():
                device.table, device.dead = None, False

    def _parse_topic(self, topic: str) -> tuple[str, Node, Device | None]:
        _, group, kind, name, *rest = topic.split("/", 4)
        node = self._nodes[group, name]
        return _ALIKE.get(kind, kind), node, node.devices.get(rest[0] if rest else "")

    def _hold(self, node: Node, seq: int, held: Held) -> None:
        """Wait for the messages before it."""
        order = node.order
        if order.is_too_late(seq):
            return
        if not order.can_hold(seq):
            self._give_up(node)
        order.hold(seq, held, self._settings.reorder_timeout / SECOND)
        self._disordered.add(node)
        self._release(node)
        if not self._settings.reorder_timeout:
            self._give_up(node)

    def _release(self, node: Node) -> None:
        for message, _, sent in node.order.release():
            kind, _, device = self._locate(message.topic)
            try:
                self._use(kind, node, device, message, self._feed.open(message), max(self._arrival - sent, 0))
            except Malformed as error:
                self._inbox.count(error.kind, f"{message.topic[:200]!r}: {error}")
                self._on_malformed(node, kind)
        if not node.order.held:
            self._disordered.discard(node)

    def _give_up(self, node: Node) -> None:
        """The missing messages are lost, so any value may have changed; and any alias, if a birth was among them."""
        self._arrival = self._clock.now() if node.order.held else self._arrival
        while node.order.held:
            self._count_gap(node)
            self._lose(node, births=node.order.skip())
            self._want_birth(node)
            self._release(node)

    def _count_gap(self, node: Node) -> None:
        self._inbox.count("gaps", f"{node.group}/{node.name}: messages were lost; {self._remedy()}")

    def _on_session(self, node: Node, kind: str, message: MQTTMessage, envelope: Any) -> None:
        """A node's birth or death."""
        metrics = spb.metrics_of(message.payload)
        session = next((spb.value_of(each) for each in metrics if each.name == "bdSeq"), None)
        if kind == "NDEATH" and None not in (session, node.session) and session != node.session:
            return self._inbox.count("stale_deaths")  # the will of a connection that has been replaced
        self._lose(node, births=True, dead=kind == "NDEATH")
        node.session = session
        order = node.order
        waiting = len(order.held)
        order.held = {seq: held for seq, held in order.held.items() if held.timestamp >= envelope.timestamp}
        # After a death the next number is a birth's 0, so that a device's birth which overtakes it waits.
        order.restart(envelope.seq if kind == "NBIRTH" and envelope.HasField("seq") else None)
        if len(order.held) < waiting:
            self._count_gap(node)
            self._feed.note_missed(node.indexes)
        if kind == "NDEATH":
            order.last = 255
        self._unborn.discard(node)
        self._unproven.discard(node)
        return self._disordered.discard(node)

    def _use(self, kind: str, node: Node, device: Device | None, message: MQTTMessage, envelope: Any, age: int) -> None:
        if not device:
            return
        if kind == "DATA":
            if table := device.table or self._without_birth(node, device):
                self._feed.queue(node, (envelope, table, envelope.timestamp, self._arrival, age, 0))
        elif kind in ("DBIRTH", "NBIRTH"):
            table = self._learn(node, device, message)
            self._feed.queue(node, (envelope, table, envelope.timestamp, self._arrival, age, FIRST))
        elif kind == "DDEATH":
            self._lose(node, device, births=True, dead=True)

    def _learn(self, node: Node, device: Device, message: MQTTMessage) -> Metrics:
        if node.waiting and device.table:  # they are to be read with the old types and units
            self._feed.flush()
        birth = self._feed.reader.learn(spb.metrics_of(message.payload), device.wanted)
        device.table, device.dead = birth.table, False
        for name, first in device.wanted.items():
            for index in self._feed.signals(first):
                self._inbox.problems.pop(index, None)
                self._inbox.announce_unit(index, self._bindings[index], birth.units.get(name))
        for name in device.wanted.keys() - birth.names:
            lost = list(self._feed.signals(device.wanted[name]))
            self._feed.lose(node, lost, self._arrival)
            hint = f"; {suggest(name, birth.names)}" if self._inbox.counts["unmatched"] < 20 else ""  # slow
            problem = printable(f'{message.topic} has no metric "{name}"{hint}')
            self._inbox.problems |= dict.fromkeys(lost, problem)
            self._inbox.count("unmatched", problem)
        return birth.table

    def _without_birth(self, node: Node, device: Device) -> Metrics | None:
        """What carries its own name can be read all the same."""
        self._inbox.count("unborn", f"{node.group}/{node.name}: we missed its birth; {self._remedy()}")
        self._want_birth(node)
        return None if device.dead else Metrics(device.wanted, {}, born=False)

    def _on_malformed(self, node: Node, kind: str) -> None:
        self._feed.flush()  # which frees what was read of it
        self._lose(node, births=kind != "DATA")
        self._want_birth(node)

    def _lose(self, node: Node, only: Device | None = None, *, births: bool, dead: bool | None = None) -> None:
        """The signals of a node, or of one of its devices, are `link_down` until each has a new value."""
        if node.waiting:  # those packets came before the loss
            self._feed.flush()
        for device in [only] if only else node.devices.values():
            if dead is None or node in self._unproven:
                self._feed.note_missed(device.indexes)
            elif device.table:
                self._feed.note_leaving(node, device.indexes)
            self._feed.lose(node, device.indexes, self._arrival)
            if births:
                device.table, device.dead = None, device.dead if dead is None else dead

    def _want_birth(self, node: Node) -> None:
        if self._settings.rebirth:
            self._unborn.add(node)

    def _remedy(self) -> str:
        if self._settings.rebirth:
            return "asking it for a rebirth"
        return "values may be missing until its next birth; set rebirth = true to let plantwatch ask for one"
