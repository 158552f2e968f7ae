"""What a lab result must pass before it is stored."""

import math

from plantwatch.config.bindings import Binding
from plantwatch.engine.intake import is_sentinel
from plantwatch.engine.settings import LARGEST, Signal
from plantwatch.values.cells import Spelling
from plantwatch.values.errors import Ambiguous, UserError
from plantwatch.values.table import key
from plantwatch.values.times import MINUTE, format_time
from plantwatch.values.units import conversion, convertible


def read_value(given: str | float, unit: str | None, binding: Binding, spelling: Spelling) -> float:
    """The lab's unit is converted where that is possible; labs also write such things as "mg/L as CaCO3" there."""
    own = binding.signal.unit
    if unit and own and not convertible(unit, own) and _disagree(unit, own):
        raise Ambiguous(f'{binding.name} is in "{unit}", but its signal is in "{own}"; make the two agree')
    scale, offset = conversion(unit, own) if unit and own and convertible(unit, own) else (1.0, 0.0)
    value = spelling.number(given, own if (scale, offset) == (1, 0) else unit) if isinstance(given, str) else given
    if not _is_code(value, binding.signal):  # which is the same number in any unit
        value = value * scale + offset
    return check_value(value, binding.signal)


def check_value(value: float, signal: Signal) -> float:
    if not math.isfinite(value) or abs(value) > LARGEST or _is_code(value, signal):
        raise UserError(f"{value:g} is not a measured value")
    if signal.range and not signal.range[0] <= value <= signal.range[1]:
        raise UserError(f"{value:g} is outside the signal's range {list(signal.range)}")
    return value


def check_sample_time(time: int, now: int) -> int:
    if time > now + 5 * MINUTE:  # a wall clock, read by eye
        raise UserError(f"the sample time {format_time(time)} is in the future")
    return time


def _is_code(value: float, signal: Signal) -> bool:
    """numpy is slow for one value, so it is asked only about those that are near a failure code."""
    codes = signal.failure_codes
    return any(math.isclose(value, code, rel_tol=1e-3) for code in codes) and bool(is_sentinel(value, codes))


def _disagree(*units: str) -> bool:
    """Whether two units that cannot be converted state different measures, or different substances after "as"."""
    parts = [each.replace("ppm", "mg/L").partition(" as ") for each in units]
    measures = {key(word) for measure, _, _ in parts for word in measure.split()[:1] if "/" in word}
    return len(measures) > 1 or len({key(substance) for _, _, substance in parts if substance}) > 1
