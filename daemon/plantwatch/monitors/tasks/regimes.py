"""A regime is a label like any other. Beside it goes the machine's health, given that regime."""

from functools import partial
from typing import Any, Self

import numpy as np

from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Bounds, Monitor
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.engine.window import allowed_range
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.health.fit import Method
from plantwatch.monitors.stages.health.handover import Graphs, RegimeBaselines
from plantwatch.monitors.stages.health.normal import Normal, Sizes
from plantwatch.monitors.stages.health.regime import BANDS, Deviation, OwnRanges, Settling
from plantwatch.monitors.stages.health.upgrade import Bands, given_bands
from plantwatch.monitors.tasks import classify
from plantwatch.monitors.tasks.base import models_of, read_details
from plantwatch.monitors.tasks.machines import Baseline, Machines, MachineTask, normals_stage
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert


class Details(classify.Details, frozen=True):
    machines: dict[str, dict[str, dict[str, bytes]]] = {}  # by machine and regime, the arrays of its `Normal`
    bands: dict[str, dict[str, Bands]] = {}  # what bundle format 1 has in their place


class Parameters(classify.Parameters, frozen=True, kw_only=True):
    bands_of: str | None = None  # a machine of the bundle, for the assets that it does not know by name
    baselines: list[Baseline] = []


class Regimes(classify.Classify, MachineTask):
    bears_gaps = True

    def __init__(self, bundle: Bundle, monitor: Monitor) -> None:
        parameters = convert(monitor.parameters, Parameters, key="parameters")
        super().__init__(bundle, monitor, parameters)
        self.regimes = bundle.manifest.labels
        self.method = Method.in_regimes(self.period, self.window, [each.std for each in self.inputs])
        details = read_details(bundle, Details)
        try:
            stored = details.machines or {name: given_bands(own, self.method) for name, own in details.bands.items()}
            normals = {name: self._normals(own) for name, own in stored.items()}
        except (KeyError, ValueError) as error:
            raise UserError(f"has a damaged manifest: {error}") from None
        self.machines = list(normals)
        if details.machines:  # healthy running often leaves the bands of format 1
            self.limits = {"deviation": Bounds(above=1)}
        self.normals = Machines(normals, self._normals({}), parameters.baselines, parameters.bands_of)
        self.meaning_of_baselines = repr([(each.name, each.unit) for each in self.inputs])
        self.shortest_baseline = (2 * self.window + self.method.fewest(len(self.inputs))) * self.period

        self.learns = bool(parameters.baselines)
        self.form = self.form, self.learns
        self.fields = [
            *self.fields,
            Field("deviation", optional=True),
            Field("furthest", labels=tuple(each.name for each in self.inputs)),
            Field("direction", labels=("low", "high"), metric=False),
            Field("bands", labels=BANDS),
        ]

    @property
    def allowed(self) -> Any:
        return np.full((2, len(self.inputs)), np.nan) if self.learns else super().allowed

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        common = batch.common
        span = common.method.span
        meaning = repr((common.regimes, common.meaning_of_baselines))
        settling = Settling(common.period, span, meaning)
        models = models_of(batch)
        graphs = Graphs(common.window, settling.lessons, lambda windows, assets: models.run_windows(windows, assets)[0])
        normals = normals_stage(batch, partial(RegimeBaselines, graphs=graphs, regimes=common.regimes))
        stages = [*super().stages(batch), settling, normals, Deviation(span, meaning)]
        if common.learns:
            stages.append(OwnRanges(batch.each(lambda task: allowed_range(task.inputs))))
        return stages

    def _normals(self, stored: dict[str, dict[str, bytes]]) -> Normal:
        """One machine's, `[regimes, ...]`."""
        sizes = Sizes(signals=len(self.inputs), context=0, inputs=len(self.inputs), summaries=1)
        own = {regime: Normal.decode(each, sizes) for regime, each in stored.items()}
        return Normal.stack(own.get(regime, Normal.unknown(sizes)) for regime in self.regimes)
