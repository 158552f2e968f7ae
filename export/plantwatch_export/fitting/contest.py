"""The fitted candidates and the data that they are judged on: what a learner gets to judge."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import nn

from plantwatch.engine.pipeline import Pipeline
from plantwatch.engine.quality import reason_of
from plantwatch.engine.stage import Block
from plantwatch.engine.task import Batch, Task
from plantwatch.monitors.bundle import Bundle, Manifest
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.epoch import Epoch
from plantwatch_export.fitting.examples import Examples
from plantwatch_export.fitting.export import export
from plantwatch_export.fitting.model import Model

BLOCK_TICKS = 4096


@dataclass(frozen=True, eq=False)
class Entry:
    """One fitted candidate."""

    network: str
    window: int
    model: Model
    score: float  # `Learner.score` on validation data, or its mean over the folds
    seconds: float = 0.0  # of processor time, to fit
    searched: Mapping[str, Any] = field(default_factory=dict)  # its place in the grid
    curve: Sequence[Epoch] = ()
    folds: Sequence[Model] = ()  # fitted on `Contest.folds`
    held_out: Sequence[Examples] = ()  # what each of those was scored on
    # For an entry made of others: those, and the function that makes its model from theirs. A refit calls it again.
    made_of: Sequence["Entry"] = ()
    combine: Callable[[Sequence[Model]], Model] | None = None


@dataclass(frozen=True, eq=False)
class Contest:
    """The examples have the winner's window; `at_window` gives the same ticks for a rival."""

    data: Dataset
    part: NDArray[np.int8]  # [ticks] of Part
    train: Examples
    validation: Examples
    test: Examples  # the validation examples again, where the recipe keeps none for testing
    folds: Sequence[tuple[Examples, Examples]]  # (train, validation) of each fold of a cross-validation
    entries: Sequence[Entry]  # all, the best score first
    winner: Entry
    baseline: Entry  # the best of the baselines, which may be the winner
    manifest: Manifest  # all but the task's details and the scores
    tested: bool  # whether there is a test part

    @property
    def finalists(self) -> list[Entry]:
        """The best entry of each network, the best first."""
        return finalists(self.entries)

    def at_window(self, examples: Examples, entry: Entry) -> Examples:
        return replace(examples, window=entry.window)

    def bundle(self, graph: nn.Module, details: Mapping[str, Any]) -> Bundle:
        """A module such as `Learner.graph` gives, exported and checked, to make the daemon's task of."""
        manifest = msgspec.structs.replace(self.manifest, details=dict(details))
        return Bundle(export(graph, self.validation.thin(8).x()), manifest)

    def play(self, task: Task, examples: Examples) -> "Played":
        """What the daemon's task publishes at the examples' ticks, which must be in order.

        Each run starts from a fresh state, and the ticks between examples count as bad.
        """
        windows = sliding_window_view(examples.rows, examples.window, axis=0).transpose(0, 2, 1)
        values: list[dict[str, NDArray[Any]]] = []
        reasons = []
        pipelines = {}
        for ticks in np.split(examples.ticks, np.flatnonzero(np.diff(self.data.run[examples.ticks])) + 1):
            run = self.data.runs[self.data.run[ticks[0]]]
            pipeline = pipelines[run] = Batch.of(task, [run]).pipeline()
            for start in range(ticks[0], ticks[-1] + 1, BLOCK_TICKS):
                stop = min(start + BLOCK_TICKS, ticks[-1] + 1)
                usable = np.zeros(stop - start, bool)
                usable[ticks[slice(*np.searchsorted(ticks, [start, stop]))] - start] = True
                view = windows[start - examples.window + 1 : stop - examples.window + 1, None]
                findings = pipeline.play(Block(self.data.time[start:stop], view, usable[:, None]))
                values.append({name: each[usable, 0] for name, each in findings.values.items()})
                reasons.append(reason_of(findings.objections[usable, 0]))
        joined = {name: np.concatenate([each[name] for each in values]) for name in values[0]}
        return Played(joined, np.concatenate(reasons), pipelines)


class Played(NamedTuple):
    values: dict[str, NDArray[Any]]  # by field, `[examples, ...]`
    reasons: NDArray[Any]  # [examples], the stages' objections
    pipelines: dict[str, Pipeline]  # by run, with their state at its end


def finalists(entries: Sequence[Entry]) -> list[Entry]:
    """The first entry of each network."""
    first: dict[str, Entry] = {}
    for entry in entries:
        first.setdefault(entry.network, entry)
    return list(first.values())
