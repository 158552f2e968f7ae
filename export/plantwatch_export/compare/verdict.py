"""The rules that make a swap unsafe. Each gives its reasons, which complete the words "the new model ..."."""

from collections.abc import Iterator, Sequence
from math import sqrt

from plantwatch_export.compare.findings import Alarm, Comparison, Labels, Numbers, Unfounded
from plantwatch_export.compare.uncertainty import Estimate
from plantwatch_export.report import number, percent
from plantwatch_export.terminal import about, counted, listed

FEWEST_SAMPLES = 10
# Each pair: a loss that counts once it is beyond chance, and one that counts even if it may be chance.
ERROR = 0.1, 0.3  # shares of the old RMSE
RIGHT = 0.02, 0.1  # shares of the labels
COVERAGE = 0.1, 0.3  # shares of the true values
WORST_RATIO = 1.5  # of the RMSEs, that the range must rule out unless the new model looks better
ENOUGH_COVERAGE = 0.85  # an interval that held too much may come down to this
ANSWERED, GOOD = 0.05, 0.1  # shares of the ticks that may be lost
UNFOUNDED = 0.02  # of the time, that may be added in alarm without cause
# Without any truth, models must be this alike.
AGREEMENT = 0.8  # of the labels
DIFFERENCE = 0.3  # of the spread of the old model's values

_LOSSES = {
    "missed": "misses {count} that the old one caught",
    "weaker": "is quiet for most of {count} that the old one caught",
    "renamed": "gives another label to {count} that the old one caught",
}


def reasons(found: Comparison) -> Iterator[str]:
    yield from _lost_events(found.alarms)
    for unfounded in found.unfounded:
        yield from _more_alarms(unfounded)
    for numbers in found.numbers:
        yield from _worse_numbers(numbers)
    for labels in found.labels:
        yield from _worse_labels(labels)
    yield from _fewer_results(found)


def _lost_events(alarms: Sequence[Alarm]) -> Iterator[str]:
    for outcome, words in _LOSSES.items():
        if lost := [each for each in alarms if each.outcome == outcome]:
            where = listed([f"{each.asset} from {each.start} ({each.alert})" for each in lost])
            advice = "" if any(each.real for each in lost) else ". If the old model was wrong, show it with --truth"
            yield f"{words.format(count=counted(len(lost), 'event'))}: {where}{advice}"


def _more_alarms(found: Unfounded) -> Iterator[str]:
    by_chance = 2 * sqrt(found.old + found.new)
    if found.new - found.old > by_chance or found.new_share - found.old_share > UNFOUNDED:
        yield (
            f"raises more alarms that no truth confirms ({found.alert}): {found.new:,} for {percent(found.new_share)} "
            f"of the time, where the old one has {found.old:,} for {percent(found.old_share)}"
        )
    elif found.assets:
        yield f"has far more time in alarms that no truth confirms ({found.alert}) on {listed(found.assets)}"


def _worse_numbers(found: Numbers) -> Iterator[str]:
    name = found.output + (f", {about(found.ahead)} ahead" if found.ahead else "")
    if found.samples < FEWEST_SAMPLES or not (found.ratio and found.old_rmse and found.new_rmse):
        if found.difference is not None and found.difference > DIFFERENCE * (found.spread or 0):
            yield (
                f"differs from the old one by {number(found.difference, found.unit)} in {name}, and "
                f"{counted(found.samples, 'true value')} cannot say which is right; give {FEWEST_SAMPLES} or more "
                "that it was not trained on, with --lab or --truth"
            )
        return
    ratio = found.ratio
    if _is_loss(Estimate(1 - ratio.value, 1 - ratio.high, 1 - ratio.low), *ERROR):
        old, new = (number(each.value, found.unit) for each in (found.old_rmse, found.new_rmse))
        yield f"errs more in {name}: its RMSE is {new}, and the old one's {old}"
    elif ratio.value > 1 - ERROR[0] and ratio.high > WORST_RATIO:
        yield (
            f"may err up to {ratio.high:.2g} times as much in {name}, since {found.samples:,} true values say too "
            "little; compare on more history that it was not trained on"
        )
    held, before = found.new_coverage, found.old_coverage
    if held and before and held.value < ENOUGH_COVERAGE and _is_loss(found.coverage_gain, *COVERAGE):
        yield f"has intervals for {name} that hold {percent(held.value)} of true values, not {percent(before.value)}"


def _worse_labels(found: Labels) -> Iterator[str]:
    if found.ticks >= FEWEST_SAMPLES and found.old_right and found.new_right:
        if _is_loss(found.gain, *RIGHT):
            old, new = percent(found.old_right.value), percent(found.new_right.value)
            yield f"gets {found.output} right for {new} of the time, and the old one for {old}"
    elif found.agreement and found.agreement.value < AGREEMENT:
        yield (
            f"gives another {found.output} for {percent(1 - found.agreement.value)} of the time, and no truth says "
            "which is right; give it with --truth"
        )


def _fewer_results(found: Comparison) -> Iterator[str]:
    old, new = found.old, found.new
    if new.answered < old.answered - ANSWERED:
        yield f"has a result for {percent(new.answered)} of the time, and the old one for {percent(old.answered)}"
    elif new.good < old.good - GOOD or not new.good:
        yield (
            f"is good for {percent(new.good)} of the time, and the old one for {percent(old.good)}; "
            "`plantwatch replay` says why"
        )
    elif found.less_good:
        yield f"is good much less often on {listed(found.less_good)}; `plantwatch replay` says why"


def _is_loss(gain: Estimate | None, clear: float, large: float) -> bool:
    return gain is not None and (gain.value < -large or (gain.value < -clear and gain.high < 0))
