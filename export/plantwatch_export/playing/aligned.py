"""Rows for training, from the engine's own alignment; and the same reading of a file for a bare model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from plantwatch.config.assets import Assets
from plantwatch.config.plan import Plan, make_plan
from plantwatch.config.tasks import Tasks
from plantwatch.config.wired_block import Traits
from plantwatch.engine.fields import Input
from plantwatch.engine.intake import slow_interval
from plantwatch.engine.log import LabResult
from plantwatch.engine.quality import Verdicts
from plantwatch.engine.settings import Monitor, RunWhen, Signal, for_asset
from plantwatch.engine.stage import Stage
from plantwatch.engine.task import Batch, Task
from plantwatch.engine.window import Ring, allowed_range
from plantwatch.monitors.bundle import Manifest
from plantwatch.values.settings import Settings, convert, plain
from plantwatch_export.history import History
from plantwatch_export.playing.player import Player, find_tag

LAB = "lab"  # the source of the signals that come as lab results
TRAITS: Mapping[str | None, Traits] = {LAB: Traits(lab=True)}
ONLY_RUN = "history"  # the asset of a history that has no runs
_ROWS = "rows for training"


class Feeds(Settings, frozen=True, kw_only=True):
    """How a model's inputs come from a file. A bundle keeps this as `wiring`."""

    signals: dict[str, Signal] = {}
    monitors: dict[str, Monitor] = {}
    run_when: RunWhen | None = None

    def for_manifest(self) -> dict[str, Any]:
        """Another model's file would not travel with the bundle, so its outputs will be looked for as columns."""
        monitors = {name: each for name, each in self.monitors.items() if each.calculator}
        signals = {name: each for name, each in self.signals.items() if each.monitor in (None, *monitors)}
        wiring: dict[str, Any] = plain(Feeds(signals=signals, monitors=monitors, run_when=self.run_when))
        return wiring

    def block(self, asset: str, inputs: Iterable[str], history: History, labs: Iterable[str] = ()) -> Assets:
        """An asset with these signals and monitors. A column needs no entry to be a signal of its own name."""
        names = [*inputs, *([self.run_when.signal] if self.run_when else [])]
        if self.monitors:
            names += [name for name, tag in history.tags.items() if not tag.labels]  # a calculator takes what there is
        signals = dict.fromkeys(names, Signal()) | self.signals
        signals |= {name: replace(signals.get(name, Signal()), source=LAB) for name in labs}
        return Assets(names=[asset], signals=signals, monitors=self.monitors)


@dataclass(frozen=True, eq=False)
class Aligned:
    inputs: Sequence[Input]  # with the unit, aggregate and usual interval of each
    times: NDArray[np.int64]  # [ticks]
    values: NDArray[np.float64]  # [ticks, inputs]; anything where the verdict is bad
    verdicts: Verdicts  # [ticks, inputs]
    gate: Verdicts  # [ticks], what `run_when` says
    signal_names: Sequence[str | None]  # what a verdict's blame indexes
    notices: Sequence[str]

    def judge(self, steps: int, inputs: Sequence[Input]) -> tuple[NDArray[np.float32], Verdicts]:
        """The rows `[ticks, inputs]` that a model sees, with missing ones held, and the verdict `[ticks]` that the
        window ending at each would have live. Inputs with a training range are checked against it.
        """
        columns = [[each.name for each in self.inputs].index(wanted.name) for wanted in inputs]
        blame = np.array([[self.signal_names.index(each.name) for each in inputs]], np.int32)
        ring = Ring(steps, np.array([allowed_range(inputs)]), blame, np.float32)
        rows = np.empty((len(self.times), len(inputs)), np.float32)
        verdicts = self.gate.copy()
        size = max(4096, steps)
        for part in (slice(start, start + size) for start in range(0, len(rows), size)):
            with np.errstate(over="ignore"):
                windows = ring.push(self.values[part, None, columns], self.verdicts[part, None, columns])
            rows[part] = windows.values[:, 0, -1]
            verdicts[part] = np.maximum(windows.verdicts[:, 0], verdicts[part])
        return rows, verdicts


