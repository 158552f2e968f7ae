"""The events of a replay as one HTML file, drawn by the status page's own scripts."""

import base64
import json
import re
from collections import defaultdict
from pathlib import Path

import msgspec

from plantwatch.engine.events.event import Event
from plantwatch.values.errors import at
from plantwatch.values.files import write_atomically
from plantwatch.web.charts import Json, excerpt_chart
from plantwatch.web.events import MOST_NEARBY, explanation, span_of
from plantwatch.web.routes import page_files
from plantwatch_export.replay.events import MOST_EXCERPTS, Events
from plantwatch_export.terminal import counted

MOST_LISTED = 2_000
PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'">
<title>plantwatch replay</title>
<style>{style}</style>
<script type="importmap">{modules}</script>
<script type="application/json" id="report">{report}</script>
<script type="module">import "report.js";</script>
</head>
<body>
<header><h1>plantwatch replay</h1><span id="about"></span></header>
<noscript><p>Save this file, and open it in a browser.</p></noscript>
<nav id="filter"></nav>
<main id="past"></main>
</body>
</html>
"""


def write_report(path: Path, target: Path, events: Events) -> None:
    files = page_files()
    style = (files["page.css"] + files["plots.css"]).decode()
    modules = {name: _as_address(body) for name, body in files.items() if name.endswith(".js")}
    report = msgspec.json.encode(_report(target, events)).decode().replace("<", r"\u003c")  # a name cannot end the tag
    with at(path), write_atomically(path) as file:
        file.write(PAGE.format(style=style, modules=json.dumps({"imports": modules}), report=report).encode())


def _as_address(module: bytes) -> str:
    """A module without a folder finds the others by their bare names."""
    return "data:text/javascript;base64," + base64.b64encode(re.sub(rb'from "\./', b'from "', module)).decode()


def _report(target: Path, events: Events) -> Json:
    everything = events.newest_first()
    excerpts = events.excerpts()
    listed = [event for place, event in enumerate(everything) if place < MOST_LISTED or event.id in excerpts]
    by_asset: defaultdict[str | None, list[Event]] = defaultdict(list)
    for event in listed:
        by_asset[event.asset].append(event)

    def explained(event: Event) -> Json:
        if event.id not in excerpts:
            return explanation(event, None, [])
        chart = excerpt_chart(event, excerpts[event.id])
        start, end = span_of(event, chart)
        nearby = [each for each in by_asset[event.asset] if each.start <= end and (each.end or end) >= start]
        return explanation(event, chart, nearby[:MOST_NEARBY])

    note = "The first {alert} alerts and {label} changes of label have plots.".format_map(MOST_EXCERPTS)
    if older := len(everything) - len(listed):
        note += f" {counted(older, 'older event')} not listed."
    about = f"{target.name}, {counted(len(everything), 'event')}"
    return {"about": about, "note": note, "events": list(map(explained, listed))}
