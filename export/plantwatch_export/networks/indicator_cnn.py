"""The cooling-water paper's CNN, which slides along the indicators of a sample and not along time."""

from torch import Tensor, nn

from plantwatch_export.networks.base import Network, Shape, Width
from plantwatch_export.recipes.recipe import Share


class IndicatorCnn(Network):
    """Three stages of convolution and max-pooling, then two dense layers. The window's steps are its channels.

    Dropout follows every layer but the last.
    """

    class Options(Network.Options):
        channels: Width = 16  # of the first stage; each later one doubles them
        width: Width = 64
        dropout: Share = 0.02  # it acts four times over

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        self.stack = nn.Sequential()
        channels = shape.window
        length = shape.inputs
        for stage in range(3):
            wider = options.channels * 2**stage
            self.stack.extend(
                [nn.Conv1d(channels, wider, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2, padding=length % 2)]
            )
            self.stack.append(nn.Dropout(options.dropout))
            channels = wider
            length = (length + 1) // 2
        self.stack.extend([nn.Flatten(), nn.Linear(channels * length, options.width), nn.ReLU()])
        self.stack.extend([nn.Dropout(options.dropout), nn.Linear(options.width, shape.outputs)])

    def forward(self, windows: Tensor) -> Tensor:
        output: Tensor = self.stack(windows)
        return output
