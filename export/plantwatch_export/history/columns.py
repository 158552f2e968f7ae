"""Which column of a table is which: time, tag, value and quality."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plantwatch.values.dates import is_clock, is_date
from plantwatch.values.text import tidy
from plantwatch_export.history import names
from plantwatch_export.history.quality import is_opc_quality
from plantwatch_export.history.types import NoSamples, ReadOptions, Table
from plantwatch_export.history.values import is_measured, sample


def _texts(cells: pa.ChunkedArray) -> list[str]:
    return [tidy(text).strip("\"'") for text in sample(cells, 30).cast(pa.string()).to_pylist()]


def holds_dates(cells: pa.ChunkedArray) -> bool:
    if not pa.types.is_string(cells.type):
        return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))
    texts = [] if is_measured(cells) else _texts(cells)
    return sum(map(is_date, texts)) * 2 > len(texts)


def holds_words(cells: pa.ChunkedArray) -> bool:
    texts = _texts(cells)
    return sum(not re.fullmatch(r"[-+\d.,eE ]*", text) for text in texts) * 2 > len(texts)


def drop_unnamed(table: Table) -> None:
    """Remove the columns without a heading that are empty or only number the rows."""
    if next(iter(table.columns), "") == "Header:":  # Logix trends begin each row with "Data"
        del table.columns["Header:"]
    for position, (heading, cells) in enumerate(list(table.columns.items())):
        if names.UNNAMED.fullmatch(heading):
            texts = _texts(cells[:30])
            counts = position == 0 and all(text.isdecimal() and len(text) < 8 for text in texts) and len(texts) > 1
            if not any(_texts(cells)) or (counts and (np.diff([int(text) for text in texts]) > 0).all()):
                del table.columns[heading]


def join_date_and_time(table: Table) -> dict[str, str]:
    """Fold each column of times of day into the column of dates beside it; returns where each went."""
    headings = list(table.columns)
    joined = {}
    for place, heading in enumerate(headings):
        cells = table.columns.get(heading)
        if cells is None or not pa.types.is_string(cells.type) or is_measured(cells):
            continue
        texts = _texts(cells)
        if sum(map(is_clock, texts)) * 2 <= len(texts):
            continue
        for date in sorted(table.columns, key=lambda each: abs(headings.index(each) - place + 0.1)):
            if not holds_dates(table.columns[date]):
                continue
            days = pc.replace_substring_regex(table.columns[date].cast(pa.string()), r"[T ]0?0:00(:00(\.0+)?)?$", "")
            if not any(":" in text for text in _texts(days)):
                clock = table.columns.pop(heading)
                if (milliseconds := names.match_name("Millitm", table.columns)) is not None:  # FactoryTalk's
                    digits = pc.utf8_lpad(
                        pc.utf8_trim_whitespace(table.columns.pop(milliseconds).cast(pa.string())), 3, "0"
                    )
                    clock = pc.binary_join_element_wise(clock, digits, ".")
                for half in set(headings[place + 1 : place + 2]) & table.columns.keys():
                    if (words := {text.upper() for text in _texts(table.columns[half])}) and words <= {"AM", "PM"}:
                        clock = pc.binary_join_element_wise(clock, table.columns.pop(half), " ")
                table.columns[date] = pc.binary_join_element_wise(pc.fill_null_forward(days), clock, " ")
                joined[heading] = date
                break
    return joined


def time_columns(table: Table, joined: dict[str, str], run: str | None, options: ReadOptions) -> dict[str, list[str]]:
    """Each time column with the columns that it dates: usually one for all, but some exports repeat it per tag."""
    headings = [heading for heading in table.columns if heading != run]
    dated = [heading for heading in headings if holds_dates(table.columns[heading])]
    if options.time_column is not None:
        clock = joined.get(options.time_column) or table.heading(options.time_column, "time_column")
    else:
        stride = len(headings) // max(len(dated), 1)
        # A column that dates samples moves on from row to row, unlike the date of a last service.
        moving = all(len(set(texts)) * 2 > len(texts) for texts in (_texts(table.columns[each]) for each in dated))
        if len(dated) > 1 and stride > 1 and dated == headings[::stride] and moving:
            return {headings[at]: headings[at + 1 : at + stride] for at in range(0, len(headings), stride)}
        named = [heading for heading in headings if names.TIME.fullmatch(heading)]
        likely = [heading for heading in headings if re.search(r"(?i)time|epoch|^t$|^column 1$", heading)]
        choices = [heading for heading in named if heading in dated] or dated or named or likely
        if not choices:
            raise NoSamples(
                f"has no column of times among {', '.join(headings[:8])[:200]}; set time_column (--time-column), "
                "and time_format for an unusual spelling"
            )
        clock = next((heading for heading in choices if "utc" in heading.lower()), choices[0])
    if others := [heading for heading in dated if heading != clock]:
        table.notices.append(f'"{clock}" is the time; {", ".join(others)} left out (see --time-column)')
    return {clock: [heading for heading in headings if heading != clock and heading not in others]}


def chosen(table: Table, option: str, name: str | None, found: list[str]) -> str | None:
    """The column that an option names, or else the first that was found. Several names make one, joined by dots."""
    if name is None:
        return found[0] if found else None
    if name == "none":
        return None
    if "," in name and names.match_name(name, table.columns) is None:
        parts = [table.columns.pop(table.heading(each.strip(), option)) for each in name.split(",")]
        table.columns[name] = pc.binary_join_element_wise(*(each.cast(pa.string()) for each in parts), ".")
    return table.heading(name, option)


def quality_columns(table: Table, headings: list[str], options: ReadOptions) -> dict[str, str]:
    """For a wide table, the quality column of each value column that has one."""
    if options.quality_column is not None:
        column = chosen(table, "quality_column", options.quality_column, [])
        return {heading: column for heading in headings if column and column != heading}
    found: dict[str, str] = {}
    waiting: list[str] = []
    for heading in headings:
        match = names.QUALITY.fullmatch(re.sub(r" #\d+$", "", heading))
        if not (match and (options.good_quality or is_opc_quality(table.columns[heading]))):
            waiting.append(heading)
            continue
        owners = [each for each in waiting if each == match[1]] or [
            each for each in waiting if each.startswith(match[1])
        ]
        found |= dict.fromkeys(owners, heading)
        waiting = [each for each in waiting if each not in owners]
    if found:
        used = ", ".join(dict.fromkeys(found.values()))
        table.notices.append(f"{used[:80]} read as sample quality; if it is a tag, set quality_column to none")
    return found
