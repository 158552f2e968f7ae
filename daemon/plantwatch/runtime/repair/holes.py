"""A historian that was down leaves no mark. Its silence must not pass for a value that held."""

from itertools import pairwise

import numpy as np

from plantwatch.engine.arrays import Floats, Indexes, Times
from plantwatch.engine.intake import FAR_SLOWER, LEAST_LONGEST_AGE, Rules
from plantwatch.engine.log import History, Samples, take
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER, SECOND

LEAST_STEPS = 5  # between a signal's samples, before they show its pace
LEAST_SILENCE = SECOND


def with_holes(history: History, rules: Rules, following: Floats, firsts: Indexes, *, up_to_now: bool) -> History:
    """The history of one source, with a bad sample where a value that never expires is no longer vouched for.

    `following: [channels]` has the values that come after the history, and `firsts` each asset's first channel.
    Each asset is judged alone, since a historian may have lost one controller and not the others.
    """
    samples = history.samples
    edges = np.unique(np.append(np.searchsorted(samples.channel, firsts), len(samples.channel)))
    assets = (history._replace(samples=take(samples, slice(*span))) for span in pairwise(edges.tolist()))
    marks = [_holes(each, rules, following, up_to_now=up_to_now) for each in assets]
    if not any(len(each.channel) for each in marks):
        return history
    return History.of([samples, *marks], history.start, history.end, complete=history.complete)


def _holes(history: History, rules: Rules, following: Floats, *, up_to_now: bool) -> Samples:
    """Where a signal has another value after a silence far longer than usual: one of all, or its own at the end."""
    channel, time, _, value, _ = history.samples
    last = np.diff(channel, append=-1) != 0  # of its signal
    until = np.where(last, history.end, np.roll(time, -1))
    changes = value != np.where(last, following[channel], np.roll(value, -1))

    channels = channel[last]
    signal = np.cumsum(last) - last  # its place among `channels`
    pace = _pace(signal[~last], (until - time)[~last], len(channels))
    unpaced = np.where(rules.longest_age[channels] < NEVER, rules.longest_age[channels], LEAST_LONGEST_AGE)
    paced = np.maximum(FAR_SLOWER * pace, np.maximum(3 * rules.interval[channels], LEAST_SILENCE))
    allowed = np.where(pace > 0, paced, unpaced)  # [channels], the longest silence of each
    if (pace > 0).any():
        usual, longest = int(pace[pace > 0].min()), int(allowed[pace > 0].min())
    else:
        usual, longest = 0, int(allowed.min())

    # The first silence of all signals that each sample would have to hold across.
    moments = np.unique(np.append(time, history.end))
    silences = moments[:-1][(np.diff(moments) > longest) & (moments[1:] > history.start)]
    ends = np.append(silences + usual + 1, NEVER)[np.searchsorted(silences, time)]

    # One signal's logging may have stopped while the others went on.
    stopped = history.end - time[last] > allowed
    ends[last] = np.minimum(ends[last], np.where(stopped, time[last] + pace + 1, NEVER))
    if up_to_now:  # a historian that lacks a present value has not yet stored the last moments
        ends[last] = np.minimum(ends[last], time.max() + 1)

    lost = changes & (ends < until) & (rules.max_age[channel] == NEVER)
    return Samples.of(channel[lost], ends[lost], 0, np.nan, Status.BAD)


def _pace(channel: Times, steps: Times, size: int) -> Times:
    """By channel, the step between samples that a quarter of its steps exceed; 0 where they are too few."""
    counts = np.bincount(channel, minlength=size)
    known = counts >= LEAST_STEPS
    pace = np.zeros(size, np.int64)
    pace[known] = steps[np.lexsort((steps, channel))][(counts.cumsum() - counts + 3 * (counts - 1) // 4)[known]]
    return pace
