"""Soft sensors: an estimate on every tick of something that is measured seldom, corrected as lab results come in."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes
from plantwatch.engine.fields import Field, Input
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch, Task
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.bias import Correction
from plantwatch.monitors.stages.estimates import DISAGREEMENT, Disagreement, Estimates, Interval
from plantwatch.monitors.stages.lab_correction import SUFFIXES, Calibration, Handover, LabCorrection, slots
from plantwatch.monitors.stages.lab_inputs import LabInputs
from plantwatch.monitors.stages.predict import Models, Predict
from plantwatch.monitors.tasks.base import ModelTask, drift_stages, models_of, read_details
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings, convert
from plantwatch.values.times import MaxAge


class Details(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A wrapped model has none of these; a trained one has one output."""

    unit: str | None = None
    range: tuple[float, float] | None = None  # what the target can be; estimates are kept inside it
    coverage: float = 0.9
    spread: float | None = None  # half the width of the uncorrected estimate's interval
    disagreement: float | None = None  # the usual size of the graph's output of that name
    positive: bool = False  # the target was never below zero, so the interval of a positive estimate stops there
    correction: Correction | None = None


class Parameters(Settings, frozen=True, kw_only=True):
    """A monitor's `parameters`, which override what the bundle holds."""

    lab_max_age: MaxAge | None = None
    bias_limit: float | None = None

    def __post_init__(self) -> None:
        if self.bias_limit is not None and not 0 <= self.bias_limit < np.inf:
            raise UserError("bias_limit must be zero or more")

    def apply(self, correction: Correction) -> Correction:
        limit = correction.limit if self.bias_limit is None else self.bias_limit
        return msgspec.structs.replace(correction, limit=limit, max_age=self.lab_max_age or correction.max_age)


class Estimator(Task):
    """From one estimate, given as a value, to what is published. Training judges its candidates with it too."""

    def __init__(self, output: str, details: Details, inputs: Sequence[Input], period: int) -> None:
        self._output, self._details = output, details
        self.inputs, self.period = inputs, period

    @classmethod
    def stages(cls, batch: Batch[Self], handover: Handover | None = None) -> list[Stage]:
        common = batch.common
        stages: list[Stage] = []
        if common._details.correction:
            calibration = Calibration(
                corrections=batch.listed(lambda task: task._details.correction),
                coverage=batch.each(lambda task: task._details.coverage),
                mean=batch.each(lambda task: [each.mean or 0.0 for each in task.inputs]),
                std=batch.each(lambda task: [each.std or 1.0 for each in task.inputs]),
            )
            stages.append(LabCorrection(common._output, common.period, calibration, handover))
        if any(task._details.disagreement for task in batch.tasks):
            stages.append(Disagreement(batch.each(lambda task: task._details.disagreement)))
        if common._details.spread is not None:
            spread = batch.each(lambda task: task._details.spread)
            limits = batch.each(lambda task: task._details.range or (-np.inf, np.inf))
            positive = batch.each(lambda task: task._details.positive, bool)
            stages.append(Interval(common._output, spread, limits, positive))
        return stages


class SoftSensor(ModelTask):
    def __init__(self, bundle: Bundle, monitor: Monitor) -> None:
        super().__init__(bundle, monitor)
        details = read_details(bundle, Details)
        parameters = convert(monitor.parameters, Parameters, key="parameters")
        self._outputs = bundle.manifest.outputs
        self._has_disagreement = details.spread is not None and DISAGREEMENT in self.reads
        suffixes = ["", "_low", "_high"] if details.spread is not None else [""]
        if details.correction:
            correction = parameters.apply(details.correction)
            details = msgspec.structs.replace(details, correction=correction)
            suffixes += SUFFIXES
            self.lab_signals = [Input(self._outputs[0], details.unit)]
            self.lab_wait = min(correction.max_age, correction.keep) // self.period + 2  # ticks; few results are later
            self.form = slots(correction, self.period), correction.reach is None
        elif monitor.parameters:
            raise UserError('parameters: this model takes no lab results; train it with "lab" or "lab_delay"')
        self._estimator = Estimator(self._outputs[0], details, self.inputs, self.period)
        self.fields = [
            Field(name + suffix, details.unit, optional=suffix in ("_error", "_lab", "_held"))
            for name in self._outputs
            for suffix in suffixes
        ]

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        estimates = notes = [f"output {number}" for number in range(len(batch.common.reads))]
        if batch.common._has_disagreement:
            estimates, notes = estimates[:1], [estimates[0], DISAGREEMENT]
        estimators = Batch(batch.name, batch.assets, [task._estimator for task in batch.tasks], batch.task_index)
        models = models_of(batch)
        return [
            *drift_stages(batch),
            Predict(models, notes),
            Estimates(estimates, batch.common._outputs),
            *Estimator.stages(estimators, _handover(batch, models) if batch.common.lab_signals else None),
        ]


def _handover(batch: Batch[SoftSensor], models: Models) -> Handover:
    def estimate(windows: NDArray[Any], assets: Indexes) -> NDArray[Any]:
        return models.run_windows(windows, assets)[0].reshape(len(assets), -1)[:, 0]

    common = batch.common
    (target,) = common.lab_signals
    return Handover(
        meaning=repr((target.name, target.unit, int(common.period))),
        models=batch.listed(lambda task: task.meaning_of_outputs),
        inputs=LabInputs(common.inputs, common.window, max(task.lab_wait for task in batch.tasks)),
        estimate=estimate,
    )
