"""Check one block of like assets, and find the signal behind each input of its monitors."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from plantwatch.config.assets import Assets
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.fields import Field, Input
from plantwatch.engine.intake import AUTO, Rules, longest_age
from plantwatch.engine.settings import Monitor, RunWhen, Signal
from plantwatch.engine.snapshot import keys_of
from plantwatch.engine.task import Task
from plantwatch.engine.wiring import Provenance
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.times import DAY, NEVER, SECOND
from plantwatch.values.units import contradicts, conversion

MAX_CHAIN = 50  # monitors that feed each other in a row

MakeTask = Callable[[Monitor, Mapping[str, Signal]], Task]


@dataclass(frozen=True)
class Traits:
    """What the engine needs to know of a source. The defaults describe a history file."""

    lateness: int = 0
    on_change: bool = False
    lab: bool = False
    origin: str = ""  # the same address at another origin is another sensor


class Feed(NamedTuple):
    """The signal behind an input, and the step from its unit to the input's."""

    signal: str
    scale: float
    offset: float


@dataclass
class WiredMonitor:
    """One monitor of one block."""

    block: "WiredBlock"
    name: str
    task: Task
    run_when: RunWhen | None
    inputs: list[Feed]
    labs: dict[str, Feed]  # by the task's name for each
    lateness: int
    upstream: frozenset[str]  # the monitors whose outputs it reads
    chain: int  # the most monitors in a row that end with it
    outputs: list[tuple[str, str]] = field(default_factory=list)  # a field, and a signal that it feeds
    shadow_of: str | None = None


