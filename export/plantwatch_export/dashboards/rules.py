"""Alert rules. The daemon judges a monitor's alerts, Prometheus all others, and Grafana's rules report both.

Grafana resolves an alert whose series has vanished, and a query cannot ask it what is firing. A Prometheus rule can
read its own state in `ALERTS`, which is how an alert outlasts the loss of its data.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from plantwatch.engine.alerts import SEVERITIES
from plantwatch.values.times import HOUR, MINUTE
from plantwatch_export.dashboards.promql import BLIND, JOB, NO_RESULT, quote, select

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
    seen: str = "plantwatch_monitor_quality"  # has those labels, or `instance`, whenever the daemon answers
    detail: str = ""  # a template for Prometheus alone
    link: str = ""  # a template for both
    id: str = ""  # among rules of one name

    @property
    def labels(self) -> dict[str, str]:
        return {"rule": self.id} if self.id else {}

    @property
    def annotations(self) -> dict[str, str]:
        return {"summary": self.summary} | ({"description": self.link} if self.link else {})

    @property
    def firing(self) -> str:
        return select("ALERTS", alertname=self.name, alertstate="firing", **self.labels)

    @property
    def expression(self) -> str:
        if not self.by:
            return self.test
        on = "instance" if "instance" in self.by else self.by
        terms = [self.test, f"({self.firing} unless on ({on}) {self.seen}) and on () ({DOWN})"]
        if "asset" in on:
            terms.append(f"{self.firing} and on ({self.by}) {select(REASON, reason=NO_RESULT)}")
        return f"max by ({self.by}) (\n  " + "\n  or ".join(f"({term})" for term in terms) + "\n)"


def make_rules(page: str | None = None) -> list[Rule]:
    """`page` is where people reach the status page, if not where Prometheus does."""
    return [*_equipment(page or "http://{{ $labels.instance }}"), *_blindness(), *_upkeep()]


def _equipment(page: str) -> Iterator[Rule]:
    """They hold for any config. There is one for each severity, since a rule of Grafana's has only one."""
    for severity in SEVERITIES:
        yield Rule(
            "EquipmentAbnormal",
            f"Equipment abnormal, {severity}",
            select("plantwatch_alert", severity=severity),
            0,
            severity,
            WHO + ": {{ $labels.summary }}{{ with $labels.signals }}; signals: {{ . }}{{ end }}",
            "instance, asset, monitor, summary, value, signals, event",
            "plantwatch_reload_ok",
            link=page.rstrip("/") + "/?event={{ $labels.event }}",
            id=severity,
        )


def _look_up(metric: str, text: str) -> str:
    """What changes while an alert fires cannot be among its labels, or each change would begin a new alert."""
    pattern = quote(f"{metric}{{asset=%q, monitor=%q}} == 1")
    query = f"printf {pattern} $labels.asset $labels.monitor | query"
    return f"{{{{ range {query} }}}}{text}{{{{ else }}}}No data now.{{{{ end }}}}"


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
        f"{WHO}: its inputs have left the training data behind; check the sensors",
        "asset, monitor",
    )
    yield Rule(
        "RetrainingDue",
        "Retraining due",
        "plantwatch_retraining_due == 1",
        0,
        "info",
        f"{WHO}: retraining is due; the status page says why",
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

    losses = select("plantwatch_link_events_total", event=["dropped", "gaps"])
    test = f"sum by (instance) (increase({losses}[10m])) > 0"
    summary = f"{who} has dropped samples or results; see its log"
    yield Rule("DataDropped", "Data dropped", test, 0, "warning", summary)
