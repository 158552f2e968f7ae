"""Wire assets' signals to their monitors: the one step from a config or recipe to what the engine runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from plantwatch.assets import Assets, Monitor, Signal
from plantwatch.bundle import Bundle, Input
from plantwatch.calculators import CALCULATORS
from plantwatch.engine.intake import AUTO, Rules
from plantwatch.engine.snapshot import Keys, keys_of
from plantwatch.engine.wiring import Circuit, LabTap, Wiring
from plantwatch.errors import UserError, at, suggest
from plantwatch.results import Group
from plantwatch.settings import lookup
from plantwatch.tasks import TASKS
from plantwatch.tasks.base import Field, Task
from plantwatch.times import DAY, MILLISECOND, NEVER, SECOND
from plantwatch.units import conversion

GRACE = 4_500 * MILLISECOND  # from the next tick's close to a result's `valid_until`
LARGEST = 1e30  # beyond this a number is a sentinel, and might not survive as float32


@dataclass(frozen=True)
class Traits:
    """What the engine needs to know of a source. The defaults describe a history file."""

    lateness: int = 0
    on_change: bool = False
    lab: bool = False


@dataclass(frozen=True, eq=False)
class Plan:
    blocks: Sequence[Assets]
    circuit: Circuit

    @property
    def groups(self) -> list[Group]:
        return [wiring.group for wiring in self.circuit.wirings]

    @cached_property
    def identities(self) -> msgspec.Raw:
        """Each block's arguments for `channel_keys`, as MessagePack, since every checkpoint repeats them."""
        return msgspec.Raw(msgspec.msgpack.encode(list(map(_identify, self.blocks))))

    def channels(self) -> Iterator[tuple[str, str, Signal]]:
        """The asset, name and settings of every channel, in order."""
        return ((asset, *each) for block in self.blocks for asset in block.names for each in block.signals.items())


class Tasks:
    """Makes each monitor's task, loading each model file once."""

    def __init__(self, old: "Tasks | None" = None) -> None:
        """What `old` made of a file that has not changed is used again, so a reload pays only for new models."""
        self._by_path: dict[Path, Bundle] = {}
        self._bundles: WeakValueDictionary[str, Bundle] = old._bundles if old else WeakValueDictionary()
        self._made: WeakValueDictionary[str, Task] = old._made if old else WeakValueDictionary()

    def bundle(self, path: Path) -> Bundle:
        if path not in self._by_path:
            self._by_path[path] = bundle = Bundle.load(path, self._bundles)
            self._bundles[bundle.digest] = bundle
        return self._by_path[path]

    def __call__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> Task:
        """`signals` are by input name."""
        if monitor.model is not None:
            bundle = self.bundle(monitor.model)
            wrapped = bundle.manifest.network is None  # a trained model's inputs are aggregated as in training
            means = [name for name, each in signals.items() if each.aggregate == "mean"] if wrapped else []
            if (task := self._made.get(key := repr((monitor, bundle.digest, means)))) is None:
                task = lookup(TASKS, "task", bundle.manifest.task)(bundle, monitor)
                task.inputs = [replace(each, aggregate="mean") if each.name in means else each for each in task.inputs]
        else:
            key = repr((monitor, [(name, each.unit, each.aggregate) for name, each in signals.items()]))
            task = self._made.get(key) or lookup(CALCULATORS, "calculator", monitor.calculator)(monitor, signals)
        self._made[key] = task
        return task


def channel_keys(assets: Sequence[str], signals: Sequence[tuple[str, str]]) -> Keys:
    """The keys of a block's channels, from its assets' names and its signals' names and identities."""
    return (keys_of(assets, b"asset")[:, None] ^ keys_of(map("\x1e".join, signals), b"signal")).ravel()


def _identify(block: Assets) -> tuple[list[str], list[tuple[str, str]]]:
    return block.names, [(name, signal.identity) for name, signal in block.signals.items()]


