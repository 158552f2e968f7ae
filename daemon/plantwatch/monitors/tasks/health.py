"""Machine health: is each signal what the others, the conditions and its own recent past lead one to expect?"""

from typing import Any, Self

import msgspec
import numpy as np

from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Bounds, Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.health.alarm import LABELS, Alarm, expected_name
from plantwatch.monitors.stages.health.baseline import Baselines, Normals
from plantwatch.monitors.stages.health.fit import Method
from plantwatch.monitors.stages.health.normal import Normal, Sizes
from plantwatch.monitors.stages.predict import Predict
from plantwatch.monitors.tasks.base import ModelTask, models_of, read_details
from plantwatch.monitors.tasks.machines import UNNAMED, Baseline, Origin, Origins
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings, convert
from plantwatch.values.times import format_duration

OWN_VALUES = ("label", "deviation", "drivers")


class Details(msgspec.Struct, frozen=True):
    conditions: tuple[str, ...]
    span: int  # the newest ticks of the window that are judged; only conditions count further back
    false_alarms: float
    machines: dict[str, dict[str, bytes]]  # the arrays of each one's `Normal`, as little-endian float32


class Parameters(Settings, frozen=True, kw_only=True):
    bands_of: str | None = None  # a machine of the bundle, for the assets that it does not know by name
    baselines: list[Baseline] = []


class Health(ModelTask):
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
            self._normals = {machine: Normal.decode(each, sizes) for machine, each in details.machines.items()}
        except (KeyError, ValueError) as error:
            raise UserError(f"has a damaged manifest: {error}") from None
        self._unknown = Normal.unknown(sizes)
        self.machines = list(self._normals)
        if len(self._normals) == 1:  # a file without runs is that machine's
            self._normals[UNNAMED] = self._normals[self.machines[0]]
        bands_of = parameters.bands_of or (UNNAMED if self.machines == [UNNAMED] else None)
        self._origins = Origins(self._normals, parameters.baselines, bands_of)
        self._check_baselines(parameters.baselines, sizes)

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

    def cannot_alarm(self, asset: str, now: int) -> str | None:
        return self._origins[asset].wanting(now)

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        common = batch.common
        tasks: list[Self] = batch.listed(lambda task: task)
        origins = [task._origins[asset] for task, asset in zip(tasks, batch.assets, strict=True)]
        own = [task._normal(origin) for task, origin in zip(tasks, origins, strict=True)]
        given = Normal(*map(np.array, zip(*own, strict=True)))
        normals = Normals(given)
        if not all(origin.machine or origin == Origin() for origin in origins):
            meaning = [task._meaning(origin) for task, origin in zip(tasks, origins, strict=True)]
            periods = np.array([origin.period for origin in origins], np.int64)
            normals = Baselines(given, periods, [task.method for task in tasks], meaning)
        alarm = Alarm([each.name for each in common.inputs], common.method.watched, common.window * common.period)
        return [Predict(models_of(batch), common.reads), normals, alarm]

    def _normal(self, origin: Origin) -> Normal:
        return self._normals[origin.machine] if origin.machine else self._unknown

    def _meaning(self, origin: Origin) -> str:
        """What an asset has learnt holds for any bundle with this graph."""
        return repr((self.meaning_of_outputs, origin, origin.machine and self.bundle.digest))

    def _check_baselines(self, baselines: list[Baseline], sizes: Sizes) -> None:
        least = (self.window + self.method.fewest(sizes.features)) * self.period
        for index, each in enumerate(baselines):
            if each.span[1] - each.span[0] < least:
                raise UserError(
                    f"parameters.baselines[{index}]: is too short to learn from; give it {format_duration(least)} or "
                    "more, and enough to hold every kind of normal running"
                )
