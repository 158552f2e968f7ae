"""A soft sensor's estimates, and the interval around one."""

from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch.engine.stage import Block, Outcome, Stage, State


class Estimates(Stage):
    """Publishes the numbers in some notes, side by side, as the named outputs."""

    name = "estimates"

    def __init__(self, notes: Sequence[str], outputs: Sequence[str]) -> None:
        self._notes, self._outputs = notes, outputs

    def run(self, block: Block, state: State) -> Outcome:
        parts = [block.notes[name].reshape(*block.usable.shape, -1) for name in self._notes]
        columns = np.concatenate(parts, axis=2, dtype=float)
        return Outcome({name: columns[..., index] for index, name in enumerate(self._outputs)})


class Interval(Stage):
    """Adds the ends of an interval to the value `output`, and keeps all three within what the target can be."""

    name = "interval"

    def __init__(self, output: str, spread: Floats, limits: Floats) -> None:
        """`spread: [assets]` is half the width without a lab's correction. `limits` is `[assets, 2]`."""
        self._output, self._spread, self._limits = output, spread, limits

    def run(self, block: Block, state: State) -> Outcome:
        spread = self._spread
        if (recent := block.notes.get("spread")) is not None:
            unchecked = block.notes["overdue"] | np.isnan(recent)
            spread = np.where(unchecked, np.fmax(recent, spread), recent)
        estimate = block.values[self._output]
        ends = {"": estimate, "_low": estimate - spread, "_high": estimate + spread}
        return Outcome({self._output + suffix: each.clip(*self._limits.T) for suffix, each in ends.items()})