class WiredBlock:
    """Monitors are wired upstream first, since a signal that one gives takes its unit and lateness from it."""

    def __init__(
        self, settings: Assets, start: int, place: str, traits: Mapping[str | None, Traits], make_task: MakeTask
    ) -> None:
        """`start` is its first channel, and `place` its key in the user's file."""
        self.settings = settings
        self.monitors: dict[str, WiredMonitor] = {}
        self.shadows: list[WiredMonitor] = []
        self.shadow_problems: dict[str, str] = {}  # by monitor: why its shadow does not run
        self.assumed_units: dict[str, str] = {}  # by signal that declares none: the unit that its readers take it in
        self._start = start
        self._place = place
        self._traits = traits
        self._make_task = make_task
        self._number = {name: number for number, name in enumerate(settings.signals)}
        self._intervals: dict[str, int] = {}  # by signal: the time between samples that its readers expect
        self._longest_ages: dict[str, int] = {}  # by signal: for the reader that needs it freshest
        self._open: list[str] = []  # the monitors that are being wired, each waiting for the next

        given = {name: signal.monitor for name, signal in settings.signals.items() if signal.monitor is not None}
        for name, monitor in given.items():
            if monitor not in settings.monitors:
                hint = suggest(monitor, settings.monitors)
                raise UserError(f'{place}signals.{name}: there is no monitor "{monitor}"; {hint}')
        for name in settings.monitors:
            self._monitor(name)
        for name, monitor in given.items():
            self.monitors[monitor].outputs.append((self._output(name).name, name))
        for name, each in settings.monitors.items():
            if each.shadow and settings.names:
                self._add_shadow(name, each)

    def channels(self, *signals: str) -> Indexes:
        """`[assets, signals]`"""
        firsts = self._start + np.arange(len(self.settings.names)) * len(self._number)
        return firsts[:, None] + np.array([self._number[signal] for signal in signals], np.intp)

    def traits(self, name: str) -> Traits:
        signal = self.settings.signals[name]
        if signal.monitor is not None:
            return Traits(self._monitor(signal.monitor).lateness)
        return self._traits.get(signal.source, Traits())

    def rules(self, blame: Mapping[Any, int], sentinels: int) -> Rules:
        """Of all its channels. `blame` numbers the signals' names; `sentinels` is the most that any signal has."""
        rows = [self._rule(name, blame[name], sentinels) for name in self.settings.signals]
        signal_of = np.tile(np.arange(len(rows)), len(self.settings.names))
        return Rules._make(np.array(column)[signal_of] for column in zip(*rows, strict=True))

    def provenance(self) -> Provenance:
        """Of all its channels."""
        averaged = {
            feed.signal
            for monitor in self.monitors.values()
            for feed, wanted in zip(monitor.inputs, monitor.task.inputs, strict=True)
            if wanted.aggregate == "mean"
        }
        limits = {name: repr((signal.limits, signal.sentinels)) for name, signal in self.settings.signals.items()}
        # A mean does not show which samples went into it, so it cannot be judged again by other limits.
        origins = [self.traits(name).origin + each * (name in averaged) for name, each in limits.items()]
        units = np.array([self.assumed_units.get(name, "").encode() for name in limits], np.bytes_)
        names = keys_of(self.settings.names, b"asset")[:, None] ^ keys_of(limits, b"signal")
        return Provenance(
            name=names.ravel(),
            origin=np.tile(keys_of(origins, b"origin"), len(names)),
            limits=np.tile(keys_of(limits.values(), b"limits"), len(names)),
            unit=np.tile(units, len(names)),
        )

    def _rule(self, name: str, blame: int, sentinels: int) -> tuple[Any, ...]:
        """One signal's entry in each column of `Rules`."""
        signal = self.settings.signals[name]
        traits = self.traits(name)
        max_age = NEVER if traits.on_change else AUTO
        if signal.monitor is not None:
            max_age = self.monitors[signal.monitor].task.period - 1  # a tick that it skipped must show
        padding = [np.nan] * (sentinels - len(signal.sentinels))
        return (
            np.int32(blame),
            int(signal.max_age or max_age),
            int(self._longest_ages.get(name, NEVER)),
            int(self._intervals.get(name, SECOND)),
            int(signal.frozen_after or NEVER),
            *signal.limits,
            float(signal.max_step or np.inf),
            (*signal.sentinels, *padding),
            signal.has_usual_sentinels,
            traits.lab,
            not (traits.lab or signal.monitor or signal.frozen_after),
        )

    def _monitor(self, name: str) -> WiredMonitor:
        if name in self._open:
            loop = " -> ".join([*self._open[self._open.index(name) :], name])
            raise UserError(f"{self._place}monitors: these feed each other in a circle: {loop}")
        if name not in self.monitors:
            self._open.append(name)
            self._check_chain(len(self._open))
            self.monitors[name] = self._wire(name, self.settings.monitors[name])
            self._open.pop()
        return self.monitors[name]

    def _add_shadow(self, name: str, monitor: Monitor) -> None:
        """Whatever is wrong with it, the rest runs as it would without. So it has no say in the signals of others."""
        units = dict(self.assumed_units)
        intervals = dict(self._intervals)
        ages = dict(self._longest_ages)
        try:
            shadow = self._wire(name, replace(monitor, model=monitor.shadow, alerts=[]))
        except Exception as error:
            self.shadow_problems[name] = str(error) if isinstance(error, UserError) else repr(error)
        else:
            shadow.name, shadow.shadow_of = f"{name}/shadow", name  # no name of the user's has a slash
            if shadow.task.id != self.monitors[name].task.id:  # as after a swap
                self.shadows.append(shadow)
        self.assumed_units = units
        self._intervals |= intervals
        self._longest_ages |= {signal: ages.get(signal, NEVER) for signal in intervals}

    def _wire(self, name: str, monitor: Monitor) -> WiredMonitor:
        signals = self.settings.signals
        gates = [monitor.run_when.signal] if monitor.run_when else []
        with at(f"{self._place}monitors.{name}"):
            for signal in [*monitor.inputs.values(), *gates]:
                if signal not in signals:
                    raise UserError(f'there is no signal "{signal}"; {suggest(signal, signals)}')
            task = self._make_task(monitor, signals | {key: signals[each] for key, each in monitor.inputs.items()})
            _check_inputs(monitor, task, signals)
            _check_outputs(monitor, task)

        inputs = [self._connect(monitor, task, each) for each in task.inputs]
        wanted_labs = [each for each in task.lab_signals if self._is_lab(monitor.signal_for(each.name))]
        labs = {each.name: self._connect(monitor, task, each) for each in wanted_labs}
        for (signal, _, _), wanted in zip(inputs, task.inputs, strict=True):
            usual = DAY if self.traits(signal).lab else task.period  # labs mostly test once a day
            self._intervals[signal] = min(self._intervals.get(signal, NEVER), wanted.interval or usual)
            trained = wanted.slow_interval or wanted.interval
            if trained or not self.traits(signal).lab:  # some labs test once a month
                age = longest_age(max(trained or 0, task.period))
                self._longest_ages[signal] = min(self._longest_ages.get(signal, NEVER), age)
        for signal in gates:
            self._intervals.setdefault(signal, task.period)

        read = [each.signal for each in inputs] + gates
        upstream = frozenset(filter(None, (signals[signal].monitor for signal in read)))
        lateness = max(self.traits(signal).lateness for signal in read)
        chain = 1 + max((self._monitor(each).chain for each in upstream), default=0)
        self._check_chain(chain)
        return WiredMonitor(self, name, task, monitor.run_when, inputs, labs, lateness, upstream, chain)

    def _check_chain(self, length: int) -> None:
        if length > MAX_CHAIN:
            raise UserError(
                f"{self._place}monitors.{self._open[-1]}: over {MAX_CHAIN} monitors feed each other in a row; "
                "check `monitor` in their signals"
            )

    def _is_lab(self, name: str) -> bool:
        signal = self.settings.signals.get(name)
        return signal is not None and signal.monitor is None and self.traits(name).lab

    def _connect(self, monitor: Monitor, task: Task, wanted: Input) -> Feed:
        name = monitor.signal_for(wanted.name)
        signal = self.settings.signals[name]
        unit = signal.unit or (self._output(name).unit if signal.monitor else None)
        if not unit and wanted.unit:
            assumed = self.assumed_units.setdefault(name, wanted.unit)
            if assumed != wanted.unit and contradicts(assumed, wanted.unit):
                raise UserError(
                    f'{self._place}signals.{name}: one monitor would take it in "{assumed}" and another in '
                    f'"{wanted.unit}"; say which it is in, such as unit = "{assumed}"'
                )
        try:
            return Feed(name, *conversion(unit, wanted.unit))
        except UserError as error:
            owner = monitor.model.name if monitor.model else task.kind
            raise UserError(f"{self._place}signals.{name}: {error}, which {owner} expects") from None

    def _output(self, name: str) -> Field:
        """The field that a signal takes from another monitor."""
        signal = self.settings.signals[name]
        fields = self._monitor(str(signal.monitor)).task.fields
        numbers = {each.name: each for each in fields if not (each.labels or each.keys or each.steps)}
        with at(f"{self._place}signals.{name}"):
            if signal.output not in numbers:
                hint = suggest(str(signal.output), numbers)
                raise UserError(f'"{signal.monitor}" gives no number "{signal.output}"; {hint}')
            given = numbers[signal.output].unit
            if given and signal.unit not in (None, given):
                raise UserError(f'"{signal.output}" is in "{given}"; remove "unit"')
        return numbers[signal.output]


