"""Replay both models, and bring what they published to a verdict."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from plantwatch.engine.events.followers import label_fields
from plantwatch.engine.fields import Field
from plantwatch.engine.task import Batch
from plantwatch.monitors.stages.curves import INTERVAL
from plantwatch.values.errors import UserError, at
from plantwatch.values.times import SECOND, format_duration, format_time
from plantwatch_export.compare import verdict
from plantwatch_export.compare.alarms import match_alarms
from plantwatch_export.compare.config import InConfig
from plantwatch_export.compare.findings import Comparison, Model
from plantwatch_export.compare.scores import compare_labels, compare_numbers, disagreements
from plantwatch_export.compare.tracks import SEEN, VERDICT, Pair, Played, Track
from plantwatch_export.compare.truth import Facts
from plantwatch_export.history import ReadOptions
from plantwatch_export.playing.alarms import AlarmingTasks, task_of
from plantwatch_export.playing.options import parse_delay
from plantwatch_export.playing.playback import Histories, Lab, Playback, recording_in
from plantwatch_export.playing.promises import broken_promises, same_unit
from plantwatch_export.replay.truth import read_truth
from plantwatch_export.report import percent
from plantwatch_export.terminal import listed

FEWEST_TICKS = 20  # with a result, that the new model was not trained on
AS_IN_TRAINING = "timezone", "day_first"  # or the same file would give other times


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


class _Side:
    """The old model or the new one."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        self.tasks = AlarmingTasks(path, lend=not (reading.run_column or isinstance(reading.history, Mapping)))
        self.bundle = self.tasks.bundle(path)
        with at(path):
            self.task = task_of(path, self.tasks)
        self.manifest = self.bundle.manifest

    def play(self, reading: Reading, config: InConfig | None, kept: Sequence[Field]) -> tuple[Playback, Played]:
        def fields(batch: Batch) -> list[Field] | None:
            if batch.common.id != self.task.id:
                return None
            names = {each.name + end for each in kept for end in ("", *INTERVAL)}
            names |= {alert.output for alert in batch.alerts}
            steps = {each.name + end: each for each in kept if each.steps for end in ("", *INTERVAL)}
            own = [each for each in batch.fields if each.name in names]
            # Both models are scored at the steps of the old one.
            return [Field(each.name, steps=steps[each.name].steps) if each.name in steps else each for each in own]

        recipe = self.manifest.recipe
        with at(self.path):
            playback = Playback(
                config.running(self.path) if config else self.path,
                reading.history,
                reading.options,
                run_column=reading.run_column,
                lab=reading.lab,
                lab_delay=parse_delay(reading.lab_delay or recipe.get("lab_delay")),
                between=reading.between,
                tasks=self.tasks,
            )
            return playback, Played(playback, self.manifest, fields)


def compare(
    old_path: Path, new_path: Path, reading: Reading, config_path: Path | None = None
) -> tuple[Comparison, list[Pair]]:
    """Raises UserError where no verdict can be reached."""
    if recording_in(reading.history):  # as its rows, so that neither model starts from the daemon's state
        reading = dataclasses.replace(reading, run_column="asset")
    old, new = _Side(old_path, reading), _Side(new_path, reading)
    fields = _shared_fields(old, new)
    broken = broken_promises(old.task, new.task)
    notices = _differences(old, new)
    config = config_path and InConfig(config_path, old_path, old.bundle)
    if config and (objection := config.objection(new.bundle)):
        broken.append(f"would break the config: {objection}")
        notices.append("so the models are played without the config")
        config = None
    elif not config:
        broken += _other_units(old, new)

    usual = {key: (old.manifest.recipe | new.manifest.recipe).get(key) for key in AS_IN_TRAINING}
    usual = {key: value for key, value in usual.items() if getattr(reading.options, key) is None}
    reading = dataclasses.replace(reading, options=replace(reading.options, **usual))
    playback, before = old.play(reading, config, fields)
    given = None if reading.truth is None else read_truth(reading.truth, playback, reading.run_column)
    target = old.manifest.recipe.get("target") if not old.manifest.outputs else None
    facts = Facts(playback, given, target if isinstance(target, str) else None, config.monitors if config else {})
    new_playback, after = new.play(reading, config, fields)
    pairs, is_fresh = _pair(before.tracks, after.tracks, by_monitor=config is not None)
    if not any(pair.old.answered.any() for pair in pairs):
        raise UserError(f"{old_path}: gives no result on this history; `plantwatch replay` says why")

    numbers = [row for each in fields if not each.labels for row in compare_numbers(pairs, each, facts)]
    labelled = [compare_labels(pairs, each.name, facts) for each in fields if each.labels]
    alarms, unfounded = match_alarms(pairs, facts, {each.output: each.old_rmse.value for each in numbers if each.old_rmse})
    for _, lost in labelled:
        known = [each for each in alarms if each.outcome == "missed"]
        alarms += [a for a in lost if not any(a.asset == b.asset and a.start <= b.end and b.start <= a.end for b in known)]
    facts.finish()
    found = Comparison(
        safe=False,
        reasons=[],
        notices=[],
        start=format_time(min(pair.old.times.item(0) for pair in pairs)),
        end=format_time(max(pair.old.times.item(-1) for pair in pairs)),
        assets=len({pair.asset for pair in pairs}),
        judged=float(np.concatenate([pair.judged for pair in pairs]).mean()),
        old=_describe(old, before, pairs, [pair.old for pair in pairs]),
        new=_describe(new, after, pairs, [pair.new for pair in pairs]),
        numbers=numbers,
        labels=[each for each, _ in labelled],
        alarms=sorted(alarms, key=lambda each: (each.start.removesuffix("Z"), each.asset)),
        unfounded=unfounded,
        disagreements=disagreements(pairs, fields),
    )
    if not is_fresh and old.bundle.digest != new.bundle.digest:
        broken.append(
            "was trained on this history, which therefore cannot show how it will do; "
            "give newer history, or train it with --hold-back"
        )
    found.reasons = [f"The new model {each}." for each in (*broken, *verdict.reasons(found))]
    found.safe = not found.reasons
    notices += [*_on_training(found.old, before, pairs, False), *_on_training(found.new, after, pairs, True)]
    found.notices = list(dict.fromkeys([*playback.notices, *new_playback.notices, *notices]))
    return found, pairs


