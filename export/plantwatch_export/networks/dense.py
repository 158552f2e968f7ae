"""Networks that see the window as one flat vector."""

from torch import Tensor, nn

from plantwatch_export.networks.base import Layers, Network, Shape, Width
from plantwatch_export.recipes.recipe import Share


class Linear(Network):
    """One linear map, fitted by gradient descent: logistic regression when the outputs are classes."""

    def __init__(self, shape: Shape, options: Network.Options) -> None:
        super().__init__(shape, options)
        self.map = nn.Linear(shape.window * shape.inputs, shape.outputs)

    def forward(self, windows: Tensor) -> Tensor:
        output: Tensor = self.map(windows.flatten(1))
        return output


class Dense(Network):
    """Fully connected layers."""

    class Options(Network.Options):
        width: Width = 64
        layers: Layers = 2
        dropout: Share = 0.0

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        self.stack = nn.Sequential(nn.Flatten())
        for size in [shape.window * shape.inputs] + [options.width] * (options.layers - 1):
            self.stack.extend([nn.Linear(size, options.width), nn.SiLU(), nn.Dropout(options.dropout)])
        self.stack.append(nn.Linear(options.width, shape.outputs))

    def forward(self, windows: Tensor) -> Tensor:
        output: Tensor = self.stack(windows)
        return output
