"""The blend: a weighted sum of forecasts that err in different ways, with the last value taking what is left."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import nnls
from torch import Tensor, nn

from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Model, ScaledPairs
from plantwatch_export.learners.forecast.scaling import FromLastValue
from plantwatch_export.networks.analog import Analog, familiarity
from plantwatch_export.networks.base import Network
from plantwatch_export.networks.change import Direct

MEMBERS = "direct", "coupled", "pattern", "state", "analog"  # each takes well under a millisecond live
LEAST_WEIGHT = 0.04  # a member below this is not worth its cost
STRETCHES, RESAMPLES = 24, 60
MOST_WINDOWS = 4000


class Blend(Network):
    """Where `Analog` finds a window unfamiliar, what was learnt of the plant's states gives way to `Direct`."""

    weights: Tensor  # [members, 1, targets]

    def __init__(self, members: Sequence[Network], weights: Tensor, fallback: float) -> None:
        super().__init__(members[0].shape, Network.Options())
        self.members = nn.ModuleList(members)
        self.fallback = fallback
        self.register_buffer("weights", weights[:, None])

    def forward(self, windows: Tensor) -> Tensor:
        return self.with_doubts(windows)[0]

    def with_doubts(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and signs of a large error `[batch, targets, n]`: disagreement, and unfamiliarity if known."""
        changes = []
        strangeness = None
        plain = windows.new_zeros(())
        for member in self.members:
            if isinstance(member, Analog):
                change, strangeness = member.recall(windows)
            else:
                change = member(windows)
            if isinstance(member, Direct):
                plain = self.fallback * change
            changes.append(change.reshape(-1, self.shape.horizon, len(self.shape.follows)))
        terms = [change * weight for change, weight in zip(changes, self.weights.unbind(), strict=True)]
        total = sum(terms[1:], terms[0])
        apart = [(change - total).abs() for change in changes]
        doubts = sum(apart[1:], apart[0]).mean(1)[:, :, None] / len(apart)
        if strangeness is None:
            return total.flatten(1), doubts
        output = plain + familiarity(strangeness) * (total.flatten(1) - plain)
        return output, torch.cat([doubts, strangeness[:, None].expand_as(doubts)], 2)


def combine(models: Sequence[Model], *, weights: Tensor, fallback: float) -> Model:
    return Model(models[0].scaling, Blend([model.network for model in models], weights, fallback)).eval()


def weigh(models: Sequence[Model], validation: Examples) -> tuple[list[int], partial[Model]]:
    """Which of the models to blend, and the function that blends those. All share one scaling."""
    products = _products(models, validation)
    overall = _resampled(products.sum(1))
    kept = np.flatnonzero(overall >= LEAST_WEIGHT).tolist() or [int(overall.argmax())]
    direct = [index for index in kept if isinstance(models[index].network, Direct)]
    fallback = float(_resampled(_of(products, direct).sum(1))[0]) if direct else 0.0
    products = _of(products, kept)
    # Each output's own weights rest on little evidence, so they meet the common ones half way.
    own = np.stack([_resampled(each) for each in products.swapaxes(0, 1)], 1)
    weights = (own + _resampled(products.sum(1))[:, None]) / 2
    return kept, partial(combine, weights=torch.tensor(weights).float(), fallback=fallback)


@torch.no_grad()
def _products(models: Sequence[Model], validation: Examples) -> NDArray[np.float64]:
    """`[stretches, targets, n, n]`: the inner products of the models' changes and, last, the true change."""
    scaling = models[0].scaling
    examples = validation.thin(MOST_WINDOWS)
    horizon = examples.targets.horizon
    targets = len(examples.targets.names)
    stretches = np.array_split(np.arange(len(examples)), min(STRETCHES, len(examples)))
    products = torch.zeros(len(stretches), targets, len(models) + 1, len(models) + 1, dtype=torch.float64)
    for total, stretch in zip(products, stretches, strict=True):
        for windows, truth in ScaledPairs(examples[stretch], scaling).batches():
            changes = torch.stack([*(model.network(windows) for model in models), truth])
            changes = changes.reshape(len(changes), len(windows) * horizon, targets).double()
            total += torch.einsum("ant,bnt->tab", changes, changes)
    assert isinstance(scaling, FromLastValue)
    standardised = (scaling.change / scaling.input_spread)[scaling.own, None, None] ** 2
    return (products * standardised).numpy()


def _of(products: NDArray[np.float64], members: list[int]) -> NDArray[np.float64]:
    return products[..., [*members, -1], :][..., [*members, -1]]


def _resampled(products: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean of the best weights over resamples of `[stretches, n, n]`, so that no single event decides them."""
    counts = np.random.default_rng(0).exponential(size=(RESAMPLES, len(products)))
    return np.asarray(np.mean([_best(each) for each in np.tensordot(counts, products, 1)], 0))


def _best(products: NDArray[np.float64]) -> NDArray[np.float64]:
    """Least-squares weights that are not negative and add up to 1 at most."""
    # With the last value as one more member the weights add up to 1, and the blend's error is their sum of the
    # members' errors: the point nearest zero in a convex hull, which non-negative least squares finds up to scale.
    count = len(products)
    to_errors = np.eye(count)
    to_errors[-1] = -1
    errors = to_errors.T @ products @ to_errors
    root = np.linalg.cholesky(errors / (errors.trace() or 1) + 1e-9 * np.eye(count)).T
    weights = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1])[0]
    return np.asarray(weights[:-1] / weights.sum())
