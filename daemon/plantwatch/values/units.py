"""Unit conversion, worked out once at load time as a scale and an offset."""

import math
import re
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from plantwatch.values.errors import UserError

_PLANT_UNITS = (
    "barg = bar; offset: 1.01325",
    "psig = psi; offset: 14.695949",
    "kPag = kPa; offset: 101.325",
    "MPag = MPa; offset: 0.101325",
    "bara = bar",
    "psia = psi",
    "gpm = gallon / minute",
    "tph = tonne / hour",
    "pcm = 1e-5",
    "ppb = 1e-9",
    "bbl = 42 * gallon",
    "cfm = foot ** 3 / minute",
    "Nm3 = [normal_volume]",
    "Sm3 = [standard_volume]",
)
# pint has one reading of each of these, and plants have another: a ton is short or metric, Mlb a thousand pounds.
_AMBIGUOUS = re.compile(r"\b(?:tons?|[mM]t|[mM](?:Btu|BTU|lbs?|gal|bbl)|pH|dB\w*)\b")
_NAMES = (
    "bar barg bara mbar psi psig psia kPa kPag MPa MPag gpm cfm tph rpm ppm ppb kg t lb klb m3 Nm3 h hr min kW kV Hz"
)
_IN_CAPITALS = {name.upper(): name for name in _NAMES.split()} | {"AMPS": "A", "PCT": "%"}  # as historians write them
GAUGE_OR_NOT = ("bar", "psi", "kpa", "mpa")  # exports and devices often drop the g
_SMALL_POWER = re.compile(r"(?<=[^\W\d]) *\*\* *\(?-?\d\)?(?![\d.])")


@cache
def _registry() -> Any:
    import pint  # slow to load, and needed only where two units differ

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _PLANT_UNITS:
        registry.define(definition)
    return registry


def _plain(unit: str) -> str:
    """Spell a unit as pint does. To pint, a bare C is a coulomb and m3 is unknown."""
    unit = re.sub(r"^(?:(?i:deg) ?|[°º] ?)?([CF])$", r"deg\1", unit.replace("℃", "degC").strip())
    if unit.isupper():
        unit = "/".join(_IN_CAPITALS.get(part, part) for part in unit.split("/"))
    unit = re.sub(r"\b([nNsS])m(?:3|³|\^3|\*\*3)", lambda found: f"{found[1].upper()}m3", unit)
    return re.sub(r"\b([cm]?m|ft)([23])\b", r"\1**\2", unit)


def _parse(text: str) -> tuple[Any, float]:
    """pint's unit, and the power of the angle in it."""
    from pint.util import string_preprocessor

    if found := _AMBIGUOUS.search(plain := _plain(text)):
        raise UserError(f'"{found[0]}" has more than one meaning')
    with suppress(Exception):  # pint raises many kinds for text that it cannot parse, and would work out 9**9**9
        if len(plain) < 100 and "**" not in _SMALL_POWER.sub("", string_preprocessor(plain)):
            unit = _registry().Unit(plain)
            return unit, dict(_registry().Quantity(1.0, unit).to_root_units().unit_items()).get("radian", 0)
    raise UserError(f'"{text}" is not known; units are written like degF, gal/min and kg/h')


@cache
def convertible(unit: str, target: str) -> bool:
    try:
        conversion(unit, target)
    except UserError:
        return False
    return True


@cache
def conversion(unit: str | None, target: str | None) -> tuple[float, float]:
    """The (scale, offset) that turn `unit` into `target`. A value with no declared unit is taken as it is."""
    if not unit or not target or unit == target:
        return 1.0, 0.0
    try:
        (ours, angle), (theirs, their_angle) = _parse(unit), _parse(target)
        zero, far = (float(_registry().Quantity(value, ours).to(theirs).magnitude) for value in (0.0, 1e6))
        if angle != their_angle and ours.dimensionless:
            raise ValueError("an angle is not a share")
    except Exception as error:
        if unit.casefold() == target.casefold():
            return 1.0, 0.0
        why = f" ({error})" if isinstance(error, UserError) else ""
        raise UserError(f'unit "{unit}" cannot be converted to "{target}"{why}') from None
    # To pint a hertz is a radian a second; to a plant it is a turn.
    return (far - zero) / 1e6 / math.tau ** (angle - their_angle), zero


@lru_cache(maxsize=1024)
def contradicts(announced: str, declared: str) -> bool:
    """Whether a number in the one unit is another amount in the other. Text that is no known unit says nothing."""
    theirs, ours = _understood(announced), _understood(declared)
    if theirs is None or ours is None or {theirs, ours} == {"ppm", "mg/L"}:
        return False
    # Devices seldom say whether a pressure is gauge, or a temperature a difference.
    any_zero = any(each.casefold() in GAUGE_OR_NOT or each.startswith("delta_") for each in (theirs, ours))
    try:
        scale, offset = conversion(theirs.removeprefix("delta_"), ours.removeprefix("delta_"))
    except UserError:
        return True
    return not math.isclose(scale, 1, rel_tol=1e-4) or not (any_zero or abs(offset) < 1e-9)


def _understood(text: str) -> str | None:
    """The first spelling of a device's free text that is a known unit."""
    in_words = re.sub(r"^(?:degrees?|deg|grad|°)(?: |$)", "", text.strip().casefold())
    if not in_words:  # a bare "deg" may be an angle or any temperature
        return None
    for spelling in text.strip(), text.strip().upper(), in_words:
        with suppress(UserError):
            if spelling and _parse(spelling):
                return {"mg/l": "mg/L"}.get(spelling, _plain(spelling))
    return None
