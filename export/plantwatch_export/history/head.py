"""The top of a CSV file: its separator and layout, found once for all the files that begin alike."""

import csv
import re
from dataclasses import dataclass, replace

from plantwatch.values.dates import is_date
from plantwatch.values.errors import UserError
from plantwatch_export.history.layout import HEAD_ROWS, Layout, find_layout, stated_zone
from plantwatch_export.history.lines import LONG_LINE, MAX_LINE_BYTES, mend, split_lines

_NO_MARKS = re.compile(r"\.\d+$|[\w\s]+")
_BEFORE_MILLISECONDS = re.compile(r"(?<=\d:\d\d:\d\d);(?=\d{3}\b)")  # as Logix trends have it


@dataclass(frozen=True, eq=False)
class Head:
    separator: str
    layout: Layout
    header: tuple[str, ...]  # the lines from the headings down to the data
    marks: str  # those in the first time, which differ between ways of writing it

    @classmethod
    def of(cls, block: bytes) -> "Head":
        lines = split_lines(block, HEAD_ROWS)
        if any(len(line) >= MAX_LINE_BYTES for line in lines):
            raise UserError(LONG_LINE)
        separator = _separator(lines)
        mended = list(lines)
        faults = mend(mended, separator)
        if len(faults) * 2 > sum(map(bool, lines)):
            line, fault = next(iter(faults.items()))
            raise UserError(f"is not a table, or needs its encoding (--encoding): line {line + 1} {fault}, as most do")
        rows = [split(line, separator) for line in mended]
        layout = find_layout(rows)
        lost = [line for line in faults if line < layout.first and not re.search(r"\d:\d\d", lines[line])]
        if layout.header is None and lost and len(layout.headings) > 2:
            problem = f"line {lost[-1] + 1}, which may be the header, {faults[lost[-1]]}"
            raise UserError(f"{problem}; correct it, or set encoding (--encoding)")
        # A heading may go on over several lines, which `mend` has left empty.
        start = layout.start
        while start < layout.first and start not in faults and lines[start] != mended[start]:
            start += 1
        header = tuple(lines[layout.header : start]) if layout.header is not None else ()
        return cls(
            separator, replace(layout, start=start), header, _marks(lines[layout.first], separator, layout.clock)
        )

    def begins(self, block: bytes) -> bool:
        """Whether another file has its data in the same place and form."""
        layout = self.layout
        lines = split_lines(block, layout.first + 3)
        top = layout.start - len(self.header)
        return (
            len(lines) > layout.start
            and tuple(lines[top : layout.start]) == self.header
            and stated_zone(lines[:top]) == layout.zone
            and any(_marks(line, self.separator, layout.clock) == self.marks for line in lines[layout.start :])
            and (bool(self.header) or self._is_row(lines[layout.start]))
        )

    def _is_row(self, line: str) -> bool:
        cells = split(line, self.separator)
        return len(cells) == len(self.layout.headings) and any(map(is_date, cells))


def split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a stray line end, or a vast cell
        return line.split(separator)


def _marks(line: str, separator: str, clock: int | None) -> str:
    if clock is None:
        return ""
    return _NO_MARKS.sub("", "".join(line.split(separator, clock + 1)[clock : clock + 1]))[:2]


def _separator(lines: list[str]) -> str:
    """The rarest mark that splits nearly as many lines as any: a comma may be a decimal one, a tab never is."""
    splits = {mark: sum(mark in line and len(split(line, mark)) > 1 for line in lines) for mark in "\t;|,"}
    if splits[";"] and not any(";" in _BEFORE_MILLISECONDS.sub("", line) for line in lines):
        commas = [line.count(",") for line in lines if ";" in line][-1]
        if commas > 1 or (commas and any(line.count(",") == commas and ";" not in line for line in lines)):
            splits[";"] = 0
    return next(mark for mark, count in splits.items() if count >= 0.8 * max(splits.values()))
