"""What figures of the whole history hide: one asset of many, and faults that the history does not hold.

The reasons complete the words "the new model ...".
"""

from collections.abc import Iterator, Sequence

import numpy as np

from plantwatch.monitors.stages.health.normal import LONG
from plantwatch.monitors.tasks.health import Health
from plantwatch.monitors.tasks.machines import NO_PERIOD, MachineTask
from plantwatch.values.times import format_time
from plantwatch_export.compare.findings import Alarm
from plantwatch_export.compare.tracks import VERDICT, Pair, Track
from plantwatch_export.playing.alarms import DEVIATION
from plantwatch_export.terminal import listed

MUCH = 0.3  # of one asset's time
WIDER = 5  # times the old limit. Two healthy histories of one machine have differed by up to 3.6


def less_good(pairs: Sequence[Pair]) -> list[str]:
    """The assets whose results are good much less often."""

    def good(track: Track, pair: Pair) -> int:
        return int(np.count_nonzero(track.arrays[VERDICT][pair.judged] == 0))

    return [pair.asset for pair in pairs if good(pair.old, pair) - good(pair.new, pair) > MUCH * pair.judged.sum()]


def wider_limits(pairs: Sequence[Pair], alarms: Sequence[Alarm]) -> Iterator[str]:
    """A health model that has learnt a fault misses the next one. Only false alarms justify far wider limits."""
    excused = {each.asset for each in alarms if each.outcome == "false"}
    found = []
    for pair in pairs:
        if pair.asset not in excused:
            old, new = _limits(pair.old), _limits(pair.new)
            found += [(new[key] / old[key], key[0], pair.asset) for key in old.keys() & new.keys()]
    if wider := sorted((each for each in found if each[0] > WIDER), reverse=True):
        where = listed([f"{signal} of {asset} ({ratio:.0f} times)" for ratio, signal, asset in wider])
        yield f"needs a far larger drift to alarm: {where}. Look in its training report for what it has learnt"


def _limits(track: Track) -> dict[tuple[str, str | None], float]:
    """By signal and unit, the slow drift that raises an alarm. NaN where the bundle has no normal for the asset."""
    task = track.task
    if not isinstance(task, Health):
        return {}
    signals = [task.inputs[each] for each in task.method.watched]
    limits = task.normals.given(track.identity.asset).limit[0, LONG].tolist()
    return {(signal.name, signal.unit): limit for signal, limit in zip(signals, limits, strict=True)}


def never_judged(pairs: Sequence[Pair]) -> list[Pair]:
    """Those in which the old model gives no deviation at any tick, so that no missed event could show."""
    watched = [pair for pair in pairs if isinstance(pair.old.task, MachineTask)]
    return [pair for pair in watched if np.isnan(pair.old.arrays[DEVIATION]).all()]


def unplayed_baselines(blind: Sequence[Pair]) -> Iterator[str]:
    """The daemon has learnt a baseline that lies before the history, and the new model would replace it untested."""
    starts = {}
    for pair in blind:
        old, new = pair.old.task, pair.new.task
        if isinstance(old, MachineTask) and isinstance(new, MachineTask) and new.normals.origin(pair.asset).machine:
            period = old.normals.origin(pair.asset).period
            if period != NO_PERIOD and period[0] < pair.old.times[0]:
                starts[pair.asset] = period[0]
    if starts:
        yield (
            f"would replace the baseline of {listed(list(starts))}, and cannot be held against it; "
            f"give history from {format_time(min(starts.values()))}"
        )
