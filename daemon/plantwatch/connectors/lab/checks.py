"""What a lab result must pass before it is stored."""

import math

from plantwatch.engine.intake import is_sentinel
from plantwatch.engine.settings import LARGEST, Signal
from plantwatch.values.errors import UserError
from plantwatch.values.times import MINUTE, format_time


def check_value(value: float, signal: Signal) -> float:
    if not math.isfinite(value) or abs(value) > LARGEST or (signal.sentinels and is_sentinel(value, signal.sentinels)):
        raise UserError(f"{value:g} is not a measured value")
    if signal.range and not signal.range[0] <= value <= signal.range[1]:
        raise UserError(f"{value:g} is outside the signal's range {list(signal.range)}")
    return value


def check_sample_time(time: int, now: int) -> int:
    if time > now + 5 * MINUTE:  # a wall clock, read by eye
        raise UserError(f"the sample time {format_time(time)} is in the future")
    return time
