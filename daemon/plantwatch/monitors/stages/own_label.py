"""Publish the label that a wrapped model gives itself, which is not always the one with the highest score.

The two stages stand before and after the steadying, so that a monitor's `hold` steadies such a label like any other.
"""

import numpy as np

from plantwatch.engine.quality import Reason
from plantwatch.engine.stage import Block, Outcome, Stage, State

LABEL_NOTE = "own label"  # [ticks, assets], the number of the model's label
_UNCHANGED = "unchanged probabilities"
_LEAD = 1.001


class FavourOwnLabel(Stage):
    """Lifts the probability of the model's own label just above the others."""

    name = "own label"

    def run(self, block: Block, state: State) -> Outcome:
        probabilities = block.values["probabilities"]  # [ticks, assets, labels]
        own = block.notes[LABEL_NOTE][..., None] == np.arange(probabilities.shape[2])
        favoured = np.where(own, probabilities.max(2, keepdims=True) * _LEAD, probabilities)
        unnamed = block.usable & ~own.any(2)
        reason = unnamed * Reason.MODEL_ERROR.value
        return Outcome({"probabilities": favoured}, notes={_UNCHANGED: probabilities}, reason=reason)


class OwnScores(Stage):
    """Publishes the model's scores as it gave them. A margin says nothing of how often a label is right."""

    name = "own scores"

    def __init__(self, *, margins: bool) -> None:
        self._margins = margins

    def run(self, block: Block, state: State) -> Outcome:
        if self._margins:
            return Outcome({"margins": block.notes["scores"], "confidence": np.full(block.usable.shape, np.nan)})
        probabilities = block.notes[_UNCHANGED]
        published = block.values["label"][..., None] == np.arange(probabilities.shape[2])
        return Outcome({"probabilities": probabilities, "confidence": (probabilities * published).sum(2)})
