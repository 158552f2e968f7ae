"""Turn changes at any times into one row per tick."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.intake import Changes, Report
from plantwatch.engine.log import join, take
from plantwatch.engine.outages import BLIP, Outages
from plantwatch.engine.quality import BAD, Reason, Verdicts, reason_of, verdict
from plantwatch.engine.runs import Runs, running_max
from plantwatch.engine.snapshot import Table
from plantwatch.values.times import NEVER

GOOD_COVERAGE, LEAST_COVERAGE = 0.9, 0.5
LATE_FOR_TICKS = 30  # how long `late` stays on a signal that is sent only when it changes
_MAX_PARTS, _MAX_WAITING = 64, 100_000  # beyond these, changes are folded in without waiting for a tick
MANY_CHANGES = 4096  # so many are placed at once, while they are in the processor's cache


class Rows(NamedTuple):
    times: NDArray[np.int64]  # [ticks]
    values: NDArray[np.float64]  # [ticks, ...]; anything where the verdict is bad
    verdicts: Verdicts  # [ticks, ...]


class _Known(NamedTuple):
    """What alignment keeps of `Changes`. Here a channel is a column."""

    channel: NDArray[np.intp]
    at: NDArray[np.int64]
    value: NDArray[np.float64]
    verdict: Verdicts
    expires: NDArray[np.int64]
    lapse: Verdicts


class Aligner:
    """Aligns some channels to one period. A row holds each one's last value and then, with `means`, each one's mean.

    Everything up to and including `watermark` is settled. A change that arrives after its time was settled takes
    effect just after, so nothing is rewritten and the result depends only on the log.
    """

    def __init__(self, period: int, lateness: int, held: Changes, blame: Verdicts, means: bool, report: Report) -> None:
        self.period, self.lateness, self.channels = period, lateness, held.channel
        self._blame, self._means, self._report = blame[held.channel], means, report
        size = len(held.channel)
        self._column = np.full(len(blame), -1, np.int32)
        self._column[held.channel] = np.arange(size)
        self._held = _Known(np.arange(size), held.at, held.value, held.verdict, held.expires, held.lapse)
        self._arrived: list[tuple[Changes, int]] = []  # and the watermark when each came
        self._pending: list[_Known] = []  # their times are fixed, but not yet folded in
        self._waiting = 0  # changes in those two
        self._missed = np.zeros((4, size), bool)  # whether each of the latest samples missed its tick
        self._sums = np.zeros((3 * means, size))  # since the last tick: value x time, time with a value, time uncertain
        self._outages = Outages(held) if lateness > BLIP else None
        self.watermark = self._folded = 0

    def columns(self, channels: NDArray[np.intp], mean: Any = False) -> NDArray[np.intp]:
        return np.asarray(self._column[channels] + len(self.channels) * mean, np.intp)

    def add(self, changes: Changes) -> None:
        """Changes of its own channels. A few wait to be looked at together, which is much cheaper."""
        self._arrived.append((changes, self.watermark))
        self._waiting += len(changes.at)
        if len(changes.at) >= MANY_CHANGES:
            self._pending.append(self._place_arrived())
        if self._outages:
            self._outages.add(self._column.take(changes.channel), changes)

    def advance(self, watermark: int, most: int) -> Rows | None:
        """The rows of the ticks that the watermark has passed, but of no more than the `most` latest."""
        self.watermark = max(self.watermark, watermark)
        first, last = self._folded // self.period + 1, self.watermark // self.period
        if last < first:
            if self._crowded:
                self._fold(first)
            return None
        # After a jump, the first row takes in all that was passed over, and is dropped.
        return take(self._fold(max(first, last - most)), slice(-most, None))

    def _fold(self, first: int) -> Rows:
        times = np.arange(first, self.watermark // self.period + 1) * self.period
        known, size = join([self._held, *self._take_due()]), len(self.channels)
        changes = take(known, slice(size, None))
        cell = np.maximum((changes.at - 1) // self.period + 1 - first, 0)  # the first tick at or after the change
        # What holds at the last fold, at each tick, and at the watermark, as indexes into `known`.
        index = np.zeros((len(times) + 2, size), np.intp)
        index[0] = np.arange(size)
        np.maximum.at(index.ravel(), (cell + 1) * size + changes.channel, np.arange(size, len(known.at)))
        running_max(index)

        at_ticks = index[1:-1]
        verdicts, expired = known.verdict.take(at_ticks), times[:, None] > known.expires.take(at_ticks)
        verdicts[expired] = known.lapse[at_ticks[expired]]
        rows = Rows(times, known.value.take(at_ticks), verdicts)
        if self._means:
            rows = self._with_means(rows, known, index, cell)
        if self._outages:
            dead = verdict(self._outages.down_at(times + self.lateness) * Reason.LINK_DOWN, self._blame)
            rows = rows._replace(verdicts=np.maximum(rows.verdicts, np.tile(dead, 1 + self._means)))
        self._held, self._folded = take(known, index[-1]), self.watermark
        return rows

    @property
    def _crowded(self) -> bool:
        parts = len(self._arrived) + len(self._pending)
        return parts > _MAX_PARTS or self._waiting > _MAX_WAITING + 2 * len(self.channels)

    def _place_arrived(self) -> _Known:
        """Fix the time from which each change counts."""
        parts, watermarks = zip(*self._arrived, strict=True)
        self._arrived = []
        changes = join(parts)
        settled = np.array(watermarks).repeat([len(part.at) for part in parts])
        at = np.maximum(changes.at, np.maximum(changes.arrival - self.lateness, settled + 1))
        column = self._column.take(changes.channel).astype(np.intp)
        placed = _Known(column, at, changes.value, changes.verdict, changes.expires, changes.lapse)
        delayed = changes.timed & (at > changes.at)
        if not delayed.any() and not self._missed.any():
            return placed
        missed = delayed & ((at - 1) // self.period > (changes.at - 1) // self.period)
        self._report("late", changes.channel[missed])
        order = np.argsort(column, kind="stable")
        return self._mark_late(take(placed, order), missed[order])

    def _mark_late(self, changes: _Known, missed: NDArray[np.bool_]) -> _Known:
        """A signal is late while three of its last five samples missed their ticks. `changes` are sorted by channel."""
        late = np.sum(Runs(changes.channel).recent(missed, self._missed), axis=0) >= 3
        ends = late & (changes.expires >= NEVER)
        return changes._replace(
            verdict=np.maximum(changes.verdict, verdict(late * Reason.LATE, self._blame[changes.channel])),
            expires=np.where(ends, changes.at + LATE_FOR_TICKS * self.period, changes.expires),
            lapse=np.where(ends, changes.verdict, changes.lapse),
        )

    def _take_due(self) -> list[_Known]:
        parts = [*self._pending, self._place_arrived()] if self._arrived else self._pending
        due: list[_Known] = []
        self._pending = []
        for part in parts:
            now = part.at <= self.watermark
            count = np.count_nonzero(now)
            if count:
                due.append(part if count == len(now) else take(part, now))
            if count < len(now):
                self._pending.append(take(part, ~now) if count else part)
        self._waiting = sum(len(part.at) for part in self._pending)
        if self._crowded:
            self._pending = [self._thin_pending()]
            self._waiting = len(self._pending[0].at)
        return due

    def _thin_pending(self) -> _Known:
        """Of two changes at one instant only the second shows; without this a stopped clock would fill memory."""
        later = join(self._pending or [take(self._held, slice(0))])
        later = take(later, np.argsort(later.channel, kind="stable"))
        return take(later, (np.diff(later.channel, append=-1) != 0) | (np.diff(later.at, append=0) != 0))

    def _with_means(self, rows: Rows, known: _Known, index: NDArray[np.intp], cell: NDArray[np.int64]) -> Rows:
        size, edges = len(self.channels), np.concatenate([[self._folded], rows.times, [self.watermark]])
        # A value covers the time until it expires or the next change comes.
        until = np.where(known.lapse >= BAD, known.expires, NEVER)
        order = np.argsort(known.channel, kind="stable")
        follows = np.diff(known.channel[order]) == 0
        earlier, later = order[:-1][follows], order[1:][follows]
        until[earlier] = np.minimum(until[earlier], known.at[later])
        usable, doubt = known.verdict < BAD, reason_of(known.verdict) > Reason.LATE
        weights = np.stack([np.where(usable, known.value, 0), usable, usable & doubt])

        held_for = np.maximum(np.minimum(until.take(index[:-1]), edges[1:, None]) - edges[:-1, None], 0)
        sums = weights.take(index[:-1], axis=1) * held_for  # [3, ticks + 1, channels]
        new_for = np.maximum(np.minimum(until[size:], edges[cell + 1]) - known.at[size:], 0)
        for total, weight in zip(sums, weights[:, size:], strict=True):
            total += np.bincount(cell * size + known.channel[size:], weight * new_for, total.size).reshape(total.shape)
        sums[:, 0] += self._sums
        self._sums = sums[:, -1].copy()

        total, covered, doubtful = sums[:, :-1]
        good, least = GOOD_COVERAGE * self.period, LEAST_COVERAGE * self.period
        tests = covered < least, covered < good, covered - doubtful < good, reason_of(rows.verdicts) == Reason.LATE
        reason = np.select(tests, [Reason.GAP, Reason.FILLED, Reason.UNCERTAIN_INPUT, Reason.LATE], Reason.GOOD)
        verdicts = np.where(tests[0] & (rows.verdicts >= BAD), rows.verdicts, verdict(reason, self._blame))
        means = total / np.maximum(covered, 1)
        return Rows(rows.times, np.hstack([rows.values, means]), np.hstack([rows.verdicts, verdicts]))

    def save(self) -> dict[str, NDArray[Any]]:
        self._fold(self.watermark // self.period + 1)
        columns = {name: getattr(self._held, name) for name in _HELD}  # a fold replaces these, and changes none
        columns |= {f"pending.{name}": column for name, column in self._thin_pending()._asdict().items()}
        if self._outages:
            columns["down_since"] = self._outages.since.copy()
        return columns | {"missed": self._missed.T.copy(), "sums": self._sums.T.copy()}

    def resume_at(self, watermark: int) -> None:
        self.watermark = self._folded = watermark

    def load(self, table: Table, mine: NDArray[np.intp], theirs: NDArray[np.intp]) -> None:
        for name in _HELD:
            getattr(self._held, name)[mine] = table.columns[name][theirs]
        self._held = self._blame_self(self._held)
        self._missed.T[mine] = table.columns["missed"][theirs]
        if self._outages and "down_since" in table.columns:
            self._outages.since[mine] = table.columns["down_since"][theirs]
        if self._means and table.columns["sums"].size and table.time // self.period == self.watermark // self.period:
            self._sums.T[mine] = table.columns["sums"][theirs]
        column = np.full(len(table.keys), -1)
        column[theirs] = mine
        pending = _Known._make(table.columns[f"pending.{name}"] for name in _Known._fields)
        pending = pending._replace(channel=column[pending.channel], at=np.maximum(pending.at, self.watermark + 1))
        self._pending.append(self._blame_self(take(pending, pending.channel >= 0)))

    def _blame_self(self, changes: _Known) -> _Known:
        """Signal names are numbered anew in each config."""
        blame = self._blame[changes.channel]
        return changes._replace(
            verdict=verdict(reason_of(changes.verdict), blame), lapse=verdict(reason_of(changes.lapse), blame)
        )


_HELD = "value", "verdict", "expires", "lapse"
