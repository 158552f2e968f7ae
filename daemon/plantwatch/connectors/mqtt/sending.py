"""The bounded queue in front of paho, whose own has no bound."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from plantwatch.connectors.link import Link

MAX_MESSAGES = 50_000
MAX_BYTES = 32 << 20
WINDOW = 1_000  # unacknowledged messages, unless the broker asks for fewer
HANDFUL = 25  # messages given to paho between looks at the socket and the time
BURST = 0.1  # seconds of a limited rate that may go out at once

Outgoing = tuple[str, bytes, int, bool]  # topic, payload, QoS, retain


class SendQueue:
    """The messages of one connection, in order, until the broker is known to have them.

    At QoS 1 it says so of each. At QoS 0 its answer to any later question shows it.
    """

    def __init__(self, link: Link, limits: Properties | None = None, rate: float = math.inf) -> None:
        """`limits` is what an MQTT 5 broker states on connecting; it drops a client that breaks one."""
        self.accepted = 0  # messages ever put
        self.on_refused: list[Callable[[Outgoing], None]] = []
        self._link = link
        self._window = int(min(getattr(limits, "ReceiveMaximum", WINDOW), WINDOW, rate))
        self._max_qos = getattr(limits, "MaximumQoS", 1)
        self._retains = bool(getattr(limits, "RetainAvailable", True))
        self._max_packet = getattr(limits, "MaximumPacketSize", 0)
        self._rate = rate
        self._allowed_at = 0.0  # of the next message, where the rate is limited
        self._waiting: deque[Outgoing] = deque()
        self._bytes = 0
        self._unacked: dict[int, tuple[int, Outgoing]] = {}  # packet id -> place in the order, message
        self._unconfirmed: deque[tuple[float, int, list[Outgoing]]] = deque()  # at QoS 0: when, the first place, some

    def __len__(self) -> int:
        return len(self._waiting) + len(self._unacked)

    @property
    def settled(self) -> int:
        """How many messages, from the first on, need no more care."""
        acked = next((place for place, _ in self._unacked.values()), self.accepted - len(self._waiting))
        return min(acked, self._unconfirmed[0][1]) if self._unconfirmed else acked

    @property
    def full(self) -> bool:
        return len(self._waiting) >= MAX_MESSAGES or self._bytes >= MAX_BYTES

    @property
    def until_allowed(self) -> float:
        """Seconds until the rate lets a waiting message go."""
        wait = self._allowed_at - monotonic()
        return wait if self._waiting and wait > 0 else math.inf

    def awaits_answer(self, place: int) -> bool:
        """Whether the messages before this place are written, and some lack only an answer to a later question."""
        return bool(self._unconfirmed) and self._unconfirmed[0][1] < place <= self.accepted - len(self._waiting)

    def put(self, messages: Sequence[Outgoing]) -> None:
        self._waiting.extend(messages)
        self._bytes += sum([len(message[1]) for message in messages])
        self.accepted += len(messages)

    def confirm(self, before: float) -> None:
        """The broker has read all that was written before this time."""
        while self._unconfirmed and self._unconfirmed[0][0] < before:
            self._unconfirmed.popleft()

    def write(self, client: paho.Client, deadline: float) -> bool:
        """Publish until the socket or the window is full. True if it was the deadline that stopped it."""
        client.on_publish = None  # while it is set, paho builds its arguments for QoS 0 messages too
        late = False
        while not (client.loop_write() or client.want_write()):
            count = min(len(self._waiting), self._window - len(self._unacked), HANDFUL)
            if not count:
                break
            late = monotonic() > deadline
            if late or not (count := self._allow(count)):
                break
            self._publish(client, count)
        if self._unacked:
            client.on_publish = self._on_acknowledged
        return late

    def unsettled(self) -> list[Outgoing]:
        written = [message for _, _, some in self._unconfirmed for message in some]
        return [*written, *(message for _, message in self._unacked.values()), *self._waiting]

    def _allow(self, count: int) -> int:
        """How many of these may go now."""
        if self._rate == math.inf:
            return count
        now = monotonic()
        if now < self._allowed_at:
            return 0
        count = min(count, max(int(self._rate * BURST), 1))
        self._allowed_at = now + count / self._rate
        return count

    def _publish(self, client: paho.Client, count: int) -> None:
        waiting = self._waiting
        max_packet = self._max_packet
        written = []
        first = self.accepted - len(waiting)
        for place in range(first, first + count):
            topic, payload, qos, retain = message = waiting.popleft()
            self._bytes -= len(payload)
            if max_packet and len(topic.encode()) + len(payload) + 10 > max_packet:
                self._link.count("refused", f'a message on "{topic}" is larger than the broker allows')
            elif qos and self._max_qos:
                self._unacked[client.publish(topic, payload, qos, retain and self._retains).mid] = place, message
            else:
                client.publish(topic, payload, 0, retain and self._retains)
                written.append(message)
        if written:
            self._unconfirmed.append((monotonic(), first, written))

    def _on_acknowledged(self, _: Any, __: Any, packet_id: int, code: ReasonCode, ___: Any) -> None:
        _, message = self._unacked.pop(packet_id, (0, None))
        if message and code.is_failure:
            self._link.count("refused", f'the broker refuses "{message[0]}": {code}; check its access rules')
            for listener in self.on_refused:
                listener(message)
