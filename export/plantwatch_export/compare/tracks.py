"""What each model published for each asset, on one set of ticks."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Times
from plantwatch.engine.events.event import Event
from plantwatch.engine.fields import Field
from plantwatch.engine.quality import BAD, Reason, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch, Identity, Task
from plantwatch.monitors.bundle import Manifest
from plantwatch_export.playing.playback import Playback
from plantwatch_export.playing.seen import Recogniser
from plantwatch_export.replay.events import Events
from plantwatch_export.replay.scoring import published_values

# Arrays `[ticks]` that are kept beside the outputs, under keys that no output can have.
VERDICT, SEEN, _SUM = ("verdict",), ("seen",), ("sum of the inputs",)
_NO_RESULT = {"f": np.nan, "b": False, "i": -1}  # by kind of array


def measured(name: str) -> tuple[str, ...]:
    """The key of an input's own values, which are the truth of its forecast."""
    return "input", name


def furthest(name: str, side: str) -> tuple[str, ...]:
    """The key of an output's highest ("above") or lowest ("below") value over all steps ahead."""
    return side, name


@dataclass(frozen=True)
class Track:
    """One monitor on one asset. Labels are `[ticks]` and numbers `[ticks, scored steps]`; -1 or NaN is no result."""

    identity: Identity
    task: Task
    times: Times
    period: int  # of `times`
    arrays: dict[str | tuple[str, ...], NDArray[Any]]
    alerts: list[Event] = field(default_factory=list)

    @property
    def answered(self) -> Flags:
        return self.arrays[VERDICT] < BAD

    def field(self, name: str) -> Field:
        return next(each for each in self.task.fields if each.name == name)

    def on(self, other: "Track") -> "Track":
        """At each of the other's ticks, the result that then stood."""
        times = other.times
        if np.array_equal(times, self.times):
            return self
        tick = self.times.searchsorted(times, "right") - 1
        absent = (tick < 0) | (times - self.times[tick] >= self.period)
        arrays = {key: each[tick] for key, each in self.arrays.items()}
        for key, each in arrays.items():
            each[absent] = verdict(Reason.EXPIRED) if key == VERDICT else _NO_RESULT[each.dtype.kind]
        return replace(self, times=times, period=other.period, arrays=arrays)


@dataclass(frozen=True)
class Pair:
    """Both on the ticks of the faster one."""

    old: Track
    new: Track
    judged: Flags  # where errors and false alarms count

    @property
    def asset(self) -> str:
        return self.old.identity.asset

    @property
    def slack(self) -> int:
        """Ticks by which two models may differ in when they see the same thing."""
        longest = max(each.task.window * each.task.period for each in (self.old, self.new))
        return max(longest // self.old.period, 3)


class Played:
    """One model's replay. `fields` has the model's batches, and those of their fields that are kept."""

    def __init__(self, playback: Playback, manifest: Manifest, fields: Mapping[Batch, Sequence[Field]]) -> None:
        self._fields = fields
        self._times: dict[Batch, list[Times]] = defaultdict(list)
        self._blocks: dict[Batch, list[dict[Any, NDArray[Any]]]] = defaultdict(list)
        events = Events()
        began = time.process_time()
        for results in playback:
            if results.batch in self._fields:
                events.add(results)
                self._times[results.batch].append(results.times)
                self._blocks[results.batch].append(self._keep(results))
        self.seconds = time.process_time() - began
        self.events = events.newest_first()
        self.same_dates = False  # as its training data, with other values
        self.tracks = self._tracks(Recogniser(manifest))

    def _keep(self, results: Results) -> dict[Any, NDArray[Any]]:
        """Arrays `[ticks, assets, ...]`."""
        assert results.inputs
        batch, rows = results.batch, results.inputs
        inputs = np.where(rows.verdicts < BAD, rows.values, np.nan)
        columns = {each.name: column for column, each in enumerate(batch.common.inputs)}
        watched = {(each.output, "above" if each.below is None else "below") for each in batch.alerts}
        kept: dict[Any, NDArray[Any]] = {VERDICT: results.verdicts, _SUM: inputs.sum(axis=2)}
        for each in self._fields[batch]:
            kept[each.name] = published_values(results, each)
            if each.steps and each.name in columns:
                kept[measured(each.name)] = inputs[:, :, columns[each.name]].copy()
            for side, extreme in ("above", np.fmax), ("below", np.fmin):
                if (each.name, side) in watched and not each.labels:
                    steps = results.values[each.name] if each.steps and results.values else kept[each.name]
                    kept[furthest(each.name, side)] = np.where(results.verdicts < BAD, extreme.reduce(steps, 2), np.nan)
        return kept

    def _tracks(self, recogniser: Recogniser) -> list[Track]:
        alerts = defaultdict(list)
        for event in reversed(self.events):
            if event.kind == "alert":
                alerts[event.asset, event.monitor].append(event)
        tracks = []
        for batch in list(self._blocks):
            times = np.concatenate(self._times[batch])
            blocks = self._blocks.pop(batch)
            joined = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
            for number, identity in enumerate(batch.identities):
                arrays = {key: each[:, number] for key, each in joined.items()}
                arrays[SEEN], same_dates = recogniser.seen(times, arrays.pop(_SUM))
                self.same_dates |= same_dates
                tracks.append(Track(identity, batch.task_of(number), times, batch.period, arrays, alerts[identity]))
        return tracks
