"""A forecast's curves, and the time until they reach a limit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.values.times import SECOND

INTERVAL = "_low", "_high"
TIMES = "_time_to_limit", "_time_to_limit_low"  # of the curve, and of the interval's nearer edge
NEAREST = "_nearest_limit"


class Curves(Stage):
    """Publishes the note `forecast` output by output, with the ends of its interval if there is a `margin`.

    The ends stay within the note `bounds`, `[ticks, assets, outputs, 2]`, if there is one.
    """

    name = "curves"

    def __init__(self, outputs: Sequence[str]) -> None:
        self._outputs = outputs

    def run(self, block: Block, state: State) -> Outcome:
        forecast = block.notes["forecast"]  # [ticks, assets, outputs, horizon]
        curves = {"": forecast}
        if (margin := block.notes.get("margin")) is not None:
            low, high = forecast - margin, forecast + margin
            if (bounds := block.notes.get("bounds")) is not None:
                np.maximum(low, bounds[..., :1], out=low)
                np.minimum(high, bounds[..., 1:], out=high)
            curves |= dict(zip(INTERVAL, (low, high), strict=True))
        values: dict[str, NDArray[Any]] = {}
        for index, name in enumerate(self._outputs):
            values |= {name + end: each[:, :, index] for end, each in curves.items()}
        return Outcome(values)


class TimeToLimit(Stage):
    """For one output. Reads its curve, and its interval if it has one."""

    def __init__(self, output: str, column: int | None, period: int, above: Floats, below: Floats) -> None:
        """`column` is the input that measures it, if any. The limits are `[assets]`, NaN for none."""
        self.name = f"time to limit {output}"
        self._output, self._column = output, column
        self._seconds = period / SECOND
        self._above, self._below = above, below

    def run(self, block: Block, state: State) -> Outcome:
        name = self._output
        now = np.full(block.usable.shape, np.nan) if self._column is None else block.windows[:, :, -1, self._column]
        bands = [("", ""), INTERVAL] if "margin" in block.notes else [("", "")]
        values = {}
        nearest = np.full(now.shape, np.nan)
        for end, (low, high) in zip(TIMES, bands, strict=False):
            rising = steps_to_limit(now, block.values[name + high], self._above, 1)
            falling = steps_to_limit(now, block.values[name + low], self._below, -1)
            steps = np.fmin(rising, falling)
            values[name + end] = steps * self._seconds
            first_reached = np.isnan(nearest) & (steps >= 0)  # the curve's limit goes before the interval's
            np.copyto(nearest, np.where(steps == rising, self._above, self._below), where=first_reached)
        return Outcome(values | {name + NEAREST: nearest})


def steps_to_limit(now: NDArray[Any], curve: NDArray[Any], limit: Floats, sign: int) -> Floats:
    """Steps from `now: [..., assets]` until `curve: [..., assets, horizon]` first reaches `limit: [assets]`.

    `sign` is 1 for an upper limit and -1 for a lower. Straight lines join the steps. 0 when it is reached already,
    NaN when it is not within the horizon. `now` may be NaN, for an output that is not measured.
    """
    if np.isnan(limit).all():
        return np.full(now.shape, np.nan)
    path = np.concatenate([now[..., None], curve], -1)  # [..., 1 + horizon]
    past = sign * (path - limit[:, None].astype(path.dtype))
    first = (past >= 0).argmax(-1)[..., None]
    after = np.take_along_axis(past, first, -1)[..., 0]
    before = np.take_along_axis(past, np.maximum(first - 1, 0), -1)[..., 0]
    overshoot = np.divide(after, after - before, out=np.zeros(now.shape), where=after > before)
    return np.where(after >= 0, first[..., 0] - overshoot, np.nan)
