"""CSV and its kin as tables of cells. Files that begin alike make one table."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from plantwatch.values.dates import is_date
from plantwatch.values.errors import UserError, at
from plantwatch.values.table import UNICODE
from plantwatch_export.history.checks import MOST_NAMED, are_few
from plantwatch_export.history.head import Head, split
from plantwatch_export.history.lines import BLOCK_BYTES, TextFile, count_lines, has_stray_bytes, mend, split_lines
from plantwatch_export.history.names import needs_name
from plantwatch_export.history.types import Part, ReadOptions, Table
from plantwatch_export.terminal import counted, listed, note

_MOST_SLICES = 2000
_COLUMN_BYTES = 2048  # parsed at once for each column, since Arrow pays for every piece of a column
_MOST_BYTES = 2**28


class DelimitedFiles:
    """Takes files one by one, and gives their tables at the end."""

    def __init__(self, options: ReadOptions) -> None:
        self._encoding = options.encoding
        self._all: list[Rows] = []
        # By the line of the headings and its text, or else by the name of the files.
        self._known: defaultdict[int | None, defaultdict[str, list[Rows]]] = defaultdict(lambda: defaultdict(list))

    def add(self, path: Path, first: bytes, name: str) -> None:
        """`first` is the file's first block. `name` is for a column that has none of its own."""
        file = TextFile(path, first, self._encoding)
        blocks = file.blocks()
        top = next(blocks, b"")
        rows = self._find(top, name) or self._begin(Head.of(top), name)
        if self._encoding is None and file.encoding not in UNICODE:
            note(rows.table.notices, f"read as {file.encoding}; if names look wrong, set encoding (--encoding)")
        start = rows.head.layout.start
        rows.table.parts.append(Part(rows.count, start + 1, path))
        rows.add(top.split(b"\n", start)[-1])
        for block in blocks:
            rows.add(block)

    def __iter__(self) -> Iterator[Table]:
        for rows in self._all:
            with at(rows.table.files(whole=True)):
                table = rows.finish()
            yield table

    def _find(self, top: bytes, name: str) -> "Rows | None":
        for line, known in self._known.items():
            key = name if line is None else "".join(split_lines(top, line + 1)[line:])
            for rows in known.get(key, ()):
                if rows.head.begins(top):
                    return rows
        return None

    def _begin(self, head: Head, name: str) -> "Rows":
        rows = Rows(head, name)
        self._all.append(rows)
        if head.layout.header is None or needs_name(head.layout.headings):
            self._known[None][name].append(rows)
        else:
            self._known[head.layout.header][head.header[0]].append(rows)
        return rows


