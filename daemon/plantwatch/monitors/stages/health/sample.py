"""An even sample of a baseline's windows, which does not depend on how they come in blocks.

Each window belongs in one slot, by its time, and a slot keeps the window of the lowest rank.
"""

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes, Times
from plantwatch.values.times import NEVER

KEPT = 512  # slots, for each regime of each asset
EMPTY = -NEVER  # the time in a slot that holds no window

# The golden ratio and the root of two, as fractions of 2**64. Their multiples fill a range evenly.
_BY_ROUND, _BY_SLOT = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x6A09E667F3BCC908)


def slots_of(times: Times, period: int) -> Indexes:
    return times // period % KEPT


def ranks_of(times: Times, period: int) -> NDArray[np.uint64]:
    rounds, slots = np.divmod((times // period).astype(np.uint64), np.uint64(KEPT))
    return np.where(times == EMPTY, np.iinfo(np.uint64).max, rounds * _BY_ROUND + slots * _BY_SLOT)


def chosen(times: Times, period: int, samples: Indexes | int = 0) -> Indexes:
    """Of windows at `times: [n]`, the one that each slot keeps. `samples: [n]` numbers the sample that each is for."""
    slots = samples * KEPT + slots_of(times, period)
    by_rank = np.argsort(ranks_of(times, period))
    _, first = np.unique(slots[by_rank], return_index=True)
    return by_rank[first]
