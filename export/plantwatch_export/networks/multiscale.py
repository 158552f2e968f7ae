"""The multi-scale CNN of Zhang, Zheng and Cui (2024), doi:10.16516/j.ceec.2023-361."""

import math
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from plantwatch_export.networks.base import Network, Shape, Width
from plantwatch_export.recipes.recipe import Share

GAIN = 30.0  # the tail of a ramp moves a signal by a few hundredths of its spread within a window
POOL = 3


class MultiscaleCnn(Network):
    """Parallel convolutions of several lengths, each with ReLU and max-pooling, then dense, dropout and logits.

    The window is first averaged down to a few steps, which cuts the cost tenfold and evens out quantised readings.
    The convolutions see each signal's level and, magnified, its movement about the window's mean.
    """

    class Options(Network.Options):
        steps: Width = 18
        kernels: Annotated[tuple[Width, ...], Meta(min_length=1, max_length=8)] = (3, 5, 9)
        width: Width = 8
        dense: Width = 32
        dropout: Share = 0.1

    averages: Tensor  # [steps, window]

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        steps = min(options.steps, shape.window)
        member = (torch.arange(shape.window) * steps // shape.window == torch.arange(steps)[:, None]).float()
        self.register_buffer("averages", member / member.sum(1, keepdim=True))
        self.scales = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(2 * shape.inputs, options.width, kernel, padding=kernel // 2),
                nn.ReLU(),
                nn.MaxPool1d(POOL, ceil_mode=True),
                nn.Flatten(),
            )
            for kernel in options.kernels
        )
        features = sum(options.width * math.ceil((steps + 1 - kernel % 2) / POOL) for kernel in options.kernels)
        self.head = nn.Sequential(
            nn.Linear(features, options.dense),
            nn.ReLU(),
            nn.Dropout(options.dropout),
            nn.Linear(options.dense, shape.outputs),
        )

    def forward(self, windows: Tensor) -> Tensor:
        levels = (self.averages @ windows).transpose(1, 2)
        movement = torch.tanh(GAIN * (levels - levels.mean(2, keepdim=True)))
        channels = torch.cat([levels, movement], 1)
        output: Tensor = self.head(torch.cat([scale(channels) for scale in self.scales], 1))
        return output
