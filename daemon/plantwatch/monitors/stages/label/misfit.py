"""Hold each window against the envelope of its most probable label."""

from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.envelope import Envelopes, means_of
from plantwatch.monitors.stages.label.head import HeadNames


class Misfit(Stage):
    """Notes the means, the leader and the misfit, for the head's other stages."""

    def __init__(self, names: HeadNames, envelopes: Envelopes) -> None:
        self.name = f"misfit {names.label}"
        self._names, self._envelopes = names, envelopes

    def run(self, block: Block, state: State) -> Outcome:
        names, envelopes = self._names, self._envelopes
        means = block.notes[names.means] if names.means in block.notes else means_of(block.windows)
        keys = envelopes.first + block.values[names.probabilities].argmax(2)
        misfit = envelopes.misfit(means.reshape(keys.size, -1), keys.ravel()).reshape(*keys.shape, -1)
        return Outcome(notes={names.means: means, names.leader: keys, names.misfit: misfit})
