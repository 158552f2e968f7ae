"""What an operator would have seen: time in each quality, changes of label, and alerts."""

from collections import Counter
from typing import Any

import msgspec

from plantwatch.engine.quality import QUALITIES
from plantwatch_export.replay.scorecard import Scorecard
from plantwatch_export.terminal import about, counted, listed, table

MOST_LINES = 20  # of each list, in the printed form
MOST_ASSETS = 8  # beyond this, time in each quality is printed for all assets together


class Spent(msgspec.Struct):
    """The time that one monitor of one asset spent in one state."""

    asset: str
    monitor: str
    quality: str
    reason: str | None
    signal: str | None
    ticks: int
    seconds: float


class Change(msgspec.Struct, gc=False):
    """`before` is the last label shown, and None for the first."""

    time: str
    asset: str
    monitor: str
    output: str
    before: str | None
    after: str


class Firing(msgspec.Struct, gc=False):
    """`until` is None for an alert that still fires at the end of the history."""

    time: str
    until: str | None
    asset: str
    monitor: str
    severity: str
    alert: str


class Summary(msgspec.Struct):
    quality: list[Spent]
    changes: list[Change]
    alerts: list[Firing]
    rules: list[tuple[str, str]]  # the monitor and text of every alert, fired or not
    notices: list[str]
    events: list[dict[str, Any]]  # as /api/events gives them
    scores: Scorecard | None = None  # against --truth

    def __str__(self) -> str:
        parts = [self._qualities()]
        if unable := list(dict.fromkeys(each.asset for each in self.quality if each.reason == "no_baseline")):
            parts.append(f"Had no baseline for some of the time, and so could not alarm: {listed(unable, MOST_LINES)}")
        if self.changes:
            rows = [
                (each.time, each.asset, each.monitor, each.output, each.before or "", each.after)
                for each in self.changes[:MOST_LINES]
            ]
            count = sum(each.before is not None for each in self.changes)
            header = "time", "asset", "monitor", "output", "from", "to"
            parts.append(f"{counted(count, 'change')} of label\n{_listed(header, rows, len(self.changes))}")
        if self.rules:
            fired = Counter((each.monitor, each.alert) for each in self.alerts)
            parts.append(
                "\n".join(
                    f"{rule[0]}: {rule[1]} would have fired {counted(fired[rule], 'time')}" for rule in self.rules
                )
            )
        if self.alerts:
            rows = [
                (each.time, each.until or "the end", each.asset, each.monitor, each.severity, each.alert)
                for each in self.alerts[:MOST_LINES]
            ]
            parts.append(_listed(("fired", "until", "asset", "monitor", "severity", "alert"), rows, len(self.alerts)))
        if self.scores:
            parts.append(str(self.scores))
        return "\n\n".join(parts)

    def _qualities(self) -> str:
        assets = len({each.asset for each in self.quality})
        states: dict[tuple[str, str], Counter[tuple[str, str, str]]] = {}
        for each in self.quality:
            owner = each.asset if assets <= MOST_ASSETS else f"all {assets}", each.monitor
            state = each.quality, each.reason or "", each.signal or ""
            states.setdefault(owner, Counter())[state] += round(each.seconds * 1000)
        rows = [
            (*owner, *state, about(milliseconds / 1000), f"{milliseconds / spent.total():.2%}")
            for owner, spent in states.items()
            for state, milliseconds in sorted(spent.items(), key=lambda each: (QUALITIES.index(each[0][0]), -each[1]))
        ]
        return table(("asset", "monitor", "quality", "reason", "signal", "time", "share"), rows, left=5)


def _listed(header: tuple[str, ...], rows: list[Any], total: int) -> str:
    rest = f"\n... and {total - len(rows):,} more; --json lists them all" if total > len(rows) else ""
    return table(header, rows, left=len(header)) + rest
