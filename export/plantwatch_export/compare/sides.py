"""The two models: how each is played, and what they have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from plantwatch.engine.events.followers import label_fields
from plantwatch.engine.fields import Field
from plantwatch.engine.task import Batch
from plantwatch.monitors.stages.curves import INTERVAL
from plantwatch.values.errors import UserError, at
from plantwatch.values.times import format_duration
from plantwatch_export.compare.config import InConfig
from plantwatch_export.compare.tracks import Played
from plantwatch_export.history import ReadOptions
from plantwatch_export.playing.alarms import AlarmingTasks, task_of
from plantwatch_export.playing.options import parse_delay
from plantwatch_export.playing.playback import Histories, Lab, Playback
from plantwatch_export.playing.promises import same_unit
from plantwatch_export.terminal import listed


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The history, and how to read it."""

    history: Histories
    options: ReadOptions = field(default_factory=ReadOptions)
    run_column: str | None = None
    lab: Lab | None = None
    lab_delay: str | None = None
    between: tuple[str | None, str | None] = (None, None)
    truth: str | Path | pd.DataFrame | None = None

    @property
    def has_runs(self) -> bool:
        return self.run_column not in (None, "none") or isinstance(self.history, Mapping)


class Side:
    """The old model or the new one."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        self._tasks = AlarmingTasks(path, lend=not reading.has_runs)
        self.bundle = self._tasks.bundle(path)
        self.manifest = self.bundle.manifest
        with at(path):
            self.task = task_of(path, self._tasks)

    def playback(self, reading: Reading, config: InConfig | None) -> Playback:
        with at(self.path):
            return Playback(
                config.running(self.path) if config else self.path,
                reading.history,
                reading.options,
                run_column=reading.run_column,
                lab=reading.lab,
                lab_delay=parse_delay(reading.lab_delay or self.manifest.recipe.get("lab_delay")),
                between=reading.between,
                tasks=self._tasks,
            )

    def play(self, playback: Playback, shared: Sequence[Field]) -> Played:
        own = [batch for batch in playback.batches if batch.common.id == self.task.id]
        return Played(playback, self.manifest, {batch: _kept(batch, shared) for batch in own})


def _kept(batch: Batch, shared: Sequence[Field]) -> list[Field]:
    """The shared outputs with their intervals, all at the steps of the old model; and what alerts watch."""
    steps = {each.name + end: each.steps for each in shared for end in ("", *INTERVAL)}
    watched = {alert.output for alert in batch.alerts}
    return [
        Field(each.name, steps=steps[each.name]) if steps.get(each.name) else each
        for each in batch.fields
        if each.name in steps or each.name in watched
    ]


def shared_fields(old: Side, new: Side) -> list[Field]:
    """The old model's outputs and conditions that the new one gives too, in a form that can be held against them."""
    refusal = f"{old.path} and {new.path} cannot be compared"
    if old.task.kind != new.task.kind:
        raise UserError(f'{refusal}: their tasks are "{old.task.kind}" and "{new.task.kind}"; replay each with --truth')
    main = [each for each in old.task.fields if each.name in old.manifest.outputs]
    main += label_fields(Batch.of(old.task, []))
    given = {each.name: each for each in new.task.fields}
    if not any(each.name in given for each in main):
        raise UserError(f"{refusal}: the new one gives none of {listed([each.name for each in main])}")

    def is_alike(before: Field, after: Field | None) -> bool:
        if after is None or bool(before.labels) != bool(after.labels) or not same_unit(before.unit, after.unit):
            return False
        return not before.steps or (old.task.period == new.task.period and after.steps >= before.steps)

    return [each for each in main if is_alike(each, given.get(each.name))]


def differences(old: Side, new: Side) -> list[str]:
    """Those that are worth knowing, and break nothing by themselves."""
    found = []
    known = {each.name for each in old.task.inputs}
    if added := [each.name for each in new.task.inputs if each.name not in known]:
        found.append(f"the new model also needs {listed(added, 6)}, which the config must have")
    if old.task.period != new.task.period:
        found.append(f"the period goes from {format_duration(old.task.period)} to {format_duration(new.task.period)}")
    return found


def other_input_units(old: Side, new: Side) -> list[str]:
    """Only a config can show that such an input is converted."""
    units = {each.name: each.unit for each in old.task.inputs}
    return [
        f"takes {each.name} in {each.unit}, not in {units[each.name]}; if the config states its unit, give --config"
        for each in new.task.inputs
        if not same_unit(units.get(each.name), each.unit)
    ]
