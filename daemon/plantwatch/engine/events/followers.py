"""Follow one batch's results for alerts and for changes of label.

A follower makes the book agree with the results. So it starts from any book, and mends one that a crash left behind.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from plantwatch.engine.alerts import Firing, describe, meaning
from plantwatch.engine.arrays import Flags
from plantwatch.engine.events.book import Book
from plantwatch.engine.events.causes import Drivers
from plantwatch.engine.events.event import Event, Key
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD
from plantwatch.engine.results import Results, shorten
from plantwatch.engine.runs import running_max
from plantwatch.engine.settings import Alert
from plantwatch.engine.task import Batch
from plantwatch.values.times import NEVER


class Follower(ABC):
    @abstractmethod
    def adopt(self, event: Event, asset: int) -> bool:
        """Take over a lasting event of the batch's monitor on this asset, if it is one for this follower to end."""

    @abstractmethod
    def add(self, results: Results) -> None: ...


def flips(states: Flags, before: Flags) -> Iterator[list[int]]:
    """Each tick and column of `states: [ticks, n]` that differs from the tick before, in order of time."""
    yield from np.argwhere(states != np.concatenate([before[None], states[:-1]])).tolist()


def alert_key(alert: Alert, asset: str, monitor: str) -> Key:
    return Key("alert", asset, monitor, f"{alert.severity} {meaning(alert)} {alert.summary}")


class AlertFollower(Follower):
    def __init__(self, batch: Batch, book: Book) -> None:
        self._batch, self._book = batch, book
        self._fields = {field.name: field for field in batch.fields}
        self._drivers = {name: Drivers(batch, name) for name in {alert.output for alert in batch.alerts}}
        self._adopted: set[Key] = set()
        self._open: Flags | None = None  # [rows]; the first results say what the rows are
        self._seen: Firing | None = None

    def adopt(self, event: Event, asset: int) -> bool:
        own = self._batch.task_of(asset).alerts
        if event.key not in (alert_key(each, self._batch.assets[asset], self._batch.name) for each in own):
            return False
        self._adopted.add(event.key)
        return True

    def add(self, results: Results) -> None:
        firing = results.firing
        if firing is None or firing is self._seen:  # while all is quiet, the engine gives the same one
            return
        if self._open is None:
            self._open = np.zeros(len(firing.alerts), bool)
            if self._adopted:
                self._open[:] = [self._key(firing, row) in self._adopted for row in range(len(firing.alerts))]
        states = firing.fired < NEVER
        for tick, row in flips(states, self._open):
            key = self._key(firing, row)
            if not states[tick, row]:
                self._book.end(key, results.times.item(tick))
            elif key not in self._book.lasting:  # the same alert may be written twice
                self._book.begin(self._event(key, results, firing, tick, row), self._batch.period)
        self._open = states[-1].copy()
        self._seen = firing

    def _key(self, firing: Firing, row: int) -> Key:
        return alert_key(firing.alerts[row], self._batch.assets[firing.assets.item(row)], self._batch.name)

    def _event(self, key: Key, results: Results, firing: Firing, tick: int, row: int) -> Event:
        alert = firing.alerts[row]
        asset = firing.assets.item(row)
        seen = bool(results.values) and results.verdicts[tick, asset] < BAD  # else it fired before a restart
        return Event(
            **key._asdict(),
            start=firing.fired.item(tick, row),
            cause=describe(alert),
            severity=alert.severity,
            summary=alert.summary,
            output=alert.output,
            value=self._value(alert, results, tick, asset) if seen else None,
            limit=alert.above if alert.below is None else alert.below,
            signals=self._drivers[alert.output].at(results, tick, asset) if seen else (),
        )

    def _value(self, alert: Alert, results: Results, tick: int, asset: int) -> float | str:
        """Of a forecast, the step that is furthest past the limit."""
        found = results.values[alert.output][tick, asset]
        if labels := self._fields[alert.output].labels:
            return labels[int(found)]
        furthest = np.fmax if alert.below is None else np.fmin
        return float(shorten(np.asarray(furthest.reduce(found, axis=None))))


class LabelFollower(Follower):
    """An event lasts from a change of label to the next. The first label is no change, and nor is losing data."""

    def __init__(self, batch: Batch, book: Book, field: Field) -> None:
        self._batch, self._book, self._field = batch, book, field
        self._drivers = Drivers(batch, field.name)
        self._shown = np.full(len(batch.assets), -1)

    def adopt(self, event: Event, asset: int) -> bool:
        if (event.kind, event.output) != ("label", self._field.name) or event.value not in self._field.labels:
            return False
        self._shown[asset] = self._field.labels.index(str(event.value))
        return True

    def add(self, results: Results) -> None:
        if not results.values:
            return
        labels = results.values[self._field.name]
        if labels.ndim > 2 or (labels == self._shown).all():
            return
        labels = np.concatenate([self._shown[None], np.where(results.verdicts < BAD, labels, -1)])
        latest = np.where(labels >= 0, np.arange(len(labels))[:, None], 0)
        running_max(latest)
        shown = np.take_along_axis(labels, latest, axis=0)  # [1 + ticks, assets]
        self._shown = shown[-1].copy()
        for tick, asset in np.argwhere((shown[1:] != shown[:-1]) & (shown[:-1] >= 0)).tolist():
            names = self._field.labels
            self._change(results, tick, asset, names[shown.item(tick, asset)], names[shown.item(tick + 1, asset)])

    def _change(self, results: Results, tick: int, asset: int, before: str, after: str) -> None:
        batch = self._batch
        output = self._field.name
        time = results.times.item(tick)
        self._book.end(label_key(batch.assets[asset], batch.name, output, before), time)
        event = Event(
            **label_key(batch.assets[asset], batch.name, output, after)._asdict(),
            start=time,
            cause=f"{output} went from {before} to {after}",
            output=output,
            value=after,
            before=before,
            signals=self._drivers.at(results, tick, asset),
        )
        self._book.begin(event, batch.period)


def label_key(asset: str, monitor: str, output: str, label: str) -> Key:
    return Key("label", asset, monitor, f"{output}\n{label}")


def label_fields(batch: Batch) -> list[Field]:
    """The labels that say how the machine is, as against those that name a signal or qualify the main `label`."""
    inputs = {each.name for each in batch.common.inputs}
    names = {field.name for field in batch.fields}
    found = [field for field in batch.fields if field.labels and field.metric and not set(field.labels) <= inputs]
    if "label" in names:
        return [field for field in found if field.name == "label" or f"{field.name}_confidence" in names]
    return found
