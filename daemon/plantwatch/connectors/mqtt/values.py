"""Numbers, times and qualities, as publishers write them."""

import math
from datetime import datetime, tzinfo
from typing import Any, Literal

from plantwatch.connectors.mqtt.connection import Malformed
from plantwatch.engine.log import Status

QualityCodes = Literal["opc_da", "opc_ua"]
LATEST = 4 * 10**18  # the year 2096: a later time is just as surely ahead, and might overflow


def number(value: Any) -> float:
    """NaN for null, text that is no number, and anything else."""
    if isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.strip().lower(), value.replace("_", "?"))
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def source_time(value: Any, zone: tzinfo) -> int:
    """Nanoseconds from ISO 8601, or from an epoch in s, ms, µs or ns. 0 stands for none, as do times before 1970."""
    if not value:
        return 0
    try:
        if type(value) is str and (value[4:5] == "-" or "T" in value):
            moment = datetime.fromisoformat(value)
            microseconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp() * 1e6
        else:
            epoch = float(value) if type(value) is str else value
            if type(epoch) not in (int, float) or not -1e30 < epoch < 1e30:
                raise ValueError
            microseconds = epoch * (10**6 if epoch < 1e11 else 1000 if epoch < 1e14 else 1 if epoch < 1e17 else 1e-3)
    except (ValueError, OverflowError):
        problem = f'the time {value!r:.60} is neither ISO 8601 nor an epoch; set time = "arrival" to ignore it'
        raise Malformed(problem) from None
    time: int = round(microseconds) * 1000
    return 0 if time < 0 else time if time < LATEST else LATEST


def status(quality: Any, codes: QualityCodes = "opc_da") -> Status:
    """Whatever is not known to mean good or uncertain is bad."""
    if quality is None or quality is True:
        return Status.GOOD
    if isinstance(quality, str):
        word = quality.strip().lower()
        if word.startswith("good") or word in ("ok", "true"):
            return Status.GOOD
        if word.startswith(("uncertain", "questionable")):
            return Status.UNCERTAIN
    code = number(quality)
    if quality is False or not code.is_integer():
        return Status.BAD
    if codes == "opc_ua":
        return Status(min(int(code) >> 30 & 3, Status.BAD))
    return Status.GOOD if 192 <= code < 256 else Status.UNCERTAIN if 64 <= code < 128 else Status.BAD
