"""The signals and results of a cooling-water system, and the stages that lead from the one to the other."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from plantwatch.engine.fields import Field, Input
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.base import Calculator, with_units
from plantwatch.monitors.calculators.water.following import Following
from plantwatch.monitors.calculators.water.indices import Indices
from plantwatch.monitors.calculators.water.readings import Readings
from plantwatch.monitors.calculators.water.states import Limits, States, state_fields, tests_of
from plantwatch.monitors.calculators.water.substances import SUBSTANCES, factor
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.settings import Settings, convert

_UNITS = {"temperature": "degC", "conductivity": "uS/cm", "makeup_conductivity": "uS/cm"}


class Parameters(Settings, frozen=True, kw_only=True):
    tds_per_conductivity: Annotated[float, Meta(ge=0.4, le=1)] = 0.67  # mg/L for each uS/cm
    makeup_conductivity: Annotated[float, Meta(gt=0)] | None = None
    states: Limits = {}


class CoolingWater(Calculator):
    leading = "langelier", "ryznar"

    def __init__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> None:
        super().__init__(monitor, signals)
        self._settings = settings = convert(with_units(monitor.parameters, _UNITS), Parameters, key="parameters")
        self._tracer = "tds" if "tds" in signals and not signals.get("conductivity", Signal()).unit else "conductivity"
        required = ["ph", "temperature", "calcium", "alkalinity", self._tracer]
        if "tds" in signals and self._tracer != "tds":
            required.append("tds")
        optional = self._choose_indices(signals)
        with at("parameters.states"):
            self._tests = tests_of(settings.states)
            optional += [name for name in self._limited_signals(signals) if name not in required + optional]
        self.fields = [*self.fields, *state_fields(self._tests)]
        self.form = tuple(self._tests)

        self.inputs = [
            Input(name, _UNITS.get(name), signals.get(name, Signal()).aggregate or "last", optional=name in optional)
            for name in required + optional
        ]
        self.lab_signals = [each for each in self.inputs if each.name in (*SUBSTANCES, self._tracer)]
        self.require_units(signals)
        self._scale = [
            factor(name, signals[name].unit) if name in SUBSTANCES and name in signals else 1
            for name in required + optional
        ]

    def _choose_indices(self, signals: Mapping[str, Signal]) -> list[str]:
        """Set `fields` to the indices that these signals allow, and return the optional inputs that those take."""
        optional = []
        fields = [Field(name) for name in ("saturation_ph", "langelier", "ryznar", "puckorius")]
        if "chloride" in signals and "sulfate" in signals:
            optional += ["chloride", "sulfate"]
            fields.append(Field("larson_skold", optional=True, null_is_unknown=True))
        measured = bool(signals.get("makeup_conductivity", Signal()).unit)
        if self._settings.makeup_conductivity and self._tracer != "conductivity":
            raise UserError("parameters.makeup_conductivity needs a signal conductivity, with its unit")
        if self._tracer == "conductivity" and (measured or self._settings.makeup_conductivity):
            optional += ["makeup_conductivity"] * measured
            fields.append(Field("cycles", optional=True, null_is_unknown=True))
        self.fields = fields
        return optional

    def _limited_signals(self, signals: Mapping[str, Signal]) -> list[str]:
        indices = [each.name for each in self.fields]
        names = sorted({name for _, _, name in self._tests} - set(indices))
        for name in names:
            if name not in signals:
                raise UserError(f'there is no index or signal "{name}"; {suggest(name, [*indices, *signals])}')
        return names

    def _bounds(self) -> list[tuple[float | None, float | None]]:
        limits = (self._settings.states[group][state][name] for group, state, name in self._tests)
        return [(each.above, each.below) for each in limits]

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        common = batch.common
        inputs = [each.name for each in common.inputs]
        substances = [name for name in inputs if name in SUBSTANCES and name != common._tracer]
        makeup = batch.each(lambda task: task._settings.makeup_conductivity)
        stages = [
            Readings(common.inputs, batch.each(lambda task: task._scale)),
            Following(common._tracer, substances, inputs, batch.period),
            Indices(
                batch.each(lambda task: task._settings.tds_per_conductivity),
                makeup if np.isfinite(makeup).any() else None,
            ),
        ]
        if common._tests:
            stages.append(States(common._tests, batch.each(cls._bounds)))
        return stages
