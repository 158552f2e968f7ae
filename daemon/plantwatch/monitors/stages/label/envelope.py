"""Where each label's training windows lie, so that a window can be found to be like none of them.

A network must choose among its labels however strange the window is. So beside it each label has a few ellipsoids
around its windows' means, one for each stage since the label's onset. A window's *misfit* is its squared Mahalanobis
distance, scaled so that nine in ten of that stage's unseen windows are below 1.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats, Indexes

FITS = 1.5  # the misfit up to which a window lies in an envelope
FAR = 10.0  # times its limit, from where a window is surely nothing like it
SETTLED = slice(-2, None)  # the stages whose windows hold next to nothing of the label before
_COMMON = 8  # points, from which on an envelope is worth a product of its own
_RARE_AT_ONCE = 32  # envelopes; so many stay in the processor's cache


class Ellipsoids(msgspec.Struct, frozen=True):
    """One label's envelope, as the manifest holds it."""

    means: bytes  # little-endian float64 [stages, inputs], in the inputs' units
    whitening: bytes  # little-endian float32 [stages, inputs, inputs]: misfit = |(point - mean) @ whitening|^2
    staged: bool  # whether it is a transient, which always begins with its first stage
    normal: bool  # whether it is no cause for alarm
    limit: float  # the misfit beyond which the window is `unknown`
    step: tuple[float, ...]  # [inputs]: the largest change from one step to the next
    lively: tuple[bool, ...]  # [inputs]: never stood still in training


def means_of(windows: NDArray[Any]) -> Floats:
    """`[..., window, inputs]` -> `[..., inputs]`."""
    means: Floats = np.einsum("...wi->...i", windows, dtype=np.float64) / windows.shape[-2]
    return means


class LeftOut(NamedTuple):
    """Some points with each signal left out in turn, in the stage that the others fit best. Both are `[n, inputs]`."""

    misfit: Floats  # of the other signals
    implied: Floats  # the value that they imply for it


class Envelopes:
    """One head's envelopes, for all the models of a batch.

    Arrays start with the *key*, which is `first[asset] + label`. Methods take `means: [n, inputs]` of some windows,
    and `keys: [n]`, the envelope to hold each against.
    """

    def __init__(self, models: Iterable[Sequence[Ellipsoids]], model: Indexes) -> None:
        """`model: [assets]` is into `models`. Raises ValueError if the sizes do not agree."""
        listed = list(models)
        labels = [label for each in listed for label in each]
        self.labels = len(listed[0])
        self.first = model * self.labels  # [assets]
        self.staged = np.array([each.staged for each in labels])
        self.normal = np.array([each.normal for each in labels])
        self.limit = np.array([each.limit for each in labels])
        lively = np.array([each.lively for each in labels])
        self.inputs = lively.shape[1]
        # [keys, inputs]. A signal that rests in some fault may rest in another that was never taught.
        never_rests = lively.reshape(-1, self.labels, self.inputs).all(1).repeat(self.labels, axis=0)
        self.lively = np.where(self.normal[:, None], lively, never_rests)
        self.step = np.array([each.step for each in labels], np.float32)  # [keys, inputs]
        means = np.frombuffer(b"".join(each.means for each in labels), "<f8")
        self._means = means.reshape(len(labels), -1, 1, self.inputs)
        self.stages = self._means.shape[1]
        whitening = np.frombuffer(b"".join(each.whitening for each in labels), "<f4")
        self._whitening = whitening.reshape(len(labels), self.stages, self.inputs, self.inputs)

    def keys_of(self, assets: Indexes) -> Indexes:
        """`[n, labels]`: all the envelopes of some assets."""
        return self.first[assets, None] + np.arange(self.labels)

    def misfit(self, means: Floats, keys: Indexes, without: Indexes | None = None) -> Floats:
        """`[n, stages]`. `without: [n]` is a signal to leave out of account, or -1."""
        if without is None and len(keys) and (keys == (key := keys.item(0))).all():  # as for like assets at rest
            return _misfit(means, self._means[key], self._whitening[key].astype(float))

        misfit = np.empty((len(keys), self.stages), order="F")  # callers reduce over the few stages
        for rows, centres, whitening in self._alike(keys):
            misfit[rows] = _misfit(means[rows][:, None], centres, whitening)
        if without is not None and len(some := (without >= 0).nonzero()[0]):
            left_out, _ = self._by_stage(means[some], keys[some])
            misfit[some] = left_out[np.arange(len(some)), :, without[some]]
        return misfit

    def left_out(self, means: Floats, keys: Indexes) -> LeftOut:
        misfit, implied = self._by_stage(means, keys)
        best = misfit.argmin(1)[:, None]
        return LeftOut(np.take_along_axis(misfit, best, 1)[:, 0], np.take_along_axis(implied, best, 1)[:, 0])

    def _by_stage(self, means: Floats, keys: Indexes) -> tuple[Floats, Floats]:
        """As `left_out`, but `[n, stages, inputs]`."""
        misfit, implied = np.empty((2, len(keys), self.stages, self.inputs))
        for rows, centres, whitening in self._alike(keys):
            precision = np.square(whitening).sum(-1)[:, :, None]
            # Far beyond any misfit that matters, and near enough that the subtraction below keeps its digits.
            reach = 1e5 / np.sqrt(precision)
            offset = (means[rows][:, None] - centres).clip(-reach, reach)
            white = offset @ whitening
            excess = white @ whitening.mT / precision
            whole = np.einsum("gsri,gsri->gsr", white, white)[..., None]
            misfit[rows] = (whole - excess**2 * precision).swapaxes(1, 2)
            implied[rows] = (centres + offset - excess).swapaxes(1, 2)
        return misfit, implied

    def _alike(self, keys: Indexes) -> Iterator[tuple[Indexes, Floats, Floats]]:
        """The points in groups that share an envelope, some groups of one size at a time.

        Yields their rows `[groups, size]`, the centres `[groups, stages, 1, inputs]` and the whitening
        `[groups, stages, inputs, inputs]`. A common envelope is a large group; rare ones go together, point by point.
        """
        common = np.bincount(keys) >= _COMMON
        parts = [(keys == key).nonzero()[0][None] for key in common.nonzero()[0].tolist()]
        rare = (~common.take(keys)).nonzero()[0]
        parts += [rare[start : start + _RARE_AT_ONCE, None] for start in range(0, len(rare), _RARE_AT_ONCE)]
        for rows in parts:
            own = keys.take(rows[:, 0])
            yield rows, self._means.take(own, axis=0), self._whitening.take(own, axis=0).astype(float)


def _misfit(points: Floats, centres: Floats, whitening: Floats) -> Floats:
    """`[..., n, stages]`, for `points: [..., n, inputs]` that broadcast against `centres: [..., stages, 1, inputs]`."""
    offsets = np.ascontiguousarray(points.mT) - centres.mT  # numpy is quickest with the long axis last
    white = whitening.mT @ offsets
    misfit: Floats = np.einsum("...in,...in->...n", white, white)
    return misfit.mT


def with_signal(windows: NDArray[Any], signals: Indexes, values: Floats) -> NDArray[Any]:
    """Set one signal of each of `windows: [n, window, inputs]`, in place, to its value in `values: [n, inputs]`."""
    rows = np.arange(len(windows))
    windows[rows, :, signals] = values[rows, signals, None]
    return windows
