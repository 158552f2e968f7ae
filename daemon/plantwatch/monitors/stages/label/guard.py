"""No transient begins while the window is like normal running, however much it is like that transient's aftermath."""

import numpy as np

from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.envelope import SETTLED, Envelopes
from plantwatch.monitors.stages.label.head import HeadNames

DEPARTED = 2.5  # the misfit from which a window has clearly left an envelope


class NormalGuard(Stage):
    """Notes where a transient leads although the window fits a normal label. The steadying then keeps normal."""

    def __init__(self, names: HeadNames, envelopes: Envelopes) -> None:
        self.name = f"guard {names.label}"
        self._names, self._envelopes = names, envelopes

    def run(self, block: Block, state: State) -> Outcome:
        names, envelopes = self._names, self._envelopes
        transient = envelopes.staged[block.notes[names.leader]]
        if not transient.any():
            return Outcome()

        tick, asset = transient.nonzero()
        keys = envelopes.keys_of(asset)
        rows, labels = envelopes.normal[keys].nonzero()
        tick, asset = tick[rows], asset[rows]  # once for each normal label
        suspect = block.notes[names.suspect][tick, asset] if names.suspect in block.notes else None
        misfit = envelopes.misfit(block.notes[names.means][tick, asset], keys[rows, labels], suspect)
        near = misfit[:, SETTLED].min(1) < DEPARTED
        like_normal = np.zeros_like(transient)
        like_normal[tick[near], asset[near]] = True
        return Outcome(notes={names.like_normal: like_normal})
