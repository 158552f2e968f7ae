"""What a model counts as an alarm by itself, where no config says so."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from plantwatch.config.tasks import Tasks
from plantwatch.engine.events.followers import label_fields
from plantwatch.engine.settings import Alert, Monitor, Signal
from plantwatch.engine.task import Batch, Task
from plantwatch.monitors.tasks.base import ModelTask
from plantwatch.monitors.tasks.machines import UNNAMED
from plantwatch_export.playing.scores import normal_among

DEVIATION = "deviation"
# For a deviation without a stated limit. Its 1 is the edge of a narrow band, which healthy running often crosses.
BEYOND_BAND = 2.0
OWN = "the model's own alarm"  # the summary that tells these alerts from a config's


def own_alerts(task: Task) -> list[Alert]:
    """A deviation from normal if the task gives one; else a label that is not normal, or a limit that is reached."""
    if any(field.name == DEVIATION and field.optional for field in task.fields):
        limit = task.limits[DEVIATION].above if DEVIATION in task.limits else BEYOND_BAND
        return [Alert(output=DEVIATION, above=limit, summary=OWN)]
    alerts = [
        Alert(output=field.name, is_not=normal, summary=OWN)
        for field in label_fields(Batch.of(task, []))
        if (normal := field.normal or normal_among(field.labels))
    ]
    for output, bounds in task.limits.items():
        if bounds.above is not None:
            alerts.append(Alert(output=output, above=bounds.above, summary=OWN))
        if bounds.below is not None:
            alerts.append(Alert(output=output, below=bounds.below, summary=OWN))
    return alerts


def machines_of(task: Task) -> Sequence[str]:
    """Those that its bundle holds a normal for."""
    return task.machines if isinstance(task, ModelTask) else ()


def task_of(model: Path, tasks: Tasks) -> Task:
    """As a config that only names the model would have it."""
    return tasks(Monitor(model=model), {})


class AlarmingTasks(Tasks):
    """Gives the monitors of one model their own alerts, beside any others.

    A bundle of one machine takes every asset for that machine, if it has no name or `lend` is set.
    """

    def __init__(self, model: Path, *, lend: bool = False) -> None:
        super().__init__()
        self._model, self._lend = model, lend

    def __call__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> Task:
        task = super().__call__(monitor, signals)
        if monitor.model != self._model:
            return task
        machines = machines_of(task)
        lends = len(machines) == 1 and (self._lend or UNNAMED in machines)
        lent = {"bands_of": machines[0]} if lends else {}
        alerts = [*monitor.alerts, *own_alerts(task)]
        return super().__call__(replace(monitor, alerts=alerts, parameters=lent | monitor.parameters), signals)
