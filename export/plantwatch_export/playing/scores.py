"""Published results against the truth. Training's report and `replay --truth` both count by these rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Floats, Indexes, Times
from plantwatch.monitors.stages.label.head import UNKNOWN
from plantwatch.values.text import fold
from plantwatch.values.times import DAY, SECOND

ROUGHEST = 0.9  # an RMSE above this share of the true values' spread is too rough to be of use
USUALLY_NORMAL = ("steady", "normal", "ok", "clear", "healthy")


def normal_among(labels: Sequence[str], named: Sequence[str] | None = None) -> tuple[str, ...]:
    """The labels that are no cause for alarm: those that are `named`, or else those with a usual name."""
    wanted = USUALLY_NORMAL if named is None else [fold(name) for name in named]
    return tuple(label for label in labels if fold(label) in wanted)


def episodes_of(labels: NDArray[np.generic], run: NDArray[np.integer]) -> Indexes:
    """Number the stretches of one label within one run, from 0."""
    begins = np.zeros(len(labels), bool)
    begins[1:] = (labels[1:] != labels[:-1]) | (run[1:] != run[:-1])
    return np.cumsum(begins)


class TrueLabel(msgspec.Struct):
    """How one true label fared. Shares are of its ticks that have a result, and delays are in seconds."""

    label: str
    episodes: int
    found: int  # episodes in which the published label was right at some time
    right: float | None
    median_delay: float | None  # from an episode's first tick until then
    longest_delay: float | None
    taken_for: str | None  # the commonest wrong label
    taken_share: float


class LabelScore(msgspec.Struct):
    """An event is an episode of a label that is not normal."""

    ticks: int  # whose truth is known
    answered: int  # those with a result that is not bad
    right: float | None  # of those, as is the next
    unknown: float | None
    events: int
    found: int
    missed: int
    median_delay: float | None
    false_alarms: int
    normal_days: float
    false_alarms_per_day: float | None
    false_share: float | None  # of normal running, in which the label is not a normal one
    labels: list[TrueLabel]


@dataclass(frozen=True, kw_only=True)
class Labelled:
    """Published labels beside the truth: `[n]` ticks, run by run in time order. Labels index `names`."""

    names: Sequence[str]
    normal: Sequence[str]
    period: int
    run: NDArray[np.integer]
    time: Times
    truth: Indexes
    label: Indexes  # -1 where the result is bad
    untaught: Sequence[str] = ()  # true labels that the monitor does not have: only alarm or none counts there

    @cached_property
    def alarming(self) -> Flags:
        """By label, and last for a bad result."""
        return np.array([*(name not in self.normal for name in self.names), False])

    @cached_property
    def right(self) -> Flags:
        untaught = np.isin(self.names, self.untaught)[self.truth]
        alike = (self.label >= 0) & (self.alarming[self.label] == self.alarming[self.truth])
        return np.asarray((self.label == self.truth) | (untaught & alike))

    def false_alarms(self) -> Indexes:
        """The ticks at which an alarm begins in normal running. One that outlasts a real event is not new."""
        ticks = np.flatnonzero(self.label >= 0)
        alarm = self.alarming[self.label[ticks]]
        begins = np.diff(episodes_of(alarm, self.run[ticks]), prepend=-1) > 0
        return ticks[begins & alarm & ~self.alarming[self.truth[ticks]]]

    def missed(self) -> Indexes:
        """The first tick of each event in which the label was never right."""
        starts, delays = self._delays
        return starts[np.isnan(delays) & self.alarming[self.truth[starts]]]

    def score(self) -> LabelScore:
        answered = self.label >= 0
        starts, delays = self._delays
        truths = self.truth[starts]
        event = self.alarming[truths]
        found = int(np.isfinite(delays[event]).sum())
        calm = answered & ~self.alarming[self.truth]
        days = int(calm.sum()) * self.period / DAY
        false_alarms = len(self.false_alarms())
        is_unknown = np.array([name == UNKNOWN for name in self.names])
        return LabelScore(
            ticks=len(self.truth),
            answered=int(answered.sum()),
            right=_mean(self.right[answered]),
            unknown=_mean(is_unknown[self.label[answered]]),
            events=int(event.sum()),
            found=found,
            missed=int(event.sum()) - found,
            median_delay=_quantile(delays[event], 0.5),
            false_alarms=false_alarms,
            normal_days=days,
            false_alarms_per_day=false_alarms / days if days else None,
            false_share=_mean(self.alarming[self.label[calm]]),
            labels=[self._of_label(label, delays[truths == label]) for label in np.unique(truths).tolist()],
        )

    @cached_property
    def _delays(self) -> tuple[Indexes, Floats]:
        """Each episode's first tick, and the seconds from then until the label is right, or NaN."""
        episode = episodes_of(self.truth, self.run)
        starts = np.flatnonzero(np.diff(episode, prepend=-1))
        found, first = np.unique(episode[self.right], return_index=True)
        delays = np.full(len(starts), np.nan)
        delays[found] = (self.time[self.right][first] - self.time[starts[found]]) / SECOND
        return starts, delays

    def _of_label(self, label: int, delays: Floats) -> TrueLabel:
        own = (self.truth == label) & (self.label >= 0)
        wrong = np.bincount(self.label[own & ~self.right], minlength=1)
        return TrueLabel(
            label=self.names[label],
            episodes=len(delays),
            found=int(np.isfinite(delays).sum()),
            right=_mean(self.right[own]),
            median_delay=_quantile(delays, 0.5),
            longest_delay=_quantile(delays, 1),
            taken_for=self.names[int(wrong.argmax())] if wrong.any() else None,
            taken_share=float(wrong.max() / max(own.sum(), 1)),
        )


class NumberScore(msgspec.Struct):
    """Errors are the published value less the true one, in its unit."""

    samples: int  # true values
    answered: int  # those with a result that is not bad; the rest is of them
    rmse: float | None
    mae: float | None
    bias: float | None
    spread: float | None  # the standard deviation of the true values, which is the RMSE of the best constant
    coverage: float | None  # the share of them inside the published interval


def score_numbers(truth: Floats, value: Floats, interval: tuple[Floats, Floats] | None = None) -> NumberScore:
    """All `[n]`. `value` is NaN where the result is bad."""
    answered = np.isfinite(value)
    if not answered.any():
        return NumberScore(len(truth), 0, None, None, None, None, None)
    error = (value - truth)[answered]
    inside = None if interval is None else (interval[0] <= truth) & (truth <= interval[1])
    return NumberScore(
        samples=len(truth),
        answered=len(error),
        rmse=float(np.sqrt(np.square(error).mean())),
        mae=float(np.abs(error).mean()),
        bias=float(error.mean()),
        spread=float(truth[answered].std()),
        coverage=None if inside is None else _mean(inside[answered]),
    )


def _mean(flags: Flags) -> float | None:
    return float(flags.mean()) if len(flags) else None


def _quantile(delays: Floats, share: float) -> float | None:
    return float(np.nanquantile(delays, share)) if np.isfinite(delays).any() else None
