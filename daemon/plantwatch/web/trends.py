"""What `/api/trends` answers: one asset's results, inputs, lab samples and events on one axis of time."""

import msgspec

from plantwatch.connectors.board import Entry
from plantwatch.engine.alerts import limits_of
from plantwatch.state.past.event_store import Filter
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, HOUR, MILLISECOND
from plantwatch.web.charts import Json, chart, fill_in_units
from plantwatch.web.events import Text, check_choice, read_time
from plantwatch.web.fleet import Fleet
from plantwatch.web.overview import Overview
from plantwatch.web.views import views

SPANS = {"hour": HOUR, "day": DAY, "week": 7 * DAY}
POINTS = {"hour": 360, "day": 288, "week": 336}  # so that a point is a whole number of the finest buckets
MOST_EVENTS = 100


class TrendQuery(msgspec.Struct, forbid_unknown_fields=True):
    asset: Text
    span: Text = ""  # default: one that suits the asset's quickest monitor
    until: Text = ""


async def trends(overview: Overview, query: TrendQuery) -> Json:
    check_choice("span", query.span, list(SPANS))
    fleet = Fleet.of(overview.plan)
    places = [fleet.place(row) for row in fleet.rows_of(query.asset)]
    if not places:
        raise UserError(f'no asset "{query.asset}" has a monitor here')
    quickest = min(batch.period for batch, _ in places)
    span = query.span or next((name for name, length in SPANS.items() if length >= 100 * quickest), "week")
    now = overview.clock.now()
    end = max(min(read_time("until", query.until, now), now), 0)
    start = end - SPANS[span]

    charts = []
    for batch, asset in (each for place in places for each in (place, overview.shadow(*place)) if each):
        task = batch.task_of(asset)
        trend = await overview.past.trends.read(batch, asset, start, end)
        found = chart(batch.name, trend.thinned(SPANS[span] // POINTS[span]), batch.period, limits_of(task))
        order = {view.field.name: place for place, view in enumerate(views(task))}
        found["panels"].sort(key=lambda panel: order.get(panel["name"], len(order)))
        for panel in found["panels"]:
            samples = _lab_samples(overview, overview.entries[batch], asset, panel["name"])
            panel["samples"] = [(time // MILLISECOND, value) for time, value in samples if start <= time <= end]
        charts.append(fill_in_units(found, overview.input_units(batch, asset)))
    events = await overview.past.events(Filter(asset=query.asset, start=start, end=end), MOST_EVENTS + 1)
    return {
        "asset": query.asset,
        "span": span,
        "from": start // MILLISECOND,
        "until": end // MILLISECOND,
        "charts": _without_repeated_inputs(charts),
        "events": [event.published() for event in events[:MOST_EVENTS]],
        "more_events": len(events) > MOST_EVENTS,
    }


def _lab_samples(overview: Overview, entry: Entry, asset: int, name: str) -> list[tuple[int, float]]:
    """The lab's results for an output, at the times when they were sampled and in the output's unit."""
    wiring = entry.runner.wiring
    if all(each.name != name for each in wiring.batch.common.lab_signals):
        return []
    tap = next((each for each in wiring.lab_taps if (each.asset, each.name) == (asset, name)), None)
    if tap is None:
        return []
    owner = wiring.batch.assets[asset]
    signal = overview.signal_name(owner, tap.channel)
    own = [lab for lab in overview.links.labs() if lab.asset == owner and lab.signal == signal]
    latest = {lab.sample_time: lab.value for lab in sorted(own, key=lambda lab: lab.reported_time)}
    return [(time, value * tap.scale + tap.offset) for time, value in sorted(latest.items()) if value is not None]


def _without_repeated_inputs(charts: list[Json]) -> list[Json]:
    """Several monitors may read one signal. A panel that shows more than the signal stays."""
    shown = {
        panel["name"] for each in charts for panel in each["panels"] if {"measured", "expected"} & {*panel["lines"]}
    }
    for each in charts:
        bare = [panel for panel in each["panels"] if panel["role"] == "input" and len(panel["lines"]) == 1]
        repeated = {id(panel) for panel in bare if panel["name"] in shown}
        each["panels"] = [panel for panel in each["panels"] if id(panel) not in repeated]
        shown |= {panel["name"] for panel in bare}
    return charts
