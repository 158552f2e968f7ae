"""The signal that shows whether a unit runs, for a starter recipe's `run_when`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch_export.history.types import History

# What falls to zero when a unit stops, by its heading or its instrument tag (FI101, 4FIC1003, JT12).
THROUGHPUT = re.compile(
    r"(?i)flow|feed|load|speed|rpm|power|current|durchfluss|drehzahl|leistung|débit|caudal|vazão|portata"
    r"|расход|нагрузк|мощност|流量|负荷|转速|电流|功率|(?<![a-z])[fsj](i|t|ic|it|rc)[-_]?\d"
)
LEVEL = 0.2  # of the usual running value: below this, a unit has stopped
NEAR_ZERO = 0.05  # of the same
SPELL = 5  # samples that a stop lasts on average, at least


class Stop(NamedTuple):
    heading: str
    level: float  # the unit runs while the signal is above this
    share: float  # of the samples, which are at or below it


def find_stop(runs: Sequence[History], headings: Sequence[str]) -> Stop | None:
    """A signal that rests at zero for spells, or else a throughput that has never done so. None if there is neither."""
    found = []
    for heading in headings:
        values = np.concatenate([run.tags[heading].value for run in runs])
        stop = _as_stop(heading, values[np.isfinite(values)])
        named = bool(THROUGHPUT.search(heading))
        if stop and (named or stop.share):
            # A spare pump or a bypass rests too, and for longer than the whole unit does.
            found.append(((not stop.share, not named, stop.share), stop))
    return min(found, key=lambda each: each[0])[1] if found else None


def _as_stop(heading: str, values: Floats) -> Stop | None:
    """None for a signal that passes through low values as it does through any other."""
    if not len(values):
        return None
    running = float(np.quantile(values, 0.9))
    if running <= 0:
        return None
    level = float(f"{LEVEL * running:.2g}")
    low = values <= level
    if not low.any():
        return Stop(heading, level, 0.0)
    at_zero = np.mean(np.abs(values[low]) < NEAR_ZERO * running) > 0.8
    spells = np.count_nonzero(np.diff(low.astype(int), prepend=0) == 1)
    return Stop(heading, level, float(low.mean())) if at_zero and low.sum() >= SPELL * spells else None
