"""How far each signal is from what the others imply in normal running, as features for a network."""

import numpy as np
import torch
from torch import Tensor, nn

from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch_export.fitting.examples import Examples

MOST_ROWS = 50_000
RIDGE = 1e-3  # of a signal's variance in normal running
ROUNDS = 3


class Departures(nn.Module):
    """`[batch, window, inputs]` -> `[batch, 4, inputs]`.

    They are each signal's departure over the window and over its newest fifth, and the scatter of the departure and
    of the signal itself. A small fault hides in a signal's level, which moves with the load, but not in these.
    """

    centre: Tensor  # [inputs]
    spread: Tensor  # [inputs]
    weights: Tensor  # [inputs, inputs]
    spans: Tensor  # [2, window]

    def __init__(self, train: Examples, normal: Flags) -> None:
        """`normal: [examples]`."""
        super().__init__()
        stride = len(train) // MOST_ROWS + 1
        chosen = np.union1d(np.arange(0, len(train), stride), normal.argmax())
        rows = train.rows[train.ticks[chosen]].astype(np.float64)
        normal = normal[chosen]
        centre = rows[normal].mean(0)
        spread = np.maximum(rows[normal].std(0), 0.01 * rows.std(0))
        spread[spread == 0] = 1
        state = np.unique(train[chosen].y(), axis=0, return_inverse=True)[1].ravel()
        weights = _fit_weights((rows - centre) / spread, np.where(normal, -1, state))

        newest = max(train.window // 5, 1)
        spans = np.ones((2, train.window))
        spans[1, :-newest] = 0
        spans /= spans.sum(1, keepdims=True)
        for name, values in {"centre": centre, "spread": spread, "weights": weights, "spans": spans}.items():
            self.register_buffer(name, torch.tensor(values).float())

    def forward(self, windows: Tensor) -> Tensor:
        scaled = (windows - self.centre) / self.spread
        departure = scaled @ self.weights
        return torch.cat([self.spans @ departure, self._scatter(departure), self._scatter(scaled)], 1)

    def _scatter(self, values: Tensor) -> Tensor:
        mean = self.spans[:1]
        offsets = values - mean @ values
        return (mean @ (offsets * offsets)).sqrt()


def _fit_weights(rows: Floats, state: Indexes) -> Floats:
    """`rows @ weights` is each signal less its regression on the others, in normal running's standard deviations.

    `state: [rows]` numbers the labels, with -1 for normal. A fit to normal rows alone would know them by heart where
    they are few, and all later normal running would look odd. So other rows count too, as far as they scatter alike.
    """
    normal = state < 0
    offsets = rows.copy()
    for each in np.unique(state):
        offsets[state == each] -= rows[state == each].mean(0)
    share = normal.astype(float)
    for _ in range(ROUNDS + 1):
        covariance = (offsets.T * share) @ offsets / share.sum()
        precision = np.linalg.inv(covariance + RIDGE * np.eye(len(covariance)))
        distance = ((offsets @ precision) * offsets).sum(1) + 1e-9
        share = np.minimum(np.median(distance[normal]) / distance, 1) ** 2
    weights: Floats = precision / np.sqrt(np.diag(precision))
    return weights
