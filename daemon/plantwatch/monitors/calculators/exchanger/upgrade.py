"""An exchanger's history, from journal format 1."""

import numpy as np

from plantwatch.engine.stage import State
from plantwatch.monitors.calculators.exchanger.fouling import Arrays
from plantwatch.monitors.calculators.exchanger.growth import MOST_DAYS
from plantwatch.monitors.calculators.exchanger.reference import GENTLE, READING, STEEP
from plantwatch.values.times import DAY


def running_days(old: State, period: int) -> Arrays:
    """The state of `Outlook`. The old one has calendar days: their ticks, and sums of a reading's first three parts."""
    ticks, sums = old["days"][..., 0], old["days"][..., 1:]
    numbers = old["today"][:, None] + np.arange(1 - MOST_DAYS, 1)
    kept = (ticks > 0) & (numbers > old["noticed"][:, None])
    days = np.full((*ticks.shape, READING), np.nan)
    days[kept, : STEEP.stop] = sums[kept] / ticks[kept, None]
    days[..., GENTLE] = np.sqrt(days[..., STEEP])
    starts = np.where(kept, numbers * DAY, 0)
    order = starts.argsort(axis=1)
    days = np.take_along_axis(days, order[..., None], axis=1)
    starts = np.take_along_axis(starts, order, axis=1)

    # The newest is left under way, and complete: when it ends, the days get the weights that they are fitted with.
    whole = np.where(starts[:, -1] > 0, -(-DAY // period), 0)
    newest = np.pad(days[:, -1], ((0, 0), (0, 1)))
    return {
        "days": np.roll(days, 1, axis=1),
        "starts": np.pad(starts[:, :-1], ((0, 0), (1, 0))),
        "start": starts[:, -1],
        "ticks": whole,
        "sums": np.where(whole[:, None] > 0, newest * whole[:, None], 0),
    }
