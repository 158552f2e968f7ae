"""Tell one backlog of a signal from the next, so that the last value of one does not hold until the other begins."""

import numpy as np

from plantwatch.engine.arrays import Flags, Indexes, Times
from plantwatch.engine.intake import LONG_AGO
from plantwatch.engine.log import FIRST, Samples, take
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER


class Breaks:
    """A backlog breaks off at the first timely sample or loss of the link after it, for those are not kept with it."""

    def __init__(self, lasting: Flags) -> None:
        """`lasting: [channels]` are those whose values never expire. The others need no mark."""
        self._lasting = lasting
        self._kept_until = np.full(len(lasting), LONG_AGO)
        self._broken_at = np.full(len(lasting), NEVER)

    def note_live(self, samples: Samples) -> None:
        """Call this after `marks_before`, if some of them are kept."""
        channel = samples.channel
        time = np.where(samples.status == Status.LINK_DOWN, samples.arrival, samples.time)
        counts = samples.status & ~np.uint8(FIRST) <= Status.LINK_DOWN
        until = self._kept_until[channel]
        earlier = counts & (until > LONG_AGO) & (time > until) & (time < self._broken_at[channel])
        np.minimum.at(self._broken_at, channel[earlier], time[earlier])

    def marks_before(self, kept: Samples, newest: Times) -> Samples:
        """A bad sample at each break that these pass. `newest: [channels]` has the times of the live values."""
        kept = take(kept, self._lasting[kept.channel])
        passed = np.unique(kept.channel[kept.time >= self._broken_at[kept.channel]])
        marks = Samples.of(passed, self._broken_at[passed], kept.arrival.max(initial=0), np.nan, Status.BAD)
        self._broken_at[passed] = NEVER
        np.maximum.at(self._kept_until, kept.channel, kept.time)
        # A gateway may send its live values first.
        overtaken = kept.channel[newest[kept.channel] > self._kept_until[kept.channel]]
        self._broken_at[overtaken] = np.minimum(self._broken_at[overtaken], newest[overtaken])
        return marks

    def take_over(self, before: "Breaks", mine: Indexes, theirs: Indexes) -> None:
        self._kept_until[mine] = before._kept_until[theirs]
        self._broken_at[mine] = before._broken_at[theirs]
