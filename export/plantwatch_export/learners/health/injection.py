"""With no faults to test on, add some to healthy windows, and find the smallest that is caught."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.monitors.stages.health.culprits import first_culprits
from plantwatch.monitors.stages.health.normal import LONG, NOW, Normal
from plantwatch_export.learners.health.graph import Summaries
from plantwatch_export.learners.health.machine import thinned

PLACES = 20
MOST_JUDGED = 10  # ticks after the onset at which a step is looked for
ENOUGH = 0.9  # the share of the places at which a fault must be caught, and its signal named first
SIZES = 2 ** np.arange(-7, 7, 0.25)  # of faults, in limits


class Caught(NamedTuple):
    """In the signal's unit; NaN if no size is enough."""

    step: float
    ticks: float  # until that step is caught, at the median place
    drift: float  # a shift that has come slowly, or a step for which the alarm holds
    noise: float  # a standard deviation


class Injector:
    def __init__(self, graph: Summaries, normal: Normal, rows: NDArray[np.float32], ticks: Indexes) -> None:
        """`ticks` are those at which healthy windows end."""
        self._graph, self._normal = graph, normal
        self._ages = np.unique(np.geomspace(1, graph.span // 2, MOST_JUDGED).round().astype(int))  # ticks in fault
        whole = ticks[np.isin(ticks + self._ages[-1], ticks)]
        onsets = thinned(whole if len(whole) else ticks - self._ages[-1], PLACES)
        windows = sliding_window_view(rows, graph.window, axis=0).swapaxes(1, 2)
        # [places, ages, window, inputs]
        self._windows = np.nan_to_num(windows[onsets[:, None] + self._ages + 1 - graph.window])
        features = graph.features_of_windows(self._windows.reshape(-1, *self._windows.shape[2:]))
        self._features = features.reshape(*self._windows.shape[:2], *features.shape[1:])
        self._signs = np.resize([1, -1], len(onsets))[:, None, None]

    def caught(self, signal: int) -> Caught:
        """`signal` counts among the watched."""
        window = self._graph.window
        limit = self._normal.limit[:, signal]
        step = self._signs * (np.arange(window) >= window - self._ages[:, None])
        noise = np.random.default_rng(0).normal(size=(len(self._signs), 1, window))

        def smallest(shape: Floats, unit: float) -> float:
            return unit * _first(lambda size: self._named(signal, shape * size * unit).any(axis=1).mean() >= ENOUGH)

        size = smallest(step, limit[LONG])
        ticks = np.nan
        if np.isfinite(size):
            named = self._named(signal, step * size)
            ticks = float(np.median(self._ages[named[named.any(axis=1)].argmax(axis=1)]))
        return Caught(size, ticks, smallest(self._signs * np.ones(window), limit[LONG]), smallest(noise, limit[NOW]))

    def _named(self, signal: int, fault: Floats) -> Flags:
        """`[places, ages]`: whether there is an alarm that names the signal first. `fault: [places, ages, window]`."""
        ages = slice(-fault.shape[1], None)
        windows = (self._windows[:, ages, :, self._graph.watched[signal]] + fault).astype(np.float32)
        features = np.concatenate(self._features[:, ages])  # [places x ages, summaries, features]
        features[..., signal] = self._graph.summaries_of_one(np.concatenate(windows))
        named = (np.abs(self._normal.residuals(features)) / self._normal.limits_at(features)).max(axis=(1, 2)) >= 1
        named[named] = first_culprits(self._normal, features[named]) == signal
        found: Flags = named.reshape(windows.shape[:2])
        return found


def _first(enough: Callable[[float], bool]) -> float:
    """The least of SIZES that is enough, by bisection."""
    index = bisect_left(SIZES, True, key=enough)
    return float(SIZES[index]) if index < len(SIZES) else np.nan
