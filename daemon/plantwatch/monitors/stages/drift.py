"""How far a monitor's inputs have lately been from its training data."""

from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.engine.fields import Input
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.values.times import DAY

LEAST_TICKS = 30


def can_drift(inputs: Sequence[Input]) -> bool:
    """Whether the training data of any input is known."""
    return any(each.mean is not None and each.std for each in inputs)


class Drift(Stage):
    """A mean of each input that forgets over a day or 200 ticks, whichever is longer.

    It publishes nothing and objects to nothing; the metrics and the page ask it for `furthest`.
    """

    name = "drift"

    def __init__(self, period: int, inputs: Sequence[Input], mean: Floats, std: Floats) -> None:
        """`mean` and `std` are `[assets, inputs]`, of the training data; NaN where not known."""
        self.meaning = repr((int(period), [(each.name, each.unit) for each in inputs]))
        self._keep = 1 - 1 / max(DAY / period, 200)
        self._mean, self._std = mean, std

    def initial_state(self, assets: int) -> State:
        return {"sum": np.zeros(self._mean.shape), "weight": np.zeros(assets)}

    def run(self, block: Block, state: State) -> Outcome:
        ticks = len(block.times)
        kept = self._keep**ticks
        weights = block.usable * self._keep ** np.arange(ticks - 1, -1, -1)[:, None]  # [ticks, assets]
        rows = np.where(block.usable[..., None], block.windows[:, :, -1], 0)
        total = state["sum"] * kept + np.einsum("ta,tai->ai", weights, rows)
        return Outcome(state={"sum": total, "weight": state["weight"] * kept + weights.sum(axis=0)})

    def furthest(self, state: State, assets: slice = slice(None)) -> tuple[Floats, Indexes]:
        """Per asset, the greatest distance in training standard deviations, NaN at first, and the input with it."""
        weight = state["weight"][assets]
        mean = state["sum"][assets] / np.where(weight >= LEAST_TICKS, weight, np.nan)[:, None]
        distance = np.abs(mean - self._mean[assets]) / self._std[assets]
        return np.fmax.reduce(distance, axis=1), np.nan_to_num(distance).argmax(axis=1)
