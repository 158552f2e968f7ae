"""Times and durations: UTC integer nanoseconds inside, text outside."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo, available_timezones

from plantwatch.values.errors import UserError, suggest

MILLISECOND = 1_000_000
SECOND = 1_000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER = 2**62  # a duration that can be added to any time before the year 2116 without overflow

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": MILLISECOND, "m": MINUTE}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|min|d|h|m|s)\s*"


class Duration(int):
    """Nanoseconds. In a file it is text such as "500ms", "10s" or "1h30m"."""

    @classmethod
    def parse(cls, text: object) -> "Duration":
        if not isinstance(text, str) or not re.fullmatch(rf"[+-]?(?:{_PART})+", text.strip()):
            raise UserError(f'{text!r} is not a duration; write it in quotes with a unit, like "500ms", "10s" or "1h"')
        total = int(sum(Decimal(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)))
        if total > 3650 * DAY:
            raise UserError(f'"{text}" is longer than the limit of ten years')
        return cls(-total if "-" in text else total)


class MaxAge(Duration):
    """A positive duration, or "never"."""

    @classmethod
    def parse(cls, text: object) -> "MaxAge":
        age = NEVER if text == "never" else Duration.parse(text)
        if age <= 0:
            raise UserError(f'"{text}" must be longer than zero, or "never"')
        return cls(age)


class Period(Duration):
    """The time between ticks: a positive whole number of milliseconds."""

    @classmethod
    def parse(cls, text: object) -> "Period":
        period = Duration.parse(text)
        if period <= 0 or period % MILLISECOND:
            raise UserError(f'"{text}" must be a whole number of milliseconds, above zero')
        return cls(period)


def format_duration(duration: int) -> str:
    """The largest unit that holds the duration whole, in the form that `Duration.parse` reads."""
    if duration == NEVER:
        return "never"
    for unit, size in _UNITS.items():
        if duration and duration % size == 0:
            return f"{duration // size}{unit}"
    return f"{duration / SECOND:.9f}".rstrip("0").rstrip(".") + "s"


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(time) // 1000)


def from_datetime(moment: datetime) -> int:
    """`moment` must have a zone."""
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def format_time(time: int) -> str:
    """ISO 8601 in UTC, with milliseconds unless they are zero."""
    precision = "milliseconds" if time % SECOND else "seconds"
    return to_datetime(time).isoformat(timespec=precision).replace("+00:00", "Z")


def find_zone(name: object) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        hint = suggest(str(name), sorted(available_timezones()))
        raise UserError(f'"{name}" is not a time zone; {hint}') from None
