"""The alarms of both models, matched: which of the old one's the new one misses, and which it raises without cause."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from plantwatch.engine.alerts import describe, meaning
from plantwatch.engine.arrays import Flags, Floats
from plantwatch.engine.events.followers import alert_key
from plantwatch.engine.settings import Alert
from plantwatch.monitors.stages.label.head import UNKNOWN
from plantwatch.values.times import SECOND, format_time
from plantwatch_export.compare.assets import MUCH
from plantwatch_export.compare.findings import Alarm, Outcome, Unfounded
from plantwatch_export.compare.tracks import Pair, Track, furthest
from plantwatch_export.compare.truth import Facts
from plantwatch_export.playing.alarms import DEVIATION, OWN
from plantwatch_export.playing.scores import normal_among
from plantwatch_export.playing.seen import stretches
from plantwatch_export.replay.scoring import true_labels
from plantwatch_export.replay.truth import NO_EVENT

CLEAR = 1.5  # times its limit: a deviation that reaches this is no matter of chance
NEAR = 0.8  # times its limit: a deviation that reaches this has nearly alarmed
FLICKER = 3  # ticks
LONG = 10  # windows: of an alarm this long, the new model must raise half


@dataclass(frozen=True)
class _Truth:
    """`[ticks]`. A tick that is neither is not known."""

    event: Flags
    calm: Flags
    sampled: bool = False  # it is of a number, which may be known at few ticks, and is judged by its errors too


def match_alarms(
    pairs: Sequence[Pair], facts: Facts, errors: Mapping[str, float]
) -> tuple[list[Alarm], list[Unfounded]]:
    """`errors` are the old model's RMSE, by output."""
    alarms: list[Alarm] = []
    unfounded: dict[str, Unfounded] = {}
    judged = max(sum(int(pair.judged.sum()) for pair in pairs), 1)
    for pair in pairs:
        new_alerts = {_kind(each): each for each in pair.new.task.alerts}
        for kind, alert in {_kind(each): each for each in pair.old.task.alerts}.items():
            match = _Match(pair, alert, new_alerts.get(kind), facts, errors.get(alert.output, 0))
            alarms += match.alarms()
            total = unfounded.setdefault(describe(alert), Unfounded(describe(alert)))
            old_count, old_ticks = match.unfounded(match.old)
            new_count, new_ticks = match.unfounded(match.new)
            total.old += old_count
            total.new += new_count
            total.old_share += old_ticks / judged
            total.new_share += new_ticks / judged
            if new_ticks - old_ticks > MUCH * pair.judged.sum():
                total.assets.append(pair.asset)
    return alarms, list(unfounded.values())


def _kind(alert: Alert) -> Hashable:
    """Two models' own alarms answer to each other though their limits or normal labels differ."""
    return (alert.output, alert.above is None, alert.below is None) if alert.summary == OWN else meaning(alert)


