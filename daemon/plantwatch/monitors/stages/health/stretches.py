"""Find the parts of a "healthy" history that do not look it. Left in, they would blind the monitor to their like."""

from collections import Counter, defaultdict
from itertools import compress
from typing import NamedTuple

import numpy as np

from plantwatch.engine.arrays import Flags, Indexes, Times
from plantwatch.engine.log import take
from plantwatch.monitors.stages.health.culprits import first_culprits
from plantwatch.monitors.stages.health.fit import Fitted, Healthy, Method, fit, residuals_of
from plantwatch.monitors.stages.health.normal import LEVELS, LONG, Normal, Singles, or_only

ROUNDS = 2  # since a large stretch can hide a smaller
SUSPECT, FAR = 5, 12  # robust standard deviations
RECURRING = 4  # what one signal does this often is part of normal running
UNUSUAL = 5  # unless it is this many times larger or longer than the other times
MOST_SHARE = 0.25  # of the history, for one stretch
BRIEF = 0.02  # of the history


class Stretch(NamedTuple):
    start: int
    end: int
    signal: int  # among the watched
    size: float  # its largest residual, in its own unit and with its sign


def fit_to_sound_part(healthy: Healthy, method: Method, fewest: int) -> tuple[Fitted, Healthy, list[Stretch]]:
    """The fit, the windows that it is of, and the stretches left out. At least `fewest` windows stay."""
    fitted = fit(healthy, method)
    odd: list[Stretch] = []
    for _ in range(ROUNDS):
        found = _odd_stretches(healthy, fitted, method)
        counts = Counter(each.signal for each in odd + found)
        found = [each for each in found if counts[each.signal] < RECURRING]
        kept = outside(found, healthy.times)
        if not found or kept.sum() < fewest:
            break
        odd += found
        healthy = take(healthy, kept)
        fitted = fit(healthy, method)
    return fitted, healthy, _merged(odd, 4 * method.span * method.period)


def outside(stretches: list[Stretch], times: Times) -> Flags:
    found = np.ones(len(times), bool)
    for each in stretches:
        found &= (times < each.start) | (times > each.end)
    return found


def _merged(stretches: list[Stretch], gap: int) -> list[Stretch]:
    """In time order. Near ones become one, which is told of as the longer was."""
    merged: list[Stretch] = []
    for each in sorted(stretches):
        if merged and each.start - merged[-1].end <= gap:
            before = merged.pop()
            longer = max(before, each, key=lambda stretch: stretch.end - stretch.start)
            merged.append(longer._replace(start=before.start, end=max(before.end, each.end)))
        else:
            merged.append(each)
    return merged


def _odd_stretches(healthy: Healthy, fitted: Fitted, method: Method) -> list[Stretch]:
    times, features, normal = healthy.times, healthy.features, fitted.normal
    # A fault has bent the fit towards itself, so it stands out fully only against a fit without it.
    _, seen = _distances(residuals_of(features, normal.centre, normal.weights), normal)
    _, unseen = _distances(fitted.unseen, normal)
    suspicion = np.maximum(seen / SUSPECT, unseen / FAR)
    if suspicion.max() < 1:
        return []
    usual = suspicion <= np.maximum(1, np.quantile(suspicion, 1 - MOST_SHARE))
    normal = fit(take(healthy, usual), method).normal
    residuals, distance = _distances(residuals_of(features, normal.centre, normal.weights), normal)
    far = np.flatnonzero(distance > FAR)
    if not len(far):
        return []

    span = method.span * method.period
    by_signal: dict[int, list[tuple[Indexes, float]]] = defaultdict(list)
    longest_pause = 4 * max(span, float(np.median(np.diff(times))))
    breaks = np.flatnonzero(np.diff(times[far]) > longest_pause) + 1
    for rows in np.split(far, breaks):
        signal = _culprit(normal, features[rows[:: len(rows) // 20 + 1]])
        own = residuals[rows, :, signal].ravel()
        by_signal[signal].append((rows, float(own[np.abs(own).argmax()])))

    found = []
    levels = features[:, or_only(LONG, features.shape[1]), : len(method.watched)]
    for signal, stretches in by_signal.items():
        extents = np.array([(abs(size), times[rows[-1]] - times[rows[0]] + span) for rows, size in stretches])
        typical = np.median(extents, axis=0) if len(stretches) >= RECURRING else np.zeros(2)
        unusual = np.asarray((extents > UNUSUAL * typical).any(axis=1))
        for rows, size in compress(stretches, unusual):
            share = (rows[-1] - rows[0]) / len(times)
            if share >= MOST_SHARE or _is_switch(times, levels[:, signal], rows, span, size):
                continue
            if abs(size) < normal.limit[LEVELS, signal].min():  # such as one step of a coarse reading
                continue
            if _is_another_state(levels[rows], levels[usual]):
                continue
            first, last = int(times[rows[0]]), int(times[rows[-1]])
            margin = span + (last - first) // (4 * method.period) * method.period  # a fault grows before it shows
            found.append(Stretch(max(first - margin, times[0]), min(last + margin, times[-1]), signal, size))
    return found


def _culprit(normal: Normal, features: Singles) -> int:
    """The signal that is most often named first."""
    return int(np.bincount(first_culprits(normal, features)).argmax())


def _distances(residuals: Singles, normal: Normal) -> tuple[Singles, Singles]:
    """The residuals of the levels, and `[n]`: the largest of each window's, in robust standard deviations."""
    residuals = residuals[:, LEVELS]
    sample = residuals[:: len(residuals) // 10_000 + 1]
    middle = np.median(sample, axis=0)
    usual = np.quantile(np.abs(sample - middle), 0.75, axis=0) / 1.15  # the standard deviation, if Gaussian
    residuals = residuals - middle
    return residuals, (np.abs(residuals) / np.maximum(usual, 0.1 * normal.spread[LEVELS])).max(axis=(1, 2))


def _is_another_state(levels: Singles, usual: Singles) -> bool:
    """Where most signals are at other levels, the machine is running for once, or stopped for once."""
    low, high = np.quantile(usual[:: len(usual) // 10_000 + 1], [0.2, 0.8], axis=0)
    middle = np.median(levels, axis=0)
    moved = (middle < 2 * low - high) | (middle > 2 * high - low)
    return bool(moved.sum() > max(len(moved) / 2, 2))


def _is_switch(times: Times, levels: Singles, rows: Indexes, span: int, size: float) -> bool:
    """A brief upset that leaves the signal at another level is a start, a stop or a change of load."""
    first, last = times[rows[0]], times[rows[-1]]
    before, after = np.searchsorted(times, [first - span, last + span])
    if last - first > max(4 * span, BRIEF * (times[-1] - times[0])):
        return False
    change = abs(levels[min(after, len(times) - 1)] - levels[max(before - 1, 0)])
    return bool(change > max(levels.std() / 2, abs(size) / 4))
