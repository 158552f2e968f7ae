"""Part the ticks by time or by whole run. Overlapping windows dealt at random would score well on any labels."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.times import NEVER
from plantwatch_export.fitting.dataset import Dataset, Part
from plantwatch_export.recipes.recipe import Recipe

Mask = NDArray[np.bool_]


def by_run(recipe: Recipe, data: Dataset) -> bool:
    split = recipe.split
    if split.by or split.named or split.dated:
        return split.by == "run" or split.named
    return recipe.run_column is not None and len(data.runs) > 1


def left_out(recipe: Recipe, data: Dataset) -> Mask:
    """`[ticks]` that are withheld, or within the recipe's `leave_out`."""
    out = np.zeros(len(data), bool) if data.withheld is None else data.withheld.copy()
    for index, each in enumerate(recipe.leave_out):
        if recipe.previous and each.run is not None and str(each.run) not in data.runs:
            continue  # it is of the earlier history
        start, end = recipe.time(each.from_), recipe.time(each.until, whole_day=True)
        within = (data.time >= (-NEVER if start is None else start)) & (data.time < (NEVER if end is None else end))
        if each.run is not None:
            with at(f"leave_out[{index}].run"):
                within &= data.run == _run_number(data, each.run)
        if not within.any() and not recipe.previous:
            data.notices.append(f"leave_out[{index}] lies outside the history, so it leaves nothing out")
        out |= within
    return out


def split_ticks(recipe: Recipe, data: Dataset, counted: Mask, classes: Sequence[Hashable]) -> NDArray[np.int8]:
    """`[ticks]` of Part, before gaps. The shares are of the `counted` ticks, or of the runs that have any."""
    with at("split"):
        return _deal_runs(recipe, data, counted, classes) if by_run(recipe, data) else _cut_time(recipe, data, counted)


def _cut_time(recipe: Recipe, data: Dataset, counted: Mask) -> NDArray[np.int8]:
    # The same moments cut every run: like machines share their weather and their load.
    split = recipe.split
    times = np.sort(data.time[counted])

    def last(share: float, before: int) -> int:
        """When the last `share` of all counted ticks before a time begins."""
        index = int(np.searchsorted(times, before)) - round(share * len(times))
        return min(int(times[max(index, 0)]), before) if index < len(times) else before

    test = recipe.time(split.test_from) or last(split.test, NEVER)
    share = split.validation if split.test_from is None else split.validation * float(np.mean(times < test))
    validation = recipe.time(split.validation_from) or last(share, test)
    if validation >= test and split.validation_from is not None:
        raise UserError('"validation_from" must be before the test part; give a later "test_from", or test = 0')
    return ((data.time >= validation).astype(np.int8) + (data.time >= test) + Part.TRAIN).astype(np.int8)


def _deal_runs(recipe: Recipe, data: Dataset, counted: Mask, classes: Sequence[Hashable]) -> NDArray[np.int8]:
    split = recipe.split
    random = np.random.default_rng(recipe.seed)
    parts = np.full(len(data.runs), Part.TRAIN, np.int8)
    named = {Part.VALIDATION: split.validation_runs, Part.TEST: split.test_runs}
    for part, names in named.items():
        parts[[_run_number(data, name) for name in names]] = part
    if both := {*map(str, split.validation_runs)} & {*map(str, split.test_runs)}:
        raise UserError(f'run "{min(both)}" cannot both validate and test')
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for run in np.unique(data.run[counted]).tolist():
        if parts[run] == Part.TRAIN:
            groups[classes[run]].append(run)
    shares = {part: share for part, share in zip(named, (split.validation, split.test), strict=True) if not named[part]}
    owed = dict.fromkeys(shares, 0.0)  # what rounding took from a part; many small classes would add up to nothing
    for runs in groups.values():
        free = random.permutation(runs).tolist()
        for part, share in shares.items():
            owed[part] += share * len(runs)
            least = int(share > 0 and len(runs) >= 3)
            count = min(max(round(owed[part]), least), len(free) - 1)
            owed[part] -= count
            parts[free[:count]] = part
            free = free[count:]
    return parts[data.run]


def _run_number(data: Dataset, name: str | int) -> int:
    if str(name) not in data.runs:
        raise UserError(f'there is no run "{name}"; {suggest(str(name), data.runs)}')
    return data.runs.index(str(name))


def any_within(mask: Mask, first: int, last: int) -> Mask:
    """For each tick t, whether any of t + first ... t + last is set, or lies outside the array."""
    before, after = max(-first, 0), max(last, 0)
    counts = np.concatenate([[0], np.cumsum(np.pad(mask, (before, after), constant_values=True), dtype=np.int32)])
    within: Mask = counts[before + last + 1 :][: len(mask)] > counts[before + first :][: len(mask)]
    return within


def window_ends(data: Dataset, within: Mask, possible: Mask, horizon: int, gap: int) -> NDArray[np.int64]:
    """The `possible` ticks whose targets all lie `within` one run's share of a part, `gap` ticks or more into it.

    A part that begins with its run needs no gap.
    """
    first = min(horizon, 1)
    begins = np.diff(data.run, prepend=-1) != 0
    entered = within & ~np.roll(within, 1) & ~begins
    inside = within
    if gap:
        just_entered = any_within(np.pad(entered, (gap, 0)), 1 - gap, 0)[gap:]
        inside = within & ~just_entered
    crosses = any_within(begins, 1, horizon) if horizon else np.False_
    return np.flatnonzero(possible & ~any_within(~inside, first, horizon) & ~crosses)


def fold_masks(recipe: Recipe, data: Dataset, part: NDArray[np.int8], counted: Mask) -> list[tuple[Mask, Mask]]:
    """The (train, validation) ticks of each fold. The test part is in none.

    By time, the rest is cut into equal blocks, and each block but the first validates a fit to all before it.
    By run, each fold holds out its share of the runs.
    """
    folds = recipe.split.folds
    pool = (part == Part.TRAIN) | (part == Part.VALIDATION)
    if folds == 1:
        return []
    if by_run(recipe, data):
        runs = np.unique(data.run[pool & counted])
        held = [np.isin(data.run, runs[fold::folds]) for fold in range(folds)]
        return [(pool & ~each, pool & each) for each in held]
    times = np.sort(data.time[pool & counted])
    block = np.searchsorted(times[np.arange(1, folds + 1) * len(times) // (folds + 1)], data.time, side="right")
    return [(pool & (block <= fold), pool & (block == fold + 1)) for fold in range(folds)]
