"""Which column of a table is which: time, tag, value and quality."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from plantwatch.values.dates import is_clock, is_date
from plantwatch.values.errors import UserError
from plantwatch.values.text import tidy
from plantwatch_export.history import names
from plantwatch_export.history.quality import is_opc_quality
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.history.values import sample


class NoTimeColumn(UserError):
    """The table holds no samples at all, like a workbook's sheet of notes."""


@dataclass(frozen=True)
class Long:
    """The headings of a table that has one row per tag and time."""

    tag: str
    value: str
    quality: str | None
    unit: str | None


def _texts(cells: pa.ChunkedArray) -> list[str]:
    return [tidy(text).strip("\"'") for text in sample(cells, 30).cast(pa.string()).to_pylist()]


def holds_dates(cells: pa.ChunkedArray) -> bool:
    if not pa.types.is_string(cells.type):
        return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))
    texts = _texts(cells)
    return sum(map(is_date, texts)) * 2 > len(texts)


def _holds_words(cells: pa.ChunkedArray) -> bool:
    texts = _texts(cells)
    return sum(not re.fullmatch(r"[-+\d.,eE ]*", text) for text in texts) * 2 > len(texts)


def drop_unnamed(table: Table) -> None:
    """Remove the columns without a heading that are empty or only number the rows."""
    for position, (heading, cells) in enumerate(list(table.columns.items())):
        if names.UNNAMED.fullmatch(heading):
            texts = _texts(cells[:30])
            counts = position == 0 and all(text.isdecimal() and len(text) < 8 for text in texts) and len(texts) > 1
            if not any(_texts(cells)) or (counts and (np.diff([int(text) for text in texts]) > 0).all()):
                del table.columns[heading]


def join_date_and_time(table: Table) -> dict[str, str]:
    """Fold each column of times of day into the column of dates beside it; returns where each went."""
    headings, joined = list(table.columns), {}
    for place, heading in enumerate(headings):
        cells = table.columns.get(heading)
        texts = _texts(cells) if cells is not None and pa.types.is_string(cells.type) else []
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
            raise NoTimeColumn(
                f"has no column of times among {', '.join(headings[:8])[:200]}; set time_column (--time-column), "
                "and time_format for an unusual spelling"
            )
        clock = next((heading for heading in choices if "utc" in heading.lower()), choices[0])
    if others := [heading for heading in dated if heading != clock]:
        table.notices.append(f'"{clock}" is the time; {", ".join(others)} left out (see --time-column)')
    return {clock: [heading for heading in headings if heading != clock and heading not in others]}


def _chosen(table: Table, option: str, name: str | None, found: list[str]) -> str | None:
    if name is None:
        return found[0] if found else None
    return None if name == "none" else table.heading(name, option)


def find_long(table: Table, keys: list[str], headings: list[str], options: ReadOptions) -> Long | None:
    """The roles of the columns if the table is long, else None. `keys` are its time and run columns."""

    def called(pattern: re.Pattern[str]) -> list[str]:
        return [heading for heading in headings if pattern.fullmatch(heading)]

    tags, values = called(names.TAG), called(names.VALUE)
    values.sort(key=lambda heading: "val" not in heading.lower())
    tags.sort(key=lambda heading: heading.lower() == "name" or not _holds_words(table.columns[heading]))
    qualities = sorted(called(names.QUALITY), key=lambda each: ("opc" not in each.lower(), "qual" not in each.lower()))
    if not (tags and values) and options.tag_column is None:
        words = [heading for heading in headings if heading not in qualities and _holds_words(table.columns[heading])]
        numbers = [heading for heading in headings if heading not in words + qualities]
        if len(called(names.UNNAMED)) == len(headings) and words and numbers:
            qualities = [each for each in headings[1:] if each != numbers[0] and is_opc_quality(table.columns[each])]
            words, numbers = ([each for each in group if each not in qualities] for group in (words, numbers))
        # Without telling names, a table is long if one column of words shares out the times of one of numbers.
        if len(words) == len(numbers) == 1 and (tags or _shares_times(table, keys, words[0])):
            tags, values = words, numbers
            table.notices.append(f'"{words[0]}" is read as the names of tags; if it is not, set tag_column to none')
        else:
            tags = []
    if (tag := _chosen(table, "tag_column", options.tag_column, tags)) is None:
        return None
    quality = _chosen(table, "quality_column", options.quality_column, qualities)
    rest = [heading for heading in headings if heading not in (tag, quality)]
    value = _chosen(table, "value_column", options.value_column, values or (rest if len(rest) == 1 else []))
    if value is None:
        raise UserError(f"set value_column (--value-column) to one of {', '.join(rest)}")
    return Long(tag, value, quality, next(iter(called(names.UNIT)), None))


def _shares_times(table: Table, keys: list[str], words: str) -> bool:
    if names.RUN.fullmatch(words):
        return False
    if names.UNNAMED.fullmatch(words) and words < max(table.columns):
        return True  # without a header, names before values are tags
    rows = pd.DataFrame({each: table.columns[each][:100_000].to_pandas() for each in (*keys, words)})
    return len(rows.drop_duplicates()) > 1.3 * len(rows[keys].drop_duplicates())


def quality_columns(table: Table, headings: list[str], options: ReadOptions) -> dict[str, str]:
    """For a wide table, the quality column of each value column that has one."""
    if options.quality_column is not None:
        chosen = _chosen(table, "quality_column", options.quality_column, [])
        return {heading: chosen for heading in headings if chosen not in (None, heading)}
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
