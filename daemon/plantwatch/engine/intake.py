"""Judge each sample as it arrives: does it count, how good is it, and until when does it hold?"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.log import FIRST, Samples, take
from plantwatch.engine.quality import BAD, Reason, Verdicts, blame_of, reason_of, verdict
from plantwatch.engine.runs import Runs, median5
from plantwatch.engine.settings import USUAL_SENTINELS
from plantwatch.engine.snapshot import Table
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER, SECOND

MAX_AHEAD = 5 * SECOND
MIN_AGE = 3 * SECOND
LONG_AGO = -NEVER
AUTO = 0  # a max_age of three times the usual interval, up to `longest_age`
FAR_SLOWER = 5  # times the interval that a monitor was made for
LEAST_LONGEST_AGE = 15 * SECOND

Report = Callable[[str, NDArray[np.intp]], None]  # a kind of trouble, and the channel of each sample that had it
_ABOVE_SENTINELS = max(USUAL_SENTINELS) + 1
_STATUS_REASONS = np.array([Reason.GOOD, Reason.UNCERTAIN_INPUT, Reason.BAD_INPUT], np.int32)


class Rules(NamedTuple):
    """Per channel, in the signal's own unit."""

    blame: NDArray[np.int32]
    max_age: NDArray[np.int64]  # or AUTO, or NEVER
    longest_age: NDArray[np.int64]  # or NEVER
    interval: NDArray[np.int64]  # the usual time between samples, until some have come
    frozen_after: NDArray[np.int64]  # or NEVER
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    max_step: NDArray[np.float64]  # or infinity
    sentinels: NDArray[np.float64]  # [channels, the most that any has], padded with NaN
    usual_sentinels: NDArray[np.bool_]  # whether those apply instead
    lab: NDArray[np.bool_]
    may_stick: NDArray[np.bool_]  # it is measured, and has no `frozen_after` of its own


class Changes(NamedTuple):
    """From `at` a channel has this value and verdict; after `expires` its verdict is `lapse`."""

    channel: NDArray[np.intp]
    at: NDArray[np.int64]  # never falls within a channel
    arrival: NDArray[np.int64]
    timed: NDArray[np.bool_]  # whether it is late if it arrives after the tick for `at` has closed
    value: NDArray[np.float64]
    verdict: Verdicts
    expires: NDArray[np.int64]
    lapse: Verdicts


def is_sentinel(values: Any, sentinels: Any) -> NDArray[np.bool_]:
    """`sentinels` has one more axis than `values`. They need not be equal, since a value may have been a float32."""
    return np.asarray(np.isclose(np.expand_dims(values, -1), sentinels, rtol=2e-7, atol=0).any(axis=-1))


def longest_age(interval: int) -> int:
    """The most that a default max_age may grow to, for a monitor that was made for this time between samples."""
    return max(FAR_SLOWER * interval, LEAST_LONGEST_AGE)