def make_plan(
    blocks: Sequence[Assets],
    traits: Mapping[str | None, Traits],
    tasks: Callable[[Monitor, Mapping[str, Signal]], Task] | None = None,
    *,
    places: Sequence[str] = (),
    grace: int = GRACE,
) -> Plan:
    """`traits` are by source name. `places` are the blocks' keys in the user's file, like "assets[0].", for errors."""
    make_task = tasks or Tasks()
    names = [None, *dict.fromkeys(name for block in blocks for name in block.signals)]
    blame = {name: number for number, name in enumerate(names)}
    starts = accumulate((len(block.names) * len(block.signals) for block in blocks), initial=0)
    wired = [
        _Block(block, start, place, traits, make_task)
        for block, start, place in zip(blocks, starts, places or [""] * len(blocks), strict=False)
    ]
    alike = defaultdict(list)
    for part in (part for block in wired if block.settings.names for part in block.parts.values()):
        alike[part.name, part.task, part.lateness, part.upstream].append(part)

    most = max((len(signal.sentinels) for block in blocks for signal in block.signals.values()), default=0)
    rules = Rules._make(map(np.concatenate, zip(*(block.rules(blame, most) for block in wired), strict=True)))
    keys = [channel_keys(*_identify(block)) for block in blocks]
    labs = {
        (asset, name): int(channel)
        for block in wired
        for name in block.settings.signals
        if block.traits(name).lab
        for asset, channel in zip(block.settings.names, block.channels(name), strict=True)
    }
    wirings = [_join_parts(parts, names, grace) for parts in alike.values()]
    return Plan(blocks, Circuit(np.concatenate(keys), rules, labs, wirings))


@dataclass
class _Part:
    """One monitor of one block."""

    block: "_Block"
    name: str
    task: Task
    inputs: list[tuple[str, float, float]]  # the signal behind each input, and its scale and offset
    labs: dict[str, tuple[str, float, float]]
    lateness: int
    upstream: frozenset[str]
    outputs: list[tuple[str, str]] = field(default_factory=list)  # a field, and a signal that it feeds


class _Block:
    """Checks one `[[assets]]` table and wires its monitors, upstream ones first."""

    def __init__(
        self, settings: Assets, start: int, place: str, traits: Mapping[str | None, Traits], tasks: Any
    ) -> None:
        self.settings, self._start, self._place, self._traits, self._tasks = settings, start, place, traits, tasks
        self._number = {name: number for number, name in enumerate(settings.signals)}
        self._intervals: dict[str, int] = {}
        self.parts: dict[str, _Part] = {}
        self._open: list[str] = []
        for name, signal in settings.signals.items():
            if signal.monitor is not None and signal.monitor not in settings.monitors:
                hint = suggest(signal.monitor, settings.monitors)
                raise UserError(f'{place}signals.{name}: there is no monitor "{signal.monitor}"; {hint}')
        for name in settings.monitors:
            self._part(name)
        for name, signal in settings.signals.items():
            if signal.monitor is not None:
                self.parts[signal.monitor].outputs.append((self._output(name).name, name))

    def channels(self, signal: str) -> NDArray[np.intp]:
        return self._start + np.arange(len(self.settings.names)) * len(self._number) + self._number[signal]

    def traits(self, name: str) -> Traits:
        signal = self.settings.signals[name]
        if signal.monitor is not None:
            return Traits(self._part(signal.monitor).lateness)
        return self._traits.get(signal.source, Traits())

    def rules(self, blame: Mapping[Any, int], sentinels: int) -> Rules:
        rows = []
        for name, signal in self.settings.signals.items():
            traits, (low, high) = self.traits(name), signal.range or (-LARGEST, LARGEST)
            max_age = NEVER if traits.on_change else AUTO
            if signal.monitor is not None:
                max_age = self.parts[signal.monitor].task.period - 1  # a tick that it skipped must show
            limits = max(low, -LARGEST), min(high, LARGEST), signal.max_step or np.inf
            times = signal.max_age or max_age, self._intervals.get(name, SECOND), signal.frozen_after or NEVER
            padded = (*signal.sentinels, *[np.nan] * (sentinels - len(signal.sentinels)))
            rows.append((np.int32(blame[name]), *map(int, times), *map(float, limits), padded, traits.lab))
        signal_of = np.tile(np.arange(len(rows)), len(self.settings.names))
        return Rules._make(np.array(column)[signal_of] for column in zip(*rows, strict=True))

    def _part(self, name: str) -> _Part:
        if name in self._open:
            loop = " -> ".join([*self._open[self._open.index(name) :], name])
            raise UserError(f"{self._place}monitors: these feed each other in a circle: {loop}")
        if name not in self.parts:
            self._open.append(name)
            self.parts[name] = self._wire(name, self.settings.monitors[name])
            self._open.pop()
        return self.parts[name]

    def _wire(self, name: str, monitor: Monitor) -> _Part:
        signals, place = self.settings.signals, f"{self._place}monitors.{name}"
        with at(place):
            for signal in [*monitor.inputs.values(), *([monitor.run_when.signal] if monitor.run_when else [])]:
                if signal not in signals:
                    raise UserError(f'there is no signal "{signal}"; {suggest(signal, signals)}')
            task: Task = self._tasks(monitor, signals | {key: signals[each] for key, each in monitor.inputs.items()})
            _check_monitor(monitor, task, signals)
        owner = monitor.model.name if monitor.model else task.kind

        def connect(wanted: Input) -> tuple[str, float, float]:
            signal = monitor.inputs.get(wanted.name, wanted.name)
            unit = signals[signal].unit or (self._output(signal).unit if signals[signal].monitor else None)
            try:
                return signal, *conversion(unit, wanted.unit)
            except UserError as error:
                raise UserError(f"{self._place}signals.{signal}: {error}, which {owner} expects") from None

        inputs = [connect(each) for each in task.inputs]
        for (signal, _, _), wanted in zip(inputs, task.inputs, strict=True):
            usual = DAY if self.traits(signal).lab else task.period  # labs mostly test once a day
            self._intervals[signal] = min(self._intervals.get(signal, NEVER), wanted.interval or usual)
        labs = {
            each.name: connect(each)
            for each in task.lab_signals
            if (signal := monitor.inputs.get(each.name, each.name)) in signals
            and signals[signal].monitor is None
            and self.traits(signal).lab
        }
        read = [signal for signal, _, _ in inputs] + ([monitor.run_when.signal] if monitor.run_when else [])
        if monitor.run_when:
            self._intervals.setdefault(monitor.run_when.signal, task.period)
        direct = {upstream for signal in read if (upstream := signals[signal].monitor)}
        lateness = max(self.traits(signal).lateness for signal in read)
        return _Part(self, name, task, inputs, labs, lateness, frozenset(direct))

    def _output(self, name: str) -> Field:
        signal = self.settings.signals[name]
        fields = self._part(str(signal.monitor)).task.fields
        numbers = {each.name: each for each in fields if not (each.labels or each.keys or each.steps)}
        if signal.output not in numbers:
            hint = suggest(str(signal.output), numbers)
            raise UserError(
                f'{self._place}signals.{name}: "{signal.monitor}" gives no number "{signal.output}"; {hint}'
            )
        given = numbers[signal.output].unit
        if given and signal.unit not in (None, given):
            raise UserError(f'{self._place}signals.{name}: "{signal.output}" is in "{given}"; remove "unit"')
        return numbers[signal.output]


