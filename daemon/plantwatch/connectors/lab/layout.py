"""Which columns of a lab file hold the times, the assets and the values."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo

from plantwatch.config.bindings import Binding
from plantwatch.engine.settings import for_asset
from plantwatch.values.cells import Spelling
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.numbers import proven_marks
from plantwatch.values.table import Sheet, key, split_unit

SAMPLE_TIME = (
    *("sample_time", "sampled", "sampled_at", "sampling_time", "timestamp", "datetime", "time"),
    *("probenahme", "zeitstempel", "uhrzeit", "zeit", "heure", "hora", "采样时间", "取样时间", "时间"),
)
SAMPLE_DATE = ("sample_date", "date", "datum", "fecha", "日期")
REPORTED_TIME = ("reported_time", "reported", "reported_at", "report_time", "result_time")


class Layout:
    """Each role is a list of columns, empty where the file has none; a time may take two, with its date."""

    def __init__(self, table: Sheet, wanted: Sequence[Binding], live: bool) -> None:
        self.table = table
        header = table.header
        self.sampled = [*_find(header, SAMPLE_DATE), *_find(header, SAMPLE_TIME)]
        self.reported = [*_find(header, ("reported_date", "report_date")), *_find(header, REPORTED_TIME)]
        self.asset = _find(header, ("asset", "run"))
        value = _find(header, ("value", "result"))
        self.signal = _find(header, ("signal", "tag", "parameter", "test")) if value else []
        self.unit = _find(header, ("unit", "units")) if value else []
        named = {key(joined(row, self.asset)) for _, row in table.rows} - {""}
        if not live and len(named) == 1 and len({each.asset for each in wanted}) == 1:
            self.asset = []  # one machine's file for one machine, whatever each calls it

        self.columns: dict[tuple[str, str], dict[int, list[Binding]]] = {}  # by the row's asset and signal
        lone = len({each.name for each in wanted}) == 1
        for each in wanted:
            found = value if self.signal else _find(header, [heading_of(each)])
            if not found and lone:  # the only signal may have a column that is just called "value"
                found = value
            if not found:
                continue
            row_asset = key(each.asset) if self.asset else ""
            row_signal = key(heading_of(each)) if self.signal else ""
            readers = self.columns.setdefault((row_asset, row_signal), {}).setdefault(found[0], [])
            readers.append(each)
            if readers[0].asset != each.asset:
                raise UserError(f'does not say which results are for {readers[0].asset} or {each.asset}; add "asset"')
        if not self.columns:
            raise UserError(f"has no column for {listed(wanted)}; {suggest(heading_of(wanted[0]), header)}")
        self.values = sorted({index for columns in self.columns.values() for index in columns})
        self._units = [split_unit(heading)[1] for heading in header]
        self._roles = {*self.sampled, *self.reported, *self.asset, *self.signal, *self.unit}

    def spelling(self, zone: tzinfo | None, day_first: bool | None) -> tuple[Spelling, list[str]]:
        """How the file writes its times and numbers, and what had to be assumed."""
        numbers = [row[index] for _, row in self.table.rows for index in self.values]
        marks = proven_marks(set(numbers)) if self.table.separator else {"."}
        decimal = marks.pop() if len(marks) == 1 else None
        if decimal is None and self.table.separator == ";" and any("," in each for each in numbers):
            decimal = ","
        parts = [part for part in (self.sampled, self.reported) if part]
        times = [joined(row, part) for _, row in self.table.rows for part in parts]
        lines = [line for line, _ in self.table.rows for _ in parts]
        return Spelling(zone, day_first, decimal).with_dates(times, lines)

    def cells(self, row: list[str]) -> Iterator[tuple[Binding, str, str | None]]:
        """A row's values as (whose, text, unit). A blank is given only where the row holds nothing but its times."""
        columns = self.columns.get((key(joined(row, self.asset)), key(joined(row, self.signal))), {})
        for index, readers in columns.items():
            if row[index].strip() or self._is_bare(row):
                for binding in readers:
                    yield binding, row[index].strip(), joined(row, self.unit) or self._units[index]

    def _is_bare(self, row: list[str]) -> bool:
        return not any(cell.strip() for index, cell in enumerate(row) if index not in self._roles)


def _find(header: list[str], names: Iterable[str]) -> list[int]:
    """The column of the first of the names that the header has, as a list of one or none."""
    for name in names:
        for headings in header, [split_unit(each)[0] for each in header]:
            found = [index for index, each in enumerate(headings) if key(each) == key(name)]
            if len(found) > 1:
                raise UserError(f'has two columns for "{name}"; rename one')
            if found:
                return found
    return []


def header_score(row: list[str], names: set[str]) -> int:
    """How well a row serves as the header: it must name the time, and had better name a value."""
    keys = {key(split_unit(cell)[0]) for cell in row} | {key(cell) for cell in row}
    if not any(key(name) in keys for name in SAMPLE_TIME + SAMPLE_DATE):
        return 0
    return 2 if keys & names else 1


def joined(row: list[str], columns: list[int]) -> str:
    """The text of a date and a time of day; if the last column holds a date of its own, that alone."""
    if len(columns) < 2:
        return row[columns[0]].strip() if columns else ""
    cells = [row[index].strip() for index in columns]
    if any(mark in cells[1].partition(":")[0] for mark in "-/."):
        return cells[1]
    return " ".join(cells).strip()


def heading_of(binding: Binding) -> str:
    return for_asset(binding.signal.column or binding.name, binding.asset)


def listed(wanted: Sequence[Binding]) -> str:
    return " or ".join([*dict.fromkeys(f'"{heading_of(each)}"' for each in wanted)][:5])
