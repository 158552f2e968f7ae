"""Where each label's training windows lie, so that a window can be found to be like none of them.

A network must choose among its labels however strange the window is. So beside it each label has a few ellipsoids
around its windows' means, one for each stage since the label's onset. A window's *misfit* is its squared Mahalanobis
distance, scaled so that nine in ten of that stage's unseen windows are below 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes

FITS = 1.5  # the misfit up to which a window lies in an envelope
DEPARTED = 2.5  # and from which it has clearly left one
SETTLED = slice(-2, None)  # the stages whose windows hold next to nothing of the label before
_COMMON = 8  # points, from which on an envelope is worth a product of its own
_RARE_AT_ONCE = 32  # envelopes; so many stay in the processor's cache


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


def means_of(windows: NDArray[Any]) -> Floats:
    """`[..., window, inputs]` -> `[..., inputs]`."""
    means: Floats = np.einsum("...wi->...i", windows, dtype=np.float64) / windows.shape[-2]
    return means


@dataclass(frozen=True)
class Points:
    """Some windows, as an envelope sees them."""

    mean: Floats  # [n, inputs]
    model: Indexes  # [n]: whose envelope each is held against

    def __len__(self) -> int:
        return len(self.model)

    def __getitem__(self, rows: Indexes | Flags) -> "Points":
        return Points(self.mean[rows], self.model[rows])


class Envelope:
    """One head's envelopes of every label, for one model. Arrays start with the labels."""

    def __init__(self, labels: Sequence[Ellipsoids]) -> None:
        lively = np.array([each.lively for each in labels])
        self.lively = np.vstack([lively, lively.all(0)])  # by label, and last whatever the label
        self.low = np.min([each.low for each in labels], 0)  # [inputs], as are the next two
        self.high = np.max([each.high for each in labels], 0)
        self.step = np.max([each.step for each in labels], 0)
        self.normal = np.array([each.normal for each in labels])
        self.departs = np.array([each.departs for each in labels])
        self.limit = np.array([each.limit for each in labels])
        shape = len(labels), -1, lively.shape[1]
        self.means = np.array([np.frombuffer(each.means, "<f8") for each in labels]).reshape(shape)
        whitening = np.array([np.frombuffer(each.whitening, "<f4") for each in labels])
        self.whitening = whitening.reshape(*self.means.shape, -1)  # [labels, stages, inputs, inputs]
        # [labels, stages]: 0 at the onset, below 1 while the label is beginning, and 1 from then on
        self.lateness = np.outer([each.staged for each in labels], np.linspace(0, 1, self.means.shape[1]))


class Envelopes:
    """Those of several models, whose axis comes first in each array.

    Methods take `n` points, and the label to hold each against, `labels: [n]`.
    """

    def __init__(self, models: Sequence[Envelope]) -> None:
        self.lively = np.array([each.lively for each in models])
        self.low = np.array([each.low for each in models])
        self.high = np.array([each.high for each in models])
        self.step = np.array([each.step for each in models])
        self.normal = np.array([each.normal for each in models])
        self.departs = np.array([each.departs for each in models])
        self.limit = np.array([each.limit for each in models])
        self.lateness = np.array([each.lateness for each in models])
        self._means = np.array([each.means for each in models])
        # By model and label in one list. These are large, so they are not copied into one array.
        self._whitening = [label for each in models for label in each.whitening]

    def misfit(self, points: Points, labels: Indexes, without: Indexes | None = None) -> Floats:
        """`[n, stages]`. `without: [n]` is a signal to leave out of account, or -1."""
        misfit = np.empty((len(points), self._means.shape[2]), order="F")  # callers reduce over the few stages
        for rows, means, whitening in self._alike(points, labels):
            white = (points.mean[rows][:, None] - means) @ whitening
            misfit[rows] = np.einsum("gsri,gsri->grs", white, white)
        if without is not None and len(some := (without >= 0).nonzero()[0]):
            left_out, _ = self.each_left_out(points[some], labels[some])
            misfit[some] = left_out[np.arange(len(some)), :, without[some]]
        return misfit

    def is_normal(self, points: Points, without: Indexes | None = None) -> Flags:
        """`[n]`: whether each point is at least near the settled stages of a normal label."""
        rows, labels = self.normal[points.model].nonzero()
        misfit = self.misfit(points[rows], labels, None if without is None else without[rows])
        near = np.zeros(len(points), bool)
        near[rows[misfit[:, SETTLED].min(1) < DEPARTED]] = True
        return near

    def each_left_out(self, points: Points, labels: Indexes) -> tuple[Floats, Floats]:
        """For each signal, the misfit of the others and the value that they imply: both `[n, stages, inputs]`."""
        misfit, implied = np.empty((2, len(points), *self._means.shape[2:]))
        for rows, means, whitening in self._alike(points, labels):
            precision = np.square(whitening).sum(-1)[:, :, None]
            # Far beyond any misfit that matters, and near enough that the subtraction below keeps its digits.
            reach = 1e5 / np.sqrt(precision)
            offset = (points.mean[rows][:, None] - means).clip(-reach, reach)
            white = offset @ whitening
            excess = white @ whitening.mT / precision
            misfit[rows] = (np.square(white).sum(-1, keepdims=True) - excess**2 * precision).swapaxes(1, 2)
            implied[rows] = (means + offset - excess).swapaxes(1, 2)
        return misfit, implied

    def implied(self, points: Points, labels: Indexes) -> Floats:
        """`[n, inputs]`: each signal as the others imply it, in the stage that they fit best."""
        misfit, implied = self.each_left_out(points, labels)
        return np.take_along_axis(implied, misfit.argmin(1)[:, None], 1)[:, 0]

    def _alike(self, points: Points, labels: Indexes) -> Iterator[tuple[Indexes, Floats, Floats]]:
        """The points in groups that share an envelope, some groups of one size at a time.

        Yields their rows `[groups, size]`, the means `[groups, stages, 1, inputs]` and the whitening
        `[groups, stages, inputs, inputs]`. A common envelope is a large group; rare ones go together, point by point.
        """
        keys = points.model * self._means.shape[1] + labels
        common = np.bincount(keys) >= _COMMON
        parts = [np.flatnonzero(keys == key)[None] for key in common.nonzero()[0].tolist()]
        rare = np.flatnonzero(~common.take(keys))
        parts += [rare[start : start + _RARE_AT_ONCE, None] for start in range(0, len(rare), _RARE_AT_ONCE)]
        means = self._means.reshape(-1, self._means.shape[2], 1, self._means.shape[3])
        for rows in parts:
            own = keys.take(rows[:, 0])
            yield rows, means.take(own, axis=0), np.array([self._whitening[key] for key in own.tolist()], float)
