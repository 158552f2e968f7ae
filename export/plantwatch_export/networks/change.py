"""Forecast networks that predict the change from the last value. Each sees the window in its own way.

They work under `learners.forecast.scaling.FromLastValue`, which gives every step as its distance from the newest, and
puts the signals' levels in the newest row.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from plantwatch_export.networks.base import Network, Pairs, Penalty, Shape, Solved, Width, span_means
from plantwatch_export.networks.ridge import MOST_FEATURES, Moments, solve_ridge
from plantwatch_export.recipes.recipe import Share

MOST_CURVES = 100_000  # that a least-squares fit looks at
QUIET = 0.03  # of a signal's usual change: the least movement that a window is scaled by


def past_and_level(windows: Tensor) -> tuple[Tensor, Tensor]:
    """Part `[batch, window, inputs]` into distances `[batch, inputs, window]` and levels `[batch, inputs, 1]`."""
    signals = windows.transpose(1, 2)
    level = signals[:, :, -1:]
    return torch.cat([signals[:, :, :-1], level * 0], 2), level


def standardised(past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each curve of `[..., window]` scaled by itself, with its mean and its spread."""
    mean = past.mean(-1, keepdim=True)
    spread = (past - mean).square().mean(-1, keepdim=True).sqrt() + QUIET
    return (past - mean) / spread, mean, spread


def flat(curves: Tensor) -> Tensor:
    """`[batch, targets, horizon]` as a network's output, step after step."""
    return curves.transpose(1, 2).flatten(1)


def curves_of(output: Tensor, horizon: int) -> Tensor:
    """The inverse of `flat`."""
    return output.reshape(output.shape[0], horizon, -1).transpose(1, 2)


