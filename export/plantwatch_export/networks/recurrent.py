"""Recurrent networks, read out at the window's last step. Each exports as one fused ONNX operator per layer."""

from collections.abc import Callable
from typing import Annotated, ClassVar

from msgspec import Meta
from torch import Tensor, nn

from plantwatch_export.networks.base import Layers, Network, Shape, Width
from plantwatch_export.recipes.recipe import Share


class Recurrent(Network):
    """Recurrent layers, an optional hidden layer with a sigmoid, and a linear output."""

    class Options(Network.Options):
        width: Width = 32
        layers: Layers = 1
        dense: Annotated[int, Meta(ge=0, le=4096)] = 0  # width of the hidden layer; 0 for none
        dropout: Share = 0.0

    cell: ClassVar[Callable[..., nn.Module]]

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        between = options.dropout if options.layers > 1 else 0.0
        self.steps = type(self).cell(shape.inputs, options.width, options.layers, batch_first=True, dropout=between)
        self.head = nn.Sequential(nn.Dropout(options.dropout))
        if options.dense:
            self.head.extend([nn.Linear(options.width, options.dense), nn.Sigmoid()])
        self.head.append(nn.Linear(options.dense or options.width, shape.outputs))

    def forward(self, windows: Tensor) -> Tensor:
        output: Tensor = self.head(self.steps(windows)[0][:, -1])
        return output


class Rnn(Recurrent):
    cell = nn.RNN


class Gru(Recurrent):
    cell = nn.GRU


class Lstm(Recurrent):
    cell = nn.LSTM
