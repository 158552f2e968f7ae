"""The spellings of dates. A column is read as a whole, since one date seldom shows which part is the day."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.values.errors import Ambiguous, UserError
from plantwatch.values.text import normalised
from plantwatch.values.times import DAY, SECOND

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
NO_TIME = np.iinfo(np.int64).min  # numpy's NaT

# How each month begins in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    *("jan|jän|ene|gen", "feb|fév|fev", "mar|mär|mrz|mrt|maa", "apr|avr|abr", "may|mai|mag|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|aoû|ago", "sep|set", "oct|okt|ott|out", "nov", "dec|dez|déc|dic"),
)
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-zéûä]*"
_CLOCK = (
    r"(?P<before>上午|下午|오전|오후)? ?(?P<hour>\d{1,2})[:.h时時](?P<minute>\d{1,2})分?"
    r"(?:[:.]?(?P<second>\d{1,2})秒?(?:[.,:;](?P<fraction>\d+))?)?\s*(?P<half>[ap]\.? ?m\b\.?)?"
)
DATE = (
    rf"(?i)^(?:[a-z]{{2,9}}\.?,? )??(?P<a>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?(?P<mark>[-/. 年])\s*"
    rf"(?P<b>\d{{1,2}}|{_MONTH})(?:st|nd|rd|th)?[-/., 月]+(?P<c>\d{{4}}|\d{{1,2}})[日.]?"
    rf"(?:(?:[T,_: -]+| at ){_CLOCK}\s*(?P<zone>(?:[a-z]{{1,5}})?(?: ?[-+]\d\d?(?::?\d\d)?)?))?$"
)
COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[T _](\d\d):?(\d\d):?"
SPREAD_OUT = r"\1-\2-\3 \4:\5:\6"  # COMPACT and the digit after it, as DATE reads them
_is_date = re.compile(f"{DATE}|{COMPACT}").match
_is_clock = re.compile(
    r"(?i)(上午|下午)? ?\d{1,2}:\d\d(:\d\d([.,:;]\d+)?)?\s*([ap]\.?m\.?)?( ?[a-z]{1,5}|[-+][\d:]+)?"
).fullmatch


def is_date(text: str) -> bool:
    """Whether text is spelled as a date, with or without a time of day."""
    match = _is_date(text) if 5 < len(text) < 60 and not text.replace(".", "", 1).isdigit() else None
    return match is not None and (match["a"] is None or len(match["a"]) == 4 or len(match["c"]) > 1)


def is_clock(text: str) -> bool:
    """Whether text is a time of day alone."""
    return _is_clock(text) is not None


@dataclass(frozen=True)
class Dates:
    """Times as the wall clock showed them, and the zone written after each."""

    wall: Ints  # [n] nanoseconds, NO_TIME where the cell is not a date
    zone: Ints  # [n] index into zones
    zones: list[str]  # "" where none is written


class DateColumn(ABC):
    """Cells, cut up by DATE. That is the slow step, so a reader of large files brings its own way to do it."""

    matched: Mask  # [n]
    notices: list[str]  # to which is added what had to be assumed
    order_remedy = 'set "day_first", or write dates like 2027-01-02'
    year_remedy = "write years with four digits"

    @abstractmethod
    def words(self, part: str) -> tuple[list[str], Ints]:
        """The distinct texts of one named group of DATE, and each cell's index into them."""

    @abstractmethod
    def example(self, rows: Mask) -> str:
        """The first of some cells, in quotes, and where it is."""


class TextColumn(DateColumn):
    def __init__(self, texts: Sequence[str], lines: Sequence[int] = ()) -> None:
        self._texts, self._lines = texts, lines
        cleaned = (normalised(text[:100]).strip("\"'\0") for text in texts)
        self._matches = [re.match(DATE, re.sub(COMPACT + r"(\d)", SPREAD_OUT, text), re.ASCII) for text in cleaned]
        self.matched = np.array([each is not None for each in self._matches], bool)
        self.notices = []

    def words(self, part: str) -> tuple[list[str], Ints]:
        numbers: dict[str, int] = {}
        index = [numbers.setdefault((each and each[part]) or "", len(numbers)) for each in self._matches]
        return list(numbers), np.array(index, np.int64)

    def example(self, rows: Mask) -> str:
        first = int(rows.argmax())
        return f'"{self._texts[first]}"' + (f" on line {self._lines[first]}" if self._lines else "")


class _Part(NamedTuple):
    value: Ints
    digits: Ints  # 0 for the name of a month


def read_dates(column: DateColumn, day_first: bool | None) -> Dates:
    """With `day_first` None, the dates must show their order. Raises Ambiguous where they do not."""
    first, second, third = (_part(column, name) for name in "abc")
    clock = _clock(column)
    valid = column.matched & (clock != NO_TIME)
    year_first = valid & (first.digits == 4)
    month_first = valid & (first.digits == 0)
    either = valid & ~year_first & (first.digits > 0) & (second.digits > 0)
    short = either & (third.digits < 4)
    if short.sum() * 50 < year_first.sum():  # what is left of 2026-03-14 in a line whose start was lost
        valid, either = valid & ~short, either & ~short
    if either.any():
        _check_short_years(column, first.value, second.value, third.value, either & (third.digits < 4))
        if not _day_first(column, first.value, second.value, either, day_first):
            month_first |= either

    year = np.where(year_first, first.value, third.value)
    month = np.where(month_first, first.value, second.value)
    day = np.where(year_first, third.value, np.where(month_first, second.value, first.value))
    wall = _wall(year, month, day, np.where(valid, clock, NO_TIME))
    if either.any() and year_first.any() and (day[year_first] <= 12).all():
        wall = _unswap(column, wall, np.where(year_first, _wall(year, day, month, clock), wall))
    zones, zone = column.words("zone")
    return Dates(wall, zone, zones)


