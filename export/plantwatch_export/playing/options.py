"""The options of playing history: lab results, and the times to show."""

from pathlib import Path
from typing import Annotated

import typer

from plantwatch.values.errors import UserError, at
from plantwatch.values.times import NEVER, Duration
from plantwatch_export.history.moments import parse_moment

LabPath = Annotated[Path | None, typer.Option(help="Lab results: sample_time, reported_time, a column per analysis.")]
LabDelay = Annotated[str | None, typer.Option(help="How long results take, like 4h, for a file without reported_time.")]


def parse_delay(text: str | None) -> int | None:
    with at("lab delay"):
        if (delay := None if text is None else Duration.parse(text)) and delay < 0:
            raise UserError("cannot be negative")
    return delay


def parse_span(start: str | None, until: str | None, timezone: str | None) -> tuple[int, int]:
    """The first and the last time, both included. An `until` without a time of day includes that day."""
    first, last = -NEVER, NEVER
    if start is not None:
        with at("--from"):
            first = parse_moment(start, timezone)
    if until is not None:
        with at("--until"):
            end_of_day = parse_moment(until, timezone, whole_day=True)
            last = max(parse_moment(until, timezone), end_of_day - 1)
    if first > last:
        raise UserError("--from must be before --until")
    return first, last
