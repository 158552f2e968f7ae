"""Machine health: is each signal what the others, the conditions and its own recent past lead one to expect?"""

from functools import partial
from typing import Any, Self

import msgspec
import numpy as np

from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Bounds, Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.health.alarm import LABELS, Alarm, expected_name, lessons
from plantwatch.monitors.stages.health.fit import Method
from plantwatch.monitors.stages.health.handover import Graphs, HealthBaselines
from plantwatch.monitors.stages.health.normal import Normal, Sizes
from plantwatch.monitors.stages.predict import Predict
from plantwatch.monitors.tasks.base import models_of, read_details
from plantwatch.monitors.tasks.machines import UNNAMED, Baseline, Machines, MachineTask, normals_stage
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings, convert
from plantwatch.values.times import format_duration

OWN_VALUES = ("label", "deviation", "drivers")


class Details(msgspec.Struct, frozen=True):
    conditions: tuple[str, ...]
    span: int  # the newest ticks of the window that are judged; only conditions count further back
    false_alarms: float
    machines: dict[str, dict[str, bytes]]  # the arrays of each one's `Normal`, as little-endian float32
    despike: bool = False  # whether the graph summarises medians of three, which have less noise


class Parameters(Settings, frozen=True, kw_only=True):
    bands_of: str | None = None  # a machine of the bundle, for the assets that it does not know by name
    baselines: list[Baseline] = []


class Health(MachineTask):
    def __init__(self, bundle: Bundle, monitor: Monitor) -> None:
        super().__init__(bundle, monitor)
        parameters = convert(monitor.parameters, Parameters, key="parameters")
        details = read_details(bundle, Details)
        watched = tuple(index for index, each in enumerate(self.inputs) if each.name not in details.conditions)
        self.method = Method(self.period, details.span, details.false_alarms, watched)
        self.reads = ["summaries", "context"] if details.conditions else ["summaries"]
        try:
            context = bundle.example_outputs["context"].shape[1] if details.conditions else 0
            sizes = Sizes(len(watched), context, len(self.inputs))
            normals = {name: Normal.stack([Normal.decode(each, sizes)]) for name, each in details.machines.items()}
        except (KeyError, ValueError) as error:
            raise UserError(f"has a damaged manifest: {error}") from None
        self.machines = list(normals)
        if len(normals) == 1:  # a file without runs is that machine's
            normals[UNNAMED] = normals[self.machines[0]]
        bands_of = parameters.bands_of or (UNNAMED if self.machines == [UNNAMED] else None)
        self.normals = Machines(normals, Normal.stack([Normal.unknown(sizes)]), parameters.baselines, bands_of)
        inputs = [(each.name, each.unit) for each in self.inputs]
        self.meaning_of_baselines = repr((int(self.period), details.span, details.despike, inputs, watched))
        self.shortest_baseline = (self.window + self.method.fewest(sizes.features)) * self.period
        self._check_baselines(parameters.baselines)

        self.form = watched, bool(parameters.baselines)  # a batch that learns keeps far more state
        signals = [self.inputs[index] for index in watched]
        self.fields = [
            Field("label", labels=LABELS),
            Field("deviation", optional=True),
            Field("drivers", labels=tuple(each.name for each in signals), metric=False),
        ]
        for each in signals:
            self.fields += [Field(each.name, each.unit), Field(expected_name(each.name), each.unit, optional=True)]
        self.leading = ("deviation", "label")
        self.limits = {"deviation": Bounds(above=1)}

    @property
    def allowed(self) -> Any:
        """Each machine has ranges of its own, and a signal that leaves its range is what this task looks for."""
        return np.full((2, len(self.inputs)), np.nan)

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        common = batch.common
        alarm = Alarm([each.name for each in common.inputs], common.method.watched, common.window * common.period)
        models = models_of(batch)
        graphs = Graphs(common.window, lessons, lambda windows, assets: models.run_windows(windows, assets)[-1])
        return [Predict(models, common.reads), normals_stage(batch, partial(HealthBaselines, graphs=graphs)), alarm]

    def _check_baselines(self, baselines: list[Baseline]) -> None:
        for index, each in enumerate(baselines):
            if each.span[1] - each.span[0] < self.shortest_baseline:
                raise UserError(
                    f"parameters.baselines[{index}]: is too short to learn from; give it "
                    f"{format_duration(self.shortest_baseline)} or more, and enough to hold every kind of "
                    "normal running"
                )
