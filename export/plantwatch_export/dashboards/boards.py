"""What goes on each dashboard: the fleet, the daemon's health, and one for each kind of monitor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from plantwatch.engine.quality import QUALITIES
from plantwatch.engine.task import Batch
from plantwatch.monitors.stages.drift import Drift
from plantwatch.runtime.setup import Config
from plantwatch.values.times import HOUR, MINUTE
from plantwatch.web.metrics import horizons
from plantwatch.web.views import View, views
from plantwatch_export.dashboards.panels import Json, dashboard, row_per_asset, series, stat, table, timeline
from plantwatch_export.dashboards.promql import BLIND, JOB, fingerprint, scope, select
from plantwatch_export.dashboards.rules import DRIFT, REASON, Rule

QUALITY = "plantwatch_monitor_quality"
ROWS = 200  # in a table of the fleet
CHOSEN = 'asset=~"$asset"'
COLOURS = (  # of labels, as on the status page
    "#7fa6c4", "#6fb0a4", "#d9925a", "#a58bc9", "#c9b25a", "#d180a0", "#5b76bd", "#9c8672",
    "#86b58a", "#8a9a4b", "#c9714b", "#4b8f9e", "#b0608f", "#7a68ae", "#b58a3c", "#7f8b98",
)  # fmt: skip
DRIFT_ABOUT = "How far the recent mean of the furthest input is from its training mean, in standard deviations."


def make_dashboards(config: Config, batches: Sequence[Batch], rules: Sequence[Rule]) -> Iterator[Json]:
    yield _fleet(batches, rules)
    yield _health(config)
    alike = defaultdict(list)
    for batch in batches:
        shown = [(view, view.field.steps and tuple(horizons(batch.period, view.field))) for view in views(batch.common)]
        alike[batch.name, repr(shown), _drifts(batch)].append(batch)
    for some in alike.values():
        yield _monitor(some, batches)


def _drifts(batch: Batch) -> bool:
    return any(isinstance(stage, Drift) for stage in batch.common.stages(batch.only([0])))


def _fleet(batches: Sequence[Batch], rules: Sequence[Rule]) -> Json:
    def having(reasons: Sequence[str]) -> str:
        """Zero only while the daemon answers."""
        return f"count({select(REASON, reason=reasons)}) or 0 * count({QUALITY})"

    firing = select("ALERTS", alertstate="firing", alertname=list(dict.fromkeys(rule.name for rule in rules)))
    totals = {quality: f"sum({select(QUALITY, quality=quality)})" for quality in QUALITIES}
    trouble = select(REASON, 'reason!="not_applicable"')
    panels = [
        stat("Alerts firing", f"count({firing}) or 0 * count(plantwatch:rules)", "red"),
        stat("Blind", having(BLIND), "purple"),
        stat("Uncertain", totals["uncertain"], "yellow"),
        stat("Warming up", having(["warming_up"]), "blue"),
        stat("Good", totals["good"], "green"),
        stat("Stopped", having(["not_applicable"]), "text"),
        table("Alerts", f"topk({ROWS}, max by (alertname, severity, asset, monitor, link) ({firing}))", empty="-"),
        table("Not good, and why", f"topk({ROWS}, max by (asset, monitor, reason, signal) ({trouble}))", empty="-"),
        series("Monitors by quality", totals, about="Bad includes stopped machines."),
    ]
    if any(view.kind == "label" for batch in batches for view in views(batch.common)):
        panels.append(table("Labels", f"topk({ROWS}, max by (asset, monitor, output, label) (plantwatch_label == 1))"))
    if any(map(_drifts, batches)):
        due = f"topk({ROWS}, max by (asset, monitor, cause) (plantwatch_retraining_due == 1))"
        panels.append(table("Retraining is due", due, empty="-"))
        panels.append(
            table("Furthest from training", "topk(20, max by (asset, monitor) (plantwatch_monitor_drift))", "drift")
        )
    return dashboard("fleet", "Fleet", panels)


def _health(config: Config) -> Json:
    def rate(metric: str) -> str:
        return f"rate({metric}[$__rate_interval])"

    states = ("down", "red"), ("up", "green")
    latency = f"histogram_quantile(0.99, sum by (instance, le) ({rate('plantwatch_tick_seconds_bucket')}))"
    events = f"sum by (kind, link, event) ({rate('plantwatch_link_events_total')})"
    panels = [
        timeline("Daemon", "{{instance}}", select("up", job=JOB), states),
        timeline("Links", "{{kind}} {{link}}", "min by (kind, link) (plantwatch_link_up)", states),
        timeline("Config on disk", "{{instance}}", "plantwatch_reload_ok", [("refused", "red"), ("running", "green")]),
        series("Tick to sinks, 99th percentile", {"{{instance}}": latency}, "s"),
        series(
            "Skipped ticks a second", {"{{monitor}}": f"sum by (monitor) ({rate('plantwatch_skipped_ticks_total')})"}
        ),
        series("Link events a second", {"{{kind}} {{link}} {{event}}": events}),
        series("Failures to write the state", {"{{instance}}": "plantwatch_state_errors_total"}),
        series("CPU", {"{{instance}}": rate(select("process_cpu_seconds_total", job=JOB))}, "percentunit"),
        series("Memory", {"{{instance}}": select("process_resident_memory_bytes", job=JOB)}, "bytes"),
    ]
    if config.sinks:
        panels.append(series("Results waiting to be sent", {"{{link}}": "sum by (link) (plantwatch_link_backlog)"}))
    if any(source.kind == "opcua" for source in config.sources.values()):
        offset = "max by (link) (plantwatch_clock_offset_seconds)"
        panels.append(series("Our clock minus the server's", {"{{link}}": offset}, "s"))
    panels.append(table("Models", "max by (monitor, kind, model) (plantwatch_model_info)"))
    return dashboard("health", "Daemon health", panels)


def _monitor(some: Sequence[Batch], batches: Sequence[Batch]) -> Json:
    batch = some[0]
    where = scope(some, batches)
    quality = _index(QUALITY, batch, "quality", QUALITIES)
    panels = [
        row_per_asset(),
        timeline("Quality", "quality", quality, list(zip(QUALITIES, ("green", "yellow", "purple"), strict=True))),
    ]
    panels += [_view(batch, view) for view in sorted(views(batch.common), key=lambda view: view.kind != "label")]
    if _drifts(batch):
        panels.append(series("Drift", {"drift": _one("plantwatch_monitor_drift", batch)}, None, [DRIFT], DRIFT_ABOUT))
    title = batch.name
    assets = where.get("asset", ())
    if assets:
        title += f" ({assets[0]}{f' and {len(assets) - 1} more' if len(assets) > 1 else ''})"
    span = "30d" if batch.period >= HOUR else "2d" if batch.period >= MINUTE else "1h"
    return dashboard(fingerprint(batch.name, *assets[:1]), f"Monitor {title}", panels, select(QUALITY, **where), span)


def _view(batch: Batch, view: View) -> Json:
    field = view.field
    if view.kind == "label":
        states = [(label, COLOURS[n % len(COLOURS)]) for n, label in enumerate(field.labels)]
        return timeline(
            field.name, "label", _index("plantwatch_label", batch, "label", field.labels, output=field.name), states
        )
    if view.kind == "number":
        lines = {line: _one("plantwatch_value", batch, output=name) for line, name in view.lines.items()}
        return series(field.name, lines, field.unit, view.limits)
    steps = horizons(batch.period, field)
    *nearer, furthest = sorted(steps, key=steps.__getitem__)
    lines = {
        line: _one("plantwatch_forecast", batch, output=name, horizon=furthest) for line, name in view.lines.items()
    }
    lines |= {f"in {each}": _one("plantwatch_forecast", batch, output=field.name, horizon=each) for each in nearer}
    about = "Each point is drawn at the time when the forecast was made."
    return series(f"{field.name} in {furthest}", lines, field.unit, view.limits, about)


def _one(metric: str, batch: Batch, **labels: str) -> str:
    """One line for the chosen asset, also across its move to another shard."""
    return f"max({select(metric, CHOSEN, monitor=batch.name, **labels)})"


def _index(metric: str, batch: Batch, key: str, names: Sequence[str], **labels: str) -> str:
    """A state set as the number of its present state."""
    states = (select(metric, CHOSEN, monitor=batch.name, **labels, **{key: name}) for name in names)
    return "max(" + " or ".join(f"({state} == 1) * {n}" for n, state in enumerate(states)) + ")"
