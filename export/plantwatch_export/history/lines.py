"""The lines of a text file, and those among them that are damaged."""

import codecs
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import chardet
import numpy as np

from plantwatch.values.errors import UserError
from plantwatch.values.table import ENCODINGS

BLOCK_BYTES = 2**21
MAX_LINE_BYTES = 2**20
LONG_LINE = "has a line of over 1 MiB, so it is not a table of samples"
_PLAIN = b"+1,\x1b$B;\n~{"  # with what begins an escape in encodings that have them
MOST_LINES_IN_CELL = 30
_CONTROLS = bytes([*range(9), *range(13, 26), *range(28, 32)])  # but for the end-of-file mark and colour codes
_STRAY = re.compile(f"[{_CONTROLS.decode()}\ufffd]").search

_HAS_TIME = re.compile(r"\d:\d\d|\d{9}|\d[-/.]\d\d?[-/.]\d").search


class TextFile:
    """A file as UTF-8, in blocks of whole lines that end in a line feed. Bytes that are no text become U+FFFD."""

    def __init__(self, path: Path, first: bytes, encoding: str | None) -> None:
        """`first` is what a read of BLOCK_BYTES gave."""
        self._path, self._first = path, first
        try:
            self.encoding, self._keeps_ascii = _codec(encoding or _encoding(self._bytes()))
        except LookupError:
            raise UserError(f'encoding: "{encoding}" is not known; try utf-8, cp1252 or gb18030') from None

    def blocks(self) -> Iterator[bytes]:
        first = self._first
        if len(first) < BLOCK_BYTES and self._keeps_ascii and first.isascii() and first.endswith(b"\n"):
            yield first  # as each of a logger's many small files is
            return
        rest, old_mac = b"", None
        for data in self._as_utf8():
            if old_mac is None:
                data = data.removeprefix(codecs.BOM_UTF8)
                old_mac = b"\r" in data and data.count(b"\r", 0, 2**12) > 3 * data.count(b"\n", 0, 2**12)
            data = data.replace(b"\r", b"\n") if old_mac else data
            if len(self._first) < BLOCK_BYTES:  # the whole file
                rest += data
                continue
            cut = data.rfind(b"\n") + 1
            if cut:
                yield b"".join([rest, memoryview(data)[:cut]])
            rest = data[cut:] if cut else rest + data
            if len(rest) >= MAX_LINE_BYTES and rest.strip(b"\0"):
                raise UserError(LONG_LINE)
        if rest:
            yield rest if rest.endswith(b"\n") else rest + b"\n"

    def _as_utf8(self) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)("replace")
        try:
            for data in self._bytes():
                plain = self._keeps_ascii and data.isascii() and not decoder.getstate()[0]
                yield data if plain else decoder.decode(data).encode()
            yield decoder.decode(b"", final=True).encode()
        except UnicodeError as error:
            raise UserError(f"is not {self.encoding} text ({error}); set encoding (--encoding)") from None

    def _bytes(self) -> Iterator[bytes]:
        yield self._first
        if len(self._first) == BLOCK_BYTES:
            with self._path.open("rb") as file:
                file.seek(BLOCK_BYTES)
                yield from iter(lambda: file.read(BLOCK_BYTES), b"")


@lru_cache
def _codec(encoding: str) -> tuple[str, bool]:
    """Its usual name, and whether ASCII is the same in it."""
    return codecs.lookup(encoding).name, _PLAIN.decode(encoding, "replace") == _PLAIN.decode()


def split_lines(block: bytes, most: int = -1) -> list[str]:
    """The first lines of a block from `TextFile`, without their ends."""
    return [line.rstrip(b"\r").decode() for line in block.split(b"\n", most)[:-1]]


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # several times as fast as `count`


def _encoding(blocks: Iterator[bytes]) -> str:
    """Digits say nothing of an encoding, so the detector is shown the first lines that hold more than ASCII."""
    block = next(blocks)
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or block[:4].count(0) == 2:
        return _detect(block[: 2**12])
    while block.isascii():
        if not (block := next(blocks, b"")):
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


def has_stray_bytes(block: bytes, lines: int) -> bool:
    """Of a block from `TextFile` with so many lines."""
    if not block.isascii() and "\ufffd".encode() in block:
        return True
    codes = np.frombuffer(block, np.uint8)
    unusual = np.count_nonzero(codes < ord(" ")) - lines
    for usual in b"\r\t":
        unusual -= np.count_nonzero(codes == usual) if unusual else 0
    return bool(unusual)


def mend(lines: list[str], separator: str) -> dict[int, str]:
    """Make each row one line, and empty the damaged ones. Returns what was wrong with those, by index."""
    mark = re.escape(separator)
    cell = rf'(?>"(?:[^"]|"")*+"|(?!"))[^{mark}]*+'  # a quote counts only at the start of a cell
    closed = re.compile(rf"{cell}(?:{mark}{cell})*+").fullmatch
    padding = re.compile(rf'(?<=[^\W\d])\0+(?=[{mark}"]|$)')  # of a text in a field of fixed width
    faults = {}
    for index, line in enumerate(lines):
        if "\0" in line:
            line = lines[index] = padding.sub("", line)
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
