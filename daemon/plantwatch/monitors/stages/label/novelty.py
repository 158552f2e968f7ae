"""`unknown` leads where the window is far outside the envelope of the most probable label."""

import numpy as np

from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.envelope import SETTLED, Envelopes
from plantwatch.monitors.stages.label.head import HeadNames

_NEAR = 0.5  # of the limit; within this, `unknown` has no weight


class Novelty(Stage):
    """Adds a last weight, for `unknown`. It is level with the leader at the limit, and 100 to 1 at `FAR` times that."""

    def __init__(self, names: HeadNames, envelopes: Envelopes) -> None:
        self.name = f"novelty {names.label}"
        self._names, self._envelopes = names, envelopes

    def run(self, block: Block, state: State) -> Outcome:
        names, envelopes = self._names, self._envelopes
        keys = block.notes[names.leader]
        misfit = block.notes[names.misfit]
        limit = envelopes.limit[keys]
        if not (misfit[:, :, -1] > _NEAR * limit).any():
            return Outcome()

        # The early stages of a kept state only span the way in from other labels, and are no reason to stay in it.
        least = np.where(envelopes.staged[keys], misfit.min(2), misfit[:, :, SETTLED].min(2))
        weights = block.values[names.probabilities]
        unknown = np.where(least > _NEAR * limit, weights.max(2) * np.square(least / limit), 0)
        return Outcome(notes={names.weights: np.concatenate([weights, unknown[..., None]], axis=2)})
