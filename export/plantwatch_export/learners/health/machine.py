"""One machine's healthy history, and the normal that is learnt from it."""

from dataclasses import dataclass

import numpy as np

from plantwatch.engine.arrays import Flags, Floats, Indexes, Times
from plantwatch.engine.log import take
from plantwatch.monitors.stages.health.fit import Healthy, Method, fit, limit_from, peaks_of, residuals_of
from plantwatch.monitors.stages.health.normal import Normal
from plantwatch.monitors.stages.health.stretches import Stretch, fit_to_sound_part, outside
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.split import any_within
from plantwatch_export.learners.health.graph import Summaries

MOST_FITTED = 60_000  # windows; the others only widen the limits
REHEARSED = 0.75  # the share of the history that a trial monitor is made of


class Machine:
    def __init__(self, data: Dataset, left_out: Flags) -> None:
        self.name = data.runs[0]
        self.times = data.time
        self.rows = data.rows(data.inputs)
        self._data, self._left_out = data, left_out

    def ticks(self, window: int) -> Indexes:
        """Those at which a usable window ends."""
        usable = self._data.usable(window, self._data.inputs)
        return np.flatnonzero(usable & ~any_within(self._left_out, 1 - window, 0))

    def healthy(self, ticks: Indexes, graph: Summaries) -> Healthy:
        return Healthy(self.times[ticks], graph.features(self.rows, ticks), self.rows[ticks])


@dataclass(frozen=True)
class Learnt:
    normal: Normal
    ticks: Indexes  # of the healthy windows
    odd: list[Stretch]  # which were left out
    wander: Floats  # [signals]
    times: Times  # [n] of the windows that were fitted on
    deviation: Floats  # [n]: of each, by a fit that did not see it
    trial: Flags  # for each of the last windows, whether a monitor made of the earlier ones would alarm


def learn_normal(machine: Machine, ticks: Indexes, graph: Summaries, method: Method) -> Learnt:
    healthy = machine.healthy(thinned(ticks, MOST_FITTED), graph)
    fitted, healthy, odd = fit_to_sound_part(healthy, method, method.fewest(healthy.features.shape[2]))
    ticks = ticks[outside(odd, machine.times[ticks])]
    normal = fitted.normal
    if len(healthy.times) < len(ticks):
        normal = _with_every_peak(normal, machine, ticks, graph, method)
    deviation = (np.abs(fitted.unseen) / normal.limit).max(axis=(1, 2))
    return Learnt(normal, ticks, odd, fitted.wander, healthy.times, deviation, _trial(healthy, method))


def thinned(ticks: Indexes, most: int) -> Indexes:
    return ticks[np.linspace(0, len(ticks) - 1, min(len(ticks), most)).round().astype(np.intp)]


def _trial(healthy: Healthy, method: Method) -> Flags:
    """The limits are set clear of the whole history, so only a rehearsal can tell how they will fare."""
    cut = int(REHEARSED * len(healthy.times))
    normal = fit(take(healthy, slice(cut)), method).normal
    later = healthy.features[cut:]
    residuals = residuals_of(later, normal.centre, normal.weights)
    alarms: Flags = (np.abs(residuals) / normal.limits_at(later)).max(axis=(1, 2)) >= 1
    return alarms


def _with_every_peak(normal: Normal, machine: Machine, ticks: Indexes, graph: Summaries, method: Method) -> Normal:
    """A thinned history misses brief moments, such as the first second of a start."""
    peaks = []
    for some in np.array_split(ticks, len(ticks) // 20_000 + 1):
        residuals = residuals_of(graph.features(machine.rows, some), normal.centre, normal.weights)
        peaks.append(peaks_of(residuals, machine.times[some], method))
    return normal._replace(limit=np.maximum(normal.limit, limit_from(np.concatenate(peaks), normal.limit, method)))
