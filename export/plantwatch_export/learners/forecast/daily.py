"""Outputs with a daily cycle, whose errors have one too."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.values.times import DAY

FEWEST_DAYS = 3
DAILY = 0.3  # the correlation of changes with those of a day before, from which a signal has a daily cycle
TRUST = 3  # days of errors that count as much as the belief that all hours are alike
LEAST_FACTOR = 0.1


def ticks_a_day(period: int) -> int:
    return round(DAY / period)


def has_daily_cycle(runs: list[Floats], period: int) -> bool:
    """Of a signal's values on the ticks of each run, NaN where unknown."""
    day = ticks_a_day(period)
    step = day // 4
    if not step:
        return False
    changes = [values[step:] - values[:-step] for values in runs]  # any slow signal is like itself a day later

    def correlation(lag: int) -> float:
        pairs = np.concatenate([np.stack([each[lag:], each[:-lag]]) for each in changes], 1)
        pairs = pairs[:, np.isfinite(pairs).all(0)]
        if pairs.shape[1] < FEWEST_DAYS * day or not np.ptp(pairs, axis=1).all():
            return 0.0
        return float(np.corrcoef(pairs)[0, 1])

    # Half a day on, a daily cycle runs the other way, and a shorter one may not.
    return correlation(day) > max(DAILY, 2 * correlation(day // 2))


def hourly_factors(ratios: NDArray[Any], hours: NDArray[Any], days: float, coverage: float) -> list[float]:
    """For each hour of the day, what one output's margins must be multiplied by to hold `coverage` then too.

    `ratios` are errors over their margins, from so many `days`, and `hours` those of the times that they were for.
    """
    factors = []
    for hour in range(24):
        near = ratios[(hours - hour + 1) % 24 <= 2]  # with the hour on either side
        found = max(float(np.quantile(near, coverage)), LEAST_FACTOR) if len(near) else 1.0
        factors.append(round(found ** (days / (days + TRUST)), 3))
    return factors
