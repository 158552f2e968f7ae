"""Watch how long each signal's samples take to arrive."""

from typing import NamedTuple

import numpy as np

from plantwatch.engine.arrays import Flags, Floats
from plantwatch.engine.log import Samples, take
from plantwatch.engine.runs import Runs
from plantwatch.values.quality import Status
from plantwatch.values.times import SECOND

KEPT = 8  # looks at each signal
_JUMP = 5.0  # seconds; beyond the last delays and their spread, a clock has stepped
_STILL = 1.5 * SECOND  # a time that stands for longer is not just one in whole seconds


class Evidence(NamedTuple):
    """For each signal."""

    least: Floats  # the usual delay in seconds, with the present `clock_offset`; NaN if nothing was heard
    greatest: Floats
    ticking: Flags  # its time has been seen to move on
    stuck: Flags  # its time stands still while samples keep coming
    changing: Flags  # its value has changed since its time last did


class Delays:
    """It takes some memory for each signal, so one is made only while there is trouble to explain."""

    def __init__(self, signals: int) -> None:
        self._spans = np.full((signals, KEPT, 2), np.nan, np.float32)  # the least and greatest delay, newest first
        self._time = np.zeros(signals, np.int64)  # of the latest sample
        self._value = np.full(signals, np.nan)
        self._moved = np.zeros(signals, np.int64)  # when its time last changed
        self._heard = np.zeros(signals, np.int64)
        self._ticking = np.zeros(signals, bool)
        self._changing = np.zeros(signals, bool)

    def observe(self, samples: Samples) -> None:
        samples = take(samples, samples.status <= Status.BAD)  # not link events, nor first values, which may be old
        if not len(samples.channel):
            return
        samples = take(samples, np.argsort(samples.channel, kind="stable"))
        signal, runs = samples.channel, Runs(samples.channel)
        time_before = runs.previous(samples.time, self._time)
        value_before = runs.previous(samples.value, self._value)
        moved = samples.time != time_before
        self._changing[signal[moved]] = False
        self._changing[signal[~moved & (np.abs(samples.value - value_before) > 0)]] = True
        self._ticking[signal[moved & (time_before > 0)]] = True
        self._moved[signal[moved]] = samples.arrival[moved]
        self._heard[signal] = samples.arrival
        if moved.any():  # a sample that is sent again says nothing of the delay
            self._record(take(samples, moved))

    def evidence(self) -> Evidence:
        counts = np.isfinite(self._spans[:, :, 0]).sum(axis=1)
        odd = (counts > 3).astype(np.intp)  # the one look that is furthest out may be a backlog after an outage
        ordered, signals = np.sort(self._spans, axis=1).astype(np.float64), np.arange(len(counts))
        least = ordered[signals, odd, 0]
        greatest = ordered[signals, np.maximum(counts - 1 - odd, 0), 1]
        return Evidence(least, greatest, self._ticking, self._heard - self._moved > _STILL, self._changing)

    def _record(self, samples: Samples) -> None:
        runs, delays = Runs(samples.channel), (samples.arrival - samples.time) / SECOND
        starts = np.arange(runs.size)[runs.starts]
        least, greatest = np.minimum.reduceat(delays, starts), np.maximum.reduceat(delays, starts)
        spans = self._spans[runs.channels]
        least_before, greatest_before = np.fmin.reduce(spans[:, :, 0], axis=1), np.fmax.reduce(spans[:, :, 1], axis=1)
        margin = _JUMP + greatest_before - least_before
        jumped = (greatest < least_before - margin) | (least > greatest_before + margin)
        spans[jumped] = np.nan  # delays from before a step say nothing of those after it
        spans = np.roll(spans, 1, axis=1)
        spans[:, 0] = np.column_stack([least, greatest])
        self._spans[runs.channels] = spans