class _Match:
    """One alert on one asset. `old` and `new` are `[ticks]`: where it fires."""

    def __init__(self, pair: Pair, alert: Alert, answer: Alert | None, facts: Facts, error: float) -> None:
        self._pair, self._alert, self._error = pair, alert, error
        self._field = pair.old.field(alert.output)
        self._slack = pair.slack + int(alert.for_) // pair.old.period
        self.old, self.new = _firing(pair.old, alert), _firing(pair.new, answer)
        unknown = np.zeros(len(self.old), bool)
        self._truth = _Truth(unknown, unknown)
        if self.old.any() or self.new.any():
            self._truth = self._true_numbers(facts) or self._true_labels(facts) or self._truth
        self._events = stretches(self._truth.event)

    def alarms(self) -> Iterator[Alarm]:
        times = self._pair.old.times
        for first, after in stretches(self.old).tolist():
            around = self._around(first, after)
            real = self._is_real(first, after)
            delay = None
            if self.new[around].any():
                old_start, new_start = (times[around].item(each[around].argmax()) for each in (self.old, self.new))
                delay = (new_start - old_start) / SECOND
            yield self._alarm(first, after, self._outcome(first, after, around, real), real, delay)
        for first, after in stretches(self.new).tolist():
            if not self.old[self._around(first, after)].any():
                yield self._alarm(first, after, "new", self._is_real(first, after), None)

    def unfounded(self, firing: Flags) -> tuple[int, int]:
        """The alarms, and the ticks in alarm, that are judged and have no true event near."""
        firing = firing & self._pair.judged
        spans = stretches(firing).tolist()
        if self._truth.sampled:
            false = [after - first for first, after in spans if self._is_real(first, after) is False]
            return len(false), sum(false)
        for first, after in self._events.tolist():
            firing[max(first - self._slack, 0) : after + self._slack] = False
        return sum(not self._is_real(*span) for span in spans), int(firing.sum())

    def _outcome(self, first: int, after: int, around: slice, real: bool | None) -> Outcome:
        own = slice(first, after)
        if real is False:
            return "false"
        if not self.new[around].any():
            return "slight" if not real and self._is_slight(own, around) else "missed"
        if not self._truth.sampled and after - first > LONG * self._slack:
            counted = self._truth.event[own] if real else np.ones(after - first, bool)
            if self.new[own][counted].sum() < counted.sum() / 2:
                return "slight" if not real and self._is_slight(own, around) else "weaker"
        return "renamed" if real is None and self._is_renamed(own, around) else "caught"

    def _around(self, first: int, after: int) -> slice:
        """An alarm with its slack, and the whole of any true event that it touches."""
        first = max(first - self._slack, 0)
        after = after + self._slack
        starts, ends = self._events.T
        touched = self._events[ends.searchsorted(first, "right") : starts.searchsorted(after)]
        if len(touched) and not self._truth.sampled:
            first = min(first, touched.item(0, 0))
            after = max(after, touched.item(-1, 1) + self._slack)
        return slice(first, after)

    def _is_real(self, first: int, after: int) -> bool | None:
        if self._truth.sampled:
            span = slice(first, after + self._field.steps)
            if self._truth.event[span].any():
                return True
            return False if self._truth.calm[span].any() else None
        if self._truth.event[max(first - self._slack, 0) : after + self._slack].any():
            return True
        return False if self._truth.calm[first:after].all() else None

    def _is_slight(self, own: slice, around: slice) -> bool:
        """Whether two equally good models might differ on this alarm by chance."""
        alert = self._alert
        ticks = int(own.stop - own.start)
        if self._truth.sampled:
            return bool(self._excess(self._pair.old, own) < 2 * self._error)
        if alert.summary != OWN:
            return False
        if alert.labels:
            return ticks < (self._slack if self._commonest(own) == UNKNOWN else FLICKER)
        if alert.output != DEVIATION or not alert.above:
            return False
        nearly = self._excess(self._pair.new, around) >= (NEAR - 1) * alert.above
        return bool(self._excess(self._pair.old, own) < (CLEAR - 1) * alert.above and (nearly or ticks < self._slack))

    def _excess(self, track: Track, span: slice) -> float:
        """How far past the limit the output went."""
        alert = self._alert
        values = track.arrays.get(furthest(alert.output, "above" if alert.below is None else "below"))
        return -np.inf if values is None else float(np.fmax.reduce(self._past(values[span]), initial=-np.inf))

    def _past(self, values: Floats) -> Floats:
        alert = self._alert
        return values - alert.above if alert.above is not None else (alert.below or 0) - values

    def _is_renamed(self, own: slice, around: slice) -> bool:
        if self._alert.summary != OWN or not self._alert.labels or (label := self._commonest(own)) == UNKNOWN:
            return False
        names = self._pair.new.field(self._field.name).labels
        said = self._pair.new.arrays[self._field.name][around]
        return label not in names or not np.count_nonzero(said == names.index(label))

    def _commonest(self, own: slice) -> str:
        said = self._pair.old.arrays[self._field.name][own]
        return self._field.labels[int(np.bincount(said[said >= 0], minlength=1).argmax())]

    def _alarm(self, first: int, after: int, outcome: Outcome, real: bool | None, delay: float | None) -> Alarm:
        start, end = map(format_time, self._pair.old.times[[first, after - 1]].tolist())
        return Alarm(self._pair.asset, describe(self._alert), start, end, outcome, real, delay)

    def _true_numbers(self, facts: Facts) -> _Truth | None:
        old = self._pair.old
        if self._field.labels or not (tag := facts.of_output(old, self._field)) or not len(tag.time):
            return None
        tag = tag[(tag.time >= old.times[0]) & (tag.time < old.times[-1] + old.period)]
        ticks = old.times.searchsorted(tag.time, "right") - 1
        past = self._past(tag.value) > 0
        event, calm = np.zeros((2, len(old.times)), bool)
        event[ticks[past]], calm[ticks[~past]] = True, True
        return _Truth(event, calm, sampled=True)

    def _true_labels(self, facts: Facts) -> _Truth | None:
        """An alert on a number is held against the monitor's main label."""
        old, alert = self._pair.old, self._alert
        field = self._field if self._field.labels else next((each for each in old.task.fields if each.labels), None)
        if not field or not (truth := true_labels(facts, self._pair.asset, old.task, field, old.times)):
            return None
        normal = field.normal or normal_among(field.labels)

        def is_event(name: str) -> bool | None:
            if name == UNKNOWN:
                return None
            if name not in field.labels:
                is_calm = name == NO_EVENT or bool(normal_among([name]))
                return not is_calm if normal or not alert.labels else None  # a regime is not told by faults
            if alert.labels:
                return (name in alert.labels) == bool(alert.is_)
            return name not in normal if normal else None

        answers = [*map(is_event, truth.names), None]
        event, calm = (np.array([each is wanted for each in answers])[truth.codes] for wanted in (True, False))
        return _Truth(event, calm)


def _firing(track: Track, alert: Alert | None) -> Flags:
    flags = np.zeros(len(track.times), bool)
    key = alert and alert_key(alert, *track.identity)
    for event in track.alerts:
        if event.key == key:
            first = min(int(track.times.searchsorted(event.start)), len(flags) - 1)
            after = len(flags) if event.end is None else int(track.times.searchsorted(event.end))
            flags[first : max(after, first + 1)] = True
    return flags
