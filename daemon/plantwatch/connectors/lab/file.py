"""Read a lab file: a row per sample and a column per signal, or a row per result with `signal` and `value` columns."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from pathlib import Path
from typing import NamedTuple

from plantwatch.config.bindings import Binding
from plantwatch.connectors.lab.checks import read_value
from plantwatch.connectors.lab.layout import Layout, header_score, heading_of, joined, listed
from plantwatch.engine.log import LabResult
from plantwatch.values.cells import WITHDRAWN, Spelling
from plantwatch.values.errors import Ambiguous, UserError, at
from plantwatch.values.table import key, read_table

MAX_NOTICES = 5
TAKEN_AS_UTC = "times without a zone are taken as UTC; if they are local, set timezone (--timezone)"


class LabFile(NamedTuple):
    results: list[LabResult]  # by reported time, then in the file's order; values in the signal's own unit
    notices: list[str]  # rows that were left out, and what was assumed


def read_lab_file(
    path: Path,
    wanted: Sequence[Binding],
    *,
    timezone: tzinfo | None = None,
    day_first: bool | None = None,
    lab_delay: int | None = None,
    live: bool = False,
) -> LabFile:
    """The results for the `wanted` signals, found by their `column`, or else by name.

    `lab_delay` stands in for a missing `reported_time`. A `live` file needs neither, but its times need a zone, and it
    may have no results yet.
    """
    with at(path):
        names = {key(heading_of(each)) for each in wanted} | {"value", "result"}
        table = read_table(path, lambda row: header_score(row, names))
        if table is None:
            raise UserError(
                f'has no header row with "sample_time", such as: sample_time,reported_time,{wanted[0].name}'
            )
        layout = Layout(table, wanted, live)
        if not layout.reported and lab_delay is None and not live:
            raise UserError(
                'has no "reported_time" column, so it does not say when each result became known; '
                'add one, or state how long results take, as in lab_delay = "4h" (--lab-delay 4h)'
            )
        spelling, assumed = layout.spelling(timezone, day_first)
        notices = [] if live else [f"{path}: {each}" for each in assumed]  # live, a notice counts as a fault
        if timezone is None and not live:
            spelling = replace(spelling, zone=UTC)
            if any(_lacks_zone(spelling, joined(row, layout.sampled)) for _, row in table.rows):
                notices.append(f"{path}: {TAKEN_AS_UTC}")
        results, problems = _read_rows(layout, spelling, 0 if live else lab_delay)
        if not results and not live:
            raise UserError(f"holds no result for {listed(wanted)}" + (f"; {problems[0]}" if problems else ""))
    notices += [f"{path}: {problem}; left out" for problem in problems[:MAX_NOTICES]]
    if len(problems) > MAX_NOTICES:
        notices.append(f"{path}: {len(problems) - MAX_NOTICES} more were left out")
    return LabFile(sorted(results, key=lambda result: result.reported_time), notices)


def _read_rows(layout: Layout, spelling: Spelling, delay: int | None) -> tuple[list[LabResult], list[str]]:
    table = layout.table
    results = []
    problems = []
    values: dict[tuple[str, str, str, str | None], float] = {}  # a lab writes the same few numbers again and again

    def value_of(binding: Binding, text: str, unit: str | None) -> float | None:
        cell = binding.asset, binding.name, text, unit
        if cell not in values and text and key(text) not in WITHDRAWN:
            values[cell] = read_value(text, unit, binding, spelling)
        return values.get(cell)

    for line, row in table.rows:
        for binding, text, unit in layout.cells(row):
            try:
                if any(map(str.strip, row[len(table.header) :])):
                    raise UserError("has more cells than the header, as when a decimal comma is not in quotes")
                sampled = spelling.time(joined(row, layout.sampled))
                if stated := joined(row, layout.reported):
                    reported = spelling.time(stated)
                elif delay is not None:
                    reported = sampled + delay
                elif text:
                    raise UserError('has no reported_time, and no "lab_delay" is stated')
                else:
                    continue  # still at the lab
                if reported < sampled:
                    raise UserError(f"was reported at {stated}, before its sample was taken")
                results.append(LabResult(binding.asset, binding.name, sampled, reported, value_of(binding, text, unit)))
            except Ambiguous as error:
                raise UserError(f"line {line}: {error}") from None
            except UserError as error:
                problems.append(f"line {line}: {error}")
    return results, list(dict.fromkeys(problems))


def _lacks_zone(spelling: Spelling, text: str) -> bool:
    try:
        replace(spelling, zone=None, day_first=bool(spelling.day_first)).time(text)
    except UserError as error:
        return isinstance(error, Ambiguous)
    return False
