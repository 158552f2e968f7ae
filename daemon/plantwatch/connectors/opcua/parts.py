"""The numbers in a node's value: the value itself, a number in text, an array's elements, a structure's members."""

import dataclasses
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from asyncua import ua

from plantwatch.connectors.opcua.structures import Structures, Unreadable
from plantwatch.values.config_lines import quote
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.numbers import number

FieldPath = tuple[str, ...]

_MAY_BE_HEX = re.compile(r"0\d+|\d+[eE]\d+")  # as PLCs write words: "0410", "03E8"


def parse_field(text: str | None) -> FieldPath:
    """`phases.0.amps`, or `phases[0].amps`."""
    if text is None:
        return ()
    path = tuple(re.sub(r"\[(\d+)\]", r".\1", text).removeprefix(".").split("."))
    if not all(path):
        raise UserError(f'field "{text}" names no element or member; write it like "3", "Speed" or "Phases.0.Amps"')
    return path


def unwrap(value: Any, structures: Structures) -> Any:
    """A structure as a dict of its members, and anything else as it is."""
    while isinstance(value, ua.Variant):
        value = value.Value
    if isinstance(value, ua.ExtensionObject):
        return structures.members(value)
    if type(value) in ua.typeid_by_extension_objects:  # a standard one, which asyncua has unpacked
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    return value


def number_at(value: Any, path: FieldPath, structures: Structures) -> float:
    """NaN for null. Raises `Unreadable` where the config asks for what is not there."""
    value = unwrap(value, structures)
    if value is None:
        return math.nan
    if not path:
        return _as_number(value, structures)
    if isinstance(value, dict):
        for length in range(1, len(path) + 1):  # a member's name may have dots
            if (name := ".".join(path[:length])) in value:
                return number_at(value[name], path[length:], structures)
        raise Unreadable(f'its structure has no member "{path[0]}"; {suggest(path[0], value)}')
    if isinstance(value, list | bytes):
        if not (path[0].isdecimal() and len(path[0]) < 10 and int(path[0]) < len(value)):
            raise Unreadable(f'its array has {len(value)} elements, counted from 0, and none is "{path[0]}"')
        return number_at(value[int(path[0])], path[1:], structures)
    raise Unreadable(f'it holds a single value, which has no part "{path[0]}"; correct or remove "field"')


def numbers_in(value: Any, structures: Structures, path: FieldPath = ()) -> Iterator[tuple[FieldPath, float]]:
    """Every part that a signal can read."""
    value = unwrap(value, structures)
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers_in(part, structures, (*path, str(key)))
    elif isinstance(value, int | float):
        yield path, float(value)
    elif isinstance(value, str) and not _MAY_BE_HEX.fullmatch(value.strip()) and math.isfinite(number(value)):
        yield path, number(value)


def _as_number(value: Any, structures: Structures) -> float:
    first = dict(islice(numbers_in(value, structures), 1))
    if () in first:
        return first[()]
    if isinstance(value, dict | list):
        kind = "a structure" if isinstance(value, dict) else f"an array of {len(value)}"
        raise Unreadable(f'it holds {kind}; choose a part with "field", as "plantwatch browse" shows')
    if isinstance(value, str):
        raise Unreadable(f"it holds the text {quote(value[:40])}, which is not plainly a decimal number")
    raise Unreadable(f"it holds a {type(value).__name__}, not a number")
