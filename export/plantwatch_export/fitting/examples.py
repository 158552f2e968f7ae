"""Windows paired with what they should predict. Only a batch is ever copied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

BATCH_NUMBERS = 2**20  # in one batch of windows outside the training loop


@dataclass(frozen=True)
class Targets:
    """What to learn, for every tick of a dataset."""

    names: tuple[str, ...]
    values: NDArray[np.floating[Any]]  # [ticks, names] engineering units, or class numbers; NaN where unknown
    classes: tuple[tuple[str, ...], ...] = ()  # for each name its labels; empty when the targets are numbers
    horizon: int = 0  # a window at tick t predicts t + 1 ... t + horizon; 0: t itself

    @property
    def heads(self) -> tuple[int, ...]:
        """How many classes each target has."""
        return tuple(len(labels) for labels in self.classes)

    @property
    def offsets(self) -> NDArray[np.int64]:
        """The predicted ticks, counted from a window's last."""
        return np.arange(min(self.horizon, 1), self.horizon + 1, dtype=np.int64)


@dataclass(frozen=True)
class Examples:
    """The windows that end at `ticks`, with their targets."""

    inputs: tuple[str, ...]
    rows: NDArray[np.float32]  # [all ticks, inputs] engineering units, shared by every Examples of a dataset
    targets: Targets
    window: int
    ticks: NDArray[np.int64]  # [examples] into `rows`, and so into the dataset's `time` and `run`

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, which: slice | NDArray[Any]) -> Self:
        return replace(self, ticks=self.ticks[which])

    def thin(self, most: int | None) -> Self:
        """At most `most` examples, evenly spread."""
        if most is None or len(self) <= most:
            return self
        # One from each stretch, at a varying place in it, since a fixed stride could beat with a daily cycle.
        edges = np.arange(most + 1) * len(self) // most
        return self[np.random.default_rng(0).integers(edges[:-1], edges[1:])]

    def x(self) -> NDArray[np.float32]:
        """A copy of the windows, `[examples, window, inputs]`: slice or thin first."""
        views = sliding_window_view(self.rows, self.window, axis=0).transpose(0, 2, 1)
        return np.ascontiguousarray(views[self.ticks - (self.window - 1)])

    def y(self) -> NDArray[Any]:
        """Classes as int64 `[examples, heads]`, or numbers as float32 `[examples, steps * names]`."""
        values = self.targets.values[self.ticks[:, None] + self.targets.offsets]
        flat: NDArray[Any] = values.reshape(len(self), values.shape[1] * values.shape[2])
        return flat.astype(np.int64 if self.targets.classes else np.float32)

    def tensors(self, device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
        """`x()` and `y()` for torch."""
        return torch.from_numpy(self.x()).to(device), torch.from_numpy(self.y()).to(device)

    def batches(self, size: int | None = None) -> Iterator[Self]:
        """The examples in order, `size` at a time, or as many as fit in a few megabytes."""
        size = size or int(np.clip(BATCH_NUMBERS // (self.window * len(self.inputs)), 1, 4096))
        return (self[start : start + size] for start in range(0, len(self), size))
