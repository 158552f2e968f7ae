"""Guesses for a first health recipe."""

import re
from collections.abc import Sequence

import numpy as np

from plantwatch.engine.arrays import Floats
from plantwatch.monitors.stages.health.fit import FEWEST_SPANS, SHORTEST_SPAN, USUAL_SPAN
from plantwatch.monitors.tasks.health import OWN_VALUES
from plantwatch_export.history.types import History

GIVEN = re.compile(r"(?i)ambient|outdoor|weather|humidity|set.?point|sollwert|umgebung|au(ß|ss)entemp|环境|设定")


def watchable(runs: Sequence[History], headings: Sequence[str]) -> list[str]:
    """All but counters, such as running hours, which leave their range on any healthy machine."""
    return [each for each in headings if each not in OWN_VALUES and not _counts(_values(runs, each))]


def likely_conditions(runs: Sequence[History], headings: Sequence[str]) -> list[str]:
    """The weather and set points, by their names, and switches."""
    found = [each for each in headings if GIVEN.search(each) or set(np.unique(_values(runs, each))) == {0, 1}]
    return found if len(found) < len(headings) else []


def short_window(ticks: int) -> int:
    """For a history that is too short for the usual window, with room for some gaps; else 0."""
    window = ticks // (FEWEST_SPANS + 2)
    return max(window, SHORTEST_SPAN) if window < USUAL_SPAN else 0


def _values(runs: Sequence[History], heading: str) -> Floats:
    """Of the longest run."""
    values = max((run.tags[heading].value for run in runs if heading in run.tags), key=len)
    return values[np.isfinite(values)]


def _counts(values: Floats) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() and np.count_nonzero(steps) > 20)
