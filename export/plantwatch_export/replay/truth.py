"""What really happened, from the file of `replay --truth`: a list of events, or columns of labels and numbers."""

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from msgspec.structs import replace

from plantwatch.engine.arrays import Indexes, Times
from plantwatch.engine.fields import Field
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.text import tidy
from plantwatch_export.history import History, ReadOptions, Tag, read_runs, read_table
from plantwatch_export.playing.intervals import STARTS, cell_text, find_column, read_spans
from plantwatch_export.playing.playback import Playback, asset_name
from plantwatch_export.playing.player import find_tag, in_own_unit, measured
from plantwatch_export.terminal import counted, note

NO_EVENT = "no event"  # the true label outside the events
EVENT = "event"  # and that of one without a label


class TrueLabels(NamedTuple):
    names: list[str]
    codes: Indexes  # [ticks], into `names`; -1 where the truth is not known


class Truth(Protocol):
    def labels(self, asset: str, output: str, times: Times) -> TrueLabels | None:
        """At each of some ticks, or None if the file does not say."""

    def numbers(self, asset: str, output: Field) -> Tag | None:
        """The true values of an output, in its unit."""

    def finish(self) -> None:
        """Note what in the file could not be used."""


def read_truth(source: str | Path | pd.DataFrame, playback: Playback, run_column: str | None) -> Truth:
    """It is read with the history's time zone and way of writing dates and numbers."""
    given = playback.options
    options = ReadOptions(timezone=given.timezone, day_first=given.day_first, decimal=given.decimal)
    table = read_table(source, options)
    runs = find_column(table, run_column, "asset", "run")
    if find_column(table, *STARTS) is not None:
        with at("truth" if isinstance(source, pd.DataFrame) else source):
            return _Events(table, runs, options, playback)
    if (times := find_column(table, "sample_time", "sample time", given.time_column)) is not None:
        own_format = given.time_format if times.name == given.time_column else None
        options = replace(options, time_column=str(times.name), time_format=own_format)
    return TrueColumns(read_runs(source, None if runs is None else str(runs.name), options), playback)


def _assets(playback: Playback) -> set[str]:
    return {asset for batch in playback.batches for asset in batch.assets}


def _check_runs(runs: set[str], playback: Playback) -> None:
    assets = _assets(playback)
    if strangers := sorted(runs - assets):
        if not runs & assets:
            raise UserError(f'the truth is of "{strangers[0]}", which is not played; {suggest(strangers[0], assets)}')
        note(playback.notices, f'the truth of {counted(len(strangers), "run")}, such as "{strangers[0]}", is not used')


class _Events:
    """Rows of start and end. An event without an asset is of every asset. Where two overlap, the later one holds."""

    def __init__(self, table: pd.DataFrame, runs: "pd.Series[str] | None", options: ReadOptions, playback: Playback):
        self._table, self._notices = table, playback.notices
        self._starts, self._ends = read_spans(table, options, playback.notices)
        cells = [None] * len(table) if runs is None else runs
        self._assets = np.array(["" if pd.isna(each) else asset_name(cell_text(each)) for each in cells], str)
        named = set(self._assets.tolist()) - {""}
        if len(named) == len(_assets(playback)) == 1:  # a bare model's asset has no name of its own
            self._assets[:] = ""
        else:
            _check_runs(named, playback)
        self._used = np.zeros(len(table), bool)

    def labels(self, asset: str, output: str, times: Times) -> TrueLabels:
        column = find_column(self._table, output, "label", "event")
        names = {NO_EVENT: 0}
        codes = np.zeros(len(times), np.intp)
        own = np.flatnonzero((self._assets == asset) | (self._assets == ""))
        for row in own[self._starts[own].argsort(kind="stable")].tolist():
            cell = None if column is None else column.iloc[row]
            name = EVENT if pd.isna(cell) else tidy(cell_text(cell))
            first, last = times.searchsorted([self._starts[row], self._ends[row]])
            codes[first:last] = names.setdefault(name, len(names))
            self._used[row] |= last > first
        return TrueLabels(list(names), codes)

    def numbers(self, asset: str, output: Field) -> None:
        return None

    def finish(self) -> None:
        if unused := int((~self._used).sum()):
            events = counted(unused, "event")
            note(self._notices, f"no tick was played during {events} of the truth; check the times and their zone")


class TrueColumns:
    """Read as history is. A label holds until the column's next sample."""

    def __init__(self, runs: dict[str, History], playback: Playback) -> None:
        self._runs = {asset_name(run): history for run, history in runs.items()}
        self._playback = playback
        self._alone = len(_assets(playback)) == 1
        if self._alone and len(runs) == 1:
            self._runs = {"": next(iter(runs.values()))}
        _check_runs(set(self._runs) - {""}, playback)

    def labels(self, asset: str, output: str, times: Times) -> TrueLabels | None:
        if (history := self._history(asset)) is None:
            return None
        tag = history.find(f"{asset}.{output}") or history.find(output)
        if tag is None and output == "label":
            tag = history.find("anomaly") or history.find("event")
        if tag is None:
            return None
        values, which = np.unique(tag.value, return_inverse=True)  # NaN comes last
        known = values[np.isfinite(values)].tolist()
        names = [tidy(tag.labels[int(each)] if tag.labels else cell_text(each)) for each in known]
        held = np.append(-1, np.where(which < len(known), which, -1))
        return TrueLabels(names, held[tag.time.searchsorted(times, "right")])

    def numbers(self, asset: str, output: Field) -> Tag | None:
        if (history := self._history(asset)) is None:
            return None
        alone = self._alone or asset in self._runs
        declared = self._playback.signal(asset, output.name)
        for signal in declared, Signal():
            try:
                tag = find_tag(history, asset, output.name, signal, alone)
            except UserError:
                continue
            if signal is declared:
                tag = measured(tag, replace(signal, unit=None, source=None))
            stated = tag if tag.unit else Tag(tag.time, tag.value, tag.status, signal.unit)
            tag = in_own_unit(stated, output.name, Signal(unit=output.unit), self._playback.notices)
            return tag[np.isfinite(tag.value)]
        return None

    def finish(self) -> None:
        pass

    def _history(self, asset: str) -> History | None:
        return self._runs.get(asset) or self._runs.get("")
