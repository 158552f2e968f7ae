"""Scaling and corrosion indices of cooling water, and its cycles of concentration."""

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch.engine.stage import Block, Outcome, Stage, State


def saturation_ph(temperature: Floats, tds: Floats, calcium: Floats, alkalinity: Floats) -> Floats:
    """Temperature in degC, dissolved solids in mg/L, calcium and alkalinity in mg/L as CaCO3."""
    solids = (np.log10(tds) - 1) / 10
    warmth = 34.55 - 13.12 * np.log10(temperature + 273.15)
    return np.asarray(9.3 + solids + warmth - (np.log10(calcium) - 0.4) - np.log10(alkalinity))


class Indices(Stage):
    name = "water indices"

    def __init__(self, tds_per_conductivity: Floats, makeup_conductivity: Floats | None) -> None:
        """Both are `[assets]`. Without the second or a signal for it, there are no cycles."""
        self._tds_per_conductivity = tds_per_conductivity
        self._makeup_conductivity = makeup_conductivity

    def run(self, block: Block, state: State) -> Outcome:
        water = block.notes
        tds = water["tds"] if "tds" in water else water["conductivity"] * self._tds_per_conductivity
        ph, alkalinity = water["ph"], water["alkalinity"]
        saturated = saturation_ph(water["temperature"], tds, water["calcium"], alkalinity)
        values = {
            "saturation_ph": saturated,
            "langelier": ph - saturated,
            "ryznar": 2 * saturated - ph,
            "puckorius": 2 * saturated - (1.465 * np.log10(alkalinity) + 4.54),
        }
        if "chloride" in water and "sulfate" in water:
            values["larson_skold"] = (water["chloride"] / 35.453 + water["sulfate"] / 48.03) / (alkalinity / 50.04)
        if (makeup := water.get("makeup_conductivity", self._makeup_conductivity)) is not None:
            values["cycles"] = np.where(makeup > 0, water["conductivity"] / makeup, np.nan)
        return Outcome(values)
