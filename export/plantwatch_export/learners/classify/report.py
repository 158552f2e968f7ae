"""The report's account of the labels as the daemon would publish them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from plantwatch.monitors.stages.label.head import UNKNOWN
from plantwatch_export.learners.base import Judgement
from plantwatch_export.learners.classify.scores import Published
from plantwatch_export.report import Section, Table, confusion, number, percent
from plantwatch_export.terminal import counted

CONFIDENCES = (0, 0.5, 0.8, 0.9, 0.99, 1)


def judge_heads(heads: Sequence[Published], normal: Sequence[Sequence[bool]]) -> Judgement:
    """`normal` says, for each head's labels, which are no cause for alarm."""
    scores = {each.head.name: _scores(each, np.array(calm)) for each, calm in zip(heads, normal, strict=True)}
    right, unknown = (float(np.mean([each[key] for each in scores.values()])) for key in ("right", UNKNOWN))
    delay = float(np.median(np.concatenate([each.delays()[1] for each in heads])))
    summary = f"The published label is right in {percent(right)} of unseen windows, and unknown in {percent(unknown)}."
    figures = {"Label right": percent(right), "Median time to a stable right label": _seconds(delay)}
    if alarms := [each for each in scores.values() if each.get("normal_days")]:
        count, days = sum(each["false_alarms"] for each in alarms), max(each["normal_days"] for each in alarms)
        summary += f" In {number(24 * days)} h of normal running it raised {counted(int(count), 'false alarm')}."
        figures["False alarms per day"] = number(count / days)
    sections = [
        _section(each, f"Published labels: {each.head.name}" if len(heads) > 1 else "Published labels")
        for each in heads
    ]
    return Judgement(summary, figures, {"heads": scores}, sections=sections)


def _scores(head: Published, normal: NDArray[np.bool_]) -> dict[str, float]:
    events, calm = head.false_events(), normal[head.truth]
    alarming = ~np.append(normal, True)[head.label[events]]
    return {
        "right": head.right,
        "network_right": head.network_right,
        UNKNOWN: float(np.mean(head.label == len(normal))),
        "suspect": float(head.suspect.mean()),
        "false_events": len(events),
        "false_alarms": int((alarming & calm[events]).sum()),
        "normal_days": head.days(calm),
    }


def _section(head: Published, title: str) -> Section:
    names = (*head.head.labels, UNKNOWN)
    introduction = (
        f"Window by window the network is right in {percent(head.network_right)}. Steadied as the daemon does it, by "
        f"{number(head.head.hold)} ticks of evidence, the label is right in {percent(head.right)}. "
        f"{percent(float(head.suspect.mean()))} of the results point at a transmitter."
    )
    return Section(
        title, [introduction, _by_label(head, names), confusion(head.truth, head.label, names), _trust(head)]
    )


def _by_label(head: Published, names: Sequence[str]) -> Table:
    (episodes, delays), events = head.delays(), head.label[head.false_events()]
    rows: list[list[str | float | None]] = []
    for label, name in enumerate(names):
        own, times, false = head.truth == label, delays[episodes == label], int((events == label).sum())
        shown: list[str | None] = [None] * 3
        if len(times):
            shown = [percent(float(np.mean(head.label[own] == label))), *map(_seconds, (np.median(times), times.max()))]
        rows.append([name, len(times), *shown, false, false / head.days(~own) if not own.all() else None])
    return Table(
        ["Label", "Episodes", "Right", "Stable after, median", "Slowest", "False events", "Per day"],
        rows,
        "Time runs from the onset, or from the first full window where the episode was already under way, until the "
        "label is right and stays so to the episode's end. A false event is a change to this label while another is "
        "true, per day of such time.",
    )


def _trust(head: Published) -> Table:
    named, band = head.label < len(head.head.labels), np.searchsorted(CONFIDENCES[1:-1], head.confidence, "right")
    rows: list[list[str | float]] = []
    for index in np.unique(band[named]):
        own = named & (band == index)
        shares = head.confidence[own].mean(), np.mean(head.label[own] == head.truth[own])
        rows.append([f"{CONFIDENCES[index]} to {CONFIDENCES[index + 1]}", int(own.sum()), *map(percent, shares)])
    caption = "Where confidence is well calibrated, the last two columns agree."
    return Table(["Confidence", "Windows", "Mean confidence", "Right"], rows, caption)


def _seconds(delay: float) -> str:
    return number(float(delay), "s") if np.isfinite(delay) else "never"
