"""Many runs through one engine, as its assets. A plan and an engine cost more than a short run does.

No stage looks at other assets, so each run gets the results that it would get alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import replace as replace_setting

from plantwatch.config.plan import Plan
from plantwatch.engine.alerts import Firing
from plantwatch.engine.align import Rows
from plantwatch.engine.job import Job
from plantwatch.engine.log import LabResult
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch, Task
from plantwatch.values.times import NEVER
from plantwatch_export.history import Tag
from plantwatch_export.playing.player import Player, Tags, span_of

MOST_VALUES = 2**20  # read and given by runs that play together, since their results wait until all are done
SPARE_TICKS = 1_000  # playing so many past a run's end costs less than an engine of its own


@dataclass(frozen=True, eq=False)
class Run:
    """Assets that are played from one first tick to one last: those of a wide file, or one of several runs."""

    assets: list[str]
    tags: Tags
    labs: list[LabResult]
    first: int
    last: int
    periods: frozenset[int]
    timeless: bool  # as all its tasks are
    size: int  # values that it reads and gives

    @classmethod
    def of(cls, assets: list[str], tasks: Sequence[Task], tags: Tags, labs: list[LabResult]) -> "Run":
        periods = frozenset(task.period for task in tasks)
        period = min(periods)
        first, last = (-(-time // period) * period for time in span_of(tags, labs))
        width = sum(len(task.inputs) + sum(each.steps or len(each.keys) or 1 for each in task.fields) for task in tasks)
        size = ((last - first) // period + 1) * width + sum(len(tag.time) for tag in tags.values())
        return cls(assets, tags, labs, first, last, periods, all(task.timeless for task in tasks), size)

    @property
    def ticks(self) -> int:
        return (self.last - self.first) // min(self.periods) + 1

    def can_begin_with(self, other: "Run") -> bool:
        """Whether it does, or can be moved in time until it does."""
        if self.periods != other.periods:
            return False
        if self.timeless and other.timeless:
            return (self.first - other.first) % math.lcm(*self.periods) == 0
        return self.first == other.first


def separate_runs(plan: Plan, tags: Tags, labs: Iterable[LabResult]) -> list[Run]:
    """A run for each asset that has a monitor."""
    tasks: defaultdict[str, list[Task]] = defaultdict(list)
    for batch in plan.batches:
        for number, asset in enumerate(batch.assets):
            tasks[asset].append(batch.task_of(number))
    own_tags: defaultdict[str, Tags] = defaultdict(dict)
    for key, tag in tags.items():
        own_tags[key[0]][key] = tag
    own_labs = defaultdict(list)
    for each in labs:
        own_labs[each.asset].append(each)
    return [Run.of([asset], tasks[asset], own_tags[asset], own_labs[asset]) for asset in plan.assets if asset in tasks]


def companies(runs: Iterable[Run]) -> Iterator[list[Run]]:
    """The runs in order, in lists that are worth playing together."""
    company: list[Run] = []
    size = ticks = longest = 0
    for run in runs:
        size += run.size
        ticks += run.ticks
        longest = max(longest, run.ticks)
        spare = (len(company) + 1) * longest - ticks
        too_much = size * (1 + spare / ticks) > MOST_VALUES or spare > len(company) * SPARE_TICKS
        if company and (too_much or not run.can_begin_with(company[0])):
            yield company
            company = []
            size = run.size
            ticks = longest = run.ticks
        company.append(run)
    if company:
        yield company


class Together:
    """Runs that can begin with the first of them, and the plan of just their assets."""

    def __init__(self, runs: Sequence[Run], plan: Plan) -> None:
        self.runs, self._plan = runs, plan
        self.batches = plan.batches
        # By asset and batch of the plan: the asset's place there, and the batch that its results are given in.
        self._alone: defaultdict[str, dict[Batch, tuple[int, Batch]]] = defaultdict(dict)
        if len(runs) > 1:
            for batch in plan.batches:
                for number, asset in enumerate(batch.assets):
                    self._alone[asset][batch] = number, batch.only([number])
            self.batches = [own for run in runs for _, own in self._alone[run.assets[0]].values()]

    def player(self, until: int) -> Player:
        tags: Tags = {}
        labs: list[LabResult] = []
        for run in self.runs:
            shift = self._shift(run)
            tags |= _moved_tags(run.tags, shift) if shift else run.tags
            labs += [_moved_lab(each, shift) for each in run.labs] if shift else run.labs
        return Player(self._plan, tags, labs, until + max(map(self._shift, self.runs)))

    def run_by_run(self, player: Player, until: int) -> Iterator[tuple[Job, Results]]:
        """What its player gives, each run's apart and at its own times."""
        if len(self.runs) == 1:
            yield from player
            return
        played = list(player.blocks(MOST_VALUES))
        for run in self.runs:
            shift, alone = self._shift(run), self._alone[run.assets[0]]
            for job, results in played:
                ticks = int(results.times.searchsorted(min(run.last, until) + shift, "right"))
                if ticks and results.batch in alone:
                    yield job, _of_asset(results, *alone[results.batch], ticks, shift)

    def _shift(self, run: Run) -> int:
        return self.runs[0].first - run.first


def _moved_tags(tags: Tags, shift: int) -> Tags:
    clocks = {id(tag.time): tag.time for tag in tags.values()}  # the columns of a file mostly share one
    moved = {clock: time + shift for clock, time in clocks.items()}
    return {key: Tag(moved[id(tag.time)], tag.value, tag.status, tag.unit) for key, tag in tags.items()}


def _moved_lab(lab: LabResult, shift: int) -> LabResult:
    return replace_setting(lab, sample_time=lab.sample_time + shift, reported_time=lab.reported_time + shift)


def _of_asset(results: Results, asset: int, batch: Batch, ticks: int, shift: int) -> Results:
    """The first ticks of one asset, moved back in time."""
    cut = slice(ticks), slice(asset, asset + 1)
    times = results.times[:ticks] - shift
    rows = results.inputs
    return replace(
        results,
        batch=batch,
        times=times,
        verdicts=results.verdicts[cut],
        progress=results.progress[cut],
        values={name: each[cut] for name, each in results.values.items()},
        firing=results.firing and _firing_of_asset(results.firing, asset, ticks, shift),
        inputs=rows and Rows(times, rows.values[cut], rows.verdicts[cut]),
    )


def _firing_of_asset(firing: Firing, asset: int, ticks: int, shift: int) -> Firing:
    rows = np.flatnonzero(firing.assets == asset)
    times = firing.fired[:ticks, rows], firing.since[rows]
    fired, since = (np.where(each < NEVER, each - shift, NEVER) for each in times)
    return Firing([firing.alerts[row] for row in rows.tolist()], np.zeros(len(rows), np.intp), fired, since)
