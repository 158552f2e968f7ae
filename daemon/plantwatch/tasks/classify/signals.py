"""Which signal is behind it: a transmitter that has failed, or the signals that changed a label."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.tasks.base import State
from plantwatch.tasks.classify.envelope import DEPARTED, FITS, Array, Envelope, Indexes, points_of

Predict = Callable[[NDArray[Any]], NDArray[Any]]  # [n, window, inputs] -> one head's probabilities [n, labels]
Flags = NDArray[np.bool_]

DRIVERS = 3
_STANDS_OUT = 10.0  # a failed signal multiplies the misfit of the others by this at least
_LEAP = 1.5  # times the largest step in training
_SUDDEN = 0.8  # of all the signal's movement in the window, or it is a ramp
_MINOR = 0.2  # a driver has at least this share of the strongest one's effect


class Sight:
    """The `n` usable windows of a stretch of ticks, seen as if each asset's label were to stay as it is."""

    def __init__(self, windows: NDArray[Any], probabilities: NDArray[Any], usable: Flags, state: State):
        self._windows = windows
        self.tick, self.asset = np.nonzero(usable)
        self.belief = self.probabilities = probabilities[usable]  # `check` takes from the belief what cannot be
        self.label, self.named, self.suspect = (state[key][self.asset] for key in ("label", "named", "suspect"))
        self.points: Array = np.empty((len(self.tick), 0))  # [n, inputs]; this and the next are set by `check`
        self.misfit = self.points  # [n, stages] of the most probable label, without the suspect

    def check(self, envelope: Envelope, predict: Predict, state: State) -> int:
        """Settle the suspects of the first tick, and return how many ticks they stand for.

        Where there is a suspect, the network is asked again, with that signal as the others imply it.
        """
        self.points, top = points_of(self._windows)[self.tick, self.asset], self.probabilities.argmax(1)
        self.misfit = envelope.misfit(self.points, top)
        suspect, basis = self._suspects(envelope, top)
        changes = suspect != self.suspect
        ticks = max(1, int(self.tick[changes].min(initial=len(self._windows))))
        now = changes & (self.tick == 0)
        state["suspect"][self.asset[now]], state["named"][self.asset[now]] = suspect[now], basis[now]
        self.named[now], self.suspect = basis[now], np.where(self.tick < ticks, suspect, -1)
        if len(rows := np.flatnonzero(self.suspect >= 0)):
            points, windows = self.points[rows], self._windows[self.tick[rows], self.asset[rows]]
            self.probabilities[rows] = predict(_replaced(windows, suspect[rows], envelope.implied(points, basis[rows])))
            self.misfit[rows] = envelope.misfit(points, self.probabilities[rows].argmax(1), suspect[rows])
        self._veto(envelope)
        return ticks

    def keep(self, rows: Flags) -> None:
        """Drop the other windows."""
        for name in "tick", "asset", "probabilities", "belief", "label", "named", "suspect", "points", "misfit":
            setattr(self, name, getattr(self, name)[rows])

    def _veto(self, envelope: Envelope) -> None:
        """No accident begins while the window is like normal running, whatever the network makes of its noise."""
        top = self.probabilities.argmax(1)
        rows = np.flatnonzero(envelope.departs[top] & (top != self.label))
        if len(rows) and len(rows := rows[envelope.is_normal(self.points[rows], self.suspect[rows])]):
            barred = envelope.departs & (np.arange(len(envelope.departs)) != self.label[rows, None])
            self.belief = self.probabilities.copy()
            self.belief[rows] = np.where(barred, 0, self.belief[rows] + 1e-30)
            self.misfit[rows] = envelope.misfit(self.points[rows], self.belief[rows].argmax(1), self.suspect[rows])

    def _suspects(self, envelope: Envelope, top: Indexes) -> tuple[Indexes, Indexes]:
        """The signal whose transmitter seems to have failed, or -1, and the label by which that is judged.

        A signal is suspect if it alone stands still or leaps as it never did in training, or if the window makes no
        sense with it and good sense without it. It stays so while the whole window makes none.
        """
        basis, settled = np.where(self.named >= 0, self.named, top), self.label == self.named
        lively = envelope.lively.take(np.where(settled, basis, -1), axis=0)
        explained = ((self.misfit <= FITS) & ((envelope.lateness[top] < 1) | (top == self.named)[:, None])).any(1)
        still = lively & (self._windows[:, :, 0] == self._windows[:, :, -1])[self.tick, self.asset]
        suspect, doubtful = np.full(len(top), -1), ~explained | (top != self.label) | (self.suspect >= 0)
        if still.any():
            rows, signals = still.nonzero()
            still[rows, signals] = np.ptp(self._windows[self.tick[rows], self.asset[rows], :, signals], axis=1) == 0
            suspect = _only(still)
        if len(rows := doubtful.nonzero()[0]):
            each = self.points, self.suspect, basis, settled, explained, lively, still
            windows = self._windows[self.tick[rows], self.asset[rows]]
            suspect[rows], basis[rows] = _examine(envelope, windows, *(column[rows] for column in each))
        return suspect, basis