def _part(column: DateColumn, name: str) -> _Part:
    words, index = column.words(name)
    values = np.array([int(word) if word.isdigit() else _month(word) for word in words], np.int64)
    digits = np.array([len(word) * word.isdigit() for word in words], np.int64)
    return _Part(values[index], digits[index])


def _clock(column: DateColumn) -> Ints:
    """Nanoseconds since midnight, or NO_TIME for a time of day that there is not."""
    hour, minute, second = (_part(column, name).value for name in ("hour", "minute", "second"))
    for name in "half", "before":
        words, index = column.words(name)
        afternoon = np.array([word.lower().startswith(("p", "下", "오후")) for word in words], bool)[index]
        of_twelve = np.array([bool(word) for word in words], bool)[index] & (hour <= 12)
        hour = np.where(of_twelve, hour % 12 + 12 * afternoon, hour)
    words, index = column.words("fraction")
    fraction = np.array([int(word[:9].ljust(9, "0")) for word in words], np.int64)[index]
    clock = ((hour * 60 + minute) * 60 + second) * SECOND + fraction
    return np.where((clock <= DAY) & (minute < 60) & (second <= 60), clock, NO_TIME)


def _month(word: str) -> int:
    return next((number for number, starts in enumerate(_MONTHS, 1) if re.match(starts, word.lower())), 0)


def _wall(year: Ints, month: Ints, day: Ints, clock: Ints) -> Ints:
    """Nanoseconds, or NO_TIME for a day that the calendar lacks."""
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = first.astype("datetime64[D]").astype(np.int64) + day - 1
    next_month = (first + np.timedelta64(1, "M")).astype("datetime64[D]").astype(np.int64)
    real = (days < next_month) & (day > 0) & (month > 0) & (month <= 12)
    return np.where(real & (year > 1700) & (year < 2250) & (clock != NO_TIME), days * DAY + clock, NO_TIME)


def _day_first(column: DateColumn, first: Ints, second: Ints, rows: Mask, stated: bool | None) -> bool:
    days = rows & (first > 12) & (second <= 12)
    months = rows & (second > 12) & (first <= 12)
    for few, many in (days, months), (months, days):
        if few.sum() <= 2 and many.sum() > 40:  # garbled; in the others' order they are no dates
            few[:] = False
    if days.any() and months.any():
        shown = f"{column.example(days)} has the day first, {column.example(months)} the month"
        raise UserError(f"{shown}; write all dates one way, best like 2027-01-02")
    if days.any() or months.any():
        if stated is not None and stated != days.any():
            raise UserError(f"{column.example(days | months)} has day and month the other way round; correct day_first")
        return bool(days.any())
    if stated is not None:
        return stated
    differ = rows & (first != second)
    if differ.any():
        marks, index = column.words("mark")
        if {marks[each] for each in np.unique(index[rows])} != {"."}:  # nobody writes the month first with dots
            raise Ambiguous(f"{column.example(differ)} could have the day or the month first; {column.order_remedy}")
        column.notices.append(f"{column.example(differ)} is read with the day first; if not, {column.order_remedy}")
    return True


def _check_short_years(column: DateColumn, first: Ints, second: Ints, third: Ints, rows: Mask) -> None:
    """In 24/03/14 the year could be at either end. It is not the part that changes every day."""
    if not rows.any():
        return
    first, second, third = first[rows], second[rows], third[rows]
    could_be_first = second.max() <= 12 and third.max() <= 31
    if first.max() > 31 or (could_be_first and np.ptp(first) < np.ptp(third)):
        raise Ambiguous(f"{column.example(rows)} could have the year first or last; {column.year_remedy}")
    if could_be_first and np.ptp(first) == np.ptp(third):
        column.notices.append(
            f"{column.example(rows)} is read with the year last; if it is first, {column.year_remedy}"
        )


def _unswap(column: DateColumn, wall: Ints, swapped: Ints) -> Ints:
    """A spreadsheet in another locale swaps day and month where it can, and leaves the other dates as text."""

    def travel(times: Ints) -> float:
        """How much further the times wander than their span: 0 if they are in order."""
        days = times[times != NO_TIME] // DAY
        return float(np.abs(np.diff(days)).sum() - np.ptp(days)) if len(days) else 0.0

    if travel(wall) == 0 and (travel(swapped) > 0 or np.array_equal(wall, swapped)):
        return wall
    cause = "some dates are text and some are spreadsheet dates"
    if travel(swapped) > 0 or travel(wall) == 0:
        raise UserError(f"{cause}, in which day and month may have been swapped; export again with ISO dates")
    example = column.example(wall != swapped)
    column.notices.append(f"{cause} with day and month swapped (first: {example}); swapped back")
    return swapped
