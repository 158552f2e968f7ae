"""Forecast networks see, and predict, changes from the last value: so a level that training never saw does no harm."""

import torch
from torch import Tensor

from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Scaling

MOST_WINDOWS = 20_000


class FromLastValue(Scaling):
    """Each step becomes its distance from the newest, in units of the signal's usual change over the horizon.

    The newest row would be all zeros, so it holds the standardised levels instead.
    """

    change: Tensor  # [inputs], engineering units

    def __init__(self, train: Examples) -> None:
        super().__init__(train)
        self.horizon = train.targets.horizon
        self.own = [train.inputs.index(name) for name in train.targets.names]
        ticks = train.thin(MOST_WINDOWS).ticks
        ahead = ticks + 1 + ticks % self.horizon
        moved = torch.from_numpy(train.rows[ahead] - train.rows[ticks]) / self.input_spread
        squares = moved.square().nanmean(0).nan_to_num()
        # With a share of what is usual among the outputs, a signal that hardly moved in training is not blown up.
        self.register_buffer("change", ((squares + squares[self.own].mean()) / 2 + 1e-8).sqrt() * self.input_spread)

    def inputs(self, windows: Tensor) -> Tensor:
        last = windows[:, -1:]
        return torch.cat([(windows[:, :-1] - last) / self.change, super().inputs(last)], 1)

    def outputs(self, scaled: Tensor, windows: Tensor) -> Tensor:
        return (self._steps(scaled) * self.change[self.own] + windows[:, -1:, self.own]).flatten(1)

    def targets(self, targets: Tensor, windows: Tensor) -> Tensor:
        return ((self._steps(targets) - windows[:, -1:, self.own]) / self.change[self.own]).flatten(1)

    def _steps(self, flat: Tensor) -> Tensor:
        return flat.reshape(-1, self.horizon, len(self.own))
