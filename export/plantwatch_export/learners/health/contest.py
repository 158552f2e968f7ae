"""Choose the graph: how far back the conditions count, whether a network should bend them, and whether spikes count."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plantwatch.engine.arrays import Indexes
from plantwatch.monitors.stages.health.fit import Method, fit, residuals_of
from plantwatch.monitors.stages.health.normal import LONG, NOW
from plantwatch.monitors.stages.health.stretches import fit_to_sound_part
from plantwatch_export.learners.health.graph import Summaries
from plantwatch_export.learners.health.machine import Machine, thinned
from plantwatch_export.learners.health.recipe import HealthRecipe

LONGER = (4, 16)  # the other windows to try, in spans
FITTED = 0.7  # the share of the history that candidates are fitted on; the rest scores them
MOST_WINDOWS = 10_000
LEAD = 0.9  # a costlier candidate must bring the error down to this share of the best so far
DESPIKED_LEAD = 0.75  # medians lose what happens in one tick, so they must bring the limits down to this share
BENDS, WIDTH = 4, 32
BATCH, LEARNING_RATE = 256, 0.01


@dataclass(frozen=True)
class Candidate:
    network: str
    graph: Summaries
    error: float  # the geometric mean, over the signals, of the unseen error as a share of the signal's own spread

    @property
    def name(self) -> str:
        spikes = ", without spikes" if self.graph.despike else ""
        return f"{self.network}, window {self.graph.window}{spikes}"


class Bends(nn.Module):
    """The hidden layers of a network from the conditions to the watched signals. Each machine weighs its outputs."""

    def __init__(self, conditions: Tensor) -> None:
        super().__init__()
        self._mean = conditions.mean(0)
        self._spread = _spread(conditions)
        self.layers = nn.Sequential(nn.Linear(conditions.shape[1], WIDTH), nn.SiLU(), nn.Linear(WIDTH, BENDS))

    def forward(self, conditions: Tensor) -> Tensor:
        bends: Tensor = self.layers((conditions - self._mean) / self._spread)
        return bends


def hold_contest(
    machine: Machine, method: Method, recipe: HealthRecipe, despike: bool | None
) -> tuple[Candidate, list[Candidate]]:
    """The winner, and all the candidates. They are tried from the cheapest up, on the same windows.

    `despike` is whether to ignore lone wild samples. With None, the history decides.
    """
    inputs = machine.rows.shape[1]
    span = method.span
    plain = len(machine.ticks(span))
    longer = [] if recipe.window or not recipe.conditions else [span * each for each in LONGER]
    windows = [span, *(each for each in longer if len(machine.ticks(each)) > max(0.8 * plain, 20 * each))]
    ticks = thinned(machine.ticks(windows[-1]), MOST_WINDOWS)
    early, late = np.split(ticks, [int(FITTED * len(ticks))])

    def entered(network: str, window: int, bends: nn.Module | None = None, *, despike: bool = False) -> Candidate:
        graph = Summaries(inputs, method.watched, span, window, bends, despike=despike)
        return Candidate(network, graph, _error(graph, machine, early, late, method))

    candidates = [entered("linear", window) for window in windows]
    winner = _best(candidates)
    only_dense = "linear" not in recipe.wanted_networks
    if recipe.conditions and "dense" in recipe.wanted_networks and (only_dense or len(early) >= 1000):
        rows = machine.rows[early]
        bends = _train(rows[:, winner.graph.conditions], rows[:, method.watched], recipe)
        candidates.append(entered("dense", winner.graph.window, bends))
        winner = candidates[-1] if only_dense else _best([winner, candidates[-1]])
    despiked = entered(winner.network, winner.graph.window, winner.graph.bends, despike=True)
    if despike is None:
        with_spikes, without = (_limit(each.graph, machine, ticks, method) for each in (winner, despiked))
        despike = without < DESPIKED_LEAD * with_spikes
    return (despiked, [*candidates, despiked]) if despike else (winner, candidates)


def _best(candidates: list[Candidate]) -> Candidate:
    best = candidates[0]
    for each in candidates[1:]:
        if each.error < LEAD * best.error:
            best = each
    return best


def _error(graph: Summaries, machine: Machine, early: Indexes, late: Indexes, method: Method) -> float:
    normal = fit(machine.healthy(early, graph), method).normal
    residuals = residuals_of(graph.features(machine.rows, late), normal.centre, normal.weights)[:, NOW]
    rows = machine.rows[np.concatenate([early, late])]
    return _mean_share(np.sqrt(np.square(residuals).mean(axis=0)), rows[:, method.watched])


def _limit(graph: Summaries, machine: Machine, ticks: Indexes, method: Method) -> float:
    """For a slow drift. A few spikes are left out as unhealthy stretches, and do not widen it."""
    healthy = machine.healthy(ticks, graph)
    normal = fit_to_sound_part(healthy, method, method.fewest(healthy.features.shape[2]))[0].normal
    return _mean_share(normal.limit[LONG], healthy.readings[:, method.watched])


def _mean_share(sizes: NDArray[Any], rows: NDArray[np.float32]) -> float:
    """The geometric mean of `sizes: [signals]`, each as a share of its signal's spread in `rows`."""
    spread = rows.std(axis=0, dtype=float)
    shares = sizes[spread > 0] / spread[spread > 0]
    return float(np.exp(np.log(np.maximum(shares, 1e-6)).mean())) if len(shares) else 1.0


def _train(conditions: NDArray[np.float32], watched: NDArray[np.float32], recipe: HealthRecipe) -> Bends:
    """The network learns what a straight line leaves unexplained."""
    line = np.column_stack([conditions - conditions.mean(axis=0), np.ones(len(conditions))])
    left = torch.from_numpy(watched - line @ np.linalg.lstsq(line, watched)[0]).float()
    given = torch.from_numpy(conditions)
    wanted = left / _spread(left)
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        bends = Bends(given)
        network = nn.Sequential(bends, nn.Linear(BENDS, wanted.shape[1]))
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.epochs)
        for _ in range(recipe.epochs):
            for some in torch.randperm(len(given)).split(BATCH):
                optimiser.zero_grad()
                nn.functional.mse_loss(network(given[some]), wanted[some]).backward()
                optimiser.step()
            schedule.step()
    return bends.requires_grad_(False)


def _spread(values: Tensor) -> Tensor:
    spread = values.std(0)
    return torch.where(spread > 0, spread, 1)
