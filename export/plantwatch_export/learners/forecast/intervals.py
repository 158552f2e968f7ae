"""Intervals by normalised split conformal prediction (Lei et al., 2018): narrow at rest, wide in a transient."""

import math

import torch
from torch import Tensor, nn

from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Model
from plantwatch_export.learners.forecast.blend import Blend
from plantwatch_export.learners.forecast.scaling import FromLastValue
from plantwatch_export.networks.change import curves_of
from plantwatch_export.networks.ridge import Moments, solve_ridge

MOST_WINDOWS = 4000
FLOOR = 1e-3  # of a signal's usual change: smaller movements and errors count as this much


class Forecaster(nn.Module):
    """The exported graph: a model's `forecast`, and its `margin`, both `[batch, outputs, horizon]`.

    A margin is the size of error to expect after this window, times a factor for the output and the step.

    The size comes from a log-linear fit to how much the signals have been moving, and to a blend's own doubts. The
    factor is the quantile of held-out errors over their expected sizes.
    """

    change: Tensor  # [outputs, 1]
    spans: Tensor  # [window, 3]: the newest few steps, the newest horizon, the whole window
    offset: Tensor  # [outputs, 1]
    factor: Tensor  # [outputs, horizon]

    def __init__(self, model: Model, train: Examples, held_out: Examples, coverage: float) -> None:
        super().__init__()
        scaling, horizon = FromLastValue(train), train.targets.horizon
        self.model, self.own = model.cpu(), scaling.own
        self.register_buffer("change", scaling.change[self.own, None])
        newest = torch.arange(train.window, 0, -1)[:, None] <= torch.tensor([4, max(horizon, 8), train.window])
        self.register_buffer("spans", newest / newest.sum(0))

        batches = []
        for batch in held_out.thin(MOST_WINDOWS).batches():
            windows, targets = batch.tensors()
            forecast, features = self._forecast(windows)
            batches.append((features, (curves_of(targets, horizon) - forecast).abs()))
        features, errors = (torch.cat(each) for each in zip(*batches, strict=True))
        sizes = ((errors / self.change).mean(2, keepdim=True) + FLOOR).log()
        self.size = nn.Linear(features.shape[2], 1).requires_grad_(False)
        within = (features - features.mean(0)).flatten(0, 1), (sizes - sizes.mean(0)).flatten(0, 1)
        solve_ridge(self.size, Moments.of([within]), None, penalty=0.03)
        self.register_buffer("offset", (sizes - self.size(features)).mean(0) + self.change.log())
        ratios = errors / self._size(features)
        # One output's quantile rests on few independent events, so it meets that of all outputs half way.
        factor = (_quantile(ratios, coverage) * _quantile(ratios.flatten(0, 1), coverage)).sqrt()
        # Such a mean of two quantiles holds up to a percent more than either, which a common scale takes back.
        self.register_buffer("factor", factor * _quantile((ratios / factor).nan_to_num().flatten(), coverage))

    def forward(self, windows: Tensor) -> dict[str, Tensor]:
        forecast, features = self._forecast(windows)
        return {"forecast": forecast, "margin": self._size(features) * self.factor}

    def _size(self, features: Tensor) -> Tensor:
        return torch.exp(self.size(features) + self.offset)

    def _forecast(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The forecast, and the features `[batch, outputs, n]` that its error's size is told from."""
        scaling, network = self.model.scaling, self.model.network
        scaled = scaling.inputs(windows)
        output, *doubts = network.with_doubts(scaled) if isinstance(network, Blend) else (network(scaled),)
        forecast = curves_of(scaling.outputs(output, windows), network.shape.horizon)
        past = windows.transpose(1, 2)[:, self.own]
        last, before = past[:, :, -1:], torch.cat([past[:, :, :1], past[:, :, :-1]], 2)
        moved = [(past - last).abs() @ self.spans, (past - before).abs() @ self.spans]
        moved.append((forecast - last).abs().mean(2, keepdim=True))
        own = (torch.cat([torch.cat(moved, 2) / self.change, *doubts], 2) + FLOOR).log()
        return forecast, torch.cat([own, own.mean(1, keepdim=True).expand_as(own)], 2)


def _quantile(values: Tensor, share: float) -> Tensor:
    """Along the first axis, rounded up so that one more value like them lies below it with at least that chance."""
    return values.kthvalue(min(math.ceil((len(values) + 1) * share), len(values)), 0).values
