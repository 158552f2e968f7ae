"""Find the table in a lab's CSV file or workbook."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from plantwatch.values.errors import UserError
from plantwatch.values.text import normalised

MAX_BYTES = 8 * 2**20
MAX_UNPACKED_MB = 100
MAX_TITLE_ROWS = 50
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# What Windows and spreadsheets write. Among all encodings, a lone degree sign is too little to choose by.
UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
ENCODINGS = [*UNICODE, "cp1252", "cp1250", "cp1251", "gb18030", "cp932", "cp949"]

Rows = Iterator[list[str]]


class Sheet(NamedTuple):
    header: list[str]
    rows: list[tuple[int, list[str]]]  # with their line numbers; none is empty, or shorter than the header
    separator: str  # empty for a workbook


@lru_cache(maxsize=1024)  # every row repeats its asset and signal
def key(name: str) -> str:
    """What a heading is matched by: "Sample Time" and "sample_time" are the same."""
    return re.sub(r"[\W_]+", "", normalised(name).casefold())


def split_unit(heading: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(.+?) *[(\[](.*)[)\]]", normalised(heading)[:200])
    return (found[1], found[2]) if found else (heading, None)


def read_table(path: Path, score: Callable[[list[str]], int]) -> Sheet | None:
    """The table under the first row with the highest `score` as a header, of any sheet or separator."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"is larger than the limit of {MAX_BYTES >> 20} MB for a lab file; start a new one")
    best, found = 0, None
    try:
        for separator, rows in _sheets(path) if path.suffix.lower() in WORKBOOKS else _splits(path):
            top = list(islice(rows, MAX_TITLE_ROWS))
            for line, row in enumerate(top, 1):
                if (points := score(row)) > best:
                    best = points
                    found = (separator, line, row, top[line:], rows)
        if found is None:
            return None
        separator, line, header, top, rest = found
        body = enumerate([*top, *rest], line + 1)
    except csv.Error as error:
        raise UserError(f"is not a CSV file: {error}") from None
    filled = [(line, row + [""] * (len(header) - len(row))) for line, row in body if any(map(str.strip, row))]
    return Sheet(header, filled, separator)


def _splits(path: Path) -> Iterator[tuple[str, Rows]]:
    import chardet

    data = path.read_bytes()
    telling = b"".join(line for line in data.splitlines(keepends=True) if not line.isascii()) or data
    text = data.decode(chardet.detect(telling, include_encodings=ENCODINGS)["encoding"] or "utf-8", "replace")
    for separator in ",;\t|":
        yield separator, csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _sheets(path: Path) -> Iterator[tuple[str, Rows]]:
    from plantwatch.values.workbook import ERRORS, open_workbook

    try:
        with open_workbook(path, MAX_UNPACKED_MB) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except ERRORS as error:
        raise UserError(f"is not a whole workbook: {error}") from None
    for sheet in sheets:
        yield "", ([str(cell).removesuffix(".0") for cell in row] for row in sheet.to_python(skip_empty_area=False))
