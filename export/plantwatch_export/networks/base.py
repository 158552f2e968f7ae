"""What every network is: scaled windows `[batch, window, inputs]` in, a flat `[batch, outputs]` out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import numpy as np
import torch
from msgspec import Meta, Struct
from torch import Tensor, nn

from plantwatch_export.recipes.recipe import Count, LearningRate

Width = Annotated[int, Meta(ge=1, le=4096)]
Layers = Annotated[int, Meta(ge=1, le=16)]
Penalty = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class Shape:
    """The sizes that a network is built for."""

    window: int
    inputs: int
    outputs: int  # flat: the logits of all heads, or `horizon` steps of each target, step after step
    heads: tuple[int, ...] = ()  # classes per head; empty when the outputs are numbers
    horizon: int = 0  # steps ahead; 0 when the target belongs to the window's last tick
    follows: tuple[int, ...] = ()  # the input that each target is, when all targets are inputs too


class Network(nn.Module):
    """A network that the training loop fits by gradient descent.

    A subclass declares its own `Options`, which users set under `[networks.NAME]` and vary under `[search]`.
    """

    class Options(Struct, kw_only=True, forbid_unknown_fields=True):
        """These replace the recipe's, for this network alone."""

        learning_rate: LearningRate | None = None
        epochs: Count | None = None
        batch_size: Count | None = None
        windows_per_epoch: Count | None = None

    def __init__(self, shape: Shape, options: Any) -> None:
        super().__init__()
        self.shape, self.options = shape, options


class Pairs(Protocol):
    """Scaled windows `[batch, window, inputs]` with scaled targets `[batch, outputs]` or classes `[batch, heads]`."""

    def __len__(self) -> int: ...

    def batches(self, most: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """All pairs in time order, or `most` of them, evenly spread."""


class Solved(Network):
    """A network fitted in one step, on the CPU: by linear algebra, by scikit-learn, or not at all."""

    class Options(Struct, kw_only=True, forbid_unknown_fields=True):
        pass

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        """Fit. Without `validation` this is a refit, which keeps the settings that the first fit chose."""
        raise NotImplementedError


def tabulate(pairs: Pairs, features: Callable[[Tensor], Tensor], most: int) -> tuple[Tensor, Tensor]:
    """The `features` and the targets of `most` of the pairs, each as one tensor."""
    rows, targets = zip(*((features(windows), targets) for windows, targets in pairs.batches(most)), strict=True)
    return torch.cat(rows), torch.cat(targets)


def one_hot(classes: Tensor, heads: tuple[int, ...]) -> Tensor:
    """Classes `[batch, heads]` as `[batch, sum(heads)]` of 0 and 1."""
    return torch.cat([nn.functional.one_hot(classes[:, head], size) for head, size in enumerate(heads)], 1).float()


def span_means(window: int, spans: int) -> Tensor:
    """`[spans, window]`, to average a window over spans that lengthen into the past. The last is the newest step."""
    spans = min(spans, window)
    ages = np.floor(np.geomspace(1, window - spans + 1, spans) + 1e-9).astype(int) + np.arange(spans)
    means = torch.zeros(spans, window)
    for row, (young, old) in enumerate(zip([0, *ages[:-1]], [*ages[:-1], window], strict=True)):
        means[-1 - row, window - old : window - young] = 1 / (old - young)
    return means
