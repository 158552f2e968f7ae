"""Read a recipe's history and have the engine align it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from plantwatch.config.tasks import Tasks
from plantwatch.engine.settings import Signal, for_asset
from plantwatch.values.errors import UserError, at
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.labs import read_lab, recorded_in
from plantwatch_export.history import History, Source, read_runs
from plantwatch_export.learners.base import Reader
from plantwatch_export.playing.aligned import LAB, ONLY_RUN, Feeds, align
from plantwatch_export.playing.needs import need_of_model
from plantwatch_export.playing.playback import Histories, asset_names
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.training.ancestry import Ancestry

MOST_VALUES = 10**9  # ticks x signals; training takes about 40 bytes for each


def read_dataset(
    learner: Reader[Any], history: Histories | None, frames: Mapping[str, pd.DataFrame], ancestry: Ancestry
) -> Dataset:
    runs = {name: run for some in _read_runs(learner, history) for name, run in some.items()}
    runs = ancestry.as_before(runs, alone=len(runs) == 1)
    absent = _absent_extras(learner, runs) if ancestry.previous else []
    learner.do_without(absent)
    data = _align(learner, runs, _choose_inputs(learner, runs), frames, ancestry)
    data.notices.extend(f'the history has no "{name}", so the recipe\'s rules on it are not applied' for name in absent)
    return data


def _absent_extras(learner: Reader[Any], runs: Mapping[str, History]) -> list[str]:
    """A daemon records what its model reads, which may be less than the first export had."""
    signals = {name: learner.recipe.signals.get(name, Signal()) for name in learner.extra_signals()}
    return [
        name
        for name, signal in signals.items()
        if not (signal.monitor or signal.source == LAB or name in learner.recipe.inputs)
        and not all(history.find(for_asset(signal.column or name, run)) for run, history in runs.items())
    ]


def read_machines(
    learner: Reader[Any], history: Histories | None, frames: Mapping[str, pd.DataFrame], ancestry: Ancestry
) -> Iterator[Dataset]:
    """Each run by itself. A table of files is read one entry at a time, and its first entry gives the inputs."""
    inputs: tuple[str, ...] = ()
    units: dict[str, set[str | None]] = defaultdict(set)
    named = isinstance(learner.recipe.history if history is None else history, Mapping)
    for found in _read_runs(learner, history):
        runs = ancestry.as_before(found, alone=len(found) == 1 and not named)
        found.clear()  # so that each run is freed once it is learnt
        inputs = inputs or _choose_inputs(learner, runs)
        for name in list(runs):
            with at(f'run "{name}"') if name != ONLY_RUN else nullcontext():
                data = _align(learner, {name: runs.pop(name)}, inputs, frames, ancestry)
            for signal in inputs:
                units[signal].add(data.unit(signal))
                _check_units(signal, units[signal])
            yield data


def _align(
    learner: Reader[Any],
    runs: Mapping[str, History],
    inputs: tuple[str, ...],
    frames: Mapping[str, pd.DataFrame],
    ancestry: Ancestry,
) -> Dataset:
    recipe = learner.recipe
    names = list(dict.fromkeys([*inputs, *learner.extra_signals()]))
    ticks = sum((each.end - each.start) // recipe.period + 1 for each in runs.values())
    if ticks * len(names) > MOST_VALUES:
        raise UserError(
            f"{ticks:,} ticks of {len(names)} signals are over the limit of {MOST_VALUES:,} values; "
            "lengthen `period`, or look for a wrong date with `plantwatch inspect`"
        )
    feeds = _feeds(recipe)
    said = [notice for run in runs.values() for notice in run.notices]
    by_hand = [name for name, signal in recipe.signals.items() if signal.source == LAB]
    by_hand += [name for name in names if name not in by_hand and recorded_in(recipe, runs, name)]
    labs = read_lab(recipe, frames, runs, [name for name in by_hand if name not in learner.target_columns()], said)
    tasks = Tasks()
    aligned = []
    for name, run in runs.items():
        with at(f'run "{name}"') if len(runs) > 1 else nullcontext():
            aligned.append(align(run, recipe.period, names, feeds, asset=name, labs=labs[name], tasks=tasks))
    for column, name in enumerate(names):
        _check_units(name, {each.inputs[column].unit for each in aligned})
    said += [notice for each in aligned for notice in each.notices]
    data = Dataset(tuple(runs), tuple(runs.values()), tuple(aligned), feeds, inputs, frames, list(dict.fromkeys(said)))
    return ancestry.screen(data, labs)


def _feeds(recipe: Recipe) -> Feeds:
    return Feeds(signals=recipe.signals, monitors=recipe.monitors, run_when=recipe.run_when)


def _check_units(name: str, found: set[str | None]) -> None:
    if len(units := sorted(filter(None, found))) > 1:
        raise UserError(f'"{name}" is in {units[0]} in one run and {units[1]} in another; export it in one unit')


def _read_runs(learner: Reader[Any], history: Histories | None) -> Iterator[dict[str, History]]:
    """The runs of each entry of the history."""
    recipe = learner.recipe
    extras = learner.extra_signals()
    inputs = [*recipe.inputs, *learner.needed_inputs(), *(() if recipe.previous else extras)] if recipe.inputs else []
    need = need_of_model(_feeds(recipe), recipe.period, inputs, [*learner.target_columns(), *extras])

    def files(names: str | list[str]) -> Source:
        listed = [names] if isinstance(names, str) else names
        return [(recipe.folder or Path()) / Path(name).expanduser() for name in listed]

    if history is None:
        if not recipe.history:
            raise UserError('"history" is missing; name the file to train on, or give --history')
        named = recipe.history
        history = {name: files(each) for name, each in named.items()} if isinstance(named, dict) else files(named)
    sources = history if isinstance(history, Mapping) else {"": history}
    for machine, source in sources.items():
        runs = read_runs(source, recipe.run_column, recipe, need)
        names = [" ".join(filter(None, [machine, run])) or ONLY_RUN for run in runs]
        yield dict(zip(asset_names(names), runs.values(), strict=True))  # as replay names them


def _choose_inputs(learner: Reader[Any], runs: Mapping[str, History]) -> tuple[str, ...]:
    recipe, (asset, first) = learner.recipe, next(iter(runs.items()))

    def column(name: str) -> str:
        return for_asset(recipe.signals.get(name, Signal()).column or name, asset)

    def is_answer(name: str) -> bool:
        tag = first.find(column(name))
        return any(name == each or (tag and tag is first.find(column(each))) for each in learner.target_columns())

    def has_numbers(name: str) -> bool:
        tags = [each.tags.get(name) for each in runs.values()]
        return all(tags) and any(not tag.labels and np.isfinite(tag.value).any() for tag in tags if tag)

    for name in recipe.inputs:
        if is_answer(name):
            raise UserError(f'inputs: "{name}" is the target, which will not be known live; remove it')
        if (tag := first.tags.get(column(name))) and tag.labels:
            raise UserError(f'inputs: "{name}" holds text, such as "{tag.labels[0]}"; inputs must be numbers')
    named = {id(first.find(column(name))) for name in recipe.signals}  # a heading may differ by a unit, or in case
    found = [*recipe.signals, *(name for name, tag in first.tags.items() if id(tag) not in named and has_numbers(name))]
    chosen = recipe.inputs or [name for name in found if not is_answer(name)]
    if not (inputs := tuple(dict.fromkeys([*chosen, *learner.needed_inputs()]))):
        raise UserError("the history has no column of numbers to use as an input")
    return inputs
