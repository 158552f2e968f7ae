"""The guesses that any model has to beat."""

import torch
from torch import Tensor

from plantwatch.values.errors import UserError
from plantwatch_export.networks.base import Pairs, Shape, Solved, one_hot


class Constant(Solved):
    """The training mean, or the share of each class, whatever the window holds."""

    value: Tensor

    def __init__(self, shape: Shape, options: Solved.Options) -> None:
        super().__init__(shape, options)
        self.register_buffer("value", torch.zeros(shape.outputs))

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        heads = self.shape.heads
        total = torch.zeros(self.shape.outputs, dtype=torch.float64)
        count = 0
        for _, targets in train.batches(most=100_000):
            total += (one_hot(targets, heads) if heads else targets).sum(0)
            count += len(targets)
        mean = (total / count).float()
        self.value = mean.clamp(min=1e-6).log() if heads else mean

    def forward(self, windows: Tensor) -> Tensor:
        return self.value.expand(windows.shape[0], -1)


class LastValue(Solved):
    """Each target stays where it is now."""

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        if not self.shape.follows:
            raise UserError('"last_value" needs every output to be an input too; add them to `inputs`')

    def forward(self, windows: Tensor) -> Tensor:
        return windows[:, -1, list(self.shape.follows)].repeat(1, max(self.shape.horizon, 1))
