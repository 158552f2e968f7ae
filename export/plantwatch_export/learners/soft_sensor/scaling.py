"""Soft-sensor networks see no input far beyond its training range."""

import torch
from torch import Tensor

from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Scaling

BEYOND = 0.5  # of an input's training range; a result is uncertain well before that
MOST_WINDOWS = 20_000


class WithinReach(Scaling):
    """A set point that hardly moved in training has a weight that is mere noise, and one real move would blow it up."""

    low: Tensor  # [inputs], engineering units
    high: Tensor

    def __init__(self, train: Examples) -> None:
        super().__init__(train)
        batches = (batch.tensors()[0].flatten(0, 1) for batch in train.thin(MOST_WINDOWS).batches())
        low, high = torch.cat([torch.stack(rows.aminmax(dim=0)) for rows in batches]).aminmax(dim=0)
        self.register_buffer("low", low - BEYOND * (high - low))
        self.register_buffer("high", high + BEYOND * (high - low))

    def inputs(self, windows: Tensor) -> Tensor:
        return super().inputs(windows.maximum(self.low).minimum(self.high))
