"""Results and the daemon's health as Prometheus metrics, made at each scrape so that none outlives its result."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.samples import Sample

from plantwatch.connectors.board import Entry
from plantwatch.engine.events.event import Event
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD, QUALITIES, quality_of
from plantwatch.engine.results import Results, shorten
from plantwatch.engine.task import Batch
from plantwatch.monitors.stages.drift import Drift
from plantwatch.values.times import SECOND, format_duration
from plantwatch.web.overview import Daemon, Overview

CHUNK = 5000  # series rendered between looks at the event loop


class Column(NamedTuple):
    """Series of one batch that differ only in their asset."""

    labels: dict[str, str]  # other than `asset` and `monitor`
    assets: Sequence[int]
    values: NDArray[Any]  # NaN is null


Columns = Iterator[Column]


def horizons(period: int, field: Field) -> dict[str, int]:
    """The `horizon` labels of a forecast, and the step of each."""
    steps = field.horizons or [1, (field.steps + 1) // 2, field.steps]
    return {format_duration(step * period): step - 1 for step in steps}


async def render(daemon: Daemon) -> AsyncIterator[bytes]:
    """In pieces, giving way to ticks: on a thread it would fight them for the interpreter."""
    overview = daemon.overview()
    entries = [(entry, entry.results) for batch, entry in overview.entries.items() if not batch.shadow_of]
    yield generate_latest(_Families(_health(overview)))
    async for piece in _alerts(daemon, overview.past.alerts()):
        yield piece
    for name, (about, make) in MONITOR_METRICS.items():
        header = generate_latest(_Families([_family(name, about, [])]))
        lines = []
        for entry, results in entries:
            for column in make(overview, entry, results):
                lines += _lines(name, results.batch, column)
                if len(lines) >= CHUNK:
                    yield header + "".join(lines).encode()
                    header = b""
                    lines = []
                    await daemon.give_way()
        if lines:
            yield header + "".join(lines).encode()


async def _alerts(daemon: Daemon, events: Sequence[Event]) -> AsyncIterator[bytes]:
    """The labels are those of the moment when it fired. If they changed, Prometheus would see a new alert."""
    about = "1 while an alert fires, and 0 for 30 s after, so that no scrape can miss it"
    yield (header := generate_latest(_Families([_family("plantwatch_alert", about, [])])))
    for start in range(0, len(events), CHUNK // 10):
        series = [(_alert_labels(event), event.end is None) for event in events[start : start + CHUNK // 10]]
        yield generate_latest(_Families([_family("plantwatch_alert", about, series)])).removeprefix(header)
        await daemon.give_way()


def _alert_labels(event: Event) -> dict[str, str]:
    return {
        "asset": str(event.asset),
        "monitor": str(event.monitor),
        "severity": str(event.severity),
        "summary": event.summary or event.cause,
        "value": "" if event.value is None else str(event.value),
        "signals": ", ".join(event.signals),
        "event": event.id,
    }


def _lines(name: str, batch: Batch, column: Column) -> list[str]:
    """prometheus-client takes 5 µs a series, nearly all for labels that never change, so it writes each only once."""
    if batch not in _asset_labels:
        _asset_labels[batch] = [_label_text.__wrapped__(asset=asset) for asset in batch.assets]
    assets = _asset_labels[batch]
    rest = _label_text(monitor=batch.name, **column.labels)
    pairs = zip(column.assets, column.values.tolist(), strict=True)
    return [
        f"{name}{{{assets[index]},{rest}}} {_STATES.get(value, value)}\n" for index, value in pairs if value == value
    ]


_asset_labels: WeakKeyDictionary[Batch, list[str]] = WeakKeyDictionary()
_STATES = {False: "0.0", True: "1.0"}  # nearly all series


@lru_cache(maxsize=2**16)
def _label_text(**labels: str) -> str:
    text = generate_latest(_Families([_family("any", "", [(labels, 0)])])).decode()
    return text[text.index("{") + 1 : text.rindex("}")]


def _quality(overview: Overview, entry: Entry, results: Results) -> Columns:
    found = quality_of(results.verdicts[-1])
    for index, quality in enumerate(QUALITIES):
        yield Column({"quality": quality}, range(len(found)), found == index)


def _reason(overview: Overview, entry: Entry, results: Results) -> Columns:
    verdicts = results.verdicts[-1]
    explained = {each: results.explain(each) for each in set(verdicts.tolist()) if each}
    alike = defaultdict(list)
    for index in np.flatnonzero(verdicts).tolist():
        _, reason, name = explained[verdicts.item(index)]
        signal = overview.plan.signal(results.batch.assets[index], name)
        alike[reason, name, signal.source if signal else None].append(index)
    for (reason, name, link), assets in alike.items():
        yield Column({"reason": reason or "", "signal": name or "", "link": link or ""}, assets, np.ones(len(assets)))


def _drift(overview: Overview, entry: Entry, results: Results) -> Columns:
    if found := entry.runner.pipeline.find(Drift):
        drift, state = found
        distances, _ = drift.furthest(state)
        yield Column({}, range(len(distances)), distances.round(3))


def _due(overview: Overview, entry: Entry, results: Results) -> Columns:
    if wear := overview.wear.get(results.batch):
        for name, number in wear.causes.items():
            yield Column({"cause": name}, range(len(wear.due)), wear.due[:, number])


def _outputs(
    wanted: Callable[[Field], Any], spread: Callable[[Batch, Field, Any], Iterable[tuple[dict[str, str], Any]]]
) -> Callable[[Overview, Entry, Results], Columns]:
    """Series for the wanted fields. `spread` cuts a field's values `[assets, ...]` into labelled columns."""

    def columns(overview: Overview, entry: Entry, results: Results) -> Columns:
        fields = [field for field in results.batch.fields if field.metric and wanted(field)]
        if fields and len(shown := np.flatnonzero(results.verdicts[-1] < BAD)):
            assets = shown.tolist()
            for field in fields:
                for labels, column in spread(results.batch, field, results.values[field.name][-1]):
                    yield Column({"output": field.name} | labels, assets, shorten(column[shown]))

    return columns


