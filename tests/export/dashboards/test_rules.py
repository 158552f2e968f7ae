"""The generated rules under `promtool test rules`. A timeline has one character a minute."""

import subprocess

import pytest
import yaml

from plantwatch_export.dashboards import dashboards_command
from plantwatch_export.dashboards.promql import quote
from tests.support import need
from tests.support.models import summing_model

ODD = 'a "b" \\ $c [[d]] {{e}} (f|é'
REASONS = {"b": "stale", "l": "link_down", "s": "not_applicable", "w": "warming_up"}


def series(metric, values, **labels):
    labels = ",".join(
        f"{key}={quote(each)}" for key, each in (labels | {"job": "plantwatch", "instance": "box"}).items()
    )
    return {
        "series": f"{metric}{{{labels}}}",
        "values": " ".join("stale" if each is None else str(each) for each in values),
    }


def monitor(timeline, asset="x", name="sum"):
    """A digit is a good result, a letter one of REASONS, and a dot no answer from the daemon."""
    of = {"asset": asset, "monitor": name}
    return [
        series(
            "plantwatch_monitor_quality",
            [None if each == "." else int(each.isdigit()) for each in timeline],
            **of,
            quality="good",
        ),
        *(
            series(
                "plantwatch_monitor_reason",
                [1 if each == key else None for each in timeline],
                **of,
                reason=reason,
                signal="a",
                link="dcs",
            )
            for key, reason in REASONS.items()
        ),
    ]


def daemon(timeline):
    link = [None if each == "." else int(each != "l") for each in timeline]
    return [
        series("up", [int(each != ".") for each in timeline]),
        series("plantwatch_reload_ok", [None if each == "." else 1 for each in timeline]),
        series("plantwatch_link_up", link, kind="source", link="dcs"),
    ]


def alert(timeline, **labels):
    """As the daemon shows it: 1 while it fires, 0 just after, and a dash or a dot for no series."""
    of = {"asset": "x", "monitor": "sum", "severity": "warning", "summary": "now above 5", "event": "e1"} | labels
    return [series("plantwatch_alert", [each if each.isdigit() else None for each in timeline], **of)]


