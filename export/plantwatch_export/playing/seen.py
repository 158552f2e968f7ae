"""Which history a model was trained on: noted when it is trained, and recognised when it is played.

Dates alone cannot tell, since like machines and simulated runs share theirs. Nor can names, which differ between an
export and a config. So a bundle also keeps the sum of its inputs at a few ticks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes, Times
from plantwatch.monitors.bundle import Manifest, TrainedOn

FEWEST_MARKS, MOST_MARKS = 3, 32  # of a run
TICKS_A_MARK = 200
TOLERANCE = 0.01  # of the spread of the sum
AGREEING = 0.6  # the share of marks; another export of the same run may differ at some


def stretches(flags: Flags) -> Indexes:
    """`[n, 2]`: the first tick of each stretch that is set, and the tick after its last."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def note_run(run: str, times: Times, used: Flags, rows: NDArray[Any]) -> TrainedOn:
    """`rows: [ticks, inputs]` are as the model sees them."""
    spans = tuple((times.item(first), times.item(after - 1)) for first, after in stretches(used).tolist())
    sums = rows.sum(axis=1, dtype=np.float64)
    ticks = np.flatnonzero(used & np.isfinite(sums))
    count = min(max(len(ticks) // TICKS_A_MARK, FEWEST_MARKS), MOST_MARKS, len(ticks))
    marked = ticks[(np.arange(1, count + 1) * len(ticks)) // max(count, 1) - 1]
    return TrainedOn(run, spans, tuple((times.item(tick), float(f"{sums[tick]:.8g}")) for tick in marked.tolist()))


class Seen(NamedTuple):
    ticks: Flags
    same_dates: bool  # some run of the training has these dates, and other values


class Recogniser:
    def __init__(self, manifest: Manifest) -> None:
        self._runs = [each for each in manifest.trained_on if each.spans]
        self._tolerance = TOLERANCE * float(np.linalg.norm([each.std or 0 for each in manifest.inputs]))
        marks = [(number, *mark) for number, run in enumerate(self._runs) for mark in run.marks]
        self._owner = np.array([each[0] for each in marks], np.intp)
        self._time = np.array([each[1] for each in marks], np.int64)
        self._sum = np.array([each[2] for each in marks], float)
        self._extent = np.array([(run.spans[0][0], run.spans[-1][1]) for run in self._runs], np.int64).reshape(-1, 2)

    def seen(self, times: Times, sums: Floats) -> Seen:
        """Of one asset's ticks, with the sum of the inputs at each. Where no mark can be checked, dates decide."""
        tick = times.searchsorted(self._time).clip(max=len(times) - 1)
        checked = (times[tick] == self._time) & np.isfinite(sums[tick])
        agrees = checked & np.isclose(sums[tick], self._sum, rtol=1e-6, atol=self._tolerance)
        tried, agreed = (np.bincount(self._owner, each, len(self._runs)) for each in (checked, agrees))
        overlaps = (self._extent[:, 0] <= times[-1]) & (self._extent[:, 1] >= times[0])
        same = overlaps & (agreed >= AGREEING * tried)
        ticks = np.zeros(len(times), bool)
        for number in np.flatnonzero(same).tolist():
            for first, last in self._runs[number].spans:
                ticks[times.searchsorted(first) : times.searchsorted(last, "right")] = True
        return Seen(ticks, bool(overlaps.any() and not same.any()))
