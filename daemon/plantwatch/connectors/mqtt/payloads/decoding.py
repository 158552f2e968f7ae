"""From what a payload holds to a signal's number: hexadecimal, bit fields and scaling."""

import math
import re
from typing import Any

from plantwatch.connectors.mqtt.payloads.gateways import is_hex_key
from plantwatch.engine.settings import Signal
from plantwatch.values.errors import UserError
from plantwatch.values.numbers import number

MAX_BITS = 256  # IO-Link's longest process data
_HEX = re.compile(r"(?:0x)?([0-9a-f]{1,64})", re.IGNORECASE)
_BYTES = re.compile(r"([0-9a-f]{2}){1,32}", re.IGNORECASE)


def check_decoding(signal: Signal) -> None:
    if signal.bits and not 0 <= signal.bits[0] <= signal.bits[1] < MAX_BITS:
        raise UserError(f"bits must be [lowest, highest], from 0 to {MAX_BITS - 1}")
    if signal.signed and not signal.bits and signal.encoding != "hex":
        raise UserError('"signed" needs "bits", such as [0, 15], or encoding = "hex"')
    if not signal.scale or not math.isfinite(signal.scale + signal.offset):
        raise UserError('"scale" and "offset" must be finite, and "scale" may not be zero')


def proves_hex(text: str) -> bool:
    """Whole bytes with both digits and letters. 03E8 and 1E10 are decimal numbers too, but nobody writes those so."""
    if text[:2].lower() == "0x":
        return bool(_HEX.fullmatch(text))
    return not text.isdecimal() and not text.isalpha() and bool(_BYTES.fullmatch(text))


def may_be_hex(text: str) -> bool:
    """Also whole bytes with a leading zero, such as 0410."""
    return proves_hex(text) or (len(text) >= 4 and text[0] == "0" and bool(_BYTES.fullmatch(text)))


def changes_numbers(signal: Signal) -> bool:
    return bool(signal.encoding == "hex" or signal.bits or signal.scale != 1 or signal.offset)


class HexSeen(ValueError):
    """Text that may be hexadecimal, in a signal that does not say."""


class Decoder:
    """Of one signal. It remembers having seen hex, since most hex values would pass for decimal ones."""

    __slots__ = "_always_hex", "_hex_length", "_signal"

    def __init__(self, signal: Signal) -> None:
        self._signal = signal
        self._always_hex = is_hex_key(signal.field or signal.tag or signal.topic or "")
        self._hex_length = 0

    def read(self, value: Any) -> float:
        """NaN for what is no number. Raises HexSeen."""
        signal = self._signal
        if signal.encoding == "hex":
            found = _HEX.fullmatch(str(value).strip()) if type(value) in (str, int) else None
            raw = self._cut(int(found[1], 16), 4 * len(found[1])) if found else math.nan
        else:
            if type(value) is str and not signal.encoding and "." not in value:
                self._refuse_hex(value)
            raw = number(value)
            if signal.bits:
                whole = value if type(value) is int else int(raw) if raw.is_integer() else None
                raw = math.nan if whole is None else self._cut(whole, MAX_BITS)
        return raw * signal.scale + signal.offset

    def _cut(self, whole: int, width: int) -> float:
        low, high = self._signal.bits or (0, width - 1)
        if high >= width:
            return math.nan
        size = high - low + 1
        field = (whole >> low) & ((1 << size) - 1)
        is_negative = self._signal.signed and field >> (size - 1)
        return float(field - (1 << size) if is_negative else field)

    def _refuse_hex(self, text: str) -> None:
        if may_be_hex(text):
            self._hex_length = len(text)
        elif not ((self._always_hex or len(text) == self._hex_length) and _HEX.fullmatch(text)):
            return
        raise HexSeen('the value may be hexadecimal; give the signal encoding = "hex", or else encoding = "decimal"')
