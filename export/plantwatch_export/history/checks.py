"""Rows that must not be read as they stand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.values.dates import NO_TIME, Ints
from plantwatch.values.errors import UserError
from plantwatch.values.text import fold
from plantwatch.values.times import DAY
from plantwatch_export.history.times import Times
from plantwatch_export.history.types import Table
from plantwatch_export.history.values import read_names
from plantwatch_export.terminal import counted, listed

MOST_NAMED = 30  # lines in a notice


def are_few(count: int, total: int) -> bool:
    """Whether so many of a table's rows may be left out: 5% of them, or three unless those are a quarter."""
    return count <= 0.05 * total or (count <= 3 and count * 4 < total)


def without_placeholders(times: Times) -> Times:
    """Among real dates, 1970-01-01 or earlier is what a system writes when it has no time."""
    zero = times.time < DAY
    if zero.any() and (times.time > 7000 * DAY).sum() > (zero & (times.time != NO_TIME)).sum():
        return replace(times, time=np.where(zero, NO_TIME, times.time))
    return times


def check_repeated_header(table: Table, clock: str, headings: list[str], time: Ints, series: Ints) -> None:
    """Exports pasted one below another are one table only if they have the same columns and go on in time."""
    repeats = None
    for row in np.flatnonzero(time == NO_TIME)[:1000].tolist():
        cells = (fold(str(table.columns[each][row].as_py() or "")) for each in (clock, *headings))
        if next(cells) == fold(clock):
            same = all(cell in fold(each) for cell, each in zip(cells, headings, strict=True))
            if repeats is None:
                repeats = pd.DataFrame({"series": series, "time": time})[time != NO_TIME].duplicated().mean()
            if not same or repeats > 0.3:
                raise UserError(f"another table begins on {table.place(row)}; save each as a file of its own")


def check_rows(
    table: Table, clock: str, headings: list[str], timed: NDArray[np.bool_], named: NDArray[np.bool_]
) -> None:
    """Say which rows are left out, and refuse a file that would lose many."""
    if (nameless := timed & ~named).any():
        table.notices.append(
            f"left out {counted(nameless.sum(), 'row')} naming no tag or run (first: {table.line(nameless)})"
        )
    if timed.all():
        return
    lost = np.zeros(len(timed), bool)
    for heading in (clock, *headings):
        lost[~timed] |= read_names(table.columns[heading].filter(pa.array(~timed)))[0] >= 0
    if lost.any() or not timed.any():
        cell = str(table.columns[clock][int(lost.argmax())].as_py() or "")[:60]
        problem = f'{counted(lost.sum(), "row")} without a time in "{clock}" (first: "{cell}" on {table.line(lost)})'
        if not timed.any() or lost.sum() > max(20, 0.05 * timed.sum()):
            remedy = "correct them, or set time_column (--time-column) or time_format (--time-format)"
            raise UserError(f"has {problem}, which is over 5%; {remedy}")
        others = [table.place(row) for row in np.flatnonzero(lost)[1 : MOST_NAMED + 1].tolist()]
        table.notices.append(f"left out {problem}" + (f"; also {listed(others, MOST_NAMED)}" if others else ""))
