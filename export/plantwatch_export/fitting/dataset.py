"""The history as the engine aligns it: the ticks of all runs, end to end."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from plantwatch.engine.fields import Input
from plantwatch.engine.quality import BAD, Reason, Verdicts, blame_of, reason_of, verdict
from plantwatch.engine.settings import Signal
from plantwatch_export.history import History
from plantwatch_export.playing.aligned import Aligned, Feeds


class Part(IntEnum):
    NONE = 0  # left out
    TRAIN = 1
    VALIDATION = 2
    TEST = 3


@dataclass(frozen=True, eq=False)
class Dataset:
    """An array `[ticks]` covers the first run's ticks, then the second's, and so on; `spans` parts them."""

    runs: tuple[str, ...]  # a history without runs is one run
    histories: tuple[History, ...]  # of each run as read, for columns that are not signals: labels, lab values
    aligned: tuple[Aligned, ...]
    feeds: Feeds
    inputs: tuple[str, ...]  # before feature selection
    frames: Mapping[str, pd.DataFrame]  # given to the Python API in place of the files of these recipe keys
    notices: list[str]  # for the terminal and the report; a learner may add to them
    withheld: NDArray[np.bool_] | None = None  # [ticks] that are not to be learnt, beside `leave_out`
    _usable: dict[tuple[object, ...], NDArray[np.bool_]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def spans(self) -> list[slice]:
        """Each run's ticks."""
        edges = np.cumsum([0, *(len(each.times) for each in self.aligned)]).tolist()
        return [slice(*edges[run : run + 2]) for run in range(len(self.runs))]

    @cached_property
    def time(self) -> NDArray[np.int64]:
        """`[ticks]`, UTC nanoseconds, one period apart within a run."""
        return np.concatenate([each.times for each in self.aligned])

    @cached_property
    def run(self) -> NDArray[np.int32]:
        """`[ticks]`, an index into `runs`."""
        return np.repeat(np.arange(len(self.runs), dtype=np.int32), [len(each.times) for each in self.aligned])

    def described(self, signals: Sequence[str]) -> list[Input]:
        """The unit and aggregate of each, and its usual interval: the median over the runs."""
        found = []
        for column in map(self._column, signals):
            intervals = [interval for each in self.aligned if (interval := each.inputs[column].interval)]
            interval = statistics.median_high(intervals) if intervals else None
            slowest = max(each.inputs[column].slow_interval or 0 for each in self.aligned) or None
            found.append(
                msgspec.structs.replace(self.aligned[0].inputs[column], interval=interval, slow_interval=slowest)
            )
        return found

    def column(self, signal: str) -> NDArray[np.float64]:
        """`[ticks]` of an input or extra signal; NaN where it is bad or `run_when` is false."""
        at = self._column(signal)
        runs = [(each.values[:, at], np.maximum(each.verdicts[:, at], each.gate)) for each in self.aligned]
        return np.concatenate([np.where(verdicts < BAD, values, np.nan) for values, verdicts in runs])

    def rows(self, signals: Sequence[str]) -> NDArray[np.float32]:
        """`[ticks, signals]` as a model sees them, with short gaps held. Only usable windows are free of NaN."""
        inputs = self.described(signals)
        return np.concatenate([each.judge(1, inputs)[0] for each in self.aligned])

    def usable(self, window: int, signals: Sequence[str]) -> NDArray[np.bool_]:
        """`[ticks]`: whether the window that ends there would not be bad live."""
        if (key := (window, *signals)) not in self._usable:
            self._usable[key] = self._verdicts(window, self.described(signals)) < BAD
        return self._usable[key].copy()

    def qualities(self, window: int, inputs: Sequence[Input]) -> Counter[tuple[Reason, str | None]]:
        """How many ticks would have each reason and culprit live."""
        verdicts, counts = np.unique(self._verdicts(window, inputs), return_counts=True)
        names = self.aligned[0].signal_names
        found = zip(reason_of(verdicts), blame_of(verdicts), counts, strict=True)
        return Counter({(Reason(reason), names[blame]): int(count) for reason, blame, count in found})

    def unit(self, signal: str) -> str | None:
        """Of a signal or a column: the recipe's, else the file's or the calculator's."""
        if signal in self._names:
            return self.aligned[0].inputs[self._column(signal)].unit
        declared = self.feeds.signals.get(signal, Signal())
        tag = self.histories[0].find(declared.column or signal)
        return declared.unit or (tag.unit if tag else None)

    @cached_property
    def _names(self) -> list[str]:
        return [each.name for each in self.aligned[0].inputs]

    def _column(self, signal: str) -> int:
        return self._names.index(signal)

    def _verdicts(self, window: int, inputs: Sequence[Input]) -> Verdicts:
        """`[ticks]`, blaming by the first run's names; runs from different files may have different columns."""
        number = {name: at for at, name in enumerate(self.aligned[0].signal_names)}
        runs = []
        for each in self.aligned:
            _, verdicts = each.judge(window, inputs)
            blame = np.array([number.get(name, 0) for name in each.signal_names])
            runs.append(verdict(reason_of(verdicts), blame[blame_of(verdicts)]))
        return np.concatenate(runs)
