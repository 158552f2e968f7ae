"""Where each asset's normal comes from, for a bundle that holds one for each of its machines."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec

from plantwatch.engine.task import Batch, Identity, Task
from plantwatch.monitors.stages.health.baseline import BaselinePlan, Baselines, Normals
from plantwatch.monitors.stages.health.fit import Method
from plantwatch.monitors.stages.health.normal import Normal
from plantwatch.monitors.tasks.base import ModelTask
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.settings import Settings
from plantwatch.values.times import NEVER, format_time, from_datetime

UNNAMED = "history"  # the machine of a history that has no runs
NO_PERIOD = (-NEVER, -NEVER)


class Baseline(Settings, frozen=True, kw_only=True):
    """A healthy period, from which assets learn their own normal."""

    from_: datetime = msgspec.field(name="from")
    until: datetime
    assets: list[str] = []  # empty: all that the bundle does not know

    def __post_init__(self) -> None:
        if not (self.from_.tzinfo and self.until.tzinfo):
            raise UserError("give both times with a zone, like 2027-03-01T08:00:00+01:00")
        if self.from_ >= self.until:
            raise UserError('"from" must be before "until"')

    @property
    def span(self) -> tuple[int, int]:
        first, last = (min(max(from_datetime(each), -NEVER), NEVER) for each in (self.from_, self.until))
        return first, last


class Origin(NamedTuple):
    """Of one asset's normal. With neither a machine nor a period, the asset cannot alarm."""

    machine: str | None = None  # of the bundle
    period: tuple[int, int] = NO_PERIOD  # in which it learns its own

    def wanting(self, now: int) -> str | None:
        """What it lacks, as far as the config can tell."""
        if self.machine:
            return None
        if self.period == NO_PERIOD:
            return "not in the model; give a healthy period in parameters.baselines, or train on their history"
        if now < self.period[1]:
            return f"the baseline lasts until {format_time(self.period[1])}"
        return "the baseline is past, so unless the daemon has run through it, play it with plantwatch seed"


class Machines:
    """The normals that a bundle holds, `[regimes, ...]` for each machine, and which assets take them or learn."""

    def __init__(
        self, normals: Mapping[str, Normal], unknown: Normal, baselines: list[Baseline], bands_of: str | None
    ) -> None:
        """`unknown` is for an asset that has none."""
        named = [asset for each in baselines for asset in set(each.assets or [""])]
        if len(set(named)) < len(named):
            raise UserError(
                "parameters: baselines: an asset can have only one period, and only one may leave out `assets`"
            )
        if bands_of is not None and bands_of not in normals:
            hint = suggest(bands_of, normals)
            raise UserError(f'parameters.bands_of: the bundle has no machine "{bands_of}"; {hint}')
        self._normals, self._unknown = normals, unknown
        self._own = {machine: Origin(machine) for machine in normals}
        self._own |= {asset: Origin(period=each.span) for each in baselines for asset in each.assets}
        self._others = next((Origin(period=each.span) for each in baselines if not each.assets), Origin(bands_of))

    def origin(self, asset: str) -> Origin:
        return self._own.get(asset, self._others)

    def given(self, asset: str) -> Normal:
        machine = self.origin(asset).machine
        return self._normals[machine] if machine else self._unknown


class MachineTask(ModelTask):
    """A task that compares each asset with its own normal."""

    method: Method
    normals: Machines
    meaning_of_baselines: str  # what an asset has learnt holds for any bundle that agrees in this
    shortest_baseline: int

    def cannot_alarm(self, asset: str, now: int) -> str | None:
        origin = self.normals.origin(asset)
        if origin.machine and not self.normals.given(asset).exists.any():
            return "the model has no bands for it; train on more history, or give a period in parameters.baselines"
        return origin.wanting(now)

    def baseline_plan(self, asset: str) -> BaselinePlan:
        origin = self.normals.origin(asset)
        meaning = repr((self.meaning_of_baselines, origin, origin.machine and self.bundle.digest))
        model = repr((self.meaning_of_outputs, self.bundle.manifest.labels, self.method))
        return BaselinePlan(asset, origin.period, self.shortest_baseline, self.method, meaning, model)


def check_keeps_normal(old: Task, new: Task, identity: Identity, now: int) -> None:
    """Raises UserError if a swap from the one task to the other would leave the asset without its normal."""
    asset, monitor = identity
    if not old.cannot_alarm(asset, now) and (why := new.cannot_alarm(asset, now)):
        raise UserError(f"{monitor} could no longer alarm on {asset}: {why}")
    if not (isinstance(old, MachineTask) and isinstance(new, MachineTask)):
        return
    period = new.normals.origin(asset).period
    has_learnt = period != NO_PERIOD and period[0] < now and period == old.normals.origin(asset).period
    carries_over = old.meaning_of_baselines == new.meaning_of_baselines and old.method.span <= new.method.span
    if has_learnt and not carries_over:
        raise UserError(
            f"{monitor} would forget the baseline of {asset}, since the models differ in their inputs, conditions, "
            "window or handling of wild samples. Take the asset out of `baselines` and train on its history; or name "
            "the new file in `model`, and play the baseline again with plantwatch seed"
        )


def normals_stage(batch: Batch[MachineTask], baselines: Callable[[Normal, list[BaselinePlan]], Baselines]) -> Normals:
    """`baselines` makes the stage where some assets learn."""
    members = [(batch.task_of(number), asset) for number, asset in enumerate(batch.assets)]
    given = Normal.stack(task.normals.given(asset) for task, asset in members)
    if all(task.normals.origin(asset).period == NO_PERIOD for task, asset in members):
        return Normals(given)
    return baselines(given, [task.baseline_plan(asset) for task, asset in members])
