"""Keep every monitor's trend: its last ticks in memory, and a week on disk."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from plantwatch.engine.arrays import Times
from plantwatch.engine.events.excerpts import RING
from plantwatch.engine.task import Batch, Identity
from plantwatch.engine.trends import Numbers, Recent, Ticks, Trend, columns_of, join_trends, starts_of_buckets
from plantwatch.state.database import Unavailable
from plantwatch.state.past.trend_store import LADDERS, Bucket, Group, TrendStore, choose_widths, groups_of

MEMORY = 32_000_000  # bytes for the last ticks of all monitors: a large fleet keeps fewer
LEAST_TICKS = 9


class Trends:
    def __init__(self, folder: Path) -> None:
        self.store = TrendStore(folder)
        self.recent: dict[Batch, Recent] = {}
        self._widths: Sequence[int] = LADDERS[0]
        self._filling: dict[Batch, Bucket] = {}
        self._full: list[tuple[Batch, Bucket]] = []  # that wait to be written
        self._groups: dict[Batch, list[Group]] = {}
        self._saving: Future[None] | None = None

    def configure(self, batches: Sequence[Batch], now: int) -> None:
        """A monitor keeps its last ticks, in each column that still means the same."""
        self.save(now, everything=True)
        old = list(self.recent.values())
        per_tick = sum(4 * len(batch.assets) * len(columns_of(batch)) for batch in batches)
        ticks = min(max(MEMORY // max(per_tick, 1), LEAST_TICKS), RING)
        self.recent = {batch: Recent(batch, ticks) for batch in batches}
        self._groups = {batch: groups_of(batch) for batch in batches}
        self._widths = choose_widths(batches)
        if old:
            self.recall(old)
            return
        # After a restart a slow monitor would take days to fill its plot again.
        periods = {batch.name: batch.period for batch in batches if batch.period >= self._widths[0]}
        self._fill({name: self.store.single_ticks(name, now - ticks * period, now) for name, period in periods.items()})

    def recall(self, rings: Iterable[Recent]) -> None:
        """Start from other rings."""
        known = defaultdict(list)
        for ring in rings:
            known[ring.batch.name].append(ring.ticks())
        self._fill(known)

    def add(self, batch: Batch, times: Times, numbers: Numbers) -> None:
        """`numbers` are as `Recent.read` gives them, and become ours."""
        self.recent[batch].put(times, numbers)
        if len(times) == 1:
            self._add_to_bucket(batch, times.item(), times.item(), numbers[0], numbers[0])
            return
        for start, stop in pairwise([*starts_of_buckets(times, self._widths[0]).tolist(), len(times)]):
            some = numbers[start:stop]
            self._add_to_bucket(
                batch, times.item(start), times.item(stop - 1), np.fmin.reduce(some), np.fmax.reduce(some)
            )

    def save(self, now: int, *, everything: bool = False) -> None:
        """Write the buckets whose time is over. If the disk is still busy with the last, these are lost and counted."""
        width = self._widths[0]
        widths = self._widths
        for batch, bucket in list(self._filling.items()):
            if everything or bucket.first // width < (now - batch.lateness) // width:
                self._full.append((batch, self._filling.pop(batch)))
        buckets = [bucket for _, bucket in self._full]
        self._full = []
        if not buckets:
            return
        if self._saving and not self._saving.done() and not everything:
            self.store.database.errors += 1
            return
        self._saving = self.store.database.submit(lambda db: self.store.write(db, buckets, widths, now))

    async def read(self, batch: Batch, asset: int, start: int, end: int) -> Trend:
        """In buckets, as fine as they are kept."""
        columns = columns_of(batch)
        parts = []
        for owner, bucket in [*self._full, *self._filling.items()]:
            if owner is batch:
                low, high = bucket.low[None, :, asset].copy(), bucket.high[None, :, asset].copy()
                parts.append(Trend(columns, np.array([bucket.first]), np.array([bucket.last]), low, high))
        with suppress(Unavailable):
            parts += await self.store.read(Identity(batch.assets[asset], batch.name), start - self._widths[-1])
        return join_trends(parts, columns).between(start, end)

    def _fill(self, known: dict[str, list[Ticks]]) -> None:
        for batch, recent in self.recent.items():
            assets = set(batch.assets)
            recent.fill([each for each in known.get(batch.name, ()) if not assets.isdisjoint(each.assets)])

    def _add_to_bucket(self, batch: Batch, first: int, last: int, low: Numbers, high: Numbers) -> None:
        bucket = self._filling.get(batch)
        width = self._widths[0]
        if bucket and bucket.first // width == first // width:
            np.fmin(bucket.low, low, out=bucket.low)
            np.fmax(bucket.high, high, out=bucket.high)
            self._filling[batch] = Bucket(bucket.groups, bucket.first, last, bucket.low, bucket.high)
            return
        if bucket:
            self._full.append((batch, bucket))
        self._filling[batch] = Bucket(self._groups[batch], first, last, low, high.copy())
