"""Which transmitter seems to have failed, and what the model says without it.

A signal is suspect if it alone stands still, or leaps, as it never did in training. It is suspect too if the window
fits far better as normal running without that one signal than as its leading label with it. So a fault that
training knows is named, even if it shows in one signal only: its own envelope fits it as it is.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.quality import Reason
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.envelope import FITS, Envelopes, with_signal
from plantwatch.monitors.stages.label.head import Ask, HeadNames

LEAP = 1.5  # times the largest step in training
STANDS_OUT = 10.0  # a failed signal multiplies the misfit of the others by this at least
_TYPICAL = 0.5  # misfit; one that is smaller still is only luck


class SuspectSensor(Stage):
    """Objects to a window with a suspect, and asks the model again, with that signal as the others imply it."""

    def __init__(self, names: HeadNames, envelopes: Envelopes, ask: Ask) -> None:
        self.name = f"suspect {names.label}"
        self._names, self._envelopes, self._ask = names, envelopes, ask
        normal_steps = np.where(envelopes.normal[:, None], envelopes.step, np.nan)
        by_model = normal_steps.reshape(-1, envelopes.labels, envelopes.inputs)
        self._normal_leap = LEAP * np.fmax.reduce(by_model, axis=1)  # [models, inputs]; NaN without a normal label

    def run(self, block: Block, state: State) -> Outcome:
        names, envelopes = self._names, self._envelopes
        keys = block.notes[names.leader]
        misfit = block.notes[names.misfit].min(2)
        odd = misfit > STANDS_OUT * _TYPICAL
        # A quick sieve. In normal running that fits, no signal has leapt; one that ends as it began may be still.
        ends_alike = block.windows[:, :, 0] == block.windows[:, :, -1]
        doubtful = odd | ~envelopes.normal[keys]
        if ends_alike.any():
            ends_alike &= envelopes.lively[keys]
            doubtful |= ends_alike.any(2)
        doubtful &= block.usable
        if not doubtful.any():
            return Outcome()

        tick, asset = doubtful.nonzero()
        plain = self._plainly_failed(block.windows[tick, asset], keys[tick, asset], ends_alike[tick, asset])
        examined = (plain >= 0) | odd[tick, asset]
        if not examined.any():
            return Outcome()

        tick, asset, plain = tick[examined], asset[examined], plain[examined]
        means = block.notes[names.means][tick, asset]
        rest, implied = self._without_each(means, asset, keys[tick, asset], plain)
        best = rest.min(1)
        stands_out = (best <= FITS) & (misfit[tick, asset] > STANDS_OUT * best)
        found = (plain >= 0) | stands_out
        if not found.any():
            return Outcome()
        return self._mended(block, tick[found], asset[found], rest.argmin(1)[found], implied[found])

    def _plainly_failed(self, windows: NDArray[Any], keys: Indexes, ends_alike: Flags) -> Indexes:
        """`[n]`: the one signal that stands still or leaps, or -1."""
        envelopes = self._envelopes
        moves = np.abs(windows[:, 1:] - windows[:, :-1])
        steps = moves.max(1, initial=0)  # [n, inputs]
        still = ends_alike & (steps == 0)
        leapt = steps > LEAP * envelopes.step[keys]
        # A fault may move a signal as quickly, but not that one alone, and not to a dead stop.
        jumped = steps > self._normal_leap[keys // envelopes.labels]
        stopped = envelopes.lively[keys] & ~moves[:, -2:].any(1)
        failed = still | leapt | (jumped & stopped & (jumped.sum(1, keepdims=True) == 1))
        return np.where(failed.sum(1) == 1, failed.argmax(1), -1)

    def _without_each(self, means: Floats, assets: Indexes, leader: Indexes, plain: Indexes) -> tuple[Floats, Floats]:
        """With each signal left out: the least misfit, and the value that the others imply. Both are `[n, inputs]`.

        A signal that has plainly failed is the only one to leave out, and then any label may be the true one.
        """
        envelopes = self._envelopes
        keys = envelopes.keys_of(assets)
        allowed = (plain[:, None] < 0) | (plain[:, None] == np.arange(envelopes.inputs))
        rest = np.where(allowed, np.finfo(float).max, np.inf)
        implied = means.copy()
        normal = envelopes.normal[keys]
        others = ~normal & (plain[:, None] >= 0)
        leads = keys == leader[:, None]
        for candidates in normal, others & leads, others & ~leads:  # the likeliest first
            candidates &= rest.min(1, keepdims=True) > FITS
            for label in candidates.any(0).nonzero()[0].tolist():
                rows = candidates[:, label].nonzero()[0]
                found = envelopes.left_out(means[rows], keys[rows, label])
                better = allowed[rows] & (found.misfit < rest[rows])
                rest[rows] = np.where(better, found.misfit, rest[rows])
                implied[rows] = np.where(better, found.implied, implied[rows])
        return rest, implied

    def _mended(self, block: Block, tick: Indexes, asset: Indexes, signal: Indexes, implied: Floats) -> Outcome:
        names, envelopes = self._names, self._envelopes
        suspect = np.full(block.usable.shape, -1)
        suspect[tick, asset] = signal
        probabilities = block.values[names.probabilities].copy()
        probabilities[tick, asset] = self._ask(with_signal(block.windows[tick, asset], signal, implied), asset)
        leader = envelopes.first + probabilities.argmax(2)
        misfit = block.notes[names.misfit].copy()
        misfit[tick, asset] = envelopes.misfit(block.notes[names.means][tick, asset], leader[tick, asset], signal)
        return Outcome(
            {names.probabilities: probabilities},
            notes={names.leader: leader, names.misfit: misfit, names.suspect: suspect},
            reason=(suspect >= 0) * Reason.SUSPECT_SENSOR.value,
            blame=suspect,
        )
