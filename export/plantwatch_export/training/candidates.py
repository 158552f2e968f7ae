"""Which networks compete with which options, and how one is fitted."""

import copy
import itertools
import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from plantwatch.values import settings
from plantwatch.values.errors import UserError, suggest
from plantwatch_export.fitting.contest import Entry
from plantwatch_export.fitting.epoch import Epoch
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.model import Model, ScaledPairs
from plantwatch_export.learners.base import Learner
from plantwatch_export.networks import network_type
from plantwatch_export.networks.base import Solved
from plantwatch_export.training.loop import Progress, descend, up_to_best

MOST_CANDIDATES = 2_000
MOST_SCORED = 50_000  # windows

_SEEDED = threading.Lock()  # torch has one random stream per process, and a Dask worker may run several threads


@dataclass(frozen=True)
class Candidate:
    network: str
    window: int
    options: Any  # the network's Options
    searched: Mapping[str, Any]


def wanted_networks(learner: Learner[Any]) -> tuple[str, ...]:
    """The networks that may be exported."""
    named = learner.recipe.network
    if named == "auto":
        return tuple(dict.fromkeys(learner.networks + learner.baselines))
    return (named,) if isinstance(named, str) else tuple(dict.fromkeys(named))


def list_candidates(learner: Learner[Any]) -> list[Candidate]:
    """The grid of each wanted network, and the baselines. It needs no data, so a slip in a name is found at once."""
    recipe = learner.recipe
    wanted = wanted_networks(learner)
    known = list(dict.fromkeys(learner.networks + learner.baselines + learner.named_only))
    if not wanted:
        raise UserError('network: name at least one, or write "auto"')
    for key, names in (("network", wanted), ("networks", recipe.networks)):
        for name in names:
            if name not in known:
                raise UserError(f'{key}: "{name}" is not a network for {recipe.task}; {suggest(name, known)}')
    for name, given in recipe.networks.items():
        settings.convert(given, network_type(name).Options, key=f"networks.{name}")
    searchable = ["window", *(key for name in wanted for key in network_type(name).Options.__struct_fields__)]
    for key in recipe.search:
        if key not in searchable:
            hint = suggest(key, dict.fromkeys(searchable))
            raise UserError(f'search: "{key}" is not an option of {" or ".join(wanted)}; {hint}')
    candidates: list[Candidate] = []
    for name in dict.fromkeys(wanted + learner.baselines):
        kind = network_type(name).Options
        keys = ("window", *kind.__struct_fields__) if name in wanted else ()
        grid = {key: values for key, values in recipe.search.items() if key in keys}
        if len(candidates) + math.prod(map(len, grid.values())) > MOST_CANDIDATES:
            raise UserError(f"search: the grid has more than the limit of {MOST_CANDIDATES} points; try fewer values")
        for point in itertools.product(*grid.values()):
            searched = dict(zip(grid, point, strict=True))
            options = {**learner.options.get(name, {}), **recipe.networks.get(name, {}), **searched}
            window = options.pop("window", min(recipe.windows, key=lambda each: abs(each - recipe.window)))
            candidates.append(Candidate(name, window, settings.convert(options, kind, key="search"), searched))
    return candidates


def fit_candidate(
    learner: Learner[Any],
    candidate: Candidate,
    pairs: Sequence[tuple[Examples, Examples]],
    device: str,
    progress: Progress | None = None,
) -> Entry:
    """Fit on the first (train, validation) pair. Any further pairs are folds, and then theirs is the score."""
    models = []
    curves = []
    scores = []
    seconds = []
    for index, (train, validation) in enumerate(pairs):

        def report(share: float, note: str, index: int = index) -> None:
            if progress:
                progress((index + share) / len(pairs), note)

        with _SEEDED:
            start = time.process_time()
            model = _build(learner, candidate.network, candidate.options, train)
            curves.append(_fit(learner, model, train, validation, device, progress=report))
            seconds.append(time.process_time() - start)
        scores.append(learner.score(model, validation.thin(MOST_SCORED)))
        models.append(model.cpu())
    score = sum(scores[1:]) / len(scores[1:]) if scores[1:] else scores[0]
    score = score if math.isfinite(score) else math.inf
    return Entry(
        candidate.network, candidate.window, models[0], score, seconds[0], candidate.searched, curves[0], models[1:]
    )


def refit(learner: Learner[Any], entry: Entry, examples: Examples, device: str) -> Model:
    """The entry's model fitted afresh on `examples`, with the settings and epochs that validation chose."""
    if entry.combine:
        return entry.combine([refit(learner, each, examples, device) for each in entry.made_of])
    network = entry.model.network
    examples = replace(examples, window=entry.window)
    with _SEEDED:
        model = _build(learner, entry.network, network.options, examples)
        if isinstance(network, Solved):
            model.network = copy.deepcopy(network)
        _fit(learner, model, examples, None, device, repeat=up_to_best(entry.curve))
    return model.cpu()


def _build(learner: Learner[Any], network: str, options: Any, train: Examples) -> Model:
    torch.manual_seed(learner.recipe.seed)
    scaling = learner.scaling(train, network)
    return Model(scaling, network_type(network)(scaling.shape(train), options)).eval()


def _fit(
    learner: Learner[Any], model: Model, train: Examples, validation: Examples | None, device: str, **loop: Any
) -> list[Epoch]:
    if not isinstance(model.network, Solved):
        return descend(model.to(device), learner, train, validation, **loop)
    with torch.no_grad():
        held_out = ScaledPairs(validation, model.scaling) if validation else None
        model.network.solve(ScaledPairs(train, model.scaling), held_out, learner.recipe.seed)
    return []
