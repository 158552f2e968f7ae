"""Whether a table is long, with a row for each sample, and which of its columns is which."""

import re
from dataclasses import dataclass, replace

from plantwatch.values.dates import Ints
from plantwatch.values.errors import UserError
from plantwatch_export.history import names
from plantwatch_export.history.columns import chosen, holds_words
from plantwatch_export.history.keys import Keys, SeveralRuns
from plantwatch_export.history.quality import is_opc_quality
from plantwatch_export.history.types import ReadOptions, Table
from plantwatch_export.history.values import read_names

_QUANTITY = re.compile(r"(?i)tag|var|metric|parameter|field|signal")  # what is measured, and not where


@dataclass(frozen=True)
class Long:
    """The headings of a table that has one row per tag and time."""

    tag: str
    value: str
    quality: str | None
    unit: str | None


def find_long(
    table: Table, headings: list[str], time: Ints, run: Ints | None, run_column: str | None, options: ReadOptions
) -> Long | None:
    """None for a wide table. Rows that a further column tells apart are refused, unless `run` is None."""
    long = _by_headings(table, headings, options)
    if run is None:
        return long
    headings = [heading for heading in headings if heading in table.columns]
    if "_value" in headings:  # InfluxDB numbers its series, and names them in other columns
        headings = [heading for heading in headings if heading not in ("result", "table")]
    if long:
        tag, tags = read_names(table.columns[long.tag])
        others = [each for each in headings if each not in vars(long).values() and not names.QUALITY.fullmatch(each)]
        finder = Keys(table, others, time, run * (len(tags) + 1) + tag + 1)
        keys = finder.find([long.value], long=True, take_turns=True)
        if keys and options.tag_column is None and all(map(names.VALUE.fullmatch, tags)):
            return replace(long, tag=_as_tags(table, keys))
    else:
        others = [heading for heading in headings if not _is_quality(table, heading)]
        finder = Keys(table, others, time, run)
        keys = finder.find(others, long=False, take_turns=options.tag_column is None)
        if keys and options.tag_column is None and (long := _by_keys(table, headings, finder, keys, options)):
            return long
    if keys:
        raise _several_runs(keys, run_column, long)
    return long


def _called(headings: list[str], pattern: re.Pattern[str]) -> list[str]:
    return [heading for heading in headings if pattern.fullmatch(heading)]


def _qualities(headings: list[str]) -> list[str]:
    found = _called(headings, names.QUALITY)
    return sorted(found, key=lambda each: ("opc" not in each.lower(), "qual" not in each.lower()))


def _is_quality(table: Table, heading: str) -> bool:
    return bool(names.QUALITY.fullmatch(heading)) and is_opc_quality(table.columns[heading])


def _by_headings(table: Table, headings: list[str], options: ReadOptions) -> Long | None:
    """Where the options or the headings say that it is long."""
    tags, values = _called(headings, names.TAG), _called(headings, names.VALUE)
    values.sort(key=lambda heading: "val" not in heading.lower())
    tags.sort(key=lambda heading: not _QUANTITY.search(heading))
    tags.sort(key=lambda heading: heading.lower() == "name" or not holds_words(table.columns[heading]))
    qualities = _qualities(headings)
    units = _called(headings, names.UNIT)
    headless = len(_called(headings, names.UNNAMED)) == len(headings)
    if not (tags and values) and options.tag_column is None:
        if not (tags or headless):
            return None
        rest = [heading for heading in headings if heading not in qualities + units]
        words = [heading for heading in rest if holds_words(table.columns[heading])]
        numbers = [heading for heading in rest if heading not in words]
        if headless and words and numbers:
            qualities = [each for each in headings[1:] if each != numbers[0] and is_opc_quality(table.columns[each])]
            words, numbers = ([each for each in group if each not in qualities] for group in (words, numbers))
        # Without a header, names before values are tags.
        if not (len(words) == len(numbers) == 1 and (tags or words[0] < max(table.columns))):
            return None
        tags = [_as_tags(table, words)]
        values = numbers
    if (tag := chosen(table, "tag_column", options.tag_column, tags)) is None:
        return None
    quality = chosen(table, "quality_column", options.quality_column, qualities)
    rest = [heading for heading in headings if heading in table.columns and heading not in (tag, quality, *units)]
    value = chosen(table, "value_column", options.value_column, values or (rest if len(rest) == 1 else []))
    if value is None:
        raise UserError(f"set value_column (--value-column) to one of {', '.join(rest)}")
    return Long(tag, value, quality, next((each for each in units if each != tag and each in table.columns), None))


def _by_keys(table: Table, headings: list[str], finder: Keys, keys: list[str], options: ReadOptions) -> Long | None:
    """Where the keys leave a single column of values, they name tags."""
    if any(map(names.RUN.fullmatch, keys)):
        return None
    rest = [heading for heading in headings if heading not in keys]
    quality = chosen(table, "quality_column", options.quality_column, _qualities(rest))
    units = _called(rest, names.UNIT)
    rest = [heading for heading in rest if heading not in (quality, *units)]
    if len(rest) > 1:
        rest = [each for each in rest if not (holds_words(table.columns[each]) and finder.follows(each, keys))]
    value = chosen(table, "value_column", options.value_column, rest if len(rest) == 1 else [])
    return None if value is None else Long(_as_tags(table, keys), value, quality, next(iter(units), None))


def _as_tags(table: Table, keys: list[str]) -> str:
    name = ",".join(keys)
    table.notices.append(f'"{name}" is read as the names of tags; if it is not, set tag_column to none')
    return chosen(table, "tag_column", name, []) or name


def _several_runs(keys: list[str], run_column: str | None, long: Long | None) -> SeveralRuns:
    runs = ",".join([run_column, *keys] if run_column else keys)
    tags = ",".join([*keys, long.tag] if long else keys)
    return SeveralRuns(
        f'holds several series, which differ in "{",".join(keys)}"; for runs or assets set run_column '
        f'(--run-column "{runs}"), for tags tag_column (--tag-column "{tags}"), '
        "and if they are one series, run_column to none",
        runs,
    )
