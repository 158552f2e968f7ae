"""Put a node's messages back in the order of their `seq`. A clustered broker may swap those of two topics."""

import math
from collections.abc import Iterator
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")
MAX_HELD = 100  # well under half of the 256 numbers, so that ahead and behind cannot be confused


class Order(Generic[T]):
    __slots__ = "_skipped", "deadline", "held", "last"

    def __init__(self) -> None:
        self.last: int | None = None  # the number of the last message that was used
        self.held: dict[int, T] = {}
        self.deadline = math.inf  # for the missing ones, on the monotonic clock
        self._skipped: set[int] = set()  # the numbers that we last gave up waiting for

    def is_next(self, seq: int) -> bool:
        """Some publishers never count, so the same number again is in order too."""
        if self.held and self._has_come_round(seq):
            return False
        return self.last is None or seq in ((self.last + 1) % 256, self.last)

    def is_too_late(self, seq: int) -> bool:
        """Whether it is one that we gave up waiting for, and so older than what we have used."""
        if seq not in self._skipped or self.last is None or (self.last - seq) % 256 > MAX_HELD:
            return False
        self._skipped.remove(seq)
        return True

    def can_hold(self, seq: int) -> bool:
        return seq not in self.held and len(self.held) < MAX_HELD and not self._has_come_round(seq)

    def hold(self, seq: int, message: T, seconds: float) -> None:
        self.held[seq] = message
        self.deadline = min(self.deadline, monotonic() + seconds)

    def release(self) -> Iterator[T]:
        """The held messages that are next in order now."""
        while self.last is not None and (seq := (self.last + 1) % 256) in self.held:
            self.last = seq
            yield self.held.pop(seq)
        if not self.held:
            self.deadline = math.inf

    def skip(self) -> bool:
        """Give up the missing messages before the next held one. True if a birth, numbered 0, may be among them."""
        last = self.last or 0
        seq = min(self.held, key=lambda each: (each - last) % 256)
        count = (seq - last - 1) % 256
        self._skipped = {(last + 1 + step) % 256 for step in range(count)} if count < MAX_HELD else set()
        self.last = (seq - 1) % 256
        return seq < last

    def restart(self, seq: int | None) -> None:
        """At a birth, or when all is forgotten. Of the held messages, only those that follow on `seq` are kept."""
        following: dict[int, T] = {}
        while seq is not None and (after := (seq + 1 + len(following)) % 256) in self.held:
            following[after] = self.held[after]
        self.last, self.held, self.deadline, self._skipped = seq, following, math.inf, set()

    def _has_come_round(self, seq: int) -> bool:
        """After a long gap the numbers soon reach the awaited one again. That message is not the missing one."""
        last = self.last or 0
        furthest = max(((each - last) % 256 for each in self.held), default=0)
        return (seq - last) % 256 <= MAX_HELD < furthest
