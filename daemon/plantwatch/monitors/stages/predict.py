"""Run each asset's own model."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Indexes
from plantwatch.engine.stage import Block, Outcome, Stage, State
from plantwatch.monitors.bundle import Bundle

CHUNK_VALUES = 2**15  # input values per run; bounds the memory that a network's activations take


class Model(NamedTuple):
    bundle: Bundle
    outputs: list[str]  # those of its graph that the task reads


class Models:
    """The models of a batch. Their outputs are alike in number and shape."""

    def __init__(self, models: Sequence[Model], index: Indexes, chunks: int = 1) -> None:
        """`index: [assets]` is into `models`. Large weights with small activations run sooner on several `chunks`."""
        # Monitors that differ only in their parameters have a model in common, and run it together.
        distinct = {model.bundle: model for model in models}
        numbers = {bundle: number for number, bundle in enumerate(distinct)}
        self._models = list(distinct.values())
        self._index = np.array([numbers[model.bundle] for model in models])[index]

        bundle, outputs = self._models[0]
        self._shapes = [bundle.example_outputs[name].shape[1:] for name in outputs]
        self._chunk = chunks * max(1, CHUNK_VALUES // (bundle.manifest.window * len(bundle.manifest.inputs)))
        self._seconds = [0.0] * len(self._models)
        self._running: tuple[int, float] | None = None  # a model, and since when

    def run_block(self, block: Block) -> list[NDArray[np.float32]]:
        """Each output, `[ticks, assets, ...]`. A window that is not usable is never shown, and its outputs are NaN."""
        self._seconds = [0.0] * len(self._models)
        tick, asset = block.usable.nonzero()
        return self._run(block.windows, (tick, asset), asset)

    def run_windows(self, windows: NDArray[Any], assets: Indexes) -> list[NDArray[np.float32]]:
        """Each output, `[n, ...]`, for `windows: [n, window, inputs]` that belong to `assets: [n]`."""
        return self._run(windows, (np.arange(len(windows)),), assets)

    def seconds_by_model(self) -> dict[str, float]:
        seconds = list(self._seconds)
        if running := self._running:
            seconds[running[0]] += monotonic() - running[1]
        return {model.bundle.id: each for model, each in zip(self._models, seconds, strict=True)}

    def _run(self, windows: NDArray[Any], where: tuple[Indexes, ...], assets: Indexes) -> list[NDArray[np.float32]]:
        outputs = [np.full(windows.shape[:-2] + shape, np.nan, np.float32) for shape in self._shapes]
        numbers = self._index.take(assets)
        if len(self._models) > 1:
            order = np.argsort(numbers, kind="stable")
            numbers = numbers.take(order)
            where = tuple(axis.take(order) for axis in where)
        for start in range(0, len(numbers), self._chunk):
            some = slice(start, start + self._chunk)
            chosen = tuple(axis[some] for axis in where)
            parts = self._run_chunk(np.ascontiguousarray(windows[chosen], np.float32), numbers[some])
            for output, *own in zip(outputs, *parts, strict=True):
                output[chosen] = np.concatenate(own)
        return outputs

    def _run_chunk(self, windows: NDArray[np.float32], numbers: Indexes) -> list[list[NDArray[Any]]]:
        """The outputs of each model in turn. `numbers: [n]` is each window's model, in rising order."""
        several = numbers.item(0) != numbers.item(-1)
        starts = (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist() if several else []
        parts = []
        for start, end in pairwise([0, *starts, len(numbers)]):
            number = numbers.item(start)
            bundle, outputs = self._models[number]
            began = monotonic()
            self._running = number, began
            parts.append(bundle.run_raw(windows[start:end], outputs))
            self._seconds[number] += monotonic() - began
        self._running = None
        return parts


class Predict(Stage):
    """Notes the models' outputs under the given names, for later stages."""

    name = "predict"

    def __init__(self, models: Models, notes: Sequence[str]) -> None:
        self._models, self._notes = models, notes

    def run(self, block: Block, state: State) -> Outcome:
        return Outcome(notes=dict(zip(self._notes, self._models.run_block(block), strict=True)))

    def seconds_by_model(self) -> Mapping[str, float]:
        return self._models.seconds_by_model()
