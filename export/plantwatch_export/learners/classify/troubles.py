"""What keeps a classifier's verdict from being green, going by the labels as they would be published."""

from collections.abc import Iterator, Sequence

from scipy.stats import poisson

from plantwatch.monitors.stages.label.head import UNKNOWN
from plantwatch_export.learners.base import Trouble
from plantwatch_export.learners.classify.published import Published
from plantwatch_export.playing.scores import TrueLabel
from plantwatch_export.report import number, percent
from plantwatch_export.terminal import counted

TOLD = 0.5  # a label that is right less often than this is not told from the others
FALSE_SHARE = 0.05  # of normal running, that an alarm may take up
CHANCE = 0.01  # so many false alarms must be less likely than this within the budget
NEEDS_ONSET = 0.05  # the lead of the network alone over the label, with many restarts
MOST_NAMED = 6


def find_troubles(whole: Published, restarted: Published, budget: float, *, alone: bool) -> Iterator[Trouble]:
    """The worst first. `budget` is in false alarms a day; `alone` says that there is no other head."""
    where = "" if alone else f" in {whole.head.name}"
    score, normal = whole.score, whole.head.normal
    if len(score.labels) == 1:
        advice = (
            f'All the unseen data is "{score.labels[0].label}", so a constant does as well. '
            "Add history with the other labels, or move the split."
        )
        yield Trouble(f"cannot be told from a constant{where}", advice)

    weak = [each for each in score.labels if (each.right or 0) < TOLD]
    hidden = [each.label for each in weak if each.label not in normal and each.taken_for in normal]
    mistaken = _alarms_in_normal_running(whole) if (score.false_share or 0) > FALSE_SHARE else []
    if alike := [name for name in dict.fromkeys(hidden + mistaken) if name != UNKNOWN]:
        advice = (
            f"{_shares([each for each in score.labels if each.label in (*hidden, *normal) and each.taken_for])} "
            "Add a signal that shows them, lengthen the window, or leave those labels out."
        )
        yield Trouble(f"cannot tell {_listed(alike)} from normal running{where}", advice)
    elif mistaken:
        advice = "Train on more varied normal running, or set `noise`."
        yield Trouble(f"calls {percent(score.false_share or 0)} of normal running unknown{where}", advice)

    if rest := [each for each in weak if each.label not in hidden and not (mistaken and each.label in normal)]:
        advice = f"{_shares(rest)} Add episodes of them or a signal that parts them, or join labels that are alike."
        yield Trouble(f"seldom gets {_listed([each.label for each in rest])} right{where}", advice)

    if score.false_alarms > 1 and poisson.sf(score.false_alarms - 1, budget * score.normal_days) < CHANCE:
        advice = (
            f"It raised {counted(score.false_alarms, 'false alarm')} in {number(24 * score.normal_days)} h, against a "
            f"budget of {number(budget)} a day. Train on more normal running, raise `hold`, or set `false_alarms`."
        )
        yield Trouble(f"raises too many false alarms{where}", advice)

    if restarted.network_right - restarted.right > NEEDS_ONSET:
        advice = (
            f"Started at many points, the label is right in {percent(restarted.right)} and the network alone in "
            f"{percent(restarted.network_right)}. Lower `hold`, or train on more varied history."
        )
        yield Trouble(f"publishes worse labels than its network gives{where}", advice)


def _alarms_in_normal_running(whole: Published) -> list[str]:
    """The labels that take up most of the false time."""
    labelled = whole.labelled
    false = labelled.label[labelled.alarming[labelled.label] & ~labelled.alarming[labelled.truth]]
    ticks = {name: int((false == label).sum()) for label, name in enumerate(labelled.names)}
    return [name for name in sorted(ticks, key=lambda name: -ticks[name]) if ticks[name] >= max(ticks.values()) / 5]


def _shares(labels: Sequence[TrueLabel]) -> str:
    parts = [
        f"{each.label} is right in {percent(each.right or 0)} and taken for {each.taken_for} in "
        f"{percent(each.taken_share)}"
        for each in labels[:MOST_NAMED]
    ]
    return f"On unseen data {'; '.join(parts)}."


def _listed(names: Sequence[str]) -> str:
    shown = [*names[:MOST_NAMED], *([f"{len(names) - MOST_NAMED} more"] if len(names) > MOST_NAMED else [])]
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"
