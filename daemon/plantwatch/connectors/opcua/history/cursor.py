"""How far the history of one node has been read."""

import math
from dataclasses import dataclass

import numpy as np
from asyncua import ua
from numpy.typing import NDArray

from plantwatch.values.errors import UserError

MOST_QUESTIONS = 50  # that bring nothing new; enough to find the size of call that a server takes


@dataclass(eq=False)
class Cursor:
    item: int
    node: ua.NodeId
    time: int  # of the newest value so far, or where reading begins
    needs_bound: bool  # the value that held at the beginning is still to be found
    point: bytes | None = None
    done: bool = False
    failures: int = 0  # since the last new value
    _taken: int = 0  # values that have exactly that time
    _value: float = math.nan  # the last of those
    _to_skip: int = 0
    _questions: int = 0  # likewise

    def restart(self) -> None:
        """The next answer is to a new question, and may repeat what was read."""
        self.point = None
        self._to_skip = self._taken
        self._questions += 1
        if self._questions > MOST_QUESTIONS:
            raise UserError(f"the server's history of {self.node.to_string()} goes round in a circle")

    def take(self, times: NDArray[np.int64], values: NDArray[np.float64]) -> slice:
        """The values that are new, of some that are in order."""
        first, after = np.searchsorted(times, [self.time, self.time + 1]).tolist()
        if self._to_skip:
            repeated = min(self._to_skip, after - first)
            self._to_skip -= repeated
            first += repeated
        elif after == first + 1 and values[first] == self._value:  # some servers begin a page with the last one's end
            first += 1
        if first < len(times):
            self._questions = self.failures = 0
            if times[-1] > self.time:
                self.skip_to(int(times[-1]))
            self._taken += int(np.count_nonzero(times[first:] == self.time))
            self._value = float(values[-1])
        return slice(first, None)

    def skip_to(self, time: int) -> None:
        self.time = time
        self._taken = self._to_skip = 0
        self._value = math.nan
