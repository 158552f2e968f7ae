"""What a config says of an exchanger."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta

from plantwatch.monitors.calculators.base import with_units
from plantwatch.monitors.calculators.exchanger.heat_transfer import Arrangement
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings, convert

Positive = Annotated[float, Meta(gt=0, lt=1e12)]
Share = Annotated[float, Meta(ge=0, le=1)]

_UNITS = {
    "hot.cp": "kJ/(kg*K)",
    "cold.cp": "kJ/(kg*K)",
    "hot.density": "kg/m3",
    "cold.density": "kg/m3",
    "ambient": "degC",
    "area": "m2",
    "clean.ua": "kW/K",
    "clean.hot_flow": "kg/s",
    "clean.cold_flow": "kg/s",
    "fouling_limit": "m2*K/kW",
}


class Fluid(Settings, frozen=True, kw_only=True):
    cp: Positive
    density: Positive | None = None


class Clean(Settings, frozen=True, kw_only=True):
    """The clean exchanger: its `ua` at two flows, or the days on which it was clean."""

    ua: Positive | None = None
    hot_flow: Positive | None = None
    cold_flow: Positive | None = None
    first_day: date | None = None
    last_day: date | None = None
    hot_share: Share | None = None  # each film's part of the clean resistance, where it is known
    cold_share: Share | None = None

    def __post_init__(self) -> None:
        if bool(self.ua) == bool(self.first_day or self.last_day):
            raise UserError('give either "ua" and the flows, or the "first_day" and "last_day" on which it was clean')
        if not self.ua and not (self.first_day and self.last_day and self.first_day <= self.last_day):
            raise UserError('needs a "first_day", and a "last_day" that is not before it')
        if not self.ua and (self.hot_flow or self.cold_flow):
            raise UserError("the flows of a clean period are measured; leave out hot_flow and cold_flow")
        if (self.hot_share or 0) + (self.cold_share or 0) > 1:
            raise UserError("hot_share and cold_share add up to more than 1")


class Parameters(Settings, frozen=True, kw_only=True):
    hot: Literal["water", "condensing"] | Fluid
    cold: Literal["water", "boiling"] | Fluid
    arrangement: Arrangement = "counterflow"
    ambient: Annotated[float, Meta(gt=-100, lt=100)] = 15
    balance_tolerance: Positive = 0.1
    area: Positive | None = None
    clean: Clean | None = None
    fouling_limit: Positive | None = None
    cleaned: dict[str, date] = {}  # by asset

    def __post_init__(self) -> None:
        if self.changes_phase("hot") and self.changes_phase("cold"):
            raise UserError("only one side may condense or boil, since the duty is measured on the other")
        if self.clean and not self.area:
            raise UserError('"clean" needs the "area", in m2')
        if self.fouling_limit and not self.clean:
            raise UserError('"fouling_limit" needs the "clean" reference')
        for side in "hot", "cold":
            if self.clean and self.clean.ua and not self.changes_phase(side) and not self.clean_flow(side):
                raise UserError(f'clean: "{side}_flow" is missing')

    def changes_phase(self, side: str) -> bool:
        return getattr(self, side) in ("condensing", "boiling")

    def fluid(self, side: str) -> Fluid | None:
        """None for water, and for a side that changes phase."""
        stated = getattr(self, side)
        return stated if isinstance(stated, Fluid) else None

    def clean_flow(self, side: str) -> float | None:
        return None if self.changes_phase(side) else getattr(self.clean, f"{side}_flow", None)


def read_parameters(table: Mapping[str, Any]) -> Parameters:
    return convert(with_units(table, _UNITS), Parameters, key="parameters")
