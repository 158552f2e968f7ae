"""The window of a starter recipe."""

from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch_export.history.types import History
from plantwatch_export.learners.forecast.daily import has_daily_cycle, ticks_a_day

SHORTEST, LONGEST = 15, 96  # ticks
MOST_TICKS = 50_000  # that are looked at
SAMPLES_PER_VALUE = 2  # samples of a soft sensor's target, for each value in its window
SHORTEST_SUPPORTED = 4  # ticks; even on few samples, these do better than one
LONGEST_DAY = 288  # ticks


def usual_window(run: History, inputs: Sequence[str], period: int) -> int:
    """Ticks until the median input's autocorrelation has halved: 15 to 96, and at most a twentieth of the run."""
    longest = min(max(_ticks(run, period) // 20, 2), LONGEST)
    memories = []
    for values in _on_ticks(run, inputs, period):
        covariance = _autocovariance(values)[:longest]
        memories.append(int(np.append(covariance < covariance[0] / 2, True).argmax()))
    return min(max(int(np.median(memories or [0])), SHORTEST), longest)


def supported_window(samples: int, inputs: int) -> int:
    """The longest window that so many samples of a soft sensor's target can teach a model to use."""
    return max(samples // (SAMPLES_PER_VALUE * inputs), SHORTEST_SUPPORTED)


def daily_window(run: History, outputs: Sequence[str], period: int) -> int:
    """The ticks of a day, if an output has a daily cycle and a window can hold one. Else 0."""
    day = ticks_a_day(period)
    if day > LONGEST_DAY or _ticks(run, period) < 20 * day:
        return 0
    return day if any(has_daily_cycle([values], period) for values in _on_ticks(run, outputs, period)) else 0


def _ticks(run: History, period: int) -> int:
    return (run.end - run.start) // period + 1


def _on_ticks(run: History, names: Sequence[str], period: int) -> list[Floats]:
    """Each tag that has numbers, as its last one before each tick."""
    ticks = run.start + period * np.arange(min(_ticks(run, period), MOST_TICKS))
    tags = [tag[np.isfinite(tag.value)] for tag in (run.tags[name] for name in names)]
    return [tag.value[np.maximum(tag.time.searchsorted(ticks, "right") - 1, 0)] for tag in tags if len(tag.time)]


def _autocovariance(values: Floats) -> Floats:
    """By lag, unscaled."""
    power = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    return np.fft.irfft(power)