def slow_interval(times: NDArray[np.int64]) -> int | None:
    """The usual interval between these samples, in the slowest hundredth of the time that they cover."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    if len(steps) < 5:
        return None
    usual = median5([steps[start : len(steps) - 4 + start] for start in range(5)])
    covered = np.minimum(steps[4:], 3 * usual).astype(float)
    return int(np.quantile(usual, 0.99, weights=covered, method="inverted_cdf"))


class Intake:
    def __init__(self, rules: Rules, now: int, report: Report) -> None:
        self._rules, self._report = rules, report
        size = len(rules.blame)
        self._state: dict[str, NDArray[Any]] = {  # channels are the last axis
            "newest": np.full(size, LONG_AGO),
            "refused": np.zeros((2, size), bool),
            "time": np.full(size, LONG_AGO),
            "intervals": np.tile(rules.interval, (5, 1)),
            "at": np.full(size, LONG_AGO),
            "value": np.full(size, np.nan),
            "verdict": verdict(Reason.WARMING_UP, rules.blame),
            "expires": now + np.maximum(3 * rules.interval, MIN_AGE),
            "lapse": verdict(Reason.STALE, rules.blame),
            "down": np.zeros(size, bool),
        }
        if (rules.frozen_after < NEVER).any():
            self._state |= {"raw": np.full(size, np.nan), "changed": np.full(size, LONG_AGO)}
        if np.isfinite(rules.max_step).any():
            self._state["recent"] = np.full((4, size), np.nan)
        self._uses_intervals = "recent" in self._state or bool((rules.max_age == AUTO).any())

    def accept(self, samples: Samples) -> list[Changes]:
        """Each part is sorted by channel, and a channel's changes keep their order from part to part."""
        parts = []
        while (is_event := (samples.status & ~np.uint8(FIRST)) >= Status.LINK_DOWN).any():
            # One round takes each channel up to its next link event.
            first_event = np.full(len(self._rules.blame), len(is_event))
            np.minimum.at(first_event, samples.channel[is_event], np.flatnonzero(is_event))
            place = np.arange(len(is_event)) - first_event[samples.channel]
            parts += [self.judge(take(samples, place < 0)), self._link(take(samples, place == 0))]
            samples = take(samples, place > 0)
        return [*parts, self.judge(samples)]

    def judge(self, samples: Samples, upstream: Verdicts | None = None) -> Changes:
        """Judge values. `upstream` holds their verdicts if they are another monitor's results."""
        rules, state = self._rules, self._state
        order = np.arange(len(samples.channel))
        if (samples.channel[1:] < samples.channel[:-1]).any():
            samples = take(samples, order := np.argsort(samples.channel, kind="stable"))
        runs = Runs(samples.channel)
        time, refused, skewed = self._check_times(samples, runs)
        samples = samples._replace(time=time)
        if not (kept := ~refused | skewed).all():
            samples = take(samples, kept)
            skewed = skewed[kept]
            order = order[kept]
            runs = Runs(samples.channel)
        channel, time, arrival, value, status = samples
        blame = runs.spread(rules.blame)

        valid = (value >= runs.spread(rules.low)) & (value <= runs.spread(rules.high))
        if rules.sentinels.size:
            valid &= ~is_sentinel(value, rules.sentinels[channel])
        if (value < _ABOVE_SENTINELS).any():
            valid &= ~(is_sentinel(value, USUAL_SENTINELS) & rules.usual_sentinels[channel])
        reason = _STATUS_REASONS.take(np.where(valid, status & ~np.uint8(FIRST), np.uint8(Status.BAD)))
        verdicts = verdict(np.where(skewed, np.int32(Reason.CLOCK_SKEW), reason), blame)
        if upstream is not None:
            theirs = upstream[order]
            theirs = verdict(reason_of(theirs), np.where(blame_of(theirs) > 0, blame_of(theirs), blame))
            verdicts = np.where(theirs >= BAD, theirs, np.maximum(theirs, verdicts))

        max_age = runs.spread(rules.max_age)
        if self._uses_intervals:
            usual_age = np.maximum(3 * self._usual_interval(channel, time, runs), MIN_AGE)
            usual_age = np.minimum(usual_age, runs.spread(rules.longest_age))
            max_age = np.where(max_age == AUTO, usual_age, max_age)
        expires = time + max_age
        lapse = verdict(Reason.STALE) | blame
        if "changed" in state:
            moved = value != runs.previous(value, state["raw"])
            changed = runs.running_max(np.where(moved, time, LONG_AGO), state["changed"])
            freezes = changed + rules.frozen_after[channel]
            lapse = np.where((freezes < expires) & (freezes < NEVER), verdict(Reason.FROZEN, blame), lapse)
            expires = np.minimum(expires, freezes)
        if "recent" in state:
            # The median follows a jump after two samples, and a replacement always expires, so no dead sensor hides.
            median = median5(runs.recent(np.where(verdicts < BAD, value, np.nan), state["recent"]))
            spike = np.abs(value - median) > rules.max_step[channel]
            value = np.where(spike, median, value)
            expires = np.where(spike, np.minimum(expires, time + usual_age), expires)
        expires[skewed] = NEVER

        at = runs.running_max(np.where(runs.spread(rules.lab), arrival, time), state["at"])
        changes = Changes(channel, at, arrival, (status < FIRST) & ~skewed, value, verdicts, expires, lapse)
        for name in "value", "verdict", "expires", "lapse":
            state[name][runs.channels] = getattr(changes, name)[runs.ends]
        state["down"][runs.channels] = False
        return changes

    def current(self, channel: NDArray[np.intp], arrival: Any) -> Changes:
        """What the latest sample or link event says of each channel."""
        at, value, verdicts, expires, lapse, down = (
            self._state[name][channel] for name in ("at", "value", "verdict", "expires", "lapse", "down")
        )
        verdicts = np.where(down, verdict(Reason.LINK_DOWN, self._rules.blame[channel]), verdicts)
        arrival = np.broadcast_to(arrival, len(channel))
        timed = np.zeros(len(channel), bool)
        return Changes(channel, at, arrival, timed, value, verdicts, np.where(down, NEVER, expires), lapse)

    @property
    def newest(self) -> NDArray[np.int64]:
        return self._state["newest"]

    def for_history(self, samples: Samples) -> "Intake":
        """Another intake, for samples of the past. It knows each signal's pace, and since when it has not changed."""
        other = Intake(self._rules, LONG_AGO, lambda kind, channels: None)
        other._state["intervals"][:] = self._state["intervals"][4]
        if "changed" in self._state:
            runs = Runs(samples.channel)
            still = runs.channels[self._state["changed"][runs.channels] <= samples.time[runs.starts]]
            for name in "raw", "changed":
                other._state[name][still] = self._state[name][still]
        return other

    def save(self) -> dict[str, NDArray[Any]]:
        """Views, which change with the next sample."""
        return {name: column.T for name, column in self._state.items()}

    def load(self, table: Table, mine: NDArray[np.intp], theirs: NDArray[np.intp]) -> None:
        for name in self._state.keys() & table.columns.keys():
            self._state[name].T[mine] = table.columns[name][theirs]
        for name in "verdict", "lapse":  # signal names are numbered anew in each config
            self._state[name] = verdict(reason_of(self._state[name]), self._rules.blame)

    def _link(self, events: Samples) -> Changes:
        events = take(events, np.argsort(events.channel))
        channel, state = events.channel, self._state
        state["down"][channel] = events.status != Status.LINK_UP
        down = events.status == Status.LINK_DOWN
        # Nothing vouches any more for a value that held only because its link was up.
        unproven = down & ((self._rules.max_age[channel] == NEVER) | (state["expires"][channel] >= NEVER))
        state["expires"][channel[unproven]] = LONG_AGO
        return self.current(channel, events.arrival)

    def _check_times(self, samples: Samples, runs: Runs) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.bool_]]:
        """Each sample's time, whether it is refused, and whether its refusal makes the signal bad."""
        channel = samples.channel
        first = samples.status >= FIRST
        time = np.where(first, np.minimum(samples.time, samples.arrival), samples.time)
        ahead = time > samples.arrival + MAX_AHEAD
        newest = runs.running_max(np.where(ahead, LONG_AGO, time), self._state["newest"], restart=first)
        backdated = time < newest
        refused = skewed = ahead | backdated
        if refused.any() or self._state["refused"].any():
            self._report("ahead", channel[ahead])
            self._report("backdated", channel[backdated])
            # A signal that is sent only when it changes has changed, and may say nothing more.
            keeps_on = np.logical_and.reduce(runs.recent(refused, self._state["refused"]))
            skewed = keeps_on | (refused & (self._rules.max_age[channel] == NEVER))
        return newest, refused, skewed

    def _usual_interval(self, channel: NDArray[np.intp], time: NDArray[np.int64], runs: Runs) -> NDArray[np.int64]:
        """The median of the last five intervals above zero, which one outage or burst does not move."""
        intervals = self._state["intervals"]  # [the last four, then their median with the one before; channels]
        before = runs.previous(time, self._state["time"])
        counts = (time > before) & (before > LONG_AGO)
        if counts.all():
            usual: NDArray[np.int64] = time - before
            if (usual != runs.spread(intervals[0])).any() or (intervals[:4, runs.channels] != usual[runs.starts]).any():
                usual = median5(runs.recent(usual, intervals[:4]))
        else:
            usual = intervals[4, channel]
            where = np.flatnonzero(counts)
            usual[where] = median5(Runs(channel[where]).recent((time - before)[where], intervals[:4]))
            latest = np.maximum.accumulate(np.where(counts, np.arange(runs.size), 0))
            usual = np.where(channel[latest] == channel, usual[latest], usual)
        intervals[4, runs.channels] = usual[runs.ends]
        return usual
