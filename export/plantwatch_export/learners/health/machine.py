"""One machine's healthy history, and the normal that is learnt from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes, Times
from plantwatch.monitors.stages.health.fit import Healthy, Method, fit, limit_from, peaks_of, residuals_of
from plantwatch.monitors.stages.health.normal import Normal
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.split import any_within
from plantwatch_export.learners.health.graph import Summaries
from plantwatch_export.learners.health.stretches import Stretch, odd_stretches

MOST_FITTED = 60_000  # windows; the others only widen the limits
ROUNDS = 2  # of looking for odd stretches, since a large one can hide a smaller


class Machine:
    def __init__(self, data: Dataset, left_out: Flags) -> None:
        self.name, self.times, self.rows = data.runs[0], data.time, data.rows(data.inputs)
        self._data, self._left_out = data, left_out

    def ticks(self, window: int) -> Indexes:
        """Those at which a usable window ends."""
        usable = self._data.usable(window, self._data.inputs)
        return np.flatnonzero(usable & ~any_within(self._left_out, 1 - window, 0))

    def extremes(self, ticks: Indexes) -> NDArray[Any]:
        rows = self.rows[ticks]
        return np.array([rows.min(axis=0), rows.max(axis=0)], float)


@dataclass(frozen=True)
class Learnt:
    normal: Normal
    ticks: Indexes  # of the healthy windows
    odd: list[Stretch]  # which were left out
    wander: Floats  # [signals]
    times: Times  # [n] of the windows that were fitted on
    deviation: Floats  # [n]: of each, by a fit that did not see it


def learn_normal(machine: Machine, ticks: Indexes, graph: Summaries, method: Method) -> Learnt:
    some = thinned(ticks, MOST_FITTED)
    healthy = Healthy(machine.times[some], graph.features(machine.rows, some), machine.extremes(ticks))
    fitted = fit(healthy, method)
    odd: list[Stretch] = []
    for _ in range(ROUNDS):
        found = odd_stretches(healthy, fitted.normal, method)
        kept = _outside(found, healthy.times)
        if not found or kept.sum() < method.fewest(healthy.features.shape[2]):
            break
        odd += found
        ticks = ticks[_outside(found, machine.times[ticks])]
        healthy = Healthy(healthy.times[kept], healthy.features[kept], machine.extremes(ticks))
        fitted = fit(healthy, method)

    normal = fitted.normal
    if len(healthy.times) < len(ticks):
        normal = _with_every_peak(normal, machine, ticks, graph, method)
    deviation = (np.abs(fitted.unseen) / normal.limit).max(axis=(1, 2))
    return Learnt(normal, ticks, sorted(odd), fitted.wander, healthy.times, deviation)


def thinned(ticks: Indexes, most: int) -> Indexes:
    return ticks[np.linspace(0, len(ticks) - 1, min(len(ticks), most)).round().astype(np.intp)]


def _outside(stretches: list[Stretch], times: Times) -> Flags:
    outside = np.ones(len(times), bool)
    for each in stretches:
        outside &= (times < each.start) | (times > each.end)
    return outside


def _with_every_peak(normal: Normal, machine: Machine, ticks: Indexes, graph: Summaries, method: Method) -> Normal:
    """A thinned history misses brief moments, such as the first second of a start."""
    peaks = []
    for some in np.array_split(ticks, len(ticks) // 20_000 + 1):
        residuals = residuals_of(graph.features(machine.rows, some), normal.centre, normal.weights)
        peaks.append(peaks_of(residuals, machine.times[some], method))
    return normal._replace(limit=np.maximum(normal.limit, limit_from(np.concatenate(peaks), normal.limit, method)))
