"""Make the task of each monitor."""

import threading
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec.structs import replace

from plantwatch.engine.settings import Monitor, Signal
from plantwatch.engine.task import Task
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.calculators import CALCULATORS
from plantwatch.monitors.tasks import TASKS
from plantwatch.values.errors import UserError, at
from plantwatch.values.settings import lookup

SHADOW_SECONDS = 20.0


class Tasks:
    """Makes each monitor's task, loading each model file once."""

    def __init__(self, old: "Tasks | None" = None, instead: Mapping[Path, Bundle] = {}) -> None:
        """What `old` made of a file that has not changed is used again, so a reload pays only for new models.

        The bundles in `instead` stand in for those files.
        """
        self._by_path = dict(instead)
        self._bundles: WeakValueDictionary[str, Bundle] = old._bundles if old else WeakValueDictionary()
        self._refused: dict[Path, str] = {}  # shadows, and why
        self._hanging: set[tuple[Path, int]] = old._hanging if old else set()  # shadows, with their files' times
        self._made: WeakValueDictionary[str, Task] = old._made if old else WeakValueDictionary()

    def bundle(self, path: Path) -> Bundle:
        if path not in self._by_path:
            self._by_path[path] = bundle = Bundle.load(path, self._bundles)
            self._bundles[bundle.digest] = bundle
        return self._by_path[path]

    def __call__(self, monitor: Monitor, signals: Mapping[str, Signal]) -> Task:
        """`signals` are by input name."""
        if monitor.model is None:
            return self._calculator(monitor, signals)
        load = self._shadow if monitor.model == monitor.shadow else self.bundle
        return self._model_task(monitor, load(monitor.model), signals)

    def _shadow(self, path: Path) -> Bundle:
        """Each file is tried once, and for a limited time, since the other monitors wait meanwhile."""
        if path not in self._by_path and path not in self._refused:
            with at(path):
                stamp = path, path.stat().st_mtime_ns
            self._refused[path] = f"{path}: did not load within {SHADOW_SECONDS:.0f} s; the model may hang"
            if stamp not in self._hanging:
                thread = threading.Thread(target=self._try, args=[path], daemon=True)
                thread.start()
                thread.join(SHADOW_SECONDS)
                if thread.is_alive():
                    self._hanging.add(stamp)
        if path not in self._by_path:
            raise UserError(self._refused[path])
        return self._by_path[path]

    def _try(self, path: Path) -> None:
        try:
            self.bundle(path)
        except Exception as error:
            self._refused[path] = str(error)

    def _calculator(self, monitor: Monitor, signals: Mapping[str, Signal]) -> Task:
        key = repr((monitor, [(name, each.unit, each.aggregate) for name, each in signals.items()]))
        task = self._made.get(key) or lookup(CALCULATORS, "calculator", monitor.calculator)(monitor, signals)
        self._made[key] = task
        return task

    def _model_task(self, monitor: Monitor, bundle: Bundle, signals: Mapping[str, Signal]) -> Task:
        wrapped = bundle.manifest.network is None  # a trained model's inputs are aggregated as in training
        means = [name for name, each in signals.items() if wrapped and each.aggregate == "mean"]
        key = repr((monitor, bundle.digest, means))
        task = self._made.get(key)
        if task is None:
            task = self._made[key] = lookup(TASKS, "task", bundle.manifest.task)(bundle, monitor)
            task.inputs = [replace(each, aggregate="mean") if each.name in means else each for each in task.inputs]
        return task
