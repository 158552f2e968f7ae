"""Watch how long a source's samples take to arrive, and say which settings would suit it."""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.source import SourceSettings
from plantwatch.engine.log import Samples
from plantwatch.values.quality import Status
from plantwatch.values.times import MILLISECOND, SECOND, format_duration

_STEP = 100 * MILLISECOND
_JUMP = 5 * SECOND  # beyond the last delays and their spread, a clock has stepped


class Delays:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._recent: deque[NDArray[np.int64]] = deque(maxlen=30)

    def observe(self, samples: Samples) -> None:
        some = slice(None, None, len(samples.time) // 256 + 1)
        delays = samples.arrival[some] - samples.time[some]
        if len(delays := delays[(samples.status[some] <= Status.BAD) & (delays != 0)]):
            if self._recent:
                least, greatest = self._recent[-1].min(), self._recent[-1].max()
                margin = _JUMP + greatest - least
                jumped = (delays < least - margin) | (delays > greatest + margin)
                if jumped[-1]:  # delays from before a step say nothing of those after it
                    self._recent.clear()
                    delays = delays[jumped]
            self._recent.append(delays)

    def span(self) -> tuple[int, int] | None:
        """The least and greatest usual delay, the present `clock_offset` taken into account."""
        if not self._recent:
            return None
        least, greatest = np.quantile(np.concatenate(self._recent), [0.02, 0.98], method="nearest")
        return int(least), int(greatest)

    def advice(self, lateness: int) -> str | None:
        """The lines to paste into the source's table, if the present ones do not fit."""
        least, greatest = self.span() or (0, 0)
        if least > -SECOND and greatest <= lateness:
            return None
        shift = math.floor(least / _STEP) * _STEP if abs(least) >= SECOND else 0
        lateness = math.ceil((greatest - shift) * 1.1 / _STEP) * _STEP + 500 * MILLISECOND
        offset = self._settings.clock_offset + shift
        return f'lateness = "{_seconds(lateness)}"' + (f', clock_offset = "{_seconds(offset)}"' if shift else "")


def _seconds(duration: int) -> str:
    return f"{duration / SECOND:.1f}s" if duration % SECOND else format_duration(duration)
