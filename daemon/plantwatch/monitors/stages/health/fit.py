"""Learn a machine's normal from healthy windows. Training and a live baseline both do it here."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Times
from plantwatch.engine.window import widened
from plantwatch.monitors.stages.health.normal import (
    CHANGE,
    LEVELS,
    LONG,
    MOVEMENTS,
    NOISE,
    NOW,
    SHORT,
    Normal,
    Singles,
    averaged,
    or_only,
)
from plantwatch.values.times import DAY

FOLDS = 5
MARGIN = 1.5  # from the largest residual on unseen healthy data to the limit
HORIZON = 30 * DAY  # a signal is taken to wander further in this time than a shorter history shows
GROWTH = 0.2  # its variance grows with this power of time; a random walk has 1
SKEW = 1.3  # a measure of noise has a longer tail than a mean has
RIDGE = 1e-6  # as a share of each feature's variance
COPY = 0.99  # the share of its variance that a signal has in common with its copy, in every summary, its noise too
COPY_IN_REGIME = 0.9999  # a median alone cannot tell a copy from a signal that follows the same load
SHORTEST_SPAN, USUAL_SPAN = 6, 30  # ticks
FEWEST_SPANS = 5  # of history
FALSE_ALARMS = 0.0005  # the usual budget
NARROWEST = 0.05  # of a signal's spread over all regimes; a stopped machine repeats its readings exactly
LIMIT_SPREADS = 3.4  # at least so many standard deviations make a limit, at the usual budget


class Method(NamedTuple):
    period: int
    span: int  # the newest ticks of a window, which the summaries are made of
    false_alarms: float  # the budget, as a share of healthy time
    watched: tuple[int, ...]  # indexes of inputs
    # Given in a regime, where the only summary is the median of the span: the least limit of each signal.
    narrowest: tuple[float, ...] = ()

    @classmethod
    def in_regimes(cls, period: int, window: int, spreads: Sequence[float | None]) -> Self:
        """`spreads` are the inputs' standard deviations in training."""
        narrowest = tuple(max(NARROWEST * (each or 0), 1e-9) for each in spreads)
        return cls(period, window // 6 | 1, FALSE_ALARMS, tuple(range(len(spreads))), narrowest)

    @property
    def averaged(self) -> list[int]:
        """How many ticks each summary is made of."""
        return [self.span] if self.narrowest else averaged(self.span)

    def fewest(self, features: int) -> int:
        """How many windows a normal needs."""
        return max(FEWEST_SPANS * self.span, 2 * features)


class Healthy(NamedTuple):
    """Windows of one machine, in time order."""

    times: Times  # [n]
    features: Singles  # [n, summaries, features]
    readings: Singles  # [n, inputs]: the newest row of each


class Fitted(NamedTuple):
    normal: Normal
    unseen: Singles  # [n, summaries, signals]: each window's residual from a fit that did not see it
    wander: Floats  # [signals]: the standard deviation that is allowed for slow movement of the level


def fit(healthy: Healthy, method: Method) -> Fitted:
    """Each summary is a Gaussian. A signal that wanders gets more variance of its own, so no other leans on it."""
    times = healthy.times
    signals = len(method.watched)
    everything = _moments(healthy.features, origin=healthy.features.mean(axis=0, dtype=np.float64))
    floor = _least_variance(healthy, everything.covariance, method)  # [summaries, features]
    own, wander = _own_variance(healthy, everything, floor, method)
    unseen = _cross_validated(healthy, everything, own, method)

    variance = np.maximum(np.square(unseen).mean(axis=0, dtype=np.float64), floor[:, :signals]) + wander
    limit = _rare(times, method)[:, None] * np.sqrt(variance)
    limit = np.maximum(limit, limit_from(peaks_of(unseen, times, method), limit, method))

    extremes = np.array([healthy.readings.min(axis=0), healthy.readings.max(axis=0)], float)
    allowed = np.array(widened(*extremes))
    allowed[:, method.watched] += [-limit[NOW], limit[NOW]]  # so that a lone signal alarms before it gets there

    short, long = or_only(SHORT, len(limit)), or_only(LONG, len(limit))
    centre, weights, spread = _regress(everything, own, signals)
    normal = Normal.of(
        centre=centre,
        weights=weights,
        spread=spread,
        limit=limit,
        movements=_movements(everything.covariance[short, :signals, :signals], limit[short]),
        seen=extremes[:, method.watched],
        allowed=allowed,
    )
    return Fitted(normal, unseen, np.sqrt(wander[long]))


def peaks_of(residuals: NDArray[Any], times: Times, method: Method) -> NDArray[Any]:
    """`[spans, summaries, signals]`: the largest residuals in each span of time."""
    span = times // (method.span * method.period)
    starts = np.flatnonzero(np.diff(span, prepend=span[0] - 1))
    peaks: NDArray[Any] = np.maximum.reduceat(np.abs(residuals), starts)
    return peaks


def limit_from(peaks: NDArray[Any], limit: NDArray[Any], method: Method) -> NDArray[Any]:
    """Clear of all the peaks but the worst few, as many as the budget allows. An alarm lasts about two spans."""
    kept = len(peaks) - int(method.false_alarms * len(peaks) / 2)
    mildest = np.argsort((peaks / limit).max(axis=(1, 2)))[:kept]
    clear: NDArray[Any] = MARGIN * peaks[mildest].max(axis=0)
    return clear


def residuals_of(features: Singles, centre: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """As `Normal.residuals`, but quick for many windows of one machine."""
    residuals: NDArray[Any] = (features - centre).swapaxes(0, 1) @ weights.swapaxes(1, 2)
    return residuals.swapaxes(0, 1)


class _Moments(NamedTuple):
    """Of features less an `origin` near their mean, which keeps the sums exact."""

    origin: Floats  # [summaries, features]
    rows: int
    sums: Floats  # [summaries, features]
    products: Floats  # [summaries, features, features]

    @property
    def mean(self) -> Floats:
        return self.origin + self.sums / self.rows

    @property
    def covariance(self) -> Floats:
        offset = self.sums / self.rows
        return self.products / self.rows - offset[:, :, None] * offset[:, None, :]

    def without(self, part: "_Moments") -> "_Moments":
        return _Moments(self.origin, self.rows - part.rows, self.sums - part.sums, self.products - part.products)


def _moments(features: Singles, origin: Floats) -> _Moments:
    sums = np.zeros(origin.shape)
    products = np.zeros((*origin.shape, origin.shape[1]))
    for summary, own in enumerate(origin):
        centred = features[:, summary] - own
        sums[summary] = centred.sum(axis=0)
        products[summary] = centred.T @ centred
    return _Moments(origin, len(features), sums, products)


def _own_variance(healthy: Healthy, moments: _Moments, floor: Floats, method: Method) -> tuple[Floats, Floats]:
    """`[summaries, features]`: the variance that each shares with no other; and `[summaries, signals]`: its wander."""
    signals = len(method.watched)
    duration = int(healthy.times[-1] - healthy.times[0]) + method.period
    unshared = floor.copy()
    unshared[:, :signals] += _variance_of_copies(moments.covariance[:, :signals, :signals])
    own = unshared.copy()
    for _ in range(2):  # at first, two signals that wander seem to explain each other
        _, weights, _ = _regress(moments, own, signals)
        variance = (weights @ moments.covariance * weights).sum(axis=2)
        wander = _wander(variance, moments.mean[:, :signals], duration)
        own[:, :signals] = unshared[:, :signals] + wander
    return own, wander


def _variance_of_copies(covariance: Floats) -> Floats:
    """`[summaries, signals]`: enough that no signal leans on one that repeats an earlier signal.

    Else two tags of one measurement would explain each other, and a fault in both would be missed or blamed on others.
    """
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    least = COPY if len(covariance) > 1 else COPY_IN_REGIME
    alike = (covariance**2 > least * variance[:, :, None] * variance[:, None, :]).all(axis=0)
    is_copy = np.tril(alike, -1).any(axis=1)
    return np.where(is_copy, variance, 0)


def _cross_validated(healthy: Healthy, everything: _Moments, own: Floats, method: Method) -> Singles:
    """`[n, summaries, signals]`: each window's residuals, by a fit to the other folds."""
    times, features, _ = healthy
    signals = len(method.watched)
    reach = method.span // 2 * method.period  # windows as near as this share most of their rows
    residuals = np.empty((*features.shape[:2], signals), np.float32)
    for fold in np.array_split(np.arange(len(times)), FOLDS):
        first, last = np.searchsorted(times, [times[fold[0]] - reach, times[fold[-1]] + reach + 1])
        others = everything.without(_moments(features[first:last], everything.origin))
        centre, weights, _ = _regress(others, own, signals)
        held = slice(fold[0], fold[-1] + 1)
        residuals[held] = residuals_of(features[held], centre, weights)
    return residuals


def _regress(moments: _Moments, own: Floats, signals: int) -> tuple[Floats, Floats, Floats]:
    """The centre, weights and spread of a `Normal`. `own` is variance that a feature shares with no other."""
    covariance = moments.covariance + own[:, :, None] * np.eye(own.shape[1])
    scale = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    scales = scale[:, :, None] * scale[:, None, :]
    precision = (np.linalg.inv(covariance / scales) / scales)[:, :signals]
    diagonal = np.diagonal(precision, axis1=1, axis2=2)
    return moments.mean, precision / diagonal[:, :, None], diagonal**-0.5


def _least_variance(healthy: Healthy, covariance: Floats, method: Method) -> Floats:
    """Nothing is known more finely than it is read. A constant is taken to be read to a thousandth of its size."""
    readings = healthy.readings[:, method.watched]
    size = np.abs(readings).max(axis=0).astype(float)
    gaps = np.diff(np.sort(readings, axis=0), axis=0)
    step = np.where(gaps > 0, gaps, np.inf).min(axis=0)
    step = np.where(np.isfinite(step), step, np.maximum(1e-3 * size, 1e-6))
    rounding = np.square(1e-6 * np.abs(healthy.features[0]), dtype=float) + 1e-24  # of float32
    floor: Floats = RIDGE * np.diagonal(covariance, axis1=1, axis2=2) + rounding
    quantisation = step**2 / 12 / np.array(method.averaged)[:, None]
    floor[:, : len(step)] += quantisation + (1e-6 * size) ** 2
    if method.narrowest:  # a median moves by whole steps
        floor += np.square(np.maximum(method.narrowest, step) / LIMIT_SPREADS)
    return floor


def _wander(variance: Floats, means: Floats, duration: int) -> Floats:
    """`[summaries, signals]`: the variance to allow for slow movement, from that of the residuals and their `means`.

    Noise changes within a window as much as it does over the whole history. What does not is wandering.
    """
    growth = max(HORIZON / duration, 1) ** GROWTH
    if len(variance) == 1:  # a median holds little noise
        return np.asarray(variance * growth)
    slow = np.clip(1 - variance[CHANGE] / np.maximum(variance[SHORT] + variance[LONG], 1e-30), 0, 1)
    wander = np.zeros(variance.shape)
    wander[LEVELS] = variance[LEVELS] * slow * growth
    wander[CHANGE] = slow * (2 * variance[CHANGE] + means[CHANGE] ** 2)  # what was rising may level off
    return wander


def _movements(covariance: Floats, limit: Floats) -> Floats:
    """The principal components along which a healthy machine moves by more than its limits, and then rows of zeros."""
    variances, directions = np.linalg.eigh(covariance / np.outer(limit, limit))
    largest = np.flatnonzero(variances > 1)[-MOVEMENTS:]
    found = np.zeros((MOVEMENTS, len(limit)))
    found[: len(largest)] = (directions[:, largest] / np.sqrt(variances[largest])).T / limit
    return found


def _rare(times: Times, method: Method) -> Floats:
    """`[summaries]`: how many standard deviations spend the budget, by an approximation of Student's t."""
    chance = method.false_alarms / (2 * len(method.averaged) * len(method.watched))
    normal = -NormalDist().inv_cdf(chance)
    ticks = np.diff(times, prepend=0) // method.period
    freedom = np.array([np.minimum(ticks, each).sum() / each for each in method.averaged])
    student: Floats = np.sqrt(freedom * np.expm1(normal**2 * (freedom - 1.5) / (freedom - 1) ** 2))
    student[NOISE:] *= SKEW
    return student
