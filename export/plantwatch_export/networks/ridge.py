"""Ridge regression in closed form."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from plantwatch_export.networks.base import Pairs, Penalty, Shape, Solved, span_means
from plantwatch_export.recipes.recipe import Count

PENALTIES = [10 ** (power / 2) for power in range(-16, 5)]  # per example, on features of about unit size
MOST_FEATURES = 1024  # the solve costs their cube
MOST_WINDOWS = 100_000


@dataclass(frozen=True)
class Moments:
    """The means that least squares needs, in float64, of features `x` and targets `y`."""

    x: Tensor  # [features]
    y: Tensor  # [outputs]
    xx: Tensor  # [features, features]
    xy: Tensor  # [features, outputs]

    @classmethod
    def of(cls, batches: Iterable[tuple[Tensor, Tensor]]) -> Self:
        """From batches of `[batch, features]` and `[batch, outputs]`."""
        sums: list[Tensor] = []
        count = 0
        for features, targets in batches:
            x, y = features.double(), targets.double()
            terms = [x.sum(0), y.sum(0), x.T @ x, x.T @ y]
            sums = [total.add_(term) for total, term in zip(sums, terms, strict=True)] if sums else terms
            count += len(x)
        return cls(*(total / count for total in sums))

    def error(self, weight: Tensor, bias: Tensor) -> float:
        """The squared error of `x @ weight + bias`, less a constant that no fit changes."""
        slopes = (weight * (self.xx @ weight - 2 * self.xy)).sum()
        return float(slopes + (bias * (2 * self.x @ weight + bias - 2 * self.y)).sum())


def solve_ridge(layer: nn.Linear, train: Moments, validation: Moments | None, penalty: float | None) -> float:
    """Set `layer` to the ridge fit and return the penalty: the given one, or else the best on `validation`."""
    spread, axes = torch.linalg.eigh(train.xx - torch.outer(train.x, train.x))
    along = axes.T @ (train.xy - torch.outer(train.x, train.y))

    def fit(penalty: float) -> tuple[Tensor, Tensor]:
        weight = axes @ (along / (spread.clamp(min=0) + penalty)[:, None])
        return weight, train.y - train.x @ weight

    if penalty is None:
        penalty = min(PENALTIES, key=lambda each: (validation or train).error(*fit(each)))
    weight, bias = fit(penalty)
    layer.load_state_dict({"weight": weight.T, "bias": bias})
    return penalty


class Ridge(Solved):
    """A linear map of the window. In a large one the older steps are averaged in spans first."""

    class Options(Solved.Options):
        penalty: Penalty | None = None  # None: the best on validation data
        spans: Count | None = None  # None: as many as give MOST_FEATURES, up to `most_spans`
        most_spans: Count = MOST_FEATURES

    spans: Tensor

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        self.penalty = options.penalty
        affordable = min(max(MOST_FEATURES // shape.inputs, 1), options.most_spans)
        self.register_buffer("spans", span_means(shape.window, options.spans or affordable))
        self.map = nn.Linear(len(self.spans) * shape.inputs, shape.outputs)

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        held_out = Moments.of(self._flat(validation)) if validation else None
        self.penalty = solve_ridge(self.map, Moments.of(self._flat(train)), held_out, self.penalty)

    def forward(self, windows: Tensor) -> Tensor:
        output: Tensor = self.map(self._features(windows))
        return output

    def _features(self, windows: Tensor) -> Tensor:
        return (windows if len(self.spans) == self.shape.window else self.spans @ windows).flatten(1)

    def _flat(self, pairs: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
        return ((self._features(windows), targets) for windows, targets in pairs.batches(MOST_WINDOWS))
