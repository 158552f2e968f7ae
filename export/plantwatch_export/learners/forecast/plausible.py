"""What a forecast and its interval can be, however unsure the model is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

BEYOND = 0.2  # of an output's range: how far past it an interval may reach
AT_ZERO = 0.01  # of its range
RESTING = 0.05  # the share of its values at zero, from which an output is taken to go no lower

Range = tuple[float, float]


class Plausible(nn.Module):
    """Each output has the range that it was seen in, and one that it cannot leave. Both are `[outputs, 1]`."""

    seen_low: Tensor
    seen_high: Tensor
    floor: Tensor
    ceiling: Tensor

    def __init__(self, values: NDArray[Any], declared: Sequence[Range | None]) -> None:
        """`values: [ticks, outputs]` may hold NaN. `declared` are the signals' own ranges."""
        super().__init__()
        low = np.nanmin(values, 0)
        high = np.nanmax(values, 0)
        floor, ceiling = np.array([each or (-np.inf, np.inf) for each in declared]).T
        near = AT_ZERO * (high - low)
        rests = (low >= -near) & (np.mean(np.abs(values) <= near, 0) >= RESTING)  # as a flow or sunlight does
        floor = np.where(rests, np.maximum(floor, np.minimum(low, 0)), floor)
        for name, each in {"seen_low": low, "seen_high": high, "floor": floor, "ceiling": ceiling}.items():
            self.register_buffer(name, torch.tensor(each).float()[:, None])

    def forward(self, last: Tensor, forecast: Tensor) -> tuple[Tensor, Tensor]:
        """The forecast, kept possible, and the `[batch, outputs, 2]` bounds of its interval.

        The range grows to hold the `last` value and the forecast, so a plant that has left it is still followed.
        """
        floor = self.floor.minimum(last)
        forecast = forecast.maximum(floor).minimum(self.ceiling)
        low = forecast.amin(2, keepdim=True).minimum(last).minimum(self.seen_low)
        high = forecast.amax(2, keepdim=True).maximum(last).maximum(self.seen_high)
        beyond = BEYOND * (high - low)
        return forecast, torch.cat([(low - beyond).maximum(floor), (high + beyond).minimum(self.ceiling)], 2)
