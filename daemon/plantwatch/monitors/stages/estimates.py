"""A soft sensor's estimates, and the interval around one."""

from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Flags, Floats
from plantwatch.engine.stage import Block, Outcome, Stage, State

DISAGREEMENT = "disagreement"  # a note, `[ticks, assets, 1]`: how far apart the members of a blend are
WIDEST = 3  # times the usual width


class Estimates(Stage):
    """Publishes the numbers in some notes, side by side, as the named outputs."""

    name = "estimates"

    def __init__(self, notes: Sequence[str], outputs: Sequence[str]) -> None:
        self._notes, self._outputs = notes, outputs

    def run(self, block: Block, state: State) -> Outcome:
        parts = [block.notes[name].reshape(*block.usable.shape, -1) for name in self._notes]
        columns = np.concatenate(parts, axis=2, dtype=float)
        return Outcome({name: columns[..., index] for index, name in enumerate(self._outputs)})


class Disagreement(Stage):
    """Notes a `widening` of the uncorrected interval where the members of a blend are further apart than usual."""

    name = "disagreement"

    def __init__(self, usual: Floats) -> None:
        """`usual` is `[assets]`; NaN for a model that is no blend."""
        self._usual = usual

    def run(self, block: Block, state: State) -> Outcome:
        # Half of the usual squared error is taken to grow with the disagreement, and half to be noise.
        widening = np.hypot(1, block.notes[DISAGREEMENT][..., 0] / self._usual) / 2**0.5
        return Outcome(notes={"widening": np.fmin(np.fmax(widening, 1), WIDEST)})


class Interval(Stage):
    """Adds the ends of an interval to the value `output`, and keeps all three within what the target can be."""

    name = "interval"

    def __init__(self, output: str, spread: Floats, limits: Floats, positive: Flags) -> None:
        """`spread: [assets]` is half the width without a lab's correction. `limits` is `[assets, 2]`.

        Where the target is `positive: [assets]`, the interval passes zero only if the estimate does.
        """
        self._output, self._spread, self._limits = output, spread, limits
        self._floor = np.where(positive, 0.0, -np.inf)

    def run(self, block: Block, state: State) -> Outcome:
        spread = self._spread * block.notes.get("widening", 1)
        if (recent := block.notes.get("spread")) is not None:
            unchecked = block.notes["overdue"] | np.isnan(recent)
            spread = np.where(unchecked, np.fmax(recent, spread), recent)
        estimate = block.values[self._output]
        low = estimate - spread
        np.maximum(low, self._floor, out=low, where=estimate > 0)
        ends = {"": estimate, "_low": low, "_high": estimate + spread}
        return Outcome({self._output + suffix: each.clip(*self._limits.T) for suffix, each in ends.items()})
