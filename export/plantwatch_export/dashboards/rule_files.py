"""The alert rules as Prometheus and Grafana read them."""

from collections.abc import Sequence
from typing import Any

from plantwatch.values.times import HOUR, MILLISECOND, MINUTE, SECOND
from plantwatch_export.dashboards.panels import DATASOURCE, FOLDER
from plantwatch_export.dashboards.promql import fingerprint, select
from plantwatch_export.dashboards.rules import Rule

INTERVAL = "10s"


def prometheus_rules(rules: Sequence[Rule]) -> dict[str, Any]:
    listed: list[dict[str, Any]] = [
        {
            "alert": rule.name,
            "expr": rule.expression,
            "for": _duration(rule.wait),
            "labels": {"severity": rule.severity} | rule.labels,
            "annotations": rule.annotations | ({"description": rule.detail} if rule.detail else {}),
        }
        for rule in rules
    ]
    listed.append({"record": "plantwatch:rules", "expr": "vector(1)", "labels": {"version": _version(rules)}})
    return {"groups": [{"name": "plantwatch", "interval": INTERVAL, "rules": listed}]}


def grafana_rules(rules: Sequence[Rule], earlier: set[str]) -> dict[str, Any]:
    """`earlier` are the uids of an earlier file's rules, which Grafana keeps until it is told to delete them."""
    listed = [
        _grafana_rule(
            rule.title,
            rule.id or rule.name,
            f"max without (alertname, alertstate, rule, severity) ({rule.firing})",
            rule.severity,
            rule.annotations,
        )
        for rule in rules
    ]
    missing = f"absent({select('plantwatch:rules', version=_version(rules))})"
    summary = "Prometheus does not answer, or has not loaded the plantwatch.rules.yml that goes with these rules"
    listed.append(_grafana_rule("Rules not running", "RulesNotRunning", missing, "critical", {"summary": summary}))
    listed[-1] |= {"for": "2m", "execErrState": "Alerting"}
    return {
        "apiVersion": 1,
        "groups": [{"orgId": 1, "name": "plantwatch", "folder": FOLDER, "interval": INTERVAL, "rules": listed}],
        "deleteRules": [{"orgId": 1, "uid": uid} for uid in sorted(earlier - {rule["uid"] for rule in listed})],
    }


def _grafana_rule(title: str, key: str, query: str, severity: str, annotations: dict[str, str]) -> dict[str, Any]:
    above_zero = {"type": "threshold", "expression": "A", "conditions": [{"evaluator": {"type": "gt", "params": [0]}}]}
    steps = ("A", DATASOURCE["uid"], {"expr": query, "instant": True, "range": False}), ("B", "__expr__", above_zero)
    return {
        "uid": f"plantwatch-{key}",
        "title": title,
        "annotations": annotations,
        "data": [
            {
                "refId": ref,
                "datasourceUid": uid,
                "relativeTimeRange": {"from": 60, "to": 0},
                "model": {"refId": ref} | model,
            }
            for ref, uid, model in steps
        ],
        "condition": "B",
        "for": "0s",
        "noDataState": "OK",
        "execErrState": "KeepLast",
        "labels": {"severity": severity},
    }


def _version(rules: Sequence[Rule]) -> str:
    return "v" + fingerprint([(rule.expression, rule.wait) for rule in rules])


def _duration(duration: int) -> str:
    units = ("h", HOUR), ("m", MINUTE), ("s", SECOND)
    unit, size = next((each for each in units if duration % each[1] == 0), ("ms", MILLISECOND))
    return f"{duration // size}{unit}" if duration else "0s"
