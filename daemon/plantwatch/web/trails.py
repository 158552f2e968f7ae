"""The last ticks of each monitor's leading value, for the status page's plots."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes
from plantwatch.engine.quality import QUALITIES, quality_of
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch, Identity
from plantwatch.web.views import views

MOST_TICKS, LEAST_TICKS = 120, 12
BUDGET = 4_000_000  # bytes for all trails: a large fleet keeps fewer ticks
GAP = np.int8(QUALITIES.index("bad"))


class Trail:
    """A ring in which each tick has its own slot, so a tick that never came is a gap."""

    def __init__(self, batch: Batch, ticks: int) -> None:
        view = views(batch.common)[0]
        self._period = batch.period
        self._lines = {} if view.kind == "forecast" else view.lines  # a forecast is its own plot
        self.meaning = repr((batch.period, view.field, self._lines))
        self._ticks = np.full(ticks, -1)
        self._quality = np.zeros((ticks, len(batch.assets)), np.int8)
        self._values = np.zeros((ticks, len(self._lines), len(batch.assets)), np.float32)

    def add(self, results: Results, assets: Indexes | slice = slice(None)) -> None:
        """`assets` is where the results' assets lie among the trail's."""
        if not (self._lines and results.values):
            return
        for index in range(len(results.times))[-len(self._ticks) :]:
            lines = [results.values[name][index] for name in self._lines.values()]
            self._put(results.times.item(index) // self._period, assets, quality_of(results.verdicts[index]), lines)

    def copy_from(self, other: "Trail", mine: Indexes, theirs: Indexes) -> None:
        for slot in np.flatnonzero(other._ticks >= 0):
            self._put(other._ticks.item(slot), mine, other._quality[slot, theirs], other._values[slot][:, theirs])

    def read(self, asset: int, time: int) -> tuple[NDArray[np.int8], dict[str, NDArray[Any]]]:
        """The quality and the lines, each `[ticks]`, ending at `time`. Lines are NaN where bad or missing."""
        ticks = time // self._period - np.arange(len(self._ticks))[::-1]
        slots = ticks % len(ticks)
        quality = np.where(self._ticks[slots] == ticks, self._quality[slots, asset], GAP)
        values = np.where(quality < GAP, self._values[slots, :, asset].T, np.nan)
        return quality, dict(zip(self._lines, values, strict=True))

    def _put(self, tick: int, assets: Indexes | slice, quality: NDArray[np.int8], lines: Any) -> None:
        slot = tick % len(self._ticks)
        if tick > self._ticks[slot]:
            self._ticks[slot] = tick
            self._quality[slot] = GAP
        if tick == self._ticks[slot]:
            self._quality[slot, assets] = quality
            self._values[slot][:, assets] = lines


class Trails:
    """Listens to the board."""

    def __init__(self) -> None:
        self.of: dict[Batch, Trail] = {}

    def configure(self, batches: Sequence[Batch]) -> None:
        """A monitor keeps its trail for as long as the plotted value means the same."""
        per_tick = sum(len(batch.assets) * (1 + 4 * len(views(batch.common)[0].lines)) for batch in batches)
        ticks = min(max(BUDGET // max(per_tick, 1), LEAST_TICKS), MOST_TICKS)
        before = self._places()
        self.of = {batch: Trail(batch, ticks) for batch in batches}
        for batch, trail in self.of.items():
            moves = defaultdict(list)  # by old trail: pairs of a new place and an old one
            for mine, identity in enumerate(batch.identities):
                if identity in before:
                    old, theirs = before[identity]
                    moves[old].append((mine, theirs))
            for old, pairs in moves.items():
                if old.meaning == trail.meaning:
                    trail.copy_from(old, *np.transpose(pairs))

    def publish(self, results: Results) -> None:
        self.of[results.batch].add(results)

    def recall(self, past: Iterable[Results]) -> None:
        """Fill in from a replay, each of whose batches lies within one of ours."""
        places = self._places()
        for results in past:
            trails, assets = zip(*(places[each] for each in results.batch.identities), strict=True)
            trails[0].add(results, np.array(assets))

    def _places(self) -> dict[Identity, tuple[Trail, int]]:
        return {each: (trail, place) for batch, trail in self.of.items() for place, each in enumerate(batch.identities)}
