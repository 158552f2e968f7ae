"""Lab results: known from when they were reported, and as old as their sample."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from plantwatch.engine.log import FIRST, LabResult, Samples
from plantwatch.values.quality import Status


class LabBook:
    def __init__(self, channels: Mapping[tuple[str, str], int]) -> None:
        self._channels = channels
        self._waiting: list[LabResult] = []
        self._values: defaultdict[int, dict[int, float]] = defaultdict(dict)  # by channel and sample time
        self._newest: dict[int, int] = {}

    def add(self, results: Iterable[LabResult]) -> None:
        self._waiting += (each for each in results if (each.asset, each.signal) in self._channels)
        self._waiting.sort(key=lambda each: each.reported_time)

    def release(self, now: int) -> tuple[list[tuple[int, LabResult]], Samples | None]:
        """The results reported by now, with their channels, and a sample wherever a signal's newest value changed."""
        count = bisect_right(self._waiting, now, key=lambda each: each.reported_time)
        released = [(self._channels[each.asset, each.signal], each) for each in self._waiting[:count]]
        del self._waiting[:count]
        samples = []
        for channel, result in released:
            values = self._values[channel]
            time = result.sample_time
            if result.value is None:
                values.pop(time, None)
            else:
                values[time] = result.value
            if time >= self._newest.get(channel, time):
                if result.value is None:
                    time = max(values, default=0)  # with nothing left, the signal is long stale
                self._newest[channel] = time
                samples.append((channel, time, result.reported_time, values.get(time, np.nan), Status.GOOD | FIRST))
        return released, Samples.of(*zip(*samples, strict=True)) if samples else None