def _check_monitor(monitor: Monitor, task: Task, signals: Mapping[str, Signal]) -> None:
    wanted = [each.name for each in (*task.inputs, *task.lab_signals)]
    for name in monitor.inputs:
        if name not in wanted:
            raise UserError(f'inputs: it takes no input "{name}"; {suggest(name, wanted)}')
    if missing := [each.name for each in task.inputs if monitor.inputs.get(each.name, each.name) not in signals]:
        raise UserError(f"needs these signals, which the asset lacks: {', '.join(missing)}; add them under signals")
    if monitor.period not in (None, task.period):
        raise UserError("period: a model runs at the period that it was trained for; remove this key")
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


def _join_parts(parts: list[_Part], signal_names: Sequence[str | None], grace: int) -> Wiring:
    first, monitor = parts[0], parts[0].block.settings.monitors[parts[0].name]
    assets: list[str] = []
    inputs, conversions, gates, taps = [], [], [], []
    outputs = defaultdict(list)
    for part in parts:
        block, numbers = part.block, len(assets) + np.arange(len(part.block.settings.names))
        assets += block.settings.names
        inputs.append(np.stack([block.channels(signal) for signal, _, _ in part.inputs], axis=1))
        conversions.append(np.tile([each[1:] for each in part.inputs], (len(numbers), 1, 1)))
        if monitor.run_when:
            gates.append(block.channels(monitor.run_when.signal))
        for name, (signal, scale, offset) in part.labs.items():
            pairs = zip(block.channels(signal).tolist(), numbers.tolist(), strict=True)
            taps += [LabTap(channel, asset, name, scale, offset) for channel, asset in pairs]
        for name, signal in part.outputs:
            outputs[name].append(np.stack([numbers, block.channels(signal)]))
    valid_for = first.task.period + first.lateness + grace
    group = Group(first.name, assets, monitor, first.task, first.lateness, valid_for, signal_names)
    scale, offset = np.concatenate(conversions).transpose(2, 0, 1).copy()
    feeds: list[Any] = [(name, *np.concatenate(pairs, axis=1)) for name, pairs in outputs.items()]
    gate = np.concatenate(gates) if gates else None
    return Wiring(group, np.concatenate(inputs), scale, offset, gate, taps, first.upstream, feeds)
