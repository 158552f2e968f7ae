"""Alert rules. Prometheus decides; Grafana's rules report what it decided.

Grafana resolves an alert whose series has vanished, and a query cannot ask it what is firing. A Prometheus rule can
read its own state in `ALERTS`, which is how an alert outlasts the loss of its data.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from plantwatch.engine.alerts import describe
from plantwatch.engine.settings import Alert
from plantwatch.engine.task import Batch
from plantwatch.values.times import HOUR, MINUTE
from plantwatch_export.dashboards.promql import BLIND, JOB, NO_RESULT, any_of, fingerprint, quote, scope, select

MANY = 5  # blind monitors behind one link, from which on they are one alert
DRIFT = 3  # training standard deviations

REASON = "plantwatch_monitor_reason"
DOWN = f"{select('up', job=JOB)} == 0 or absent({select('up', job=JOB)})"
WHO = "{{ $labels.asset }} {{ $labels.monitor }}"


@dataclass(frozen=True)
class Rule:
    name: str
    title: str  # Grafana's name for it
    test: str
    wait: int
    severity: str
    summary: str  # a template that Prometheus and Grafana both understand
    by: str = ""  # the labels that tell its alerts apart, if they are to outlast a loss of data
    seen: str = "plantwatch_monitor_quality"  # a metric that has those labels whenever the daemon answers
    detail: str = ""  # a template for Prometheus alone
    id: str = ""  # among rules of one name

    @property
    def labels(self) -> dict[str, str]:
        return {"rule": self.id} if self.id else {}

    @property
    def firing(self) -> str:
        return select("ALERTS", alertname=self.name, alertstate="firing", **self.labels)

    @property
    def expression(self) -> str:
        if not self.by:
            return self.test
        terms = [self.test, f"({self.firing} unless on ({self.by}) {self.seen}) and on () ({DOWN})"]
        if "asset" in self.by:
            terms.append(f"{self.firing} and on ({self.by}) {select(REASON, reason=NO_RESULT)}")
        return f"max by ({self.by}) (\n  " + "\n  or ".join(f"({term})" for term in terms) + "\n)"


def make_rules(batches: Sequence[Batch]) -> list[Rule]:
    return [*_equipment(batches), *_blindness(), *_upkeep()]


def _equipment(batches: Sequence[Batch]) -> Iterator[Rule]:
    alike: dict[tuple[str, Alert, bool], dict[Batch, None]] = defaultdict(dict)
    for batch in batches:
        curves = {field.name for field in batch.fields if field.steps}
        for alert in batch.alerts:
            alike[batch.name, alert, alert.output in curves][batch] = None
    for (name, alert, curve), some in alike.items():
        where, detail = scope(list(some), batches) | {"output": alert.output}, ""
        if alert.labels:
            matcher = ("label=~" if alert.is_ else "label!~") + any_of(alert.labels)
            test = select("plantwatch_label", matcher, **where) + " == 1"
            detail = _look_up("plantwatch_label", "It is {{ .Labels.label }}.", alert.output)
        else:
            limit, extreme = (f"> {alert.above}", "max") if alert.below is None else (f"< {alert.below}", "min")
            metric = (
                select("plantwatch_forecast_extreme", **where, extreme=extreme)
                if curve
                else select("plantwatch_value", **where)
            )
            test = f"{metric} {limit}"
        words = alert.summary or describe(alert)
        yield Rule(
            "EquipmentAbnormal",
            f"{name}: {describe(alert)}",
            test,
            max(alert.for_, 0),
            alert.severity,
            f"{WHO}: " + (f"{{{{ {quote(words)} }}}}" if "{{" in words else words),
            "asset, monitor",
            detail=detail,
            id=fingerprint(name, describe(alert), alert.above, alert.below, alert.severity, alert.summary, curve),
        )


def _look_up(metric: str, text: str, output: str | None = None) -> str:
    """What changes while an alert fires cannot be among its labels, or each change would begin a new alert."""
    pattern = f"{metric}{{asset=%q, monitor=%q{'' if output is None else ', output=%q'}}} == 1"
    arguments = "$labels.asset $labels.monitor" + ("" if output is None else f" {quote(output)}")
    return f"{{{{ range printf {quote(pattern)} {arguments} | query }}}}{text}{{{{ else }}}}No data now.{{{{ end }}}}"


def _blindness() -> Iterator[Rule]:
    link_down = select("plantwatch_link_up", kind="source") + " == 0"
    blind = f"{select(REASON, reason=BLIND)} unless on (instance, link) {link_down}"
    many = f"count by (link) ({blind}) >= {MANY}"
    yield Rule(
        "MonitorBlind",
        "Monitor blind",
        f"{blind} unless on (link) {many}",
        2 * MINUTE,
        "warning",
        f"{WHO} gives no result; the status page says why",
        "asset, monitor",
        detail=_look_up(REASON, "{{ .Labels.reason }} {{ .Labels.signal }}"),
    )
    yield Rule(
        "ManyMonitorsBlind",
        "Many monitors blind",
        many,
        2 * MINUTE,
        "critical",
        f"{MANY} or more monitors give no result"
        "{{ with $labels.link }}, though source {{ . }} is connected{{ end }}; the status page says why",
        "link",
        "plantwatch_link_up",
    )
    yield Rule(
        "LinkDown",
        "Link down",
        "plantwatch_link_up == 0",
        MINUTE,
        "critical",
        "The {{ $labels.kind }} {{ $labels.link }} is down; the status page says why",
        "kind, link",
        "plantwatch_link_up",
    )
    summary = "plantwatch does not answer{{ with $labels.instance }} at {{ . }}{{ end }}; its monitors are blind"
    yield Rule("PlantwatchDown", "plantwatch down", DOWN, MINUTE, "critical", summary)


def _upkeep() -> Iterator[Rule]:
    idle = select(REASON, reason=[*NO_RESULT, "not_applicable"])
    yield Rule(
        "InputsDrifted",
        "Inputs drifted",
        f"plantwatch_monitor_drift > {DRIFT} unless on (asset, monitor) {idle}",
        HOUR,
        "info",
        f"{WHO}: its inputs have left the training data behind; if the sensors are sound, retrain on recent history",
        "asset, monitor",
    )
    who = "plantwatch at {{ $labels.instance }}"
    test = "plantwatch_reload_ok == 0"
    summary = f"{who} runs its old config, as the new one was refused"
    yield Rule("ReloadRefused", "Reload refused", test, 5 * MINUTE, "warning", summary)

    test = "increase(plantwatch_state_errors_total[10m]) > 0"
    summary = f"{who} cannot write its state; check the disk"
    yield Rule("StateNotSaved", "State not saved", test, 0, "warning", summary)

    test = "sum by (instance) (increase(plantwatch_skipped_ticks_total[5m])) > 0"
    summary = f"{who} keeps skipping ticks; give it more CPU, or shard it"
    yield Rule("TicksSkipped", "Ticks skipped", test, 15 * MINUTE, "warning", summary)

    test = f"sum by (instance) (increase({select('plantwatch_link_events_total', event='dropped')}[10m])) > 0"
    summary = f"{who} has dropped samples or results; see its log"
    yield Rule("DataDropped", "Data dropped", test, 0, "warning", summary)
