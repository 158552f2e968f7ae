"""When a model is due for retraining: one of its signs has been over its limit for days."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.stage import Stage, State
from plantwatch.engine.task import Batch
from plantwatch.monitors.stages.drift import Drift
from plantwatch.monitors.stages.health.alarm import Alarm
from plantwatch.monitors.stages.lab_correction import LabCorrection
from plantwatch.monitors.stages.tracking import Tracker
from plantwatch.values.times import DAY

PATIENCE = 3 * DAY  # longer than an upset or a weekend
PATIENCE_TICKS = 200  # for slow monitors
EASED = 0.75  # the share of its limit that a sign must fall below, once a model is due


class Cause(NamedTuple):
    name: str
    stage: type[Stage]
    sign: Callable[[Any, State], tuple[Floats, Indexes]]  # of the stage: each asset's size, and the input with it
    limit: float
    words: str


CAUSES = (
    Cause("lab", LabCorrection, LabCorrection.excess, 2, "it misses the lab by {size:.1f} times its usual error"),
    Cause("forecast", Tracker, Tracker.excess, 2, "its errors in {signal} are {size:.1f} times those in training"),
    Cause("drift", Drift, Drift.furthest, 3, "{signal} is {size:.1f} standard deviations from its training mean"),
    Cause("drift", Alarm, Alarm.out_of_range, 0.5, "{signal} is outside the range that was learnt for this machine"),
)
LIMITS = np.array([each.limit for each in CAUSES])
IS_DRIFT = np.array([each.name == "drift" for each in CAUSES])


class Wear:
    """Of one batch's models. Every array is `[assets, causes]`.

    `score` rises while a sign is over its limit and falls while it is not, from 0 to 1 within the patience. A model is
    due from when it reaches 1 until it is back at 0, so a sign that wavers neither raises a notice nor ends one.
    """

    def __init__(self, batch: Batch, pipeline: Pipeline) -> None:
        self._batch, self._pipeline = batch, pipeline
        self.causes = {each.name: number for number, each in enumerate(CAUSES) if pipeline.find(each.stage)}  # it has
        self._patience = max(PATIENCE, PATIENCE_TICKS * batch.period)
        shape = len(batch.assets), len(CAUSES)
        self.score: Floats = np.zeros(shape)
        self.due: Flags = np.zeros(shape, bool)
        self.size: Floats = np.full(shape, np.nan)  # NaN where it is not known
        self._input = np.zeros(shape, np.intp)
        self._measure()

    def look(self, elapsed: int, running: Flags, alerted: Flags) -> None:
        """Count the time since the last look, for the assets that are `running: [assets]`.

        A fault moves the inputs too, and must not be learnt. So drift does not count while an asset is `alerted`.
        """
        self._measure()
        known = ~np.isnan(self.size)
        counts = known & running[:, None] & ~(alerted[:, None] & IS_DRIFT)
        limits = np.where(self.due, EASED * LIMITS, LIMITS)
        step = np.where(self.size > limits, elapsed, -elapsed) / self._patience
        self.score = np.clip(self.score + step * counts, 0, 1)
        self.due = known & ((self.score == 1) | (self.due & (self.score > 0)))

    def reasons(self, asset: int) -> dict[str, str]:
        """By cause, why an asset's model is due."""
        found = {}
        for number in np.flatnonzero(self.due[asset]).tolist():
            signal = self._batch.common.inputs[self._input.item(asset, number)].name
            found[CAUSES[number].name] = CAUSES[number].words.format(size=self.size[asset, number], signal=signal)
        return found

    def _measure(self) -> None:
        for number, cause in enumerate(CAUSES):
            if found := self._pipeline.find(cause.stage):
                self.size[:, number], self._input[:, number] = cause.sign(*found)
