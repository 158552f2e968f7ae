"""The one place where alerts are judged. The page, events, metrics and replay all report what is decided here."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Indexes, Times
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD, Reason, Verdicts, reason_of
from plantwatch.engine.runs import running_max
from plantwatch.engine.settings import Alert, Bounds
from plantwatch.engine.snapshot import Snapshot, Table, keys_of
from plantwatch.engine.task import Batch, Task
from plantwatch.values.times import NEVER, format_duration

SEVERITIES = "critical", "warning", "info"  # worst first


class Firing(NamedTuple):
    """The state of a batch's alerts over a block of ticks. A row is one alert of one asset."""

    alerts: Sequence[Alert]  # [rows]
    assets: Indexes  # [rows]
    fired: Times  # [ticks, rows]: when it fired, or NEVER where it is not firing
    since: Times  # [rows]: after the last tick, since when its test has held, or NEVER


class Alerts:
    """An alert fires once its test has held for its `for`, and ends when a result fails the test or the machine stops.

    Losing data ends a wait, but not an alert. As with a stage, `judge` changes nothing until `commit`.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        alerts = [alert for alert, assets in batch.alerts.items() for _ in assets]
        assets = np.concatenate([np.zeros(0, np.intp), *batch.alerts.values()])
        self._wait = np.array([alert.for_ for alert in alerts], np.int64)
        by_output = defaultdict(list)
        for row, alert in enumerate(alerts):
            by_output[alert.output].append(row)
        watched = [field for field in batch.fields if field.name in by_output]
        self._tests = [_Test(field, by_output[field.name], alerts, assets) for field in watched]

        meanings = {alert: meaning(alert) for alert in batch.alerts}
        owners = keys_of((batch.assets[asset] for asset in assets.tolist()), b"asset")
        self._keys = owners ^ keys_of(map(meanings.__getitem__, alerts), b"alert")
        never = np.full((1, len(alerts)), NEVER)
        self._quiet = self.latest = Firing(alerts, assets, never, never[0])

    def judge(self, times: Times, verdicts: Verdicts, values: Mapping[str, NDArray[Any]]) -> Firing:
        before = self.latest
        if not self._tests:
            return before if len(times) == 1 else before._replace(fired=np.zeros((len(times), 0), np.int64))
        holds = np.zeros((len(times), len(before.alerts)), bool)
        for test in self._tests if values else ():
            holds[:, test.rows] = test.passes(values)
        if before is self._quiet and len(times) == 1 and not holds.any():
            return before

        verdicts = verdicts[:, before.assets]
        holds &= verdicts < BAD
        since = _began(holds, times, before.since)
        ripe = holds & (times[:, None] - since >= self._wait)
        firing = latch(ripe, ~holds & ~self._blind(verdicts, values), before.fired[-1] < NEVER)
        return before._replace(fired=_began(firing, times, before.fired[-1]), since=since[-1].copy())

    def _blind(self, verdicts: Verdicts, values: Mapping[str, NDArray[Any]]) -> Flags:
        """`[ticks, rows]`: where the result, or just the value that is watched, is not known."""
        blind = is_blind(verdicts)
        for test in self._tests if values else ():
            if test.field.null_is_unknown:
                blind[:, test.rows] |= test.is_null(values) & (verdicts[:, test.rows] < BAD)
        return blind

    def commit(self, firing: Firing) -> None:
        if firing is self._quiet:
            return
        fired = firing.fired[-1:].copy()
        astir = (fired < NEVER).any() or (firing.since < NEVER).any()
        self.latest = firing._replace(fired=fired) if astir else self._quiet

    def save(self, now: int) -> list[Table]:
        columns = {"since": self.latest.since, "fired": self.latest.fired[-1]}
        return [Table(self._table_name, now, self._keys, columns)] if self._tests else []

    def load(self, snapshot: Snapshot) -> None:
        since, fired = self.latest.since.copy(), self.latest.fired.copy()
        for table, mine, theirs in snapshot.find(self._table_name, self._keys):
            since[mine] = table.columns["since"][theirs]
            fired[0, mine] = table.columns["fired"][theirs]
        self.commit(self.latest._replace(fired=fired, since=since))

    @property
    def _table_name(self) -> str:
        return f"alerts/{self._batch.name}"


class _Test:
    """The tests of all the rows that watch one field, each with its own threshold or labels."""

    def __init__(self, field: Field, rows: list[int], alerts: Sequence[Alert], assets: Indexes) -> None:
        self.rows = np.array(rows)
        self.field = field
        self._assets = assets[rows]
        own = [alerts[row] for row in rows]
        self._above = np.array([alert.above for alert in own], float)  # NaN for none
        self._below = np.array([alert.below for alert in own], float)
        self._passing = np.zeros((len(rows), len(field.labels) + 1), bool)  # the last is for -1, which is null
        for column, label in enumerate(field.labels):
            self._passing[:, column] = [(label in alert.labels) == bool(alert.is_) for alert in own]

    def is_null(self, values: Mapping[str, NDArray[Any]]) -> Flags:
        found = values[self.field.name].take(self._assets, axis=1)
        return np.asarray(found < 0 if self.field.labels else np.isnan(found))

    def passes(self, values: Mapping[str, NDArray[Any]]) -> Flags:
        """`[ticks, rows]`. A forecast is tested at every step ahead."""
        found = values[self.field.name].take(self._assets, axis=1)
        if self.field.labels:
            known = np.where(found < len(self.field.labels), np.maximum(found, -1), -1)  # a bad result holds anything
            return self._passing[np.arange(len(self.rows)), known]
        highest = lowest = found
        if self.field.steps:
            highest, lowest = np.fmax.reduce(found, axis=2), np.fmin.reduce(found, axis=2)
        # In the values' own precision, or a float32 that is published as 0.1 would be above 0.1.
        precision = found.dtype if found.dtype.kind == "f" else float
        passed: Flags = (highest > self._above.astype(precision)) | (lowest < self._below.astype(precision))
        return passed


def is_blind(verdicts: Verdicts) -> Flags:
    """Where there is no result, though the machine may be running."""
    blind: Flags = (verdicts >= BAD) & (reason_of(verdicts) != Reason.NOT_APPLICABLE)
    return blind


def latch(on: Flags, off: Flags, before: Flags) -> Flags:
    """`[ticks, n]`: set by `on`, cleared by `off`, and otherwise as at the tick before."""
    rank = 2 * np.arange(1, len(on) + 1, dtype=np.int32)[:, None]
    latest = np.where(on | off, rank + on, before)  # the lowest bit says which it was
    running_max(latest)
    return (latest & 1).astype(bool)


def _began(on: Flags, times: Times, before: Times) -> Times:
    """`[ticks, n]`: when the present stretch of `on` began, or NEVER where it is off."""
    was_on = np.concatenate([before[None] < NEVER, on[:-1]])
    starts = np.where(on & ~was_on, times[:, None], np.where(before < NEVER, before, -NEVER))
    running_max(starts)
    return np.where(on, starts, NEVER)


def meaning(alert: Alert) -> str:
    """An alert keeps its state while this stays the same, whatever becomes of its severity and summary."""
    return repr((alert.output, bool(alert.is_), sorted(alert.labels), alert.above, alert.below, int(alert.for_)))


def describe(alert: Alert, *, wait: bool = True) -> str:
    if alert.labels:
        test = f"{'is' if alert.is_ else 'is not'} {' or '.join(alert.labels)}"
    else:
        test = f"below {alert.below:g}" if alert.below is not None else f"above {alert.above:g}"
    return f"{alert.output} {test}" + (f" for {format_duration(alert.for_)}" if wait and alert.for_ else "")


def limits_of(task: Task) -> dict[str, tuple[float, ...]]:
    """By field: the task's own limits and its alerts' thresholds, to draw on a plot."""
    bounds: list[tuple[str, Alert | Bounds]] = [*task.limits.items(), *((each.output, each) for each in task.alerts)]
    found: defaultdict[str, set[float]] = defaultdict(set)
    for name, each in bounds:
        found[name] |= {limit for limit in (each.above, each.below) if limit is not None and math.isfinite(limit)}
    return {name: tuple(sorted(limits)) for name, limits in found.items() if limits}
