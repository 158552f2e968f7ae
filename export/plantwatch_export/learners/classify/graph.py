"""What stands before and after a classifier's network in the exported graph."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Model, Scaling, mean_and_spread
from plantwatch_export.learners.classify.departures import Departures
from plantwatch_export.networks.base import span_means

MOST_FITTED = 20_000  # windows


class LevelsAndTrends(Scaling):
    """Each input's newest value, mean and trends, each on a coarse and a fine logarithmic scale.

    A leak moves a signal by a thousandth of what a trip does, and a plain standard scale would hide it.
    """

    SCALES = (1.0, 0.01)  # in standard deviations

    summary: Tensor  # [features, window]
    feature_mean: Tensor
    feature_spread: Tensor

    def __init__(self, train: Examples, departures: Departures | None = None) -> None:
        super().__init__(train)
        self.departures = departures
        windows, _ = train.thin(min(MOST_FITTED, 2**23 // (train.window * len(train.inputs)) + 1)).tensors()
        self.input_mean = windows[:, -1].median(0).values  # the finest part of the scale goes where the data is
        spans = span_means(train.window, 4)
        summary = torch.cat([spans[-1:], torch.full_like(spans[:1], 1 / train.window), spans.diff(dim=0)])
        self.register_buffer("summary", torch.cat([summary[: 2 * train.window - 1] / each for each in self.SCALES]))
        features = self._features(windows)
        mean, spread = mean_and_spread(features.flatten(1).numpy())
        self.register_buffer("feature_mean", mean.view(features.shape[1:]))
        self.register_buffer("feature_spread", spread.view(features.shape[1:]).clamp(min=0.02))

    def inputs(self, windows: Tensor) -> Tensor:
        return (self._features(windows) - self.feature_mean) / self.feature_spread

    def _features(self, windows: Tensor) -> Tensor:
        features = self.summary @ super().inputs(windows)
        if self.departures:
            features = torch.cat([features, self.departures(windows)], 1)
        return features.sign() * (1 + features.abs()).log()


class LevelsAndDepartures(Scaling):
    """For trees: each input's newest value, mean, trend and departures, as one flat row."""

    summary: Tensor  # [features, window]

    def __init__(self, train: Examples, departures: Departures) -> None:
        super().__init__(train)
        self.departures = departures.double()
        spans = span_means(train.window, 4)
        mean = torch.full_like(spans[:1], 1 / train.window)
        self.register_buffer("summary", torch.cat([spans[-1:], mean, spans[-1:] - spans[:1]]).double())

    def inputs(self, windows: Tensor) -> Tensor:
        # In float64: round-off that differs between processors could otherwise flip a branch.
        windows = windows.double()
        features = torch.cat([self.summary @ windows, self.departures(windows)], 1)
        return features.float().flatten(1)[:, None]


class Probabilities(nn.Module):
    """A softmax for each head, at its temperature."""

    def __init__(self, model: Model, temperatures: Sequence[float]) -> None:
        super().__init__()
        self.model, self.temperatures = model, temperatures

    def forward(self, windows: Tensor) -> dict[str, Tensor]:
        heads = zip(self.model(windows).split(self.model.network.shape.heads, 1), self.temperatures, strict=True)
        return {"probabilities": torch.cat([(logits / each).softmax(1) for logits, each in heads], 1)}


def calibrate(model: Model, held_out: Examples) -> list[tuple[float, float]]:
    """For each head, the temperature (Guo et al. 2017) with the least cross-entropy on `held_out`, and that entropy."""

    def fit(logits: Tensor, classes: Tensor) -> tuple[float, float]:
        def entropy(log_temperature: float) -> float:
            # Smoothed as by Platt, so that data without an error does not call for certainty.
            scaled = logits.clamp(min=logits.amax(1, keepdim=True) - 50) / np.exp(log_temperature)
            return float(nn.functional.cross_entropy(scaled, classes, label_smoothing=1 / (len(classes) + 2)))

        best = minimize_scalar(entropy, bounds=np.log([0.2, 20]), options={"xatol": 0.02})
        return float(np.exp(best.x)), float(best.fun)

    held_out = held_out.thin(MOST_FITTED)
    heads = torch.from_numpy(model.predict(held_out)).split(list(held_out.targets.heads), 1)
    return [fit(logits, classes) for logits, classes in zip(heads, torch.from_numpy(held_out.y()).T, strict=True)]
