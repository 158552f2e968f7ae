"""Sum up results as they pass, a block at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine import alerts
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.values.times import NEVER, SECOND, format_time
from plantwatch_export.replay.events import Events
from plantwatch_export.replay.summary import Change, Firing, Spent, Summary


class Tally:
    def __init__(self, *, with_excerpts: bool = False) -> None:
        self.events = Events(with_excerpts=with_excerpts)
        self._watches: dict[Batch, _Watch] = {}

    def watch(self, blocks: Iterable[Results]) -> Iterator[Results]:
        for results in blocks:
            if results.batch not in self._watches:
                self._watches[results.batch] = _Watch(results.batch)
            self._watches[results.batch].add(results)
            self.events.add(results)
            yield results

    def summary(self, notices: list[str]) -> Summary:
        """In order of asset, then of time."""
        watches = self._watches.values()
        assets = dict.fromkeys(asset for batch in self._watches for asset in batch.assets)
        order = {asset: place for place, asset in enumerate(assets)}

        def key(each: Change | Firing) -> tuple[int, str]:
            return order[each.asset], each.time.removesuffix("Z")

        return Summary(
            sorted((spent for watch in watches for spent in watch.spent()), key=lambda each: order[each.asset]),
            sorted((change for watch in watches for change in watch.changes), key=key),
            sorted((firing for watch in watches for firing in watch.firings), key=key),
            list(
                dict.fromkeys((batch.name, alerts.describe(each)) for batch in self._watches for each in batch.alerts)
            ),
            notices,
            [event.published() for event in self.events.newest_first()],
        )


class _Watch:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._ticks: Counter[tuple[int, str, str | None, str | None]] = Counter()
        self._shown = {field: np.full(len(batch.assets), -1) for field in batch.fields if field.labels}
        self._open: dict[int, Firing] = {}  # by row of the batch's alerts
        self.firings: list[Firing] = []
        self.changes: list[Change] = []

    def add(self, results: Results) -> None:
        count, usable = len(self._batch.assets), results.verdicts < BAD
        keys, ticks = np.unique(results.verdicts.astype(np.int64) * count + np.arange(count), return_counts=True)
        for key, each in zip(keys.tolist(), ticks.tolist(), strict=True):
            self._ticks[key % count, *results.explain(key // count)] += each
        for field in self._shown:
            if results.values and (labels := results.values[field.name]).ndim == 2:
                self._follow_label(field, results.times, np.where(usable, labels, -1))
        if results.firing and results.firing.alerts:
            self._follow_alerts(results.times, results.firing)

    def _follow_label(self, field: Field, times: NDArray[np.int64], labels: NDArray[Any]) -> None:
        """`labels` is [ticks, assets], -1 where none is shown."""
        labels = np.concatenate([self._shown[field][None], labels])
        latest = np.maximum.accumulate(np.where(labels >= 0, np.arange(len(labels))[:, None], 0), axis=0)
        shown = np.take_along_axis(labels, latest, axis=0)
        self._shown[field] = shown[-1]
        names = [*field.labels, None]
        for tick, asset in np.argwhere(shown[1:] != shown[:-1]).tolist():
            where = format_time(times[tick]), self._batch.assets[asset], self._batch.name, field.name
            self.changes.append(Change(*where, names[shown[tick, asset]], field.labels[shown[tick + 1, asset]]))

    def _follow_alerts(self, times: NDArray[np.int64], firing: alerts.Firing) -> None:
        before = np.isin(np.arange(len(firing.alerts)), list(self._open))
        for tick, row in np.argwhere(np.diff(firing.fired < NEVER, axis=0, prepend=before[None])).tolist():
            if row in self._open:
                self._open.pop(row).until = format_time(times[tick])
                continue
            alert = firing.alerts[row]
            where = self._batch.assets[firing.assets[row]], self._batch.name
            self._open[row] = Firing(
                format_time(firing.fired[tick, row]), None, *where, alert.severity, alerts.describe(alert)
            )
            self.firings.append(self._open[row])

    def spent(self) -> Iterator[Spent]:
        batch = self._batch
        for (asset, *state), ticks in self._ticks.items():
            quality, reason, signal = state
            yield Spent(
                batch.assets[asset], batch.name, str(quality), reason, signal, ticks, ticks * batch.period / SECOND
            )
