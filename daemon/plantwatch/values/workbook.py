"""Open a workbook, unless reading it would take far more memory than its cells are worth.

calamine fills the whole rectangle from A1 to a sheet's last cell, so one stray cell in a far corner costs gigabytes.
"""

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from plantwatch.values.errors import UserError

MAX_UNPACKED_MB = 1024
FEW_CELLS = 2_000_000  # a larger rectangle must have a byte in the file for each of its cells
ERRORS = CalamineError, zipfile.BadZipFile, zlib.error  # of a damaged workbook

Extent = tuple[int, int]  # rows and columns

_XLSX_CELL = re.compile(rb"""<(?:\w+:)?c [^>]*?\br=["']([A-Z]{1,3})(\d{1,9})["'][^>]*(?<!/)>""")  # that is not empty
_XLSB_DIMENSIONS = re.compile(rb"\x94\x01\x10.{4}(.{4}).{4}(.{4})", re.DOTALL)  # the last row and column, from 0
_XLS_DIMENSIONS = re.compile(rb"\x00\x02\x0e\x00..\0\0(..[\0\1]\0).\0(.[\0\1])\0\0", re.DOTALL)  # the same, from 1
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)(?=[\s/>])([^>]*)>")
_ODS_REPEATS = re.compile(rb'-repeated="(\d{1,9})"')


def open_workbook(path: Path, max_unpacked_mb: int = MAX_UNPACKED_MB) -> CalamineWorkbook:
    """Raises UserError past a limit, and one of `ERRORS` for a damaged file."""
    if not zipfile.is_zipfile(path):
        data = path.read_bytes()
        _check(_xls_extents(data), len(data))
        return CalamineWorkbook.from_filelike(io.BytesIO(data))
    # Packed anew, since calamine refuses the zip headers that some spreadsheets write, and reads #N/A as empty.
    packed = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(packed, "w") as new:
        if sum(part.file_size for part in old.infolist()) > max_unpacked_mb << 20:
            raise UserError(f"unpacks to more than {max_unpacked_mb:,} MB; save it as CSV")
        for name in old.namelist():
            part = old.read(name)
            _check(_extents(name, part), len(part))
            new.writestr(name, part.replace(b' t="e"', b' t="str"') if name.endswith(".xml") else part)
    packed.seek(0)
    return CalamineWorkbook.from_filelike(packed)


def _check(extents: Iterator[Extent], size: int) -> None:
    for rows, columns in extents:
        if rows * columns > max(FEW_CELLS, size):
            raise UserError(
                f"has a sheet that is nearly empty but reaches to row {rows:,} and column {_letters(columns)}; "
                "delete the stray cells there (Ctrl+End finds them), or save the table as CSV"
            )


def _extents(name: str, part: bytes) -> Iterator[Extent]:
    if name == "content.xml":
        yield from _ods_extents(part)
    elif name.endswith(".xml"):
        yield _xlsx_extent(part)
    elif "worksheets/" in name and name.endswith(".bin") and (found := _XLSB_DIMENSIONS.search(part[:1000])):
        yield int.from_bytes(found[1], "little") + 1, int.from_bytes(found[2], "little") + 1


def _xlsx_extent(part: bytes) -> Extent:
    """By the cells themselves: the stated dimension is often missing, or counts cells that only have a colour."""
    rows, columns = {b"0"}, {b""}
    for cell in _XLSX_CELL.finditer(part):
        columns.add(cell[1])
        rows.add(cell[2])
    return max(map(int, rows)), max(map(_number, columns))


def _xls_extents(data: bytes) -> Iterator[Extent]:
    for found in _XLS_DIMENSIONS.finditer(data):
        yield struct.unpack("<IH", found[1] + found[2])


def _ods_extents(part: bytes) -> Iterator[Extent]:
    """Each time that a sheet's extent grows."""
    row = column = widest = 0
    for tag in _ODS_TAG.finditer(part):
        repeats = int(found[1]) if (found := _ODS_REPEATS.search(tag[2])) else 1
        if tag[1] == b"-row":
            row = row + repeats
            column = 0
        elif tag[1] == b"-cell":
            column += repeats
            if b"value-type" in tag[2]:
                widest = max(widest, column)
                yield row, widest
        else:
            row = widest = 0


def _number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""
