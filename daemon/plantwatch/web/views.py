"""Which of a monitor's values are worth a plot, and with what. The status page and the dashboards both ask here."""

import math
from dataclasses import dataclass
from typing import Literal

from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Alert, Bounds
from plantwatch.engine.task import Task

COMPANIONS = "_low", "_high", "_lab", "_raw", "_bias", "_error", "_held"


@dataclass(frozen=True)
class View:
    field: Field
    lines: dict[str, str]  # "value", and any of "low", "high" and "lab" -> a field's name
    limits: tuple[float, ...]  # the monitor's own, and its alerts' thresholds

    @property
    def kind(self) -> Literal["label", "forecast", "number"]:
        return "label" if self.field.labels else "forecast" if self.field.steps else "number"


def views(task: Task) -> list[View]:
    """The most telling first."""
    fields = {each.name: each for each in task.fields if each.metric and not each.keys}
    companions = {name + end for name in fields for end in COMPANIONS}
    found = []
    for name in dict.fromkeys([*task.leading, *fields]):
        if name in fields and name not in companions:
            lines = {line: f"{name}_{line}" for line in ("low", "high", "lab") if f"{name}_{line}" in fields}
            found.append(View(fields[name], {"value": name} | lines, _limits(task, name)))
    return found


def _limits(task: Task, name: str) -> tuple[float, ...]:
    bounds: list[Alert | Bounds] = [alert for alert in task.alerts if alert.output == name]
    if name in task.limits:
        bounds.append(task.limits[name])
    found = {limit for each in bounds for limit in (each.above, each.below)}
    return tuple(sorted(limit for limit in found if limit is not None and math.isfinite(limit)))
