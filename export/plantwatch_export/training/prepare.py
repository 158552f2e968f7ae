"""From a dataset to the examples of each part, refusing data that nothing sound could be learnt from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.values.errors import UserError
from plantwatch_export.fitting.dataset import Dataset, Part
from plantwatch_export.fitting.examples import Examples, Targets
from plantwatch_export.fitting.inputs import check_resolution, check_usable, is_constant, known, why_unusable
from plantwatch_export.fitting.split import Mask, any_within, by_run, fold_masks, left_out, split_ticks, window_ends
from plantwatch_export.learners.base import Learner
from plantwatch_export.training.select import Selection, select_inputs


@dataclass(frozen=True, eq=False)
class Prepared:
    """The split, the targets and the chosen inputs, from which examples of any window length are cut."""

    learner: Learner[Any]
    data: Dataset
    cut: NDArray[np.int8]  # [ticks] of Part, as if nothing were left out
    part: NDArray[np.int8]  # [ticks]
    folds: Sequence[tuple[Mask, Mask]]
    targets: Targets
    selection: Selection
    rows: NDArray[np.float32]  # [ticks, kept inputs]
    _possible: dict[int, Mask] = field(default_factory=dict, init=False)

    def examples(self, within: Mask, window: int, *, full_at: int | None = None, gap: bool = True) -> Examples:
        """Those `within` some ticks. With `full_at`, only where a window of that length is usable too."""
        recipe, horizon = self.learner.recipe, self.targets.horizon
        ticks = max(recipe.windows) if recipe.split.gap is None else -(-recipe.split.gap // recipe.period)
        possible = self.possible(window) & self.possible(full_at or window)
        ends = window_ends(self.data, within, possible, horizon, min(ticks, len(self.data)) if gap else 0)
        return Examples(self.selection.kept, self.rows, self.targets, window, ends)

    def possible(self, window: int) -> Mask:
        """`[ticks]`: the window would not be bad live, its targets are known, and neither touches what is left out."""
        if window not in self._possible:
            horizon = self.targets.horizon
            unknown = np.isnan(self.targets.values).any(1)
            self._possible[window] = (
                self.data.usable(window, self.selection.kept)
                & ~any_within(self.part == Part.NONE, 1 - window, horizon)
                & ~any_within(unknown, min(horizon, 1), horizon)
            )
        return self._possible[window]

    def of_part(self, part: Part, window: int, *, full_at: int | None = None) -> Examples:
        return self._some(self.examples(self.cut == part, window, full_at=full_at), f"the {part.name.lower()} part")

    def pairs(self, window: int) -> list[tuple[Examples, Examples]]:
        """(train, validation) of the split, then of each fold. Every window length is scored on the same ticks."""
        longest = max(self.learner.recipe.windows)
        pairs = []
        for index, (fit, held) in enumerate([(self.cut == Part.TRAIN, self.cut == Part.VALIDATION), *self.folds]):
            places = [f"fold {index}"] * 2 if index else ["the train part", "the validation part"]
            train = self._some(self.learner.training_examples(self.examples(fit, window)), places[0])
            pairs.append((train, self._some(self.examples(held, window, full_at=longest), places[1])))
        return pairs

    def everything(self, window: int) -> Examples:
        """What a refit is fitted on."""
        return self.learner.training_examples(self.examples(self.part != Part.NONE, window, gap=False))

    def _some(self, examples: Examples, place: str) -> Examples:
        if len(examples):
            return examples
        if by_run(self.learner.recipe, self.data):
            remedy = f'the history has {len(self.data.runs)} runs; add more, use fewer parts, or set by = "time"'
        else:
            remedy = "give it a larger share or other dates, a shorter window or gap, or more history"
        raise UserError(f"split: {place} has no usable window with a target; {remedy}")


def prepare(learner: Learner[Any], data: Dataset) -> Prepared:
    recipe = learner.recipe
    shortest = min(recipe.windows)
    out = left_out(recipe, data)
    usable = data.usable(shortest, data.inputs)
    if not usable.any():
        raise UserError(why_unusable(data, shortest, recipe.period))
    check_usable(data, shortest, recipe.period)
    counted = usable & ~out & learner.labelled(data)
    if not counted.any():
        raise UserError(
            "no usable window has a target; check `leave_out`, and that targets and inputs share their times"
        )
    cut = split_ticks(recipe, data, counted, learner.run_classes(data))
    part = np.where(out, np.int8(Part.NONE), cut)
    targets = learner.targets(data, part)
    folds = fold_masks(recipe, data, cut, counted)
    every_input = Selection(data.inputs, {}, {})
    prepared = Prepared(learner, data, cut, part, folds, targets, every_input, data.rows(data.inputs))
    train = prepared.of_part(Part.TRAIN, shortest)
    _check_targets(train)
    fitted = covered(train)
    constant = {name for name in data.inputs if is_constant(known(data.column(name)[fitted]))}
    selection = select_inputs(recipe, train, set() if learner.keeps_constants else constant)
    for name in selection.kept:
        if name in constant:
            data.notices.append(f'the input "{name}" never changes in the training part, so it teaches nothing')
        else:
            check_resolution(name, known(data.column(name)[fitted]))
    rows = data.rows(selection.kept) if selection.dropped else prepared.rows
    return replace(prepared, selection=selection, rows=rows)


def covered(examples: Examples) -> Mask:
    """`[ticks]`: the rows that lie in any of the windows."""
    ends = np.zeros(len(examples.rows) + examples.window, bool)
    ends[examples.ticks] = True
    return any_within(ends, 0, examples.window - 1)[: len(examples.rows)]


def _check_targets(train: Examples) -> None:
    targets = train.targets
    for index, name in enumerate(targets.names):
        values = targets.values[np.unique(train.ticks[:, None] + targets.offsets[[0, -1]]), index]
        if is_constant(values):
            always = f'"{targets.classes[index][int(values[0])]}"' if targets.classes else f"{values[0]:g}"
            raise UserError(
                f'the target "{name}" is constant ({always}) in the training part, so there is nothing to learn; '
                "use history in which it varies, or move the split"
            )
        check_resolution(name, values)
