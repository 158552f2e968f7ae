"""What `/api/events` answers: events as JSON and CSV, and one event with its plots."""

import codecs
import csv
import io
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, get_args

import msgspec

from plantwatch.engine.alerts import SEVERITIES, limits_of
from plantwatch.engine.events.event import Event, Kind
from plantwatch.engine.events.excerpts import AFTER, BEFORE
from plantwatch.engine.quality import Reason
from plantwatch.engine.task import Batch, Identity
from plantwatch.state.past.event_store import Filter
from plantwatch.values.errors import UserError, suggest
from plantwatch.values.times import HOUR, MILLISECOND, NEVER, format_time, from_datetime
from plantwatch.web.charts import Json, event_chart, excerpt_chart, fill_in_units
from plantwatch.web.fleet import Fleet
from plantwatch.web.overview import Daemon, Overview
from plantwatch.web.why import why

KINDS = get_args(Kind)
MOST_NEARBY = 12
CSV_PAGE = 500
CSV_COLUMNS = (
    "start", "end", "kind", "severity", "asset", "monitor", "cause", "summary", "signals",
    "output", "value", "before", "limit", "reason", "link", "count", "asset_count", "id",
)  # fmt: skip
Text = Annotated[str, msgspec.Meta(max_length=500)]


class EventQuery(msgspec.Struct, forbid_unknown_fields=True):
    asset: Text = ""
    monitor: Text = ""
    kind: Text = ""  # one, or several with commas between
    severity: Text = ""
    q: Text = ""
    from_: Text = msgspec.field(default="", name="from")
    until: Text = ""
    lasting: bool = False
    after: Text = ""  # the `next` of the page before
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 100

    def filter(self) -> Filter:
        kinds = self.kind.split(",") if self.kind else []
        for kind in kinds:
            check_choice("kind", kind, KINDS)
        check_choice("severity", self.severity, SEVERITIES)
        return Filter(
            asset=self.asset,
            monitor=self.monitor,
            kinds=kinds,
            severity=self.severity,
            words=self.q.split(),
            start=read_time("from", self.from_, -NEVER),
            end=read_time("until", self.until, NEVER),
            lasting=self.lasting,
            after=_read_cursor(self.after),
        )


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value and value not in choices:
        raise UserError(f'there is no {name} "{value}"; {suggest(value, choices)}')


def read_time(name: str, text: str, default: int) -> int:
    if not text:
        return default
    try:
        time = from_datetime(datetime.fromisoformat(text.replace(" ", "+")))  # a bare + in an address means a space
    except (ValueError, TypeError, OverflowError):
        raise UserError(f'{name}: "{text}" is not a time with a zone, like 2027-03-01T08:00:00Z') from None
    return min(max(time, -NEVER), NEVER)


def _read_cursor(text: str) -> tuple[int, str] | None:
    if not text:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,19})-([0-9a-f]+)", text)):
        raise UserError('after: give the "next" of the answer before')
    return min(int(found[1]), NEVER), found[2]


async def listed(overview: Overview, query: EventQuery) -> Json:
    found = await overview.past.events(query.filter(), query.limit + 1)
    page = found[: query.limit]
    return {
        "events": [event.published() for event in page],
        "next": f"{page[-1].start}-{page[-1].id}" if len(found) > len(page) else None,
        "time": format_time(overview.clock.now()),
    }


async def as_csv(daemon: Daemon, wanted: Filter, page: list[Event]) -> AsyncIterator[bytes]:
    """Every event that matches, from the first `page` of them on."""
    yield codecs.BOM_UTF8 + _csv_lines([CSV_COLUMNS])  # Excel needs the mark
    while page:
        yield _csv_lines([[_cell(each[name]) for name in CSV_COLUMNS] for each in map(Event.published, page)])
        await daemon.give_way()
        page = await daemon.overview().past.events(replace(wanted, after=(page[-1].start, page[-1].id)), CSV_PAGE)


def _csv_lines(rows: Sequence[Sequence[Any]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    value = ", ".join(value) if isinstance(value, list) else value
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


async def explained(overview: Overview, id: str) -> Json | None:
    if not (found := await overview.past.event(id)):
        return None
    event, pieces = found
    chart = excerpt_chart(event, pieces) if pieces else None
    fleet = Fleet.of(overview.plan)
    if (row := fleet.rows.get(Identity(event.asset or "", event.monitor or ""))) is not None:  # it still runs
        chart = chart or await _chart_from_trends(overview, event, *fleet.place(row))
        fill_in_units(chart, overview.input_units(*fleet.place(row)))
    nearby = []
    if event.asset:
        start, end = span_of(event, chart)
        nearby = await overview.past.events(Filter(asset=event.asset, start=start, end=end), MOST_NEARBY)
    return explanation(event, chart, nearby) | {"time": format_time(overview.clock.now())}


def span_of(event: Event, chart: Json | None) -> tuple[int, int]:
    if chart and chart["first"]:
        return chart["first"][0] * MILLISECOND, chart["last"][-1] * MILLISECOND
    return event.start, event.start


def explanation(event: Event, chart: Json | None, nearby: Sequence[Event]) -> Json:
    """What the page of one event shows."""
    reason = Reason[event.reason.upper()] if event.reason else None
    return {
        "event": event.published(),
        "why": why(reason, next(iter(event.signals), None)) if reason else None,
        "chart": chart if chart and chart["first"] else None,
        "nearby": [each.published() for each in nearby if each.id != event.id],
    }


async def _chart_from_trends(overview: Overview, event: Event, batch: Batch, asset: int) -> Json:
    """For an event that kept no ticks of its own."""
    start = event.start - max(BEFORE * batch.period, HOUR // 2)
    end = event.start + max(AFTER * batch.period, HOUR // 2)
    trend = await overview.past.trends.read(batch, asset, start, end)
    return event_chart(event, trend, batch.period, limits_of(batch.task_of(asset)))
