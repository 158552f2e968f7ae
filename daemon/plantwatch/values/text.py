"""Text without the differences that nobody means, and lists of names for people."""

import re
import unicodedata
from collections.abc import Sequence

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ufeff\u200b]")


def tidy(text: str) -> str:
    """Text without what cannot be seen: outer space, line breaks, control codes and accents stored apart."""
    if text.isascii() and text.isprintable() and " " not in text:
        return text
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def fold(text: str) -> str:
    """The form in which two spellings of one word are equal."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().removesuffix(".")


def normalised(text: str) -> str:
    """Without full-width forms, typographic minus signs and outer spaces."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def listed(names: Sequence[str], most: int = 3) -> str:
    """`a, b, c and 2 more`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
