"""The service's clock, which tests and simulators can replace with a faster one."""

import time
from dataclasses import dataclass
from datetime import datetime

from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND, format_time, from_datetime


@dataclass(frozen=True)
class Clock:
    """Agrees with the host's clock at `origin` and runs `speed` times as fast, so processes share it by its text."""

    speed: int = 1
    origin: int = 0

    def now(self) -> int:
        return self.origin + (time.time_ns() - self.origin) * self.speed

    def elapsed(self) -> int:
        """Nanoseconds since some moment, unmoved when the host's clock is stepped."""
        return time.monotonic_ns() * self.speed

    def seconds(self, duration: int) -> float:
        """How long to sleep for `duration` to pass on this clock."""
        return duration / SECOND / self.speed

    def __str__(self) -> str:
        return f"{self.speed}x@{format_time(self.origin)}"

    @classmethod
    def parse(cls, text: str) -> "Clock":
        try:
            speed, origin = text.split("x@")
            return cls(max(1, int(speed)), from_datetime(datetime.fromisoformat(origin)))
        except (ValueError, TypeError):
            raise UserError(f'"{text}" is not a clock; write it like 60x@2027-01-02T10:00:00Z') from None
