"""Subscribe a few filters at a time, and again where the broker's answer is lost.

Each filter brings its retained messages at once. A broker drops what overflows its queue for us, and Mosquitto
from 2.0.16 drops its own answers too.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic

import paho.mqtt.client as paho
from paho.mqtt.reasoncodes import ReasonCode

CHUNK = 8  # filters in one SUBSCRIBE, which is the most that AWS IoT takes
WINDOW = 12  # unanswered SUBSCRIBEs; their filters fit a queue of 100 messages
TRIES = 3


@dataclass(slots=True, eq=False)
class _Request:
    filters: list[str]
    asked: float = 0.0
    tries: int = 0


class Subscriptions:
    """Those of one connection. It is true while some are still to be answered."""

    def __init__(self, filters: Iterable[str], qos: int, patience: float) -> None:
        """`patience` is the seconds that one try may take."""
        self.refused: list[str] = []
        self.lowest_qos = qos  # that the broker granted
        self._qos, self._patience = qos, patience
        self._waiting = deque(filters)
        self._open: list[_Request] = []
        self._by_packet: dict[int | None, _Request] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting or self._open)

    def add(self, filters: Iterable[str]) -> None:
        self._waiting = deque(dict.fromkeys([*self._waiting, *filters]))

    def send(self, client: paho.Client, answered: float) -> None:
        """The broker has `answered` all else that we asked until then. Raises ConnectionError."""
        for request in self._open:
            if answered > request.asked + self._patience:
                if request.tries == TRIES:
                    raise ConnectionError(
                        f'the broker does not answer our subscription to "{request.filters[0]}"; if that matches very '
                        "many retained messages, narrow it, or raise the broker's limit of queued messages"
                    )
                self._ask(client, request)
        while self._waiting and len(self._open) < WINDOW:
            self._open.append(_Request([self._waiting.popleft() for _ in range(min(CHUNK, len(self._waiting)))]))
            self._ask(client, self._open[-1])

    def answer(self, packet_id: int, codes: list[ReasonCode]) -> None:
        if (request := self._by_packet.pop(packet_id, None)) in self._open:
            self._open.remove(request)
            for name, code in zip(request.filters, codes, strict=False):
                if code.is_failure:
                    self.refused.append(name)
                else:
                    self.lowest_qos = min(self.lowest_qos, code.value)

    def _ask(self, client: paho.Client, request: _Request) -> None:
        request.asked = monotonic()
        request.tries += 1
        self._by_packet[client.subscribe([(each, self._qos) for each in request.filters])[1]] = request
