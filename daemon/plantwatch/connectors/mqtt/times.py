"""The times in payloads."""

import re
from datetime import datetime, tzinfo
from typing import Any

from plantwatch.connectors.mqtt.handler import Malformed
from plantwatch.values.cells import Spelling
from plantwatch.values.config_lines import printable
from plantwatch.values.epochs import EPOCHS, time_format_of
from plantwatch.values.errors import UserError

LATEST = 4 * 10**18  # the year 2096: a later time is just as surely ahead, and might overflow
_MOMENT = re.compile(r"\d{1,4}[-./]\d\d?[-./]\d{2,4}[T ]\d\d?:\d\d|1\d{9}(\d{3})*(\.\d+)?$")


def source_time(value: Any, zone: tzinfo) -> int | None:
    """Nanoseconds, from any spelling of a time; 0 for one before 1970. None for an empty value."""
    if type(value) is int and 10**12 < value < 4 * 10**12:  # milliseconds, which most gateways send
        return value * 10**6
    if not value and type(value) not in (int, float):
        return None
    try:
        time = _quick_time(value, zone)
        if time is None:
            time = Spelling(zone).time(str(value)[:100])
    except UserError as error:
        raise Malformed(printable(f"the time {value!r:.60} is neither ISO 8601 nor an epoch ({error})")) from None
    return 0 if time < 0 else time if time < LATEST else LATEST


def looks_like_time(value: Any) -> bool:
    """Whether it is a date with a time of day, or an epoch, and could hardly be anything else."""
    if type(value) is str:
        return bool(_MOMENT.match(value))
    return type(value) in (int, float) and 6e8 < value < 1e19 and time_format_of(value) is not None


def _quick_time(value: Any, zone: tzinfo) -> int | None:
    """ISO 8601 and epochs, which nearly all publishers use. Unlike a typed time, one from an unset clock is kept."""
    try:
        if type(value) is str and (value[4:5] == "-" or "T" in value):
            moment = datetime.fromisoformat(value)
            return round((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp() * 1e6) * 1000
        epoch = float(value) if type(value) is str else value
    except (ValueError, OverflowError):
        return None
    if type(epoch) not in (int, float) or not -1e30 < epoch < 1e30:
        return None
    unit = time_format_of(epoch) or ("s" if epoch < 1e11 else "ms" if epoch < 1e14 else "us" if epoch < 1e17 else "ns")
    return round(epoch * (EPOCHS[unit] / 1000)) * 1000 if unit in EPOCHS else None
