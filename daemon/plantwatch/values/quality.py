"""What quality words and codes mean, in a file or in a payload."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Any, Literal

from plantwatch.values.settings import Settings
from plantwatch.values.text import fold

QualityCodes = Literal["opc_da", "opc_ua", "siemens"]


class OwnCodes(Settings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The codes or words of a publisher that follows no convention. Any other is bad."""

    good: tuple[bool | int | str, ...]
    uncertain: tuple[bool | int | str, ...] = ()


class Status(IntEnum):
    """Recordings store the numbers: add, never renumber."""

    GOOD = 0
    UNCERTAIN = 1
    BAD = 2
    LINK_DOWN = 3  # an event, not a value: the signal is bad until its next sample or LINK_UP
    LINK_UP = 4  # an event: a value that is still within its max_age counts again
    LINK_DOUBTED = 5  # as LINK_DOWN, but no change is being missed, so LINK_UP brings back any value


_WORDS = {
    Status.GOOD: re.compile(r"good.*|ok|valid|normal|gut|g"),
    Status.UNCERTAIN: re.compile(r"(uncertain|questionable).*|doubtful|suspect|substituted|unsicher|u"),
    Status.BAD: re.compile(r"bad.*|invalid|schlecht|b"),
}
_CODE = re.compile(r"(?P<hex>0x[0-9a-f]+)|(?P<whole>-?\d{1,20})([.,]0*)?")


def word_status(text: str) -> Status | None:
    """None for text that is no known word."""
    folded = fold(text)
    return next((status for status, words in _WORDS.items() if words.fullmatch(folded)), None)


def read_code(text: str) -> int | None:
    """A whole number, in decimal or after 0x. `true` is 1 and `false` 0."""
    folded = fold(text)
    if found := _CODE.fullmatch(folded):
        return int(found["hex"], 16) if found["hex"] else int(found["whole"])
    return {"true": 1, "false": 0}.get(folded)


def code_status(code: int, codes: QualityCodes) -> Status:
    if codes == "opc_ua":  # the top two of 32 bits
        return Status(min(code >> 30 & 3, Status.BAD))
    if codes == "siemens":  # the two bits that PROFIBUS has for a quality
        return {1: Status.UNCERTAIN, 2: Status.GOOD, 3: Status.GOOD}.get(code, Status.BAD)
    if code >> 30 == 1:  # Ignition keeps OPC DA's 192 for good, and marks the rest as OPC UA does
        return Status.UNCERTAIN
    # Codes above 255 are a vendor's own. Sparkplug's 500 is stale, though its low byte would pass for good.
    return Status.GOOD if 192 <= code < 256 else Status.UNCERTAIN if 64 <= code < 128 else Status.BAD


def status(quality: Any, codes: QualityCodes = "opc_da") -> Status:
    """Of a flag, word or code that stands alone. Whatever is not known to mean good or uncertain is bad."""
    if quality is None or quality is True:
        return Status.GOOD
    if type(quality) is str:
        return _text_status(quality[:100], codes)
    if type(quality) is int or (type(quality) is float and quality.is_integer()):
        return code_status(int(quality), codes)
    return Status.BAD


def own_status(quality: Any, codes: OwnCodes) -> Status:
    said = _comparable(quality)
    if said in map(_comparable, codes.good):
        return Status.GOOD
    return Status.UNCERTAIN if said in map(_comparable, codes.uncertain) else Status.BAD


def _comparable(quality: Any) -> int | str:
    code = read_code(str(quality))
    return fold(str(quality)) if code is None else code


@lru_cache(maxsize=1024)
def _text_status(text: str, codes: QualityCodes) -> Status:
    if (known := word_status(text)) is not None:
        return known
    if fold(text) in ("true", "false"):
        return Status.GOOD if fold(text) == "true" else Status.BAD
    code = read_code(text)
    return Status.BAD if code is None else code_status(code, codes)
