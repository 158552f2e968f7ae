"""Which of a monitor's values are worth a plot, and with what. The status page and the dashboards both ask here."""

from dataclasses import dataclass
from typing import Literal

from plantwatch.engine.alerts import limits_of
from plantwatch.engine.fields import Field
from plantwatch.engine.task import Task

COMPANIONS = "_low", "_high", "_lab", "_raw", "_bias", "_error", "_held", "_expected", "_nearest_limit"
LINES = "low", "high", "lab", "expected"  # the companions that are drawn


@dataclass(frozen=True)
class View:
    field: Field
    lines: dict[str, str]  # "value", and any of LINES -> a field's name
    limits: tuple[float, ...]  # the monitor's own, and its alerts' thresholds

    @property
    def kind(self) -> Literal["label", "forecast", "number"]:
        return "label" if self.field.labels else "forecast" if self.field.steps else "number"


def views(task: Task) -> list[View]:
    """The most telling first."""
    fields = {each.name: each for each in task.fields if each.metric and not each.keys}
    companions = {name + end for name in fields for end in COMPANIONS}
    limits = limits_of(task)
    found = []
    for name in dict.fromkeys([*task.leading, *fields]):
        if name in fields and name not in companions:
            lines = {line: f"{name}_{line}" for line in LINES if f"{name}_{line}" in fields}
            found.append(View(fields[name], {"value": name} | lines, limits.get(name, ())))
    return found
