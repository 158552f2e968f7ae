"""Heat-exchanger performance from four temperatures and one or two flows, and the days until it needs cleaning."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import Annotated, Any, Literal, Self

from msgspec import Meta
from numpy.typing import NDArray

from plantwatch.engine.fields import Field, Input
from plantwatch.engine.settings import Bounds, Monitor, Signal
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.base import Calculator
from plantwatch.monitors.calculators.cleaning import Clean, Fouling, Outlook, Positive, Reference
from plantwatch.monitors.calculators.heat_transfer import Arrangement
from plantwatch.monitors.calculators.performance import SIDES, Exchangers, Performance
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings, convert
from plantwatch.values.units import convertible

STILL = 0.02  # of a side's clean flow; below it, the exchanger is out of service
_FIELDS = (
    Field("duty", "kW"),
    *(Field(f"{side}_duty", "kW", optional=True) for side in SIDES),
    Field("balance", optional=True),
    Field("balance_check", labels=("passed", "unchecked")),
    Field("lmtd", "K"),
    Field("ua", "kW/K"),
    *(Field(f"{side}_ua", "kW/K", optional=True) for side in SIDES),
    Field("effectiveness"),
    Field("exergy_efficiency", optional=True),
)


class Fluid(Settings, frozen=True, kw_only=True):
    cp: Positive  # kJ/(kg K)
    density: Positive | None = None  # kg/m3


class Parameters(Settings, frozen=True, kw_only=True):
    hot: Literal["water"] | Fluid
    cold: Literal["water"] | Fluid
    arrangement: Arrangement = "counterflow"
    ambient: Annotated[float, Meta(gt=-100, lt=100)] = 15  # degC
    balance_tolerance: Positive = 0.1
    area: Positive | None = None  # m2
    clean: Clean | None = None
    fouling_limit: Positive | None = None  # m2 K/kW
    cleaned: dict[str, date] = {}  # by asset

    def __post_init__(self) -> None:
        if self.clean and not self.area:
            raise UserError('"clean" needs the "area", in m2')
        if self.fouling_limit and not self.clean:
            raise UserError('"fouling_limit" needs the "clean" reference')


class HeatExchanger(Calculator):
    leading = "fouling", "days_to_cleaning", "ua", "duty"

    def __init__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> None:
        super().__init__(monitor, signals)
        self._settings = settings = convert(monitor.parameters, Parameters, key="parameters")
        units = {f"{side}_{end}": "degC" for side in SIDES for end in ("in", "out")}
        for side in SIDES:
            if flow := signals.get(f"{side}_flow"):
                by_volume, fluid = bool(flow.unit and convertible(flow.unit, "m3/s")), getattr(settings, side)
                if not flow.unit or (by_volume and fluid != "water" and not fluid.density):
                    need = f"parameters.{side}.density, in kg/m3" if flow.unit else 'a unit, such as "kg/s" or "m3/h"'
                    raise UserError(f"{side}_flow needs {need}")
                units[f"{side}_flow"] = "m3/s" if by_volume else "kg/s"
        if len(units) < 5:
            raise UserError("needs a signal hot_flow or cold_flow, or both")
        self.inputs = [
            Input(name, unit, signals.get(name, Signal()).aggregate or "last") for name, unit in units.items()
        ]
        self.require_units(signals)
        self.fields = [*_FIELDS]
        if settings.clean:
            self.fields.append(Field("fouling", "m2*K/kW"))
        if settings.fouling_limit:
            self.fields += Outlook.fields
            self.limits = {"fouling": Bounds(above=settings.fouling_limit)}

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        def each(setting: Callable[[Parameters], Any], dtype: Any = float) -> NDArray[Any]:
            return batch.each(lambda task: setting(task._settings), dtype)

        exchangers = Exchangers(
            cp=each(lambda own: [None if fluid == "water" else fluid.cp for fluid in (own.hot, own.cold)]),
            density=each(lambda own: [None if fluid == "water" else fluid.density for fluid in (own.hot, own.cold)]),
            least_flow=each(lambda own: STILL * own.clean.flows if own.clean else [0, 0]),
            arrangement=each(lambda own: own.arrangement, str),
            ambient=each(lambda own: own.ambient),
            balance_tolerance=each(lambda own: own.balance_tolerance),
        )
        stages: list[Stage] = [Performance(batch.common.inputs, exchangers)]
        if batch.common._settings.clean:
            reference = Reference(
                area=each(lambda own: own.area),
                ua=each(lambda own: own.clean and own.clean.ua),
                flows=each(lambda own: own.clean and own.clean.flows),
                shares=each(lambda own: own.clean and [own.clean.hot_share, own.clean.cold_share]),
            )
            stages.append(Fouling(reference))
            if batch.common._settings.fouling_limit:
                cleaned = [batch.task_of(n)._settings.cleaned.get(asset) for n, asset in enumerate(batch.assets)]
                stages.append(Outlook(reference, each(lambda own: own.fouling_limit), cleaned))
        return stages
