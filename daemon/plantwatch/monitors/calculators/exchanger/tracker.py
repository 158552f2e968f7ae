"""A Kalman filter that tells an exchanger's deposit from its conditions.

    resistance = level + slopes . conditions + noise

The level wanders and grows at a rate that wanders too, while the slopes stay as they are. So whatever follows a change
of flow within hours is put down to the flow, and whatever creeps is put down to the deposit.
"""

from typing import NamedTuple, Self

import numpy as np

from plantwatch.engine.arrays import Flags, Floats
from plantwatch.monitors.calculators.exchanger.reference import (
    CONDITIONS,
    GENTLE,
    READING,
    RESISTANCE,
    STEEP,
    TEMPERATURES,
)

_LEVEL, _SLOPES, _RATE, _SIZE = 0, CONDITIONS, 7, 8  # a slope is where a reading has its condition

# Standard deviations, as shares of the resistance. Wandering is in a running day.
_LEVEL_WANDER, _RATE_WANDER = 0.002, 0.0002
_FIRST_RATE = 0.01
_FIRST_NOISE, _LEAST_NOISE = 0.01, 0.002
_PER_KELVIN = 0.004
_USUAL_SHARE, _SHARE_DOUBT, _STATED_SHARE_DOUBT = 0.45, 0.3, 0.1  # of the resistance, in each film
# A meter's noise moves the resistance along with a condition, and the deposit moves the mean temperatures. Either would
# teach a false slope, so slopes are learnt only from larger moves.
_LEAST_FLOW_MOVE, _LEAST_TEMPERATURE_MOVE = 0.02, 0.5  # of a reading's part, and K
_MEMORY = 0.05  # the newest surprise's weight in the noise


