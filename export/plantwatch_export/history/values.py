"""A column of cells as numbers or labels."""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from plantwatch.values.errors import UserError, at
from plantwatch.values.numbers import EITHER_MARK, PROVES_MARK, read_number, with_mark
from plantwatch.values.text import fold, tidy
from plantwatch.values.units import conversion, convertible
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.terminal import counted

# Never a label. Words that could be one (Shutdown, None, Bad) are bad samples only among numbers.
_STATUS = re.compile(
    r"#.*[!?]|#?n/a|#+|-+|\?+|-?(nan|inf|infinity)|null|bad (input|data|total|quality)|i/o timeout"
    r"|no (data|sample|result)"
    r"|comm fail|calc failed|scan off|pt created|intf shut|not connect|arc off-line|(over|under) range|\[-\d+\].*"
)
_SET_DECIMAL = "set decimal (--decimal , or --decimal .)"
_GLANCE = 16  # cells
_FRACTION = re.compile(r"-?(0\.|\d+\.(?!\d{3}$))0*[1-9]\d*")  # 1.234 could be thousands
_MOST_UNITS = 8  # in one column
_WITH_UNIT = re.compile(r"(.*\d)\s*(?![eE][-+]?\d+$)([^\d\s.,:+-]\S{0,11})")


@dataclass(frozen=True)
class Values:
    value: NDArray[np.float64]  # [n] NaN where bad or empty
    present: NDArray[np.bool_] | None  # [n] False where empty; None if no cell is
    labels: tuple[str, ...] = ()
    unit: str | None = None  # where every number is followed by it


