"""When will fouling reach its limit? A fit to the daily means since the last cleaning."""

import numpy as np

from plantwatch.engine.arrays import Floats

LEAST_DAYS = 10
HORIZON_DAYS = 730
CLEANING_DROP = 0.3  # of the limit: a fall this large is a cleaning

_RATES = np.append(1e-9, 1 / np.geomspace(1000, 7, 25))  # 1 / tau per day; the first is a straight line
# The line stands until the data tell it from the curves, and levelling off within weeks takes strong evidence.
_PRIOR = np.append(5, 1 / (1 + (60 * _RATES[1:]) ** 4))
_WANDER = np.array([0.01, 0.1, 1, 10])[:, None, None]  # a day's lasting change, as a multiple of its error's variance
_LOAD_PENALTY = np.diag([0, 0, 1e-4, 1e-4])  # the variance of a usual day's error, in units of the limit
_AHEAD = np.unique(np.geomspace(1, HORIZON_DAYS + 1, 160).round() - 1)


def was_cleaned(fouling: Floats) -> bool:
    """Whether the last of these daily means, in units of the limit, has fallen well below the days before."""
    return len(fouling) > 1 and bool(fouling[-1] < np.median(fouling[-4:-1]) - CLEANING_DROP)


def days_to_limit(days: Floats, fouling: Floats, load: Floats) -> Floats:
    """The 5th, 50th and 95th percentile of the day on which fouling passes 1; infinity if not within the horizon.

    `days: [n]` count back from now as negative numbers. `fouling: [n]` is in units of the limit. `load: [n, 2]` is how
    far fouling could plausibly seem to move because each side's flow is not corrected for exactly; the fit takes that
    out. Fouling is `a + b (1 - exp(-t / tau))` plus a random walk, since a week of low load leaves its deposit behind.
    For each tau and size of walk that is linear, and the pairs are weighted by their likelihood.
    """
    count, age = len(days), days - days[0]

    def curve(time: Floats) -> Floats:  # [taus, times, 2], scaled to reach 1 now
        growth = np.expm1(-_RATES[:, None] * (time - days[0])) / np.expm1(_RATES[:, None] * days[0])
        return np.stack([np.ones_like(growth), growth], axis=2)

    terms = np.concatenate([curve(days), np.broadcast_to(load, (len(_RATES), count, 2))], axis=2)
    covariance = np.eye(count) + _WANDER * np.minimum.outer(age, age)  # [walks, n, n]
    precision = np.linalg.inv(covariance)
    weighted = precision[:, None] @ terms  # [walks, taus, n, 4]; the arrays below have the same first two axes
    inverse = np.linalg.inv(terms.transpose(0, 2, 1) @ weighted + _LOAD_PENALTY)
    projected = fouling @ weighted
    fitted = np.einsum("wtij,wtj->wti", inverse, projected)
    misfit = np.maximum((precision @ fouling @ fouling)[:, None] - (fitted * projected).sum(axis=2), 1e-8 * count)
    spread = np.linalg.slogdet(covariance)[1][:, None] - np.linalg.slogdet(inverse)[1]
    likelihood = -((count - 2) * np.log(misfit) + spread) / 2
    weight = _PRIOR * np.exp(likelihood - likelihood.max())

    gain = (precision @ age) * _WANDER[:, 0]  # [walks, n]: how much of each day's error is here to stay
    ahead = np.pad(curve(_AHEAD), ((0, 0), (0, 0), (0, 2))) - np.einsum("wn,tni->wti", gain, terms)[:, :, None]
    mean = (ahead @ fitted[..., None])[..., 0] + (gain @ fouling)[:, None, None]
    unsure = _WANDER * (_AHEAD - days[0] - (gain @ age)[:, None, None]) + (ahead @ inverse * ahead).sum(axis=3)
    distance = (mean - 1) / np.sqrt(unsure * misfit[..., None] / (count - 4))
    passed = (1 + np.tanh(0.75 * distance)) / 2  # like the normal distribution, with wider tails
    chance = np.maximum.accumulate(np.tensordot(weight, passed, 2) / weight.sum())
    return np.asarray(np.interp([0.05, 0.5, 0.95], chance, _AHEAD, right=np.inf))
