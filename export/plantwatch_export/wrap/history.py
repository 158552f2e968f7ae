"""The history that a wrapped model is tried on, aligned as the daemon would align it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plantwatch.engine.arrays import Floats, Indexes
from plantwatch.engine.fields import Input
from plantwatch.engine.log import pieces
from plantwatch.engine.settings import Signal
from plantwatch.monitors.bundle import Manifest
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch.values.times import format_duration
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.fitting.inputs import describe_inputs, why_unusable
from plantwatch_export.history import ReadOptions, Tag, read_runs
from plantwatch_export.history.profile import find_sentinels
from plantwatch_export.playing.aligned import ONLY_RUN, Feeds, align
from plantwatch_export.wrap.probes import Windows

MOST_VALUES = 10**8  # ticks x inputs
_SAMPLE_VALUES = 2**18  # in the real windows that join the probes


class Past:
    """Arrays `[ticks]` cover one run after another."""

    def __init__(self, files: Sequence[Path], run_column: str | None, options: ReadOptions, manifest: Manifest) -> None:
        runs = {name or ONLY_RUN: run for name, run in read_runs(files, run_column, options).items()}
        self._period, self._window = manifest.period, manifest.window
        self.names = tuple(each.name for each in manifest.inputs)
        ticks = sum((run.end - run.start) // manifest.period + 1 for run in runs.values())
        if ticks * len(self.names) > MOST_VALUES:
            span = f"{ticks:,} ticks of {format_duration(manifest.period)}"
            raise UserError(f"{span} are over the limit of {MOST_VALUES:,} values; give a shorter history")
        self.first = next(iter(runs.values()))
        signals = {}
        for each in manifest.inputs:
            # One -9999 would otherwise become the low end of the input's range.
            found = [run.tag(each.name).value for run in runs.values() if run.find(each.name)]
            sentinels = find_sentinels(np.concatenate(found)) if found else []
            signals[each.name] = Signal(unit=each.unit, sentinels=tuple(sentinels))
        feeds = Feeds(signals=signals)
        aligned = tuple(align(run, manifest.period, self.names, feeds, asset=name) for name, run in runs.items())
        self.notices = list(dict.fromkeys(self.first.notices + [text for each in aligned for text in each.notices]))
        self.data = Dataset(tuple(runs), tuple(runs.values()), aligned, feeds, self.names, {}, self.notices)
        self.usable = self.data.usable(manifest.window, self.names)
        if not self.usable.any():
            raise UserError(why_unusable(self.data, manifest.window, manifest.period))
        self._rows = self.data.rows(self.names)  # [ticks, inputs]

    def inputs(self) -> tuple[Input, ...]:
        """With their ranges and usual intervals."""
        return tuple(describe_inputs(self.data, self.names, self._rows, self.data.usable(1, self.names), self._period))

    def sample(self) -> Windows:
        """Usable windows from all over the history."""
        count = int(np.clip(_SAMPLE_VALUES // (self._window * len(self.names)), 3, 200))
        return np.concatenate(list(self.windows(thinned(np.flatnonzero(self.usable), count))))

    def windows(self, ticks: Indexes) -> Iterator[Windows]:
        """Those that end at these ticks, some at a time."""
        view = sliding_window_view(self._rows, self._window, axis=0).swapaxes(1, 2)
        for some in pieces(len(ticks), self._window * len(self.names)):
            yield view[ticks[some] - self._window + 1]

    def target(self, column: str) -> tuple[Floats, Tag]:
        """`[ticks]` of a column's good samples, each at the last tick before it as lab results are; NaN elsewhere."""
        values = np.full(len(self.data), np.nan)
        for run, span in zip(self.data.histories, self.data.spans, strict=True):
            tag = run.tag(column)
            tag = tag[(tag.status == Status.GOOD) & ~np.isin(tag.value, find_sentinels(tag.value))]
            if span.stop > span.start:
                ticks, first = np.unique((tag.time - self.data.time[span.start]) // self._period, return_index=True)
                inside = (ticks >= 0) & (ticks < span.stop - span.start)
                values[span][ticks[inside]] = tag.value[first[inside]]
        return values, self.first.tag(column)


def thinned(ticks: Indexes, most: int) -> Indexes:
    return ticks[:: -(-len(ticks) // most) or 1]
