"""Tables that are not samples, such as labelled intervals."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.values.dates import NO_TIME
from plantwatch.values.errors import UserError, at
from plantwatch_export.history.columns import drop_unnamed, holds_dates, join_date_and_time
from plantwatch_export.history.files import first_table, frame_table
from plantwatch_export.history.times import read_times, to_utc
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.history.values import read_values


def read_table(source: str | Path | pd.DataFrame, options: ReadOptions | None = None) -> pd.DataFrame:
    """A file's first table under its header, for labelled intervals and the like.

    Numbers are parsed, with NaN for anything else among them. Dates are left for `parse_times`. Empty rows are
    dropped. `attrs["notices"]` lists what had to be assumed.
    """
    options = options or ReadOptions()
    with at("DataFrame" if isinstance(source, pd.DataFrame) else source):
        table = first_table(source, options)
        drop_unnamed(table)
        join_date_and_time(table)
        frame = pd.DataFrame({heading: _series(heading, table, options) for heading in table.columns})
    frame = frame.dropna(how="all").reset_index(drop=True)
    frame.attrs["notices"] = table.notices
    return frame


def _series(heading: str, table: Table, options: ReadOptions) -> "pd.Series[float] | pd.Series[str]":
    cells = table.columns[heading]
    column: pd.Series[str] = cells.to_pandas()
    if not pa.types.is_string(cells.type) or holds_dates(cells):
        return column
    values = read_values(cells, heading, table, options)
    if values.labels:
        return pd.Series(values.value).map(dict(enumerate(values.labels)))
    whole = bool((np.abs(values.value) < 2**63).all() and (values.value % 1 == 0).all())
    return pd.Series(values.value.astype(np.int64) if whole else values.value)


def parse_times(
    column: "pd.Series[Any]", options: ReadOptions | None = None, notices: list[str] | None = None
) -> NDArray[np.int64]:
    """A column of times in any spelling as UTC nanoseconds [n]. A cell that is not a time is an error.

    What had to be assumed is added to `notices`.
    """
    options = options or ReadOptions()
    if column.empty:
        return np.zeros(0, np.int64)
    table = frame_table(pd.DataFrame({"time": column.array}), "time")
    with at(f'column "{column.name or "time"}"'):
        time = to_utc(read_times(table.columns["time"], table, options), None, table, options)
        if (unread := time == NO_TIME).any():
            row = int(unread.argmax())
            raise UserError(f'"{column.iloc[row]}" in row {row + 1} is not one definite time; write it in ISO 8601')
    if notices is not None:
        notices += table.notices
    return time
