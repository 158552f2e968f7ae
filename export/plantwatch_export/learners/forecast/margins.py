"""From signs of a large error to the margin of an interval: narrow at rest, wide in a transient.

The logarithm of the margin is fitted by quantile regression (Koenker and Bassett, 1978), so that it holds its share of
errors whatever the signs say. It is then scaled as in normalised split conformal prediction (Lei et al., 2018).
"""

import math

import torch
from torch import Tensor, nn

from plantwatch_export.fitting.allowance import allowance

FLOOR = 3e-3  # of a signal's usual change: smaller movements and errors count as this much
LEAST_ERROR = FLOOR / 100  # a margin of zero could never be widened
CALMEST = 0.05  # no sign counts as lower than this quantile of it; a refit is surer of itself than it has cause to be
PENALTY = 0.1
CURVES_PER_SLOPE = 10  # with no more independent curves than this, the slopes are about halved
ROUNDS = 12
STEP = 3  # Newton's: one over the density that the logarithm of a normal error has at its 90% point
FITTED_STEPS = 8  # of the horizon; more would tell nothing new
LARGEST = 20  # logarithm of a size; float32 must hold it


class Margins(nn.Module):
    """A margin is a size for the output and the window, times a factor for the output and the step."""

    least: Tensor  # [outputs, signs]
    knee: Tensor  # [signs]: above this, a sign has a second slope
    weight: Tensor  # [2 * signs, 1]
    offset: Tensor  # [outputs, 1]
    factor: Tensor  # [outputs, horizon]

    def __init__(self, signs: Tensor, errors: Tensor, coverage: float, independent: float) -> None:
        """Fit to held-out `signs: [windows, outputs, signs]` and absolute `errors: [windows, outputs, horizon]`.

        `independent` is how many of the curves do not overlap.
        """
        super().__init__()
        errors = errors.clamp(min=LEAST_ERROR)
        self.register_buffer("least", _quantile(signs, CALMEST))
        self.register_buffer("knee", signs.mean((0, 1)))
        features = self._features(signs)
        centred = features - features.mean(0)
        rows = centred.flatten(0, 1).double()
        penalty = PENALTY + CURVES_PER_SLOPE * rows.shape[1] / independent
        inverse = torch.linalg.inv(rows.T @ rows / len(rows) + penalty * torch.eye(rows.shape[1]))

        def slopes(targets: Tensor) -> Tensor:
            """The ridge fit to `[windows, outputs, 1]`, with a constant for each output."""
            fit: Tensor = inverse @ (rows.T @ targets.flatten(0, 1).double()) / len(rows)
            return fit.float()

        sizes = (errors.mean(2, keepdim=True) + FLOOR).log()
        weight = slopes(sizes)
        some = errors[:, :, :: math.ceil(errors.shape[2] / FITTED_STEPS)]
        for turn in range(ROUNDS):
            ratios = some / (centred @ weight + sizes.mean(0)).exp()
            missed = (ratios > _factors(ratios, coverage)).float().mean(2, keepdim=True)
            weight = weight + STEP / (1 + turn / ROUNDS) * slopes(missed)
        self.register_buffer("weight", weight)
        self.register_buffer("offset", (sizes - features @ weight).mean(0))
        self.register_buffer("factor", _factors(errors / self._size(signs), coverage))
        self.allowance = allowance(independent)

    def forward(self, signs: Tensor) -> Tensor:
        """`[batch, outputs, horizon]`, in the unit of the errors."""
        margins: Tensor = self._size(signs) * (self.factor * self.allowance)
        return margins

    def _size(self, signs: Tensor) -> Tensor:
        return (self._features(signs) @ self.weight + self.offset).clamp(max=LARGEST).exp()

    def _features(self, signs: Tensor) -> Tensor:
        signs = signs.maximum(self.least)
        return torch.cat([signs, (signs - self.knee).relu()], 2)


def _factors(ratios: Tensor, coverage: float) -> Tensor:
    """`[outputs, steps]` below which that share of `ratios: [windows, outputs, steps]` lies."""
    # One output's quantile rests on few independent events, so it meets that of all outputs half way. Only in level:
    # how errors grow over the horizon is each output's own, and live tracking relies on that shape.
    own, pooled = _quantile(ratios, coverage), _quantile(ratios.flatten(0, 1), coverage)
    factor = own * (pooled.mean() / own.mean(1, keepdim=True)).sqrt()
    # Such a mean of two quantiles holds up to a percent more than either, which a common scale takes back.
    return factor * _quantile((ratios / factor).flatten(), coverage)


def _quantile(values: Tensor, share: float) -> Tensor:
    """Along the first axis, rounded up so that one more value like them lies below it with at least that chance."""
    return values.kthvalue(min(math.ceil((len(values) + 1) * share), len(values)), 0).values
