"""Choose the inputs, from the training part alone."""

from dataclasses import dataclass

import numpy as np
import torch

from plantwatch.values.errors import UserError, suggest
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.networks.base import one_hot
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.training.rankings import RANKINGS, Array, correlation

MOST_WINDOWS = 5_000


@dataclass(frozen=True)
class Selection:
    kept: tuple[str, ...]  # in the recipe's order
    dropped: dict[str, str]  # input -> why
    relevance: dict[str, dict[str, float]]  # ranking -> input -> its figure; more is better
    ranked: tuple[str, ...] = ()  # by mean rank, the best first


def select_inputs(recipe: Recipe, train: Examples, constant: set[str]) -> Selection:
    """Drop constants and near copies, then keep the best ranked. Targets that are inputs too always stay."""
    select, names = recipe.select, train.inputs
    for name in select.always:
        if name not in names:
            raise UserError(f'select.always: "{name}" is not an input; {suggest(name, names)}')
    needed = [name for name in names if name in select.always or name in train.targets.names]
    free_hand = bool(select.redundancy or select.keep or not recipe.inputs)
    dropped = {name: "constant" for name in names if free_hand and name in constant and name not in needed}
    sample = train.thin(MOST_WINDOWS)
    if select.redundancy:
        newest = sample.rows[sample.ticks]
        pearson = correlation(newest, newest)
        kept = [names.index(name) for name in needed]
        for index, name in enumerate(names):
            if index in kept or name in dropped:
                continue
            twin = max(kept, key=lambda other: abs(pearson[index, other]), default=None)
            if twin is not None and abs(pearson[index, twin]) >= select.redundancy - 1e-9:
                dropped[name] = f"repeats {names[twin]} (r = {pearson[index, twin]:.4f})"
            else:
                kept.append(index)
    left = [name for name in names if name not in dropped]
    if not left:
        raise UserError("every input is constant in the training part; choose other inputs or another period")
    relevance: dict[str, dict[str, float]] = {}
    order: list[str] = []
    if select.rank:
        features, targets = _table(sample)
        features = features[:, :, [names.index(name) for name in left]]
        for ranking in select.rank:
            relevance[ranking] = dict(
                zip(left, RANKINGS[ranking](features, targets, recipe.seed).tolist(), strict=True)
            )
        places = [sorted(left, key=lambda name: -figures[name]) for figures in relevance.values()]
        order = sorted(left, key=lambda name: (name not in needed, sum(each.index(name) for each in places)))
        for name in order[max(select.keep or len(order), len(needed)) :]:
            dropped[name] = f"ranked {order.index(name) + 1} of {len(order)}"
    return Selection(tuple(name for name in names if name not in dropped), dropped, relevance, tuple(order))


def _table(sample: Examples) -> tuple[Array, Array]:
    """Each window's newest row and mean, `[n, 2, inputs]`, and the targets of the first step, `[n, targets]`."""
    windows = (batch.x() for batch in sample.batches())
    features = np.concatenate([np.stack([each[:, -1], each.mean(1, dtype=np.float64)], 1) for each in windows])
    targets = sample.targets
    values = targets.values[sample.ticks + targets.offsets[0]]
    if targets.classes:
        values = one_hot(torch.from_numpy(values).long(), targets.heads).numpy()
    return features, values.astype(np.float64)
