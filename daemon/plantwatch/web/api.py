"""What `/api` answers, and the status page shows: the daemon's health and one page of its monitors."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.connectors.board import Entry
from plantwatch.connectors.links import Links
from plantwatch.engine.alerts import describe
from plantwatch.engine.quality import BAD, Reason, reason_of
from plantwatch.engine.results import shorten
from plantwatch.engine.task import Batch
from plantwatch.monitors.stages.drift import Drift
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.times import NEVER, SECOND, format_time
from plantwatch.web.fleet import STATES, Fleet
from plantwatch.web.overview import Overview
from plantwatch.web.trails import MOST_TICKS, Trail
from plantwatch.web.views import View, views
from plantwatch.web.why import why

VERSION = 1


class Query(msgspec.Struct, forbid_unknown_fields=True):
    q: Annotated[str, msgspec.Meta(max_length=500)] = ""
    state: str = ""
    offset: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, msgspec.Meta(ge=0, le=200)] = 24

    def __post_init__(self) -> None:
        if self.state not in ("", *STATES):
            raise UserError(f'there is no state "{self.state}"; {suggest(self.state, STATES)}')
        if len(self.q.split()) > 10:
            raise UserError("q takes up to 10 words")


def status(overview: Overview, query: Query) -> dict[str, Any]:
    fleet = Fleet.of(overview.plan)
    state = fleet.states(overview.entries)
    rows = fleet.search(query.q.split())
    counts = np.bincount(state[rows], minlength=len(STATES))
    if query.state:
        rows = rows[state[rows] == STATES.index(query.state)]
    page = rows[np.argsort(state[rows], kind="stable")][query.offset : query.offset + query.limit]
    return {
        "version": VERSION,
        "config": overview.config_name,
        "time": format_time(overview.clock.now() // SECOND * SECOND),
        "speed": overview.clock.speed,
        "reload_error": overview.reload_error or None,
        "links": list(_links(overview.links)),
        "assets": len(overview.plan.assets),
        "counts": dict(zip(STATES, counts.tolist(), strict=True)),
        "total": len(rows),
        "monitors": [_monitor(overview, *fleet.place(row)) | {"state": STATES[state[row]]} for row in page],
    }


def _links(links: Links) -> Iterator[dict[str, Any]]:
    for kind, running in ("source", links.sources), ("sink", links.sinks):
        for name, each in running.items():
            link, advice = each.link, getattr(each.link, "advice", None)
            late = advice and f"samples keep missing their ticks; in [sources.{name}] set {advice}"
            yield {
                "kind": kind,
                "name": name,
                "up": link.up,
                "detail": link.detail or late,
                "backlog": link.backlog,
                "events": dict(link.counts),
            }


def _monitor(overview: Overview, batch: Batch, asset: int) -> dict[str, Any]:
    entry, clock = overview.entries[batch], overview.clock
    results = entry.results.only(asset)
    time = results.times.item()
    record = msgspec.to_builtins(results.records()[0])
    if not time:  # it has had no tick yet
        record |= {"time": None, "valid_until": None}
    firing = entry.runner.alerts.latest
    left = min(entry.expires - clock.elapsed(), time + batch.valid_for - clock.now())
    return dict(record) | {
        "kind": batch.task_of(asset).kind,
        "expires_in": round(clock.seconds(left), 3) if entry.expires < NEVER else None,
        "why": _why(overview, Reason(reason_of(results.verdicts).item()), record["asset"], record["signal"]),
        "alerts": [
            {"test": describe(alert, wait=False), "severity": alert.severity, "summary": alert.summary}
            for row in np.flatnonzero((firing.assets == asset) & (firing.fired[-1] < NEVER))
            for alert in [firing.alerts[row]]
        ],
        "units": {field.name: field.unit for field in batch.fields if field.unit},
        "drift": _drift(entry, asset),
        "plot": _plot(entry, asset, overview.trails.of[batch]),
    }


def _why(overview: Overview, reason: Reason, asset: str, name: str | None) -> str | None:
    if not reason:
        return None
    signal, known = overview.plan.signal(asset, name), None
    if name and signal and (source := signal.source) and reason != Reason.NOT_APPLICABLE:
        inbox = overview.links.sources[source].link
        index = np.searchsorted(overview.links.channels[source], overview.plan.channel(asset, name))
        problem = inbox.problems.get(int(index))
        if reason in (Reason.LINK_DOWN, Reason.LAB_OVERDUE) and not inbox.up:
            known = f"Source {source}: {inbox.detail}"
        elif reason in (Reason.LINK_DOWN, Reason.STALE, Reason.BAD_INPUT, Reason.WARMING_UP) and problem:
            known = f"Source {source}: {problem}"
        elif reason in (Reason.LATE, Reason.CLOCK_SKEW) and inbox.advice:
            known = f"In [sources.{source}] set {inbox.advice}"
    return why(reason, name, known)


def _drift(entry: Entry, asset: int) -> dict[str, Any] | None:
    if not (found := entry.runner.pipeline.find(Drift)):
        return None
    drift, state = found
    distance, column = drift.furthest(state, slice(asset, asset + 1))
    name = entry.runner.batch.common.inputs[column.item()].name
    return {"distance": round(distance.item(), 2), "input": name} if np.isfinite(distance) else None


def _plot(entry: Entry, asset: int, trail: Trail) -> dict[str, Any]:
    batch = entry.runner.batch
    view = views(batch.task_of(asset))[0]
    plot = {"kind": view.kind, "output": view.field.name, "step": batch.period / SECOND, "limits": view.limits}
    if view.kind == "forecast":
        lines = _curves(entry, asset, view)
    else:
        quality, lines = trail.read(asset, entry.results.times.item(-1))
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
