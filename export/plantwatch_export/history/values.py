"""A column of cells as numbers or labels."""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from plantwatch.values.errors import at
from plantwatch.values.numbers import EITHER_MARK, PROVES_MARK, read_number, with_mark
from plantwatch.values.text import fold, tidy
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.terminal import counted

# Never a label. Words that could be one (Shutdown, None, Bad) are bad samples only among numbers.
_STATUS = re.compile(
    r"#.*[!?]|#?n/a|#+|-+|\?+|-?(nan|inf|infinity)|null|bad (input|data|total|quality)|i/o timeout"
    r"|no (data|sample|result)"
    r"|comm fail|calc failed|scan off|pt created|intf shut|not connect|arc off-line|(over|under) range|\[-\d+\].*"
)
_SET_DECIMAL = "set decimal (--decimal , or --decimal .)"
_WITH_UNIT = re.compile(r"(.*\d)\s*(?![eE][-+]?\d+$)([^\d\s.,:+-]\S{0,11})")


@dataclass(frozen=True)
class Values:
    value: NDArray[np.float64]  # [n] NaN where bad or empty
    present: NDArray[np.bool_] | None  # [n] False where empty; None if no cell is
    labels: tuple[str, ...] = ()
    unit: str | None = None  # where every number is followed by it


def sample(cells: pa.ChunkedArray, count: int) -> pa.Array:
    """Up to about `count` filled cells, in short stretches from all over a column."""
    cells = cells.drop_null() if cells.null_count else cells
    step = max(len(cells) // 10, count // 10 + 1)
    return pa.concat_arrays(
        [chunk for start in range(0, len(cells), step) for chunk in cells.slice(start, count // 10 + 1).chunks]
        or [pa.array([], cells.type)]
    )


def _marks(cells: pa.ChunkedArray) -> set[str]:
    """The decimal marks that a column's numbers prove; `proven_marks`, a column at a time."""
    if not pa.types.is_string(cells.type):
        return set()
    cells = sample(cells, 1000)
    cells = cells.filter(pc.invert(pc.match_substring_regex(cells, EITHER_MARK)))
    return {mark for mark, proof in PROVES_MARK.items() if pc.any(pc.match_substring_regex(cells, proof)).as_py()}


def _decimal(cells: pa.ChunkedArray, name: str, table: Table) -> str | None:
    """The column's own decimal mark, else the file's. None leaves each cell to speak for itself."""
    if own := _marks(cells):
        return own.pop() if len(own) == 1 else None
    either = sample(cells, 1000)
    either = either.filter(pc.match_substring_regex(either, EITHER_MARK))
    if not len(either):
        return None
    if table.marks is None:
        table.marks = set().union(*map(_marks, table.columns.values()))
    example = either[0].as_py().strip()
    written = "," if "," in example else "."
    mark = next(iter(table.marks)) if len(table.marks) == 1 else None
    if mark is None and table.separator == ";":
        mark = written
    if mark is not None and (mark != written or not table.marks):
        reading = with_mark(example, mark)
        table.notices.append(f'{name}: "{example}" is read as {reading:g}; if that is wrong, set decimal (--decimal)')
    return mark


def _cast(cells: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    """Raises ArrowInvalid unless every cell is a plain number."""
    if mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            raise pa.ArrowInvalid("thousands")
        cells = pc.replace_substring(cells, ",", ".")
    return cells.cast(pa.float64())


def read_values(cells: pa.ChunkedArray, name: str, table: Table, options: ReadOptions) -> Values:
    """Numbers, with anything else among them as NaN; or labels, if the column is mostly words."""
    present = cells.is_valid().to_numpy() if cells.null_count else None
    if not pa.types.is_string(cells.type):
        return Values(cells.cast(pa.float64(), safe=False).to_numpy(), present)
    mark = options.decimal or _decimal(cells, name, table)
    with suppress(pa.ArrowInvalid):
        _cast(sample(cells, 200), mark)  # a few cells first, since failing is slow
        return Values(_cast(cells, mark).to_numpy(), present)

    cells = pc.utf8_trim(cells.fill_null(""), ' \t"')
    plain = pc.match_substring_regex(cells, rf"^[-+]?\d+([{mark or '.'}]\d+)?([eE][-+]?\d+)?$")
    is_plain = plain.to_numpy()
    value = np.full(len(cells), np.nan)
    value[is_plain] = pc.replace_substring(cells.filter(plain), ",", ".").cast(pa.float64()).to_numpy()
    others = pc.dictionary_encode(cells.filter(pc.invert(plain)).combine_chunks())
    index, texts = others.indices.to_numpy(), [tidy(text) for text in others.dictionary.to_pylist()]
    unit = None if is_plain.any() else _common_unit(texts)
    with at(name):
        numbers = [read_number(text.removesuffix(unit or "").strip(), mark, _SET_DECIMAL) for text in texts]
    value[~is_plain] = np.array([math.nan if number is None else number for number in numbers])[index]
    present = is_plain.copy()
    present[~is_plain] = np.array([bool(text) for text in texts], bool)[index]

    words: Counter[str] = Counter()
    for text, number, count in zip(texts, numbers, np.bincount(index).tolist(), strict=True):
        if text and number is None:
            words[text] += count
    unknown = {word: count for word, count in words.items() if not _STATUS.fullmatch(fold(word))}
    finite = value[np.isfinite(value)]
    # Among measurements any word is a status; only a few whole numbers among many words are labels themselves.
    few = len(finite) < sum(unknown.values()) and len(np.unique(finite)) <= len(unknown) and not (finite % 1).any()
    if few and {fold(word) for word in unknown} - ({"bad", "shutdown", "error"} if len(finite) else {"bad"}):
        return read_labels(cells, name, table)
    if words:
        listed = ", ".join(f'"{word[:40]}"' for word, _ in words.most_common(3)) + (", ..." if len(words) > 3 else "")
        table.notices.append(f"{name}: {counted(words.total(), 'bad sample')} with text for a number ({listed})")
    return Values(value, None if present.all() else present, unit=unit)


def _common_unit(texts: list[str]) -> str | None:
    """The unit, if one follows all the numbers as in `12.5 bar`."""
    matches = [match for text in texts if (match := _WITH_UNIT.fullmatch(text))]
    units = {match[2] for match in matches if any(with_mark(match[1], mark) is not None for mark in ".,")}
    return units.pop() if len(units) == 1 else None


def read_names(cells: pa.ChunkedArray) -> tuple[NDArray[np.int64], list[str]]:
    """A column as indices [n] into its distinct texts, in order of appearance; -1 where empty."""
    encoded = pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode")
    names = {"": -1}
    texts = (tidy(text or "").strip('"') for text in encoded.dictionary.cast(pa.string()).to_pylist())
    codes = np.array([names.setdefault(text, len(names) - 1) for text in texts], np.int64)
    return codes[encoded.indices.to_numpy()], list(names)[1:]


def read_labels(cells: pa.ChunkedArray, name: str, table: Table) -> Values:
    """Words as indices into their sorted list. Spellings that differ only in letter case are one label."""
    index, texts = read_names(cells)
    usual: dict[str, str] = {}
    counts = dict(zip(texts, np.bincount(index[index >= 0], minlength=len(texts)).tolist(), strict=True))
    for text in sorted(texts, key=lambda text: (-counts[text], len(text.encode()), text != fold(text))):
        if not _STATUS.fullmatch(fold(text)) and usual.setdefault(fold(text), text) != text:
            table.notices.append(f'{name}: "{text}" is read as "{usual[fold(text)]}"')
    labels = sorted(usual.values())
    codes = {fold(label): code for code, label in enumerate(labels)}
    value = np.array([*(codes.get(fold(text), math.nan) for text in texts), math.nan])[index]
    return Values(value, None if (index >= 0).all() else index >= 0, tuple(labels))
