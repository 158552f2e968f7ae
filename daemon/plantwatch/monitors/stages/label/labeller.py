"""From one head's probabilities to the label that is published.

Each rival of the present label gathers evidence, tick by tick, and takes over once it has enough (a CUSUM test). A
rival gathers only while the window lies in its envelope, and quickly only if it looks like the rival's beginning: the
aftermaths of different accidents are much alike, so a label is best told at its onset, and then kept. `unknown` is
the rival that gathers while the window is far from the present label.

Ticks are judged a stretch at a time, up to the next change of label or of suspect, so nothing loops over ticks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.log import take
from plantwatch.engine.quality import Reason
from plantwatch.engine.runs import running_max
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.drivers import DRIVERS, LabelChanges, find_drivers
from plantwatch.monitors.stages.label.envelope import DEPARTED, FITS, SETTLED, Envelopes, Points, means_of
from plantwatch.monitors.stages.label.head import HeadNames
from plantwatch.monitors.stages.label.suspects import Ask, Stretch
from plantwatch.values.times import NEVER

_SURE = np.log(100)  # odds of 100 to 1 are one full tick of evidence; no tick counts for more
_TICK = 10_000  # evidence is counted in integers, whose sums do not depend on where a block ends
_DISSENT = 1 / 25  # of a tick, for `unknown`, while the network prefers a label that has not been seen to begin
_AT_ONCE = 1e6  # ticks of evidence
_FIRST_STRETCH, _MOST_WINDOWS = 16, 8192


@dataclass(frozen=True)
class LabelSettings:
    """One head of a batch. The arrays are `[assets]`, from the `Head` of each."""

    names: HeadNames
    labels: tuple[str, ...]
    signals: tuple[str, ...]
    span: int  # of a window; after a longer gap, a window is judged on its own
    hold: Floats
    patience: Floats
    confidence: Floats  # [assets, 2]
    model: Indexes  # into `envelopes`
    envelopes: Envelopes | None


class Labeller(Stage):
    """Reads the head's probabilities, and adds its label, confidence and drivers. Label `len(labels)` is `unknown`."""

    def __init__(self, settings: LabelSettings, ask: Ask) -> None:
        self.name = f"label {settings.names.label}"
        self.meaning = repr((settings.labels, settings.signals, settings.envelopes is not None))
        self._settings, self._ask = settings, ask
        self._envelopes = settings.envelopes
        self._unknown = len(settings.labels)

    def initial_state(self, assets: int) -> State:
        return {
            "seen": np.full(assets, -NEVER),  # the time of the latest usable window
            "label": np.full(assets, self._unknown),
            "named": np.full(assets, -1),  # the latest label other than `unknown`
            "suspect": np.full(assets, -1),
            "doubt": self._settings.patience[:, None].repeat(self._unknown, axis=1),  # slows each label's late entry
            "drivers": np.full((assets, DRIVERS), -1),
            "evidence": np.zeros((assets, self._unknown + 1), np.int64),
        }

    def run(self, block: Block, state: State) -> Outcome:
        settings, names = self._settings, self._settings.names
        state = {name: array.copy() for name, array in state.items()}
        fresh = self._after_gap(block, state)
        given = block.values[names.probabilities]
        probabilities = given.copy()  # without the suspect, where there is one
        label, suspect = np.empty((2, *block.usable.shape), np.intp)
        drivers = np.empty((*block.usable.shape, DRIVERS), np.intp)

        start, length = 0, _FIRST_STRETCH
        while start < len(block.times):
            ahead = slice(start, start + length)
            stretch = Stretch(block.windows[ahead], given[ahead], block.usable[ahead], state)
            ticks = len(fresh[ahead])
            if self._envelopes:
                ticks = stretch.check(self._envelopes, settings.model, self._ask, state)
                probabilities[ahead][stretch.tick, stretch.asset] = stretch.probabilities
            ticks, winner = self._contest(stretch, fresh[ahead], ticks, state)

            done = slice(start, start + ticks)
            label[done] = state["label"]
            drivers[done] = state["drivers"]
            suspect[done] = state["suspect"]
            start += ticks
            if winner is not None:
                self._change(block.windows[start - 1], probabilities[start - 1], winner, state)
                label[start - 1] = state["label"]
                drivers[start - 1] = state["drivers"]
            length = max(_FIRST_STRETCH, min(2 * ticks, _MOST_WINDOWS // label.shape[1]))

        values = {names.label: label, names.confidence: self._confidence(label, probabilities)}
        if not self._envelopes:
            return Outcome(values, state=state)
        values |= {names.probabilities: probabilities, names.drivers: drivers}
        return Outcome(values, reason=(suspect >= 0) * Reason.SUSPECT_SENSOR.value, blame=suspect, state=state)

    def _after_gap(self, block: Block, state: State) -> Flags:
        """`[ticks, assets]`: whether no window was usable for the span of one."""
        times = block.times[:, None]
        seen = np.concatenate([state["seen"][None], np.where(block.usable, times, -NEVER)])
        running_max(seen)
        state["seen"][:] = seen[-1]
        return np.asarray(seen[:-1] < times - self._settings.span)

    def _confidence(self, label: Indexes, probabilities: NDArray[Any]) -> Floats:
        named = label < self._unknown
        probability = probabilities[np.arange(len(label))[:, None], np.arange(label.shape[1]), label * named]
        low, high = self._settings.confidence.T
        return np.asarray((low + (high - low) * probability) * named)

    def _contest(self, stretch: Stretch, fresh: Flags, ticks: int, state: State) -> tuple[int, Indexes | None]:
        """Let rivals gather evidence until one wins. Returns the ticks that took, and each asset's winner or -1."""
        # Most assets have no rival with any evidence, and none can gain while the label leads and its envelope fits.
        challenged = (stretch.belief.argmax(1) != stretch.label) | fresh[stretch.tick, stretch.asset]
        if self._envelopes:
            limit = self._envelopes.limit[stretch.points.model, np.minimum(stretch.label, self._unknown - 1)]
            challenged |= ~(stretch.misfit[:, SETTLED].min(1) <= limit)
        contested = np.asarray(state["evidence"].any(1))
        contested[stretch.asset[challenged]] = True
        assets = contested.nonzero()[0]
        if not len(assets):
            return ticks, None

        stretch.keep(contested[stretch.asset])
        gains = np.zeros((len(fresh), len(assets), self._unknown + 1))
        weighed = self._weigh(stretch, fresh[stretch.tick, stretch.asset], state)
        gains[stretch.tick, assets.searchsorted(stretch.asset)] = weighed

        total = state["evidence"][assets] + np.rint(gains[:ticks] * _TICK).astype(np.int64).cumsum(0)
        evidence = total - np.minimum(np.minimum.accumulate(total), 0)  # [ticks, assets, rivals], never below zero
        won = (evidence > self._settings.hold[assets, None] * _TICK).any(2)
        if not won.any():
            state["evidence"][assets] = evidence[-1]
            return ticks, None
        last = int(won.any(1).argmax())
        state["evidence"][assets] = evidence[last] * ~won[last, :, None]
        winner = np.full(len(contested), -1)
        winner[assets] = np.where(won[last], evidence[last].argmax(1), -1)
        return last + 1, winner

    def _weigh(self, stretch: Stretch, fresh: Flags, state: State) -> Floats:
        """Each rival's gain in ticks of evidence, `[n, labels + 1]`."""
        rows, label = np.arange(len(fresh)), stretch.label
        top = stretch.belief.argmax(1)
        known = label < self._unknown
        pace, lost = np.ones(len(rows)), np.full(len(rows), -1.0)
        if self._envelopes:
            pace, lost = self._consult(self._envelopes, stretch, top, state["doubt"][stretch.asset, top])

        logs = np.log(np.maximum(stretch.belief, 1e-37))
        against_label = (logs - logs[rows, label * known, None]) / _SURE
        odds = np.where(known[:, None], against_label, -1).clip(-1, 1)
        gain = np.column_stack([np.minimum(odds, 0), lost])  # only the most probable label can gain
        lead = np.where(known, odds[rows, top], 1)
        least = 1 / _TICK  # so that with a hold of zero, any lead wins
        gain[rows, top] = np.where(pace > 0, np.maximum(pace * lead, least), -1)
        gain[rows, label] = 0
        if fresh.any():
            gain[fresh] = -_AT_ONCE
            gain[fresh, np.where(pace[fresh] == 1, top[fresh], self._unknown)] = _AT_ONCE
        return gain

    def _consult(self, envelopes: Envelopes, stretch: Stretch, top: Indexes, doubt: Floats) -> tuple[Floats, Floats]:
        """The pace at which the most probable label may gather evidence, and the evidence for `unknown`."""
        model, label = stretch.points.model, stretch.label
        known = label < self._unknown
        fits = stretch.misfit <= np.where(envelopes.normal[model, top], DEPARTED, FITS)[:, None]
        earliest = np.where(fits, envelopes.lateness[model, top], np.inf).min(1)
        # The network takes a while to see an onset, so leaving a named label any stage of the beginning will do.
        begins = np.where(known, earliest < 1, earliest == 0)
        pace = (earliest <= 1) / np.where(begins | (top == stretch.named), 1, doubt)

        misfit = stretch.misfit.copy()  # of the present label
        if len(rows := np.flatnonzero(known & (top != label))):
            misfit[rows] = envelopes.misfit(stretch.points[rows], label[rows], stretch.suspect[rows])
        # The early stages of a kept state only span the way in from other labels, and are no reason to stay in it.
        staged = envelopes.lateness[model, label * known, -1] > 0
        least = np.where(staged, misfit.min(1), misfit[:, SETTLED].min(1))
        beyond = least / envelopes.limit[model, label * known]
        lost = np.maximum(np.log10(beyond.clip(0.1, 10)), np.where(top == label, -1, _DISSENT))
        return pace, np.where(known & ~begins, lost, -1)

    def _change(self, windows: NDArray[Any], probabilities: NDArray[Any], winner: Indexes, state: State) -> None:
        assets = np.flatnonzero(winner >= 0)
        new, old = winner[assets], state["named"][assets]
        named = new < self._unknown
        state["label"][assets] = new
        state["named"][assets] = np.where(named, new, old)
        if not self._envelopes:
            return

        model, suspect = self._settings.model[assets], state["suspect"][assets]
        normal = named & self._envelopes.normal[model, new * named]
        news = (old >= 0) | ~normal  # nothing drove a start in normal running
        changes = LabelChanges(assets, model, windows[assets], probabilities[assets], new, old, suspect)
        state["drivers"][assets[news]] = find_drivers(self._envelopes, self._ask, take(changes, news))

        # A near miss of a label's onset is soon forgiven; an onset that was nothing like it is not.
        state["doubt"][assets] = self._settings.patience[assets, None]
        strange = assets[~named]
        points = Points(means_of(windows[strange]), model[~named])
        for label in range(self._unknown if len(strange) else 0):
            miss = self._envelopes.misfit(points, np.full(len(strange), label), suspect[~named])[:, 0] / FITS
            state["doubt"][strange, label] = miss.clip(1, np.sqrt(self._settings.patience[strange])) ** 2
