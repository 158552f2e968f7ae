"""Figures with a 95% range. Neighbouring ticks are alike, so the range comes from blocks of them, by the jackknife."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats

FEWEST_BLOCKS, MOST_BLOCKS = 5, 20
SHORTEST_BLOCK = 3  # samples


class Estimate(msgspec.Struct, frozen=True):
    value: float
    low: float
    high: float


def estimate(statistic: Callable[..., Any], *columns: NDArray[Any]) -> Estimate:
    """Of a function of the means of `[n]` columns in time order. With one sample, the range is without end."""
    count = len(columns[0])
    blocks = min(max(count // SHORTEST_BLOCK, FEWEST_BLOCKS), MOST_BLOCKS, count)
    starts = np.arange(blocks) * count // blocks
    sums = np.array([np.add.reduceat(each, starts, dtype=np.float64) for each in columns])  # [columns, blocks]
    total = sums.sum(axis=1)
    value = float(statistic(*(total / count)))
    if blocks < 2:
        return Estimate(value, -np.inf, np.inf)
    others = (total[:, None] - sums) / (count - np.diff(starts, append=count))
    error = float(np.sqrt((blocks - 1) * np.var(statistic(*others))))
    half = _student(blocks - 1) * error
    return Estimate(value, value - half, value + half)


def share(flags: Flags) -> Estimate:
    """Never surer than the count allows: none in n may still be three in n."""
    found = estimate(lambda mean: mean, flags)
    least = 3 / len(flags)
    low = min(found.low, found.value - least)
    high = max(found.high, found.value + least)
    return Estimate(found.value, max(low, 0), min(high, 1))


def gain(old: Flags, new: Flags) -> Estimate:
    """The new share less the old, of the same samples."""
    return estimate(lambda before, after: after - before, old, new)


def root_mean_square(errors: Floats) -> Estimate:
    found = estimate(lambda mean: np.sqrt(np.maximum(mean, 0)), np.square(errors))
    return Estimate(found.value, max(found.low, 0), found.high)


def error_ratio(old: Floats, new: Floats) -> Estimate:
    """The new RMSE over the old, of the same samples."""

    def log_ratio(before: Floats, after: Floats) -> Floats:
        return np.log(np.maximum(after, 1e-30) / np.maximum(before, 1e-30)) / 2

    found = estimate(log_ratio, np.square(old), np.square(new))
    return Estimate(*np.exp(np.minimum([found.value, found.low, found.high], 30)).tolist())


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t, within 1% from three degrees of freedom up."""
    return 1.96 + 2.37 / freedom + 3.9 / freedom**2
