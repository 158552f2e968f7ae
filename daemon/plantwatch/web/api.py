"""What `/api` answers, and the status page shows: the daemon's health and one page of its monitors."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from plantwatch.connectors.links import Links
from plantwatch.engine.alerts import SEVERITIES
from plantwatch.engine.quality import Reason
from plantwatch.engine.task import Identity
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND, format_time
from plantwatch.web.cards import card
from plantwatch.web.events import Text, check_choice
from plantwatch.web.fleet import NO_ALERT, STATES, Fleet
from plantwatch.web.overview import Overview

VERSION = 1
REASONS = [str(each.text) for each in Reason if each]
MOST_KEPT = 24


class Query(msgspec.Struct, forbid_unknown_fields=True):
    q: Text = ""
    asset: Text = ""
    state: Text = ""
    severity: Text = ""
    reason: Text = ""
    due: bool = False  # only those that are due for retraining
    offset: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, msgspec.Meta(ge=0, le=200)] = 24
    keep: str = ""  # ASSET/MONITOR, with # between several: wanted whichever page they are on

    def __post_init__(self) -> None:
        if self.state == "blind":  # as the page calls it
            self.state = "bad"
        check_choice("state", self.state, STATES)
        check_choice("severity", self.severity, SEVERITIES)
        check_choice("reason", self.reason, REASONS)
        if len(self.q.split()) > 10:
            raise UserError("q takes up to 10 words")
        if self.keep.count("#") >= MOST_KEPT:
            raise UserError(f"keep takes up to {MOST_KEPT} monitors")


def status(overview: Overview, query: Query) -> dict[str, Any]:
    fleet = Fleet.of(overview.plan)
    state, severity, reason = fleet.standing(overview.entries)
    matching = fleet.search(query.q.split(), overview.entries)
    if query.asset:
        matching = matching[np.isin(matching, fleet.rows_of(query.asset))]
    rows = matching
    if query.state:
        rows = rows[state[rows] == STATES.index(query.state)]
    if query.severity:
        rows = rows[severity[rows] == SEVERITIES.index(query.severity)]
    due = fleet.due(overview.wear)
    if query.due:
        rows = rows[due[rows]]
    if query.reason:
        rows = rows[reason[rows] == Reason[query.reason.upper()]]
    page = rows[np.lexsort([state[rows], severity[rows]])][query.offset : query.offset + query.limit].tolist()
    kept = [fleet.rows.get(Identity(*each.partition("/")[::2])) for each in query.keep.split("#")]

    def monitor(row: int) -> dict[str, Any]:
        return card(overview, *fleet.place(row)) | {"state": STATES[state[row]]}

    reasons, counts = np.unique(reason[matching], return_counts=True)
    return {
        "version": VERSION,
        "config": overview.config_name,
        "time": format_time(overview.clock.now() // SECOND * SECOND),
        "speed": overview.clock.speed,
        "reload_error": overview.reload_error or None,
        "links": list(_links(overview.links)),
        "assets": len(overview.plan.assets),
        "counts": dict(zip(STATES, np.bincount(state[matching], minlength=len(STATES)).tolist(), strict=True)),
        "severities": dict(zip(SEVERITIES, np.bincount(severity[matching], minlength=NO_ALERT).tolist(), strict=False)),
        "reasons": {Reason(each).text: n for each, n in zip(reasons.tolist(), counts.tolist(), strict=True) if each},
        "retraining_due": int(due[matching].sum()),
        "total": len(rows),
        "monitors": list(map(monitor, page)),
        "kept": [monitor(row) for row in kept if row is not None and row not in page],
    }


def _links(links: Links) -> Iterator[dict[str, Any]]:
    for kind, running in ("source", links.sources), ("sink", links.sinks):
        for name, each in running.items():
            link = each.link
            late = next(iter(getattr(link, "advice", {}).values()), None)
            yield {
                "kind": kind,
                "name": name,
                "up": link.up,
                "detail": link.detail or late,
                "backlog": link.backlog,
                "events": dict(link.counts),
            }
