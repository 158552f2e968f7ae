"""Gather payloads, and read them into the inbox together."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from paho.mqtt.client import MQTTMessage

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.connectors.mqtt.holds import Holds
from plantwatch.connectors.source import Inbox
from plantwatch.connectors.sparkplug import spb
from plantwatch.connectors.sparkplug.nodes import Node
from plantwatch.connectors.sparkplug.samples import Packet, Reader
from plantwatch.engine.log import Samples, join, take
from plantwatch.values.quality import Status
from plantwatch.values.times import MILLISECOND

BATCH_BYTES = 1 << 19  # of payloads that are read together, unless a tick comes first


class Feed:
    def __init__(self, inbox: Inbox, twins: list[int], on_unreadable: Callable[[Node], None]) -> None:
        """`twins` has, by signal, the next one that reads the same metric."""
        self.holds = Holds(inbox)
        self.reader = Reader(self.holds.known, timed=inbox.settings.time == "source")
        self._inbox, self._on_unreadable = inbox, on_unreadable
        self._twin = np.array(twins, np.intp)
        self._packets: list[Packet] = []
        self._senders: list[Node] = []
        self._lost: list[int] = []  # signals that went down before those packets came
        self._lost_at: list[int] = []
        # By signal, what is known to have held until its next historical metric. A time of 0 is none.
        self._held = Samples._make(each.copy() for each in Samples.of(np.arange(inbox.size), 0, 0, np.nan, 0))
        self._new, self._bytes = spb.Bag().envelopes.add, 0

    def open(self, message: MQTTMessage) -> Any:
        """Its envelope. Raises Malformed."""
        if self._bytes + len(self._lost) > BATCH_BYTES:
            self.flush()
        envelope, size = spb.unwrap(message.payload, self._new)
        self._bytes += size
        return envelope

    def queue(self, node: Node, packet: Packet) -> None:
        self._packets.append(packet)
        self._senders.append(node)
        node.waiting = True

    def lose(self, node: Node, indexes: list[int], arrival: int) -> None:
        """These signals of the node are `link_down` until each has a new value."""
        if node.waiting:
            self.flush()
        self._lost += indexes
        self._lost_at += [arrival] * len(indexes)

    def note_leaving(self, node: Node, indexes: list[int]) -> None:
        """The node has gone, or was away, and it stores what changes. Call this before `lose`."""
        signals = np.array(indexes, np.intp)
        if node.waiting or self._lost:
            self.flush()
        self._hold(self.reader.latest(signals[self.holds.known[signals]]))

    def note_missed(self, indexes: Sequence[int]) -> None:
        """We may have missed changes, which no node has stored for us."""
        signals = np.array(indexes, np.intp)
        ended = take(self._held, signals[self._held.time[signals] > 0])
        for index, time, _, _, _ in self._with_twins(ended):  # or it would hold until the next that we do hear of
            self._inbox.add_history(index, np.nan, time * MILLISECOND + 1, Status.BAD)
        self._held.time[signals] = 0

    def flush(self) -> None:
        packets, senders, self._packets, self._senders = self._packets, self._senders, [], []
        self._new, self._bytes = spb.Bag().envelopes.add, 0
        for node in senders:
            node.waiting = False
        if self._lost:
            self.holds.forget(np.array(self._lost), np.array(self._lost_at))
            self._lost, self._lost_at = [], []
        if packets:
            self._add(packets, senders)

    def signals(self, index: int) -> Iterator[int]:
        """All that read a metric, from its first."""
        while index >= 0:
            yield index
            index = self._twin.item(index)

    def _add(self, packets: list[Packet], senders: list[Node]) -> None:
        try:
            samples = self.reader.read(packets)
        except Exception as error:  # one message must never stop a source, or the tick that asks for its samples
            if half := len(packets) // 2:  # so that one bad payload costs no other
                self._add(packets[:half], senders[:half])
                return self._add(packets[half:], senders[half:])
            node, (_, _, _, arrival, _, _) = senders[0], packets[0]
            kind = error.kind if isinstance(error, Malformed) else "errors"
            self._inbox.count(kind, f"{node.group}/{node.name}: {error}")
            self.holds.forget(node.indexes, arrival)
            self.note_missed(node.indexes)
            return self._on_unreadable(node)
        for index, time, arrivals, value, status in self._with_twins(samples):
            self._inbox.add(index, value, time, status, arrivals)
            self.holds.heard(index)
        for history in self.reader.take_history():
            self._add_history(history, set(senders))
        return None

    def _add_history(self, history: Samples, senders: set[Node]) -> None:
        """With what held before it, for every signal of its node: one that did not change has no history."""
        sent = np.zeros(self._inbox.size, bool)
        sent[history.channel] = True
        signals = np.array([each for node in senders if sent[node.indexes].any() for each in node.indexes], np.intp)
        before = take(self._held, signals[self._held.time[signals] > 0])
        for index, time, _, value, status in self._with_twins(join([before, history])):
            self._inbox.add_history(index, value, time * MILLISECOND, status)
        self._hold(take(history, np.argsort(history.time, kind="stable")))

    def _hold(self, samples: Samples) -> None:
        held, signals = self._held, samples.channel
        held.time[signals], held.value[signals], held.status[signals] = samples.time, samples.value, samples.status

    def _with_twins(self, samples: Samples) -> Iterator[Samples]:
        while len(samples.channel):
            yield samples
            twins = self._twin.take(samples.channel)
            samples = take(samples._replace(channel=twins), np.flatnonzero(twins >= 0))
