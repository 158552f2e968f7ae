"""The exported graph of a forecast: the model, with what its intervals need."""

import torch
from torch import Tensor, nn

from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Model
from plantwatch_export.learners.forecast.blend import Blend
from plantwatch_export.learners.forecast.margins import FLOOR, Margins
from plantwatch_export.learners.forecast.plausible import Plausible
from plantwatch_export.learners.forecast.scaling import FromLastValue
from plantwatch_export.networks.change import QUIET, curves_of

MOST_WINDOWS = 4000


class Forecaster(nn.Module):
    """Gives the outputs that the daemon's `Details` describes, with margins that fit the `held_out` errors."""

    change: Tensor  # [outputs, 1]
    spans: Tensor  # [window, 3]: the newest few steps, the newest horizon, the whole window

    def __init__(
        self, model: Model, plausible: Plausible, train: Examples, held_out: Examples, coverage: float
    ) -> None:
        super().__init__()
        scaling = FromLastValue(train)
        horizon = train.targets.horizon
        self.model = model.cpu()
        self.plausible = plausible
        self.own = scaling.own
        self.register_buffer("change", scaling.change[self.own, None])
        newest = torch.arange(train.window, 0, -1)[:, None] <= torch.tensor([4, max(horizon, 8), train.window])
        self.register_buffer("spans", newest / newest.sum(0))

        self.calibrated_on = held_out.thin(MOST_WINDOWS)
        batches = []
        for batch in self.calibrated_on.batches():
            windows, targets = batch.tensors()
            forecast, _, signs = self._forecast(windows)
            batches.append((signs, (curves_of(targets, horizon) - forecast).abs() / self.change))
        signs, errors = (torch.cat(each) for each in zip(*batches, strict=True))
        self.margins = Margins(signs, errors, coverage, independent=len(self.own) * len(held_out) / horizon)
        # [windows, outputs, horizon]: each error over the margin that just holds the share asked for.
        self.ratios = (errors * self.margins.allowance / self.margins(signs)).numpy()

    def forward(self, windows: Tensor) -> dict[str, Tensor]:
        forecast, bounds, signs = self._forecast(windows)
        return {"forecast": forecast, "margin": self.margins(signs) * self.change, "bounds": bounds}

    def _forecast(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The forecast, its interval's bounds, and the signs of a large error."""
        scaling, network = self.model.scaling, self.model.network
        scaled = scaling.inputs(windows)
        output, *doubts = network.with_doubts(scaled) if isinstance(network, Blend) else (network(scaled),)
        past = windows.transpose(1, 2)[:, self.own]
        curves = curves_of(scaling.outputs(output, windows), network.shape.horizon)
        forecast, bounds = self.plausible(past[:, :, -1:], curves)
        return forecast, bounds, self._signs(past, forecast, doubts)

    def _signs(self, past: Tensor, forecast: Tensor, doubts: list[Tensor]) -> Tensor:
        """`[batch, outputs, signs]`, logarithms: how much it and all outputs move, and which way it is to go."""
        last = past[:, :, -1:]
        before = torch.cat([past[:, :, :1], past[:, :, :-1]], 2)
        ahead = forecast - last
        moved = [(past - last).abs() @ self.spans, (past - before).abs() @ self.spans]
        moved.append(ahead.abs().mean(2, keepdim=True))
        own = (torch.cat([torch.cat(moved, 2) / self.change, *doubts], 2) + FLOOR).log()
        rise = ahead.mean(2, keepdim=True) / self.change
        direction = (torch.cat([rise, -rise], 2).relu() + QUIET).log()  # a tank heats less surely than it cools
        return torch.cat([own, own.mean(1, keepdim=True).expand_as(own), direction], 2)