def from_zero(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts by predicting nothing, so that training departs from a sound guess."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


class PlantState(nn.Module):
    """A short description of a whole window: each signal's level, and how far it has come over lengthening spans."""

    spans: Tensor

    def __init__(self, shape: Shape, spans: int, knee: float) -> None:
        """Movement beyond `knee` usual changes counts by its logarithm, so that one transient cannot drown the rest."""
        super().__init__()
        self.register_buffer("spans", span_means(shape.window, spans)[:-1].T / knee)
        self.size = shape.inputs * min(spans, shape.window)

    def forward(self, windows: Tensor) -> Tensor:
        past, level = past_and_level(windows)
        if not self.spans.numel():
            return level.flatten(1)
        moved = past @ self.spans
        return torch.cat([moved.sign() * moved.abs().log1p() * 0.6, level], 2).flatten(1)


class LeastSquares(Solved):
    """A linear map of `features`, without a constant term: a plant at rest is forecast to stay at rest.

    Lively windows have larger errors, so the fit gives them less weight.
    """

    class Options(Solved.Options):
        penalty: Penalty | None = None  # None: the best on validation data

    def __init__(self, shape: Shape, options: Options, features: int, outputs: int) -> None:
        super().__init__(shape, options)
        self.penalty = options.penalty
        self.map = nn.Linear(features, outputs)

    def rows(self, pairs: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of features and their targets."""
        raise NotImplementedError

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        def weighted(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            weight = (x.square().mean(1, keepdim=True).sqrt() + 0.1).rsqrt()
            return x * weight, y * weight

        fitted = Moments.of(weighted(*batch) for batch in self.rows(train))
        held_out = Moments.of(self.rows(validation)) if validation else None
        self.penalty = solve_ridge(self.map, replace(fitted, x=fitted.x * 0, y=fitted.y * 0), held_out, self.penalty)


class Direct(LeastSquares):
    """One linear map, shared by all signals, from a signal's own past to its whole horizon."""

    spans: Tensor

    def __init__(self, shape: Shape, options: LeastSquares.Options) -> None:
        spans = span_means(shape.window, MOST_FEATURES).T
        super().__init__(shape, options, spans.shape[1], shape.horizon)
        self.register_buffer("spans", spans, persistent=False)

    def rows(self, pairs: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
        for windows, targets in pairs.batches(MOST_CURVES // len(self.shape.follows)):
            yield self._features(windows).flatten(0, 1), curves_of(targets, self.shape.horizon).flatten(0, 1)

    def forward(self, windows: Tensor) -> Tensor:
        return flat(self.map(self._features(windows)))

    def _features(self, windows: Tensor) -> Tensor:
        past = past_and_level(windows)[0][:, list(self.shape.follows)]
        return past @ self.spans if self.shape.window > MOST_FEATURES else past


class Coupled(LeastSquares):
    """A linear map from the recent movements of all signals, for outputs that follow others.

    Older movements are scaled down, so the penalty holds their weights nearer zero (a Minnesota prior).
    """

    moves: Tensor  # [moves, window - 1]: the differences between neighbouring spans
    scale: Tensor  # [moves, inputs]

    def __init__(self, shape: Shape, options: LeastSquares.Options) -> None:
        spans = span_means(shape.window, min(16, max(MOST_FEATURES // shape.inputs, 2)))
        moves = spans.diff(dim=0) if shape.window > 1 else spans * 0
        moves[:, -1] = 0  # that row holds the levels
        super().__init__(shape, options, len(moves) * shape.inputs, shape.outputs)
        self.register_buffer("moves", moves)
        self.register_buffer("scale", torch.ones(len(moves), shape.inputs))

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        size = torch.cat([self.moves @ windows for windows, _ in train.batches(4000)]).square().mean(0).sqrt()
        age = torch.arange(len(size), 0, -1)[:, None]
        self.scale = torch.where(size > 0, 1 / (age * (size + QUIET)), 0)
        super().solve(train, validation, seed)

    def rows(self, pairs: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
        return ((self._features(windows), targets) for windows, targets in pairs.batches(MOST_CURVES // 5))

    def forward(self, windows: Tensor) -> Tensor:
        output: Tensor = self.map(self._features(windows))
        return output

    def _features(self, windows: Tensor) -> Tensor:
        return (self.moves @ windows * self.scale).flatten(1)


class Pattern(Network):
    """A small dense network, shared by all signals, that continues the shape of a signal's own past."""

    class Options(Network.Options):
        width: Width = 128
        dropout: Share = 0.2

    recency: Tensor

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        width = options.width
        self.register_buffer("recency", 3 * (torch.arange(shape.window, 0, -1) / 8).clamp(min=1).rsqrt())
        self.signal = nn.Parameter(torch.zeros(len(shape.follows), width))
        self.curve, self.size = nn.Linear(shape.window, width), nn.Linear(2, width)
        self.hidden = nn.Linear(width, width)
        self.activation = nn.Sequential(nn.SiLU(), nn.Dropout(options.dropout))
        self.head = from_zero(width, shape.horizon)
        self.straight = from_zero(shape.window, shape.horizon)

    def forward(self, windows: Tensor) -> Tensor:
        past, level = past_and_level(windows[:, :, list(self.shape.follows)])
        curve, mean, spread = standardised(past)
        curve = curve * self.recency
        hidden = self.activation(self.curve(curve) + self.signal + self.size(torch.cat([level, spread.log()], 2)))
        hidden = hidden + self.activation(self.hidden(hidden))
        return flat(mean + spread * (self.straight(curve) + self.head(hidden)))


class State(Network):
    """A dense network from the state of the whole plant to smooth curves: it learns what follows what."""

    class Options(Network.Options):
        width: Width = 128
        dropout: Share = 0.1

    smooth: Tensor  # [points, horizon]

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        state = PlantState(shape, spans=12, knee=0.3)
        width = options.width
        points = torch.logspace(0, 1, 8, base=shape.horizon).round().unique()
        self.register_buffer("smooth", _between(points, shape.horizon))
        self.stack = nn.Sequential(
            *(state, nn.Linear(state.size, width), nn.SiLU(), nn.Dropout(options.dropout)),
            *(nn.Linear(width, width), nn.SiLU(), from_zero(width, len(shape.follows) * len(points))),
        )

    def forward(self, windows: Tensor) -> Tensor:
        return flat(self.stack(windows).reshape(windows.shape[0], len(self.shape.follows), -1) @ self.smooth)


def _between(points: Tensor, horizon: int) -> Tensor:
    """`[points, horizon]`, to draw straight lines through values at these steps."""
    steps = np.arange(1, horizon + 1)
    return torch.tensor(np.array([np.interp(steps, points.numpy(), one) for one in np.eye(len(points))])).float()
