"""The lab results of a recipe."""

from collections.abc import Mapping, Sequence

import pandas as pd

from plantwatch.config.bindings import Binding
from plantwatch.connectors.lab.file import read_lab_file
from plantwatch.engine.log import LabResult
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError
from plantwatch.values.zones import named_zone
from plantwatch_export.history import History
from plantwatch_export.history.files import as_file
from plantwatch_export.history.times import check_zones
from plantwatch_export.recipes.recipe import Recipe


def recorded_in(recipe: Recipe, runs: Mapping[str, History], name: str) -> bool:
    """Whether the history is a recording with lab results of this signal."""
    signal = recipe.signals.get(name, Signal())
    return any(history.lab_results(run, name, signal) for run, history in runs.items())


def read_lab(
    recipe: Recipe,
    frames: Mapping[str, pd.DataFrame],
    runs: Mapping[str, History],
    names: Sequence[str],
    notices: list[str],
) -> dict[str, list[LabResult]]:
    """Each run's results for the named signals, in the order in which they were reported.

    A recording has its own, and a lab file then adds the samples that it lacks.
    """
    results: dict[str, list[LabResult]] = {run: [] for run in runs}
    if not names:
        return results
    wanted = [Binding(run, name, recipe.signals.get(name, Signal())) for run in runs for name in names]
    found = [result for each in wanted for result in runs[each.asset].lab_results(*each)]
    known = {(each.asset, each.signal, each.sample_time) for each in found}
    zone = named_zone(recipe.timezone) if recipe.timezone else None
    with as_file(frames.get("lab", recipe.lab)) as path:
        if path is not None:
            file = read_lab_file(path, wanted, timezone=zone, day_first=recipe.day_first, lab_delay=recipe.lab_delay)
            found += [each for each in file.results if (each.asset, each.signal, each.sample_time) not in known]
    if missing := set(names) - {each.signal for each in found}:
        if path is None:
            raise UserError(
                f'signals.{min(missing)}: comes from the lab, so name the results\' file, as lab = "lab.csv"'
            )
        raise UserError(f'{path.name}: holds no result for "{min(missing)}"; name its heading with `column`')
    if path is not None:
        check_zones(notices, file.notices)
        notices += file.notices
    for each in sorted(found, key=lambda each: each.reported_time):
        results[each.asset].append(each)
    return results
