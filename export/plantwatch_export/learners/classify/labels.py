"""The true label of every tick, from a column of the history or from a file of intervals."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from plantwatch.engine.settings import Signal, for_asset
from plantwatch.monitors.stages.label.head import UNKNOWN
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.text import fold, tidy
from plantwatch.values.times import format_time
from plantwatch_export.fitting.dataset import Dataset
from plantwatch_export.history import read_table
from plantwatch_export.playing.intervals import cell_text, find_column, read_spans
from plantwatch_export.recipes.recipe import Recipe

MOST_LABELS = 100


class Labelling:
    """`codes: [ticks]` index `names`; -1 is no label. Spellings that differ only in case or spacing are one label."""

    def __init__(self, ticks: int) -> None:
        self.codes = np.full(ticks, -1)
        self.names: list[str] = []

    def code(self, cell: Any) -> int:
        name = "" if pd.isna(cell) else tidy(cell_text(cell))
        if fold(name) in ("", UNKNOWN):
            return -1
        known = [fold(each) for each in self.names]
        if fold(name) in known:
            return known.index(fold(name))
        if len(known) == MOST_LABELS:
            raise UserError(f'has more than the limit of {MOST_LABELS} labels; to estimate a number, use "soft_sensor"')
        self.names.append(name)
        return len(known)


def from_column(recipe: Recipe, data: Dataset, target: str) -> Labelling:
    """Each label holds until the column's next sample."""
    found = Labelling(len(data))
    for run, history, span in zip(data.runs, data.histories, data.spans, strict=True):
        with at("target"):
            tag = history.tag(for_asset(recipe.signals.get(target, Signal()).column or target, run))
        values, which = np.unique(tag.value, return_inverse=True)
        with at(f'target "{target}"'):
            codes = [found.code(tag.labels[int(each)] if tag.labels and each >= 0 else each) for each in values]
        held = np.append(-1, np.array(codes, int)[which])  # no label before the first sample
        found.codes[span] = held[np.searchsorted(tag.time, data.time[span], "right")]
    return found


def from_intervals(
    recipe: Recipe, data: Dataset, target: str, source: Path | pd.DataFrame, otherwise: str | None
) -> Labelling:
    """Rows of start, end and label; a tick at the start is inside and one at the end is not."""
    table = read_table(source, recipe)
    found = Labelling(len(data))
    covered = np.zeros(len(data), bool)
    data.notices.extend(table.attrs["notices"])

    with at("labels" if isinstance(source, pd.DataFrame) else source):
        starts, ends = read_spans(table, recipe, data.notices)
        if (cells := find_column(table, target)) is None:
            raise UserError(f'has no column "{target}"; it needs start, end and {target}')
        runs = find_column(table, recipe.run_column or "run")
        rows = zip(starts.tolist(), ends.tolist(), cells, [None] * len(table) if runs is None else runs, strict=True)
        for start, end, cell, run in rows:
            ticks = _ticks(data, run, start, end)
            code = found.code(cell)
            if (covered[ticks] & (found.codes[ticks] != code)).any():
                raise UserError(f"the interval from {format_time(start)} overlaps one with another label")
            if not len(ticks):
                data.notices.append(f"the labelled interval from {format_time(start)} holds no tick of the history")
            found.codes[ticks], covered[ticks] = code, True
    found.codes[~covered] = found.code(otherwise)
    return found


def _ticks(data: Dataset, run: Any, start: int, end: int) -> NDArray[np.intp]:
    """Between two times, in one run or, if the cell `run` is empty, in all."""
    if not pd.isna(run) and cell_text(run) not in data.runs:
        raise UserError(f'there is no run "{cell_text(run)}"; {suggest(cell_text(run), data.runs)}')
    spans = data.spans if pd.isna(run) else [data.spans[data.runs.index(cell_text(run))]]
    return np.concatenate([each.start + np.arange(*data.time[each].searchsorted([start, end])) for each in spans])
