"""A historian that was down leaves no mark. Its silence must not pass for a value that held."""

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch.engine.intake import FAR_SLOWER, LEAST_LONGEST_AGE, Rules
from plantwatch.engine.log import History, Samples
from plantwatch.engine.runs import Runs
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER

LEAST_STEPS = 5  # between samples, before they show a pace


def with_holes(history: History, rules: Rules, following: Floats, *, up_to_now: bool) -> History:
    """The history of one source, with a bad sample where a value that never expires is no longer vouched for.

    That is where a signal has another value after a silence far longer than usual: one of all signals together, or its
    own at the end. `following: [channels]` has the values that come after the history.
    """
    channel, time, _, value, _ = history.samples
    if not len(channel):
        return history
    runs = Runs(channel)
    last = np.zeros(len(channel), bool)
    last[runs.ends] = True
    until = np.where(last, history.end, np.roll(time, -1))
    changes = value != np.where(last, following[channel], np.roll(value, -1))
    least = np.where(rules.longest_age[channel] < NEVER, rules.longest_age[channel], LEAST_LONGEST_AGE)

    # The first silence of all signals that each sample would have to hold across.
    moments = np.unique(np.append(time, history.end))
    steps = np.diff(moments)
    within = steps[moments[:-1] >= history.start]
    usual = int(np.quantile(within, 0.75)) if len(within) >= LEAST_STEPS else 0
    allowed = max(FAR_SLOWER * usual, int(least.min()))
    silences = np.append(moments[:-1][(steps > allowed) & (moments[1:] > history.start)], NEVER - allowed)
    ends = silences[np.searchsorted(silences, time)] + allowed

    # One signal's logging may have stopped while the others went on.
    count = np.bincount(channel)[channel[last]] - 1
    pace = (time[runs.ends] - time[runs.starts]) // np.maximum(count, 1) * (count >= LEAST_STEPS)
    ends[last] = np.minimum(ends[last], time[last] + np.maximum(FAR_SLOWER * pace, least[last]))

    if up_to_now:  # a historian that lacks a present value has not yet stored the last moments
        ends[last] = np.minimum(ends[last], time.max() + 1)

    lost = changes & (ends < until) & (rules.max_age[channel] == NEVER)
    if not lost.any():
        return history
    marks = Samples.of(channel[lost], ends[lost], 0, np.nan, Status.BAD)
    return History.of([history.samples, marks], history.start, history.end, complete=history.complete)
