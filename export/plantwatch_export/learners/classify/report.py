"""The report's account of the labels as the daemon would publish them."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from plantwatch.engine.arrays import Indexes
from plantwatch_export.learners.base import Judgement
from plantwatch_export.learners.classify.published import RESTARTS, Published
from plantwatch_export.playing.scores import episodes_of
from plantwatch_export.report import Section, Table, confusion, number, percent
from plantwatch_export.terminal import counted

CONFIDENCES = (0, 0.5, 0.8, 0.9, 0.99, 1)


def judge_heads(heads: Sequence[Published], restarted: Sequence[Published]) -> Judgement:
    """`restarted` holds the same heads, started afresh at many points."""
    pairs = list(zip(heads, restarted, strict=True))
    scores = {whole.head.name: _scores(whole, again) for whole, again in pairs}
    right, late, unknown = (fmean(each[key] for each in scores.values()) for key in ("right", "restarted", "unknown"))
    episodes = counted(sum(label.episodes for each in heads for label in each.score.labels), "episode")
    summary = (
        f"The published label is right in {percent(right)} of unseen windows ({episodes}), and unknown in "
        f"{percent(unknown)}. Started afresh at many points, it is right in {percent(late)}."
    )
    delays = [each.score.median_delay for each in heads if each.score.median_delay is not None]
    figures = {"Label right": percent(right), "Median time to the right label": _seconds(max(delays, default=None))}
    if calm := [each.score for each in heads if each.score.normal_days]:
        count = sum(each.false_alarms for each in calm)
        days = max(each.normal_days for each in calm)
        share = max(each.false_share or 0 for each in calm)
        summary += (
            f" In {number(24 * days)} h of normal running it raised {counted(count, 'false alarm')}, "
            f"and was in alarm for {percent(share)} of that time."
        )
        figures["False alarms per day"] = number(count / days)
    sections = [
        _section(whole, again, f"Published labels: {whole.head.name}" if len(heads) > 1 else "Published labels")
        for whole, again in pairs
    ]
    return Judgement(summary, figures, {"heads": scores}, sections=sections)


def _scores(whole: Published, restarted: Published) -> dict[str, float]:
    score = whole.score
    return {
        "right": whole.right,
        "restarted": restarted.right,
        "network_right": whole.network_right,
        "unknown": score.unknown or 0,
        "suspect": float(whole.suspect.mean()),
        "false_events": len(_false_events(whole)),
        "false_alarms": score.false_alarms,
        "false_share": score.false_share or 0,
        "normal_days": score.normal_days,
    }


def _false_events(head: Published) -> Indexes:
    """The labels that the published one turned to while another was true."""
    labelled = head.labelled
    turns = np.diff(episodes_of(labelled.label, labelled.run), prepend=-1) > 0
    return labelled.label[turns & ~labelled.right]


def _section(whole: Published, restarted: Published, title: str) -> Section:
    head, labelled = whole.head, whole.labelled
    introduction = (
        f"Window by window the network is right in {percent(whole.network_right)}. Steadied as the daemon does it, by "
        f"{number(head.hold)} ticks of evidence, the label is right in {percent(whole.right)}. "
        f"{percent(float(whole.suspect.mean()))} of the results point at a transmitter."
    )
    if head.caution > 1:
        introduction += f" To keep false alarms rare, a fault must lead normal running by {number(head.caution)} to 1."
    matrix = confusion(labelled.truth, labelled.label, labelled.names)
    return Section(title, [introduction, _by_label(whole, restarted), matrix, _trust(whole)])


def _by_label(whole: Published, restarted: Published) -> Table:
    late = {each.label: each.right for each in restarted.score.labels}
    false_events = np.bincount(_false_events(whole), minlength=len(whole.labelled.names))
    rows: list[list[str | float | None]] = []
    for each in whole.score.labels:
        shares = [None if share is None else percent(share) for share in (each.right, late.get(each.label))]
        delays = _seconds(each.median_delay), _seconds(each.longest_delay)
        false = int(false_events[whole.labelled.names.index(each.label)])
        rows.append([each.label, each.episodes, each.found, *shares, *delays, each.taken_for, false])
    return Table(
        ["Label", "Episodes", "Found", "Right", "Restarted", "Median delay", "Longest", "Taken for", "False events"],
        rows,
        "A delay runs from the onset, or from the first full window where the episode was already under way, until the "
        f"label is right. Restarted is the share right when the monitor starts afresh every {RESTARTS} windows. "
        "A false event is a change to this label while another is true.",
    )


def _trust(head: Published) -> Table:
    named = head.labelled.label < len(head.head.labels)
    band = np.searchsorted(CONFIDENCES[1:-1], head.confidence, "right")
    rows: list[list[str | float]] = []
    for index in np.unique(band[named]):
        own = named & (band == index)
        shares = head.confidence[own].mean(), head.labelled.right[own].mean()
        rows.append([f"{CONFIDENCES[index]} to {CONFIDENCES[index + 1]}", int(own.sum()), *map(percent, shares)])
    caption = "Where confidence is well calibrated, the last two columns agree."
    return Table(["Confidence", "Windows", "Mean confidence", "Right"], rows, caption)


def _seconds(delay: float | None) -> str:
    return "never" if delay is None else number(delay, "s")