def fleet(timeline, assets=1):
    return daemon(timeline) + [each for n in range(assets) for each in monitor(timeline, "x" * (n + 1))]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    summing_model(folder / "sum.onnx")

    (folder / "plant.toml").write_text('[[assets]]\nnames = ["x"]\nsignals.a = {}\nmonitors.sum.model = "sum.onnx"')
    dashboards_command(folder / "plant.toml", folder)
    rules = folder / "prometheus/plantwatch.rules.yml"
    rules.write_text(rules.read_text().replace("interval: 10s", "interval: 1m"))
    mirrors = yaml.safe_load((folder / "grafana/alerting/plantwatch.yaml").read_text())["groups"][0]["rules"]

    def check(inputs, notices=(), **firing):
        """`firing` gives, by name, how many alerts fire at each minute. No others may, and Grafana must see as many."""

        def case(query, minute, counts):
            samples = [{"labels": labels, "value": count} for labels, count in counts.items() if count]
            return {"expr": query, "eval_time": f"{minute}m", "exp_samples": samples}

        cases, queries = [], [rule["data"][0]["model"]["expr"] for rule in mirrors]
        in_grafana = " + ".join(f"(count({query}) or vector(0))" for query in queries) + " > 0"
        for minute in range(len(inputs[0]["values"].split()))[-20:]:
            counts = {f'{{alertname="{name}"}}': int(line[minute].replace("-", "0")) for name, line in firing.items()}
            cases.append(case('count by (alertname) (ALERTS{alertstate="firing"})', minute, counts))
            cases.append(case(in_grafana, minute, {"{}": sum(counts.values())}))
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": cases, "alert_rule_test": list(notices)}
        (folder / "test.yml").write_text(
            yaml.dump({"rule_files": [str(rules)], "evaluation_interval": "1m", "tests": [test]})
        )
        done = subprocess.run([need("promtool"), "test", "rules", folder / "test.yml"], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return check


def notice(name, minute, labels, **annotations):
    alert = {"exp_labels": {"severity": "warning"} | labels, "exp_annotations": annotations}
    return {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": [alert]}


# fmt: off
def test_an_alert_that_came_and_went_between_two_scrapes_is_reported(check):
    check(fleet(          "1111111") + alert("-0--110"),
        EquipmentAbnormal="-1--111")


def test_losing_data_does_not_resolve_an_alert(check):
    check(alert(          "--11111111...11111-") +
        fleet(            "999bbbllll...wwww91"),
        EquipmentAbnormal="--1111111111111111-",
        MonitorBlind=     "-----111111111111--",
        LinkDown=         "-------111111------",
        PlantwatchDown=   "-----------11------")


def test_losing_data_does_not_raise_one(check):
    check(fleet(     "19bbbb1"),
        MonitorBlind="----11-",
        notices=[notice("MonitorBlind", 4, {"asset": "x", "monitor": "sum"}, description="stale a",
                        summary="x sum gives no result; the status page says why")])


def test_a_stopped_machine_is_no_alert(check):
    check(fleet("wwww999sssss"))


def test_one_dead_link_is_one_alert(check):
    check(fleet( "1bllllll1", assets=50),
        LinkDown="---11111-")


def test_one_silent_gateway_is_one_alert(check):
    check(fleet(          "1bbbbb..1", assets=50),
        ManyMonitorsBlind="---11111-",
        PlantwatchDown=   "-------1-")


def test_a_few_blind_monitors_are_each_named(check):
    check(fleet(     "1bbbb1", assets=4),
        MonitorBlind="---44-")
# fmt: on


def test_a_notification_names_the_signals_links_to_the_event_and_keeps_names_as_text(check):
    labels = {"asset": ODD, "monitor": "sum", "severity": "info", "summary": ODD, "signals": "a, b", "event": "e2"}
    words = {"summary": f"{ODD} sum: {ODD}; signals: a, b", "description": "http://box/?event=e2"}
    notices = [notice("EquipmentAbnormal", 1, labels | {"instance": "box", "rule": "info"}, **words)]
    check(daemon("11") + alert("-1", **labels), notices, EquipmentAbnormal="-1")


@pytest.mark.parametrize(("timeline", "drift", "fires"), [("1", 3.5, "1"), ("1", 2.5, "-"), ("s", 3.5, "-")])
def test_an_hour_of_drift_is_reported(check, timeline, drift, fires):
    drifting = series("plantwatch_monitor_drift", [drift] * 65, asset="x", monitor="sum")
    check([*fleet(timeline * 65), drifting], InputsDrifted="-" * 60 + fires * 5)


def test_retraining_is_due_for_as_long_as_the_daemon_says(check):
    causes = {"lab": [0, 1, 1, 0, 0], "drift": [0, 0, 1, 1, 0]}
    due = [
        series("plantwatch_retraining_due", own, asset="x", monitor="sum", cause=name) for name, own in causes.items()
    ]
    check([*fleet("11111"), *due], RetrainingDue="-111-")


def test_the_daemons_own_troubles(check):
    troubles = [
        series("plantwatch_reload_ok", [0] * 8 + [1] * 12),
        series("plantwatch_state_errors_total", [0] * 17 + [1] * 3),
        series("plantwatch_skipped_ticks_total", range(20), monitor="sum"),
        series("plantwatch_link_events_total", [0] * 18 + [5] * 2, kind="sink", link="out", event="dropped"),
    ]
    check(
        [series("up", [1] * 20), *troubles],
        ReloadRefused="-----111------------",
        StateNotSaved="-----------------111",
        TicksSkipped="----------------1111",
        DataDropped="------------------11",
    )
