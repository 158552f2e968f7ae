"""Play history through the engine, as a log with no delay."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from msgspec.structs import replace as replace_setting
from numpy.typing import NDArray

from plantwatch.config.assets import Assets
from plantwatch.config.plan import Plan, make_plan
from plantwatch.engine.core import Engine
from plantwatch.engine.intake import Intake, is_sentinel
from plantwatch.engine.job import Job
from plantwatch.engine.log import LabResult, Samples
from plantwatch.engine.quality import BAD
from plantwatch.engine.results import Results
from plantwatch.engine.settings import Signal, for_asset
from plantwatch.engine.wiring import Circuit
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.times import NEVER, format_duration, format_time
from plantwatch.values.units import GAUGE_OR_NOT, conversion, convertible
from plantwatch_export.history import History, Tag
from plantwatch_export.terminal import note

BLOCK_SAMPLES = 2**16  # small enough for the processor's cache, large enough to hide Python's cost per block
MOST_BLOCK_SAMPLES = 2**19  # for a fleet, whose blocks would else have too few ticks
FEW_TICKS = 2_000_000  # more are played only if there is a sample for every hundred
MAX_TICKS_A_SAMPLE = 100

Tags = dict[tuple[str, str], Tag]  # by asset and signal


class Player:
    """`history` is one for all assets, or what `find_tags` found. The plan's sources should have the traits of files.

    No tick after `until` is played.
    """

    def __init__(self, plan: Plan, history: History | Tags, labs: Iterable[LabResult] = (), until: int = NEVER) -> None:
        self.notices: list[str] = []
        self.report: Callable[[float], None] = lambda share: None  # is told how much has been played
        labs = list(labs)
        tags = find_tags(plan, history, labs, self.notices) if isinstance(history, History) else history
        channels = enumerate(plan.channels())
        self._tags = {channel: tags[asset, name] for channel, (asset, name, _) in channels if (asset, name) in tags}
        self._period = min(batch.period for batch in plan.batches)
        self.start, self.newest = span_of(tags, labs)
        self.end = min(-(-self.newest // self._period) * self._period, until)  # the last tick
        times = [tag.time for tag in tags.values()] or [np.array([each.reported_time for each in labs])]
        _check_span(self.start, self.end, self._period, max(times, key=len))
        self._latenesses = [batch.lateness for batch in plan.batches]
        tick_before = (self.start - 1) // self._period * self._period  # the same for all runs that play together
        self.engine = Engine(_trusting(plan.circuit, self._tags), tick_before, span=(self.start, self.end))
        self.engine.feed_labs(labs)

    def __iter__(self) -> Iterator[tuple[Job, Results]]:
        return self.blocks(BLOCK_SAMPLES)

    def blocks(self, samples: int) -> Iterator[tuple[Job, Results]]:
        """Results of about so many samples at a time, in time order within each batch."""
        channels = len(self.engine.circuit.keys)
        rows = max(samples // channels, min(MOST_BLOCK_SAMPLES // channels, 128), 16)  # each tag is cut in Python
        times = [tag.time for tag in self._tags.values()]
        densest = max(times, key=len, default=np.zeros(0, np.int64))
        by_ticks = np.arange(self.start, self.end, min(rows * self._period, NEVER))[1:]
        by_samples = densest[rows : np.searchsorted(densest, self.end) : rows]
        ends = np.union1d(
            by_ticks, np.append(by_samples if len(by_samples) > 1.5 * len(by_ticks) else self.end, self.end)
        )
        stops = np.array([time.searchsorted(ends, "right") for time in times]).reshape(-1, len(ends))
        numbers, starts = np.array(list(self._tags), np.intp), np.zeros(len(times), np.intp)
        for end, stop in zip(ends.tolist(), stops.T, strict=True):
            cuts = list(zip(self._tags.values(), map(slice, starts.tolist(), stop.tolist()), strict=True))
            if cuts:
                time = np.concatenate([tag.time[cut] for tag, cut in cuts])
                value = np.concatenate([tag.value[cut] for tag, cut in cuts])
                status = np.concatenate([tag.status[cut] for tag, cut in cuts])
                self.engine.feed(Samples(numbers.repeat(stop - starts), time, time, value, status))
            starts = stop
            self.report((end - self.start) / max(self.end - self.start, 1))
            # Ticks close as far as all samples have been fed, and at the end all do.
            yield from self.engine.run(end + (max if end == self.end else min)(self._latenesses))


def find_tags(
    plan: Plan, history: History | Mapping[str, History], labs: Iterable[LabResult], notices: list[str]
) -> Tags:
    """The samples of each signal that a monitor reads. `history` is one for all assets, or one for each."""
    read = np.zeros(len(plan.circuit.keys), bool)
    for wiring in plan.circuit.wirings:
        read[wiring.channels] = True
    from_labs = {(each.asset, each.signal) for each in labs}
    alone = {block.names[0] for block in plan.blocks if len(block.names) == 1}
    tags = {}
    for asset, name, signal in compress(plan.channels(), read.tolist()):
        if signal.monitor is None and (asset, name) not in from_labs:
            own = history if isinstance(history, History) else history[asset]
            tag = find_tag(own, asset, name, signal, asset in alone or own is not history)
            tags[asset, name] = in_own_unit(tag, name, signal, notices)
    return tags


def _trusting(circuit: Circuit, tags: Mapping[int, Tag]) -> Circuit:
    """What a daemon has judged is not judged again by rules that depend on how far apart the samples are."""
    judged = np.zeros(len(circuit.keys), bool)
    judged[[channel for channel, tag in tags.items() if tag.judged]] = True
    rules = circuit.rules
    max_age, max_step = np.where(judged, NEVER, rules.max_age), np.where(judged, np.inf, rules.max_step)
    return replace(circuit, rules=rules._replace(max_age=max_age, max_step=max_step))


def span_of(tags: Tags, labs: Sequence[LabResult]) -> tuple[int, int]:
    """The times of the first and the last sample; of lab results, if there are only those."""
    clocks = {id(tag.time): tag.time for tag in tags.values()}
    times = [time.item(end) for time in clocks.values() if len(time) for end in (0, -1)]
    times = times or [each.reported_time for each in labs]
    if not times:
        raise UserError("the history holds no sample of any signal")
    return min(times), max(times)


def _check_span(start: int, end: int, period: int, densest: NDArray[np.int64]) -> None:
    """A mistyped year or period would fill the disk with results of nothing."""
    ticks = (end - start) // period
    if ticks <= max(FEW_TICKS, MAX_TICKS_A_SAMPLE * len(densest)):
        return
    times = np.unique([start, end, *densest[(densest > start) & (densest < end)]])
    before = int(np.diff(times).argmax())
    first, last = times[before : before + 2].tolist()
    remedy = "use a longer period, or a shorter stretch of the history"
    if last - first > (end - start) // 2:
        remedy = f"nothing lies between {format_time(first)} and {format_time(last)}. Is a date wrong?"
    raise UserError(
        f"{format_time(start)} to {format_time(end)} is {ticks:,} ticks of {format_duration(period)}, "
        f"for only {len(densest):,} samples of a signal; {remedy}"
    )


def find_tag(history: History, asset: str, name: str, signal: Signal, alone: bool = True) -> Tag:
    """A signal's column: the one it names, else `asset.name`, else, if no like asset shares the file, `name`.

    Failing those its live name is tried, since a historian mostly keeps that.
    """
    names = [for_asset(signal.column, asset)] if signal.column else [f"{asset}.{name}"]
    if alone and not signal.column:
        names.append(name)
    live = signal.tag or signal.field or signal.metric or (signal.node or "").partition(";s=")[2]
    also = [for_asset(live, asset)] if live and not signal.column and (alone or "{asset}" in live) else []
    tag = next(filter(None, map(history.find, names + also)), None)
    if tag is None:
        hint = suggest(names[-1], history.tags)
        raise UserError(f'the history has no column "{names[-1]}" for signal {name} (set it with `column`); {hint}')
    if tag.labels:
        raise UserError(
            f'column "{names[-1]}" holds words such as "{tag.labels[0][:40]}", but signal {name} needs numbers'
        )
    return tag


def in_own_unit(tag: Tag, name: str, signal: Signal, notices: list[str]) -> Tag:
    """A column in its signal's unit, where the file states another."""
    if not signal.unit or not tag.unit or signal.unit == tag.unit:
        return tag
    if not convertible(tag.unit, signal.unit):
        notice = f'{name} is taken to be in "{signal.unit}" as declared, though the file says "{tag.unit}"'
    else:
        scale, offset = conversion(tag.unit, signal.unit)
        if tag.unit.casefold() in GAUGE_OR_NOT:  # the signal's unit says which it is
            offset = 0
        if (scale, offset) == (1, 0):
            return tag
        notice = f'{name} is converted from the file\'s "{tag.unit}" to "{signal.unit}"'
        value = np.where(is_sentinel(tag.value, signal.failure_codes), tag.value, tag.value * scale + offset)
        tag = replace(tag, value=value, unit=signal.unit)
    note(notices, notice)
    return tag


def measured(tag: Tag, signal: Signal) -> Tag:
    """The samples of a target that the engine's intake would take as they are, were the target an input."""
    own = replace_setting(signal, monitor=None, output=None)
    rules = make_plan([Assets(names=["any"], signals={"target": own})], {}).circuit.rules
    intake = Intake(rules, 0, lambda kind, channels: None)
    judged = intake.judge(Samples.of(np.zeros(len(tag.time)), tag.time, tag.time, tag.value, tag.status))
    return tag[(judged.verdict < BAD) & (judged.expires >= tag.time) & (judged.value == tag.value)]
