"""CSV and its kin as a table of cells."""

import codecs
import csv
import io
from itertools import islice
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from plantwatch.values.dates import is_date
from plantwatch.values.errors import UserError
from plantwatch.values.table import ENCODINGS, UNICODE
from plantwatch_export.history.layout import HEAD_ROWS, find_layout
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.terminal import counted

MAX_LINE_BYTES = 2**20


def read_delimited(path: Path, options: ReadOptions) -> Table:
    """Every cell is left as text. Row `i` of the table is line `first_line + i` of the file."""
    try:
        encoding = codecs.lookup(options.encoding or _encoding(path)).name
    except LookupError:
        raise UserError(f'encoding: "{options.encoding}" is not known; try utf-8, cp1252 or gb18030') from None
    try:
        with path.open(encoding=encoding, newline="") as file:
            head = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), HEAD_ROWS))
        if any(len(line) == MAX_LINE_BYTES for line in head):
            raise UserError("has a line of over 1 MiB, so it is not a table of samples")
        table = _table(path, head, encoding)
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        raise UserError(
            f"cannot be read as a table in {encoding} ({str(error)[:120]}); look for a quote that is never closed, "
            "or set encoding (--encoding)"
        ) from None
    if options.encoding is None and encoding not in UNICODE:
        table.notices.append(f"read as {encoding}; if names look wrong, set encoding (--encoding)")
    return table


def _encoding(path: Path) -> str:
    """Digits say nothing of an encoding, so the detector is shown the first lines that hold more than ASCII."""
    with path.open("rb") as file:
        sample = file.read(2**12)
        file.seek(0)
        while block := file.read(2**20) + file.readline(MAX_LINE_BYTES):
            if not block.isascii():
                sample = b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
                break
    return chardet.detect(sample, include_encodings=ENCODINGS, max_bytes=2**14)["encoding"] or "utf-8"


def _separator(head: list[str]) -> str:
    """The rarest mark that splits nearly as many lines as any: a comma may be a decimal one, a tab never is."""
    splits = {mark: sum(len(row) > 1 for row in csv.reader(head, delimiter=mark)) for mark in "\t;|,"}
    return next(mark for mark, count in splits.items() if count >= 0.8 * max(splits.values()))


def _table(path: Path, head: list[str], encoding: str) -> Table:
    separator = _separator(head)
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows, ends = [], [0]
    for row in reader:
        rows.append(row)
        ends.append(reader.line_num)
    layout = find_layout(rows)
    skipped = ends[layout.start]
    ragged: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged[row.number - skipped - 1] = row.text
        return "skip"

    cells = arrow_csv.read_csv(
        path,
        arrow_csv.ReadOptions(
            column_names=layout.headings,
            skip_rows=skipped,
            encoding="utf8" if encoding in ("ascii", "utf-8", "utf-8-sig") else encoding,
            use_threads=False,  # with threads, ragged rows come without their numbers
            block_size=4 * MAX_LINE_BYTES,
        ),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(layout.headings, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    table = Table(path.stem, {}, layout.units, skipped + 1, separator, layout.notices)
    if ragged:
        cells = _put_back(cells, ragged, table)
    table.columns.update(zip(layout.headings, cells.columns, strict=True))
    return table


def _put_back(cells: pa.Table, ragged: dict[int, str], table: Table) -> pa.Table:
    """Fit the rows that have too few or too many cells, and return them to their places."""
    width, total = cells.num_columns, cells.num_rows + len(ragged)
    rows, short = [], []
    for index, text in ragged.items():
        line = table.first_line + index
        row = next(csv.reader(io.StringIO(text), delimiter=table.separator or ",", skipinitialspace=True), [])
        if "\n" in text.strip() and text.count('"') % 2:
            raise UserError(f"line {line} opens a quote that is never closed; close or remove it")
        if any(map(is_date, row)) or text[:1].isdigit():
            if any(cell.strip() for cell in row[width:]):
                raise UserError(
                    f"line {line} has {len(row)} cells under {width} headings; "
                    f'put quotes around cells that hold "{table.separator}", or export with another separator'
                )
            if len(row) < width and index == total - 1 and len(ragged) == 1:
                table.notices.append(f"line {line}, the last, is cut short and is left out")
                row = []
            elif len(row) < width:
                short.append(line)
        rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
    if short:
        table.notices.append(
            f"too few cells in {counted(len(short), 'row')} (first: line {short[0]}); the rest are empty"
        )
    mended = pa.table(list(zip(*rows, strict=True)), schema=cells.schema)
    places = np.concatenate([np.delete(np.arange(total), list(ragged)), list(ragged)])
    return pa.concat_tables([cells, mended]).take(np.argsort(places))