def _check_inputs(monitor: Monitor, task: Task, signals: Mapping[str, Signal]) -> None:
    wanted = [each.name for each in (*task.inputs, *task.lab_signals)]
    for name in monitor.inputs:
        if name not in wanted:
            raise UserError(f'inputs: it takes no input "{name}"; {suggest(name, wanted)}')
    if missing := [each.name for each in task.inputs if monitor.signal_for(each.name) not in signals]:
        raise UserError(f"needs these signals, which the asset lacks: {', '.join(missing)}; add them under signals")
    if monitor.period not in (None, task.period):
        raise UserError("period: a model runs at the period that it was trained for; remove this key")


def _check_outputs(monitor: Monitor, task: Task) -> None:
    for name, count in Counter(each.name for each in task.fields).items():
        if count > 1:
            raise UserError(f'it would publish two values as "{name}"; rename one, and make the model again')
    fields = {each.name: each for each in task.fields if each.metric and not each.keys}
    for number, alert in enumerate(monitor.alerts):
        with at(f"alerts[{number}]"):
            if alert.output not in fields:
                raise UserError(f'there is no output "{alert.output}"; {suggest(alert.output, fields)}')
            labels = fields[alert.output].labels
            if bool(labels) != bool(alert.labels):
                raise UserError(f'"{alert.output}" takes {"is or is_not" if labels else "above or below"}')
            for label in set(alert.labels) - set(labels):
                raise UserError(f'there is no label "{label}"; {suggest(label, labels)}')
