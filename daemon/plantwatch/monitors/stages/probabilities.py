"""From a model's scores to the probabilities of each head's labels."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Indexes
from plantwatch.engine.quality import Reason
from plantwatch.engine.stage import Block, Outcome, Stage, State


class Probabilities(Stage):
    """Reads the note `scores`, which has a number for each label, head after head."""

    name = "probabilities"

    def __init__(self, heads: Mapping[str, int], logits: Flags) -> None:
        """`heads` has the field and the number of labels of each. `logits: [assets]` says whose scores are logits."""
        self._fields = list(heads)
        self._parts = [slice(*ends) for ends in pairwise(accumulate(heads.values(), initial=0))]
        self._logits = logits if logits.any() else None

    def run(self, block: Block, state: State) -> Outcome:
        scores = block.notes["scores"].reshape(*block.usable.shape, -1)
        heads = [self.of_head(scores, slice(None), head) for head in range(len(self._parts))]
        broken = ~np.isfinite(sum(each.sum(2) for each in heads)) & block.usable
        return Outcome(dict(zip(self._fields, heads, strict=True)), reason=broken * Reason.MODEL_ERROR.value)

    def of_head(self, scores: NDArray[Any], assets: Indexes | slice, head: int) -> NDArray[Any]:
        """`scores: [..., n, all labels]` are those of `assets: [n]`."""
        own = scores[..., self._parts[head]]
        if self._logits is None:
            return own
        odds = np.exp(own - own.max(-1, keepdims=True))
        return np.where(self._logits[assets, None], odds / odds.sum(-1, keepdims=True), own)
