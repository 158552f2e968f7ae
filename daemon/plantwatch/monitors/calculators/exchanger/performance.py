"""What an exchanger does now: its duty, UA, effectiveness and exergy efficiency."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.fields import Field, Input
from plantwatch.engine.quality import Reason
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.calculators.base import newest_row
from plantwatch.monitors.calculators.exchanger.heat_transfer import exergy_share, lmtd, water_cp, water_density
from plantwatch.monitors.calculators.exchanger.streams import SIDES, TEMPERATURE_ERROR, Streams

NEAR_AMBIENT = 5  # K
STILL = 0.02  # of a side's clean flow; below it, the exchanger is out of service
MOST_IMPLIED = 3  # times a side's clean flow; no pump gives more, so that side must be condensing or boiling


class Exchangers(NamedTuple):
    """Each is `[assets]`, or `[assets, sides]` where said."""

    cp: Floats  # [assets, sides] in kJ/(kg K), NaN for water
    density: Floats  # [assets, sides] in kg/m3
    clean_flow: Floats  # [assets, sides] in kg/s, NaN where none is stated
    arrangement: NDArray[np.str_]
    ambient: Floats  # degC
    balance_tolerance: Floats


class Performance(Stage):
    """Notes the reconciled `flows` and mean `temperatures`, `[sides, ticks, assets]`, and UA's relative `ua_error`."""

    name = "performance"
    fields = (
        Field("duty", "kW"),
        *(Field(f"{side}_duty", "kW", optional=True) for side in SIDES),
        Field("balance", optional=True),
        Field("balance_check", labels=("passed", "unchecked")),
        Field("lmtd", "K"),
        Field("ua", "kW/K"),
        *(Field(f"{side}_ua", "kW/K", optional=True) for side in SIDES),
        Field("effectiveness"),
        Field("exergy_efficiency", optional=True),
        Field("cooling_ratio"),
        Field("reconciled_duty", "kW"),
        Field("reconciled_ua", "kW/K"),
    )

    def __init__(self, inputs: Sequence[Input], exchangers: Exchangers) -> None:
        self._units = {each.name: each.unit for each in inputs}
        self._exchangers = exchangers
        self._changes_phase = np.array([f"{side}_saturation" in self._units for side in SIDES])[:, None, None]

    def run(self, block: Block, state: State) -> Outcome:
        row = newest_row(block, list(self._units))
        measured = Streams._make(np.stack([self._stream(side, row) for side in range(2)], axis=1))
        values = self._indices(measured)

        best = measured.reconciled()
        best_difference = self._mean_difference(best)
        values["reconciled_duty"] = duty = best.duty
        values["reconciled_ua"] = duty / best_difference
        notes = {
            "flows": best.implied_flow,
            "temperatures": (best.inlet + best.outlet) / 2,
            "ua_error": np.hypot(best.duty_error / duty, TEMPERATURE_ERROR / best_difference),
        }
        reason, blame = self._objection(measured, values, row)
        return Outcome(values, notes, reason, blame)

    def _stream(self, side: int, row: Mapping[str, Floats]) -> list[Floats]:
        """One side's part of `Streams`."""
        name = SIDES[side]
        if (saturation := row.get(f"{name}_saturation")) is not None:
            return [saturation, saturation, np.full_like(saturation, np.nan), np.ones_like(saturation)]
        inlet, outlet = row[f"{name}_in"], row[f"{name}_out"]
        flow = self._mass_flow(side, row)
        if (bypass := row.get(f"{name}_bypass")) is not None:  # the meter is before it, and the outlet after it
            through = 1 - bypass / 100
            outlet = inlet + (outlet - inlet) / through
            flow = flow * through
        stated = self._exchangers.cp[:, side]
        return [inlet, outlet, flow, np.where(np.isnan(stated), water_cp((inlet + outlet) / 2), stated)]

    def _mass_flow(self, side: int, row: Mapping[str, Floats]) -> Floats:
        """NaN where the side has no meter. A meter is taken to be at the inlet."""
        inlet = row[f"{SIDES[side]}_in"]
        name = f"{SIDES[side]}_flow"
        if name not in row:
            return np.full_like(inlet, np.nan)
        if self._units[name] == "kg/s":
            return row[name]
        is_water = np.isnan(self._exchangers.cp[:, side])
        return row[name] * np.where(is_water, water_density(inlet), self._exchangers.density[:, side])

    def _mean_difference(self, streams: Streams) -> Floats:
        (hot_in, cold_in), (hot_out, cold_out) = streams.inlet, streams.outlet
        return lmtd(hot_in, hot_out, cold_in, cold_out, self._exchangers.arrangement)

    def _indices(self, streams: Streams) -> dict[str, Floats]:
        duties, duty, ambient = streams.duties, streams.duty, self._exchangers.ambient
        mean_difference = self._mean_difference(streams)
        widest = streams.inlet[0] - streams.inlet[1]
        balance = duties[1] / duties[0]
        loss, gain = np.where(np.isnan(duties), duty, duties) * exergy_share(streams.inlet, streams.outlet, ambient)
        meaningful = (gain > 0) & (streams.outlet[0] > ambient + NEAR_AMBIENT)
        values = {
            "duty": duty,
            "balance": balance,
            "balance_check": np.isnan(balance).astype(np.intp),
            "lmtd": mean_difference,
            "ua": duty / mean_difference,
            "effectiveness": duty / ((streams.implied_flow * streams.cp).min(axis=0) * widest),
            "exergy_efficiency": np.where(meaningful, gain / loss, np.nan),
            "cooling_ratio": streams.change[0] / widest,
        }
        for side, side_duty in zip(SIDES, duties, strict=True):
            values[f"{side}_duty"] = side_duty
            values[f"{side}_ua"] = side_duty / mean_difference
        return values

    def _objection(
        self, streams: Streams, values: Mapping[str, Floats], row: Mapping[str, Floats]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The reason, and the input to blame."""
        clean_flow = self._exchangers.clean_flow.T[:, None]
        still = streams.flow <= STILL * np.nan_to_num(clean_flow)
        too_hot = np.isnan(streams.cp)
        idle = (streams.change <= 0) & ~self._changes_phase
        incredible = np.isnan(streams.flow) & (streams.implied_flow > MOST_IMPLIED * clean_flow)
        disagree = np.ptp(streams.duties, axis=0) > self._exchangers.balance_tolerance * values["duty"]

        tests = []  # the first that holds is reported
        for side, name in enumerate(SIDES):
            if (bypass := row.get(f"{name}_bypass")) is not None:
                tests.append(((bypass < 0) | (bypass > 100), Reason.BAD_INPUT, f"{name}_bypass"))
                tests.append((bypass > 100 * (1 - STILL), Reason.NOT_APPLICABLE, f"{name}_bypass"))
            tests.append((still[side], Reason.NOT_APPLICABLE, f"{name}_flow"))
        tests += [
            (too_hot[0], Reason.BAD_INPUT, "hot_in"),
            (too_hot[1], Reason.BAD_INPUT, "cold_out"),
            (np.isnan(values["lmtd"] + values["reconciled_ua"]), Reason.TEMPERATURE_CROSS, ""),
            (disagree | (idle | incredible).any(axis=0), Reason.HEAT_IMBALANCE, ""),
        ]
        holds, reasons, culprits = zip(*tests, strict=True)
        columns = [list(row).index(name) if name in row else -1 for name in culprits]
        return np.select(holds, reasons, Reason.GOOD), np.select(holds, columns, -1)
