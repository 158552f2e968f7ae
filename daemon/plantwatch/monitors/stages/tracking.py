"""Keeps a forecast's intervals at their coverage while the plant drifts from its training data.

A few steps of each interval are remembered until their time comes. A miss widens that output's later intervals and a
hit narrows them, in the ratio that balances at the coverage asked for (quantile tracking; Angelopoulos et al., 2023).
"""

from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.engine.stage import Block, Outcome, Stage, State

NARROWEST, WIDEST = np.log(0.5), np.log(10)  # of the trained width
NONE = np.iinfo(np.int64).min


class Tracker(Stage):
    """Reads the notes `forecast` and `margin`, both `[ticks, assets, outputs, horizon]`, and scales the second."""

    name = "intervals"

    def __init__(
        self, period: int, horizon: int, columns: Sequence[int], coverage: Floats, meaning: Sequence[str]
    ) -> None:
        """`columns` are the inputs that measure the outputs. `coverage` is `[assets]`."""
        self.meaning = meaning
        self._period = period
        self._columns = list(columns)
        self._leads = np.unique(np.ceil([1, horizon / 4, horizon / 2]).astype(int))  # the steps that are checked
        self._misses = (1 - coverage).astype(np.float32)[:, None, None]
        self._rate = 0.15 / horizon ** (1 / 3)  # late news calls for gentler steps

    def initial_state(self, assets: int) -> State:
        slots = (assets, int(self._leads[-1]))
        outputs = len(self._columns)
        return {
            "widening": np.zeros((assets, outputs)),  # a logarithm
            "issued_at": np.full(slots, NONE),  # tick numbers
            "issued": np.zeros((*slots, len(self._leads), 2, outputs), np.float32),  # forecast and margin
        }

    def excess(self, state: State) -> tuple[Floats, Indexes]:
        """Per asset, the most that an output's interval has had to widen, and the input that measures that output."""
        return np.exp(state["widening"].max(axis=1)), np.take(self._columns, state["widening"].argmax(axis=1))

    def run(self, block: Block, state: State) -> Outcome:
        state = {name: array.copy() for name, array in state.items()}
        widening, issued_at, issued = state["widening"], state["issued_at"], state["issued"]
        forecast, margin = block.notes["forecast"], block.notes["margin"]
        now = block.windows[:, :, -1, self._columns]  # [ticks, assets, outputs]
        leads = self._leads
        slots = issued.shape[1]
        # [ticks, assets, leads, 2, outputs]
        checked = np.stack([forecast[..., leads - 1], margin[..., leads - 1]], 2).transpose(0, 1, 4, 2, 3)
        usable = np.asarray(np.isfinite(checked).all((2, 3, 4)))
        factors = np.ones(now.shape, np.float32)
        for index in np.flatnonzero(usable.any(1)):
            tick = block.times[index] // self._period
            due = (tick - leads) % slots
            past = issued[:, due, np.arange(len(leads))]
            known = (issued_at[:, due] == tick - leads) & usable[index, :, None]
            ratio = np.abs(now[index, :, None] - past[:, :, 0]) / (past[:, :, 1] + 1e-20)
            # A ramp around the interval's edge: at a step, round-off could make a replay part from the live run.
            missed = (5 * ratio - 4.5).clip(0, 1) - self._misses
            widening += self._rate / len(leads) * missed.sum(1, where=known[:, :, None])
            factors[index] = np.exp(widening.clip(NARROWEST, WIDEST, out=widening))
            checked[index, :, :, 1] *= factors[index, :, None]
            issued[:, tick % slots] = checked[index]
            issued_at[:, tick % slots] = np.where(usable[index], tick, NONE)
        return Outcome(notes={"margin": margin * factors[..., None]}, state=state)