def _examine(
    envelope: Envelope,
    windows: NDArray[Any],
    points: Array,
    held: Indexes,
    basis: Indexes,
    settled: Flags,
    explained: Flags,
    lively: Flags,
    still: Flags,
) -> tuple[Indexes, Indexes]:
    """`Sight._suspects` for the windows that give cause for doubt. `held` are their suspects so far."""
    span, leap = np.ptp(windows, axis=1), np.abs(np.diff(windows, axis=1)).max(1, initial=0)
    sudden, stopped = (leap > _SUDDEN * span) & settled[:, None], np.ptp(windows[:, -3:], axis=1) == 0
    suspect = _only(still | (sudden & (leap > _LEAP * envelope.step)))

    # What passes for an onset is none if all there is to it is one signal that has jumped, or stopped dead.
    blamable = ~explained[:, None] | ((sudden | stopped) & lively)
    misfit = np.where(blamable.any(1) & (suspect < 0), envelope.misfit(points, basis).min(1), 0)
    # A suspect that still moves is let go when the others leave too: it was only the first sign.
    if len(rows := ((misfit > FITS) & (held >= 0)).nonzero()[0]):
        others = envelope.misfit(points[rows], basis[rows], held[rows]).min(1)
        suspect[rows] = np.where(stopped[rows, held[rows]] | (others < DEPARTED), held[rows], -1)
    if not (odd := (misfit > FITS) & (suspect < 0)).any():
        return suspect, basis
    rest, likest = _without_each(envelope, points, odd & settled, odd & ~settled, span == 0, basis)
    rest[~blamable] = np.inf
    found = ((least := rest.min(1)) <= FITS) & (misfit > _STANDS_OUT * np.maximum(least, 0.5))
    return np.where(found, rest.argmin(1), suspect), np.where(found, likest, basis)


def _without_each(
    envelope: Envelope, points: Array, settled: Flags, adrift: Flags, flat: Flags, basis: Indexes
) -> tuple[Array, Indexes]:
    """The misfit without each signal, `[n, inputs]`, and the label that it is measured against.

    With no label to go by, every label's onset is tried, but only for a signal that is out of its range, and for an
    accident only if it lies `flat` there.
    """
    rest, likest = np.full(points.shape, np.inf), basis.copy()
    rest[settled] = envelope.each_left_out(points[settled], basis[settled])[0].min(1)
    outside = adrift[:, None] & ((points < envelope.low) | (points > envelope.high))
    rows = outside.any(1).nonzero()[0]
    for label, lateness in enumerate(envelope.lateness if len(rows) else ()):
        each = envelope.each_left_out(points[rows], np.full(len(rows), label))[0][:, lateness == 0].min(1)
        each[~(outside if envelope.normal[label] else outside & flat)[rows]] = np.inf
        better = each.min(1) < rest[rows].min(1)
        rest[rows[better]], likest[rows[better]] = each[better], label
    return rest, likest


def find_drivers(
    envelope: Envelope,
    predict: Predict,
    windows: NDArray[Any],
    probabilities: NDArray[Any],
    new: Indexes,
    old: Indexes,
    suspect: Indexes,
) -> Indexes:
    """`[n, DRIVERS]`: the signals behind each change from label `old` to `new`, strongest first, then -1.

    Each signal in turn is put where the old label would have it, to see how much of the new label's lead goes with it.
    For `unknown`, which the network does not know, it is how much of the misfit goes.
    """
    inputs, labels = windows.shape[2], probabilities.shape[1]
    runner_up = np.where(np.arange(labels) == new[:, None], -1, probabilities).argmax(1)
    old = np.where((old < 0) | (old == new), runner_up, old)
    points = points_of(windows)
    effect = (envelope.misfit(points, old)[..., None] - envelope.each_left_out(points, old)[0]).min(1)
    implied = envelope.implied(points, old)
    failed = suspect >= 0
    windows[failed] = _replaced(windows[failed], suspect[failed], implied[failed])
    if len(rows := np.flatnonzero(new < labels)):
        each, signals = rows.repeat(inputs), np.tile(np.arange(inputs), len(rows))
        altered = predict(_replaced(windows[each], signals, implied[each]))
        logs = np.log(np.maximum([probabilities[each], altered], 1e-37))
        lead = logs[:, np.arange(len(each)), new[each]] - logs[:, np.arange(len(each)), old[each]]
        effect[rows] = (lead[0] - lead[1]).reshape(-1, inputs)
    effect[np.arange(inputs) == suspect[:, None]] = -np.inf
    order = np.argsort(-effect, axis=1)
    strongest = effect.max(1, keepdims=True)
    matters = np.take_along_axis(effect, order, 1) >= np.minimum(_MINOR * strongest, strongest)
    return np.pad(np.where(matters, order, -1), ((0, 0), (0, DRIVERS)), constant_values=-1)[:, :DRIVERS]


def _only(flags: Flags) -> Indexes:
    """Per row, the one signal that is flagged, or -1."""
    return np.where(flags.sum(1) == 1, flags.argmax(1), -1)


def _replaced(windows: NDArray[Any], signals: Indexes, values: Array) -> NDArray[Any]:
    """Set one signal of each of `windows: [n, window, inputs]`, in place, to its value in `values: [n, inputs]`."""
    rows = np.arange(len(windows))
    windows[rows, :, signals] = values[rows, signals, None]
    return windows
