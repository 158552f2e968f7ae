"""Scaling and corrosion indices of cooling water."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from plantwatch.engine.arrays import Floats
from plantwatch.engine.fields import Field, Input
from plantwatch.engine.quality import Reason
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.engine.task import Batch
from plantwatch.monitors.calculators.base import Calculator
from plantwatch.values.errors import UserError
from plantwatch.values.settings import Settings, convert

# To mg/L as CaCO3, or for the last three to mg/L. These depend on the substance, so no unit library can know them.
_AS_CACO3 = {"mg/L as CaCO3": 1, "meq/L": 50.04, "dH": 17.848, "fH": 10, "gpg": 17.118}
_FACTORS: dict[str, dict[str, float]] = {
    "calcium": _AS_CACO3 | {"mg/L as Ca": 2.497, "mmol/L": 100.09},
    "alkalinity": _AS_CACO3 | {"mg/L as HCO3": 0.8202, "mmol/L": 50.04},  # mmol of acid taken up
    "chloride": {"mg/L": 1, "mmol/L": 35.453, "meq/L": 35.453},
    "sulfate": {"mg/L": 1, "mmol/L": 96.06, "meq/L": 48.03},
    "tds": {"mg/L": 1, "g/L": 1000},
}
_UNITS = {"ph": None, "temperature": "degC", "conductivity": "uS/cm"}


class Parameters(Settings, frozen=True, kw_only=True):
    tds_per_conductivity: Annotated[float, Meta(ge=0.4, le=1)] = 0.67  # mg/L for each uS/cm


def saturation_ph(temperature: Floats, tds: Floats, calcium: Floats, alkalinity: Floats) -> Floats:
    """Temperature in degC, dissolved solids in mg/L, calcium and alkalinity in mg/L as CaCO3."""
    solids, warmth = (np.log10(tds) - 1) / 10, 34.55 - 13.12 * np.log10(temperature + 273.15)
    return np.asarray(9.3 + solids + warmth - (np.log10(calcium) - 0.4) - np.log10(alkalinity))


class CoolingWater(Calculator):
    leading = "langelier", "ryznar"

    def __init__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> None:
        super().__init__(monitor, signals)
        self._settings = convert(monitor.parameters, Parameters, key="parameters")
        names = ["ph", "temperature", "calcium", "alkalinity", "tds" if "tds" in signals else "conductivity"]
        self.fields = [Field(name) for name in ("saturation_ph", "langelier", "ryznar", "puckorius")]
        if "chloride" in signals and "sulfate" in signals:
            names += ["chloride", "sulfate"]
            self.fields.append(Field("larson_skold"))
        self.inputs = [Input(name, _UNITS.get(name), signals.get(name, Signal()).aggregate or "last") for name in names]
        self.require_units(signals)
        self._scale = np.array([_factor(name, signals[name].unit) if name in signals else 1 for name in names])

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        inputs = [each.name for each in batch.common.inputs]
        solids = batch.each(lambda task: task._settings.tds_per_conductivity)
        return [Indices(inputs, batch.each(lambda task: task._scale), solids)]


class Indices(Stage):
    name = "water indices"

    def __init__(self, inputs: Sequence[str], scale: Floats, tds_per_conductivity: Floats) -> None:
        """`scale: [assets, inputs]` leads to the units of the formulas. `tds_per_conductivity` is `[assets]`."""
        self._inputs, self._scale, self._tds_per_conductivity = inputs, scale, tds_per_conductivity

    def run(self, block: Block, state: State) -> Outcome:
        rows = block.windows[:, :, -1] * self._scale
        row = dict(zip(self._inputs, np.moveaxis(rows, 2, 0), strict=True))
        tds = row["tds"] if "tds" in row else row["conductivity"] * self._tds_per_conductivity
        ph, alkalinity = row["ph"], row["alkalinity"]
        saturated = saturation_ph(row["temperature"], tds, row["calcium"], alkalinity)
        values = {
            "saturation_ph": saturated,
            "langelier": ph - saturated,
            "ryznar": 2 * saturated - ph,
            "puckorius": 2 * saturated - (1.465 * np.log10(alkalinity) + 4.54),
        }
        if "sulfate" in row:
            values["larson_skold"] = (row["chloride"] / 35.453 + row["sulfate"] / 48.03) / (alkalinity / 50.04)
        impossible = rows < 0
        impossible[..., :5] |= (rows[..., :5] == 0) | (rows[..., :5] > [14, 150, np.inf, np.inf, np.inf])
        return Outcome(values, reason=impossible.any(axis=2) * Reason.BAD_INPUT, blame=impossible.argmax(axis=2))


def _factor(name: str, unit: str | None) -> float:
    def plain(text: str) -> str:
        return re.sub(r"\s|\bas\b|°|deg", "", text.casefold().replace("ppm", "mg/l").replace("₃", "3"))

    if name not in _FACTORS:
        return 1
    for known, factor in _FACTORS[name].items():
        if plain(known) == plain(unit or "mg/L"):
            return factor
    # Calcium in "mg/L" is as Ca in one lab and as CaCO3 in the next: 0.4 on the Langelier index.
    raise UserError(f"{name} needs one of these units, whichever the lab reports: {', '.join(_FACTORS[name])}")
