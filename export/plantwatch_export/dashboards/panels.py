"""Grafana's JSON for panels and dashboards."""

from collections.abc import Mapping, Sequence
from typing import Any

DATASOURCE = {"type": "prometheus", "uid": "plantwatch-prometheus"}
FOLDER = TAG = "plantwatch"
Json = dict[str, Any]

_LEGEND = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
_BAND = {"custom.lineWidth": 0, "color": {"mode": "fixed", "fixedColor": "blue"}}
# How a series is drawn, by its legend.
_STYLES: dict[str, Json] = {
    "low": _BAND,
    "high": _BAND | {"custom.fillBelowTo": "low", "custom.fillOpacity": 15},
    "value": {"custom.lineWidth": 2, "color": _BAND["color"]},
    "lab": {"custom.lineInterpolation": "stepAfter", "color": {"mode": "fixed", "fixedColor": "orange"}},
    "good": {"color": {"mode": "fixed", "fixedColor": "green"}},
    "uncertain": {"color": {"mode": "fixed", "fixedColor": "yellow"}},
    "bad": {"color": {"mode": "fixed", "fixedColor": "purple"}},
}


def series(
    title: str, queries: Mapping[str, str], unit: str | None = None, limits: Sequence[float] = (), about: str = ""
) -> Json:
    """`queries` are by legend. A missing sample is a gap in the line."""
    custom = {"spanNulls": False, "showPoints": "auto", "thresholdsStyle": {"mode": "dashed" if limits else "off"}}
    defaults = _unit(unit) | {"custom": custom, "thresholds": _steps("transparent", dict.fromkeys(limits, "red"))}
    options = {"legend": _LEGEND, "tooltip": {"mode": "multi", "sort": "none"}}
    panel = _panel("timeseries", title, queries, defaults, options, about)
    panel["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byName", "options": name},
            "properties": [{"id": key, "value": value} for key, value in _STYLES[name].items()],
        }
        for name in queries
        if name in _STYLES
    ]
    return panel


def timeline(title: str, legend: str, query: str, states: Sequence[tuple[str, str]]) -> Json:
    """The query's values index `states`, each a name and a colour."""
    names = {str(n): {"text": text, "color": colour, "index": n} for n, (text, colour) in enumerate(states)}
    defaults = {
        "mappings": [{"type": "value", "options": names}],
        "color": {"mode": "fixed", "fixedColor": "transparent"},  # by thresholds, Grafana would merge the states
        "custom": {"fillOpacity": 80, "lineWidth": 0, "spanNulls": False},
    }
    options = {"mergeValues": True, "showValue": "auto", "rowHeight": 0.9, "legend": _LEGEND}
    return _panel("state-timeline", title, {legend: query}, defaults, options) | {"gridPos": {"w": 24, "h": 5}}


def stat(title: str, query: str, colour: str) -> Json:
    """Coloured from 1 up. An instant query, so that it shows no number once the data has stopped."""
    defaults = {"thresholds": _steps("text", {1: colour}), "color": {"mode": "thresholds"}, "noValue": "no data"}
    options = {"colorMode": "value", "graphMode": "none", "reduceOptions": {"calcs": ["last"]}}
    return _panel("stat", title, {title: query}, defaults, options, instant=True) | {"gridPos": {"w": 4, "h": 4}}


def table(title: str, query: str, value: str | None = None, empty: str = "No data") -> Json:
    """The labels of what the query gives now, and its value too if that has a heading."""
    panel = _panel("table", title, {"": query}, {"noValue": empty}, {"showHeader": True}, instant=True)
    panel["targets"][0]["format"] = "table"
    columns = {"excludeByName": {"Time": True, "Value": not value}, "renameByName": {"Value": value or ""}}
    return panel | {"transformations": [{"id": "organize", "options": columns}]}


def row_per_asset() -> Json:
    return {
        "type": "row",
        "title": "$asset",
        "repeat": "asset",
        "collapsed": False,
        "panels": [],
        "gridPos": {"w": 24, "h": 1},
    }


def dashboard(key: str, title: str, panels: Sequence[Json], assets: str | None = None, span: str = "6h") -> Json:
    """Panels flow left to right. `assets` selects the series whose assets the user can choose from."""
    placed = []
    x = 0
    y = 0
    bottom = 0
    for number, panel in enumerate(panels, 1):
        size = panel["gridPos"]
        if x + size["w"] > 24:
            x, y = 0, bottom
        placed.append(panel | {"id": number, "gridPos": size | {"x": x, "y": y}})
        x = x + size["w"]
        bottom = max(bottom, y + size["h"])
    variable = {"type": "query", "name": "asset", "label": "Asset", "datasource": DATASOURCE, "multi": True}
    variable |= {"query": f"label_values({assets}, asset)", "refresh": 2, "sort": 1}
    return {
        "uid": f"plantwatch-{key}",
        "title": title,
        "tags": [TAG],
        "schemaVersion": 39,
        "editable": False,
        "graphTooltip": 1,
        "refresh": "10s",
        "time": {"from": f"now-{span}", "to": "now"},
        "links": [{"type": "dashboards", "title": "plantwatch", "tags": [TAG], "asDropdown": True}],
        "templating": {"list": [variable] if assets else []},
        "panels": placed,
    }


def _panel(
    kind: str,
    title: str,
    queries: Mapping[str, str],
    defaults: Json,
    options: Json,
    about: str = "",
    *,
    instant: bool = False,
) -> Json:
    targets = [
        {
            "refId": f"Q{n}",
            "datasource": DATASOURCE,
            "expr": query,
            "legendFormat": legend,
            "instant": instant,
            "range": not instant,
        }
        for n, (legend, query) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        **({"description": about} if about else {}),
        "gridPos": {"w": 12, "h": 8},
        "datasource": DATASOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": options,
    }


def _steps(base: str, colours: Mapping[float, str]) -> Json:
    steps = [{"color": base, "value": None}, *({"color": colour, "value": at} for at, colour in colours.items())]
    return {"mode": "absolute", "steps": steps}


def _unit(unit: str | None) -> Json:
    """Other units stay text, since Grafana would rescale the ones that it knows."""
    return {"unit": unit if unit in ("s", "bytes", "percentunit") else f"suffix: {unit}"} if unit else {}