def _extremes(batch: Batch, field: Field, values: Any) -> Iterator[tuple[dict[str, str], Any]]:
    """An alert on a forecast tests every step ahead, not only the horizons that are exported."""
    watched = batch.each(lambda task: any(alert.output == field.name for alert in task.alerts), bool)
    if watched.any():
        yield {"extreme": "min"}, np.where(watched, values.min(axis=1), np.nan)
        yield {"extreme": "max"}, np.where(watched, values.max(axis=1), np.nan)


MONITOR_METRICS: dict[str, tuple[str, Callable[[Overview, Entry, Results], Columns]]] = {
    "plantwatch_monitor_quality": ("1 for the quality of the latest result, 0 for the other two", _quality),
    "plantwatch_monitor_reason": ("Why the latest result is not good, the signal to blame and its link", _reason),
    "plantwatch_monitor_drift": ("How far recent inputs are from the training mean, in standard deviations", _drift),
    "plantwatch_retraining_due": ("1 while a model is due for retraining, by cause", _due),
    "plantwatch_value": (
        "A number that a monitor gives; absent while its result is bad",
        _outputs(
            lambda field: not (field.labels or field.keys or field.steps), lambda batch, field, values: [({}, values)]
        ),
    ),
    "plantwatch_label": (
        "1 for the label that a monitor gives, 0 for the others; absent while its result is bad",
        _outputs(
            lambda field: field.labels,
            lambda batch, field, values: (
                ({"label": label}, values == index) for index, label in enumerate(field.labels)
            ),
        ),
    ),
    "plantwatch_probability": (
        "The probability of each label; absent while the result is bad",
        _outputs(
            lambda field: field.keys,
            lambda batch, field, values: (({"label": key}, values[:, index]) for index, key in enumerate(field.keys)),
        ),
    ),
    "plantwatch_forecast": (
        "A forecast for some time ahead; absent while the result is bad",
        _outputs(
            lambda field: field.steps,
            lambda batch, field, values: (
                ({"horizon": name}, values[:, step]) for name, step in horizons(batch.period, field).items()
            ),
        ),
    ),
    "plantwatch_forecast_extreme": (
        "The least and greatest step of a forecast that has an alert; absent while the result is bad",
        _outputs(lambda field: field.steps, _extremes),
    ),
}


def _health(overview: Overview) -> Iterator[Metric]:
    links = [({"kind": "source", "link": name}, each.link) for name, each in overview.links.sources.items()]
    sinks = [({"kind": "sink", "link": name}, each.link) for name, each in overview.links.sinks.items()]
    offsets = [({"link": name}, each.link.measured_offset) for name, each in overview.links.sources.items()]
    usual = dict.fromkeys(["late", "ahead", "backdated", "dropped", "malformed"], 0)
    events = [(labels | {"event": kind}, n) for labels, link in links for kind, n in (usual | link.counts).items()]
    events += [
        (labels | {"event": kind}, n) for labels, link in sinks for kind, n in ({"dropped": 0} | link.counts).items()
    ]
    batches = overview.plan.published
    models = dict.fromkeys((batch.name, task.kind, task.id) for batch in batches for task in batch.tasks)
    yield from (
        _family(
            "plantwatch_model_info",
            "The models and calculators that run",
            [({"monitor": monitor, "kind": kind, "model": model}, 1) for monitor, kind, model in models],
        ),
        _family(
            "plantwatch_link_up",
            "Whether a source or sink is connected",
            [(labels, link.up) for labels, link in links + sinks],
        ),
        _family("plantwatch_link_events_total", "Late, dropped and malformed samples, and the like", events),
        _family(
            "plantwatch_link_backlog",
            "Results that wait to be sent",
            [(labels, link.backlog) for labels, link in sinks],
        ),
        _family(
            "plantwatch_clock_offset_seconds",
            "Our clock minus a server's",
            [(labels, n / SECOND) for labels, n in offsets if n is not None],
        ),
        _family(
            "plantwatch_skipped_ticks_total",
            "Ticks not run, after a stall or behind a slow model",
            [({"monitor": name}, overview.skipped[name]) for name in dict.fromkeys(each[0] for each in models)],
        ),
        _family("plantwatch_reloads_total", "Reloads that took effect", [({}, overview.reloads)]),
        _family(
            "plantwatch_reload_ok",
            "0 while the files on disk are refused and the old ones run",
            [({}, not overview.reload_error)],
        ),
        _family("plantwatch_state_errors_total", "Failures to write the state", [({}, overview.state_errors)]),
    )
    for family in overview.tick_seconds.collect():
        family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
        yield family
    yield from PROCESS_COLLECTOR.collect()


def _family(name: str, about: str, series: Iterable[tuple[dict[str, str], float]]) -> Metric:
    family = Metric(name.removesuffix("_total"), about, "counter" if name.endswith("_total") else "gauge")
    family.samples = [Sample(name, labels, value) for labels, value in series]
    return family


class _Families:
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families
