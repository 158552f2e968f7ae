"""A regime is a label like any other. Beside it goes how far the signals are from what is normal in that regime."""

from typing import Self

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.deviation import BANDS, Deviation, Normal
from plantwatch.monitors.tasks import classify
from plantwatch.monitors.tasks.base import read_details
from plantwatch.monitors.tasks.machines import Baseline, Origins
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert

NARROWEST = 0.05  # half a band, in the input's training spread: a stopped machine repeats its readings exactly

Band = tuple[float, float]


class Details(classify.Details, frozen=True):
    bands: dict[str, dict[str, list[Band]]] = {}  # machine -> regime -> low and high of each input


class Parameters(classify.Parameters, frozen=True, kw_only=True):
    bands_of: str | None = None  # a machine of the bundle, for the assets that it does not know by name
    baselines: list[Baseline] = []


class Regimes(classify.Classify):
    def __init__(self, bundle: Bundle, monitor: Monitor) -> None:
        parameters = convert(monitor.parameters, Parameters, key="parameters")
        super().__init__(bundle, monitor, parameters)
        self.regimes = bundle.manifest.labels
        no_bands = np.full((len(self.regimes), len(self.inputs), 2), np.nan)
        try:
            self._bands = {
                machine: np.reshape([own.get(name, no_bands[0]) for name in self.regimes], no_bands.shape)
                for machine, own in read_details(bundle, Details).bands.items()
            }
        except ValueError as error:
            raise UserError(f"has a damaged manifest: {error}") from None
        self._no_bands = no_bands
        self.machines = list(self._bands)
        self._origins = Origins(self.machines, parameters.baselines, parameters.bands_of)
        self.fields = [
            *self.fields,
            Field("deviation", optional=True),
            Field("furthest", labels=tuple(each.name for each in self.inputs)),
            Field("direction", labels=("low", "high"), metric=False),
            Field("bands", labels=BANDS),
        ]

    def cannot_alarm(self, asset: str, now: int) -> str | None:
        origin = self._origins[asset]
        if origin.machine and np.isnan(self._given(asset)).all():
            return "the model has no bands for it; train on more history, or give a period in parameters.baselines"
        return origin.wanting(now)

    def _given(self, asset: str) -> Floats:
        machine = self._origins[asset].machine
        return self._bands[machine] if machine else self._no_bands

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        common = batch.common
        members = [(batch.task_of(number), asset) for number, asset in enumerate(batch.assets)]
        normal = Normal(
            given=np.array([task._given(asset) for task, asset in members]),
            baseline=np.array([task._origins[asset].period for task, asset in members], np.int64),
            narrowest=batch.each(lambda task: [max(NARROWEST * (each.std or 0), 1e-9) for each in task.inputs]),
        )
        meaning = repr((common.regimes, [(each.name, each.unit) for each in common.inputs]))
        return [*super().stages(batch), Deviation(common.period, common.window, normal, meaning)]
