"""Which transmitter seems to have failed, and what the model says without it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.log import take
from plantwatch.engine.stage import State
from plantwatch.monitors.stages.label.envelope import DEPARTED, FITS, Envelopes, Points, means_of

# For windows [n, window, inputs] of assets [n], one head's probabilities [n, labels].
Ask = Callable[[NDArray[Any], Indexes], NDArray[Any]]

_STANDS_OUT = 10.0  # a failed signal multiplies the misfit of the others by this at least
_LEAP = 1.5  # times the largest step in training
_SUDDEN = 0.8  # of all the signal's movement in the window, or it is a ramp


class Stretch:
    """The `n` usable windows of some ticks, seen as if each asset's label were to stay as it is."""

    def __init__(self, windows: NDArray[Any], probabilities: NDArray[Any], usable: Flags, state: State) -> None:
        self._windows = windows
        self.tick, self.asset = np.nonzero(usable)
        self.probabilities = probabilities[usable]
        self.belief = self.probabilities  # `check` takes from it what cannot be
        self.label = state["label"][self.asset]
        self.named = state["named"][self.asset]
        self.suspect = state["suspect"][self.asset]
        # `check` sets these two.
        self.points = Points(np.empty((len(self.tick), 0)), self.asset)
        self.misfit: Floats = self.points.mean  # [n, stages] of the most probable label, without the suspect

    def check(self, envelopes: Envelopes, model: Indexes, ask: Ask, state: State) -> int:
        """Settle the suspects of the first tick, and return how many ticks they stand for. `model` is `[assets]`.

        Where there is a suspect, the network is asked again, with that signal as the others imply it.
        """
        self.points = Points(means_of(self._windows)[self.tick, self.asset], model.take(self.asset))
        top = self.probabilities.argmax(1)
        self.misfit = envelopes.misfit(self.points, top)
        suspect, basis = self._suspects(envelopes, top)

        ticks = len(self._windows)
        changes = suspect != self.suspect
        if changes.any():
            ticks = max(1, int(self.tick[changes].min()))
            now = changes & (self.tick == 0)
            state["suspect"][self.asset[now]] = suspect[now]
            state["named"][self.asset[now]] = self.named[now] = basis[now]
            self.suspect = np.where(self.tick < ticks, suspect, -1)

        if len(rows := (self.suspect >= 0).nonzero()[0]):
            points = self.points[rows]
            windows = self._windows[self.tick[rows], self.asset[rows]]
            mended = with_signal(windows, suspect[rows], envelopes.implied(points, basis[rows]))
            self.probabilities[rows] = ask(mended, self.asset[rows])
            self.misfit[rows] = envelopes.misfit(points, self.probabilities[rows].argmax(1), suspect[rows])
        self._veto(envelopes)
        return ticks

    def keep(self, rows: Flags) -> None:
        """Drop the other windows."""
        for name in "tick", "asset", "probabilities", "belief", "label", "named", "suspect", "points", "misfit":
            setattr(self, name, getattr(self, name)[rows])

    def _veto(self, envelopes: Envelopes) -> None:
        """No accident begins while the window is like normal running, whatever the network makes of its noise."""
        top = self.probabilities.argmax(1)
        rows = (envelopes.departs[self.points.model, top] & (top != self.label)).nonzero()[0]
        if len(rows):
            rows = rows[envelopes.is_normal(self.points[rows], self.suspect[rows])]
        if len(rows):
            departs = envelopes.departs[self.points.model[rows]]
            barred = departs & (np.arange(departs.shape[1]) != self.label[rows, None])
            self.belief = self.probabilities.copy()
            self.belief[rows] = np.where(barred, 0, self.belief[rows] + 1e-30)
            self.misfit[rows] = envelopes.misfit(self.points[rows], self.belief[rows].argmax(1), self.suspect[rows])

    def _suspects(self, envelopes: Envelopes, top: Indexes) -> tuple[Indexes, Indexes]:
        """The signal whose transmitter seems to have failed, or -1, and the label by which that is judged.

        A signal is suspect if it alone stands still or leaps as it never did in training, or if the window makes no
        sense with it and good sense without it. It stays so while the whole window makes none.
        """
        model = self.points.model
        basis = np.where(self.named >= 0, self.named, top)
        settled = self.label == self.named
        lively = envelopes.lively[model, np.where(settled, basis, -1)]
        may_be_there = (envelopes.lateness[model, top] < 1) | (top == self.named)[:, None]
        explained = ((self.misfit <= FITS) & may_be_there).any(1)

        suspect = np.full(len(top), -1)
        still = lively & (self._windows[:, :, 0] == self._windows[:, :, -1])[self.tick, self.asset]
        if still.any():
            rows, signals = still.nonzero()
            still[rows, signals] = np.ptp(self._windows[self.tick[rows], self.asset[rows], :, signals], axis=1) == 0
            suspect = _only(still)

        doubtful = ~explained | (top != self.label) | (self.suspect >= 0)
        if len(rows := doubtful.nonzero()[0]):
            windows = self._windows[self.tick[rows], self.asset[rows]]
            signs = _Signs(self.suspect, basis, settled, explained, lively, still)
            suspect[rows], basis[rows] = _examine(envelopes, windows, self.points[rows], take(signs, rows))
        return suspect, basis


