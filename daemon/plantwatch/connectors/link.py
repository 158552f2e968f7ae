"""What sources and sinks have in common: their surroundings, and the health that they report."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from zoneinfo import ZoneInfo

from plantwatch.values.clock import Clock

log = logging.getLogger(__name__)

BEAT = 0.1  # seconds
CONNECTING = "connecting"


@dataclass(frozen=True)
class Context:
    state_dir: Path  # this instance's own; it exists, unless `probe`
    clock: Clock = field(default_factory=Clock)
    timezone: ZoneInfo | None = None
    shard: int | None = None
    probe: bool = False  # `check --connect`: must not disturb a running daemon's sessions or state


class Link:
    """The health of one source or sink, shown on the page and as metrics."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.up = False
        self.detail = CONNECTING
        self.counts: Counter[str] = Counter()  # events by kind, such as "malformed" or "dropped"
        self.backlog = 0  # results waiting to be sent
        self.lag = 0.0  # seconds by which our reading is behind the other end, beyond the usual
        self.beat = BEAT  # seconds; what waits is read just before each multiple of it, since a wake-up is dear

    def set_up(self) -> None:
        if not self.up:
            log.info("%s: connected", self.name)
            self.counts["connects"] += 1
        self.up, self.detail = True, ""

    def set_down(self, detail: str) -> None:
        """`detail` gives the cause and the next step, and holds no secret."""
        if detail != self.detail:
            log.warning("%s: %s", self.name, detail)
        self.up, self.detail, self.lag = False, detail, 0.0

    def count(self, kind: str, detail: str = "", n: int = 1) -> None:
        """Count trouble. It is logged the first time, and again only as the count passes 1,000, a million, ..."""
        before = self.counts[kind]
        self.counts[kind] += n
        if detail and (before == 0 or (len(str(before)) - 1) // 3 != (len(str(before + n)) - 1) // 3):
            log.warning("%s: %s (%s: %d so far)", self.name, detail, kind, before + n)
