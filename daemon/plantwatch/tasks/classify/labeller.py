"""From one head's probabilities to the label that is published.

Each rival of the present label gathers evidence, tick by tick, and takes over once it has enough (a CUSUM test). A
rival gathers only while the window lies in its envelope, and quickly only if it looks like the rival's beginning: the
aftermaths of different accidents are much alike, so a label is best told at its onset, and then kept. `unknown` is
the rival that gathers while the window is far from the present label.

Ticks are judged a stretch at a time, up to the next change of label or of suspect, so nothing loops over ticks.
"""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.tasks.base import State
from plantwatch.tasks.classify.envelope import DEPARTED, FITS, SETTLED, Array, Ellipsoids, Envelope, Indexes, points_of
from plantwatch.tasks.classify.signals import DRIVERS, Predict, Sight, find_drivers

UNKNOWN = "unknown"
_SURE = np.log(100)  # odds of 100 to 1 are one full tick of evidence; no tick counts for more
_TICK = 10_000  # evidence is counted in integers, whose sums do not depend on where a block ends
_DISSENT = 1 / 25  # of a tick, for `unknown`, while the network prefers a label that has not been seen to begin
_AT_ONCE = 1e6  # ticks of evidence
_FIRST_STRETCH, _MOST_WINDOWS = 16, 8192


