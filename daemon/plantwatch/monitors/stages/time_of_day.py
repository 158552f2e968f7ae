"""Widens a forecast's intervals at the hours that are hard to foresee, such as sunrise, and narrows them at others."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Times
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.values.times import HOUR


def hours_ahead(times: Times, period: int, horizon: int) -> NDArray[Any]:
    """`[ticks, horizon]`: the UTC hour of the day in which each step of a forecast falls."""
    return (times[:, None] + period * np.arange(1, horizon + 1)) // HOUR % 24


class TimeOfDay(Stage):
    """Scales the note `margin`, `[ticks, assets, outputs, horizon]`."""

    name = "time of day"

    def __init__(self, period: int, factors: Floats) -> None:
        """`factors` is `[assets, outputs, 24]`."""
        self._period = period
        self._factors = factors.astype(np.float32)

    def run(self, block: Block, state: State) -> Outcome:
        margin = block.notes["margin"]
        hours = hours_ahead(block.times, self._period, margin.shape[3])
        return Outcome(notes={"margin": margin * self._factors[:, :, hours].transpose(2, 0, 1, 3)})
