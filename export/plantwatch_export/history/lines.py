"""The lines of a text file, and those among them that are damaged."""

import codecs
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import chardet

from plantwatch.values.errors import UserError
from plantwatch.values.table import ENCODINGS

BLOCK_BYTES = 2**22
MAX_LINE_BYTES = 2**20
MOST_LINES_IN_CELL = 30
_CONTROLS = bytes([*range(9), *range(13, 26), *range(28, 32)])  # but for the end-of-file mark and colour codes
_STRAY = re.compile(f"[{_CONTROLS.decode()}\ufffd]").search

_HAS_TIME = re.compile(r"\d:\d\d|\d{9}|\d[-/.]\d\d?[-/.]\d").search


class TextFile:
    """A file in blocks of whole lines that end in a plain line feed. Bytes that are no text become U+FFFD."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        with path.open("rb") as file:
            self._first = file.read(BLOCK_BYTES)
            try:
                self.encoding = codecs.lookup(encoding or _encoding(self._first, file)).name
                "".encode(self.encoding)
            except LookupError:
                raise UserError(f'encoding: "{encoding}" is not known; try utf-8, cp1252 or gb18030') from None

    def blocks(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self.encoding)("replace")
        rest, end = "", None
        for data in self._bytes():
            try:
                text = rest + decoder.decode(data, final=not data)
            except UnicodeError as error:
                raise UserError(f"is not {self.encoding} text ({error}); set encoding (--encoding)") from None
            if end is None:
                text = text.removeprefix("\ufeff")
                end = "\r" if text.count("\r", 0, 2**12) > 3 * text.count("\n", 0, 2**12) else "\n"
            cut = text.rfind(end) + 1 if data else len(text)
            block, rest = text[:cut], text[cut:]
            if len(rest) >= MAX_LINE_BYTES and rest.strip("\0"):
                raise UserError("has a line of over 1 MiB, so it is not a table of samples")
            if "\r" in block:
                block = block.replace("\r\r\n", "\n").replace("\r\n", "\n").replace(end, "\n").removesuffix("\r")
            if block:
                yield block if block.endswith("\n") else block + "\n"

    def _bytes(self) -> Iterator[bytes]:
        """The last is empty."""
        if self._first:
            yield self._first
        if len(self._first) == BLOCK_BYTES:
            with self.path.open("rb") as file:
                file.seek(BLOCK_BYTES)
                yield from iter(lambda: file.read(BLOCK_BYTES), b"")
        yield b""


def _encoding(block: bytes, file: BinaryIO) -> str:
    """Digits say nothing of an encoding, so the detector is shown the first lines that hold more than ASCII."""
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in block[:2]:
        return _detect(block[: 2**12])
    while block.isascii():
        if not (block := file.read(BLOCK_BYTES)):
            return "utf-8"
    lines = block.splitlines(keepends=True)
    # Stray bytes in a few rows say nothing either. A heading does, and so does a word or a degree sign.
    top = next((index for index, line in enumerate(lines) if re.match(rb'"?\d.*\d:\d\d', line)), len(lines))
    heads = [line for line in lines[:top] if not line.isascii()]
    rows = [line for line in lines[top:] if not line.isascii()]
    if len(rows) <= max(3, len(lines) // 100):
        rows = [line for line in rows if re.search(rb"[A-Za-z]{2}[\x80-\xff]{1,2}[a-z]|\xb0[CF]", line)]
    telling = [line for line in (heads + rows)[:1000] if not _has_controls(line.rstrip())]
    return _detect(b"".join(telling)[: 2**14]) if telling and not _is_utf8(telling[0]) else "utf-8"


def _is_utf8(line: bytes) -> bool:
    return "\ufffd" not in line.decode(errors="replace")


@lru_cache(maxsize=64)  # the files of one logger have one header
def _detect(sample: bytes) -> str:
    return chardet.detect(sample, include_encodings=ENCODINGS)["encoding"] or "utf-8"


def _has_controls(data: bytes) -> bool:
    return any(control in data for control in _CONTROLS)


def has_stray_bytes(data: bytes) -> bool:
    """`data` is text from `TextFile`, as UTF-8."""
    return _has_controls(data) or (not data.isascii() and "\ufffd".encode() in data)


def mend(lines: list[str], separator: str) -> dict[int, str]:
    """Make each row one line, and empty the damaged ones. Returns what was wrong with those, by index."""
    mark = re.escape(separator)
    cell = rf'(?>"(?:[^"]|"")*+"|(?!"))[^{mark}]*+'  # a quote counts only at the start of a cell
    closed = re.compile(rf"{cell}(?:{mark}{cell})*+").fullmatch
    faults = {}
    for index, line in enumerate(lines):
        if _STRAY(line):
            faults[index] = "holds bytes that are not text"
            lines[index] = ""
        elif '"' in line and not closed(line):
            whole = line
            for last, more in enumerate(lines[index + 1 : index + MOST_LINES_IN_CELL], index + 1):
                if _HAS_TIME(line) and _HAS_TIME(more) and more.count(separator) >= line.count(separator):
                    break  # the next row, not the rest of a cell
                if closed(whole := f"{whole} {more}"):
                    lines[index : last + 1] = [whole, *[""] * (last - index)]
                    break
            if lines[index] is line:
                faults[index] = "opens a quote that is never closed"
                lines[index] = ""
    return faults
