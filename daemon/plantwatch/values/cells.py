"""Times and numbers as people type them."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND, from_datetime
from plantwatch.values.units import conversion

WITHDRAWN = ("withdrawn", "withdraw", "void", "cancelled", "canceled", "deleted")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_STAMP = re.compile(
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. 年]) ?(?P<b>\d\d?|[a-z]{3,9})[-/., 月] ?(?P<c>\d{4}|\d\d?)日?"
    r"(?:(?:t|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) *(?P<half>[ap]m)?)?"
    r" *(?:(?:utc|gmt)?(?P<offset>[+-]\d\d(?::?\d\d)?)|(?P<utc>z|utc|gmt))?"
)
_NUMBER = re.compile(r"(?P<sign>[+-]?)(?P<digits>[.,]?\d(?:[.,]?\d|[ ']\d{3})*)(?P<power>[eE][+-]?\d+)? *(?P<unit>.*)")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # a decimal mark, or a thousands mark
_SHEET_EPOCH = datetime(1899, 12, 30)


class Ambiguous(UserError):
    """No row that is written this way can be read until the user says what is meant."""


def plain(text: str) -> str:
    """Without full-width forms, typographic minus signs and outer spaces."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


@dataclass(frozen=True)
class Spelling:
    """How one file or message writes its times and numbers. None is not known, and an error where it matters."""

    zone: tzinfo | None = None
    day_first: bool | None = None
    decimal: str | None = None

    def time(self, text: str) -> int:
        """ISO 8601, a local date and time, epoch seconds or milliseconds, or a spreadsheet's day number."""
        try:
            moment = self._moment(plain(text).lower())
            if not 1990 <= moment.year < 2100:
                raise ValueError
        except (ValueError, OverflowError, OSError):
            raise UserError(f'"{text[:60]}" is not a time; write it like 2027-01-02T06:00Z') from None
        if moment.tzinfo is None:
            if self.zone is None:
                raise Ambiguous(f'"{text}" has no time zone; add one, as in 2027-01-02T06:00+01:00, or set "timezone"')
            moment = moment.replace(tzinfo=self.zone)
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise UserError(f'"{text}" falls in a change of the clocks in {self.zone}; add its offset, like +01:00')
        return from_datetime(moment)

    def _moment(self, text: str) -> datetime:
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            return _SHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
        if re.fullmatch(r"\d{9,10}([.,]\d+)?|\d{13}(\.0+)?", text):
            number = float(text.replace(",", "."))
            return datetime.fromtimestamp(number / 1000 if number > 100 * SECOND else number, UTC)
        if not (found := _STAMP.fullmatch(text)):
            return datetime.fromisoformat(text.upper())
        first, second, third = found["a"], found["b"], found["c"]
        if len(first) == 4 and first.isdigit():
            year, month, day = first, second, third
        else:
            day_first = first.isdigit() and (second.isalpha() or self._is_day_first(found))
            year, month, day = (third, second, first) if day_first else (third, first, second)
        month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        hour = int(found["hour"] or 0)
        if found["half"]:
            hour = hour % 12 + 12 * (found["half"] == "pm")
        clock = f"{hour:02}{found['rest'] or ':00'}{'Z' if found['utc'] else found['offset'] or ''}"
        year = year.rjust(3, "0").rjust(4, "2")  # 27 is 2027
        return datetime.fromisoformat(f"{year}-{month_number:02}-{int(day):02}T{clock}")

    def _is_day_first(self, found: re.Match[str]) -> bool:
        order = _order(found) if self.day_first is None else self.day_first
        if order is None and int(found["a"]) != int(found["b"]):
            raise Ambiguous(f'"{found[0]}" may be day or month first; set "day_first", or write dates like 2027-01-02')
        return bool(order)

    def number(self, text: str, unit: str | None = None) -> float:
        """In `unit`. The text may end in a unit of its own."""
        found = _NUMBER.fullmatch(plain(text))
        if not found or re.match(r"[^a-zA-Z%°μ]", found["unit"]) or (found["unit"] not in ("", "%") and not unit):
            raise UserError(f'"{text[:60]}" is not a number')
        digits = found["digits"]
        decimal = _decimal_mark(digits) or self.decimal
        if decimal is None and "," in digits:
            raise Ambiguous(f'"{text}" may hold a decimal or a thousands comma; write it with a decimal point only')
        whole, _, fraction = digits.partition(decimal or ".")
        if not re.fullmatch(r"\d*|\d{1,3}(\D\d{3})+", whole) or not re.fullmatch(r"\d*", fraction):
            raise UserError(f'"{text[:60]}" is not a number')
        scale, offset = conversion(found["unit"], unit)
        whole = re.sub("[^0-9]", "", whole)
        return float(f"{found['sign']}0{whole}.{fraction}0{found['power'] or ''}") * scale + offset


def find_day_first(cells: Iterable[str]) -> bool | None:
    """What the dates themselves show."""
    shown = {_order(found) for cell in cells if (found := _STAMP.fullmatch(plain(cell).lower()))} - {None}
    if len(shown) > 1:
        raise UserError('some dates are day first and others month first; put them right, or set "day_first"')
    return shown.pop() if shown else None


def find_decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark that the numbers themselves show, if they agree."""
    shown = {_decimal_mark(found["digits"]) for cell in cells if (found := _NUMBER.fullmatch(plain(cell)))} - {None}
    return shown.pop() if len(shown) == 1 else None


def _order(found: re.Match[str]) -> bool | None:
    if len(found["a"]) > 2 or not found["b"].isdigit():
        return None
    if int(found["b"]) > 12:
        return False
    return True if int(found["a"]) > 12 or found["mark"] == "." else None


def _decimal_mark(digits: str) -> str | None:
    marks: list[str] = re.findall("[.,]", digits)
    if not marks or _EITHER.fullmatch(digits):
        return None
    return marks[-1] if marks.count(marks[-1]) == 1 else {".": ",", ",": "."}[marks[-1]]
