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

    heard: Flags
    least: Floats  # the usual delay in seconds, with the present `clock_offset`; NaN if it was not watched
    greatest: Floats
    ticking: Flags  # its time has been seen to move on
    stuck: Flags  # its time stands still while samples keep coming
    changing: Flags  # its value has changed since its time last did


class Delays:
    """It takes some memory for each signal, so one is made only while there is trouble to explain."""

    def __init__(self, signals: int) -> None:
        self._spans = np.full((signals, KEPT, 2), np.nan)  # the least and greatest delay, newest first
        self._time = np.zeros(signals, np.int64)  # of the latest sample
        self._value = np.full(signals, np.nan)
        self._moved = np.zeros(signals, np.int64)  # when its time last changed
        self._arrival = np.zeros(signals, np.int64)
        self._heard = np.zeros(signals, bool)
        self._ticking = np.zeros(signals, bool)
        self._changing = np.zeros(signals, bool)

    def observe(self, samples: Samples, watched: Flags) -> None:
        """Of the signals that are not `watched` it notes only that they were heard, which is much cheaper."""
        counts = samples.status <= Status.BAD  # not link events, nor first values, which may be old
        self._heard[samples.channel[counts]] = True
        counts &= watched[samples.channel]
        if not counts.any():
            return
        samples = take(samples, counts)
        samples = take(samples, np.argsort(samples.channel, kind="stable"))
        signal = samples.channel
        runs = Runs(samples.channel)
        time_before = runs.previous(samples.time, self._time)
        value_before = runs.previous(samples.value, self._value)
        moved = samples.time != time_before
        self._changing[signal[moved]] = False
        self._changing[signal[~moved & (np.abs(samples.value - value_before) > 0)]] = True
        starts_ticking = signal[moved & (time_before > 0) & ~self._ticking[signal]]
        self._spans[starts_ticking] = np.nan  # the first sample may have been a repeat of an old one
        self._ticking[starts_ticking] = True
        self._moved[signal[moved]] = samples.arrival[moved]
        self._arrival[signal] = samples.arrival
        if moved.any():  # a sample that is sent again says nothing of the delay
            self._record(take(samples, moved))

    def evidence(self) -> Evidence:
        known = np.flatnonzero(np.isfinite(self._spans[:, 0, 0]))
        ordered = np.sort(self._spans[known], axis=1)
        rows = np.arange(len(known))
        counts = np.isfinite(ordered[:, :, 0]).sum(axis=1)
        odd = (counts > 3).astype(np.intp)  # the one look that is furthest out may be a backlog after an outage
        least, greatest = np.full((2, len(self._spans)), np.nan)
        least[known] = ordered[rows, odd, 0]
        greatest[known] = ordered[rows, counts - 1 - odd, 1]
        stuck = self._arrival - self._moved > _STILL
        return Evidence(self._heard, least, greatest, self._ticking, stuck, self._changing)

    def _record(self, samples: Samples) -> None:
        runs = Runs(samples.channel)
        delays = (samples.arrival - samples.time) / SECOND
        starts = np.arange(runs.size)[runs.starts]
        least = np.minimum.reduceat(delays, starts)
        greatest = np.maximum.reduceat(delays, starts)
        spans = self._spans[runs.channels]
        least_before = np.fmin.reduce(spans[:, :, 0], axis=1)
        greatest_before = np.fmax.reduce(spans[:, :, 1], axis=1)
        margin = _JUMP + greatest_before - least_before
        jumped = (greatest < least_before - margin) | (least > greatest_before + margin)
        spans[jumped] = np.nan  # delays from before a step say nothing of those after it
        self._ticking[runs.channels[jumped]] = False
        spans = np.roll(spans, 1, axis=1)
        spans[:, 0] = np.column_stack([least, greatest])
        self._spans[runs.channels] = spans
