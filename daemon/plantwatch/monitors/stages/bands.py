"""Each signal's normal band in each regime: the range seen while the machine was healthy, less any wild readings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.stage import State

WIDEST = 6  # standard deviations either side of the mean


def empty(assets: int, regimes: int, inputs: int) -> State:
    """What is kept of a healthy period."""
    shape = assets, regimes, inputs
    return {
        "count": np.zeros((assets, regimes, 1)),
        "sum": np.zeros(shape),
        "squares": np.zeros(shape),
        "least": np.full(shape, np.inf),
        "most": np.full(shape, -np.inf),
    }


def learn(state: State, asset: NDArray[np.intp], regime: NDArray[np.intp], levels: NDArray[Any]) -> None:
    """Take in `levels: [n, inputs]`, each of one asset in one regime."""
    where, values = (asset, regime), levels.astype(float)
    np.add.at(state["count"], where, 1)
    np.add.at(state["sum"], where, values)
    np.add.at(state["squares"], where, values**2)
    np.minimum.at(state["least"], where, values)
    np.maximum.at(state["most"], where, values)


def limits(state: State, which: Any, fewest: int) -> Floats:
    """`[..., inputs, 2]`: low and high at the index `which`, or NaN where fewer than `fewest` ticks were seen."""
    count = np.where(state["count"][which] >= fewest, state["count"][which], np.nan)
    mean = state["sum"][which] / count
    reach = WIDEST * np.sqrt(np.abs(state["squares"][which] / count - mean**2))
    return np.stack(
        [np.maximum(state["least"][which], mean - reach), np.minimum(state["most"][which], mean + reach)], -1
    )
