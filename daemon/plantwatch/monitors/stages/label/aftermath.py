"""A transient is best told by its beginning: after a trip, most accidents look alike."""

from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.envelope import FAR, FITS, Envelopes
from plantwatch.monitors.stages.label.head import HeadNames


class Aftermath(Stage):
    """Notes where a transient leads, and where that is only by its later course, for the steadying to weigh."""

    def __init__(self, names: HeadNames, envelopes: Envelopes) -> None:
        self.name = f"aftermath {names.label}"
        self._names, self._envelopes = names, envelopes

    def run(self, block: Block, state: State) -> Outcome:
        names, envelopes = self._names, self._envelopes
        keys = block.notes[names.leader]
        transient = envelopes.staged[keys]
        if not transient.any():
            return Outcome()
        early = block.notes[names.misfit][:, :, :-1].min(2)
        late = block.notes[names.misfit][:, :, -1]
        begins = (early <= FITS) | (early < late)
        aftermath = transient & ~begins & (late < FAR * envelopes.limit[keys])
        return Outcome(notes={names.transient: transient, names.aftermath: aftermath})
