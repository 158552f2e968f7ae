"""How far what a forecast bundle publishes is from what then happened."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Floats
from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.stages.curves import INTERVAL, TIMES
from plantwatch.monitors.tasks.forecast import Forecast
from plantwatch_export.fitting.contest import Contest
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.learners.forecast.daily import ticks_a_day
from plantwatch_export.learners.forecast.limits import seconds_to_limit

STRETCH, MOST_STRETCHES = 1500, 20  # of consecutive windows, since the intervals follow their own misses


@dataclass(frozen=True)
class Errors:
    """In engineering units. The first four are means over windows, `[outputs, horizon]`."""

    squared: Floats
    naive: Floats  # the squared error of the last value
    covered: Floats
    margin: Floats
    examples: Examples
    by_window: Floats  # [windows, outputs], squared
    held_by_window: Floats  # [windows, outputs]
    yesterday: Floats  # [windows, outputs], the squared error of the same time yesterday; NaN where not known
    times: dict[str, Floats]  # by output with a limit, [3, windows]: the true seconds to it, and the two published

    @classmethod
    def of(cls, contest: Contest, bundle: Bundle) -> Self:
        """Of what the daemon's task publishes on the test part, or on stretches from all over a long one."""
        task = Forecast(bundle, Monitor(model=Path()))
        test = contest.test
        stretches = list(test.batches(STRETCH))
        stretches = stretches[:: math.ceil(len(stretches) / MOST_STRETCHES)]
        names = test.targets.names
        sums = []
        by_window = []
        times: dict[str, list[Floats]] = {name: [] for name in task.limits}
        for stretch in stretches:
            values = contest.play(task, stretch).values
            curve, low, high = (np.stack([values[name + end] for name in names], 1) for end in ("", *INTERVAL))
            truth = stretch.y().reshape(len(stretch), -1, len(names)).transpose(0, 2, 1)
            last = test.rows[stretch.ticks][:, [test.inputs.index(name) for name in names], None]
            squared, held = (truth - curve) ** 2, (low <= truth) & (truth <= high)
            terms = squared, (truth - last) ** 2, held, (high - low) / 2
            sums.append([each.sum(0, dtype=np.float64) for each in terms])
            by_window.append([each.mean(2) for each in (squared, held, (truth - _yesterday(contest, stretch)) ** 2)])
            for name, limit in task.limits.items():
                at = names.index(name)
                true = seconds_to_limit(last[:, at, 0], truth[:, at], limit, task.period)
                times[name].append(np.stack([true, *(values[name + end] for end in TIMES)]))
        examples = replace(test, ticks=np.concatenate([each.ticks for each in stretches]))
        squared, naive, covered, margin = np.sum(sums, 0) / len(examples)
        own, held, yesterday = np.concatenate(by_window, 1)
        joined = {name: np.concatenate(each, 1) for name, each in times.items()}
        return cls(squared, naive, covered, margin, examples, own, held, yesterday, joined)

    def against_yesterday(self, output: int) -> tuple[float, float] | None:
        """The RMSE of the model and of the same time yesterday, over the windows that have both."""
        known = np.isfinite(self.yesterday[:, output])
        if not known.any():
            return None
        own, rival = (float(np.sqrt(each[known, output].mean())) for each in (self.by_window, self.yesterday))
        return own, rival

    def held_by_liveliness(self, spread: Floats) -> tuple[float, float]:
        """The coverage in the fifth of windows in which the outputs varied least, and most, for their `spread`."""
        own = [self.examples.inputs.index(name) for name in self.examples.targets.names]
        varied = np.concatenate([(batch.x().std(1)[:, own] / spread).mean(1) for batch in self.examples.batches()])
        held = self.held_by_window.mean(1)[varied.argsort()]
        fifth = math.ceil(len(held) / 5)
        return float(held[:fifth].mean()), float(held[-fifth:].mean())


def _yesterday(contest: Contest, examples: Examples) -> NDArray[Any]:
    """`[windows, outputs, horizon]`: each step's value at the same time of the newest day that is known."""
    day = max(ticks_a_day(contest.manifest.period), 1)
    steps = examples.targets.offsets
    ticks = examples.ticks[:, None] + steps - np.ceil(steps / day).astype(int) * day
    run = contest.data.run
    known = (ticks >= 0) & (run[ticks.clip(0)] == run[examples.ticks, None])
    return np.where(known[..., None], examples.targets.values[ticks.clip(0)], np.nan).transpose(0, 2, 1)
