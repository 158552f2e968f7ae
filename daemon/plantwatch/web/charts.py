"""A trend as the page draws it: panels, each with the lines that belong together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plantwatch.engine.events.event import Event
from plantwatch.engine.events.excerpts import Excerpt, join_excerpts
from plantwatch.engine.results import shorten
from plantwatch.engine.trends import Trend
from plantwatch.values.times import MILLISECOND
from plantwatch.web.views import COMPANIONS, LINES

Json = dict[str, Any]
Limits = Mapping[str, Sequence[float]]


def chart(monitor: str, trend: Trend, period: int, limits: Limits) -> Json:
    """Times are milliseconds, as a browser counts them."""
    panels = []
    for name, lines in _lines_by_panel(trend).items():
        column = trend.columns[lines["value"]]
        panels.append(
            {
                "name": name[1],
                "role": column.role,
                "unit": column.unit,
                "labels": column.labels,
                "limits": limits.get(column.name, ()),
                "lines": {line: _line(trend, place) for line, place in lines.items()},
            }
        )
    return {
        "monitor": monitor,
        "step": period // MILLISECOND,
        "first": (trend.first // MILLISECOND).tolist(),
        "last": (trend.last // MILLISECOND).tolist(),
        "panels": panels,
    }


def event_chart(event: Event, trend: Trend, period: int, limits: Limits) -> Json:
    """Each input's panel says how it `moved`: its usual value before the start, and its furthest from that."""
    found = chart(str(event.monitor), trend, period, limits)
    moves = _moves(trend, event.start)
    for panel in found["panels"]:
        panel["moved"] = moves.get(panel["name"])
    return found


def excerpt_chart(event: Event, pieces: Sequence[Excerpt]) -> Json:
    return event_chart(event, join_excerpts(pieces), pieces[0].period, pieces[0].limits)


def fill_in_units(found: Json, units: Mapping[str, str | None]) -> Json:
    """A model may not know the units of its inputs, though the config does."""
    for panel in found["panels"]:
        panel["unit"] = panel["unit"] or units.get(panel["name"])
    return found


def _lines_by_panel(trend: Trend) -> dict[tuple[str, str], dict[str, int]]:
    """By role and name, the column of each line. An input goes with what is expected of it, or forecast for it."""
    inputs, outputs = (
        {column.name: place for place, column in enumerate(trend.columns) if column.role == role}
        for role in ("input", "output")
    )
    companions = {name + end for name in outputs for end in COMPANIONS} | {f"{name}_expected" for name in inputs}
    panels = {("quality", "quality"): {"value": 0}}
    for name, place in outputs.items():
        if name in companions or (name in inputs and f"{name}_expected" in outputs):
            continue
        lines = {line: outputs[f"{name}_{line}"] for line in LINES if f"{name}_{line}" in outputs}
        if name in inputs:
            lines["measured"] = inputs.pop(name)
        panels["output", name] = {"value": place} | lines
    for name, place in inputs.items():
        expected = outputs.get(f"{name}_expected")
        panels["input", name] = {"value": place} | ({} if expected is None else {"expected": expected})
    return panels


def _line(trend: Trend, place: int) -> Json:
    """`high` is left out where it is the same as `low`."""
    low, high = trend.low[:, place], trend.high[:, place]
    line = {"ahead": trend.columns[place].ahead // MILLISECOND, "low": shorten(low).tolist()}
    return line if np.array_equal(low, high, equal_nan=True) else line | {"high": shorten(high).tolist()}


def _moves(trend: Trend, start: int) -> dict[str, Json]:
    """The first half of what came before is taken as usual, since the cause of an event comes before its start."""
    calm = max(int(np.searchsorted(trend.last, start)) // 2, 1)
    moves = {}
    for place, column in enumerate(trend.columns):
        values = np.column_stack([trend.low[:, place], trend.high[:, place]]).astype(float)  # [points, 2]
        early, late = (part[np.isfinite(part)] for part in (values[:calm], values[calm:]))
        if column.role == "input" and len(early) and len(late):
            usual = np.median(early)
            furthest = late[np.abs(late - usual).argmax()]
            size = abs(furthest - usual) / max(early.std(), 1e-4 * abs(usual), 1e-12)
            usual, furthest, size = shorten(np.array([usual, furthest, size])).tolist()
            moves[column.name] = {"from": usual, "to": furthest, "size": size}
    return moves
