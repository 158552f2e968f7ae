"""Deal changes to the aligners that read their channels, at a cost that does not grow with the number of aligners."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.align import Aligner
from plantwatch.engine.intake import Changes
from plantwatch.engine.log import take


class Router:
    def __init__(self, aligners: Sequence[Aligner], channels: int) -> None:
        self._aligners = aligners
        # Each row gives every channel one of its readers, or -1. There are as many rows as any channel has readers.
        self._readers: list[NDArray[np.int32]] = []
        dealt = np.zeros(channels, np.intp)
        for number, aligner in enumerate(aligners):
            rows = dealt[aligner.channels]
            dealt[aligner.channels] += 1
            for row in np.unique(rows).tolist():
                if row == len(self._readers):
                    self._readers.append(np.full(channels, -1, np.int32))
                self._readers[row][aligner.channels[rows == row]] = number

    def route(self, changes: Changes) -> None:
        """A channel's changes keep their order."""
        if not len(changes.channel):
            return
        for readers in self._readers:
            reader = readers.take(changes.channel)
            order = np.argsort(reader, kind="stable")
            starts = np.flatnonzero(np.diff(reader[order])) + 1
            for start, end in pairwise([0, *starts.tolist(), len(order)]):
                number = reader.item(order.item(start))
                if number >= 0:
                    own = take(changes, order[start:end]) if len(starts) else changes
                    self._aligners[number].add(own)
