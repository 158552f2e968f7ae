"""What the entries of a quality column mean."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.engine.log import Status
from plantwatch.values.errors import UserError
from plantwatch_export.history.names import fold
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.history.values import read_names

_GOOD = re.compile(r"good.*|ok|valid|normal|gut|g")
_UNCERTAIN = re.compile(r"uncertain.*|questionable|doubtful|suspect|substituted|unsicher|u")
_BAD = re.compile(r"bad.*|invalid|schlecht|b")


def _code(text: str) -> int | None:
    match = re.fullmatch(r"(0x[0-9a-f]+)|(-?\d+)([.,]0*)?", text)
    return (int(match[1], 16) if match[1] else int(match[2])) if match else {"true": 1, "false": 0}.get(text)


def is_opc_quality(cells: pa.ChunkedArray) -> bool:
    """Whether a wide file's column holds OPC qualities, and not a machine's status or a product's quality."""
    texts = [fold(text) for text in read_names(cells)[1]]
    if "192" in texts:
        return len(texts) < 20 and all(text.isdigit() and int(text) < 256 for text in texts)
    return bool(texts) and all(text.startswith(("good", "bad", "uncertain")) for text in texts)


def read_quality(cells: pa.ChunkedArray, heading: str, table: Table, options: ReadOptions) -> NDArray[np.uint8]:
    """The Status [n] of each row. An empty cell is good."""
    index, written = read_names(cells)
    texts = [fold(text) for text in written]
    statuses = _meanings(texts, heading, (index < 0).mean() > 0.5, table, options)
    return np.array([*statuses, Status.GOOD], np.uint8)[index]


def _meanings(texts: list[str], heading: str, mostly_empty: bool, table: Table, options: ReadOptions) -> list[Status]:
    good, uncertain, bad = Status.GOOD, Status.UNCERTAIN, Status.BAD
    if options.good_quality is not None:
        listed = {fold(text) for text in options.good_quality}
        return [good if text in listed else bad for text in texts]
    codes = [code for text in texts if (code := _code(text)) is not None]
    only_faults = (mostly_empty and not codes) or all(
        _BAD.fullmatch(text) or _UNCERTAIN.fullmatch(text) for text in texts
    )
    if only_faults or any(map(_GOOD.fullmatch, texts)):
        return [good if _GOOD.fullmatch(text) else uncertain if _UNCERTAIN.fullmatch(text) else bad for text in texts]
    if len(codes) == len(texts):
        if re.search(r"(?i)questionable", heading):
            return [uncertain if code else good for code in codes]
        if re.search(r"(?i)valid|good", heading):
            return [good if code == 1 else bad for code in codes]
        if any(not 0 <= code < 2**16 for code in codes):  # OPC UA: the top two of 32 bits
            return [(good, uncertain, bad, bad)[code >> 30 & 3] for code in codes]
        if any(code & 0xC0 == 0xC0 for code in codes):  # OPC DA: the top two of the low 8 bits
            return [(bad, uncertain, bad, good)[code >> 6 & 3] for code in codes]
    remedy = "set good_quality (--good-quality) to the entries that mean good"
    if len(texts) == 1 and not mostly_empty:
        table.notices.append(f'"{heading}" is {texts[0]} throughout, which is taken as good; if not, {remedy}')
        return [good]
    raise UserError(f'column "{heading}" holds {", ".join(texts[:8])}, whose meaning differs between systems; {remedy}')
