"""What fouling is measured against: the clean exchanger, in the form of a reading."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from plantwatch.engine.arrays import Flags, Floats
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.calculators.exchanger.parameters import Parameters
from plantwatch.monitors.calculators.exchanger.streams import SIDES
from plantwatch.values.times import DAY, NEVER

# A reading is the resistance 1 / UA, and six conditions that move it when the deposit does not. A film's resistance
# goes with flow to a power between -0.8 (turbulent) and -0.33 (laminar), which a sum of two powers follows closely.
# It goes with the viscosity too, and so with the stream's mean temperature.
READING = 7
RESISTANCE = 0
STEEP = slice(1, 3)
GENTLE = slice(3, 5)
TEMPERATURES = slice(5, 7)
CONDITIONS = slice(1, READING)


def reading(ua: Floats, flows: Floats, temperatures: Floats) -> Floats:
    """`[..., READING]`. `flows` and `temperatures` have the sides as their first axis."""
    gentle = np.where(np.isinf(flows), 1, flows) ** -0.4  # a side that changes phase has no flow to follow
    return np.stack([1 / ua, *gentle**2, *gentle, *temperatures], axis=-1)


def start_of(day: date) -> int:
    """In UTC. A day past what a time can hold is taken as the last that it can."""
    return min(max((day - date(1970, 1, 1)).days * DAY, -NEVER), NEVER - DAY)


class Reference(Stage):
    """Notes each tick's `reading`, and the `clean` one: both `[ticks, assets, READING]`, the latter NaN until known.

    The clean reading is the mean of a stated period. With a stated UA, only the temperatures are left to take from
    the data, and the first day gives them.
    """

    name = "clean reference"

    def __init__(self, exchangers: Sequence[Parameters], period: int) -> None:
        periods, stated = zip(*map(_clean, exchangers), strict=True)
        self.meaning = [str(each) for each in periods]
        self._from, self._until = np.array(periods).T
        self.stated = np.array(stated)
        self._most_ticks = np.where(np.isnan(self.stated[:, RESISTANCE]), np.inf, max(DAY / period, 1))

    def initial_state(self, assets: int) -> State:
        return {"ticks": np.zeros(assets), "sums": np.zeros((assets, READING))}

    def run(self, block: Block, state: State) -> Outcome:
        readings = reading(block.values["reconciled_ua"], block.notes["flows"], block.notes["temperatures"])
        times = block.times[:, None]
        counted = block.usable & (times >= self._from) & (times < self._until)
        counted &= state["ticks"] + counted.cumsum(axis=0) <= self._most_ticks
        ticks, sums = state["ticks"][None], state["sums"][None]
        if counted.any():
            ticks = ticks + counted.cumsum(axis=0)
            sums = sums + np.where(counted[..., None], readings, 0).cumsum(axis=0)
        clean = np.where(np.isnan(self.stated), sums / ticks[..., None], self.stated)
        notes = {"reading": readings, "clean": np.broadcast_to(clean, readings.shape)}
        return Outcome(notes=notes, state={"ticks": ticks[-1], "sums": sums[-1]})

    def knows_more(self, state: State, than: State) -> Flags:
        """The clean period may lie before the daemon's time."""
        more: Flags = state["ticks"] > than["ticks"]
        return more


def _clean(exchanger: Parameters) -> tuple[tuple[int, int], Floats]:
    """The times to take a mean over, and as much of the clean reading as is stated."""
    clean = exchanger.clean
    assert clean
    if clean.first_day and clean.last_day:
        return (start_of(clean.first_day), start_of(clean.last_day) + DAY), np.full(READING, np.nan)
    flows = np.array([exchanger.clean_flow(side) or np.inf for side in SIDES])
    return (-NEVER, NEVER), reading(np.array(clean.ua), flows, np.full(2, np.nan))
