"""A date or time as a user writes it, in a recipe or after an option."""

from datetime import date, datetime, timedelta
from typing import Any

from plantwatch.values.errors import UserError
from plantwatch.values.times import from_datetime
from plantwatch.values.zones import named_zone

Moment = Any  # a TOML date or date-time, or the same in quotes


def parse_moment(moment: Moment, timezone: str | None, *, whole_day: bool = False) -> int:
    """UTC nanoseconds of a date or time that a user wrote. With `whole_day`, a bare date means its end."""
    try:
        parsed = datetime.fromisoformat(str(moment))
        if not 1700 < parsed.year < 2200:
            raise UserError(f'"{moment}" is out of range; for an open end, leave it out')
    except ValueError:
        raise UserError(f'"{moment}" is not a date; write it like 2026-03-01 or 2026-03-01T08:00:00') from None
    if whole_day and len(str(moment)) <= len(date.max.isoformat()):
        parsed += timedelta(days=1)
    return from_datetime(parsed if parsed.tzinfo else parsed.replace(tzinfo=named_zone(timezone or "UTC")))
