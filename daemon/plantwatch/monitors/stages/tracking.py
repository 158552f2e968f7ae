"""Keeps a forecast's intervals at their coverage while the plant drifts from its training data.

A few steps of each interval are remembered until their time comes. A miss widens that output's later intervals and a
hit narrows them, in the ratio that balances at the coverage asked for (quantile tracking; Angelopoulos et al., 2023).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes, Times
from plantwatch.engine.stage import Block, Outcome, Stage, State

NARROWEST, WIDEST = np.log(0.5), np.log(10)  # of the trained width
NONE = np.iinfo(np.int64).min

Singles = NDArray[np.float32]


class Due(NamedTuple):
    """What was issued for each tick of a block. All start with `[ticks, leads]`."""

    forecast: Singles  # [assets, outputs]
    margin: Singles  # the same; not widened yet, if it was issued in this block
    known: Flags  # [assets]
    issuer: Indexes  # the tick of the block, or -1 for an earlier one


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
        self._misses = (1 - coverage).astype(np.float32)[:, None]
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
        forecast, margin = block.notes["forecast"], block.notes["margin"]
        ticks = block.times // self._period
        steps = self._leads - 1
        # [ticks, assets, leads, 2, outputs]
        checked = np.stack([forecast[..., steps], margin[..., steps]], 2).transpose(0, 1, 4, 2, 3)
        usable = np.asarray(np.isfinite(checked).all((2, 3, 4)))

        now = block.windows[:, :, -1, self._columns]  # [ticks, assets, outputs]
        factors, widening = self._follow(now, self._due(ticks, checked, usable, state), state["widening"])

        issued_at, issued = state["issued_at"].copy(), state["issued"].copy()
        newest = ticks > ticks[-1] - issued.shape[1]
        slots = ticks[newest] % issued.shape[1]
        checked[newest, :, :, 1] *= factors[newest, :, None]
        issued[:, slots] = checked[newest].swapaxes(0, 1)
        issued_at[:, slots] = np.where(usable[newest].T, ticks[newest], NONE)
        state = {"widening": widening, "issued_at": issued_at, "issued": issued}
        return Outcome(notes={"margin": margin * factors[..., None]}, state=state)

    def _due(self, ticks: Times, checked: Singles, usable: Flags, state: State) -> Due:
        issued_at = ticks[:, None] - self._leads
        leads = np.arange(len(self._leads))
        place = ticks.searchsorted(issued_at)
        found = checked[place, :, leads]  # [ticks, leads, assets, 2, outputs]
        known = usable[place]
        earlier = ticks[place] != issued_at
        slots = issued_at[earlier] % state["issued"].shape[1]
        found[earlier] = state["issued"][:, slots, earlier.nonzero()[1]].swapaxes(0, 1)
        known[earlier] = (state["issued_at"][:, slots] == issued_at[earlier]).T
        return Due(found[..., 0, :], found[..., 1, :], known & usable[:, None], np.where(earlier, -1, place))

    def _follow(self, now: Singles, due: Due, widening: Floats) -> tuple[Singles, Floats]:
        """The factor of each tick, `[ticks, assets, outputs]`, and the last widening.

        Each tick needs the one before, so all that can be is worked out ahead of the loop.
        """
        # A step rises from a hit's to a miss's on a ramp around the interval's edge, from 0.9 to 1.1 margins.
        # At a sharp edge, round-off could make a replay part from the live run.
        rate = self._rate / len(self._leads)
        hit = due.known[..., None] * (rate * -self._misses)
        miss = due.known[..., None] * (rate * (1 - self._misses))
        ramp_start = rate * (4.5 + self._misses)
        errors = 5 * rate * np.abs(now[:, None] - due.forecast)
        margins = due.margin + 1e-20

        factors = np.ones((len(now) + 1, *widening.shape), np.float32)  # the last stays 1, for earlier blocks
        for tick, issuer in enumerate(due.issuer):
            steps = errors[tick] / (margins[tick] * factors.take(issuer, axis=0)) - ramp_start
            steps = np.fmin(np.fmax(steps, hit[tick]), miss[tick])
            widening = np.minimum(np.maximum(widening + np.add.reduce(steps), NARROWEST), WIDEST)
            factors[tick] = np.exp(widening)
        return factors[:-1], widening
