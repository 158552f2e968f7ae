"""One monitor of one asset, as `/api` gives it and a card shows it."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.board import Entry
from plantwatch.engine.alerts import SEVERITIES, describe
from plantwatch.engine.events.book import Book
from plantwatch.engine.events.causes import Drivers
from plantwatch.engine.events.followers import alert_key, label_fields, label_key
from plantwatch.engine.events.spells import crowd_key, spell_key
from plantwatch.engine.quality import BAD, QUALITIES, Reason, reason_of
from plantwatch.engine.results import Results, shorten
from plantwatch.engine.task import Batch, Identity
from plantwatch.engine.trends import Trend
from plantwatch.monitors.stages.curves import TIMES
from plantwatch.monitors.stages.drift import Drift
from plantwatch.values.times import NEVER, SECOND, format_time
from plantwatch.web.charts import Json
from plantwatch.web.overview import Overview
from plantwatch.web.views import View, views
from plantwatch.web.why import why

MOST_TICKS = 120  # in a plot
GAP = QUALITIES.index("bad")


def card(overview: Overview, batch: Batch, asset: int) -> Json:
    entry = overview.entries[batch]
    clock = overview.clock
    book = overview.past.book
    results = entry.results.only(asset)
    time = results.times.item()
    record = msgspec.to_builtins(results.records()[0])
    if not time:  # it has had no tick yet
        record |= {"time": None, "valid_until": None}
    left = min(entry.expires - clock.elapsed(), time + batch.valid_for - clock.now())
    alerts = _alerts(entry, asset, book)
    watched = alerts[0]["output"] if alerts else None
    view = most_telling(results, watched)
    all_clear = not alerts and any(alert.output == view.field.name for alert in batch.task_of(asset).alerts)
    ticks = _last_ticks(overview, batch, asset, time)
    signals = _signals(results, watched or view.field.name, record["values"], ticks, overview.input_units(batch, asset))
    return dict(record) | {
        "kind": batch.task_of(asset).kind,
        "expires_in": round(clock.seconds(left), 3) if entry.expires < NEVER else None,
        "why": _why(overview, Reason(reason_of(results.verdicts).item()), record["asset"], record["signal"]),
        "bad_since": _bad_since(batch, asset, book) if record["quality"] == "bad" else None,
        "has_alerts": bool(batch.task_of(asset).alerts),
        "alerts": alerts,
        "labels": _labels(results, record["values"], book),
        "signals": [] if all_clear else signals,
        "units": {field.name: field.unit for field in batch.fields if field.unit},
        "drift": _drift(entry, asset),
        "retraining_due": wear.reasons(asset) if (wear := overview.wear.get(batch)) else {},
        "plot": _plot(entry, asset, view, ticks),
        "shadow": _shadow(overview, batch, asset, view),
    }


def _shadow(overview: Overview, batch: Batch, asset: int, view: View) -> Json | None:
    """Its latest result, with a plot of what the monitor's own `view` shows; or else why it does not run."""
    if not (place := overview.shadow(batch, asset)):
        problem = overview.plan.shadow_problems.get(Identity(batch.assets[asset], batch.name))
        return {"problem": problem} if problem else None
    batch, asset = place
    entry = overview.entries[batch]
    results = entry.results.only(asset)
    record = msgspec.to_builtins(results.records()[0])
    choices = views(batch.task_of(asset))
    view = next((each for each in choices if each.field.name == view.field.name), choices[0])
    return dict(record) | {
        "units": {field.name: field.unit for field in batch.fields if field.unit},
        "plot": _plot(entry, asset, view, _last_ticks(overview, batch, asset, results.times.item())),
    }


def _last_ticks(overview: Overview, batch: Batch, asset: int, time: int) -> "_Ticks":
    recent = overview.past.trends.recent[batch]
    return _Ticks(recent.trend(asset), time, batch.period, min(len(recent.times), MOST_TICKS))


class _Ticks:
    """The last ticks up to a time, with a gap for each that is missing."""

    def __init__(self, trend: Trend, time: int, period: int, count: int) -> None:
        self._places = {(column.role, column.name): place for place, column in enumerate(trend.columns)}
        self._numbers = np.full((count, len(trend.columns)), np.nan, np.float32)
        slots = trend.first // period - time // period + count - 1
        within = (slots >= 0) & (slots < count)
        self._numbers[slots[within]] = trend.low[within]

    def of(self, role: Any, name: str) -> NDArray[np.float32]:
        return self._numbers[:, self._places[role, name]]


def _alerts(entry: Entry, asset: int, book: Book) -> list[Json]:
    """Those that fire, worst first."""
    batch, firing = entry.runner.batch, entry.runner.alerts.latest
    found = []
    for row in np.flatnonzero((firing.assets == asset) & (firing.fired[-1] < NEVER)).tolist():
        alert = firing.alerts[row]
        event = book.lasting.get(alert_key(alert, batch.assets[asset], batch.name))
        found.append(
            {
                "test": describe(alert, wait=False),
                "severity": alert.severity,
                "summary": alert.summary,
                "output": alert.output,
                "since": format_time(firing.fired.item(-1, row)),
                "event": event and event.id,
            }
        )
    return sorted(found, key=lambda each: SEVERITIES.index(each["severity"]))


