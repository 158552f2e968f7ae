"""Follow one batch's results for spells of bad quality. Many that begin together are one event."""

import numpy as np

from plantwatch.engine.alerts import is_blind, latch
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.events.book import Book
from plantwatch.engine.events.event import Event, Key
from plantwatch.engine.events.followers import Follower
from plantwatch.engine.quality import BAD, Reason, Verdicts, reason_of
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.values.times import MINUTE, NEVER

MANY = 10  # assets whose spells begin together; any more are a crowd
TOGETHER = MINUTE
TOGETHER_TICKS = 3  # the same for a slow monitor
STRAGGLERS = 3  # when a crowd is down to so few it ends, and each goes on by itself


class SpellFollower(Follower):
    """A spell begins with a bad result, unless the window is only filling. It ends with a usable one, or a stop."""

    def __init__(self, batch: Batch, book: Book) -> None:
        self._batch, self._book = batch, book
        self._blind = np.zeros(len(batch.assets), bool)
        self._crowded = np.zeros(len(batch.assets), bool)  # those of them that the crowd's event stands for
        self._crowd = crowd_key(batch)
        self._began = np.full(len(batch.assets), -NEVER)  # each asset's latest spell
        self._calm = True

    def adopt(self, event: Event, asset: int) -> bool:
        if event.key not in (self._crowd, self._key(asset)):
            return False
        self._blind[asset], self._calm = True, False
        self._crowded[asset] = self._key(asset) not in self._book.lasting
        return True

    def add(self, results: Results) -> None:
        if self._calm and results.verdicts.max(initial=0) < BAD:
            return
        blind = is_blind(results.verdicts)
        states = latch(blind & (reason_of(results.verdicts) != Reason.WARMING_UP), ~blind, self._blind)
        changed = states != np.concatenate([self._blind[None], states[:-1]])
        for tick in np.flatnonzero(changed.any(axis=1)).tolist():
            self._end(results, tick, np.flatnonzero(changed[tick] & ~states[tick]))
            self._begin(results, tick, np.flatnonzero(changed[tick] & states[tick]))
        self._blind = states[-1].copy()
        self._calm = not self._blind.any()

    def _begin(self, results: Results, tick: int, assets: Indexes) -> None:
        batch = self._batch
        time = results.times.item(tick)
        if not len(assets):
            return
        self._began[assets] = time
        if (self._began >= time - max(TOGETHER, TOGETHER_TICKS * batch.period)).sum() <= MANY:
            self._begin_each(results, tick, assets)
            return
        self._crowded[assets] = True
        names = tuple(batch.assets[asset] for asset in assets.tolist())
        if crowd := self._book.lasting.get(self._crowd):
            self._book.change(crowd, assets=tuple(dict.fromkeys(crowd.assets + names)))
        else:
            verdicts, counts = np.unique(results.verdicts[tick, assets], return_counts=True)
            self._book.begin(_spell(self._crowd, results, tick, verdicts[counts.argmax()], names), batch.period)

    def _begin_each(self, results: Results, tick: int, assets: Indexes) -> None:
        for asset in assets.tolist():
            self._book.begin(_spell(self._key(asset), results, tick, results.verdicts[tick, asset]), self._batch.period)

    def _end(self, results: Results, tick: int, assets: Indexes) -> None:
        time = results.times.item(tick)
        crowded = self._crowded[assets]
        for asset in assets[~crowded].tolist():
            self._book.end(self._key(asset), time)
        self._crowded[assets] = False
        if crowded.any() and len(left := np.flatnonzero(self._crowded)) <= STRAGGLERS:
            self._crowded[:] = False
            self._book.end(self._crowd, time)
            self._begin_each(results, tick, left)

    def _key(self, asset: int) -> Key:
        return spell_key(self._batch, asset)


def spell_key(batch: Batch, asset: int) -> Key:
    return Key("quality", batch.assets[asset], batch.name, "")


def crowd_key(batch: Batch) -> Key:
    """Its first asset tells a batch from others of the same monitor."""
    return Key("quality", None, batch.name, batch.assets[0])


def _spell(key: Key, results: Results, tick: int, verdict: Verdicts, assets: tuple[str, ...] = ()) -> Event:
    _, reason, signal = results.explain(verdict)
    return Event(
        **key._asdict(),
        start=results.times.item(tick),
        cause=f"no result: {reason}" + (f" ({signal})" if signal else ""),
        reason=reason,
        signals=(signal,) if signal else (),
        assets=assets,
    )
