"""One time or one number at a time, for lab files, messages and commands. History files go by the same rules."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple, Self

from plantwatch.values.dates import NO_TIME, TextColumn, read_dates
from plantwatch.values.epochs import EPOCHS, EXCEL_1970, time_format_of
from plantwatch.values.errors import Ambiguous, UserError
from plantwatch.values.numbers import MAX_LENGTH, read_number
from plantwatch.values.text import normalised
from plantwatch.values.times import SECOND, from_datetime, to_datetime
from plantwatch.values.units import conversion
from plantwatch.values.zones import zone_offset

WITHDRAWN = ("withdrawn", "withdraw", "void", "cancelled", "canceled", "deleted")
_WITH_UNIT = re.compile(r"(.*?\d)\s*(?![eE][-+]?\d)([a-zA-Z%°μ].*)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d|$)").match
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?(Z|[-+]\d\d:\d\d)?", re.ASCII).fullmatch


class Written(NamedTuple):
    """A time as a clock showed it."""

    wall: int  # nanoseconds, NO_TIME if it is none
    offset: int | None  # east of UTC; None if it does not say


@dataclass(frozen=True)
class Spelling:
    """How one file or message writes its times and numbers. None is not known, and an error where it matters."""

    zone: tzinfo | None = None
    day_first: bool | None = None
    decimal: str | None = None
    dates: Mapping[str, Written] = field(default_factory=dict)  # those that were read together

    def with_dates(self, texts: Sequence[str], lines: Sequence[int]) -> tuple[Self, list[str]]:
        """Read the times of a file together, so that each tells how the others are written. Also gives the notices."""
        if all(map(_PLAIN_ISO, filter(None, texts))):  # these need no others, and are sooner read one by one
            return self, []
        column = TextColumn(texts, lines)
        dates = _dates(column, self.day_first)
        known = {text: each for text, each in zip(texts, dates, strict=True) if each.wall != NO_TIME}
        return replace(self, dates=known), column.notices

    def time(self, text: str) -> int:
        """ISO 8601, a local date and time, an epoch, or a spreadsheet's day number."""
        wall, offset = self.dates.get(text) or self._read(normalised(text))
        if wall == NO_TIME or not 1990 <= to_datetime(wall).year < 2100:
            raise UserError(f'"{text[:60]}" is not a time; write it like 2027-01-02T06:00Z')
        if offset is not None:
            return wall - offset
        if self.zone is None:
            raise Ambiguous(f'"{text}" has no time zone; add one, as in 2027-01-02T06:00+01:00, or set "timezone"')
        moment = to_datetime(wall).replace(tzinfo=self.zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise UserError(f'"{text}" falls in a change of the clocks in {self.zone}; add its offset, like +01:00')
        return from_datetime(moment)

    def number(self, text: str, unit: str | None = None) -> float:
        """In `unit`. The text may end in a unit of its own."""
        digits = normalised(text)[:MAX_LENGTH]
        own = ""
        if found := _WITH_UNIT.fullmatch(digits):
            digits, own = found.groups()
        value = read_number(digits, self.decimal)
        if value is None or (own not in ("", "%") and not unit):
            raise UserError(f'"{text[:60]}" is not a number')
        scale, offset = conversion(own, unit)
        return value * scale + offset

    def _read(self, text: str) -> Written:
        with suppress(ValueError, OverflowError):
            if _ISO(text):  # by far the most usual, and much sooner read this way
                return _of_datetime(datetime.fromisoformat(text))
            if re.fullmatch(r"\d{5,19}([.,]\d+)?", text):
                return _of_number(text.replace(",", "."))
        return _dates(TextColumn([text]), self.day_first)[0]


def _dates(column: TextColumn, day_first: bool | None) -> list[Written]:
    dates = read_dates(column, day_first)
    offsets = [zone_offset(name) for name in dates.zones]
    return [Written(wall, offsets[zone]) for wall, zone in zip(dates.wall.tolist(), dates.zone.tolist(), strict=True)]


def _of_datetime(moment: datetime) -> Written:
    offset = moment.utcoffset()
    wall = from_datetime(moment.replace(tzinfo=UTC))
    return Written(wall, None if offset is None else offset // timedelta(seconds=1) * SECOND)


def _of_number(text: str) -> Written:
    number = float(text)
    spelling = time_format_of(number)
    if spelling is None:
        return Written(NO_TIME, None)
    if spelling in EPOCHS:
        return Written(round(number * EPOCHS[spelling] / 1000) * 1000, 0)
    if spelling == "excel":
        return Written(round((number - EXCEL_1970) * 86_400) * SECOND, None)
    return _of_datetime(datetime.strptime(text, spelling))
