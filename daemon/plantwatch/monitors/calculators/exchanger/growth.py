"""When will fouling reach its limit? A fit to the means of the running days since the last cleaning.

Fouling is `a + b (1 - exp(-t / tau))` plus a random walk, since a week of low load leaves its deposit behind. For each
tau and size of walk that is linear, and the pairs are weighted by their likelihood. Days are evenly spaced, so all that
does not depend on the fouling itself is worked out once, for every number of days, and serves all exchangers.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes

LEAST_DAYS, MOST_DAYS = 10, 150
HORIZON_DAYS = 730

# The line stands until the data tell it from the curves, and levelling off within weeks takes strong evidence.
_GATHERING = {-150: 0.5, -400: 1}  # the prior weight of each tau, in days; after an induction period, growth quickens
_LEVELLING = {tau: 1 / (1 + (120 / tau) ** 4) for tau in np.geomspace(600, 15, 10).tolist()}
_CURVES = {1e9: 2} | _GATHERING | _LEVELLING
_RATES = 1 / np.array(list(_CURVES))
_PRIOR = np.array(list(_CURVES.values()))
_WALKS = np.array([0.03, 0.6, 12])  # a day's lasting change, as a multiple of its error's variance
_ALIKE_DAYS = 4  # a spell of load or weather lasts for days, which are then one piece of evidence for a curve
_RATE_DOUBT = 0.1  # of the growth that is foreseen: the load and the season to come are not those of the past
_AHEAD = np.unique(np.geomspace(1, HORIZON_DAYS + 1, 40).round() - 1)
_CHANCES = np.array([0.05, 0.5, 0.95])


class _Design(NamedTuple):
    """Those from `inverse` on have the number of days, less one, as their first axis."""

    whiten: Floats  # [walks, days, days]; lower triangular, so its corner serves for fewer days
    terms: Floats  # [walks, days, taus, 2], whitened: a constant and the curve
    lasting: Floats  # [walks, days], whitened: how much of each day's error is still there on the last
    inverse: Floats  # [n, walks, taus, 2, 2], the covariance of a and b
    spread: Floats  # [n, walks, taus]: the part of the likelihood that needs no data
    ahead: NDArray[np.float32]  # [n, walks, taus, 2, horizons]: what a and b add to the fouling then
    unsure: NDArray[np.float32]  # [n, walks, taus, horizons]: its variance, as a multiple of a day's


def days_to_limit(fouling: Floats, count: Indexes, sensor_error: Floats) -> Floats:
    """`[exchangers, 3]`: the 5th, 50th and 95th percentile of the days until fouling passes 1, or infinity.

    `fouling: [exchangers, days]` is in units of the limit, oldest first, and ends after `count` days.
    `sensor_error` is the standard deviation of an error that all of an exchanger's days share.
    """
    design = tables()
    last = count - 1
    most = fouling.shape[1]
    given = np.arange(most) < count[:, None]
    white = fouling @ design.whiten[:, :most, :most].swapaxes(1, 2) * given  # [walks, exchangers, days]
    projected = white @ design.terms[:, :most].reshape(len(_WALKS), most, -1)
    projected = projected.reshape(len(_WALKS), len(count), -1, 2).swapaxes(0, 1)  # [exchangers, walks, taus, 2]
    fitted = np.einsum("ewtij,ewtj->ewti", design.inverse[last], projected)

    days = count[:, None, None]
    misfit = (white**2).sum(axis=2).T[..., None] - (fitted * projected).sum(axis=3)
    misfit = np.maximum(misfit, 1e-8 * days)
    likelihood = -((days - 2) * np.log(misfit) + design.spread[last]) / 2
    weight = _PRIOR * np.exp((likelihood - likelihood.max(axis=(1, 2), keepdims=True)) / _ALIKE_DAYS)
    weight /= weight.sum(axis=(1, 2), keepdims=True)

    lasting = np.einsum("wed,wd->ew", white, design.lasting[:, :most])
    # From here the arrays are `[exchangers, walks, taus, horizons]`, and most of the cost, so they are float32.
    excess = (fitted[..., None, :].astype(np.float32) @ design.ahead[last])[..., 0, :]
    excess += (lasting - 1).astype(np.float32)[..., None, None]
    variance = design.unsure[last] * (misfit / (days - 4)).astype(np.float32)[..., None]
    variance += (_RATE_DOUBT * (excess - excess[..., :1])) ** 2
    variance += (sensor_error**2).astype(np.float32)[:, None, None, None]
    passed = np.tanh(0.75 * excess / np.sqrt(variance))  # like the normal distribution, with wider tails
    flat = weight.reshape(len(count), 1, -1) @ passed.reshape(len(count), -1, len(_AHEAD))
    chance = (1 + flat[:, 0]) / 2
    return _percentiles(np.maximum.accumulate(chance, axis=1))


def _percentiles(chance: Floats) -> Floats:
    """Of `chance: [exchangers, horizons]`, which is nearly straight between two horizons when taken as log odds."""
    odds = _log_odds(np.clip(chance, 1e-7, 1 - 1e-7))
    wanted = _log_odds(_CHANCES)
    after = (odds[:, None] < wanted[:, None]).sum(axis=2)
    right = np.clip(after, 1, len(_AHEAD) - 1)
    low = np.take_along_axis(odds, right - 1, 1)
    high = np.take_along_axis(odds, right, 1)
    days = _AHEAD[right - 1] + (wanted - low) / np.maximum(high - low, 1e-9) * (_AHEAD[right] - _AHEAD[right - 1])
    return np.select([after == 0, after == len(_AHEAD)], [0, np.inf], days)


def _log_odds(chance: Floats) -> Floats:
    return np.asarray(np.log(chance / (1 - chance)))


def _curves(age: Floats) -> Floats:
    """`[..., taus, 2]`: a constant, and the growth after this many days at a first rate of 1."""
    growth = -np.expm1(-_RATES * age[..., None]) / _RATES
    return np.stack([np.ones_like(growth), growth], axis=-1)


@cache
def tables() -> _Design:
    age = np.arange(MOST_DAYS, dtype=float)
    walks = _WALKS[:, None]
    root = np.linalg.cholesky(np.eye(MOST_DAYS) + walks[..., None] * np.minimum.outer(age, age))
    whiten = np.linalg.inv(root)
    terms = np.einsum("wnd,dti->wnti", whiten, _curves(age))
    lasting = whiten @ age * walks

    def so_far(each_day: Floats) -> Floats:
        """From `[walks, days, ...]` to the sums up to each day, `[days, walks, ...]`."""
        return each_day.cumsum(axis=1).swapaxes(0, 1)

    gram = so_far(terms[..., :, None] * terms[..., None, :])
    gram[0] = np.eye(2)  # one day fixes no curve, and is never asked for
    inverse = np.linalg.inv(gram).astype(float)
    # Each tau is as likely as another to have given any growth up to now.
    grown = _curves(np.maximum(age, 1))[:, None, :, 1]
    spread = so_far(2 * np.log(root.diagonal(axis1=1, axis2=2)))[..., None] + np.log(np.linalg.det(gram) / grown**2)

    then = age[:, None] + 0.5 + _AHEAD  # a day's mean stands at its middle
    ahead = _curves(then).transpose(0, 2, 3, 1)[:, None] - so_far(lasting[..., None, None] * terms)[..., None]
    walked = walks * then[:, None] - so_far(lasting**2)[..., None]
    unsure = walked[:, :, None] + np.einsum("nwtih,nwtij,nwtjh->nwth", ahead, inverse, ahead)
    return _Design(whiten, terms, lasting, inverse, spread, ahead.astype(np.float32), unsure.astype(np.float32))
