"""One answer from several heads: whether each of them shows a normal label."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.stages.label.head import Head, HeadNames

ANSWERS = ("no", "yes")
_NO, _NULL, _YES = 0, 1, 2  # so ordered that the least of the heads' answers is the whole answer
_PUBLISHED = np.array([0, -1, 1])


def answers_of(head: Head) -> list[int]:
    """What each label says, and last what `unknown` does: it shows neither a fault nor that all is well."""
    return [*(_YES if label in head.normal else _NO for label in head.labels), _NULL]


class AllNormal(Stage):
    name = "all normal"

    def __init__(self, output: str, heads: Sequence[HeadNames], answers: Sequence[NDArray[np.intp]]) -> None:
        """`answers` holds `[assets, labels + 1]` for each head, from `answers_of`."""
        self._output = output
        self._heads = list(zip(heads, answers, strict=True))
        self._assets = np.arange(len(answers[0]))

    def run(self, block: Block, state: State) -> Outcome:
        each = [answers[self._assets, block.values[names.label]] for names, answers in self._heads]
        return Outcome({self._output: _PUBLISHED[np.min(each, axis=0)]})
