"""Both models' numbers and labels against the truth, and against each other."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats
from plantwatch.engine.fields import Field
from plantwatch.monitors.stages.curves import INTERVAL
from plantwatch.values.times import SECOND, format_time
from plantwatch_export.compare.findings import Alarm, Labels, Numbers, Stretch
from plantwatch_export.compare.tracks import Pair, Track
from plantwatch_export.compare.truth import Facts
from plantwatch_export.compare.uncertainty import error_ratio, gain, root_mean_square, share
from plantwatch_export.playing.scores import Labelled, normal_among
from plantwatch_export.playing.seen import stretches
from plantwatch_export.replay.scoring import AssetLabels, labelled_of, pair_up, scored_steps, true_labels

APART = 0.5  # of the spread of the old model's values; numbers further apart disagree
MOST_STRETCHES = 50


def compare_numbers(pairs: Sequence[Pair], field: Field, facts: Facts) -> Iterator[Numbers]:
    """For each scored step ahead."""
    truths = [facts.of_output(pair.old, field) for pair in pairs]
    period = pairs[0].old.period
    names = [field.name + end for end in ("", *INTERVAL)]
    for column, step in enumerate(scored_steps(field)):
        old, new = (np.concatenate(each) for each in zip(*(_both(pair, field, column) for pair in pairs), strict=True))
        found = Numbers(field.name, field.unit, step * period / SECOND, None, None)
        if len(old):
            found.difference = float(np.sqrt(np.mean(np.square(new - old))))
            found.spread = float(old.std())
        parts = [np.zeros((7, 0))]  # rows of the truth, then each model's value and interval
        for pair, truth in zip(pairs, truths, strict=True):
            if truth:
                series = [_judged(pair, track, name, column) for track in (pair.old, pair.new) for name in names]
                parts.append(pair_up(truth, pair.old.times, series, period, step))
        rows = np.concatenate(parts, axis=1)
        _add_errors(found, rows[:, np.isfinite(rows[[1, 4]]).all(axis=0)])
        yield found


def _both(pair: Pair, field: Field, column: int) -> tuple[Floats, Floats]:
    old, new = (track.arrays[field.name][:, column].astype(float) for track in (pair.old, pair.new))
    answered = np.isfinite(old) & np.isfinite(new)
    return old[answered], new[answered]


def _judged(pair: Pair, track: Track, name: str, column: int) -> Floats:
    values = track.arrays[name][:, column] if name in track.arrays else np.nan
    return np.where(pair.judged, values, np.nan)


def _add_errors(found: Numbers, rows: Floats) -> None:
    truth, old, old_low, old_high, new, new_low, new_high = rows
    found.samples = len(truth)
    if not len(truth):
        return
    found.old_rmse = root_mean_square(old - truth)
    found.new_rmse = root_mean_square(new - truth)
    found.ratio = error_ratio(old - truth, new - truth)
    old_inside = (old_low <= truth) & (truth <= old_high)
    new_inside = (new_low <= truth) & (truth <= new_high)
    found.old_coverage = share(old_inside) if np.isfinite(old_low).any() else None
    found.new_coverage = share(new_inside) if np.isfinite(new_low).any() else None
    if found.old_coverage and found.new_coverage:
        found.coverage_gain = gain(old_inside, new_inside)


def compare_labels(pairs: Sequence[Pair], name: str, facts: Facts) -> tuple[Labels, list[Alarm]]:
    """With the true events that only the old model names rightly. Those count wherever they lie."""
    same = np.concatenate([~_labels_differ(pair, name)[pair.old.answered & pair.new.answered] for pair in pairs])
    found = Labels(name, share(same) if len(same) else None)
    old_parts, new_parts, judged = [], [], []
    for pair in pairs:
        old, new = (_beside_truth(track, name, facts) for track in (pair.old, pair.new))
        if old and new:
            old_parts.append(old)
            new_parts.append(new)
            judged.append(pair)
    if not judged:
        return found, []

    period = pairs[0].old.period
    (before, part), (after, _) = labelled_of(old_parts, period), labelled_of(new_parts, period)
    if not np.array_equal(before.time, after.time):  # only one of them has a normal label
        return found, []
    counts = (before.label >= 0) & (after.label >= 0) & _is_judged(judged, before, part)
    if counts.any():
        found.ticks = int(counts.sum())
        found.old_right = share(before.right[counts])
        found.new_right = share(after.right[counts])
        found.gain = gain(before.right[counts], after.right[counts])
    lost = np.setdiff1d(after.missed(), before.missed()) if len(before.normal) > 1 else np.zeros(0, np.intp)
    return found, [_lost_event(before, tick, judged[part[tick]].asset, name) for tick in lost.tolist()]


def _beside_truth(track: Track, name: str, facts: Facts) -> AssetLabels | None:
    """None too where the truth is of other things than these labels, as faults are to regimes."""
    field = track.field(name)
    asset = track.identity.asset
    truth = true_labels(facts, asset, track.task, field, track.times)
    if not truth or not (field.normal or normal_among(field.labels) or set(truth.names) & set(field.labels)):
        return None
    return AssetLabels(asset, field, track.times, track.arrays[name], truth)


def _is_judged(pairs: Sequence[Pair], labelled: Labelled, part: NDArray[np.intp]) -> Flags:
    times = np.split(labelled.time, part.searchsorted(np.arange(1, len(pairs))))
    return np.concatenate(
        [pair.judged[pair.old.times.searchsorted(own)] for pair, own in zip(pairs, times, strict=True)]
    )


def _lost_event(labelled: Labelled, tick: int, asset: str, output: str) -> Alarm:
    goes_on = (labelled.truth[tick:] == labelled.truth[tick]) & (labelled.run[tick:] == labelled.run[tick])
    start, end = labelled.time[[tick, tick + stretches(goes_on)[0, 1] - 1]].tolist()
    alert = f"{output} is {labelled.names[labelled.truth[tick]]}"
    return Alarm(asset, alert, format_time(start), format_time(end), "missed", True)


def _labels_differ(pair: Pair, name: str) -> Flags:
    old, new = pair.old.arrays[name], pair.new.arrays[name]
    known = pair.old.field(name).labels
    as_old = np.array(
        [*(known.index(each) if each in known else len(known) for each in pair.new.field(name).labels), -1]
    )
    differ: Flags = (old != as_old[new]) & (old >= 0) & (new >= 0)
    return differ


def disagreements(pairs: Sequence[Pair], fields: Sequence[Field]) -> list[Stretch]:
    """The longest. Of a forecast, the furthest step counts."""
    found: list[Stretch] = []
    for pair in pairs:
        for field in fields:
            old, new = pair.old.arrays[field.name], pair.new.arrays[field.name]
            if field.labels:
                apart = _labels_differ(pair, field.name)
            else:
                known = old[np.isfinite(old[:, -1]), -1]
                apart = np.abs(new[:, -1] - old[:, -1]) > APART * (known.std() if len(known) else np.inf)
            spans = stretches(apart)
            longest = spans[np.argsort(spans[:, 0] - spans[:, 1], kind="stable")[:MOST_STRETCHES]]
            found += [_stretch(pair, field.name, first, after) for first, after in longest.tolist()]
    return sorted(found, key=lambda each: -each.seconds)[:MOST_STRETCHES]


def _stretch(pair: Pair, name: str, first: int, after: int) -> Stretch:
    def says(track: Track) -> Any:
        value = track.arrays[name][(first + after) // 2]
        labels = track.field(name).labels
        return labels[value] if labels else float(f"{value[-1]:.6g}")

    start, end = pair.old.times.item(first), pair.old.times.item(after - 1)
    seconds = (after - first) * pair.old.period / SECOND
    return Stretch(pair.asset, name, format_time(start), format_time(end), seconds, says(pair.old), says(pair.new))
