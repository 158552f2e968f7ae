"""A network between its scalers: engineering units in, engineering units or logits out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plantwatch_export.fitting.examples import Examples
from plantwatch_export.networks.base import Network, Shape

MOST_ROWS = 200_000  # more would not move a mean


def mean_and_spread(values: NDArray[Any]) -> tuple[Tensor, Tensor]:
    """Of each column of `[rows, columns]`. A constant column gets a spread of 1."""
    mean, spread = values.mean(0, dtype=np.float64), values.std(0, dtype=np.float64)
    return torch.tensor(mean).float(), torch.tensor(np.where(np.ptp(values, axis=0) > 0, spread, 1.0)).float()


class Scaling(nn.Module):
    """Standardises inputs and targets by the training part. It is part of the exported graph.

    A subclass may scale each window by itself, or add features: the network is sized to what `inputs` returns.
    """

    input_mean: Tensor  # [inputs]
    input_spread: Tensor
    target_mean: Tensor  # [outputs], flat like a network's; 0 and 1 for logits
    target_spread: Tensor

    def __init__(self, train: Examples) -> None:
        super().__init__()
        ticks = train.thin(MOST_ROWS).ticks
        targets = train.targets
        mean, spread = mean_and_spread(train.rows[ticks])
        self.register_buffer("input_mean", mean)
        self.register_buffer("input_spread", spread)
        if targets.classes:
            mean, spread = torch.zeros(sum(targets.heads)), torch.ones(sum(targets.heads))
        elif set(targets.names) <= set(train.inputs):  # on one scale with their inputs, "no change" is a copy
            own = [train.inputs.index(name) for name in targets.names]
            mean, spread = mean[own], spread[own]
        else:
            mean, spread = mean_and_spread(targets.values[ticks + targets.offsets[0]])
        self.register_buffer("target_mean", mean.repeat(len(targets.offsets)))
        self.register_buffer("target_spread", spread.repeat(len(targets.offsets)))

    def inputs(self, windows: Tensor) -> Tensor:
        """What the network sees of raw `[batch, window, inputs]`."""
        return (windows - self.input_mean) / self.input_spread

    def outputs(self, scaled: Tensor, windows: Tensor) -> Tensor:
        """The network's `[batch, outputs]` in engineering units."""
        return scaled * self.target_spread + self.target_mean

    def targets(self, targets: Tensor, windows: Tensor) -> Tensor:
        """The inverse of `outputs`: what the network should give for these numbers."""
        return (targets - self.target_mean) / self.target_spread

    def shape(self, train: Examples) -> Shape:
        """The sizes of a network that fits between `inputs` and `outputs`."""
        targets, (_, window, inputs) = train.targets, self.inputs(train[:1].tensors()[0]).shape
        own = [train.inputs.index(name) for name in targets.names if name in train.inputs]
        follows = tuple(own) if len(own) == len(targets.names) else ()
        return Shape(window, inputs, len(self.target_mean), targets.heads, targets.horizon, follows)


class Model(nn.Module):
    """Raw `[batch, window, inputs]` to `[batch, outputs]`: all heads' logits, or numbers in engineering units."""

    def __init__(self, scaling: Scaling, network: Network) -> None:
        super().__init__()
        self.scaling, self.network = scaling, network

    @property
    def device(self) -> torch.device:
        return self.scaling.input_mean.device

    def forward(self, windows: Tensor) -> Tensor:
        scaled: Tensor = self.network(self.scaling.inputs(windows))
        return scaled if self.network.shape.heads else self.scaling.outputs(scaled, windows)

    @torch.no_grad()
    def predict(self, examples: Examples) -> NDArray[np.float32]:
        """`[examples, outputs]`, computed a batch at a time."""
        outputs = [self(torch.from_numpy(each.x()).to(self.device)).cpu().numpy() for each in examples.batches()]
        return np.concatenate(outputs) if outputs else np.empty((0, self.network.shape.outputs), np.float32)


@dataclass(frozen=True)
class ScaledPairs:
    """Examples as a network sees them, for one that is solved rather than trained."""

    examples: Examples
    scaling: Scaling

    def __len__(self) -> int:
        return len(self.examples)

    def batches(self, most: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in self.examples.thin(most).batches():
            windows, targets = batch.tensors()
            scaled = targets if batch.targets.classes else self.scaling.targets(targets, windows)
            yield self.scaling.inputs(windows), scaled
