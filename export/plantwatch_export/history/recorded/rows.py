"""A recording's aligned rows, signal by signal."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Times
from plantwatch.engine.quality import FIRST_BAD, Reason
from plantwatch.state.rows.files import Column
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER
from plantwatch.values.units import conversion
from plantwatch_export.history.recorded.contents import Key, RowFile
from plantwatch_export.history.recorded.pieces import Piece, Spans, make_tag, nothing, union

JUST_AFTER = 1_000  # nanoseconds


class Series(NamedTuple):
    """One column of some rows."""

    period: int
    column: Column
    times: Times  # [rows]; rising, once `merged`
    values: NDArray[np.floating]
    reasons: NDArray[np.uint8]


class Layout:
    """The files that share a header, and which of their columns are wanted."""

    def __init__(self, files: list[RowFile], keys: Collection[Key]) -> None:
        self.files = files
        self.period = files[0].header.period
        columns = enumerate(files[0].header.columns())
        self.wanted = {place: (asset, each) for place, (asset, each) in columns if (asset, each.signal) in keys}

    def read(self, since: int, before: int) -> Iterator[tuple[Key, Series]]:
        places = np.array(list(self.wanted), np.intp)
        parts = []
        for file in self.files:
            if file.extent[0] < before and file.extent[1] >= since:
                records = file.records()
                records = records[(records["time"] >= since) & (records["time"] < before)]
                parts.append((records["time"].copy(), records["values"][:, places].T, records["reasons"][:, places].T))
        if not parts:
            return
        times, values, reasons = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        for row, (asset, column) in enumerate(self.wanted.values()):
            if len(times):
                yield (asset, column.signal), Series(self.period, column, times, values[row], reasons[row])


def layouts(files: Iterable[RowFile], keys: Collection[Key]) -> list[Layout]:
    alike = defaultdict(list)
    for file in files:
        alike[id(file.header)].append(file)
    return [layout for each in alike.values() if (layout := Layout(each, keys)).wanted]


def merged(found: list[Series], unit: str | None) -> list[Series]:
    """One series for each period and aggregate, the finest first."""
    alike = defaultdict(list)
    for each in found:
        if (factors := conversion(each.column.unit, unit)) != (1, 0):
            each = each._replace(values=each.values.astype(float) * factors[0] + factors[1])
        alike[each.period, each.column.mean].append(each)
    return [_once_a_tick(alike[key]) for key in sorted(alike)]


def _once_a_tick(parts: list[Series]) -> Series:
    """A tick has several rows where monitors share a signal, or history repaired it. The last best one counts."""
    if len(parts) == 1 and (np.diff(parts[0].times) > 0).all():
        return parts[0]
    times, values, reasons = (np.concatenate(each) for each in zip(*(part[2:] for part in parts), strict=True))
    rank = np.where(reasons == Reason.NOT_APPLICABLE, FIRST_BAD - 1, reasons.astype(int))  # it still has its value
    rank[reasons == Reason.STUCK] = -1  # only one monitor may have been able to tell that
    order = np.lexsort([-np.arange(len(times)), rank, times])
    order = order[np.diff(times[order], prepend=-NEVER) > 0]
    return parts[0]._replace(times=times[order], values=values[order], reasons=reasons[order])


def as_piece(series: Series, unit: str | None, with_stops: bool) -> Piece:
    reasons = series.reasons
    status = np.zeros(len(reasons), np.uint8)
    if reasons.any():
        usual = reasons * (reasons != Reason.NOT_APPLICABLE)
        status = (usual > 0).astype(np.uint8) + (usual >= FIRST_BAD)
        status[_unfit(series, with_stops)] = Status.BAD
    return Piece(make_tag(_sample_times(series), series.values, status, unit), spans_of(series))


def spans_of(series: Series) -> Spans:
    times = _sample_times(series)
    if (times[1:] < times[:-1]).any():
        times = np.sort(times)
    breaks = np.flatnonzero(np.diff(times) > series.period)
    return np.column_stack([times[np.append(0, breaks + 1)], times[np.append(breaks, -1)] + series.period])


def _sample_times(series: Series) -> Times:
    """A mean is of the period before its tick, and a sample holds for the time after its own."""
    return series.times - series.period + JUST_AFTER if series.column.mean else series.times


def veto(series: Series, with_stops: bool, heard: Spans) -> Piece | None:
    """When samples that look good are not. Only rows can tell, so this reaches to the good row on each side."""
    unfit = np.flatnonzero(_unfit(series, with_stops))
    if not len(unfit):
        return None
    following = np.append(series.times[1:], NEVER)
    spans = np.column_stack([series.times[unfit] - series.period + 1, following[unfit]]).clip(heard.min(), heard.max())
    spans = spans[spans[:, 0] < spans[:, 1]]
    return nothing(union(spans)) if len(spans) else None


def _unfit(series: Series, with_stops: bool) -> NDArray[np.bool_]:
    """Rows that are stuck, or of a stopped machine. A model would learn from them, were they only uncertain."""
    unfit: NDArray[np.bool_] = series.reasons == Reason.STUCK
    if unfit.any():  # it was stuck since it last moved, long before the daemon could tell
        usable = np.flatnonzero(series.reasons < FIRST_BAD)
        spell = np.cumsum(np.diff(series.values[usable], prepend=np.nan) != 0)
        unfit[usable] = np.isin(spell, spell[unfit[usable]])
    return unfit if with_stops else unfit | (series.reasons == Reason.NOT_APPLICABLE)
