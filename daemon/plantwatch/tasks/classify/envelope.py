"""Where each label's training windows lie, so that a window can be found to be like none of them.

A network must choose among its labels however strange the window is. So beside it each label has a few ellipsoids
around its windows' means, one for each stage since the label's onset. A window's *misfit* is its squared Mahalanobis
distance, scaled so that nine in ten of that stage's unseen windows are below 1.
"""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indexes = NDArray[np.intp]

FITS = 1.5  # the misfit up to which a window lies in an envelope
DEPARTED = 2.5  # and from which it has clearly left one
SETTLED = slice(-2, None)  # the stages whose windows hold next to nothing of the label before


class Ellipsoids(msgspec.Struct, frozen=True):
    """One label's envelope, as the manifest holds it."""

    means: bytes  # little-endian float64 [stages, inputs], in the inputs' units
    whitening: bytes  # little-endian float32 [stages, inputs, inputs]: misfit = |(point - mean) @ whitening|^2
    staged: bool  # whether it always begins with its first stage
    normal: bool  # whether it is no cause for alarm
    departs: bool  # whether it begins by leaving the normal labels' envelopes
    limit: float  # the misfit beyond which the label is given up
    low: tuple[float, ...]  # [inputs]: the range of its points
    high: tuple[float, ...]
    step: tuple[float, ...]  # [inputs]: the largest change from one step to the next
    lively: tuple[bool, ...]  # [inputs]: never stood still in training


def points_of(windows: NDArray[Any]) -> Array:
    """`[..., window, inputs]` -> `[..., inputs]`."""
    points: Array = np.einsum("...wi->...i", windows, dtype=np.float64) / windows.shape[-2]
    return points


def _by_label(labels: Indexes) -> list[tuple[int, Indexes]]:
    return [(label, (labels == label).nonzero()[0]) for label in np.bincount(labels).nonzero()[0].tolist()]


class Envelope:
    """Methods take `points: [n, inputs]` and the label to hold each against, `labels: [n]`."""

    def __init__(self, labels: tuple[Ellipsoids, ...]) -> None:
        lively = np.array([each.lively for each in labels])
        self.lively = np.vstack([lively, lively.all(0)])  # by label, and last whatever the label
        self.low, self.high = np.min([each.low for each in labels], 0), np.max([each.high for each in labels], 0)
        self.step = np.max([each.step for each in labels], 0)
        self.normal = np.array([each.normal for each in labels])
        self.departs = np.array([each.departs for each in labels])
        self.limit = np.array([each.limit for each in labels])
        shape = len(labels), -1, self.lively.shape[1]
        self._means = np.array([np.frombuffer(each.means, "<f8") for each in labels]).reshape(shape)
        whitening = np.array([np.frombuffer(each.whitening, "<f4") for each in labels], float)
        self._whitening = whitening.reshape(*self._means.shape, -1)
        self._precision = np.square(self._whitening).sum(-1)  # the diagonal: [labels, stages, inputs]
        # [labels, stages]: 0 at the onset, below 1 while the label is beginning, and 1 from then on
        self.lateness = np.outer([each.staged for each in labels], np.linspace(0, 1, self._means.shape[1]))

    def misfit(self, points: Array, labels: Indexes, without: Indexes | None = None) -> Array:
        """`[n, stages]`. `without: [n]` is a signal to leave out of account, or -1."""
        misfit = np.empty((len(points), self._means.shape[1]), order="F")  # callers reduce over the few stages
        for label, rows in _by_label(labels):
            white = (points.take(rows, axis=0) - self._means[label, :, None]) @ self._whitening[label]
            misfit[rows] = np.einsum("sni,sni->ns", white, white)
        if without is not None and len(rows := (without >= 0).nonzero()[0]):
            misfit[rows] = self.each_left_out(points[rows], labels[rows])[0][np.arange(len(rows)), :, without[rows]]
        return misfit

    def is_normal(self, points: Array, without: Indexes | None = None) -> NDArray[np.bool_]:
        """`[n]`: whether each point is at least near the settled stages of a normal label."""
        near = np.zeros(len(points), bool)
        for label in np.flatnonzero(self.normal) if len(points) else ():
            near |= self.misfit(points, np.full(len(points), label), without)[:, SETTLED].min(1) < DEPARTED
        return near

    def each_left_out(self, points: Array, labels: Indexes) -> tuple[Array, Array]:
        """For each signal, the misfit of the others and the value that they imply: both `[n, stages, inputs]`."""
        misfit, implied = np.empty((2, len(points), *self._means.shape[1:]))
        for label, rows in _by_label(labels):
            whitening, precision = self._whitening[label], self._precision[label, :, None]
            # Far beyond any misfit that matters, and near enough that the subtraction below keeps its digits.
            reach = 1e5 / np.sqrt(precision)
            offset = (points[rows] - self._means[label, :, None]).clip(-reach, reach)
            white = offset @ whitening
            excess = white @ whitening.mT / precision
            misfit[rows] = (np.square(white).sum(-1, keepdims=True) - excess**2 * precision).swapaxes(0, 1)
            implied[rows] = (self._means[label, :, None] + offset - excess).swapaxes(0, 1)
        return misfit, implied

    def implied(self, points: Array, labels: Indexes) -> Array:
        """`[n, inputs]`: each signal as the others imply it, in the stage that they fit best."""
        misfit, implied = self.each_left_out(points, labels)
        return np.take_along_axis(implied, misfit.argmin(1)[:, None], 1)[:, 0]
