"""What a bundle takes and gives, and a first config for it, to be edited."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from plantwatch.config.tasks import Tasks
from plantwatch.engine.settings import Monitor, Signal
from plantwatch.monitors.tasks.base import ModelTask
from plantwatch.values.errors import UserError
from plantwatch.values.settings import convert, plain
from plantwatch.values.times import format_duration
from plantwatch_export.inspect import toml
from plantwatch_export.playing.aligned import LAB, ONLY_RUN, Feeds
from plantwatch_export.terminal import table

HEAD = """\
# A starting point. `plantwatch browse URL` prints the addresses that a broker or an OPC UA server has.

[sources.broker]
kind = "mqtt"
url = "mqtt://127.0.0.1:1883"
{lab}
[sinks.results]
kind = "mqtt"
url = "mqtt://127.0.0.1:1883"

[[assets]]
names = {assets}

[assets.signals]  # each `unit` must be that of the live tag; the rest is as in training"""
LAB_SOURCE = '\n[sources.lab]  # results come by `plantwatch lab add`, or from a `file` or `url`\nkind = "lab"\n'


class BundleView:
    """A bundle as the daemon would run it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tasks = Tasks()
        self.manifest = self._tasks.bundle(path).manifest
        self.task = self._tasks(Monitor(model=path), {})

    def describe(self) -> str:
        task = self.task
        network = f" by {self.manifest.network}" if self.manifest.network else ""
        pace = f"a tick every {format_duration(task.period)}, on the last {task.window:,}"
        inputs = (
            [
                each.name,
                each.unit or "",
                each.aggregate,
                *("-" if number is None else f"{number:.6g}" for number in (each.low, each.mean, each.high)),
            ]
            for each in task.inputs
        )
        values = ([each.name, each.unit or "", ", ".join(each.labels)] for each in task.fields)
        parts = (
            f"{self.path.name}: model {task.id}, {task.kind}{network}; {pace}",
            table(("input", "unit", "aggregate", "min in training", "mean", "max"), inputs, left=3),
            table(("value", "unit", "labels"), values, left=3),
        )
        return "\n\n".join(parts)

    def starter_config(self, folder: Path) -> str:
        """The text of a config, to be saved in `folder`, that judges and derives each signal as the recipe did."""
        feeds = convert(self.manifest.wiring, Feeds, key=f"{self.path}: wiring")
        wanted = [*self.task.inputs, *self.task.lab_signals]
        signals = {each.name: feeds.signals.get(each.name, Signal()) for each in wanted}
        signals |= {each.name: replace(signals[each.name], unit=each.unit) for each in wanted if each.unit}
        signals |= {each.name: replace(signals[each.name], source=LAB) for each in self.task.lab_signals}
        gates = [gate.signal for gate in (feeds.run_when, *(each.run_when for each in feeds.monitors.values())) if gate]
        others = [*gates, *(feeds.signals if feeds.monitors else ())]  # a calculator takes what there is
        for monitor in feeds.monitors.values():  # in a recipe, a column needs no entry to be a calculator's input
            with suppress(UserError):  # `check` will say what it lacks
                taken = self._tasks(monitor, feeds.signals).inputs
                others += [monitor.inputs.get(each.name, each.name) for each in taken]
        signals |= {name: feeds.signals.get(name, Signal()) for name in others if name not in signals}

        name = re.sub(r"\W+", "_", self.path.stem)
        own = Monitor(model=Path(toml.relative(self.path, folder)), run_when=feeds.run_when)
        assets = list(self.task.machines) if isinstance(self.task, ModelTask) else []
        if assets == [ONLY_RUN]:
            own = replace(own, parameters={"bands_of": ONLY_RUN})
            assets = []
        monitors = feeds.monitors | {f"{name}_model" if name in feeds.monitors else name: own}
        lab = LAB_SOURCE if any(each.source == LAB for each in signals.values()) else ""
        lines = [HEAD.format(lab=lab, assets=toml.value(assets or ["unit1"]))]
        lines += [toml.pair(name, plain(_with_address(name, each))) for name, each in signals.items()]
        for name, monitor in monitors.items():
            lines += ["", f"[assets.monitors.{toml.key(name)}]"]
            lines += [toml.pair(key, value) for key, value in plain(monitor).items() if value]
        return "\n".join(lines) + "\n"


def _with_address(name: str, signal: Signal) -> Signal:
    """Where `plantwatch simulate` would publish it. The source has the name that `browse` prints."""
    if signal.monitor or signal.source == LAB:
        return signal
    return replace(signal, source="broker", topic="plant/{asset}", field=signal.column or name)