def _shared_fields(old: _Side, new: _Side) -> list[Field]:
    """The old model's outputs and conditions that the new one gives too, in a form that can be held against it."""
    why = f"{old.path} and {new.path} cannot be compared"
    if old.task.kind != new.task.kind:
        raise UserError(f'{why}: their tasks are "{old.task.kind}" and "{new.task.kind}"; replay each with --truth')
    main = [each for each in old.task.fields if each.name in old.manifest.outputs]
    main += label_fields(Batch.of(old.task, []))
    given = {each.name: each for each in new.task.fields}
    if not any(each.name in given for each in main):
        raise UserError(f"{why}: the new one gives none of {listed([each.name for each in main])}")

    def is_alike(before: Field, after: Field | None) -> bool:
        if after is None or bool(before.labels) != bool(after.labels) or not same_unit(before.unit, after.unit):
            return False
        return not before.steps or (old.task.period == new.task.period and after.steps >= before.steps)

    return [each for each in main if is_alike(each, given.get(each.name))]


def _differences(old: _Side, new: _Side) -> list[str]:
    """Those that are worth knowing, and break nothing by themselves."""
    found = []
    if added := [each.name for each in new.task.inputs if each.name not in (own.name for own in old.task.inputs)]:
        found.append(f"the new model also needs {listed(added, 6)}, which the config must have")
    if old.task.period != new.task.period:
        found.append(f"the period goes from {format_duration(old.task.period)} to {format_duration(new.task.period)}")
    return found


def _other_units(old: _Side, new: _Side) -> list[str]:
    """Only a config can show that such an input is converted."""
    units = {each.name: each.unit for each in old.task.inputs}
    return [
        f"takes {each.name} in {each.unit}, not in {units[each.name]}; if the config states its unit, give --config"
        for each in new.task.inputs
        if not same_unit(units.get(each.name), each.unit)
    ]


def _pair(old: Sequence[Track], new: Sequence[Track], *, by_monitor: bool) -> tuple[list[Pair], bool]:
    """And whether the new model is judged on history that it was not trained on. A bare model's monitor is its file.

    What neither was trained on is judged, if there is enough; else what the new one was not; else everything.
    """
    width = 2 if by_monitor else 1
    others = {each.identity[:width]: each for each in new}
    if lacking := [each.identity.asset for each in old if each.identity[:width] not in others]:
        raise UserError(f"the history does not have the new model's inputs for {listed(lacking)}")
    both = [(each, others[each.identity[:width]].on(each.times)) for each in old]
    unseen = [~after.arrays[SEEN] for _, after in both]
    by_neither = [flags & ~before.arrays[SEEN] for flags, (before, _) in zip(unseen, both, strict=True)]

    def count(masks: Sequence[np.ndarray]) -> int:
        return sum(int((flags & before.answered).sum()) for flags, (before, _) in zip(masks, both, strict=True))

    is_fresh = count(unseen) >= FEWEST_TICKS or all(flags.all() for flags in unseen)
    judged = by_neither if count(by_neither) >= max(FEWEST_TICKS, count(unseen) // 4) else unseen
    if not is_fresh:
        judged = [np.ones_like(flags) for flags in unseen]
    return [Pair(*tracks, flags) for tracks, flags in zip(both, judged, strict=True)], is_fresh


def _describe(side: _Side, played: Played, pairs: Sequence[Pair], tracks: Sequence[Track]) -> Model:
    judged = np.concatenate([pair.judged for pair in pairs])
    seen = np.concatenate([track.arrays[SEEN] for track in tracks])
    return Model(
        file=str(side.path),
        id=side.bundle.id,
        network=side.manifest.network,
        bytes=side.path.stat().st_size,
        window_seconds=side.task.window * side.task.period / SECOND,
        cpu_microseconds=1e6 * played.seconds / sum(len(track.times) for track in played.tracks),
        trained_on=float(seen.mean()) if side.manifest.trained_on else None,
        answered=float(np.concatenate([track.answered for track in tracks])[judged].mean()),
        good=float((np.concatenate([track.arrays[VERDICT] for track in tracks])[judged] == 0).mean()),
        events=[event.published() for event in played.events],
    )


def _on_training(model: Model, played: Played, pairs: Sequence[Pair], is_new: bool) -> list[str]:
    name = f"the {'new' if is_new else 'old'} model"
    if model.trained_on is None:
        return [f"{name} does not say what it was trained on; if that is in this history, its figures are too good"]
    found = []
    if played.same_dates:
        found.append(f"{name} was trained on these dates, but with other values, so this is taken for another run")
    if model.trained_on:
        flattered = any(((pair.new if is_new else pair.old).arrays[SEEN] & pair.judged).any() for pair in pairs)
        outcome = "so its figures are too good" if flattered else "which counts only for missed events"
        found.append(f"{name} was trained on {percent(model.trained_on)} of this history, {outcome}")
    return found
