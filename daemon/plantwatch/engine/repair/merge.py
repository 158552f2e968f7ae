"""Which rows of a window give way to history. What was heard live stays, unless history knows something newer."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags
from plantwatch.engine.quality import FIRST_BAD, Reason
from plantwatch.engine.runs import held, running_max

# By reason: the row lacks samples. The other reasons are about samples that did come.
LACKING = np.isin(
    np.arange(256),
    [Reason.FILLED, Reason.GAP, Reason.WARMING_UP, Reason.EXPIRED, Reason.STALE, Reason.CLOCK_SKEW, Reason.LINK_DOWN],
)


class Cells(NamedTuple):
    values: NDArray[Any]  # [steps, assets, inputs]
    reasons: NDArray[np.uint8]


class Reach(NamedTuple):
    """How far an incomplete history goes. Later samples may be on their way, or lost."""

    passed: Flags  # [steps, assets, inputs]: it has a sample at or after the row's tick
    entered: Flags  # it has one after the tick before
    expires: Flags  # [assets, inputs]: the signal has a max_age, which limits how long its last sample holds


def merge(live: Cells, past: Cells, offered: Flags, means: Flags, reach: Reach | None) -> tuple[Cells, Flags]:
    """The window with history in it, and which of its cells are from history.

    `offered: [steps]` are the rows that history is for, `means: [inputs]`, and `reach` is None if it is complete.
    """
    heard = ~LACKING[live.reasons] & (live.reasons != Reason.LATE)
    usable = past.reasons < FIRST_BAD
    live_news, past_news = _latest_news(live, heard), _latest_news(past, usable)
    newer = past_news > live_news

    failed = held(live.reasons, ~heard, np.zeros_like(live.reasons[0])) >= FIRST_BAD  # the last thing heard
    whole = past.reasons != Reason.FILLED
    filled = ~heard & (whole | LACKING[live.reasons]) & (newer | ~failed)
    overtaken = heard & newer & whole  # it was held while its samples did not reach us
    if reach:
        came_back_with = held(live.values[::-1], ~heard[::-1], np.full_like(live.values[0], np.nan))[::-1]
        filled &= (past_news >= live_news) & (reach.passed | reach.expires | (past.values == came_back_with))
        taken = filled | (overtaken & reach.entered)
        # A late row counts as good once it is not the newest, and gives way again if more samples come.
        past = past._replace(reasons=np.maximum(past.reasons, np.uint8(Reason.LATE)))
    else:
        taken = filled | overtaken
        # A mean at the edge of a gap may have lost a few samples, and still have passed for good.
        taken |= _beside(taken & usable) & means & (past.reasons == Reason.GOOD) & (live.reasons < FIRST_BAD)
    taken &= usable & offered[:, None, None]
    return Cells(np.where(taken, past.values, live.values), np.where(taken, past.reasons, live.reasons)), taken


def _latest_news(cells: Cells, known: Flags) -> NDArray[np.int32]:
    """For each cell, the latest row up to it at which the signal came back, failed, or took a new value."""
    bad = cells.reasons >= FIRST_BAD
    differs = (bad[1:] != bad[:-1]) | (~bad[1:] & (cells.values[1:] != cells.values[:-1]))
    latest = np.zeros(known.shape, np.int32)
    latest[1:] = (known[1:] & (differs | ~known[:-1])) * np.arange(1, len(known), dtype=np.int32)[:, None, None]
    running_max(latest)
    return latest


def _beside(rows: Flags) -> Flags:
    """The row after any of these, and the two before: a held mean shows as held only from its second row."""
    near = np.zeros_like(rows)
    near[1:] |= rows[:-1]
    near[:-1] |= rows[1:]
    near[:-2] |= rows[2:]
    return near
