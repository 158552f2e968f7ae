"""A table's rows as the samples of tags."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.values.dates import NO_TIME, Ints
from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status
from plantwatch_export.history import names
from plantwatch_export.history.checks import check_repeated_header, check_rows, without_placeholders
from plantwatch_export.history.columns import (
    chosen,
    drop_unnamed,
    join_date_and_time,
    quality_columns,
    time_columns,
)
from plantwatch_export.history.long import Long, find_long
from plantwatch_export.history.quality import read_quality
from plantwatch_export.history.times import read_times, to_utc
from plantwatch_export.history.types import ReadOptions, Table, Tag
from plantwatch_export.history.values import Values, in_one_unit, read_names, read_values, sample
from plantwatch_export.terminal import counted

_KEPT = 1000  # cells of a column that has been read; later columns may ask how it writes numbers

Rows = slice | NDArray[np.intp]


@dataclass(frozen=True)
class Order:
    """Some rows of a table, sorted by run and then by time."""

    rows: Rows
    time: Ints  # [n] of those rows
    run: Ints  # [n] of those rows


def table_tags(table: Table, run_column: str | None, options: ReadOptions) -> Iterator[tuple[str, str, Tag]]:
    """Run, name and samples of each tag. The table is emptied on the way, to bound memory.

    A tag may come in several pieces, if the table's files overlap in time.
    """
    drop_unnamed(table)
    joined = join_date_and_time(table)
    one_series = run_column == "none"
    run_column = chosen(table, "run_column", run_column or None, [])
    for clock, headings in time_columns(table, joined, run_column, options).items():
        if not headings:
            raise UserError(f'has no column beside "{clock}"; separate columns by comma, semicolon, tab or |')
        count = len(table.columns[clock])
        run, runs = read_names(table.columns[run_column]) if run_column else (np.zeros(count, np.int64), [""])
        times = without_placeholders(read_times(table.columns[clock], table, options))
        long = find_long(table, headings, times.time, None if one_series else run + 1, run_column, options)
        headings = [heading for heading in headings if heading in table.columns]
        tag, tags = read_names(table.columns[long.tag]) if long else (np.zeros(count, np.int64), [""])
        series = run * (len(tags) + 1) + tag
        named = (run >= 0) & (tag >= 0)
        check_repeated_header(table, clock, headings, times.time, series)
        check_rows(table, clock, headings, times.time != NO_TIME, named)
        time = np.where(named, to_utc(times, series, table, options, clock), NO_TIME)

        files = _overlapping_files(table, time, series)
        if files is not None:
            run = run * len(table.parts) + files
        columns = (
            _long(table, long, tag, tags, time, run, options)
            if long
            else _wide(table, clock, headings, time, run, options)
        )
        time_of_cuts = None
        for name, samples, owner in columns:
            if files is None and len(runs) == 1:
                yield runs[0], name, samples
                continue
            if samples.time is not time_of_cuts:  # columns without empty cells share their times, and so the cuts
                time_of_cuts = samples.time
                cuts = _cuts(samples.time, owner, np.arange(len(runs)) if files is None else np.unique(owner))
            for piece, rows, own_time in cuts:
                own = Tag(own_time, samples.value[rows], samples.status[rows], samples.unit, samples.labels)
                yield runs[piece if files is None else piece // len(table.parts)], name, own


def _cuts(time: Ints, owner: Ints, pieces: Ints) -> list[tuple[int, slice, Ints]]:
    """Each piece, with the rows that it owns and their times."""
    starts = np.searchsorted(owner, pieces).tolist()
    ends = np.searchsorted(owner, pieces, "right").tolist()
    return [(piece, rows, time[rows]) for piece, rows in zip(pieces.tolist(), map(slice, starts, ends), strict=True)]


def _overlapping_files(table: Table, time: Ints, series: Ints) -> Ints | None:
    """Each row's file, unless each series goes on from one file to the next."""
    if len(table.parts) < 2 or (np.diff(time[time != NO_TIME]) > 0).all():
        return None
    files = table.part_of_rows(len(time))
    rows = pd.DataFrame({"series": series, "file": files, "time": time})[time != NO_TIME]
    spans = rows.groupby(["series", "file"])["time"].agg(["min", "max"]).reset_index().sort_values(["series", "min"])
    return files if (spans["min"] <= spans.groupby("series")["max"].shift(fill_value=NO_TIME)).any() else None


