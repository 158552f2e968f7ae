"""Find the header, the units and the first row of data among the top rows of a file."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from plantwatch.values.dates import is_date
from plantwatch.values.text import tidy
from plantwatch_export.history.names import TIME, UNIT, VALUE
from plantwatch_export.history.types import NoSamples

HEAD_ROWS = 300
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_ZONE = re.compile(
    r'(?i)(?:time ?_?zone|zeitzone|fuseau horaire|zona horaria|\btz)"? *[:=,;\t|][\s:=,;|"]*([^,;\t|"]+)'
)
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|.*[%°³].*|\w{1,4}/\w{1,3}|-|deg ?\w|m?bar[ag]?"
    r"|[kmh]?pa|psi[ag]?|[km]?[wvam]h?|rpm|hz|ppm|[kcf]|[mc]?m"
)


@dataclass(frozen=True)
class Layout:
    headings: list[str]  # one for each column, all different
    units: dict[str, str]
    header: int | None  # index of the row of headings
    start: int  # of the first row below the header and the units
    first: int  # of the first row of data
    clock: int | None  # the column of dates
    zone: str | None  # as the rows above the header state it
    notices: list[str]


def stated_zone(lines: Iterable[str]) -> str | None:
    """The text after `Time zone:` among an export's details."""
    return next((found[1].strip() for line in lines if (found := _ZONE.search(line))), None)


def find_layout(rows: list[list[str]]) -> Layout:
    """Tell a table's headings from the titles, export details and units around them."""
    rows = [[tidy(cell) for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise NoSamples("is empty; export it again")
    width = max(map(len, rows))
    padded = [row + [""] * (width - len(row)) for row in rows]
    clock = _clock(padded)
    data = [_is_data(row, clock) for row in padded]
    header = _header(padded, data, clock)
    below = 0 if header is None else header + 1
    filled = [index for index in range(below, len(rows)) if any(rows[index])]
    if not filled:
        raise NoSamples("has a header but no rows of data; export it again")
    first = next((index for index in filled if data[index]), filled[0])
    start = max((index + 1 for index in filled if index < first), default=below)
    zone = stated_zone(",".join(row) for row in rows[: start if header is None else header])
    if header is None:
        width = Counter(len(row) for row in rows[start:] if any(row)).most_common(1)[0][0]
        return Layout([f"column {index + 1}" for index in range(width)], {}, None, start, first, clock, zone, [])

    notices: list[str] = []
    headings = name_columns(rows[header], padded[header - 1] if header else [], notices)
    units: dict[str, str] = {}
    for index in range(header + 1, start):
        if _is_units(rows[index]):
            cells = (cell.strip("()[]") for cell in rows[index])
            units = {name: cell for name, cell in zip(headings, cells, strict=False) if cell.strip("-")}
        elif any(rows[index]):
            notices.append(f"line {index + 1}, between the header and the data, is left out")
    return Layout(headings, units, header, start, first, clock, zone, notices)


def name_columns(header: list[str], groups: list[str], notices: list[str]) -> list[str]:
    """Headings made different: by the group names in the row above where there are some, else by a number."""
    header = [cell.removeprefix("#").strip() if index == 0 else cell for index, cell in enumerate(header)]
    repeated = any(count > 1 for name, count in Counter(header).items() if name)
    grouped = repeated and sum(map(bool, groups)) > 1
    names: dict[str, None] = {}
    group = ""
    for index, cell in enumerate(header):
        group = (groups[index] or group) if grouped else ""
        name = f"{group} {cell}".strip() if cell and not re.fullmatch(r"Unnamed: \d+", cell) else f"column {index + 1}"
        name = group if group and VALUE.fullmatch(cell) else name
        if name in names:
            if not TIME.fullmatch(cell):
                notices.append(f'two columns are called "{name}"; the second is read as "{name} #{index + 1}"')
            name = f"{name} #{index + 1}"
        names[name] = None
    return list(names)


def _clock(rows: list[list[str]]) -> int | None:
    """The first column that is rich in dates. Later rows count for more, since export details hold dates too."""
    rows = list(filter(any, rows))
    total = len(rows) * (len(rows) + 1) // 2
    best, to_beat = None, total * 3 // 4 + 1  # the weight of a column's cells that are no dates
    for column in range(len(rows[0])):
        others = 0
        for number in range(len(rows), 0, -1):
            others += number * (not is_date(rows[number - 1][column]))
            if others >= to_beat:  # in a wide file, most columns are out at once
                break
        else:
            best, to_beat = column, others
    return best


def _is_data(row: list[str], clock: int | None) -> bool:
    if clock is not None:
        return is_date(row[clock])
    return any(_NUMBER.fullmatch(cell) or is_date(cell) for cell in row) and not any(map(TIME.fullmatch, row))


def _is_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell and not TIME.fullmatch(cell)]
    return any(map(UNIT.fullmatch, cells)) or sum(bool(_UNIT.fullmatch(cell)) for cell in cells) * 3 > len(cells)


def _header(rows: list[list[str]], data: list[bool], clock: int | None) -> int | None:
    """The fullest row of words above the longest stretch of data; of equals, the first that names the time."""
    body, longest, begun, length = len(rows), 0, 0, 0
    for index, row in enumerate(rows):
        if data[index]:
            begun, length = begun if length else index, length + 1
            if length >= longest:
                body, longest = begun, length
        elif any(row):
            length = 0
    # A title may stand above the times, but where each tag has its own times, so does the tag's name.
    ignored = clock if longest and sum(map(is_date, rows[body])) == 1 else None

    def filled(row: Iterable[object]) -> int:
        return sum(bool(cell) for column, cell in enumerate(row) if column != ignored)

    width = filled(map(any, zip(*rows[body:], strict=True))) or len(rows[0])
    least = filled(rows[body]) / 2 if longest else 0
    best, best_rank = None, (0, False)
    for index, row in enumerate(rows[:body]):
        names_time, count = any(map(TIME.fullmatch, row)), min(filled(row), width)
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in row)
        if data[index] or any(map(is_date, row)) or count < least or (numbers * 2 > filled(row) and not names_time):
            continue
        if (count, names_time) > best_rank and not (
            count == best_rank[0] > 0 and _is_units([cell for cell in row if len(cell) > 1])
        ):
            best, best_rank = index, (count, names_time)
    return best
