"""Parquet files, workbooks and DataFrames as tables of cells."""

import datetime as dt
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from plantwatch.values import workbook
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.text import tidy
from plantwatch_export.history.delimited import DelimitedFiles
from plantwatch_export.history.layout import HEAD_ROWS, find_layout, name_columns
from plantwatch_export.history.lines import BLOCK_BYTES
from plantwatch_export.history.names import needs_name
from plantwatch_export.history.types import NoSamples, Part, ReadOptions, Table

_LOGS = re.compile(r"(?i)audit|\b(alarm|event)s?\b|change ?log")  # sheets that have times, but of other things


class Tables:
    """The tables in some files. Like files make one, so that all their rows show how they are written."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._delimited = DelimitedFiles(options)
        self._alike: defaultdict[object, list[Table]] = defaultdict(list)
        self.left_out: list[tuple[str, str]] = []  # a sheet, and why

    def add(self, path: Path, name: str) -> None:
        """The form is told from the content, since extensions lie. `name` is for a column that has none."""
        with path.open("rb") as file:
            first = file.read(BLOCK_BYTES)
        magic = first[:4]
        if magic == b"PAR1":
            self._keep(_parquet(path, name))
        elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            try:
                self._add_sheets(path)
            except workbook.ERRORS as error:
                raise UserError(f"is not a workbook that can be read ({error}); save it as xlsx or CSV") from None
        else:
            self._delimited.add(path, first, name)

    def add_frame(self, frame: pd.DataFrame) -> None:
        self._alike[len(self._alike)].append(frame_table(frame, "value"))

    def __iter__(self) -> Iterator[Table]:
        yield from self._delimited
        for kind in list(self._alike):
            yield _join(self._alike.pop(kind))

    def _add_sheets(self, path: Path) -> None:
        sheets = _sheets(path, self._options)
        only_logs = all(_LOGS.search(each.name) for each in sheets)
        for sheet in sheets:
            if only_logs or not _LOGS.search(sheet.name):
                self._keep(sheet)
            else:
                self.left_out.append((f'sheet "{sheet.name}"', "is left out as a log; to read it, set sheet (--sheet)"))

    def _keep(self, table: Table) -> None:
        types = tuple((heading, cells.type) for heading, cells in table.columns.items())
        name = table.name if needs_name(table.columns) else table.sheet
        self._alike[name, types, tuple(table.units.items()), table.zone].append(table)


def first_table(source: str | Path | pd.DataFrame, options: ReadOptions) -> Table:
    if isinstance(source, pd.DataFrame):
        return frame_table(source, "value")
    tables = Tables(options)
    tables.add(Path(source), Path(source).stem)
    return next(iter(tables))


def _join(tables: list[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    starts = accumulate((len(next(iter(each.columns.values()), ())) for each in tables), initial=0)
    parts = [each.parts[0]._replace(row=start) for each, start in zip(tables, starts, strict=False)]
    columns = {
        heading: pa.chunked_array([chunk for each in tables for chunk in each.columns[heading].chunks], cells.type)
        for heading, cells in tables[0].columns.items()
    }
    notices = [notice for each in tables for notice in each.notices]
    return replace(tables[0], columns=columns, parts=parts, notices=notices)


def _parquet(path: Path, name: str) -> Table:
    try:
        table = _typed(pq.ParquetFile(path).read(use_threads=False), name)
    except pa.ArrowException as error:
        raise UserError(f"is a damaged Parquet file ({error}); export it again") from None
    return replace(table, parts=[Part(0, 1, path)])


def frame_table(frame: pd.DataFrame, name: str) -> Table:
    """A DataFrame as a table. NaN is pandas' empty cell; an index of times or with a name is a column."""
    if isinstance(frame.index, pd.DatetimeIndex) or any(frame.index.names):
        frame = frame.reset_index(drop=all(level in frame for level in frame.index.names), allow_duplicates=True)
    arrays = []
    for _, column in frame.items():
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except pa.ArrowException:  # numbers and words in one column
            arrays.append(pa.array(column.astype("string"), from_pandas=True))
    return _typed(pa.table(arrays, names=[str(each) for each in frame.columns]), name)


def _typed(table: pa.Table, name: str) -> Table:
    if not table.num_rows:
        raise NoSamples("has no rows of data")
    result = Table(name, {})
    headings = name_columns([tidy(each) for each in table.column_names], [], result.notices)
    for heading, column in zip(headings, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_nested(column.type) or pa.types.is_binary(column.type) or pa.types.is_duration(column.type):
            result.notices.append(f'column "{heading}" holds {column.type} and is left out')
        elif not heading.startswith("__index_level_") or pa.types.is_timestamp(column.type):
            as_text = pa.types.is_time(column.type) or pa.types.is_null(column.type) or "string" in str(column.type)
            result.columns[heading] = column.cast(pa.string()) if as_text else column
    return result


def _sheets(path: Path, options: ReadOptions) -> list[Table]:
    book = workbook.open_workbook(path)
    if options.sheet is not None and options.sheet not in book.sheet_names:
        raise UserError(f'there is no sheet "{options.sheet}"; {suggest(options.sheet, book.sheet_names)}')
    tables = []
    for name in book.sheet_names if options.sheet is None else [options.sheet]:
        rows = [
            list(map(_text, row))
            for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        ]
        if sum(map(any, rows)) < 2:
            continue
        try:
            layout = find_layout(rows[:HEAD_ROWS])
        except NoSamples:
            continue
        cells = zip(*rows[layout.start :], strict=True)
        columns = [pa.chunked_array([[cell or None for cell in column]], pa.string()) for column in cells]
        named = dict(zip(layout.headings, columns, strict=True))
        parts = [Part(0, layout.start + 1, path)]
        tables.append(Table(tidy(name), named, layout.units, parts, None, layout.notices, layout.zone, tidy(name)))
    if not tables:
        raise NoSamples("has no rows of data; export it again")
    return tables if len(tables) > 1 else [replace(tables[0], sheet=None)]


def _text(cell: object) -> str:
    """A cell as a CSV file would hold it, so that one parser reads both."""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return f"{text}0" if text[-4:-3] == "." else text  # 1.234 could be taken for thousands, 1.2340 cannot
    if isinstance(cell, dt.timedelta):
        return str(cell)
    return cell.isoformat() if isinstance(cell, dt.date | dt.time) else str(cell)


@contextmanager
def as_file(lab: str | Path | pd.DataFrame | None) -> Iterator[Path | None]:
    """A DataFrame of lab results goes through a file, so that they have one parser, the daemon's."""
    if not isinstance(lab, pd.DataFrame):
        yield None if lab is None else Path(lab)
        return
    with tempfile.TemporaryDirectory() as folder:
        lab.to_csv(path := Path(folder, "lab.csv"), index=any(lab.index.names))
        yield path
