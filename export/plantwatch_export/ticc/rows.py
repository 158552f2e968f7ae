"""From the labels of windows to those of rows."""

from itertools import pairwise

import numpy as np

from plantwatch_export.ticc.toeplitz import Floats
from plantwatch_export.ticc.viterbi import Labels

_STEP = 0.9  # the share of the variance that a step explains; on a straight ramp, two levels explain 0.75


def label_rows(labels: Labels, series: Floats, window: int) -> Labels:
    """Give each row of `series` the label of the window centred on it, or -1 where no labelled window covers it."""
    rows = np.full(len(series), -1)
    for start, end in np.flatnonzero(np.diff(labels >= 0, prepend=False, append=False)).reshape(-1, 2):
        own = slice(start, end + window - 1)
        rows[own] = np.pad(_without_straddlers(labels[start:end], window), (window // 2, (window - 1) // 2), "edge")
        _snap_to_steps(rows[own], series[own], window)
    return rows


def _without_straddlers(labels: Labels, window: int) -> Labels:
    """The windows across a step look like neither side, and may fall to a third cluster.

    A segment whose windows all share two rows is no more than that, so its neighbours meet in its middle.
    """
    labels = labels.copy()
    for start, end in pairwise(np.flatnonzero(np.diff(labels)) + 1):
        if end - start < window:
            middle = (start + end + 1) // 2
            labels[start:middle], labels[middle:end] = labels[start - 1], labels[end]
    return labels


def _snap_to_steps(labels: Labels, series: Floats, window: int) -> None:
    """Move each border onto a clear step within half a window, since one side tends to take every window across it."""
    borders = [0, *np.flatnonzero(np.diff(labels)) + 1, len(labels)]
    for index in range(1, len(borders) - 1):
        border = borders[index]
        start = max(borders[index - 1], border - window)
        end = min(borders[index + 1], border + window)
        centred = series[start:end] - series[start:end].mean(axis=0)
        before = np.arange(1, end - start)
        explained = np.square(centred.cumsum(axis=0)[:-1]).sum(axis=1) * (1 / before + 1 / before[::-1])
        step = start + 1 + int(explained.argmax())
        if abs(step - border) <= window // 2 and explained.max() > _STEP * np.square(centred).sum():
            labels[start:step], labels[step:end] = labels[start], labels[end - 1]
            borders[index] = step
