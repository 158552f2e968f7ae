"""Store and forward: gather the samples that a gateway sends after their ticks, until it has caught up."""

from collections import deque

import numpy as np

from plantwatch.connectors.source import MAX_WAITING
from plantwatch.engine.arrays import Flags
from plantwatch.engine.core import Engine
from plantwatch.engine.intake import LONG_AGO, MAX_AHEAD, Report
from plantwatch.engine.log import FIRST, Samples, join, take
from plantwatch.engine.repair.lacks import lacks
from plantwatch.engine.runs import Runs
from plantwatch.engine.snapshot import match
from plantwatch.runtime.breaks import Breaks
from plantwatch.values.quality import Status
from plantwatch.values.times import MINUTE, NEVER

KEPT_FOR = MINUTE  # after they were handed in, since the rest of a mean's period may still come
MOST_PARTS = 1000


class LateSamples:
    """A signal that is always late never catches up. Its times may be wrong, so they repair nothing."""

    def __init__(self, engine: Engine, report: Report, before: "LateSamples | None" = None) -> None:
        """`before` is that of the engine that a reload replaces."""
        self._engine, self._report = engine, report
        size = len(engine.circuit.keys)
        # By channel, for the monitor whose ticks it misses soonest, and the one that looks back furthest.
        self._period, self._lateness, self._span = np.full(size, NEVER), np.full(size, NEVER), np.zeros(size, np.int64)
        self._slowest = np.ones(size, np.int64)  # the longest period
        for wiring in engine.circuit.wirings:
            batch, channels = wiring.batch, wiring.channels
            if batch.common.window > 1 or wiring.outputs:
                span = (batch.common.window + 2) * batch.period + engine.circuit.longest_window * bool(wiring.outputs)
                self._period[channels] = np.minimum(self._period[channels], batch.period)
                self._lateness[channels] = np.minimum(self._lateness[channels], batch.lateness)
                self._slowest[channels] = np.maximum(self._slowest[channels], batch.period)
                self._span[channels] = np.maximum(self._span[channels], span)
        self._least_lateness = int(self._lateness.min(initial=NEVER))
        self._parts: deque[Samples] = deque()
        self._count = 0
        self._new = np.zeros(size, bool)  # it has samples that were not handed in yet
        self._caught_up = np.zeros(size, bool)
        # The period in which a backlog ends is finished by timely samples, so those are kept too, up to this tick.
        self._followed = np.full(size, LONG_AGO)
        self._breaks = Breaks(engine.circuit.rules.max_age == NEVER)
        if before and before._parts:
            self._take_over(before)

    def sift(self, samples: Samples) -> Samples:
        """Keep the late ones among live samples. Gives those that the engine is to be fed."""
        delay = samples.arrival - samples.time
        if not self._parts and delay.max() <= self._least_lateness:
            return samples
        channel, time = samples.channel, samples.time
        period, lateness = self._period[channel], self._lateness[channel]
        measured = (samples.status <= Status.BAD) & (period < NEVER)  # no link event, nor a session's first value
        slow = measured & (delay > lateness)
        backdated = slow & self._backdated(samples) if slow.any() else slow
        late = backdated | (slow & (delay - lateness > -time % period))
        self._caught_up[channel[late]] = False
        self._caught_up[channel[backdated | (measured & ~late)]] = True
        expires = self._engine.circuit.rules.max_age[channel] < NEVER
        self._follow(take(samples, late & expires))
        self._new[channel[late]] = True
        self._keep_after_marks(take(samples, late | (measured & (time <= self._followed[channel]))))
        self._breaks.note_live(samples)
        if not backdated.any():
            return samples
        # A backlog that follows a gap is no sign of a clock that was set back.
        return take(samples, ~(backdated & expires & self._lacking()[channel]))

    def add(self, samples: Samples) -> None:
        """Samples that their source marks as history."""
        samples = take(samples, samples.time <= samples.arrival)
        self._new[samples.channel] = self._caught_up[samples.channel] = True
        self._keep_after_marks(samples)

    def take(self) -> list[Samples]:
        """All that is kept of the signals that have new samples and have caught up."""
        if not self._parts:
            return []
        closed = (self._followed > LONG_AGO) & (self._followed <= self._engine.now - self._lateness)
        self._new |= closed
        self._followed[closed] = LONG_AGO
        ready = self._new & self._caught_up
        self._new &= ~ready
        found = [take(part, ready[part.channel]) for part in self._parts] if ready.any() else []
        self._forget()
        return found

    def _follow(self, late: Samples) -> None:
        until = late.arrival + 5 * self._engine.circuit.rules.interval[late.channel]  # so long its rows are `late`
        self._followed[late.channel] = until + -until % self._slowest[late.channel]

    def _keep_after_marks(self, samples: Samples) -> None:
        self._keep(self._breaks.marks_before(samples, self._engine.newest))
        self._keep(samples)

    def _keep(self, samples: Samples) -> None:
        if not len(samples.channel):
            return
        self._parts.append(samples)
        self._count += len(samples.channel)
        while self._count > MAX_WAITING:
            channel = self._parts.popleft().channel
            self._count -= len(channel)
            self._report("dropped", channel[self._new[channel]])
        if len(self._parts) > MOST_PARTS:
            newer = [self._parts.pop() for _ in range(MOST_PARTS // 2)]
            self._parts.append(join(newer[::-1]))

    def _forget(self) -> None:
        """Parts go whole, and in the order in which they came."""
        now = self._engine.now
        while self._parts and self._parts[0].arrival[-1] < now - KEPT_FOR:
            channel, time = self._parts[0].channel, self._parts[0].time
            waiting = self._new[channel] & (time > now - self._span[channel])
            followed = (self._followed[channel] > LONG_AGO) & (time > now - 2 * self._slowest[channel])
            if waiting.any() or followed.any():
                return
            self._count -= len(self._parts.popleft().channel)

    def _backdated(self, samples: Samples) -> Flags:
        counts = (samples.time <= samples.arrival + MAX_AHEAD) & (samples.status & ~np.uint8(FIRST) <= Status.BAD)
        rows = np.flatnonzero(counts)
        order = rows[np.argsort(samples.channel[rows], kind="stable")]
        time = samples.time[order]
        backdated = np.zeros(len(counts), bool)
        backdated[order] = time < Runs(samples.channel[order]).running_max(time, self._engine.newest.copy())
        return backdated

    def _lacking(self) -> Flags:
        found = np.zeros(len(self._new), bool)
        for runner in self._engine.runners.values():
            for lack in lacks(runner):
                found[runner.wiring.inputs[lack.assets][lack.inputs]] = True
        return found

    def _take_over(self, before: "LateSamples") -> None:
        old, new = before._engine.circuit, self._engine.circuit
        mine, theirs = match(new.keys, old.keys)
        same = new.provenance.origin[mine] == old.provenance.origin[theirs]
        channel = np.full(len(old.keys), -1)
        channel[theirs[same]] = mine[same]
        self._new[mine], self._caught_up[mine] = before._new[theirs], before._caught_up[theirs]
        self._breaks.take_over(before._breaks, mine[same], theirs[same])
        for part in before._parts:
            part = part._replace(channel=channel[part.channel])
            self._keep(take(part, part.channel >= 0))
