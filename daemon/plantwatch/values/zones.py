"""The zones that are written after times."""

import re
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from zoneinfo import available_timezones

from plantwatch.values.errors import UserError
from plantwatch.values.times import DAY, HOUR, MINUTE, find_zone

# Hours east of UTC. Names with several meanings, such as CST, IST and BST, need the timezone option.
_ZONES = {
    **{"": 0, "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2},
    **{"EEST": 3, "SAST": 2, "MSK": 3, "WIB": 7, "ICT": 7, "SGT": 8, "HKT": 8, "MYT": 8, "AWST": 8, "JST": 9, "KST": 9},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "EST": -5, "EDT": -4, "MDT": -6, "PDT": -7},
}


def zone_offset(name: str) -> int | None:
    """Nanoseconds east of UTC; None for no name, or one with several meanings."""
    if match := re.fullmatch(r"(?i)(?:UTC|GMT)? ?([-+])(\d\d?):?(\d\d)?", name):
        size = int(match[2]) * HOUR + int(match[3] or 0) * MINUTE
        return -size if match[1] == "-" else size
    return _ZONES[name.upper()] * HOUR if name and name.upper() in _ZONES else None


def named_zone(name: str) -> tzinfo:
    """A name such as Europe/Berlin, or an offset such as +01:00."""
    offset = zone_offset(name)
    return _fixed(offset) if offset is not None and name[-1].isdigit() and abs(offset) < DAY else find_zone(name)


def zone_in_text(text: str) -> tzinfo | None:
    """The zone that an export states in words. None if that has several meanings, or none that is known."""
    if place := re.search(r"[A-Z][a-z]+/[A-Z][\w/-]+", text):
        text = place[0]
    elif windows := re.match(r"\((?:UTC|GMT)[-+:\d]*\) *(.+)", text):  # the offset is winter's, so go by the city
        city = windows[1].replace(" ", "_")
        text = min((each for each in available_timezones() if each.endswith(f"/{city}")), default=windows[1])
    text = "UTC" if re.fullmatch(r"(?i)utc|coordinated universal time", text) else text
    with suppress(UserError):
        return named_zone(text)
    return None if (offset := zone_offset(text)) is None or abs(offset) >= DAY else _fixed(offset)


def _fixed(offset: int) -> tzinfo:
    return timezone(timedelta(microseconds=offset // 1000))
