"""Show a dead link at once, where ticks close long after their time.

Such ticks have had their samples by then, and would go on giving good results for as long as the lateness.
"""

from typing import Any, NamedTuple

import numpy as np

from plantwatch.engine.arrays import Flags, Indexes, Times
from plantwatch.engine.intake import Changes
from plantwatch.engine.log import join, take
from plantwatch.engine.quality import Reason, reason_of
from plantwatch.values.times import NEVER, SECOND

BLIP = 2 * SECOND  # a link that is back this soon costs no tick. Up to this lateness, alignment alone is as quick


class _Spans(NamedTuple):
    column: Indexes
    start: Times
    end: Times


class Outages:
    """When the links of an aligner's columns were down, by times of arrival."""

    def __init__(self, held: Changes) -> None:
        self.since: Times = np.where(reason_of(held.verdict) == Reason.LINK_DOWN, held.arrival, NEVER)  # [columns]
        self._ended = _Spans(np.zeros(0, np.intp), np.zeros(0, np.int64), np.zeros(0, np.int64))

    def add(self, columns: Any, changes: Changes) -> None:
        """`changes` hold for each column either one link event or its samples."""
        down = (reason_of(changes.verdict) == Reason.LINK_DOWN) & ~changes.timed  # not another monitor's result
        back = ~down & (self.since[columns] < NEVER)
        if back.any():
            ended, first = np.unique(columns[back], return_index=True)
            spans = _Spans(ended, self.since[ended], changes.arrival[back][first])
            self._ended = join([self._ended, take(spans, spans.end > spans.start + BLIP)])
            self.since[ended] = NEVER
        if down.any():
            np.minimum.at(self.since, columns[down], changes.arrival[down])

    def down_at(self, closes: Times) -> Flags:
        """`[ticks, columns]`, for ticks that close at these times. Each tick is asked for once, in order."""
        closes = closes[:, None]
        ended = self._ended
        down: Flags = closes - BLIP > self.since
        if len(ended.column):
            np.logical_or.at(down.T, ended.column, ((closes - BLIP > ended.start) & (closes < ended.end)).T)
            self._ended = take(ended, ended.end > closes.max(initial=0))
        return down
