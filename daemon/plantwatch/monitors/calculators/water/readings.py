"""The water's readings in the units of the formulas, and whether they can be true."""

from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch.engine.fields import Input
from plantwatch.engine.quality import Reason
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.calculators.water.substances import SUBSTANCES

_HIGHEST = {"ph": 14, "temperature": 150}


class Readings(Stage):
    """Notes each input under its name, `[ticks, assets]`. An optional one is NaN where it is missing or impossible."""

    name = "water readings"

    def __init__(self, inputs: Sequence[Input], scale: Floats) -> None:
        """`scale: [assets, inputs]` leads to the units of the formulas."""
        self._inputs, self._scale = inputs, scale
        self._required = np.array([not each.optional for each in inputs])
        self._amounts = np.array([each.name in SUBSTANCES for each in inputs])
        self._highest = np.array([_HIGHEST.get(each.name, np.inf) for each in inputs])

    def run(self, block: Block, state: State) -> Outcome:
        rows = block.windows[:, :, -1] * self._scale
        impossible = self._required & ((rows <= 0) | (rows > self._highest))
        rows[self._amounts & (rows < 0)] = np.nan
        notes = {each.name: rows[..., column] for column, each in enumerate(self._inputs)}
        return Outcome(notes=notes, reason=impossible.any(axis=2) * Reason.BAD_INPUT, blame=impossible.argmax(axis=2))
