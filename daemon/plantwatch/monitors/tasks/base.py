"""What the tasks of all models share."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

import msgspec
import numpy as np

from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch, Task
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.drift import Drift, can_drift
from plantwatch.monitors.stages.predict import Model, Models
from plantwatch.values.errors import UserError

T = TypeVar("T")


class ModelTask(Task):
    """Subclasses set `fields`, and raise UserError for monitor settings that do not suit the bundle."""

    dtype = np.float32
    machines: Sequence[str] = ()  # those that the bundle holds a normal for

    def __init__(self, bundle: Bundle, monitor: Monitor) -> None:
        self.bundle = bundle
        self.id = bundle.id
        self.kind = bundle.manifest.task
        self.period = bundle.manifest.period
        self.window = bundle.manifest.window
        self.inputs = bundle.manifest.inputs
        self.alerts = monitor.alerts
        self.timeless = not monitor.parameters.get("baselines")  # which name dates
        self.reads = bundle.outputs  # the outputs of the graph that it reads

    @property
    def shape(self) -> Hashable:
        outputs = tuple(self.bundle.example_outputs[name].shape[1:] for name in self.reads)
        return super().shape, outputs

    @property
    def meaning_of_outputs(self) -> str:
        """For state that holds the model's own outputs or errors. Another file with these weights can use it."""
        inputs = [(each.name, each.unit) for each in self.inputs]
        return repr((self.bundle.weights, int(self.period), inputs, self.bundle.manifest.outputs))


def models_of(batch: Batch[ModelTask], chunks: int = 1) -> Models:
    return Models([Model(task.bundle, task.reads) for task in batch.tasks], batch.task_index, chunks)


def drift_stages(batch: Batch[ModelTask]) -> list[Stage]:
    """None for models that do not know their training data."""
    if not any(can_drift(task.inputs) for task in batch.tasks):
        return []
    mean = batch.each(lambda task: [each.mean for each in task.inputs])
    std = batch.each(lambda task: [each.std or None for each in task.inputs])
    return [Drift(batch.period, batch.common.inputs, mean, std)]


def read_details(bundle: Bundle, kind: type[T]) -> T:
    """The task's own part of a manifest."""
    try:
        return msgspec.convert(bundle.manifest.details, kind)
    except ValueError as error:
        raise UserError(f"has a damaged manifest: {error}") from None