def align(
    history: History,
    period: int,
    names: Sequence[str],
    feeds: Feeds,
    *,
    asset: str = ONLY_RUN,
    labs: Sequence[LabResult] = (),
    tasks: Tasks | None = None,
) -> Aligned:
    """One row per tick of the named signals. `labs` are results for `asset`; one `tasks` can serve many runs."""
    lab_names = {each.signal for each in labs}
    block = _with_file_units(feeds.block(asset, names, history, lab_names), history)
    probe = _Probe(period, [_describe(history, asset, name, block.signals[name], labs) for name in names])
    monitor = Monitor(calculator=_ROWS, period=period, run_when=feeds.run_when)  # type: ignore[arg-type]
    others = tasks or Tasks()
    block = replace(block, monitors=block.monitors | {_ROWS: monitor})
    plan = make_plan([block], TRAITS, lambda each, signals: probe if each is monitor else others(each, signals))
    inputs = [_with_output(each, block.signals[each.name], plan) for each in probe.inputs]

    player = Player(plan, history, labs)
    times = np.arange(-(-player.start // period), player.end // period + 1) * period
    values = np.empty((len(times), len(names)))
    verdicts = np.empty((len(times), len(names)), np.int32)
    gate = np.empty(len(times), np.int32)
    done = 0
    for job, results in player:
        if results.batch.common is probe:
            part = slice(done, done := done + len(results.times))
            values[part] = job.rows.values[:, 0]
            verdicts[part] = job.rows.verdicts[:, 0]
            gate[part] = job.gate[:, 0]
    return Aligned(inputs, times, values, verdicts, gate, plan.batches[0].signal_names, player.notices)


def bare_plan(model: Path, tasks: Tasks, asset: str, history: History, lab_names: Iterable[str] = ()) -> Plan:
    return make_plan([bare_block(model, tasks, asset, history, lab_names)], TRAITS, tasks)


def bare_block(model: Path, tasks: Tasks, asset: str, history: History, lab_names: Iterable[str] = ()) -> Assets:
    """One asset with one monitor, named after the model's file, whose inputs are read as its recipe read them."""
    manifest: Manifest = tasks.bundle(model).manifest
    feeds = convert(manifest.wiring, Feeds, key=f"{model}: wiring")
    # A file may hold a column under the input's own name, in place of the recipe's column or calculator.
    signals = {
        name: replace(each, column=None, monitor=None, output=None) if _renamed(name, each, history, asset) else each
        for name, each in feeds.signals.items()
    }
    monitors = {name: each for name, each in feeds.monitors.items() if any(s.monitor == name for s in signals.values())}
    feeds = replace(feeds, signals=signals, monitors=feeds.monitors if monitors else {})
    block = feeds.block(asset, [each.name for each in manifest.inputs], history, lab_names)
    block = _with_file_units(block, history)
    name = model.stem.translate(str.maketrans("+#", "__"))
    own = {f"{name} model" if name in block.monitors else name: Monitor(model=model, run_when=feeds.run_when)}
    return replace(block, monitors=block.monitors | own)


class _Probe(Task):
    """Publishes nothing; it is there so that the engine makes its rows."""

    id = kind = _ROWS
    fields = ()

    def __init__(self, period: int, inputs: Sequence[Input]) -> None:
        self.period, self.inputs = period, inputs

    @classmethod
    def stages(cls, batch: Batch[Self]) -> list[Stage]:
        return []


def _renamed(name: str, signal: Signal, history: History, asset: str) -> bool:
    return bool(history.find(name)) and not (signal.column and history.find(for_asset(signal.column, asset)))


def _with_file_units(block: Assets, history: History) -> Assets:
    """Give signals that declare no unit the file's."""

    def with_unit(name: str, signal: Signal) -> Signal:
        tag = history.find(for_asset(signal.column or name, block.names[0]))
        return replace(signal, unit=tag.unit) if tag and not signal.unit and not signal.monitor else signal

    return replace(block, signals={name: with_unit(name, signal) for name, signal in block.signals.items()})


def _describe(history: History, asset: str, name: str, signal: Signal, labs: Sequence[LabResult]) -> Input:
    if signal.monitor:
        times = np.zeros(0, np.int64)
    elif signal.source == LAB:
        times = np.unique([each.sample_time for each in labs if each.signal == name])
    else:
        times = find_tag(history, asset, name, signal).time
    steps = np.diff(times[:100_000])
    interval = int(np.median(steps[steps > 0])) if steps.any() else None
    return Input(name, signal.unit, signal.aggregate or "last", interval=interval, slow_interval=slow_interval(times))


def _with_output(each: Input, signal: Signal, plan: Plan) -> Input:
    """An input that another monitor gives has that monitor's unit and period."""
    for task in (batch.common for batch in plan.batches if batch.name == signal.monitor):
        unit = next(field.unit for field in task.fields if field.name == signal.output)
        return replace(each, unit=each.unit or unit, interval=int(task.period))
    return each
