"""Replay both models, and bring what they published to a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from plantwatch.engine.fields import Field
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND, format_time
from plantwatch_export.compare import verdict
from plantwatch_export.compare.alarms import match_alarms
from plantwatch_export.compare.assets import less_good, never_judged, unplayed_baselines, wider_limits
from plantwatch_export.compare.config import InConfig
from plantwatch_export.compare.findings import Alarm, Comparison, Model
from plantwatch_export.compare.scores import compare_labels, compare_numbers, disagreements
from plantwatch_export.compare.sides import Reading, Side, differences, other_input_units, shared_fields
from plantwatch_export.compare.tracks import SEEN, VERDICT, Pair, Played, Track
from plantwatch_export.compare.truth import Facts
from plantwatch_export.compare.unseen import is_flattered, lack_of_evidence, on_training, pair_tracks
from plantwatch_export.playing.alarms import own_alerts
from plantwatch_export.playing.playback import recording_in
from plantwatch_export.playing.promises import broken_promises
from plantwatch_export.replay.truth import read_truth
from plantwatch_export.terminal import listed

AS_IN_TRAINING = "timezone", "day_first"  # or the same file would give other times
NO_EVENTS = "the old model raises no alarm in this history, so it cannot show whether the new one finds faults"


def compare(
    old_path: Path, new_path: Path, reading: Reading, config_path: Path | None = None
) -> tuple[Comparison, list[Pair]]:
    """Raises UserError where no verdict can be reached."""
    if recording_in(reading.history):  # played as rows, so that neither model starts from the daemon's state
        reading = replace(reading, run_column="asset")
    old, new = Side(old_path, reading), Side(new_path, reading)
    fields = shared_fields(old, new)
    faults = broken_promises(old.task, new.task)
    notices = differences(old, new)
    config = InConfig(config_path, old_path, old.bundle) if config_path else None
    if config is None:
        faults += other_input_units(old, new)
    elif objection := config.objection(new.bundle):
        faults.append(f"would break the config: {objection}")
        notices.append("the config does not take the new model, so both are played without it")
        config = None

    reading = _as_in_training(reading, old, new)
    playbacks = old.playback(reading, config), new.playback(reading, config)
    given = None if reading.truth is None else read_truth(reading.truth, playbacks[0], reading.run_column)
    facts = Facts(playbacks[0], given, old.manifest, config.monitors if config else {})
    before, after = old.play(playbacks[0], fields), new.play(playbacks[1], fields)
    pairs = pair_tracks(before.tracks, after.tracks, by_monitor=config is not None)
    old_tracks, new_tracks = [pair.old for pair in pairs], [pair.new for pair in pairs]
    if not any(track.answered.any() for track in old_tracks):
        raise UserError(f"{old_path}: gives no result on this history; `plantwatch replay` says why")

    models = _describe(old, before, old_tracks, pairs), _describe(new, after, new_tracks, pairs)
    found = _find(pairs, fields, facts, *models)
    if old.bundle.digest != new.bundle.digest:
        faults += lack_of_evidence(pairs)
    faults += verdict.reasons(found)
    faults += wider_limits(pairs, found.alarms)
    if blind := never_judged(pairs):
        faults += unplayed_baselines(blind)
        assets = listed([pair.asset for pair in blind])
        notices.append(f"the old model cannot alarm on {assets} in this history, so no missed event can show there")
    if own_alerts(old.task) and all(each.outcome == "new" for each in found.alarms):
        notices.append(NO_EVENTS)
    found.reasons = [f"The new model {each}." for each in faults]
    found.safe = not found.reasons
    for name, model, played, tracks in ("old", found.old, before, old_tracks), ("new", found.new, after, new_tracks):
        flattered = is_flattered(tracks, pairs)
        notices += on_training(name, model.trained_on, flattered=flattered, same_dates=played.same_dates)
    found.notices = list(dict.fromkeys([*playbacks[0].notices, *playbacks[1].notices, *notices]))
    return found, pairs


def _as_in_training(reading: Reading, old: Side, new: Side) -> Reading:
    recipe = old.manifest.recipe | new.manifest.recipe
    usual = {key: recipe.get(key) for key in AS_IN_TRAINING if getattr(reading.options, key) is None}
    return replace(reading, options=msgspec.structs.replace(reading.options, **usual))


def _find(pairs: Sequence[Pair], fields: Sequence[Field], facts: Facts, old: Model, new: Model) -> Comparison:
    """All but the verdict."""
    numbers = [row for each in fields if not each.labels for row in compare_numbers(pairs, each, facts)]
    errors = {each.output: each.old_rmse.value for each in numbers if each.old_rmse}
    alarms, unfounded = match_alarms(pairs, facts, errors)
    missed = [each for each in alarms if each.outcome == "missed"]
    labels = []
    for field in (each for each in fields if each.labels):
        scores, lost = compare_labels(pairs, field.name, facts)
        labels.append(scores)
        alarms += [each for each in lost if not any(_overlap(each, other) for other in missed)]
    facts.finish()
    return Comparison(
        safe=False,
        reasons=[],
        notices=[],
        start=format_time(min(pair.old.times.item(0) for pair in pairs)),
        end=format_time(max(pair.old.times.item(-1) for pair in pairs)),
        assets=len({pair.asset for pair in pairs}),
        judged=float(np.concatenate([pair.judged for pair in pairs]).mean()),
        old=old,
        new=new,
        less_good=less_good(pairs),
        numbers=numbers,
        labels=labels,
        alarms=sorted(alarms, key=lambda each: (each.start.removesuffix("Z"), each.asset)),
        unfounded=unfounded,
        disagreements=disagreements(pairs, fields),
    )


def _overlap(one: Alarm, other: Alarm) -> bool:
    return one.asset == other.asset and one.start <= other.end and other.start <= one.end


def _describe(side: Side, played: Played, tracks: Sequence[Track], pairs: Sequence[Pair]) -> Model:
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
