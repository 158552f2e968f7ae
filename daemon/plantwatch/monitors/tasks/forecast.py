"""Forecasts: a curve with its interval for each output, and the time until a limit is reached."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Self

import msgspec
import numpy as np

from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Bounds, Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.curves import INTERVAL, NEAREST, TIMES, Curves, TimeToLimit
from plantwatch.monitors.stages.predict import Predict
from plantwatch.monitors.stages.time_of_day import TimeOfDay
from plantwatch.monitors.stages.tracking import Tracker
from plantwatch.monitors.tasks.base import ModelTask, drift_stages, models_of
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.settings import convert
from plantwatch.values.times import format_duration

DayFactors = Annotated[list[float], msgspec.Meta(min_length=24, max_length=24)]


class Details(msgspec.Struct, frozen=True, kw_only=True):
    """The manifest's `details`.

    The graph gives `forecast` and `margin`, half the width of the interval, both `[batch, outputs, horizon]`.
    It may give `bounds`, `[batch, outputs, 2]`, which the interval stays within. One wrapped from another tool has
    the first alone, and no `coverage`.
    """

    horizon: int  # steps
    coverage: float | None = None  # the share of true values that the intervals were made to hold
    limits: dict[str, Bounds] = {}  # the recipe's; a monitor's own replace them output by output
    hourly: dict[str, DayFactors] = {}  # for an output with a daily cycle, the factor of its margin in each UTC hour


def check_names(outputs: Sequence[str], limits: Mapping[str, Bounds]) -> None:
    """Refuse outputs whose keys would collide, limits on what is not forecast, and limits that every value is past."""
    made = {name + end: name for name in outputs for end in INTERVAL + ((*TIMES, NEAREST) if name in limits else ())}
    for name in outputs:
        if name in made:
            raise UserError(f'outputs: "{name}" is also a value published for "{made[name]}"; rename that signal')
    for name, limit in limits.items():
        if name not in outputs:
            raise UserError(f'limits: "{name}" is not forecast; {suggest(name, outputs)}')
        if not np.isfinite([limit.above or 0, limit.below or 0]).all():
            raise UserError(f"limits.{name}: a limit must be a finite number")
        if limit.above is not None and limit.below is not None and limit.above <= limit.below:
            raise UserError(f'limits.{name}: "above" is the upper limit, so it must be greater than "below"')


class Forecast(ModelTask):
    def __init__(self, bundle: Bundle, monitor: Monitor) -> None:
        super().__init__(bundle, monitor)
        self._details = details = convert(bundle.manifest.details, Details, key="details")
        self._outputs = bundle.manifest.outputs
        self.bears_gaps = bundle.manifest.network is not None  # it was not measured for models from other tools
        self.timeless = not details.hourly
        self.limits = details.limits | monitor.limits
        check_names(self._outputs, self.limits)
        horizons = tuple(self._step_of(horizon) for horizon in monitor.horizons)
        of_interval = [name for name in ("margin", "bounds") if details.coverage and name in bundle.outputs]
        self.reads = [bundle.outputs[0], *of_interval]

        units = {each.name: each.unit for each in self.inputs}
        curves = ("", *INTERVAL) if details.coverage else ("",)
        times = TIMES if details.coverage else TIMES[:1]
        fields = []
        for name in self._outputs:
            fields += [Field(name + end, units.get(name), steps=details.horizon, horizons=horizons) for end in curves]
            if name in self.limits:
                fields += [Field(name + end, "s", optional=True) for end in times]
                fields.append(Field(name + NEAREST, units.get(name), optional=True))
        self.fields = fields
        watched = {*self.limits, *(alert.output for alert in self.alerts if not alert.labels)}
        self.leading = sorted(self._outputs, key=lambda name: name not in watched)

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        common = batch.common
        columns = {each.name: column for column, each in enumerate(common.inputs)}
        # These read megabytes of stored windows for each run, and need little memory for each window.
        stored_windows = all(task.bundle.manifest.network in ("blend", "analog") for task in batch.tasks)
        models = models_of(batch, chunks=16 if stored_windows else 1)
        stages = [*drift_stages(batch), Predict(models, ["forecast", *common.reads[1:]])]
        if any(task._details.hourly for task in batch.tasks):
            stages.append(TimeOfDay(common.period, batch.each(lambda task: task._hourly_factors())))
        if common._details.coverage:
            measured = [columns[name] for name in common._outputs]
            coverage = batch.each(lambda task: task._details.coverage)
            meaning = batch.listed(lambda task: task.meaning_of_outputs)  # a width is relative to the model's own
            stages.append(Tracker(common.period, common._details.horizon, measured, coverage, meaning))
        stages.append(Curves(common._outputs))
        return stages + [_time_to_limit(batch, name, columns.get(name)) for name in common.limits]

    def _hourly_factors(self) -> list[list[float]]:
        return [self._details.hourly.get(name, [1.0] * 24) for name in self._outputs]

    def _step_of(self, horizon: int) -> int:
        reach = self._details.horizon * self.period
        if horizon % self.period or horizon > reach:
            raise UserError(
                f"horizons: {format_duration(horizon)} is not a step of this forecast; "
                f"use multiples of {format_duration(self.period)} up to {format_duration(reach)}"
            )
        return horizon // self.period


def _time_to_limit(batch: Batch[Forecast], output: str, column: int | None) -> TimeToLimit:
    above = batch.each(lambda task: task.limits[output].above)
    below = batch.each(lambda task: task.limits[output].below)
    return TimeToLimit(output, column, batch.period, above, below)
