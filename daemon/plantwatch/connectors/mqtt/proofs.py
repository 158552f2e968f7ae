"""Heartbeats and status topics, which show that a quiet publisher is alive."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from paho.mqtt.client import MQTTMessage

from plantwatch.config.bindings import Binding
from plantwatch.connectors.mqtt.documents import MISSING, find, parse
from plantwatch.connectors.mqtt.settings import BrokerSourceSettings
from plantwatch.connectors.mqtt.topics import check_topic
from plantwatch.engine.settings import for_asset
from plantwatch.values.clock import Clock
from plantwatch.values.times import SECOND, MaxAge


class ProofSettings(BrokerSourceSettings, frozen=True, kw_only=True):
    heartbeat: str | None = None
    heartbeat_timeout: MaxAge = MaxAge(30 * SECOND)
    status_topic: str | None = None
    status_field: str | None = None
    online: tuple[str, ...] = ("online", "true", "1")

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in "heartbeat", "status_topic":
            if (topic := getattr(self, key)) is not None:
                check_topic(key, topic, wildcards=False)

    def filters(self, bindings: Sequence[Binding]) -> list[str]:
        proofs = [topic for topic in (self.heartbeat, self.status_topic) if topic]
        return super().filters(bindings) + [for_asset(topic, each.asset) for topic in proofs for each in bindings]


@dataclass(slots=True, eq=False)
class Proof:
    """A heartbeat or status topic, and the signals whose publisher it speaks for."""

    topic: str
    is_status: bool
    indexes: list[int] = field(default_factory=list)
    until: float = -math.inf  # the publisher is alive until then, on the clock's `elapsed`


class Proofs:
    def __init__(self, settings: ProofSettings, bindings: Sequence[Binding], clock: Clock) -> None:
        self.changed = False  # since the last `unproven`
        self._settings, self._clock = settings, clock
        self._status_of: dict[int, Proof] = {}  # by signal
        # A broker that loses power with the publisher sends no last will, and comes back with `online` still retained.
        self._claimed: set[Proof] = set()  # statuses that say online, of publishers that we have yet to hear
        found: dict[tuple[str, bool], Proof] = {}
        for template, is_status in (settings.heartbeat, False), (settings.status_topic, True):
            for index, binding in enumerate(bindings) if template else ():
                key = for_asset(template or "", binding.asset), is_status
                proof = found.get(key) or found.setdefault(key, Proof(*key))
                proof.indexes.append(index)
                if is_status:
                    self._status_of[index] = proof
        self.all = list(found.values())

    def hear(self, proof: Proof, message: MQTTMessage, age: int) -> None:
        """Raises Malformed."""
        if proof.is_status:
            was_alive = proof.until == math.inf
            proof.until, self.changed = -math.inf, True  # also if the payload proves unreadable
            self._claimed.discard(proof)
            if not self._says_online(message):
                return
            if message.retain and not was_alive:
                self._claimed.add(proof)
            else:
                proof.until = math.inf
        elif not message.retain:
            now = self._clock.elapsed()
            self.changed |= proof.until <= now
            proof.until = now - age + self._settings.heartbeat_timeout
            self.confirm(proof.indexes)

    def confirm(self, indexes: Iterable[int]) -> None:
        """The publisher of these signals has been heard live."""
        if self._claimed:
            for proof in self._claimed.intersection(map(self._status_of.__getitem__, indexes)):
                self._claimed.remove(proof)
                proof.until, self.changed = math.inf, True

    def question(self) -> None:
        """A last will may have been missed, so each publisher must be heard again."""
        for proof in self.all:
            if proof.is_status and proof.until == math.inf:
                proof.until, self.changed = -math.inf, True
                self._claimed.add(proof)

    def reset(self) -> None:
        self._claimed.clear()
        for proof in self.all:
            proof.until = -math.inf

    def unproven(self) -> list[int]:
        """The signals whose publisher may be dead."""
        now = self._clock.elapsed()
        self.changed = False
        return [index for proof in self.all if proof.until <= now for index in proof.indexes]

    def _says_online(self, message: MQTTMessage) -> bool:
        said = parse(message.payload)
        if name := self._settings.status_field:
            said = find(said, name)
        return said is not MISSING and str(said).lower() in map(str.lower, self._settings.online)
