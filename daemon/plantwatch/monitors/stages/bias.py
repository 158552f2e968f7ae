"""The bias of a soft sensor: a weighted sum of the model's errors at recent lab samples.

The weights are those of kriging (a Gaussian process, and so a Kalman filter over the stored pairs). An error counts for
more the newer it is and, where training found that it pays, the nearer the plant now runs to how it ran then. Nothing
is carried from one result to the next, so a resend, a correction or a withdrawal needs no code of its own.
"""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats

PAIRS = 64  # the newest pairs that the bias and the interval rest on
LASTING = 0.5  # the share of an error that does not fade with age
LOCAL = 0.75  # the share that belongs to its operating point, where there is a `reach`


# When and where the plant ran: times [..., n], and operating points [..., n, inputs] in standard deviations.
Occasions = tuple[NDArray[Any], Floats]


def likeness(some: Occasions, others: Occasions, memory: Any, reach: Any) -> Floats:
    """`[..., n, m]`, from 0 to 1. `memory` and `reach` are as in `Correction`, or arrays of them, `[..., 1, 1]`."""
    (times, points), (other_times, other_points) = some, others
    age = np.abs(times[..., :, None] - other_times[..., None, :]) / memory
    in_time: Floats = LASTING + (1 - LASTING) * np.exp(-age)
    if reach is None:
        return in_time
    squares = np.square(points).sum(-1)[..., :, None] + np.square(other_points).sum(-1)[..., None, :]
    distance = (squares - 2 * points @ other_points.swapaxes(-1, -2)) / (points.shape[-1] * reach**2)
    return np.asarray(in_time * (1 - LOCAL + LOCAL * np.exp(-distance / 2)))


class Correction(msgspec.Struct, frozen=True, kw_only=True):
    """Learnt in training. Durations are nanoseconds; other numbers are in the target's unit unless said."""

    gain: float  # the share of a first result's error that becomes bias
    memory: int  # the time constant with which the rest fades
    reach: float | None  # how far an error carries between operating points, in standard deviations; None is anywhere
    gate: float  # a result further than this from what was expected is held
    limit: float  # of the bias, either way
    spread: float  # half the interval's width, once corrected
    interval: int  # the usual time between lab samples
    max_age: int  # from the newest sample to `lab_overdue`
    keep: int  # how long estimates wait for their lab result

    def factor(self, times: NDArray[Any], points: Floats) -> Floats:
        """The Cholesky factor `[..., n, n]` of the errors' covariance. Its row i tells error i from those before."""
        noise = (1 / self.gain - 1) * np.eye(times.shape[-1])
        alike = likeness((times, points), (times, points), self.memory, self.reach)
        return np.asarray(np.linalg.cholesky(alike + noise))

    def unforeseen(self, times: NDArray[Any], points: Floats, errors: Floats) -> Floats:
        """For pairs in order of time: what is left of each error after the bias from those before it."""
        factor = self.factor(times, points)
        bounded = errors.clip(-self.limit, self.limit)
        expected = bounded - np.linalg.solve(factor, bounded) * factor.diagonal()
        return np.asarray(errors - expected.clip(-self.limit, self.limit))

    def weigh(self, times: NDArray[Any], points: Floats, errors: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """For pairs in order of time: what to multiply their likeness by to get the bias, and which were believed.

        An outlier is believed once a result next to it is nearer to it than to the bias that was expected.
        """
        weights, believed = np.zeros(len(errors)), np.ones(len(errors), bool)
        bounded = errors.clip(-self.limit, self.limit)
        while len(kept := np.flatnonzero(believed)):
            factor = self.factor(times[kept], points[kept])
            surprise = np.linalg.solve(factor, bounded[kept])
            expected = bounded[kept] - surprise * factor.diagonal()
            own = errors[kept]
            lone = np.abs(own - expected) > self.gate
            for neighbour in np.r_[np.nan, own[:-1]], np.r_[errors[1:], np.nan][kept]:
                lone &= ~(np.abs(neighbour - own) < np.abs(neighbour - expected))
            if not lone.any():
                weights[kept] = np.linalg.solve(factor.T, surprise)
                break
            believed[kept[lone.argmax()]] = False  # it has swayed what was expected of later ones, so judge them again
        return weights, believed
