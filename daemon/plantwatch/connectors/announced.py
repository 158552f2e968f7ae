"""The units that a source announces, held against those of the config."""

from plantwatch.config.bindings import Binding
from plantwatch.values.units import contradicts, convertible


def unit_conflict(binding: Binding, announced: str | None) -> str | None:
    """The cause and the remedy, if the signal's values would be taken in the wrong unit."""
    declared = binding.signal.unit
    if not announced or not declared:
        return None
    announced = announced.strip()[:100]
    if announced in (declared, binding.signal.ignore_unit) or not contradicts(announced, declared):
        return None
    remedy = f'set unit = "{announced}"' if convertible(announced, declared) else "check the signal's address and unit"
    return (
        f'it gives {binding.asset}.{binding.name} in "{announced}", where "{declared}" is expected; {remedy}, '
        f'or if the source is mistaken, set ignore_unit = "{announced}"'
    )