def _order(time: Ints, run: Ints, table: Table, options: ReadOptions) -> Order:
    rows: Rows = slice(None)
    steps, changes = np.diff(time), np.diff(run)
    if (time == NO_TIME).any() or (changes < 0).any() or ((steps < 0) & (changes == 0)).any():
        rows = np.flatnonzero(time != NO_TIME)
        if (steps < 0).sum() > (steps > 0).sum():
            rows = rows[::-1]  # newest first, so that of equal times the upper row is the later
        rows = rows[np.lexsort((time[rows], run[rows]))]
    time, run = time[rows], run[rows]
    starts = np.flatnonzero(np.diff(time, prepend=-1) | np.diff(run, prepend=-1))
    if len(starts) < len(time):
        sizes = np.diff(starts, append=len(time))
        if options.spread_repeats:
            time = _spread(time, starts, sizes)
        elif (usual := int(np.median(sizes))) > 1:
            table.notices.append(
                f"{usual} rows share each time; all are kept, but a tick sees only the last of them. If the times are "
                "rounded, export finer ones or set spread_repeats (--spread-repeats)"
            )
    return Order(rows, time, run)


def _spread(time: Ints, starts: NDArray[np.intp], sizes: NDArray[np.intp]) -> Ints:
    """Space rows of equal time evenly over the smallest step between times. The first group may begin part-way."""
    steps = np.diff(time[starts])
    if not (steps > 0).any():
        raise UserError("spread_repeats: all rows have one time, so there is no step to spread them over")
    slots = np.maximum(sizes, int(np.median(sizes)))
    place = np.arange(len(time)) - np.repeat(starts, sizes)
    place[: sizes[0]] += slots[0] - sizes[0]
    spread: Ints = time + place * steps[steps > 0].min() // np.repeat(slots, sizes)
    return spread


def _tag(order: Order, values: Values, quality: NDArray[np.uint8] | None, unit: str | None) -> tuple[Tag, Ints]:
    """A column's samples, and the run of each. An empty cell is no sample unless its quality says that it is bad."""
    value = values.value[order.rows]
    status = np.zeros(len(value), np.uint8) if quality is None else quality[order.rows].copy()
    present = None if values.present is None else values.present[order.rows] | (status != Status.GOOD)
    if (bad := ~np.isfinite(value) | (status == np.uint8(Status.BAD))).any():
        value = np.where(bad, np.nan, value)
        status[bad] = Status.BAD
    tag = Tag(order.time, value, status, values.unit or unit, values.labels)
    return (tag, order.run) if present is None else (tag[present], order.run[present])


def _timed(cells: pa.ChunkedArray, time: Ints) -> pa.ChunkedArray:
    """A column with the cells of footers and other rows without a time emptied."""
    if (time != NO_TIME).all():
        return cells
    return cells.take(pa.array(np.arange(len(time)), mask=time == NO_TIME))


def _wide(
    table: Table, clock: str, headings: list[str], time: Ints, run: Ints, options: ReadOptions
) -> Iterator[tuple[str, Tag, Ints]]:
    order = _order(time, run, table, options)
    owners = quality_columns(table, headings, options)
    qualities = {
        each: read_quality(_timed(table.columns[each], time), each, table, options) for each in set(owners.values())
    }
    headings = [heading for heading in headings if heading not in qualities]
    for heading in headings:
        name = heading
        if len(headings) == 1 and names.UNNAMED.fullmatch(heading):
            if not (names.TIME.fullmatch(clock) or names.UNNAMED.fullmatch(clock)):
                name = clock  # as PI DataLink writes it
            elif len(table.columns) == 2:
                name = table.name
        values = read_values(_timed(table.columns[heading], time), name, table, options)
        if len(time) > _KEPT * 10:
            table.columns[heading] = pa.chunked_array([sample(table.columns[heading], _KEPT)])  # frees the rest
        unit = table.units.get(heading) or names.split_unit(heading)[1]
        yield name, *_tag(order, values, qualities.get(owners.get(heading, "")), unit)


def _long(
    table: Table, long: Long, tag: Ints, tags: list[str], time: Ints, run: Ints, options: ReadOptions
) -> Iterator[tuple[str, Tag, Ints]]:
    if (markers := np.isin(tag, [index for index, name in enumerate(tags) if re.fullmatch(r"\$RT_\w+\$", name)])).any():
        table.notices.append(f"left out {counted(markers.sum(), 'row')} of WinCC's own ({tags[tag[markers][0]]})")
        time = np.where(markers, NO_TIME, time)
    cells = table.columns[long.value].combine_chunks()
    quality = None
    if long.quality is not None:
        quality = read_quality(_timed(table.columns[long.quality], time), long.quality, table, options)
    unit, units = read_names(table.columns[long.unit]) if long.unit else (np.full(len(tag), -1), [])
    timed = np.flatnonzero(time != NO_TIME)
    for index, places in pd.Series(timed).groupby(tag[timed]):
        rows = places.to_numpy()
        name = tags[int(str(index))]
        values = read_values(pa.chunked_array([cells.take(rows)]), name, table, options, rows)
        if units and not values.labels:
            values = in_one_unit(values, unit[rows], units, name, table, rows)
        order = _order(time[rows], run[rows], table, options)
        # Here a row is a sample, so one without a value is a bad one.
        yield name, *_tag(order, replace(values, present=None), None if quality is None else quality[rows], None)
