"""The signals and results of a heat exchanger, and the stages that lead from the one to the other."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.fields import Input
from plantwatch.engine.settings import Bounds, Monitor, Signal
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.base import Calculator
from plantwatch.monitors.calculators.exchanger.fouling import Fouling, Surfaces
from plantwatch.monitors.calculators.exchanger.outlook import Limits, Outlook
from plantwatch.monitors.calculators.exchanger.parameters import Parameters, read_parameters
from plantwatch.monitors.calculators.exchanger.performance import Exchangers, Performance
from plantwatch.monitors.calculators.exchanger.reference import Reference, start_of
from plantwatch.monitors.calculators.exchanger.streams import SIDES
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY
from plantwatch.values.units import convertible

LEARNT_SENSOR_SHARE = 0.4  # a clean period is measured by the same sensors, so most of their errors cancel


class HeatExchanger(Calculator):
    leading = "fouling", "days_to_cleaning", "ua", "duty"

    def __init__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> None:
        super().__init__(monitor, signals)
        self._settings = settings = read_parameters(monitor.parameters)
        self.inputs = [
            Input(name, unit, signals.get(name, Signal()).aggregate or "last")
            for name, unit in _input_units(settings, signals).items()
        ]
        self.require_units(signals)
        self.fields = [*Performance.fields]
        if settings.clean:
            self.fields += Fouling.fields
        if settings.fouling_limit:
            self.fields += Outlook.fields
            self.limits = {"fouling": Bounds(above=settings.fouling_limit)}

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        def each(setting: Callable[[Parameters], Any], dtype: Any = float) -> NDArray[Any]:
            return batch.each(lambda task: setting(task._settings), dtype)

        exchangers = Exchangers(
            cp=each(lambda own: [getattr(own.fluid(side), "cp", None) for side in SIDES]),
            density=each(lambda own: [getattr(own.fluid(side), "density", None) for side in SIDES]),
            clean_flow=each(lambda own: [own.clean_flow(side) for side in SIDES]),
            arrangement=each(lambda own: own.arrangement, str),
            ambient=each(lambda own: own.ambient),
            balance_tolerance=each(lambda own: own.balance_tolerance),
        )
        stages: list[Stage] = [Performance(batch.common.inputs, exchangers)]
        if not batch.common._settings.clean:
            return stages

        settings: list[Parameters] = batch.listed(lambda task: task._settings)
        reference = Reference(settings, batch.period)
        surfaces = Surfaces(
            area=each(lambda own: own.area),
            limit=each(lambda own: own.fouling_limit),
            stated=reference.stated,
            shares=each(lambda own: own.clean and [own.clean.hot_share, own.clean.cold_share]),
        )
        stages += [reference, Fouling(surfaces, batch.period)]
        if not batch.common._settings.fouling_limit:
            return stages

        declared = [own.cleaned.get(asset) for own, asset in zip(settings, batch.assets, strict=True)]
        limits = Limits(
            resistance=surfaces.limit / surfaces.area,
            cleaned=np.array([start_of(day) + DAY if day else 0 for day in declared]),
            sensor_share=each(lambda own: 1 if own.clean and own.clean.ua else LEARNT_SENSOR_SHARE),
        )
        return [*stages, Outlook(limits, batch.assets, batch.period)]


def _input_units(settings: Parameters, signals: Mapping[str, Signal]) -> dict[str, str]:
    """The inputs, temperatures first, and the unit that each is wanted in."""
    temperatures: dict[str, str] = {}
    flows, bypasses = {}, {}
    liquid = [side for side in SIDES if not settings.changes_phase(side)]
    for side in SIDES:
        ends = ("in", "out") if side in liquid else ("saturation",)
        temperatures |= {f"{side}_{end}": "degC" for end in ends}
    for side in liquid:
        if flow := signals.get(f"{side}_flow"):
            flows[f"{side}_flow"] = _flow_unit(side, flow, settings)
        if f"{side}_bypass" in signals:
            bypasses[f"{side}_bypass"] = "%"
    if not flows:
        raise UserError(f"needs a signal {' or '.join(f'{side}_flow' for side in liquid)}")
    return temperatures | flows | bypasses


def _flow_unit(side: str, flow: Signal, settings: Parameters) -> str:
    if not flow.unit:
        raise UserError(f'{side}_flow needs a unit, such as "kg/s" or "m3/h"')
    if not convertible(flow.unit, "m3/s"):
        return "kg/s"
    if (fluid := settings.fluid(side)) and not fluid.density:
        raise UserError(f"{side}_flow needs parameters.{side}.density, in kg/m3")
    return "m3/s"
