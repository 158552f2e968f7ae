"""The config that runs the old model: whether it would take the new one, and the part of it to play."""

from dataclasses import replace as replace_field
from pathlib import Path

from msgspec.structs import replace

from plantwatch.config.assets import Assets
from plantwatch.config.tasks import Tasks
from plantwatch.engine.settings import Monitor
from plantwatch.engine.task import Identity
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks.machines import check_keeps_normal
from plantwatch.runtime.setup import Setup
from plantwatch.state.revise import check_successor
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError, at
from plantwatch_export.playing.alarms import AlarmingTasks


class InConfig:
    def __init__(self, path: Path, old_path: Path, old: Bundle) -> None:
        self._setup = setup = Setup.load(path)
        with at(path):
            self._files = {file for file, digest in setup.digests.items() if digest == old.digest}
        if not self._files:
            raise UserError(f"{path}: no monitor runs {old_path}; give the bundle that the config names as the old one")
        self.monitors = {
            Identity(asset, name): monitor
            for block in setup.blocks
            for name, monitor in block.monitors.items()
            for asset in block.names
            if monitor.model in self._files
        }

    def objection(self, new: Bundle) -> str | None:
        """Why the daemon would refuse the new model, take a signal in another unit, or lose a machine's normal."""
        before = self._setup.plan()
        tasks = Tasks(self._setup.tasks, instead=dict.fromkeys(self._files, new))
        try:
            after = replace_field(self._setup, tasks=tasks).plan()
            check_successor(before, after)
            now = Clock().now()
            for each in self.monitors:
                check_keeps_normal(before.tasks[each], after.tasks[each], each, now)
        except UserError as error:
            return str(error)
        return None

    def running(self, model: Path) -> Setup:
        """With this model in the old one's place, and without the monitors that feed no signal."""
        own = [
            (self._cut(block, model), place)
            for block, place in zip(self._setup.blocks, self._setup.places, strict=True)
        ]
        blocks, places = zip(*((block, place) for block, place in own if block.monitors), strict=True)
        return replace_field(self._setup, blocks=list(blocks), places=list(places), tasks=AlarmingTasks(model))

    def _cut(self, block: Assets, model: Path) -> Assets:
        monitors: dict[str, Monitor] = {
            name: replace(each, model=model) for name, each in block.monitors.items() if each.model in self._files
        }
        if monitors:
            feeding = {signal.monitor for signal in block.signals.values() if signal.monitor}
            monitors = {name: block.monitors[name] for name in feeding} | monitors
        return replace(block, monitors={name: replace(each, shadow=None) for name, each in monitors.items()})
