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

_ODD = 0.03  # the share of cells that may be garbled
_REMEDY = "set good_quality (--good-quality) to the entries that mean good"


def is_opc_quality(cells: pa.ChunkedArray) -> bool:
    """Whether a wide file's column holds OPC qualities, and not a machine's status or a product's quality."""
    index, written = read_names(cells)
    texts = [fold(text) for text in written]
    if "192" in texts:
        fitting = [len(texts) < 20 and text.isdigit() and int(text) < 256 for text in texts]
    else:
        fitting = [text.startswith(("good", "bad", "uncertain")) for text in texts]
    return bool(texts) and bool(np.array(fitting)[index[index >= 0]].mean() >= 1 - _ODD)


def read_quality(cells: pa.ChunkedArray, heading: str, table: Table, options: ReadOptions) -> NDArray[np.uint8]:
    """The Status [n] of each row. An empty cell is good."""
    index, written = read_names(cells)
    if options.good_quality is not None:
        listed = {fold(text) for text in options.good_quality}
        statuses = [Status.GOOD if fold(text) in listed else Status.BAD for text in written]
    else:
        counts = np.bincount(index[index >= 0], minlength=len(written)).tolist()
        statuses = _meanings(dict(zip(written, counts, strict=True)), heading, (index < 0).mean() > 0.5, table)
    return np.array([*statuses, Status.GOOD], np.uint8)[index]


def _meanings(counts: dict[str, int], heading: str, mostly_empty: bool, table: Table) -> list[Status]:
    """For each entry. Whatever is neither a known word nor a code is bad."""
    words = {text: word_status(text) for text in counts}
    codes = {text: code for text in counts if (code := read_code(text)) is not None}
    coded = sum(counts[text] for text in codes)
    unknown = sum(counts[text] for text in counts if text not in codes and words[text] is None)
    meaning = None
    if coded and unknown <= _ODD * coded:
        meaning = _code_meanings(set(codes.values()), heading, mostly_empty, table)
    if meaning is None and [*map(fold, counts)] == ["true"]:
        meaning = {1: Status.GOOD}
    only_faults = (mostly_empty and not codes) or all(word in (Status.UNCERTAIN, Status.BAD) for word in words.values())
    in_words = Status.GOOD in words.values() and coded <= sum(counts.values()) / 2
    if not (meaning or only_faults or in_words):
        shown = ", ".join(list(counts)[:8])
        raise UserError(f'column "{heading}" holds {shown}, whose meaning differs between systems; {_REMEDY}')
    known = words | {text: meaning[code] for text, code in codes.items() if meaning}
    return [Status.BAD if each is None else each for each in known.values()]


def _code_meanings(codes: set[int], heading: str, mostly_empty: bool, table: Table) -> dict[int, Status] | None:
    """None if they could mean several things. A code must not change its meaning with the codes beside it."""
    if re.search(r"(?i)questionable", heading):
        return {code: Status.UNCERTAIN if code else Status.GOOD for code in codes}
    if re.search(r"(?i)valid|good", heading):
        return {code: Status.GOOD if code == 1 else Status.BAD for code in codes}
    # OPC UA would read each of OPC DA's bad codes as good. Ignition has large codes too, but 192 for good.
    if any(not 0 <= code < 2**16 for code in codes) and not any(0 < code <= 192 for code in codes):
        return {code: code_status(code, "opc_ua") for code in codes}
    if any(128 <= code < 192 for code in codes):  # OPC DA does not use these, and to PROFIBUS they are good
        return None
    as_da = {code: code_status(code, "opc_da") for code in codes}
    if Status.GOOD in as_da.values() or set(as_da.values()) == {Status.UNCERTAIN}:
        return as_da
    if codes in ({0}, {1}) and not mostly_empty and not re.search(r"(?i)qual|opc", heading):
        table.notices.append(f'"{heading}" is {min(codes)} throughout, which is taken as good; if not, {_REMEDY}')
        return dict.fromkeys(codes, Status.GOOD)
    return None
