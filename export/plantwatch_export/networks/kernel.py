"""Kernel ridge regression that learns which directions of the window matter. It suits a few hundred examples."""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from plantwatch_export.networks.base import Pairs, Penalty, Shape, Solved, span_means, tabulate
from plantwatch_export.networks.ridge import Moments, solve_ridge
from plantwatch_export.recipes.recipe import Count

MOST_WINDOWS = 10_000
MOST_FEATURES = 256
FAINT = 0.03  # directions with less variance than this are noise more than signal, and are not blown up
LINEAR = 0.3  # the size of the linear features beside the kernel's, which sets how hard the penalty bears on them
EVERYWHERE = 0.1  # the weight that a direction keeps even if the last fit made no use of it


class Kernel(Solved):
    """A linear map plus a Matern 3/2 kernel on some of the training windows, each averaged in spans and whitened.

    After each fit the space is stretched along the directions in which the fit changes most, and it is fitted again.
    A process output mostly depends on a few mixtures of its lagged inputs, and this finds them.
    """

    class Options(Solved.Options):
        spans: Count = 8
        centres: Annotated[int, Meta(ge=2, le=4000)] = 300
        rounds: Annotated[int, Meta(ge=0, le=20)] = 3  # of stretching
        length: Annotated[float, Meta(gt=0)] = 3.0  # of the kernel, in units of the data's whole spread
        penalty: Penalty | None = None  # None: the best on validation data

    spans: Tensor
    project: Tensor  # [features, features]: whitens and stretches
    centres: Tensor  # [centres, features], projected
    weight: Tensor  # [centres + features, outputs]
    bias: Tensor

    def __init__(self, shape: Shape, options: Options) -> None:
        super().__init__(shape, options)
        spans = min(options.spans, max(MOST_FEATURES // shape.inputs, 1))
        self.register_buffer("spans", span_means(shape.window, spans).double())
        self.penalties: list[float | None] = [options.penalty] * (options.rounds + 1)

    def solve(self, train: Pairs, validation: Pairs | None, seed: int) -> None:
        rows, targets = tabulate(train, self._rows, MOST_WINDOWS)
        held_out = tabulate(validation, self._rows, MOST_WINDOWS) if validation else None
        spread, axes = torch.linalg.eigh(torch.atleast_2d(rows.T.cov(correction=0)))
        whiten = axes / (spread.clamp(min=0) + FAINT).sqrt()
        chosen = rows[torch.linspace(0, len(rows) - 1, min(len(rows), self.options.centres)).long()]
        stretch = torch.eye(len(whiten), dtype=torch.float64)
        for turn, penalty in enumerate(self.penalties):
            size = float((rows @ whiten @ stretch).var(0, correction=0).sum().sqrt().clamp(min=1e-6))
            stretch = stretch / (size * self.options.length)
            self.project = whiten @ stretch
            self.centres = chosen @ self.project
            # In this basis a plain ridge penalty is the kernel's own norm (the Nystrom method).
            spread, axes = torch.linalg.eigh(_matern(self._distances(chosen)))
            basis = torch.block_diag(axes / spread.clamp(min=1e-6).sqrt(), LINEAR * whiten)
            layer = nn.Linear(len(basis), self.shape.outputs, dtype=torch.float64)
            fitted = Moments.of([(self._features(rows) @ basis, targets)])
            judged = Moments.of([(self._features(held_out[0]) @ basis, held_out[1])]) if held_out else None
            self.penalties[turn] = solve_ridge(layer, fitted, judged, penalty)
            self.weight = basis @ layer.weight.detach().T
            self.bias = layer.bias.detach()
            stretch = _stretch(self._slopes(rows) @ torch.linalg.inv(whiten).T)

    def forward(self, windows: Tensor) -> Tensor:
        # In float64, since the weights are large and cancel.
        return (self._features(self._rows(windows)) @ self.weight + self.bias).float()

    def _rows(self, windows: Tensor) -> Tensor:
        return (self.spans @ windows.double()).flatten(1)

    def _distances(self, rows: Tensor) -> Tensor:
        points = rows @ self.project
        squares = (points * points).sum(1, keepdim=True) + (self.centres * self.centres).sum(1)
        return (squares - 2 * points @ self.centres.T).abs().sqrt()

    def _features(self, rows: Tensor) -> Tensor:
        return torch.cat([_matern(self._distances(rows)), rows], 1)

    def _slopes(self, rows: Tensor) -> Tensor:
        """`[rows, features]`: the gradient of the summed outputs."""
        of_centres, of_rows = torch.split(self.weight.sum(1), [len(self.centres), rows.shape[1]])
        pull = (-self._distances(rows)).exp() * of_centres
        return (pull @ self.centres - pull.sum(1, keepdim=True) * (rows @ self.project)) @ self.project.T + of_rows


def _matern(distances: Tensor) -> Tensor:
    return (1 + distances) * (-distances).exp()


def _stretch(slopes: Tensor) -> Tensor:
    power, axes = torch.linalg.eigh(slopes.T @ slopes)
    use = power.clamp(min=1e-30).sqrt()
    stretch: Tensor = axes * (use / use.mean() + EVERYWHERE).sqrt()
    return stretch
