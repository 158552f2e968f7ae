"""What would keep a starter recipe from training, found before it is written."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from plantwatch.engine.arrays import Flags, Floats
from plantwatch.monitors.stages.health.fit import FEWEST_SPANS, SHORTEST_SPAN
from plantwatch.values.errors import UserError
from plantwatch_export.fitting.inputs import check_resolution, is_constant
from plantwatch_export.history.types import History

TRAINING_SHARE = 0.55  # a little less than a split by time gives
FEWEST_TARGETS = 15  # samples, so that each part of the split gets some
MOST_TICKS = 200_000  # that are looked at
_PUBLISHED = "_low", "_high", "_expected"  # endings that tasks add to a signal's name


def _early(runs: Sequence[History], heading: str) -> Floats:
    """The numbers that a split by time would train on."""
    tags = [run.tags[heading] for run in runs]
    time = np.concatenate([tag.time for tag in tags])
    value = np.concatenate([tag.value for tag in tags])
    time, value = time[np.isfinite(value)], value[np.isfinite(value)]
    return np.asarray(value[time <= np.quantile(time, TRAINING_SHARE)] if len(time) else value)


def varies_early(runs: Sequence[History], heading: str) -> bool:
    return not is_constant(_early(runs, heading))


def fits_float32(runs: Sequence[History], heading: str) -> bool:
    """A date written as 20260314 does not, nor does a large counter."""
    whole = (run.tags[heading].value for run in runs)
    try:
        for values in (_early(runs, heading), *(each[np.isfinite(each)] for each in whole)):
            if not is_constant(values):
                check_resolution(heading, values)
    except UserError:
        return False
    return True


def without_clashes(called: Mapping[str, str]) -> list[str]:
    """The headings but those that are `called` like a value that is published for another, as flow_low is."""
    taken = {name + ending for name in called.values() for ending in _PUBLISHED}
    return [heading for heading, name in called.items() if name not in taken]


def splits_by_run(runs: Sequence[History], labels: str | None) -> bool:
    """Whether there are enough runs, with like `labels` if there are any, to give some to each part."""
    found = (run.tags[labels].value if labels else np.zeros(0) for run in runs)
    return max(Counter(frozenset(each[np.isfinite(each)].tolist()) for each in found).values()) >= 3


class Coverage:
    """At which ticks each input has a usable sample."""

    def __init__(self, runs: Sequence[History], max_ages: Mapping[str, int], period: int) -> None:
        counts = [(run.end - run.start) // period + 1 for run in runs]
        self._stride = -(-sum(counts) // MOST_TICKS)
        self._runs = runs
        self._ticks = [run.start + period * np.arange(0, n, self._stride) for run, n in zip(runs, counts, strict=True)]
        self._run = np.repeat(np.arange(len(runs)), [len(each) for each in self._ticks])  # [ticks]
        self._fresh = {heading: self._is_fresh(heading, age) for heading, age in max_ages.items()}

    def fit(self, task: str, target: str | None, window: int, ahead: float) -> tuple[list[str], int] | None:
        """The inputs and the window, cut down until enough windows are usable; None if that cannot be done.

        `ahead` is a forecast's horizon, as a share of its window.
        """
        counts = {heading: int(fresh.sum()) for heading, fresh in self._fresh.items()}
        # A column that only some files have would cost all the time without it.
        inputs = [each for each in counts if 2 * counts[each] >= np.median([*counts.values()]) or each == target]
        shortest = SHORTEST_SPAN if task == "health" else min(window, 2)
        while inputs:
            together = np.logical_and.reduce([self._fresh[each] for each in inputs])
            length = window
            while (
                not (enough := self._enough(together, task, target, length, ahead, len(inputs))) and length > shortest
            ):
                length = max(length // 2, shortest)
            if enough:
                return inputs, length
            rarest = min((each for each in inputs if each != target), key=counts.__getitem__, default=None)
            if rarest is None or together.sum() == max(counts.values()):
                break
            inputs.remove(rarest)
        return None

    def _is_fresh(self, heading: str, max_age: int) -> Flags:
        parts = []
        for run, ticks in zip(self._runs, self._ticks, strict=True):
            tag = run.tags[heading]
            last = tag.time.searchsorted(ticks, "right") - 1  # -1 finds what is appended
            value, time = np.append(tag.value, np.nan)[last], np.append(tag.time, 0)[last]
            parts.append(np.isfinite(value) & (ticks - time <= max_age))
        return np.concatenate(parts)

    def _enough(self, fresh: Flags, task: str, target: str | None, window: int, ahead: float, inputs: int) -> bool:
        span = window + (max(int(window * ahead), 1) if ahead else 0)
        places = np.arange(len(fresh))
        begins = np.diff(self._run, prepend=-1) != 0
        since = places - np.maximum.accumulate(np.where(fresh, np.where(begins, places - 1, -1), places))
        usable = since * self._stride >= span  # [ticks]
        if task == "health":
            most = np.bincount(self._run, usable).max() * self._stride
            return bool(most >= max(FEWEST_SPANS * window, 2 * inputs))
        if task != "forecast" and target and self._samples(target, usable) < FEWEST_TARGETS:
            return False
        return bool(usable.sum() * self._stride >= 6 * span)  # a fifth of them must outlast the gap between parts

    def _samples(self, target: str, usable: Flags) -> int:
        """How many of the target's fall on `usable: [ticks]`."""
        count = 0
        for number, (run, ticks) in enumerate(zip(self._runs, self._ticks, strict=True)):
            tag = run.tags[target]
            own = usable[slice(*self._run.searchsorted([number, number + 1]))]
            count += int(own[ticks.searchsorted(tag.time[np.isfinite(tag.value)], "right") - 1].sum())
        return count
