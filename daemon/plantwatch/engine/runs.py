"""Per-channel recurrences over a batch, without a Python loop."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LONG_RUN = 16  # samples, from which repeating a value is quicker than looking it up for each


class Runs:
    """A batch sorted by channel, in which each channel's samples form one run.

    Every method takes a `carry` array, indexed by channel, that holds what came before the batch, and updates it. That
    is why results do not depend on where batches are cut.
    """

    def __init__(self, channel: NDArray[np.intp]) -> None:
        self.size = len(channel)
        self._channel = channel
        starts = np.flatnonzero(np.append(self.size > 0, channel[1:] != channel[:-1]))
        # Live, every run is usually one sample, and a slice picks them all without a copy.
        self.starts = slice(None) if len(starts) == self.size else starts
        self.ends = self.starts if len(starts) == self.size else np.append(starts[1:], self.size) - 1
        self.channels = channel[self.starts]
        self._lengths = np.diff(starts, append=self.size) if len(starts) * _LONG_RUN < self.size else None

    def spread(self, by_channel: NDArray[Any]) -> NDArray[Any]:
        if self._lengths is None:
            return by_channel.take(self._channel)
        return by_channel.take(self.channels).repeat(self._lengths)

    def previous(self, values: NDArray[Any], carry: NDArray[Any]) -> NDArray[Any]:
        shifted = np.empty_like(values)
        shifted[1:] = values[:-1]
        shifted[self.starts] = carry.take(self.channels)
        carry[self.channels] = values[self.ends]
        return shifted

    def recent(self, values: NDArray[Any], carry: NDArray[Any]) -> list[NDArray[Any]]:
        """The values, and the same delayed by one sample, by two, ...; `carry` is [lags, channels]."""
        lags = [values]
        for row in carry:
            lags.append(self.previous(lags[-1], row))
        return lags

    def running_max(
        self, values: NDArray[np.int64], carry: NDArray[np.int64], restart: NDArray[np.bool_] | None = None
    ) -> NDArray[np.int64]:
        """The greatest value so far, forgetting what came before wherever `restart` is set."""
        fresh = np.zeros(self.size, bool) if restart is None else restart.copy()
        values, first = values.copy(), values[self.starts]
        values[self.starts] = np.where(fresh[self.starts], first, np.maximum(first, carry.take(self.channels)))
        fresh[self.starts] = True
        if ((values[1:] < values[:-1]) & ~fresh[1:]).any():
            # Times are too large to lift each run above the one before, but their ranks are not.
            distinct, rank = np.unique(values, return_inverse=True)
            lift = np.cumsum(fresh) * len(distinct)
            values = distinct[np.maximum.accumulate(rank + lift) - lift]
        carry[self.channels] = values[self.ends]
        return values


def running_max(rows: NDArray[Any]) -> None:
    """Down the first axis, in place; NaN is not allowed. `accumulate` is slow, since it takes one value at a time."""
    if len(rows) > rows[0].size:
        reach = 1  # doubles until it spans the longest dip
        while (rows[1:] < rows[:-1]).any():
            np.maximum(rows[reach:], rows[:-reach], out=rows[reach:])
            reach *= 2
    else:
        for before, row in pairwise(rows):
            np.maximum(before, row, out=row)


def held(rows: NDArray[Any], missing: NDArray[np.bool_], before: NDArray[Any]) -> NDArray[Any]:
    """Down the first axis, what is missing repeats the row before. `before` is the row before the first."""
    number = np.arange(1, len(rows) + 1).reshape(-1, *[1] * before.ndim)
    latest = np.where(missing, 0, number)
    running_max(latest)
    return np.take_along_axis(np.concatenate([before[None], rows]), latest, 0)


def median5(values: list[NDArray[Any]]) -> NDArray[Any]:
    a, b, c, d, e = values
    low = np.maximum(np.minimum(a, b), np.minimum(c, d))
    high = np.minimum(np.maximum(a, b), np.maximum(c, d))
    median: NDArray[Any] = np.maximum(np.minimum(low, high), np.minimum(np.maximum(low, high), e))
    return median
