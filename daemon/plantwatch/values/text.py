"""Text without the differences that nobody means."""

import re
import unicodedata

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
