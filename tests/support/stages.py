"""A task's stages without an engine."""

import numpy as np

from plantwatch.engine.quality import blame_of, reason_of
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Batch


class Stages:
    """Of one task on some assets, or of a list of tasks, one for each asset."""

    def __init__(self, task, assets=("x",)):
        tasks = task if isinstance(task, list) else None
        batch = Batch("m", assets, tasks, np.arange(len(tasks))) if tasks else Batch.of(task, assets, "m")
        signals = len(batch.common.inputs) + len(batch.common.lab_signals)
        self.pipeline = batch.pipeline(np.tile([*range(1, signals + 1), 0], (len(assets), 1)))

    def run(self, times, windows, usable=None, labs=()):
        """The values, with the `reason`, and the `blame` as an index into the inputs."""
        usable = np.isfinite(windows).all((2, 3)) if usable is None else usable
        found = self.pipeline.play(Block(np.asarray(times), windows, usable, labs))
        return {**found.values, "reason": reason_of(found.objections), "blame": blame_of(found.objections) - 1}
