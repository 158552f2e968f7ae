"""What an exchanger does now: its duty, UA, effectiveness and exergy efficiency."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.fields import Input
from plantwatch.engine.quality import Reason
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.calculators.base import newest_row
from plantwatch.monitors.calculators.heat_transfer import exergy_change, lmtd, water_cp, water_density

SIDES = "hot", "cold"
NEAR_AMBIENT = 5  # K


class Exchangers(NamedTuple):
    """Each is `[assets]`."""

    cp: Floats  # [assets, sides] in kJ/(kg K), NaN for water
    density: Floats  # [assets, sides] in kg/m3
    least_flow: Floats  # [assets, sides] in kg/s
    arrangement: NDArray[np.str_]
    ambient: Floats  # degC
    balance_tolerance: Floats


class Performance(Stage):
    """Notes each side's mass flow as `flows: [sides, ticks, assets]`."""

    name = "performance"

    def __init__(self, inputs: Sequence[Input], exchangers: Exchangers) -> None:
        self._units = {each.name: each.unit for each in inputs}
        self._exchangers = exchangers

    def run(self, block: Block, state: State) -> Outcome:
        own, names = self._exchangers, list(self._units)
        row = newest_row(block, names)
        hot_in, hot_out, cold_in, cold_out = row["hot_in"], row["hot_out"], row["cold_in"], row["cold_out"]
        change = np.stack([hot_in - hot_out, cold_out - cold_in])  # [sides, ticks, assets], as are the next three
        cp = np.stack([self._cp(side, row) for side in range(2)])
        metered = np.stack([self._mass_flow(side, row) for side in range(2)])
        duties = metered * cp * change
        duty = np.where(np.isnan(duties), duties[::-1], duties).mean(axis=0)
        flows = np.where(np.isnan(metered), duty / (cp * change), metered)
        mean_difference = lmtd(hot_in, hot_out, cold_in, cold_out, own.arrangement)
        balance = duties[1] / duties[0]
        gain = exergy_change(flows[1] * cp[1], cold_in, cold_out, own.ambient)
        loss = exergy_change(flows[0] * cp[0], hot_out, hot_in, own.ambient)
        meaningful = (gain > 0) & (hot_out > own.ambient + NEAR_AMBIENT)
        values = {
            "duty": duty,
            "balance": balance,
            "balance_check": np.isnan(balance).astype(np.intp),
            "lmtd": mean_difference,
            "ua": duty / mean_difference,
            "effectiveness": duty / ((flows * cp).min(axis=0) * (hot_in - cold_in)),
            "exergy_efficiency": np.where(meaningful, gain / loss, np.nan),
        }
        for side, side_duty in zip(SIDES, duties, strict=True):
            values[f"{side}_duty"] = side_duty
            values[f"{side}_ua"] = side_duty / mean_difference

        still = metered <= own.least_flow.T[:, None]
        disagree = np.ptp(duties, axis=0) > own.balance_tolerance * duty
        tests = {
            Reason.NOT_APPLICABLE: still.any(axis=0),
            Reason.BAD_INPUT: np.isnan(cp).any(axis=0),
            Reason.TEMPERATURE_CROSS: np.isnan(mean_difference),
            Reason.HEAT_IMBALANCE: (change <= 0).any(axis=0) | disagree,
        }
        reason = np.select(list(tests.values()), list(tests), Reason.GOOD)
        culprits = [
            names.index(name) if name in row else -1 for name in ("hot_flow", "cold_flow", "hot_in", "cold_out")
        ]
        blame = np.select([*still, *np.isnan(cp)], culprits, -1)
        return Outcome(values, notes={"flows": flows}, reason=reason, blame=blame)

    def _cp(self, side: int, row: Mapping[str, Floats]) -> Floats:
        stated = self._exchangers.cp[:, side]
        middle = (row[f"{SIDES[side]}_in"] + row[f"{SIDES[side]}_out"]) / 2
        return np.where(np.isnan(stated), water_cp(middle), stated)

    def _mass_flow(self, side: int, row: Mapping[str, Floats]) -> Floats:
        """NaN where the side has no meter. A meter is taken to be at the inlet."""
        inlet, name = row[f"{SIDES[side]}_in"], f"{SIDES[side]}_flow"
        if name not in row:
            return np.full_like(inlet, np.nan)
        if self._units[name] == "kg/s":
            return row[name]
        is_water = np.isnan(self._exchangers.cp[:, side])
        return row[name] * np.where(is_water, water_density(inlet), self._exchangers.density[:, side])
