"""The zones that are written after times."""

import re

from plantwatch.values.times import HOUR, MINUTE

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
