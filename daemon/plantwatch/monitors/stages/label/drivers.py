"""The signals that changed a label."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes
from plantwatch.monitors.stages.label.envelope import Envelopes, Points, means_of
from plantwatch.monitors.stages.label.suspects import Ask, with_signal

DRIVERS = 3
_MINOR = 0.2  # a driver has at least this share of the strongest one's effect


class LabelChanges(NamedTuple):
    """`n` assets whose label has just changed."""

    asset: Indexes
    model: Indexes
    windows: NDArray[Any]  # [n, window, inputs], a copy
    probabilities: NDArray[Any]  # [n, labels]
    new: Indexes
    old: Indexes  # the latest label other than `unknown`, or -1
    suspect: Indexes


def find_drivers(envelopes: Envelopes, ask: Ask, changes: LabelChanges) -> Indexes:
    """`[n, DRIVERS]`: the signals behind each change, strongest first, then -1.

    Each signal in turn is put where the old label would have it, to see how much of the new label's lead goes with it.
    For `unknown`, which the network does not know, it is how much of the misfit goes.
    """
    asset, model, windows, probabilities, new, old, suspect = changes
    inputs, labels = windows.shape[2], probabilities.shape[1]
    runner_up = np.where(np.arange(labels) == new[:, None], -1, probabilities).argmax(1)
    old = np.where((old < 0) | (old == new), runner_up, old)
    points = Points(means_of(windows), model)
    left_out, _ = envelopes.each_left_out(points, old)
    effect = (envelopes.misfit(points, old)[..., None] - left_out).min(1)  # [n, inputs]

    implied = envelopes.implied(points, old)
    failed = suspect >= 0
    windows[failed] = with_signal(windows[failed], suspect[failed], implied[failed])
    if len(rows := np.flatnonzero(new < labels)):
        each = rows.repeat(inputs)
        signals = np.tile(np.arange(inputs), len(rows))
        altered = ask(with_signal(windows[each], signals, implied[each]), asset[each])
        lost = _lead(probabilities[each], new[each], old[each]) - _lead(altered, new[each], old[each])
        effect[rows] = lost.reshape(-1, inputs)
    effect[np.arange(inputs) == suspect[:, None]] = -np.inf

    order = np.argsort(-effect, axis=1)
    strongest = effect.max(1, keepdims=True)
    matters = np.take_along_axis(effect, order, 1) >= np.minimum(_MINOR * strongest, strongest)
    return np.pad(np.where(matters, order, -1), ((0, 0), (0, DRIVERS)), constant_values=-1)[:, :DRIVERS]


def _lead(probabilities: NDArray[Any], new: Indexes, old: Indexes) -> NDArray[Any]:
    logs = np.log(np.maximum(probabilities, 1e-37))
    rows = np.arange(len(logs))
    return np.asarray(logs[rows, new] - logs[rows, old])
