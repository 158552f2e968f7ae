"""A column of times as UTC nanoseconds: numbers, zones and daylight saving."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.connectors.lab.file import TAKEN_AS_UTC
from plantwatch.values.dates import NO_TIME, Ints, read_dates
from plantwatch.values.epochs import EPOCHS, EXCEL_1970, time_format_of
from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, HOUR
from plantwatch.values.zones import named_zone, zone_in_text, zone_offset
from plantwatch_export.history.dates import ArrowColumn
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.history.values import read_values
from plantwatch_export.terminal import counted

_SET_ZONE = "set timezone (--timezone America/Chicago)"
_MIXED_ZONES = (
    "some files give their times a zone and others do not; state the zone of those as timezone (--timezone), "
    'such as "Europe/Berlin" or "UTC"'
)


@dataclass(frozen=True)
class Times:
    """A column of times, of which some or all may still lack their zone."""

    time: Ints  # [n] nanoseconds, NO_TIME where the cell is not a time
    local: NDArray[np.bool_] | bool  # which are wall-clock times


def read_times(cells: pa.ChunkedArray, table: Table, options: ReadOptions) -> Times:
    """Parse a column of timestamps, text or numbers."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        zone = getattr(cells.type, "tz", None)
        try:
            return Times(_nanoseconds(cells, zone), zone is None)
        except pa.ArrowInvalid:
            raise UserError("has times outside the years 1678 to 2261; remove those rows") from None
    if options.time_format and options.time_format not in (*EPOCHS, "excel"):
        return _by_format(cells, options.time_format)
    if pa.types.is_string(cells.type):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):  # ISO 8601 throughout; a few cells first, since failing is slow
                _nanoseconds(cells[:50], zone)
                return Times(_nanoseconds(cells, zone), zone is None)
        dates = read_dates(ArrowColumn(cells, table), options.day_first)
        if (dates.wall != NO_TIME).any():
            # Stray letters after a few times are damage, and no zone.
            rare = np.bincount(dates.zone, minlength=len(dates.zones)) <= 0.03 * len(cells)
            stray = rare & np.array([bool(name) and zone_offset(name) is None for name in dates.zones])
            stray &= not any(dates.zones[each] for each in np.flatnonzero(~rare))
            offsets = [None if odd else _offset(name, options) for name, odd in zip(dates.zones, stray, strict=True)]
            shift = np.array([offset or 0 for offset in offsets])[dates.zone]
            local = np.array([offset is None for offset in offsets])[dates.zone]
            return Times(np.where((dates.wall == NO_TIME) | stray[dates.zone], NO_TIME, dates.wall - shift), local)
    return _from_numbers(cells, table, options)


def _nanoseconds(cells: pa.ChunkedArray, zone: str | None) -> Ints:
    times: Ints = cells.cast(pa.timestamp("ns", zone)).cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    return times


def _by_format(cells: pa.ChunkedArray, spelling: str) -> Times:
    zoned = "%z" in spelling or "%Z" in spelling
    try:
        text = cells.cast(pa.string()).to_pandas().str.strip()
        times = pd.DatetimeIndex(pd.to_datetime(text, format=spelling, errors="coerce", utc=True)).as_unit("ns")
    except (ValueError, re.error) as error:
        raise UserError(f'time_format: "{spelling}" cannot be used ({error})') from None
    return Times(times.tz_localize(None).to_numpy().view(np.int64), not zoned)


def _offset(name: str, options: ReadOptions) -> int | None:
    """Nanoseconds east of UTC for the zone written after a time; None if the timezone option is to say."""
    offset = zone_offset(name)
    if offset is None and name and options.timezone is None:
        raise UserError(f'the time zone "{name}" has no single meaning; {_SET_ZONE}')
    return offset


def _from_numbers(cells: pa.ChunkedArray, table: Table, options: ReadOptions) -> Times:
    column = read_values(cells, "time", Table(table.name, {}), options)
    numbers = column.value
    known = np.isfinite(column.value)
    if column.labels or not known.any():
        return Times(np.full(len(cells), NO_TIME), False)
    typical = float(np.median(numbers[known]))
    unit = options.time_format
    if unit is None:
        unit = time_format_of(typical)
        if unit == "excel" and time_format_of(numbers[known].min()) != unit:  # a count that began at zero
            unit = None
        if unit is None:
            raise UserError(
                f"the times are plain numbers such as {typical:g}, not dates; name another time_column "
                "(--time-column), or for a count of seconds set time_format (--time-format s)"
            )
        if "%" in unit:
            return _by_format(cells, unit)
        if unit == "excel":
            table.notices.append("times are read as a spreadsheet's day numbers; if not, set time_format")
    size = DAY if unit == "excel" else EPOCHS[unit]
    numbers = numbers - EXCEL_1970 if unit == "excel" else numbers
    known &= np.abs(numbers) < 9e18 / size
    numbers = np.where(known, numbers, 0)
    whole = np.floor(numbers).astype(np.int64)
    grain = {"excel": 10**6, "s": 10**3, "ms": 10**3}.get(unit, 1)  # what a float64 can still tell apart
    time = whole * size + np.round((numbers - whole) * size / grain).astype(np.int64) * grain
    if unit == "ns":
        with suppress(pa.ArrowInvalid):  # more digits than a float64 keeps
            time = cells.cast(pa.int64()).fill_null(0).to_numpy()
    return Times(np.where(known, time, NO_TIME), unit == "excel")


