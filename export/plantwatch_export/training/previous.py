"""What a training owes to the model that it replaces: its names, and its word on where the history is not healthy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from plantwatch.engine.arrays import Flags, Floats, Times
from plantwatch.engine.log import LabResult
from plantwatch.engine.quality import BAD
from plantwatch.engine.settings import Monitor, for_asset
from plantwatch.engine.task import Task
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks import TASKS
from plantwatch.monitors.tasks.base import read_details
from plantwatch.monitors.tasks.classify import Details
from plantwatch.values.errors import UserError, at
from plantwatch.values.settings import lookup
from plantwatch.values.text import fold
from plantwatch.values.times import NEVER, format_time
from plantwatch_export.fitting.examples import Targets
from plantwatch_export.history import History
from plantwatch_export.learners.base import Judgement
from plantwatch_export.playing.alarms import DEVIATION, AlarmingTasks, machines_of, own_alerts, task_of
from plantwatch_export.playing.aligned import ONLY_RUN, bare_plan
from plantwatch_export.playing.player import Player
from plantwatch_export.playing.promises import broken_promises
from plantwatch_export.playing.seen import stretches
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.report import Section, Table
from plantwatch_export.terminal import counted, listed

MOST_LISTED = 200  # alarms, in the report
LONGEST_LEAD = 10  # times an alarm's length, by which its stretch may reach beyond it


@dataclass(frozen=True)
class Alarm:
    run: str
    start: int
    end: int
    first: int  # from here to `last`, the history is not taken for healthy
    last: int

    def __str__(self) -> str:
        where = "" if self.run == ONLY_RUN else f"{self.run} "
        return f"{where}from {format_time(self.start)} to {format_time(self.end)}"


class Previous:
    def __init__(self, recipe: Recipe, model: Path) -> None:
        self._recipe, self._model = recipe, model
        self._tasks = AlarmingTasks(model)
        with at("previous"):
            self.task = task_of(model, self._tasks)
        self._bundle = self._tasks.bundle(model)
        self.manifest = self._bundle.manifest
        self.machines = machines_of(self.task)
        self._alarms: list[Alarm] = []
        self._unplayed: list[str] = []
        self._ticks = 0
        self._doubted = 0  # of those, the ones that were presumed healthy and lie in an alarm's stretch

    def names_for(self, runs: list[str]) -> list[str]:
        """For a history of one run. A config may know the one machine by its name, so a file without names keeps it."""
        return list(self.machines) if len(self.machines) == 1 and ONLY_RUN in (*runs, *self.machines) else runs

    def keep_labels(self, targets: Targets) -> Targets:
        """Spelt as before. A model that has seen no example of a fault could never name it, so that is refused."""
        if not targets.classes or self._recipe.learns_normal or self.manifest.task != self._recipe.task:
            return targets
        heads = {head.name: head.labels for head in read_details(self._bundle, Details).heads}
        classes = []
        for name, labels in zip(targets.names, targets.classes, strict=True):
            before = {fold(label): label for label in heads.get(name, self.manifest.labels)}
            if lost := [label for folded, label in before.items() if folded not in map(fold, labels)]:
                raise UserError(
                    f"the training part has no {listed(lost, 6)}, which {self._model.name} knows and the new model "
                    "would forget; give the earlier history too"
                )
            classes.append(tuple(before.get(fold(label), label) for label in labels))
        return replace(targets, classes=tuple(classes))

    def with_columns(self, run: str, history: History) -> History:
        """A newer export may hold a signal under its own name and not under the recipe's `column`."""
        tags = dict(history.tags)
        for name, signal in self._recipe.signals.items():
            column = for_asset(signal.column or name, run)
            if not history.find(column) and (tag := history.find(name)):
                tags[column] = tag
        return replace(history, tags=tags)

    def alarmed(self, run: str, history: History, labs: Sequence[LabResult], times: Times) -> Flags:
        """`[ticks]` of one run: in or around an alarm of the previous model."""
        found = np.zeros(len(times), bool)
        if not own_alerts(self.task):
            return found
        try:
            alarms = self._find_alarms(run, history, labs)
        except UserError as error:
            self._unplayed.append(str(error))
            return found
        for alarm in alarms:
            found[times.searchsorted(alarm.first) : times.searchsorted(alarm.last, "right")] = True
        self._alarms += alarms
        return found

    def withhold(self, doubted: Flags) -> Flags:
        """`doubted: [ticks]` would be learnt as healthy, though the previous model alarmed."""
        self._ticks += len(doubted)
        self._doubted += int(doubted.sum())
        return doubted & (not self._recipe.keep_alarms)

    @property
    def advice(self) -> str:
        """To follow an error, which too little history may have caused."""
        if self._recipe.keep_alarms or 2 * self._doubted <= self._ticks:
            return ""
        return (
            f". {self._share} of the history was left out, since {self._model.name} alarmed: {self._longest()}. "
            "If the machine was healthy, train with --keep-alarms"
        )

    def retell(self, judgement: Judgement, bundle: Bundle) -> Judgement:
        """With the alarms, and with what the new `bundle` no longer gives."""
        name = self._model.name
        warnings = []
        sections = []
        if self._alarms:
            times = counted(len(self._alarms), "time")
            warnings.append(f"The previous model, {name}, alarms {times} on this history: {self._longest()}. ")
            warnings[0] += self._outcome()
            sections.append(Section("Alarms of the previous model", [self._outcome(), self._table()]))
        if self._unplayed:
            warnings.append(f"Nothing is known of where {name} alarms on this history: {self._unplayed[0]}.")
        task: Task = lookup(TASKS, "task", bundle.manifest.task)(bundle, Monitor(model=self._model))
        warnings += [f"Unlike {name}, the new model {each}." for each in broken_promises(self.task, task)]
        return replace(judgement, warnings=[*warnings, *judgement.warnings], sections=[*sections, *judgement.sections])

    @property
    def _share(self) -> str:
        return f"{100 * self._doubted / self._ticks:.3g}%"

    def _outcome(self) -> str:
        if not self._doubted:
            return "Nothing was left out for that, since none of it is learnt as healthy without your word."
        if self._recipe.keep_alarms:
            return f"That {self._share} of the history was learnt as healthy, so its like may raise no alarm now."
        return f"With a margin, {self._share} of the history was left out; --keep-alarms learns it as healthy."

    def _longest(self) -> str:
        return listed([str(each) for each in sorted(self._alarms, key=lambda each: each.start - each.end)])

    def _table(self) -> Table:
        rows = [
            [each.run, *map(format_time, (each.start, each.end, each.first, each.last))]
            for each in self._alarms[:MOST_LISTED]
        ]
        return Table(["run", "alarm from", "until", "with its margin, from", "until"], rows)

    def _find_alarms(self, run: str, history: History, labs: Sequence[LabResult]) -> list[Alarm]:
        plan = bare_plan(self._model, self._tasks, run, history, {each.signal for each in labs})
        (batch,) = (each for each in plan.batches if each.alerts and each.common.id == self.task.id)
        if why := batch.common.cannot_alarm(run, NEVER):
            raise UserError(f"{run} is {why.partition(';')[0]}")
        times, firing, deviation = [], [], []
        for _, results in Player(plan, history, labs):
            if results.batch is batch and results.firing:
                times.append(results.times)
                firing.append((results.firing.fired < NEVER).any(axis=1))
                level = results.values.get(DEVIATION, np.nan)
                deviation.append(np.where(results.verdicts < BAD, level, np.nan)[:, 0])
        time = np.concatenate(times)
        spans = _alarm_spans(np.concatenate(firing), np.concatenate(deviation), self.task.window)
        return [Alarm(run, *time[list(span)].tolist()) for span in spans]


def _alarm_spans(firing: Flags, deviation: Floats, window: int) -> list[tuple[int, int, int, int]]:
    """Ticks, as in `Alarm`. Alarms whose margins touch are one.

    A fault grows before it alarms, and learning that part would let each generation of models stand a little more. So
    the margin reaches to where the deviation was last at its usual level, and a window beyond.
    """
    calm = deviation[~firing & np.isfinite(deviation)]
    usual = np.flatnonzero(deviation <= np.median(calm)) if len(calm) else np.zeros(0, np.intp)
    usual = np.concatenate([[0], usual, [len(firing) - 1]])
    spans: list[tuple[int, int, int, int]] = []
    for start, after in stretches(firing).tolist():
        end = after - 1
        reach = LONGEST_LEAD * (after - start) if len(calm) else 0
        rose = max(usual.item(usual.searchsorted(start, "right") - 1), start - reach)
        fell = min(usual.item(usual.searchsorted(end)), end + reach)
        first, last = max(rose - window, 0), min(fell + window, len(firing) - 1)
        while spans and first <= spans[-1][3]:
            before = spans.pop()
            start = before[0]
            first = min(before[2], first)
            last = max(before[3], last)
        spans.append((start, end, first, last))
    return spans
