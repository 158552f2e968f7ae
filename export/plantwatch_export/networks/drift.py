"""Ridge regression for a target that drifts for reasons that no input shows."""

from collections.abc import Sequence

import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from plantwatch_export.networks.base import Pairs, Shape, tabulate
from plantwatch_export.networks.ridge import MOST_WINDOWS, PENALTIES, Ridge

GAINS = 0.02, 0.1, 0.2, 0.4, 0.7  # of the running mean that is taken for drift; 0.2 spans about five examples


class DriftRidge(Ridge):
    """Learns from how each example differs from those just before it, so drift is not put down to a slow input.

    A parabola then bends the linear output, since a concentration tends to change in proportion to itself.
    No setting is picked on validation data, which on few samples would be a matter of luck.
    """

    def __init__(self, shape: Shape, options: Ridge.Options) -> None:
        super().__init__(shape, options)
        self.bend = nn.Linear(2 * shape.outputs, shape.outputs)

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        features, targets = tabulate(train, self._features, MOST_WINDOWS)
        _fit(self.map, features, targets, [self.penalty] if self.penalty else PENALTIES)
        linear = self.map(features)
        self.low = linear.amin(0)
        self.high = linear.amax(0)
        _fit(self.bend, self._powers(linear), targets - linear, PENALTIES)

    def forward(self, windows: Tensor) -> Tensor:
        linear = super().forward(windows)
        output: Tensor = linear + self.bend(self._powers(linear))
        return output

    def _powers(self, linear: Tensor) -> Tensor:
        inside = linear.maximum(self.low).minimum(self.high)  # beyond the training range it goes on straight
        return torch.cat([linear, inside * inside], 1)


def _fit(layer: nn.Linear, features: Tensor, targets: Tensor, penalties: Sequence[float]) -> None:
    """Set `layer` to the mean of the fits for all gains and penalties, each counting by its marginal likelihood."""
    count = len(features)
    weights = []
    evidence = []
    for gain in GAINS:
        x, y = _less_drift(features, gain), _less_drift(targets, gain)
        spread, axes = _principal_axes(x)
        spread = spread.clamp(min=0)[:, None]  # [features, 1]
        along = axes.T @ (x.T @ y) / count  # [features, outputs]
        for penalty in penalties:
            shrunk = along / (spread + penalty)
            unexplained = (y.square().mean(0) - (along * shrunk).sum(0)).clamp(min=1e-12)
            complexity = (spread / penalty).log1p().sum()
            evidence.append(-((count - 1) * unexplained.log() + complexity) / 2)  # [outputs]; the level takes one
            weights.append(axes @ shrunk)
    weight = (torch.stack(evidence).softmax(0)[:, None] * torch.stack(weights)).sum(0)
    bias = (targets - features.double() @ weight).mean(0)
    layer.load_state_dict({"weight": weight.T, "bias": bias})


def _principal_axes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The variances `[axes]` and directions `[features, axes]` of `x: [examples, features]`."""
    count, features = x.shape
    if count >= features:
        spread, axes = torch.linalg.eigh(x.T @ x / count)
        return spread, axes
    # The cost is the cube of the matrix's size, and lab samples are often far fewer than a wide window's features.
    spread, mixes = torch.linalg.eigh(x @ x.T / count)
    return spread, nn.functional.normalize(x.T @ mixes, dim=0) * (spread > 1e-12 * spread[-1])


def _less_drift(values: Tensor, gain: float) -> Tensor:
    """Each row of `[examples, columns]` less the running mean of those before it."""
    start = values[: round(1 / gain)].mean(0)
    return torch.from_numpy(lfilter([1, -1], [1, gain - 1], (values - start).double().numpy(), axis=0))
