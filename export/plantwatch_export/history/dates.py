"""The spellings of dates and times, read a column at a time."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, SECOND
from plantwatch_export.history.types import NO_TIME, ReadOptions, Table

Ints = NDArray[np.int64]

# How each month begins in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    *("jan|jän|ene|gen", "feb|fév|fev", "mar|mär|mrz|mrt|maa", "apr|avr|abr", "may|mai|mag|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|aoû|ago", "sep|set", "oct|okt|ott|out", "nov", "dec|dez|déc|dic"),
)
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-zéûä]*"
_CLOCK = (
    r"(?P<before>上午|下午|오전|오후)? ?(?P<hour>\d{1,2})[:.h时時](?P<minute>\d{1,2})分?"
    r"(?:[:.]?(?P<second>\d{1,2})秒?(?:[.,:](?P<fraction>\d+))?)?\s*(?P<half>[ap]\.? ?m\b\.?)?"
)
_DATE = (
    rf"(?i)^(?:[a-z]{{2,9}}\.?,? )??(?P<a>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?(?P<mark>[-/. 年])\s*"
    rf"(?P<b>\d{{1,2}}|{_MONTH})(?:st|nd|rd|th)?[-/., 月]+(?P<c>\d{{4}}|\d{{1,2}})[日.]?"
    rf"(?:(?:[T,_: -]+| at ){_CLOCK}\s*(?P<zone>(?:[a-z]{{1,5}})?(?: ?[-+]\d\d?(?::?\d\d)?)?))?$"
)
_COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[T _](\d\d):?(\d\d):?"
_is_date = re.compile(f"{_DATE}|{_COMPACT}").match
_is_clock = re.compile(
    r"(?i)(上午|下午)? ?\d{1,2}:\d\d(:\d\d([.,:]\d+)?)?\s*([ap]\.?m\.?)?( ?[a-z]{1,5}|[-+][\d:]+)?"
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


def read_dates(cells: pa.ChunkedArray, table: Table, options: ReadOptions) -> Dates:
    """Parse a text column. The order of day and month is settled for the whole column, never cell by cell."""
    text = pc.utf8_trim(pc.utf8_normalize(cells.fill_null(""), "NFKC"), " \t\"'\0")
    distinct = pc.dictionary_encode(text.combine_chunks())
    row = distinct.indices.to_numpy()
    spelled = pc.replace_substring_regex(distinct.dictionary, _COMPACT + r"(\d)", r"\1-\2-\3 \4:\5:\6")
    parts = pc.extract_regex(spelled, _DATE)
    valid = parts.is_valid().to_numpy(zero_copy_only=False)[row]

    def words(name: str) -> tuple[list[str], Ints]:
        encoded = pc.dictionary_encode(pc.struct_field(parts, name).fill_null(""))
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()[row]

    def numbers(name: str) -> tuple[Ints, Ints]:
        """A part's value, and its count of digits: 0 for the name of a month."""
        found, index = words(name)
        pairs = [(int(word), len(word)) if word.isdigit() else (_month(word), 0) for word in found]
        values, digits = np.array(pairs, np.int64).T
        return values[index], digits[index]

    (a, a_digits), (b, b_digits), (c, c_digits) = numbers("a"), numbers("b"), numbers("c")
    (hour, _), (minute, _), (second, _) = numbers("hour"), numbers("minute"), numbers("second")
    for name in ("half", "before"):
        found, index = words(name)
        afternoon = np.array([word.lower().startswith(("p", "下", "오후")) for word in found])[index]
        twelve = np.array([bool(word) for word in found])[index] & (hour <= 12)
        hour = np.where(twelve, hour % 12 + 12 * afternoon, hour)
    fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(pc.struct_field(parts, "fraction").fill_null(""), 9, "0"), 0, 9)
    clock = ((hour * 60 + minute) * 60 + second) * SECOND + fraction.cast(pa.int64()).to_numpy()[row]
    valid &= (clock <= DAY) & (minute < 60) & (second <= 60)

    year_first = valid & (a_digits == 4)
    either = valid & ~year_first & (a_digits > 0) & (b_digits > 0)
    month_first = valid & (a_digits == 0)
    if either.any():
        marks, index = words("mark")
        dotted = {marks[each] for each in np.unique(index[either])} == {"."}
        if (short := either & (c_digits < 4)).any():
            _check_short_years(a[short], b[short], c[short], text[int(short.argmax())].as_py(), table)
        if not _day_first(a, b, either, dotted, text, table, options):
            month_first |= either
    year = np.where(year_first, a, c)
    month, day = np.where(month_first, a, b), np.where(year_first, c, np.where(month_first, b, a))
    wall = _wall(year, month, day, np.where(valid, clock, NO_TIME))
    if either.any() and year_first.any() and (day[year_first] <= 12).all():
        wall = _unswap(wall, np.where(year_first, _wall(year, day, month, clock), wall), table)
    zones, zone = words("zone")
    return Dates(wall, zone, zones)


def _month(word: str) -> int:
    return next((number for number, starts in enumerate(_MONTHS, 1) if re.match(starts, word.lower())), 0)


def _wall(year: Ints, month: Ints, day: Ints, clock: Ints) -> Ints:
    """Nanoseconds, or NO_TIME for a day that the calendar lacks."""
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = first.astype("datetime64[D]").astype(np.int64) + day - 1
    real = (days < (first + 1).astype("datetime64[D]").astype(np.int64)) & (day > 0) & (month > 0) & (month <= 12)
    return np.where(real & (year > 1700) & (year < 2250) & (clock != NO_TIME), days * DAY + clock, NO_TIME)


def _day_first(
    a: Ints, b: Ints, rows: NDArray[np.bool_], dotted: bool, text: pa.ChunkedArray, table: Table, options: ReadOptions
) -> bool:
    def example(where: NDArray[np.bool_]) -> str:
        return f'"{text[int(where.argmax())].as_py()}" on {table.line(where)}'

    days, months = rows & (a > 12) & (b <= 12), rows & (b > 12) & (a <= 12)
    if days.any() and months.any():
        raise UserError(f"{example(days)} has the day first, {example(months)} the month; export with ISO dates")
    if days.any() or months.any():
        if options.day_first is not None and options.day_first != days.any():
            raise UserError(f"{example(days | months)} has day and month the other way round; correct day_first")
        return bool(days.any())
    if options.day_first is not None:
        return options.day_first
    if (differ := rows & (a != b)).any():
        if not dotted:
            raise UserError(
                f"{example(differ)} could have the day or the month first; set day_first (--day-first or --month-first)"
            )
        table.notices.append(f"{example(differ)} is read with the day first; if not, set day_first (--month-first)")
    return True


def _check_short_years(a: Ints, b: Ints, c: Ints, example: str, table: Table) -> None:
    """In 24/03/14 the year could be at either end. It is not the part that changes every day."""
    remedy = 'set time_format (--time-format "%y/%m/%d %H:%M:%S")'
    if a.max() > 31 or (b.max() <= 12 and c.max() <= 31 and np.ptp(a) < np.ptp(c)):
        raise UserError(f'"{example}" could have the year first or last; {remedy}')
    if b.max() <= 12 and c.max() <= 31 and np.ptp(a) == np.ptp(c):
        table.notices.append(f'"{example}" is read with the year last; if it is first, {remedy}')


def _unswap(wall: Ints, swapped: Ints, table: Table) -> Ints:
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
    table.notices.append(f"{cause} with day and month swapped (first: {table.line(wall != swapped)}); swapped back")
    return swapped
