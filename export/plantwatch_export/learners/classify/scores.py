"""What an operator cares about: how soon the label is right and stays so, and how often it cries wolf."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.monitors.stages.label.head import Head
from plantwatch.values.times import DAY, SECOND


def episodes_of(labels: NDArray[np.integer], run: NDArray[np.integer]) -> Indexes:
    """Number the stretches of one label within one run, from 0."""
    return np.cumsum((np.diff(labels, prepend=labels[0]) != 0) | (np.diff(run, prepend=run[0]) != 0))


@dataclass(frozen=True, kw_only=True)
class Published:
    """One head's results beside the truth: `[n]` windows, run by run in time order."""

    head: Head
    period: int
    run: NDArray[np.integer]
    time: NDArray[np.int64]
    truth: Indexes
    label: Indexes  # one past the head's labels is `unknown`
    confidence: Floats
    probabilities: Floats  # [n, labels]
    suspect: NDArray[np.bool_]

    @property
    def right(self) -> float:
        return float(np.mean(self.label == self.truth))

    @property
    def network_right(self) -> float:
        """Of the most probable label, window by window."""
        return float(np.mean(self.probabilities.argmax(1) == self.truth))

    def delays(self) -> tuple[Indexes, Floats]:
        """Each episode's label, and the seconds from its first window until the label is right for good, or inf."""
        starts = np.flatnonzero(np.diff(episodes_of(self.truth, self.run), prepend=-1))
        ends = np.append(starts[1:], len(self.truth))
        after_wrong = np.where(self.label != self.truth, np.arange(len(self.truth)) + 1, 0)
        stable = np.maximum(np.maximum.reduceat(after_wrong, starts), starts)
        seconds = (self.time[np.minimum(stable, ends - 1)] - self.time[starts]) / SECOND
        return self.truth[starts], np.where(stable < ends, seconds, np.inf)

    def false_events(self) -> Indexes:
        """The windows at which the label turns to one that is not true."""
        turns = np.diff(episodes_of(self.label, self.run), prepend=-1) > 0
        return np.flatnonzero(turns & (self.label != self.truth))

    def days(self, windows: NDArray[np.bool_]) -> float:
        return int(windows.sum()) * self.period / DAY
