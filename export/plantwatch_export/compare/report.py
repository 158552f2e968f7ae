"""A comparison for people: the same tables on the terminal and on a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from plantwatch.engine.fields import Field
from plantwatch_export.compare.findings import Comparison, Model
from plantwatch_export.compare.tracks import Pair, Track
from plantwatch_export.compare.uncertainty import Estimate
from plantwatch_export.playing.alarms import DEVIATION
from plantwatch_export.playing.seen import stretches
from plantwatch_export.report import INK, Plot, Section, Table, heading, number, percent
from plantwatch_export.terminal import about, counted, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PRINTED, MOST_ON_PAGE = 10, 200  # rows of a list
MOST_PLOTS, MOST_POINTS = 6, 1500
_OUTCOMES = {  # the worst first
    "missed": "missed",
    "weaker": "mostly missed",
    "renamed": "another label",
    "new": "only the new model",
    "slight": "not raised; slight",
    "false": "false, by the truth",
    "caught": "caught",
}


def headline(found: Comparison) -> str:
    return "Safe to swap" if found.safe else "Not safe to swap"


def as_text(found: Comparison) -> str:
    parts = [_scope(found)]
    for section in _sections(found, MOST_PRINTED):
        for each in section.blocks:
            if isinstance(each, Table):
                lines = table(
                    each.headings, ([str(cell) for cell in row] for row in each.rows), left=len(each.headings)
                )
                parts.append("\n".join(filter(None, [section.title, lines, each.caption])))
    return "\n\n".join([*parts, "\n".join([f"{headline(found)}.", *found.reasons])])


def as_html(found: Comparison, pairs: Sequence[Pair]) -> str:
    from plantwatch_export.report.page import Page  # which needs matplotlib

    plots = list(_plots(found, pairs))
    notices = [Section("Notices", found.notices)] if found.notices else []
    return Page(
        title=f"{Path(found.old.file).name} and {Path(found.new.file).name}",
        facts=[f"old {found.old.id}", f"new {found.new.id}"],
        sound=found.safe,
        headline=headline(found),
        text=_scope(found),
        warnings=found.reasons,
        figures={},
        sections=[*notices, *([Section("Over time", plots)] if plots else []), *_sections(found, MOST_ON_PAGE)],
    ).html()


def _scope(found: Comparison) -> str:
    text = f"Compared on {counted(found.assets, 'asset')} from {found.start} to {found.end}."
    text += " The ranges in brackets are 95% confidence intervals."
    if found.judged < 1:
        text += f" Errors and false alarms count only in {percent(found.judged)} of it, to leave out training data."
    return text


def _sections(found: Comparison, most: int) -> Iterator[Section]:
    yield Section("The models", [_models(found.old, found.new)])
    if found.numbers:
        yield Section("Errors", [_errors(found)])
    if any(each.old_coverage or each.new_coverage for each in found.numbers):
        yield Section("True values inside the interval", [_coverage(found)])
    if found.labels:
        yield Section("Labels", [_labels(found)])
    if found.alarms:
        yield Section("Alarms", [_alarms(found, most)])
    if any(each.old_share or each.new_share for each in found.unfounded):
        yield Section("Alarms that no truth confirms", [_unfounded(found)])
    if found.disagreements:
        yield Section("Where they disagree longest", [_disagreements(found, most)])


def _models(old: Model, new: Model) -> Table:
    def events(kind: str) -> Callable[[Model], str]:
        return lambda model: f"{sum(each['kind'] == kind for each in model.events):,}"

    rows: dict[str, Callable[[Model], str]] = {
        "model": lambda model: f"{Path(model.file).name} ({model.id})",
        "network": lambda model: model.network or "wrapped",
        "trained on, of this history": lambda model: (
            "not known" if model.trained_on is None else percent(model.trained_on)
        ),
        "time with a result": lambda model: percent(model.answered),
        "time good": lambda model: percent(model.good),
        "alarms": events("alert"),
        "changes of label": events("label"),
        "CPU for a result, in replay": lambda model: f"{model.cpu_microseconds:.3g} us",
        "window": lambda model: about(model.window_seconds),
        "size": lambda model: f"{model.bytes / 1000:,.0f} kB",
    }
    return Table(["", "old", "new"], [[name, cell(old), cell(new)] for name, cell in rows.items()])


def _errors(found: Comparison) -> Table:
    rows = [
        [
            _output(each.output, each.unit, each.ahead),
            f"{each.samples:,}",
            *(_ranged(figure, _short) for figure in (each.old_rmse, each.new_rmse, each.ratio)),
            "-" if each.difference is None else _short(each.difference),
        ]
        for each in found.numbers
    ]
    return Table(["output", "true values", "old RMSE", "new RMSE", "new / old", "RMS difference"], rows)


def _coverage(found: Comparison) -> Table:
    rows = [
        [
            _output(each.output, None, each.ahead),
            _ranged(each.old_coverage, percent),
            _ranged(each.new_coverage, percent),
        ]
        for each in found.numbers
    ]
    return Table(["output", "old", "new"], rows)


def _labels(found: Comparison) -> Table:
    rows = [
        [each.output, *(_ranged(share, percent) for share in (each.agreement, each.old_right, each.new_right))]
        for each in found.labels
    ]
    return Table(["output", "they agree", "old is right", "new is right"], rows)


def _alarms(found: Comparison, most: int) -> Table:
    worst = sorted(found.alarms, key=lambda each: list(_OUTCOMES).index(each.outcome))
    rows = [
        [each.asset, each.alert, each.start, each.end, _OUTCOMES[each.outcome] + _lateness(each.delay)]
        for each in worst[:most]
    ]
    counts = Counter(each.outcome for each in worst)
    caption = "In all: " + "; ".join(f"{count:,} {_OUTCOMES[outcome]}" for outcome, count in counts.items()) + "."
    return Table(["asset", "alert", "from", "until", "with the new model"], rows, caption if len(worst) > most else "")


def _unfounded(found: Comparison) -> Table:
    rows = [
        [each.alert, f"{each.old:,}, for {percent(each.old_share)}", f"{each.new:,}, for {percent(each.new_share)}"]
        for each in found.unfounded
        if each.old_share or each.new_share
    ]
    return Table(["alert", "old, and share of the time", "new"], rows)


def _disagreements(found: Comparison, most: int) -> Table:
    def said(value: str | float) -> str:
        return value if isinstance(value, str) else number(value)

    rows = [
        [each.asset, each.output, each.start, about(each.seconds), said(each.old), said(each.new)]
        for each in found.disagreements[:most]
    ]
    return Table(["asset", "output", "from", "for", "old", "new"], rows)


def _plots(found: Comparison, pairs: Sequence[Pair]) -> Iterator[Plot]:
    """The assets with lost events come first."""
    lost = {each.asset for each in found.alarms if each.outcome in ("missed", "weaker", "renamed")}
    names = dict.fromkeys(
        [DEVIATION, *(each.output for each in found.numbers), *(each.output for each in found.labels)]
    )
    shown = [
        (pair, pair.old.field(name))
        for pair in sorted(pairs, key=lambda pair: pair.asset not in lost)[:MOST_PLOTS]
        for name in names
        if name in pair.old.arrays and name in pair.new.arrays
    ]
    for pair, field in shown[:MOST_PLOTS]:
        yield _plot(pair, field)


def _plot(pair: Pair, field: Field) -> Plot:
    starts = np.arange(0, len(pair.judged), -(-len(pair.judged) // MOST_POINTS))
    times = pair.old.times.astype("datetime64[ns]")
    labels = list(dict.fromkeys([*field.labels, *pair.new.field(field.name).labels]))

    def series(track: Track) -> Any:
        values = track.arrays[field.name]
        if labels:
            return np.array([*map(labels.index, track.field(field.name).labels), np.nan])[values[starts]]
        return np.fmax.reduceat(values[:, -1], starts) if field.name == DEVIATION else values[starts, -1]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot(times[starts], series(pair.old), color=INK, lw=1.6, alpha=0.55, label="old")
        axes.plot(times[starts], series(pair.new), color="C1", lw=0.9, label="new")
        for first, after in stretches(~pair.judged).tolist()[:MOST_ON_PAGE]:
            axes.axvspan(times[first], times[after - 1], color=INK, alpha=0.07, lw=0)
        if labels:
            axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel="time (UTC)", ylabel=heading(field.name, field.unit))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)

    return Plot(draw, pair.asset + ("." if pair.judged.all() else ". Grey is training data."), height=2.6)


def _output(name: str, unit: str | None, ahead: float) -> str:
    return heading(name, unit) + (f", {about(ahead)} ahead" if ahead else "")


def _short(value: float) -> str:
    return number(float(f"{value:.3g}"))


def _ranged(figure: Estimate | None, show: Callable[[float], str]) -> str:
    return "-" if figure is None else f"{show(figure.value)} ({show(figure.low)} to {show(figure.high)})"


def _lateness(delay: float | None) -> str:
    return f", {about(abs(delay))} {'later' if delay > 0 else 'sooner'}" if delay else ""