class Head(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One set of labels that exclude each other. With the defaults, the label is the most probable one."""

    name: str = "label"
    labels: tuple[str, ...]
    hold: float = 0  # the ticks of full evidence that the label withstands
    patience: float = 1  # how many times longer it takes to enter a label other than by its beginning
    confidence: tuple[float, float] = (0, 1)  # how often the label is right when its probability is 0, and when 1
    envelope: tuple[Ellipsoids, ...] = ()  # by label; without it there is no `unknown`, no suspect and no driver


@dataclass(frozen=True)
class Labels:
    """Arrays that start `[ticks, assets]`."""

    label: Indexes  # one past the head's labels is `unknown`
    confidence: Array
    probabilities: NDArray[Any]  # [ticks, assets, labels]
    drivers: Indexes  # [ticks, assets, DRIVERS]: inputs, -1 for none
    suspect: Indexes  # the input whose transmitter seems to have failed, or -1


class Labeller:
    def __init__(self, head: Head, predict: Predict) -> None:
        self._predict, self._unknown = predict, len(head.labels)
        self._envelope = Envelope(head.envelope) if head.envelope else None
        self.head = msgspec.structs.replace(head, envelope=())  # which is large, and has been read

    def initial_state(self, assets: int) -> State:
        return {
            "label": np.full(assets, self._unknown),
            "named": np.full(assets, -1),  # the latest label other than `unknown`
            "suspect": np.full(assets, -1),
            "doubt": np.full((assets, self._unknown), float(self.head.patience)),  # slows each label's late entry
            "drivers": np.full((assets, DRIVERS), -1),
            "evidence": np.zeros((assets, self._unknown + 1), np.int64),
        }

    def run(
        self,
        windows: NDArray[Any],
        probabilities: NDArray[Any],
        usable: NDArray[np.bool_],
        fresh: NDArray[np.bool_],
        state: State,
    ) -> Labels:
        """Arrays start `[ticks, assets]`. A `fresh` window, the first after a long gap, is judged on its own."""
        label, suspect = np.empty((2, *usable.shape), np.intp)
        drivers = np.empty((*usable.shape, DRIVERS), np.intp)
        published = probabilities.copy()
        start, length = 0, _FIRST_STRETCH
        while start < len(usable):
            ahead = slice(start, start + length)
            sight = Sight(windows[ahead], probabilities[ahead], usable[ahead], state)
            ticks = sight.check(self._envelope, self._predict, state) if self._envelope else length
            published[ahead][sight.tick, sight.asset] = sight.probabilities
            ticks, winner = self._contest(sight, fresh[ahead], min(ticks, len(usable) - start), state)
            last, done = start + ticks - 1, slice(start, start + ticks)
            label[done], drivers[done], suspect[done] = state["label"], state["drivers"], state["suspect"]
            if (winner >= 0).any():
                self._change(windows[last], published[last], winner, state)
                label[last], drivers[last] = state["label"], state["drivers"]
            start, length = last + 1, max(_FIRST_STRETCH, min(2 * ticks, _MOST_WINDOWS // usable.shape[1]))
        named = label < self._unknown
        low, high = self.head.confidence
        probability = published[np.arange(len(label))[:, None], np.arange(label.shape[1]), label * named]
        return Labels(label, (low + (high - low) * probability) * named, published, drivers, suspect)

    def _contest(self, sight: Sight, fresh: NDArray[np.bool_], ticks: int, state: State) -> tuple[int, Indexes]:
        """Let rivals gather evidence until one wins. Returns the ticks that took, and each asset's winner or -1."""
        # Most assets have no rival with any evidence, and none can gain while the label leads and its envelope fits.
        challenged = (sight.belief.argmax(1) != sight.label) | fresh[sight.tick, sight.asset]
        if self._envelope:
            challenged |= ~(sight.misfit[:, SETTLED].min(1) <= self._envelope.limit.take(sight.label, mode="clip"))
        contested, winner = np.asarray(state["evidence"].any(1)), np.full(fresh.shape[1], -1)
        contested[sight.asset[challenged]] = True
        if len(assets := contested.nonzero()[0]):
            sight.keep(contested[sight.asset])
            gains, where = np.zeros((len(fresh), len(assets), self._unknown + 1)), (sight.tick, sight.asset)
            gains[sight.tick, assets.searchsorted(sight.asset)] = self._weigh(sight, fresh[where], state)
            ticks, winner[assets], state["evidence"][assets] = self._gather(gains[:ticks], state["evidence"][assets])
        return ticks, winner

    def _weigh(self, sight: Sight, fresh: NDArray[np.bool_], state: State) -> Array:
        """Each rival's gain in ticks of evidence, `[n, labels + 1]`."""
        rows, top, label = np.arange(len(fresh)), sight.belief.argmax(1), sight.label
        known = label < self._unknown
        pace, lost = np.ones(len(rows)), np.full(len(rows), -1.0)
        if self._envelope:
            pace, lost = self._consult(self._envelope, sight, top, state["doubt"][sight.asset, top])
        logs = np.log(np.maximum(sight.belief, 1e-37))
        odds = np.where(known[:, None], (logs - logs[rows, label * known, None]) / _SURE, -1).clip(-1, 1)
        gain = np.column_stack([np.minimum(odds, 0), lost])
        gain[rows, top] = np.where(pace > 0, np.maximum(pace * np.where(known, odds[rows, top], 1), 1 / _TICK), -1)
        gain[rows, label] = 0
        if fresh.any():
            gain[fresh] = -_AT_ONCE
            gain[fresh, np.where(pace[fresh] == 1, top[fresh], self._unknown)] = _AT_ONCE
        return gain

    def _consult(self, envelope: Envelope, sight: Sight, top: Indexes, doubt: Array) -> tuple[Array, Array]:
        """The pace at which the most probable label may gather evidence, and the evidence for `unknown`."""
        known, misfit = sight.label < self._unknown, sight.misfit.copy()
        fits = misfit <= np.where(envelope.normal[top], DEPARTED, FITS)[:, None]
        earliest = np.where(fits, envelope.lateness[top], np.inf).min(1)
        # The network takes a while to see an onset, so leaving a named label any stage of the beginning will do.
        begins = np.where(known, earliest < 1, earliest == 0)
        pace = (earliest <= 1) / np.where(begins | (top == sight.named), 1, doubt)
        if len(rows := np.flatnonzero(known & (top != sight.label))):
            misfit[rows] = envelope.misfit(sight.points[rows], sight.label[rows], sight.suspect[rows])
        # The early stages of a kept state only span the way in from other labels, and are no reason to stay in it.
        staged = envelope.lateness[sight.label * known, -1] > 0
        beyond = np.where(staged, misfit.min(1), misfit[:, SETTLED].min(1)) / envelope.limit[sight.label * known]
        lost = np.maximum(np.log10(beyond.clip(0.1, 10)), np.where(top == sight.label, -1, _DISSENT))
        return pace, np.where(known & ~begins, lost, -1)

    def _gather(self, gains: Array, before: NDArray[np.int64]) -> tuple[int, Indexes, NDArray[np.int64]]:
        """Add up `[ticks, assets, rivals]` until one wins. Also returns the evidence that then stands."""
        total = before + np.rint(gains * _TICK).astype(np.int64).cumsum(0)
        evidence = total - np.minimum(np.minimum.accumulate(total), 0)
        won = (evidence > self.head.hold * _TICK).any(2)
        last = int(won.any(1).argmax()) if won.any() else len(won) - 1
        return last + 1, np.where(won[last], evidence[last].argmax(1), -1), evidence[last] * ~won[last, :, None]

    def _change(self, windows: NDArray[Any], probabilities: NDArray[Any], winner: Indexes, state: State) -> None:
        assets = np.flatnonzero(winner >= 0)
        new, old, suspect = winner[assets], state["named"][assets], state["suspect"][assets]
        state["label"][assets], state["named"][assets] = new, np.where(new < self._unknown, new, old)
        if not self._envelope:
            return
        news = (old >= 0) | ~np.append(self._envelope.normal, False)[new]  # nothing drove a start in normal running
        state["drivers"][assets[news]] = find_drivers(
            self._envelope,
            self._predict,
            *(each[news] for each in (windows[assets], probabilities[assets], new, old, suspect)),
        )
        state["doubt"][assets] = self.head.patience
        # A near miss of a label's onset is soon forgiven; an onset that was nothing like it is not.
        strange = assets[new == self._unknown]
        for label in range(self._unknown if len(strange) else 0):
            points, labels = points_of(windows[strange]), np.full(len(strange), label)
            miss = self._envelope.misfit(points, labels, state["suspect"][strange])[:, 0] / FITS
            state["doubt"][strange, label] = miss.clip(1, np.sqrt(self.head.patience)) ** 2
