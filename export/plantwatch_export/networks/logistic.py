"""Logistic regression, solved to convergence, which gradient descent on rare labels does not reach."""

import torch
from torch import Tensor, nn

from plantwatch_export.networks.base import Pairs, Penalty, Shape, Solved, span_means, tabulate
from plantwatch_export.recipes.recipe import Count

MOST_WINDOWS = 40_000


class Logistic(Solved):
    """A linear map of the window's means over a few spans, which lengthen into the past."""

    class Options(Solved.Options):
        spans: Count = 5
        penalty: Penalty = 1e-4  # per example

    spans: Tensor

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        self.register_buffer("spans", span_means(shape.window, options.spans))
        self.map = nn.Linear(len(self.spans) * shape.inputs, shape.outputs)

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        features, classes = tabulate(train, self._features, MOST_WINDOWS)
        # Neighbouring spans are near copies; along their principal axes the solver needs far fewer steps.
        mean = features.mean(0)
        spread, axes = torch.linalg.eigh(torch.cov(features.T).reshape(len(mean), -1))
        whitening = axes / (spread.clamp(min=0) + 100 * self.options.penalty).sqrt()
        whitened = (features - mean) @ whitening
        weight = torch.zeros(len(mean), self.shape.outputs, requires_grad=True)
        bias = torch.zeros(self.shape.outputs, requires_grad=True)
        solver = torch.optim.LBFGS([weight, bias], max_iter=200, history_size=20, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            solver.zero_grad()
            heads = torch.addmm(bias, whitened, weight).split(list(self.shape.heads), 1)
            total: Tensor = self.options.penalty * (whitening @ weight).square().sum() / 2
            total = total + sum(map(nn.functional.cross_entropy, heads, classes.T))
            total.backward()
            return total

        with torch.enable_grad():
            solver.step(loss)
        plain = whitening @ weight.detach()
        self.map.load_state_dict({"weight": plain.T, "bias": bias.detach() - mean @ plain})

    def forward(self, windows: Tensor) -> Tensor:
        output: Tensor = self.map(self._features(windows))
        return output

    def _features(self, windows: Tensor) -> Tensor:
        return (self.spans @ windows).flatten(1)
