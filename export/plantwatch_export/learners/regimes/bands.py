"""Each machine's normal bands, learnt by the daemon's own stage."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages import bands
from plantwatch.monitors.stages.deviation import Deviation
from plantwatch.monitors.tasks.regimes import Band, Regimes
from plantwatch_export.fitting.contest import Played

MOST_NAMED = 8
_ALWAYS = {"from": "0001-01-02T00:00:00Z", "until": "9999-01-01T00:00:00Z"}


def learning_task(bundle: Bundle) -> Regimes:
    """The task, told that every machine is healthy for all time."""
    return Regimes(bundle, Monitor(model=Path(), parameters={"baselines": [_ALWAYS]}))


def learnt_bands(task: Regimes, played: Played) -> dict[str, dict[str, list[Band]]]:
    """By machine and regime."""
    found = {}
    for machine, pipeline in played.pipelines.items():
        limits = bands.limits(pipeline.states[Deviation.name], 0, task.window)
        pairs = zip(task.regimes, limits, strict=True)
        found[machine] = {regime: each.tolist() for regime, each in pairs if np.isfinite(each).all()}
    return found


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
        who = ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
        where = "any regime" if len(lacking) == len(regimes) else " or ".join(lacking)
        warnings.append(
            f"{who} cannot alarm in {where}: a band needs a stay of two windows. Results there will be uncertain. "
            'Give more history or a shorter `window`, or use task = "health".'
        )
    return warnings
