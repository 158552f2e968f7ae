"""Numbers as people and programs write them, in a file or in a payload."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from plantwatch.values.errors import Ambiguous
from plantwatch.values.text import normalised

_MARKS = {".": ",", ",": "."}  # each decimal mark, and the mark that groups thousands beside it
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group} '\u2019]\d{{2,3}})*[{group} '\u2019]\d{{3}})?([{mark}]\d*)?(e[-+]?\d+)?"
    )
    for mark, group in _MARKS.items()
}
# These suit both Python's and Arrow's regular expressions. 12,5 and 1,234.5 each prove a mark; 1,234 proves nothing.
EITHER_MARK = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"
PROVES_MARK = {
    mark: rf"^[-+(\s\d{group}]*[{mark}]\d+([eE][-+]?\d+)?([^\d.,]*|\s\S+)$|^[-+]?\d{{1,3}}([{group}]\d{{3}}){{2,}}$"
    for mark, group in _MARKS.items()
}
MAX_LENGTH = 400  # characters; the longest float64 has fewer


def proven_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some cells prove."""
    telling = [text for text in texts if not re.search(EITHER_MARK, text)]
    return {mark for mark, proof in PROVES_MARK.items() if any(re.search(proof, text) for text in telling)}


def with_mark(text: str, mark: str) -> float | None:
    """The number, if the text is one with this decimal mark."""
    text = normalised(text).lower().replace("\u2013", "-")
    text = re.sub(r"[$€£¥] ?", "", text).strip()
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):
        text = "-" + text.strip("(-)")
    if len(text) <= MAX_LENGTH and _NUMBER[mark].fullmatch(text):
        with suppress(ValueError):
            return float(re.sub(rf"[^-+\de{mark}]", "", text).replace(",", "."))
    return None


def read_number(text: str, mark: str | None = None, remedy: str = "write it with a decimal point only") -> float | None:
    """None for text that is no number. `mark` settles the decimal mark where the text itself does not."""
    point, comma = with_mark(text, "."), with_mark(text, ",")
    if point is None or comma is None or point == comma:
        return {"true": 1.0, "false": 0.0}.get(text.strip().lower(), comma if point is None else point)
    if mark is None and "," in text:
        raise Ambiguous(f'"{text}" could be {comma:g} or {point:g}, with a decimal or a thousands comma; {remedy}')
    return comma if mark == "," else point


def number(value: Any) -> float:
    """Of a value in a payload. NaN for null, for text that is no number or could be two, and for anything else."""
    with suppress(TypeError, ValueError, OverflowError):
        if type(value) is not str or "_" not in value:  # which only Python takes for a part of a number
            return float(value)
    with suppress(Ambiguous):
        if type(value) is str and len(value) <= MAX_LENGTH and (found := read_number(value)) is not None:
            return found
    return math.nan
