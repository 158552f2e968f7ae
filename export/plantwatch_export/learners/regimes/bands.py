"""Each machine's normal in each regime, fitted as the health task fits it."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.arrays import Indexes
from plantwatch.monitors.stages.health.fit import Healthy
from plantwatch.monitors.stages.health.normal import Normal
from plantwatch.monitors.stages.health.regime import SETTLING, median_of
from plantwatch.monitors.stages.health.stretches import fit_to_sound_part
from plantwatch.monitors.tasks.regimes import Regimes
from plantwatch_export.fitting.contest import Played
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.split import any_within
from plantwatch_export.learners.health.machine import thinned
from plantwatch_export.learners.health.report import first_few, stretch_warning
from plantwatch_export.terminal import listed

MOST_NAMED = 8
MOST_FITTED = 20_000  # windows of one regime

Bands = dict[str, dict[str, Normal]]  # by machine and regime


def learn_bands(task: Regimes, data: Dataset, examples: Examples, played: Played) -> tuple[Bands, list[str]]:
    """The bands, and warnings of the stretches left out. `played` is what the task published at the examples' ticks."""
    method = task.method
    settled = np.full(len(data), -1)  # the regime
    settled[examples.ticks] = np.where(played.values["bands"] == SETTLING, -1, played.values["label"])
    spans = sliding_window_view(examples.rows, method.span, axis=0).swapaxes(1, 2)
    fewest = method.fewest(len(task.inputs))
    warnings: list[str] = []

    def normal(machine: str, ticks: Indexes) -> Normal:
        levels = median_of(spans[ticks + 1 - method.span])
        fitted, _, odd = fit_to_sound_part(Healthy(data.time[ticks], levels, examples.rows[ticks]), method, fewest)
        warnings.extend(stretch_warning(machine, each, task.inputs[each.signal]) for each in odd)
        return fitted.normal

    bands: Bands = {machine: {} for machine in data.runs}
    for number, regime in enumerate(task.regimes):
        # As in a baseline, the regime must go on: the last rows of a stay may hold a change that is not yet labelled.
        teaches = ~any_within(settled != number, 0, task.window - method.span)
        for machine, span in zip(data.runs, data.spans, strict=True):
            ticks = span.start + np.flatnonzero(teaches[span])
            if len(ticks) >= fewest:
                bands[machine][regime] = normal(machine, thinned(ticks, MOST_FITTED))
    return bands, first_few(warnings)


def lacking_bands(
    machines: Sequence[str], regimes: Sequence[str], found: Mapping[str, Mapping[str, object]]
) -> list[str]:
    """A warning for each set of regimes in which some machines cannot alarm."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for machine in machines:
        if lacking := tuple(each for each in regimes if each not in found.get(machine, ())):
            alike.setdefault(lacking, []).append(machine)
    warnings = []
    for lacking, names in alike.items():
        who = listed(names, MOST_NAMED)
        where = "any regime" if len(lacking) == len(regimes) else " or ".join(lacking)
        warnings.append(
            f"{who} cannot alarm in {where}: there is too little of it. Results there will be uncertain. "
            'Give more history or a shorter `window`, or use task = "health".'
        )
    return warnings