def sample(cells: pa.ChunkedArray, count: int) -> pa.Array:
    """Up to about `count` filled cells, in short stretches from all over a column."""
    if cells.null_count > count // 10:
        cells = cells.drop_null()
    if len(cells) <= count:
        return cells.combine_chunks().drop_null()
    step = max(len(cells) // 10, count // 10 + 1)
    found = pa.concat_arrays(
        [chunk for start in range(0, len(cells), step) for chunk in cells.slice(start, count // 10 + 1).chunks]
        or [pa.array([], cells.type)]
    )
    return found.drop_null()


def is_measured(cells: pa.ChunkedArray) -> bool:
    """A glance that settles most columns of a wide file: its first cells can only be fractions with a point."""
    if not (pa.types.is_string(cells.type) or pa.types.is_floating(cells.type)):
        return False
    first = cells.slice(0, _GLANCE).to_pylist()
    if pa.types.is_floating(cells.type):
        return sum(1 for each in first if each and each % 1) * 2 > _GLANCE
    return sum(1 for each in first if each and _FRACTION.fullmatch(each)) * 2 > _GLANCE


def _marks(cells: pa.ChunkedArray) -> set[str]:
    """The decimal marks that a column's numbers prove; `proven_marks`, a column at a time."""
    if not pa.types.is_string(cells.type):
        return set()
    cells = sample(cells, 1000)
    either = pc.match_substring_regex(cells, EITHER_MARK)
    unsure, telling = cells.filter(either), cells.filter(pc.invert(either))
    marks = set()
    for mark, proof in PROVES_MARK.items():
        proofs = pc.match_substring_regex(telling, proof).true_count
        # One mistyped 1,5 must not make thousands of a whole column like 1.234.
        against = len(unsure) - pc.match_substring(unsure, mark).true_count
        if proofs > 2 or proofs * 20 > against:
            marks.add(mark)
    return marks


def _decimal(cells: pa.ChunkedArray, name: str, table: Table) -> str | None:
    """The column's own decimal mark, else the file's. None leaves each cell to speak for itself."""
    some = sample(cells, 1000)
    if not pc.match_substring_regex(some, "[.,]").true_count:
        return None
    if own := _marks(cells):
        return own.pop() if len(own) == 1 else None
    either = some.filter(pc.match_substring_regex(some, EITHER_MARK))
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


def read_values(
    cells: pa.ChunkedArray, name: str, table: Table, options: ReadOptions, rows: NDArray[np.intp] | None = None
) -> Values:
    """Numbers, with anything else among them as NaN; or labels, if the column is mostly words.

    `rows` are those of the table that the cells come from, if not all.
    """
    present = cells.is_valid().to_numpy() if cells.null_count else None
    if not pa.types.is_string(cells.type):
        return Values(cells.cast(pa.float64(), safe=False).to_numpy(), present)
    if options.decimal != "," and is_measured(cells):
        with suppress(pa.ArrowInvalid):
            return Values(_cast(cells, ".").to_numpy(), present)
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
    texts = [tidy(text) for text in others.dictionary.to_pylist()]
    index = np.full(len(cells), -1)  # into `texts`; -1 for a plain number
    index[~is_plain] = others.indices.to_numpy()
    counts = np.bincount(index[~is_plain], minlength=len(texts)).tolist()
    digits, unit_of, units = _split_units(texts, counts, int(np.count_nonzero(value[is_plain])))
    with at(name):
        numbers = [read_number(text, mark, _SET_DECIMAL) for text in digits]
    value[~is_plain] = np.array([math.nan if number is None else number for number in numbers])[index[~is_plain]]
    present = np.array([*map(bool, texts), True])[index]

    is_word = [bool(text) and number is None for text, number in zip(texts, numbers, strict=True)]
    words: Counter[str] = Counter()
    for text, count in compress(zip(texts, counts, strict=True), is_word):
        words[text] += count
    if _are_labels(words, value[np.isfinite(value)]):
        return read_labels(cells, name, table)
    if words:
        shown = ", ".join(f'"{word[:40]}"' for word, _ in words.most_common(3)) + (", ..." if len(words) > 3 else "")
        first = _first(np.array([*is_word, False])[index], table, rows)
        problem = f"{counted(words.total(), 'bad sample')} with text for a number"
        table.notices.append(f"{name}: {problem} ({shown}; first: {first})")
    values = Values(value, None if present.all() else present)
    return in_one_unit(values, np.array([*unit_of, -1])[index], units, name, table, rows) if units else values


def _first(cells: NDArray[np.bool_], table: Table, rows: NDArray[np.intp] | None) -> str:
    first = int(cells.argmax())
    return table.place(first if rows is None else int(rows[first]))


def _are_labels(words: Counter[str], numbers: NDArray[np.float64]) -> bool:
    """Among measurements any word is a status; only a few numbers among many words are labels themselves."""
    unknown = {word: count for word, count in words.items() if not _STATUS.fullmatch(fold(word))}
    states = {fold(word) for word in unknown} - ({"bad", "shutdown", "error"} if len(numbers) else {"bad"})
    codes = len(numbers) < sum(unknown.values()) and len(np.unique(numbers)) <= len(unknown) and not (numbers % 1).any()
    usual = [word for word, count in unknown.items() if count > 10 * len(numbers) and not re.search(r"\d", word)]
    strays = len(numbers) <= 3 and len(usual) > 1
    return bool(states) and (codes or strays)


def _split_units(texts: list[str], counts: list[int], plain: int) -> tuple[list[str], list[int], list[str]]:
    """Where a column's numbers are written like `12.5 bar`: each text's number, its unit's index or -1, and the units.

    Texts like 1A, 1B and 2A are labels, and are left whole. `plain` counts the cells without a unit.
    """
    found = [_WITH_UNIT.fullmatch(text) for text in texts]
    found = [each if each and any(with_mark(each[1], mark) is not None for mark in ".,") else None for each in found]
    usage: Counter[str] = Counter()
    for each, count in zip(found, counts, strict=True):
        usage.update({each[2]: count} if each else {})
    if usage.total() <= plain:
        return texts, [-1] * len(texts), []
    units = [unit for unit, _ in usage.most_common()]
    kin = [unit for unit in units[:_MOST_UNITS] if convertible(unit, units[0])]
    if sum(usage[unit] for unit in kin) < 0.8 * usage.total() and sum(map(bool, found)) < 10 * len(units):
        return texts, [-1] * len(texts), []
    found = [each if each and each[2] in kin else None for each in found]
    digits = [each[1].strip() if each else text for each, text in zip(found, texts, strict=True)]
    return digits, [kin.index(each[2]) if each else -1 for each in found], kin


def in_one_unit(
    values: Values, unit: NDArray[np.int64], units: list[str], name: str, table: Table, rows: NDArray[np.intp] | None
) -> Values:
    """Convert to the most usual unit. `unit: [n]` is each value's index into `units`, or -1 where it states none."""
    counts = np.bincount(unit[unit >= 0], minlength=len(units))
    if not counts.any():
        return values
    usual, value = units[counts.argmax()], values.value
    for number in np.flatnonzero(counts).tolist():
        own, cells = units[number], unit == number
        if not convertible(own, usual):
            if counts[number] > 0.05 * counts.sum():
                remedy = "export it in one unit, or if these name machines, set run_column (--run-column)"
                raise UserError(f"{name} is in both {usual} and {own}; {remedy}")
            value = np.where(cells, np.nan, value)
            problem = f'{counted(counts[number], "bad sample")} in "{own}" among "{usual}"'
            table.notices.append(f"{name}: {problem} (first: {_first(cells, table, rows)})")
        elif (factors := conversion(own, usual)) != (1, 0):
            unsure = (unit < 0) & (value != 0)  # a bare number could be in either
            value = np.where(cells, value * factors[0] + factors[1], np.where(unsure, np.nan, value))
            table.notices.append(f'{name}: {counted(counts[number], "sample")} in "{own}" converted to "{usual}"')
    return replace(values, value=value, unit=values.unit or usual)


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
