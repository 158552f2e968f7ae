"""The report's account of each machine: how sharply it is watched, and what in its history looks unhealthy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from plantwatch.engine.fields import Input
from plantwatch.monitors.stages.health.fit import USUAL_SPAN, Method
from plantwatch.monitors.stages.health.normal import LONG, NOW, Singles
from plantwatch.monitors.stages.health.stretches import Stretch
from plantwatch.monitors.tasks.machines import UNNAMED
from plantwatch.values.times import SECOND, format_time
from plantwatch_export.learners.base import Judgement
from plantwatch_export.learners.health.contest import LEAD, Candidate
from plantwatch_export.learners.health.injection import ENOUGH, PLACES, Injector
from plantwatch_export.learners.health.machine import REHEARSED, Learnt, Machine, thinned
from plantwatch_export.playing.seen import stretches
from plantwatch_export.report import INK, Plot, Section, Table, number, percent
from plantwatch_export.terminal import about, counted

MOST_DETAILED = 3  # machines that get a plot and injected faults
MOST_WARNINGS = 5  # of each kind
MOST_POINTS = 1500
BLUNT = 3  # a limit of this many times a signal's usual range is worth a warning
FROZEN = 0.05  # the share of the history from which a standstill is worth a warning
WANDERS = 0.5  # the share of a signal's variance allowance from which it is said to wander

Row = list[str | float | None]


class Account:
    """Takes what it needs from each machine as it passes."""

    def __init__(self, inputs: Sequence[Input], method: Method, winner: Candidate, rivals: list[Candidate]) -> None:
        self._signals = [inputs[each] for each in method.watched]
        self._method, self._winner, self._candidates = method, winner, rivals
        self._machines: list[Row] = []
        self._odd: list[Row] = []
        self._details: list[Section] = []
        self._warnings: dict[str, list[str]] = {"odd": [], "constant": [], "frozen": [], "blunt": []}
        self._windows = self._alarming = 0
        self._shortest = np.inf  # history, in windows
        self._smallest: dict[str, dict[str, dict[str, float | None]]] = {}  # by machine and signal

    def add(self, machine: Machine, learnt: Learnt, inputs: Sequence[Input]) -> None:
        alarming = int(learnt.trial.sum())
        self._windows += len(learnt.trial)
        self._alarming += alarming
        self._shortest = min(self._shortest, len(learnt.ticks))
        healthy = about(len(learnt.ticks) * self._method.period / SECOND)
        good = percent(len(learnt.ticks) / len(machine.times))
        self._machines.append([machine.name, healthy, good, percent(alarming / len(learnt.trial)), len(learnt.odd)])
        self._add_stretches(machine.name, learnt)
        self._add_weak_signals(machine, learnt, inputs)
        if len(self._details) < MOST_DETAILED:
            blocks: list[Table | Plot] = [self._sensitivity(machine, learnt), _deviation_plot(learnt)]
            self._details.append(Section(f"What would be caught: {machine.name}", blocks))

    def headline(self, refused: Mapping[str, str]) -> str:
        learnt = len(self._machines)
        if refused:
            return f"{len(refused)} of {learnt + len(refused)} machines cannot alarm"
        return f"Learnt what is normal for {counted(learnt, 'machine')}"

    def text(self) -> str:
        watched = counted(len(self._signals), "signal")
        text = f"{watched} watched, by the {self._winner.network} model."
        if self._winner.graph.despike:
            text += " Lone wild samples are ignored."
        return text

    def measures(self) -> dict[str, dict[str, float]]:
        return {each.name: {"error, % of spread": 100 * each.error} for each in self._candidates}

    def judgement(self, refused: Mapping[str, str], details: Mapping[str, Any]) -> Judgement:
        share = self._alarming / self._windows
        budget = self._method.false_alarms
        caution = ""
        if self._shortest * budget < self._method.span:
            caution = " The history is too short to prove so small a budget: expect more, and replay a later period."
        kinds = [[f'"{name}" cannot alarm: {why}.' for name, why in refused.items()], *self._warnings.values()]
        warnings = [each for kind in kinds for each in first_few(kind)]
        return Judgement(
            summary=(
                f"The limits are set for false alarms in {percent(budget)} of healthy time. In a trial, a monitor made "
                f"of the first {percent(REHEARSED)} of the history alarmed in {percent(share)} of the rest.{caution}"
            ),
            figures={
                "Machines": number(len(self._machines)),
                "Signals watched": number(len(self._signals)),
                "Budget of false alarms": percent(budget),
                "False alarms in the trial": percent(share),
                "Stretches left out": number(len(self._odd)),
            },
            scores={"false_alarms": share, "smallest_caught": self._smallest},
            details=details,
            sections=[*self._details, self._stretches(), self._fleet(refused), self._contest()],
            warnings=warnings,
        )

    def _add_stretches(self, machine: str, learnt: Learnt) -> None:
        for each in learnt.odd:
            signal = self._signals[each.signal]
            start = format_time(each.start)
            end = format_time(each.end)
            self._odd.append([machine, start, end, signal.name, number(each.size, signal.unit)])
            self._warnings["odd"].append(stretch_warning(machine, each, signal))

    def _add_weak_signals(self, machine: Machine, learnt: Learnt, inputs: Sequence[Input]) -> None:
        ticks = thinned(learnt.ticks, 10_000)
        rows = machine.rows[ticks]
        low, high = np.quantile(rows, [0.01, 0.99], axis=0)
        for signal, column in enumerate(self._method.watched):
            each, limit = inputs[column], learnt.normal.limit[LONG, signal]
            subject = f'"{each.name}"' if machine.name == UNNAMED else f'"{each.name}" of "{machine.name}"'
            if each.low == each.high:
                self._warnings["constant"].append(
                    f"{subject} is constant in the history, so any change in it will alarm. If it is a setting, make "
                    "it a condition."
                )
            elif frozen := _frozen_stretch(rows[:, column]):
                start, end = map(format_time, machine.times[ticks[list(frozen)]].tolist())
                self._warnings["frozen"].append(
                    f"{subject} stands still from {start} to {end}, though it moves at other times. That widens its "
                    "limit. If the sensor or the export had failed, remove that time with `leave_out`."
                )
            elif limit > BLUNT * (high[column] - low[column]) > 0:
                cause = (
                    "It wanders; more history would tell how far."
                    if _wanders(learnt, signal)
                    else "Look for wild readings in the history, and give it a `range`."
                )
                self._warnings["blunt"].append(
                    f"{subject} must drift by {number(limit, each.unit)} to alarm, far more than it usually moves. "
                    + cause
                )

    def _sensitivity(self, machine: Machine, learnt: Learnt) -> Table:
        injector = Injector(self._winner.graph, learnt.normal, machine.rows, learnt.ticks)
        rows: list[Row] = []
        smallest = self._smallest[machine.name] = {}
        for index, signal in enumerate(self._signals):
            caught = injector.caught(index)
            after = about(caught.ticks * self._method.period / SECOND) if np.isfinite(caught.ticks) else None
            error = float(learnt.normal.spread[NOW, index])
            remark = "wanders" if _wanders(learnt, index) else ""
            rows.append([signal.name, signal.unit or "", error, caught.step, after, caught.drift, caught.noise, remark])
            smallest[signal.name] = {
                name: float(each) if np.isfinite(each) else None for name, each in caught._asdict().items()
            }
        headings = ["signal", "unit", "usual error", "smallest step", "caught after", "slow drift", "added noise", ""]
        caption = (
            f"Faults were added to one signal at a time, at {PLACES} places in the history. Each size is the smallest "
            f"that raised an alarm and named that signal first at {percent(ENOUGH)} of them. A step that is smaller "
            "than the slow drift may raise only a brief alarm. A dash means that no size was enough."
        )
        return Table(headings, rows, caption)

    def _stretches(self) -> Section:
        title = "Stretches that look unhealthy"
        if not self._odd:
            return Section(title, ["None stands out. A fault that fills much of the history would not: it is normal."])
        caption = "These were left out. If one is normal running, train on history in which it comes several times."
        return Section(title, [Table(["machine", "from", "to", "signal", "off by up to"], self._odd, caption)])

    def _fleet(self, refused: Mapping[str, str]) -> Section:
        headings = ["machine", "healthy history", "share of its file", "alarms in the trial", "stretches left out"]
        text = "An asset uses the normal of the machine that has its name. Any other needs a baseline."
        if [row[0] for row in self._machines] == [UNNAMED]:
            text = "The history does not name its machine, so any asset uses this normal."
        others = [f'"{name}" has no normal: {why}.' for name, why in refused.items()]
        return Section("Machines", [text, Table(headings, self._machines), *others])

    def _contest(self) -> Section:
        rows: list[Row] = [[each.name, percent(each.error)] for each in self._candidates]
        caption = (
            "The error of the expected values on the last part of the first machine's history, as a share of each "
            f"signal's spread. A costlier model must lower it by {percent(1 - LEAD)}. Longer windows and the network "
            "are ways to follow the conditions, so they compete only where the recipe names some."
        )
        return Section("Models", [Table(["model", "error"], rows, caption, self._candidates.index(self._winner))])


def stretch_warning(machine: str, stretch: Stretch, signal: Input) -> str:
    return (
        f'"{machine}" looks unhealthy from {format_time(stretch.start)} to {format_time(stretch.end)}, where '
        f'"{signal.name}" is up to {number(abs(stretch.size), signal.unit)} too '
        f"{'high' if stretch.size > 0 else 'low'}. That stretch was left out, so its like will alarm."
    )


def first_few(warnings: Sequence[str]) -> list[str]:
    more = len(warnings) - MOST_WARNINGS
    if more <= 0:
        return list(warnings)
    return [*warnings[:MOST_WARNINGS], f"There are {more:,} more like these."]


def _frozen_stretch(values: Singles) -> tuple[int, int] | None:
    """The first and last row of a long standstill in a lively signal. One at an extreme value may be a stop."""
    still = stretches(np.diff(values) == 0)
    if not len(still):
        return None
    first, last = still[np.argmax(still[:, 1] - still[:, 0])].tolist()
    others = np.delete(values, slice(first, last))
    is_long = last - first > max(FROZEN * len(values), USUAL_SPAN)
    if not is_long or np.count_nonzero(np.diff(others)) < len(others) / 2:
        return None
    low, high = np.quantile(others, [0.05, 0.95])
    return (first, last) if low < values[first] < high else None


def _wanders(learnt: Learnt, signal: int) -> bool:
    return bool(learnt.wander[signal] ** 2 > WANDERS * learnt.normal.spread[LONG, signal] ** 2)


def _deviation_plot(learnt: Learnt) -> Plot:
    starts = thinned(np.arange(len(learnt.times)), MOST_POINTS)
    times = learnt.times[starts].astype("datetime64[ns]")
    peaks = np.maximum.reduceat(learnt.deviation, starts)
    odd = [np.array([each.start, each.end], "datetime64[ns]") for each in learnt.odd]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot(times, peaks, ".", ms=3, mew=0)
        axes.axhline(1, color=INK, lw=0.8, ls="--")
        for start, end in odd:
            axes.axvspan(start, end, color="C1", alpha=0.3)
        axes.set(xlabel="time (UTC)", ylabel="deviation", ylim=(0, None))

    return Plot(draw, "Each part of the history, judged by a fit to the rest. Shaded stretches were left out.", 2.4)
