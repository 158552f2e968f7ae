"""The graph, which all machines share: summaries of each watched signal, and the context that conditions give."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plantwatch.engine.arrays import Indexes
from plantwatch.monitors.stages.health.normal import CHANGE, LONG, NOISE, SHORT, Singles, averaged, features_of

CHUNK_VALUES = 2**19  # of windows at a time, so that they stay in the processor's cache


class Summaries(nn.Module):
    def __init__(
        self, inputs: int, watched: Sequence[int], span: int, window: int, bends: nn.Module | None, *, despike: bool
    ) -> None:
        """`bends` maps a row of conditions to more of them, for signals that do not follow in a straight line.

        With `despike`, a lone wild sample shows in no summary but the newest value.
        """
        super().__init__()
        self.span, self.window, self.bends = span, window, bends
        self.despike = despike
        self.watched = list(watched)
        self.conditions = [each for each in range(inputs) if each not in watched]
        ticks = averaged(span)
        self._long = ticks[LONG]
        # Each row weighs the ticks of the span, less the newest tick, so that float32 keeps small changes.
        means = torch.zeros(NOISE, span)
        means[SHORT, -ticks[SHORT] :] = 1 / ticks[SHORT]
        means[LONG, -self._long :] = 1 / self._long
        means[CHANGE] = means[SHORT]
        means[CHANGE, : -self._long] = -1 / (span - self._long)
        self._means = means
        self._is_level = (torch.arange(NOISE) != CHANGE).float()[:, None]

    def forward(self, windows: Tensor) -> dict[str, Tensor]:
        recent = windows[:, -self.span :]
        if not self.conditions:
            return {"summaries": self._summarise(recent)}
        conditions = recent[:, :, self.conditions]
        if self.bends is not None:
            conditions = torch.cat([conditions, self.bends(conditions)], 2)
        context = [self._summarise(conditions).flatten(1)]
        if self.window > self.span:  # what lags, such as a temperature, follows the conditions of long ago
            past = windows[:, :, self.conditions]
            context += [past[:, -reach:].mean(1) for reach in self._reaches()]
        return {"summaries": self._summarise(recent[:, :, self.watched]), "context": torch.cat(context, 1)}

    def _summarise(self, rows: Tensor) -> Tensor:
        """`[batch, summaries, signals]` of `[batch, span, signals]`."""
        newest = rows[:, -1:]
        if self.despike:
            rows = _medians_of_three(rows)
        means = self._means @ (rows - newest) + self._is_level * newest
        steps = rows[:, -self._long :] - rows[:, -self._long - 1 : -1]
        return torch.cat([means, steps.abs().mean(1, keepdim=True)], 1)

    def _reaches(self) -> list[int]:
        """The window, its half, and so on down to the span."""
        halvings = int(np.log2(self.window / self.span))
        return [self.window >> each for each in range(halvings)]

    @torch.no_grad()
    def features(self, rows: NDArray[np.float32], ticks: Indexes) -> Singles:
        """`[n, summaries, features]` of the windows of `rows: [ticks, inputs]` that end at `ticks: [n]`."""
        offsets = np.arange(1 - self.window, 1)
        size = max(CHUNK_VALUES // (self.window * rows.shape[1]), 1)
        chunks = (ticks[start : start + size, None] + offsets for start in range(0, len(ticks), size))
        return np.concatenate([self.features_of_windows(rows.take(each, axis=0)) for each in chunks])

    @torch.no_grad()
    def features_of_windows(self, windows: NDArray[np.float32]) -> Singles:
        outputs = {name: each.numpy() for name, each in self(torch.from_numpy(windows)).items()}
        return features_of(outputs["summaries"], outputs.get("context"))

    @torch.no_grad()
    def summaries_of_one(self, windows: NDArray[np.float32]) -> Singles:
        """`[n, summaries]` of one watched signal's `windows: [n, window]`. No other feature depends on it."""
        summaries: Singles = self._summarise(torch.from_numpy(windows[:, -self.span :, None]))[..., 0].numpy()
        return summaries


def _medians_of_three(rows: Tensor) -> Tensor:
    """Of each row and its neighbours, in `[batch, span, signals]`. The ends repeat the medians next to them."""
    before, own, after = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    medians = torch.maximum(torch.minimum(before, own), torch.minimum(torch.maximum(before, own), after))
    return torch.cat([medians[:, :1], medians, medians[:, -1:]], 1)
