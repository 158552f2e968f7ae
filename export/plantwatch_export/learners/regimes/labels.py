"""TICC's label for every tick of a dataset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plantwatch.values.errors import UserError
from plantwatch_export.fitting.dataset import Dataset, Part
from plantwatch_export.fitting.split import any_within
from plantwatch_export.ticc import TICC


@dataclass(frozen=True)
class Found:
    labels: NDArray[np.intp]  # [ticks], numbered from the lowest readings to the highest; -1 for none
    kmeans: NDArray[np.intp]  # [ticks], in k-means' own numbers
    elbow: NDArray[np.float64]  # k-means' squared errors for 1, 2, ... clusters


def find_regimes(ticc: TICC, data: Dataset, part: NDArray[np.int8]) -> Found:
    """Fit on the training part, and label all parts."""
    window = ticc.window
    covered = any_within(np.pad(data.usable(window, data.inputs), (0, window)), 0, window - 1)[: len(data)]
    rows = np.where((covered & (part != Part.NONE))[:, None], data.rows(data.inputs), np.nan)
    starts = [span.start for span in data.spans[1:]]
    series = np.insert(rows, starts, np.nan, axis=0)  # a gap keeps each window within one run
    is_tick = np.insert(np.ones(len(data), bool), starts, False)
    is_train = np.insert(part == Part.TRAIN, starts, False)
    training = np.where(is_train[:, None], series, np.nan)[: np.flatnonzero(is_train).max(initial=window) + 1]
    try:
        ticc.fit(training)
    except ValueError:
        raise UserError("split: the train part has no usable window; give it a larger share, or more history") from None

    if ticc.n_clusters_ < 2:
        raise UserError(
            "the training part looks like one regime. To watch a machine in one steady state, use "
            'task = "health". Else use history in which the machine changes state; '
            "or set `clusters`, and lower `switch_cost` for short regimes or `sparsity` for subtle ones"
        )
    if ticc.n_clusters_ < (ticc.n_clusters or 0):
        data.notices.append(f"only {ticc.n_clusters_} of the {ticc.n_clusters} regimes asked for could be told apart")
    if not ticc.converged_:
        data.notices.append(f"the regimes' borders were still moving after {ticc.n_iter_} rounds")
    rank = np.append(np.argsort(np.argsort(ticc.means_.mean(axis=(1, 2)))), -1)
    kmeans = ticc.predict_kmeans(series)
    elbow = ticc.squared_errors(training) if ticc.n_clusters else ticc.elbow_
    return Found(rank[ticc.predict(series)[is_tick]], kmeans[is_tick], elbow)
