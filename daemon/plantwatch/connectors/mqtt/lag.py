"""How far behind the broker we are.

A quiet socket looks the same whether nothing was sent, the network is stalled, or a minute of messages is about to come
at once. So we ask a question every second. The answer queues behind everything that the broker had for us by then,
which proves that whatever we read next is newer than the question.
"""

from collections import deque
from time import monotonic

import paho.mqtt.client as paho

INTERVAL = 1.0  # seconds between questions
ALLOWANCE = 1.5  # seconds of silence that are normal
STALLED = 3.0  # seconds of silence after which a held value proves nothing
QUESTION = "plantwatch/probe"  # a topic that nobody uses; paho's own ping is not public


class Lag:
    def __init__(self) -> None:
        self._asked = self._answered = self._proven = monotonic()
        self._ever_answered = self._subscribes = False
        self._open: deque[tuple[int | None, float]] = deque()

    @property
    def seconds(self) -> float:
        """How much older than usual a message read now may be."""
        late = monotonic() - self._proven - ALLOWANCE
        return late if late > 0 else 0.0

    @property
    def silence(self) -> float:
        """Seconds for which the oldest open question has waited."""
        return monotonic() - self._open[0][1] if self._open else 0.0

    @property
    def stalled(self) -> bool:
        return self.seconds > STALLED - ALLOWANCE

    @property
    def until_probe(self) -> float:
        return self._asked + INTERVAL - monotonic()

    def update(self, client: paho.Client, *, overtaking: bool) -> None:
        """After a read. An answer can overtake QoS 1 messages that the broker still holds, and then proves nothing."""
        if not overtaking:
            self._proven = self._answered
        if self.until_probe <= 0:
            self.ask(client)

    def ask(self, client: paho.Client) -> None:
        self._asked = monotonic()
        packet_id = None  # before the broker has accepted us there is nothing to ask, but the wait counts
        if client.is_connected():
            # Unsubscribing needs no rights, and must be answered. Some brokers, such as rumqttd, ignore it even so.
            self._subscribes = self._subscribes or (bool(self._open) and not self._ever_answered)
            _, packet_id = client.subscribe(QUESTION) if self._subscribes else client.unsubscribe(QUESTION)
        self._open.append((packet_id, self._asked))

    def answer(self, packet_id: int | None) -> None:
        """None stands for the broker's answer to our CONNECT."""
        while any(packet_id == each for each, _ in self._open):
            self._answered = self._open.popleft()[1]
            self._ever_answered = packet_id is not None
