"""A table of intervals, such as a list of events: start, end, and perhaps a run and labels."""

from typing import Any

import pandas as pd

from plantwatch.engine.arrays import Times
from plantwatch.values.errors import UserError
from plantwatch.values.times import format_time
from plantwatch_export.history import ReadOptions, parse_times
from plantwatch_export.history.names import match_name

STARTS = "start", "from", "start_time", "start time"
ENDS = "end", "until", "to", "end_time", "end time"


def find_column(table: pd.DataFrame, *names: str | None) -> "pd.Series[Any] | None":
    """The first of these that the table has."""
    headings = (match_name(name, table.columns) for name in names if name)
    return next((table[heading] for heading in headings if heading), None)


def read_spans(table: pd.DataFrame, options: ReadOptions, notices: list[str]) -> tuple[Times, Times]:
    """Each row's start and end. A tick at the start is inside, and one at the end is not."""
    columns = []
    for names in STARTS, ENDS:
        if (column := find_column(table, *names)) is None:
            raise UserError(f'has no column "{names[0]}"; each interval needs a start and an end')
        columns.append(column)
    # Read together, so that whichever of them shows the order of day and month settles it for both.
    starts, ends = parse_times(pd.concat(columns, ignore_index=True), options, notices).reshape(2, -1)
    if (backwards := ends <= starts).any():
        raise UserError(f"the interval from {format_time(int(starts[backwards][0]))} does not end after it starts")
    return starts, ends


def cell_text(cell: Any) -> str:
    """A label or a run's name, which may have been read as a number."""
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)