class Tracker(NamedTuple):
    """Of a batch. Every array has assets as its first axis."""

    estimate: Floats  # [assets, _SIZE]
    covariance: Floats  # [assets, _SIZE, _SIZE]
    noise: Floats  # the variance of a reading's resistance about what was expected, in shares of it; 0 before the first
    settled: Floats  # [assets, READING]: each condition as it was after its last real move

    @classmethod
    def empty(cls, assets: int) -> Self:
        return cls(
            np.zeros((assets, _SIZE)), np.zeros((assets, _SIZE, _SIZE)), np.zeros(assets), np.zeros((assets, READING))
        )

    @classmethod
    def first(cls, typical: Floats, shares: Floats) -> Self:
        """What is believed before any data. `typical` is a reading, and `shares: [assets, sides]` NaN if unknown."""
        resistance = typical[:, RESISTANCE, None]
        share_doubt = np.where(np.isnan(shares), _SHARE_DOUBT, _STATED_SHARE_DOUBT)
        estimate, spread = np.zeros((2, len(typical), _SIZE))
        estimate[:, STEEP] = np.nan_to_num(shares, nan=_USUAL_SHARE) * resistance / typical[:, STEEP]
        spread[:, STEEP] = share_doubt * resistance / typical[:, STEEP]
        spread[:, GENTLE] = share_doubt * resistance / typical[:, GENTLE]
        spread[:, TEMPERATURES] = _PER_KELVIN * resistance
        covariance = spread[:, :, None] ** 2 * np.eye(_SIZE)
        tracker = cls(estimate, covariance, np.full(len(typical), _FIRST_NOISE**2), typical)
        return tracker.restarted(typical)

    @property
    def weights(self) -> Floats:
        """`[assets, READING]`: what turns the difference of two readings into that of their deposits."""
        weights = -self.estimate[:, :_RATE]
        weights[:, RESISTANCE] = 1
        return weights

    def where(self, chosen: Flags, other: Self) -> Self:
        """Itself, with the chosen assets from the other."""
        if not chosen.any():
            return self
        if chosen.all():
            return other
        return type(self)._make(np.where(chosen, theirs.T, mine.T).T for mine, theirs in zip(self, other, strict=True))

    def expected(self, readings: Floats) -> tuple[Floats, Floats]:
        """The resistance under the conditions of `readings: [..., assets, READING]`, and its variance without noise."""
        terms = readings.copy()
        terms[..., RESISTANCE] = 1
        mean = np.einsum("...ai,ai->...a", terms, self.estimate[:, :_RATE])
        return mean, _variance(terms, self.covariance[:, :_RATE, :_RATE])

    def doubt(self, differences: Floats) -> Floats:
        """The variance of the resistance that is put down to these differences of readings."""
        return _variance(differences[..., CONDITIONS], self.covariance[:, _SLOPES, _SLOPES])

    def restarted(self, typical: Floats) -> Self:
        """With the level and its rate forgotten, as after a cleaning."""
        estimate, covariance = self.estimate.copy(), self.covariance.copy()
        for forgotten, spread in (_LEVEL, 10), (_RATE, _FIRST_RATE):
            covariance[:, forgotten] = covariance[:, :, forgotten] = 0
            covariance[:, forgotten, forgotten] = (spread * typical[:, RESISTANCE]) ** 2
        estimate[:, _LEVEL] = (typical * self.weights).sum(axis=1)
        return self._replace(estimate=estimate, covariance=covariance)

    def advanced(self, days: Floats, unseen_days: Floats, resistance: Floats) -> Self:
        """After running for some days, and for all or none of some more in which there were no results."""
        estimate, covariance = self.estimate.copy(), self.covariance.copy()
        estimate[:, _LEVEL] += days * estimate[:, _RATE]
        covariance[:, _LEVEL] += days[:, None] * covariance[:, _RATE]
        covariance[:, :, _LEVEL] += days[:, None] * covariance[:, :, _RATE]
        unseen_growth = unseen_days**2 * (estimate[:, _RATE] ** 2 + covariance[:, _RATE, _RATE]) / 4
        covariance[:, _LEVEL, _LEVEL] += days * (_LEVEL_WANDER * resistance) ** 2 + unseen_growth
        covariance[:, _RATE, _RATE] += days * (_RATE_WANDER * resistance) ** 2
        return self._replace(estimate=estimate, covariance=covariance)

    def updated(self, readings: Floats) -> Self:
        resistance = readings[:, RESISTANCE]
        surprise = resistance - self.expected(readings)[0]
        settled = self._settled(readings)
        noise = self.noise * resistance**2
        total = self.expected(settled)[1] + noise
        link = self.covariance[:, _LEVEL] + np.einsum("ai,aij->aj", settled[:, CONDITIONS], self.covariance[:, _SLOPES])
        estimate = self.estimate + link * (surprise / total)[:, None]
        covariance = self.covariance - link[:, :, None] * link[:, None] / total[:, None, None]
        # The noise learns from a surprise only as far as it, and not the doubt about the estimate, explains it.
        found = self.noise * (1 + _MEMORY * noise / total * (surprise**2 / total - 1))
        return type(self)(estimate, covariance, np.maximum(found, _LEAST_NOISE**2), settled)

    def _settled(self, readings: Floats) -> Floats:
        moved = np.abs(readings / self.settled - 1) > _LEAST_FLOW_MOVE
        moved[:, GENTLE] = moved[:, STEEP]
        moved[:, TEMPERATURES] = np.abs(readings - self.settled)[:, TEMPERATURES] > _LEAST_TEMPERATURE_MOVE
        return np.where(moved, readings, self.settled)


def _variance(terms: Floats, covariance: Floats) -> Floats:
    """Of a weighted sum, for `terms: [..., assets, n]` and `covariance: [assets, n, n]`."""
    by_asset = terms.reshape(-1, *terms.shape[-2:]).swapaxes(0, 1)
    variance = np.einsum("ati,ati->ta", by_asset @ covariance, by_asset)
    return np.asarray(np.maximum(variance, 0).reshape(terms.shape[:-1]))
