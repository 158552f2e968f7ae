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
# Messages in a backlog, from which the broker may have dropped some. Most brokers queue 1,000, and older ones 100.
OVERFLOW = 500
OVERFLOW_IF_STALLED = 100
QUESTION = "plantwatch/probe"  # a topic that nobody uses; paho's own ping is not public


class Lag:
    def __init__(self) -> None:
        self.answered = monotonic()  # the broker has read all that we sent before this
        self._asked = self._proven = self.answered
        self._behind_until = 0.0  # a backlog can follow the answer that ended a silence, so its end is counted late
        self._was_stalled = False
        self._backlog = 0  # messages heard since we fell behind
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
    def in_doubt(self) -> bool:
        """Whether a held value may have changed without our hearing of it."""
        return self.stalled or self._was_stalled or self._backlog >= OVERFLOW

    @property
    def until_probe(self) -> float:
        return self._asked + INTERVAL - monotonic()

    def update(self, client: paho.Client, heard: int, *, overtaking: bool) -> bool:
        """After a read of `heard` live messages. True at the end of a backlog that may have overflowed.

        An answer can overtake messages that the broker still holds, at QoS 1 or in HiveMQ, and then proves nothing.
        """
        if self.seconds:
            self._behind_until = monotonic() + INTERVAL
            self._was_stalled |= self.stalled
        if not overtaking:
            self._proven = self.answered
        if self.until_probe <= 0:
            self.ask(client)
        if not self._behind_until:
            return False
        self._backlog += heard
        if monotonic() < self._behind_until:
            return False
        overflowed = self._backlog >= (OVERFLOW_IF_STALLED if self._was_stalled else OVERFLOW)
        self._behind_until, self._was_stalled, self._backlog = 0.0, False, 0
        return overflowed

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
            self.answered = self._open.popleft()[1]
            self._ever_answered = packet_id is not None
