"""Plain text for people: tables, durations, counts and notices."""

import json
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.cells import cell_len

from plantwatch.values.text import listed as listed


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, left: int = 1) -> str:
    """Columns of text, never cut short: the first `left` flush left, the others flush right."""
    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column < left else space + cell

    return "\n".join("  ".join(pad(*each) for each in enumerate(line)).rstrip() for line in lines)


def about(seconds: float) -> str:
    """A duration to three digits, in the unit that suits it."""
    units = ("d", 86_400, 2), ("h", 3600, 1), ("min", 60, 1), ("s", 1, 1)
    unit, size = next(((unit, size) for unit, size, least in units if seconds >= size * least), ("ms", 0.001))
    return f"{float(f'{seconds / size:.3g}'):g} {unit}" if seconds else "0 s"


def counted(count: int, thing: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def note(notices: list[str], *new: str) -> None:
    """Add those that have not been said yet."""
    notices += [each for each in dict.fromkeys(new) if each not in notices]


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"notice: {notice}", file=sys.stderr)


def print_json(value: object) -> None:
    """msgspec turns infinity into null, and json keeps to ASCII."""
    print(json.dumps(json.loads(msgspec.json.encode(value)), indent=2, sort_keys=True))
