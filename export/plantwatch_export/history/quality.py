"""What the entries of a quality column mean."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from plantwatch.values.errors import UserError
from plantwatch.values.quality import Status, code_status, read_code, word_status
from plantwatch.values.text import fold
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.history.values import read_names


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
    codes = [code for text in texts if (code := read_code(text)) is not None]
    words = [word_status(text) for text in texts]
    only_faults = (mostly_empty and not codes) or all(word in (uncertain, bad) for word in words)
    if only_faults or good in words:
        return [bad if word is None else word for word in words]
    if len(codes) == len(texts):
        if re.search(r"(?i)questionable", heading):
            return [uncertain if code else good for code in codes]
        if re.search(r"(?i)valid|good", heading):
            return [good if code == 1 else bad for code in codes]
        if any(not 0 <= code < 2**16 for code in codes):
            return [code_status(code, "opc_ua") for code in codes]
        if any(code_status(code, "opc_da") == good for code in codes):
            return [code_status(code, "opc_da") for code in codes]
    remedy = "set good_quality (--good-quality) to the entries that mean good"
    if len(texts) == 1 and not mostly_empty:
        table.notices.append(f'"{heading}" is {texts[0]} throughout, which is taken as good; if not, {remedy}')
        return [good]
    raise UserError(f'column "{heading}" holds {", ".join(texts[:8])}, whose meaning differs between systems; {remedy}')