def to_utc(times: Times, series: Ints | None, table: Table, options: ReadOptions, heading: str = "") -> Ints:
    """Give wall-clock times their zone. `series` [n] tells apart the tags or runs whose rows are interleaved."""
    given = None if options.timezone is None else named_zone(options.timezone)
    local = times.local & (times.time != NO_TIME)
    if not local.any():
        return times.time
    if (zone := _zone(given, heading, table)) is None:
        zoned = ~local & (times.time != NO_TIME)
        if zoned.any() and np.setdiff1d(*(table.part_of_rows(len(local))[rows] for rows in (zoned, local))).size:
            raise UserError(_MIXED_ZONES)
        table.notices.append(TAKEN_AS_UTC)
        return times.time
    wall = pd.DatetimeIndex(np.where(local, times.time, NO_TIME).view("datetime64[ns]"))

    def localize(summer: bool) -> Ints:
        zoned = wall.tz_localize(zone, ambiguous=np.full(len(wall), summer), nonexistent="NaT")
        return zoned.tz_convert(None).to_numpy().view(np.int64)

    one, other = localize(True), localize(False)
    early, late = np.minimum(one, other), np.maximum(one, other)
    if (missing := local & (early == NO_TIME)).any():
        found = np.unique(times.time[missing])
        problem = f"{wall[int(missing.argmax())]} on {table.line(missing)} does not exist in {zone}"
        if (np.diff(found) < HOUR).any():
            raise UserError(f"{problem}; if the clock kept no daylight saving, set timezone to its offset, as +01:00")
        table.notices.append(
            f"{problem} and is left out; if the clock kept no daylight saving, set timezone to its offset"
        )
    if (repeated := early != late).any():
        _settle_repeated_hour(times.time, early, late, np.zeros(len(wall), np.int64) if series is None else series)
        if (unsettled := repeated & (early == NO_TIME)).any():
            table.notices.append(
                f"left out {counted(unsettled.sum(), 'row')} (first: {table.line(unsettled)}) in the hour that {zone} "
                "repeats, since the order of the rows does not say which pass is meant"
            )
    return np.where(local, early, times.time)


def _zone(given: tzinfo | None, heading: str, table: Table) -> tzinfo | None:
    """The zone of the wall clock: as the option gives it, or the heading of the times, or the lines above that."""
    if re.search(r"(?i)(utc|gmt)[)\]]?$", heading):
        return UTC
    in_heading = re.search(r"(?:UTC|GMT) ?[-+][\d:]+|(?<=[(\[])[A-Z][a-z]+/[A-Z][\w/]+(?=[)\]])", heading)
    stated = zone_in_text(in_heading[0]) if in_heading else None
    if stated is None and table.zone:
        stated = zone_in_text(table.zone)
        if stated is None and given is None:
            raise UserError(f'states the time zone "{table.zone}", which has no single meaning; {_SET_ZONE}')
    if stated is not None and given is None:
        table.notices.append(f"times are read in {stated}, as the file states")
    elif stated is not None and str(stated) != str(given):
        table.notices.append(f"times are read in {given}, as timezone says, though the file states {stated}")
    return given or stated


def _settle_repeated_hour(wall: Ints, early: Ints, late: Ints, series: Ints) -> None:
    """Set `early` to `late` in each series' rows after the clock's one step back; to NO_TIME if there is none."""
    rows = np.flatnonzero(early != late)
    steps = np.diff(wall[wall != NO_TIME])
    if (steps < 0).sum() > (steps > 0).sum():
        rows = rows[::-1]  # newest first
    for _, group in pd.Series(rows).groupby([series[rows], wall[rows] // DAY]):
        night = group.to_numpy()
        steps = np.diff(wall[night])
        back = np.flatnonzero(steps < 0 if steps.any() else steps == 0)
        if len(back) == 1:
            early[night[back[0] + 1 :]] = late[night[back[0] + 1 :]]
        else:
            early[night] = NO_TIME


def lacks_zone(notices: Iterable[str]) -> bool:
    """Whether the reading that gave these notices had to take its times as UTC."""
    return any(notice.endswith(TAKEN_AS_UTC) for notice in notices)


def check_zones(*notices: Iterable[str]) -> None:
    """UTC will do for files that all lack a zone, but beside one that has a zone they could be hours out."""
    if len({lacks_zone(each) for each in notices}) > 1:
        raise UserError(_MIXED_ZONES)