class Rows:
    """The lines below one head. Every cell is left as text, and every line is a row, so that rows can be traced."""

    def __init__(self, head: Head, name: str) -> None:
        self.head, layout = head, head.layout
        self.table = Table(name, {}, layout.units, [], head.separator, layout.notices, layout.zone)
        self.count = 0
        self._waiting: list[bytes] = []
        self._waiting_size = 0
        self._enough_size = min(max(BLOCK_BYTES // 2, _COLUMN_BYTES * len(layout.headings)), _MOST_BYTES)
        self._parsed: list[pa.Table] = []
        self._parsed_count = 0
        self._faults: dict[int, str] = {}  # by row
        self._ragged: dict[int, str] = {}  # the text of rows with too few or too many cells

    def add(self, block: bytes) -> None:
        self.count += count_lines(block)
        self._waiting.append(block)
        self._waiting_size += len(block)
        if self._waiting_size >= self._enough_size:
            self._flush()

    def finish(self) -> Table:
        self._flush()
        cells = pa.concat_tables(self._parsed)
        self._parsed.clear()
        if self._ragged:
            cells = self._put_back(cells)
        self._report()
        self.table.columns.update(zip(self.head.layout.headings, cells.columns, strict=True))
        return self.table

    def _flush(self) -> None:
        count = self.count - self._parsed_count
        data = b"".join([*self._waiting, b"\n"])  # the empty row goes missing if a quote is still open
        self._waiting, self._waiting_size = [], 0
        if count and (has_stray_bytes(data, count + 1) or not self._parse(data, count)):
            lines = split_lines(data)
            faults = mend(lines, self.head.separator)
            self._faults |= {self._parsed_count + index: fault for index, fault in faults.items()}
            if not self._parse("\n".join([*lines, ""]).encode(), count):
                raise UserError("cannot be read as a table; look for a quote that is never closed")

    def _parse(self, data: bytes, count: int) -> bool:
        """False, with nothing changed, unless the data is `count` rows and an empty one."""
        ragged: dict[int, str] = {}

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            ragged[self._parsed_count + row.number - 1] = row.text
            return "skip"

        headings = self.head.layout.headings
        try:
            cells = arrow_csv.read_csv(
                pa.BufferReader(data),
                # With threads, ragged rows come without their numbers.
                arrow_csv.ReadOptions(column_names=headings, use_threads=False, block_size=len(data) + 1),
                arrow_csv.ParseOptions(
                    delimiter=self.head.separator, ignore_empty_lines=False, invalid_row_handler=set_aside
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(headings, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
        except pa.ArrowInvalid:
            return False
        if cells.num_rows + len(ragged) != count + 1:
            return False
        self._parsed.append(cells[:-1])
        self._parsed_count += count
        self._ragged |= ragged
        return True

    def _put_back(self, cells: pa.Table) -> pa.Table:
        """Fit the rows that have too few or too many cells, and return them to their places."""
        width, separator = cells.num_columns, self.head.separator
        rows = {index: split(text, separator) for index, text in self._ragged.items()}
        short = []
        for index, row in rows.items():
            if self._ragged[index][:1].isdigit() or any(map(is_date, row)):
                if any(cell.strip() for cell in row[width:]):
                    self._faults[index] = f"has {len(row)} cells under {width} headings"
                elif len(row) < width:
                    short.append(index)
        # Some programs leave off the empty cells at the end of a row. Otherwise its last number may be cut too.
        if short == [self.count - 1] or are_few(len(short) + len(self._faults), self.count):
            self._faults |= dict.fromkeys(short, "is cut short")
        elif short:
            problem = f"too few cells in {counted(len(short), 'row')} (first: {self.table.place(short[0])})"
            self.table.notices.append(f"{problem}; the rest are empty")
        kept = ([] if index in self._faults else row[:width] for index, row in rows.items())
        filled = ([cell or None for cell in row] + [None] * (width - len(row)) for row in kept)
        mended = pa.table(list(zip(*filled, strict=True)), schema=cells.schema)

        if len(rows) > _MOST_SLICES:
            places = np.concatenate([np.delete(np.arange(self.count), list(rows)), list(rows)])
            return pa.concat_tables([cells, mended]).take(np.argsort(places))
        pieces, taken = [], 0  # slices cost no copy
        for number, index in enumerate(rows):
            pieces += [cells[taken : index - number], mended[number : number + 1]]
            taken = index - number
        return pa.concat_tables([*pieces, cells[taken:]])

    def _report(self) -> None:
        if not self._faults:
            return
        rows = sorted(self._faults)
        first = f"{self.table.place(rows[0])} {self._faults[rows[0]]}"
        cut_off = self._faults.get(self.count - 1) == "is cut short"  # as when a logger is still writing
        if not are_few(len(rows) - cut_off, self.count):
            remedies = {
                "has": f'put quotes around cells that hold "{self.head.separator}", or export with another separator',
                "holds": "set encoding (--encoding), or export it again",
            }
            remedy = remedies.get(self._faults[rows[0]].split()[0], "correct them, or export it again")
            raise UserError(f"{len(rows):,} of {self.count:,} lines are damaged, which is over 5%: {first}; {remedy}")
        others = f"; also {listed([self.table.place(row) for row in rows[1:]], MOST_NAMED)}" if len(rows) > 1 else ""
        self.table.notices.append(f"left out {counted(len(rows), 'damaged line')}: {first}{others}")