def _bad_since(batch: Batch, asset: int, book: Book) -> str | None:
    if own := book.lasting.get(spell_key(batch, asset)):
        return format_time(own.start)
    crowd = book.lasting.get(crowd_key(batch))
    return format_time(crowd.start) if crowd and batch.assets[asset] in crowd.assets else None


def _labels(results: Results, values: Json, book: Book) -> dict[str, str | None]:
    """By output, since when it has had its label; None if no change is known."""
    batch = results.batch
    found = {}
    for field in label_fields(batch):
        event = book.lasting.get(label_key(batch.assets[0], batch.name, field.name, values.get(field.name, "")))
        found[field.name] = format_time(event.start) if event else None
    return found


def _signals(results: Results, output: str, values: Json, ticks: _Ticks, units: Json) -> list[Json]:
    """Those behind an output, each with its value now, what is expected of it, and what it was as the plot begins."""
    if results.verdicts.item() >= BAD:
        return []
    found = []
    for name in Drivers(results.batch, output).named(results, 0, 0):
        line = shorten(ticks.of("input", name))
        known = line[~np.isnan(line)]
        was = known.item(0) if len(known) > 1 else None
        expected = values.get(f"{name}_expected")
        found.append({"name": name, "unit": units[name], "value": line.item(-1), "expected": expected, "was": was})
    return found


def most_telling(results: Results, watched: str | None) -> View:
    """What an alert fires on; else the forecast that is nearest to its limit; else the task's first choice."""
    choices = views(results.batch.common)
    curves = {view.field.name + end: view for view in choices if view.kind == "forecast" for end in TIMES}
    by_name = {name: view for view in choices for name in view.lines.values()} | curves
    if watched in by_name:
        return by_name[watched]
    for end in TIMES if results.verdicts.item() < BAD else ():
        times = {name: results.values[name].item() for name in curves if name.endswith(end) and name in results.values}
        if reached := [name for name, time in times.items() if not np.isnan(time)]:
            return curves[min(reached, key=times.__getitem__)]
    return choices[0]


def _why(overview: Overview, reason: Reason, asset: str, name: str | None) -> str | None:
    if not reason:
        return None
    signal = overview.plan.signal(asset, name)
    known = None
    if name and signal and (source := signal.source) and reason != Reason.NOT_APPLICABLE:
        inbox = overview.links.sources[source].link
        index = np.searchsorted(overview.links.channels[source], overview.plan.channel(asset, name))
        problem = inbox.problems.get(int(index))
        if reason in (Reason.LINK_DOWN, Reason.LAB_OVERDUE) and not inbox.up:
            known = f"Source {source}: {inbox.detail}"
        elif reason in (Reason.LINK_DOWN, Reason.STALE, Reason.BAD_INPUT, Reason.WARMING_UP) and problem:
            known = f"Source {source}: {problem}"
        elif reason in (Reason.LATE, Reason.CLOCK_SKEW, Reason.STALE) and int(index) in inbox.advice:
            known = f"Source {source}: {inbox.advice[int(index)]}"
    return why(reason, name, known)


def _drift(entry: Entry, asset: int) -> dict[str, Any] | None:
    if not (found := entry.runner.pipeline.find(Drift)):
        return None
    drift, state = found
    distance, column = drift.furthest(state, slice(asset, asset + 1))
    name = entry.runner.batch.common.inputs[column.item()].name
    return {"distance": round(distance.item(), 2), "input": name} if np.isfinite(distance) else None


def _plot(entry: Entry, asset: int, view: View, ticks: _Ticks) -> Json:
    step = entry.runner.batch.period / SECOND
    plot = {"kind": view.kind, "output": view.field.name, "step": step, "limits": view.limits}
    if view.kind == "forecast":
        lines = _curves(entry, asset, view)
    else:
        lines = {line: ticks.of("output", name) for line, name in view.lines.items()}
        quality = np.nan_to_num(ticks.of("quality", "quality"), nan=GAP).astype(int)
        plot |= {"labels": view.field.labels, "quality": quality.tolist()}
    return plot | {"lines": {line: shorten(values).tolist() for line, values in lines.items()}}


def _curves(entry: Entry, asset: int, view: View) -> dict[str, NDArray[Any]]:
    """The latest forecast, and what was measured before it."""
    results, runner = entry.results, entry.runner
    if results.verdicts[-1, asset] >= BAD:
        return {}
    lines = {line: results.values[name][-1, asset] for line, name in view.lines.items()}
    inputs = [each.name for each in runner.batch.common.inputs]
    if view.field.name in inputs:
        measured = runner.ring.column(asset, inputs.index(view.field.name))
        period = runner.batch.period
        ahead = runner.aligner.watermark // period - results.times.item(-1) // period  # the ring leads a running job
        shown = min(max(2 * view.field.steps, 12), MOST_TICKS)
        lines["measured"] = measured[: max(len(measured) - ahead, 0)][-shown:]
    return lines