class _Signs(NamedTuple):
    """What is known of some windows so far."""

    held: Indexes  # the suspect until now, or -1
    basis: Indexes  # the label to judge by
    settled: Flags  # the label is a named one
    explained: Flags  # the window fits the most probable label
    lively: Flags  # [n, inputs]: it never stood still in training
    still: Flags  # [n, inputs]: and yet it does now


def _examine(envelopes: Envelopes, windows: NDArray[Any], points: Points, signs: _Signs) -> tuple[Indexes, Indexes]:
    """`Stretch._suspects` for the windows that give cause for doubt."""
    held, basis = signs.held, signs.basis
    span = np.ptp(windows, axis=1)
    leap = np.abs(np.diff(windows, axis=1)).max(1, initial=0)
    sudden = (leap > _SUDDEN * span) & signs.settled[:, None]
    stopped = np.ptp(windows[:, -3:], axis=1) == 0
    suspect = _only(signs.still | (sudden & (leap > _LEAP * envelopes.step[points.model])))

    # What passes for an onset is none if all there is to it is one signal that has jumped, or stopped dead.
    blamable = ~signs.explained[:, None] | ((sudden | stopped) & signs.lively)
    misfit = np.where(blamable.any(1) & (suspect < 0), envelopes.misfit(points, basis).min(1), 0)
    # A suspect that still moves is let go when the others leave too: it was only the first sign.
    if len(rows := ((misfit > FITS) & (held >= 0)).nonzero()[0]):
        others = envelopes.misfit(points[rows], basis[rows], held[rows]).min(1)
        suspect[rows] = np.where(stopped[rows, held[rows]] | (others < DEPARTED), held[rows], -1)
    odd = (misfit > FITS) & (suspect < 0)
    if not odd.any():
        return suspect, basis

    rest = np.full(points.mean.shape, np.inf)  # the misfit without each signal
    likest = basis.copy()
    settled, adrift = odd & signs.settled, odd & ~signs.settled
    rest[settled] = envelopes.each_left_out(points[settled], basis[settled])[0].min(1)
    if adrift.any():
        rest[adrift], likest[adrift] = _best_onset(envelopes, points[adrift], span[adrift] == 0, basis[adrift])
    rest[~blamable] = np.inf
    least = rest.min(1)
    found = (least <= FITS) & (misfit > _STANDS_OUT * np.maximum(least, 0.5))
    return np.where(found, rest.argmin(1), suspect), np.where(found, likest, basis)


def _best_onset(envelopes: Envelopes, points: Points, flat: Flags, basis: Indexes) -> tuple[Floats, Indexes]:
    """With no label to go by: the misfit without each signal, `[n, inputs]`, against the onset that it is least for.

    Only a signal that is out of its range is left out, and for an accident only if it lies `flat` there.
    """
    rest = np.full(points.mean.shape, np.inf)
    likest = basis.copy()
    outside = (points.mean < envelopes.low[points.model]) | (points.mean > envelopes.high[points.model])
    rows = np.flatnonzero(outside.any(1))
    model = points.model[rows]
    for label in range(envelopes.normal.shape[1] if len(rows) else 0):
        by_stage, _ = envelopes.each_left_out(points[rows], np.full(len(rows), label))
        at_onset = envelopes.lateness[model, label] == 0
        misfit = np.where(at_onset[..., None], by_stage, np.inf).min(1)
        misfit[~(outside[rows] & (flat[rows] | envelopes.normal[model, label, None]))] = np.inf
        better = misfit.min(1) < rest[rows].min(1)
        rest[rows[better]] = misfit[better]
        likest[rows[better]] = label
    return rest, likest


def _only(flags: Flags) -> Indexes:
    """Per row, the one signal that is flagged, or -1."""
    return np.where(flags.sum(1) == 1, flags.argmax(1), -1)


def with_signal(windows: NDArray[Any], signals: Indexes, values: Floats) -> NDArray[Any]:
    """Set one signal of each of `windows: [n, window, inputs]`, in place, to its value in `values: [n, inputs]`."""
    rows = np.arange(len(windows))
    windows[rows, :, signals] = values[rows, signals, None]
    return windows
