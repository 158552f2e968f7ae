"""A recipe: the keys that every task shares. Each learner adds its own in a subclass."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from plantwatch.engine.settings import Monitor, RunWhen, Signal
from plantwatch.values import settings
from plantwatch.values.errors import UserError, at
from plantwatch.values.settings import Settings
from plantwatch.values.times import Duration, Period
from plantwatch.values.zones import named_zone
from plantwatch_export.history import ReadOptions
from plantwatch_export.history.moments import Moment, parse_moment

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Window = Annotated[int, Meta(ge=1, le=100_000)]
Folds = Annotated[int, Meta(ge=1, le=20)]
LearningRate = Annotated[float, Meta(gt=0, le=10)]
WeightDecay = Annotated[float, Meta(ge=0)]


class Split(Settings, frozen=True, kw_only=True):
    """Which data fits the models, which chooses among them, and which judges the choice."""

    by: Literal["time", "run"] | None = None  # None: by run where there is a `run_column` and no date is given
    validation: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    test: Share = 0.2
    validation_from: Moment = None
    test_from: Moment = None
    validation_runs: list[str | int] = []
    test_runs: list[str | int] = []
    gap: Duration | None = None  # None: one window, so that no row serves two parts
    folds: Folds = 1  # above 1, candidates are ranked by cross-validation

    def __post_init__(self) -> None:
        if self.validation + self.test >= 1:
            raise UserError('"validation" and "test" leave nothing to train on; make them add up to less than 1')
        if self.gap is not None and self.gap < 0:
            raise UserError('"gap" cannot be negative')
        if (self.dated and (self.named or self.by == "run")) or (self.named and self.by == "time"):
            raise UserError("dates split by time and run names split by run; give one kind")

    @property
    def dated(self) -> bool:
        return self.validation_from is not None or self.test_from is not None

    @property
    def named(self) -> bool:
        return bool(self.validation_runs or self.test_runs)


class LeaveOut(Settings, frozen=True, kw_only=True):
    """A period that no window or target may touch. An `until` without a time of day includes that day."""

    from_: Moment = msgspec.field(default=None, name="from")
    until: Moment = None
    run: str | int | None = None

    def __post_init__(self) -> None:
        if self.from_ is None and self.until is None and self.run is None:
            raise UserError('give "from", "until" or "run"')


Ranking = Literal["importance", "spearman", "grey"]


class Select(Settings, frozen=True, kw_only=True):
    """Feature selection, on the training part: drop near copies, then keep the best by their mean rank."""

    redundancy: Annotated[float, Meta(gt=0, le=1)] | None = None  # Pearson |r| from which one of a pair goes
    rank: list[Ranking] = []
    keep: Count | None = None
    always: list[str] = []

    def __post_init__(self) -> None:
        if self.keep and not self.rank:
            raise UserError('"keep" needs "rank": one or more of "importance", "spearman" and "grey"')


class Recipe(ReadOptions, Settings, frozen=True, kw_only=True):
    """How to make a bundle from history. It is also the ReadOptions for every file that it names."""

    learns_normal: ClassVar[bool] = False  # the task takes all of its history for healthy

    task: str
    history: str | list[str] | dict[str, str | list[str]] | None = None  # None when given as a DataFrame
    folder: Path | None = None  # of the history files; `load_recipe` makes it the recipe's own
    run_column: str | None = None
    lab: Path | None = None  # the results of signals with source = "lab", and of a soft sensor's target
    lab_delay: Duration | None = None  # from sample to report, where the file does not say
    period: Period
    window: Window
    inputs: list[str] = []  # empty: every column of numbers that is not a target
    signals: dict[str, Signal] = {}
    monitors: dict[str, Monitor] = {}
    run_when: RunWhen | None = None
    leave_out: list[LeaveOut] = []
    split: Split = Split()
    select: Select = Select()

    previous: Path | None = None  # the bundle that the new one is to replace
    keep_alarms: bool = False  # learn as healthy even where that one alarms
    hold_back: Duration | None = None  # of the newest history, which is left for `compare` to judge on

    network: str | list[str] = "auto"
    networks: dict[str, dict[str, Any]] = {}  # network -> its options
    search: dict[str, list[Any]] = {}  # "window" or a network's option -> the values to try
    refit: bool = False
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    # The training loop. A subclass may give other defaults.
    epochs: Count = 60
    patience: Count = 8
    batch_size: Count = 128
    learning_rate: LearningRate = 0.003
    betas: tuple[Share, Share] = (0.9, 0.999)
    weight_decay: WeightDecay = 0.0
    windows_per_epoch: Count = 30_000

    def __post_init__(self) -> None:
        if self.timezone is not None:
            with at("timezone"):
                named_zone(self.timezone)
        for key in ("lab_delay", "hold_back"):
            if (getattr(self, key) or 0) < 0:
                raise UserError(f"{key} cannot be negative")
        if twice := sorted({name for name in self.inputs if self.inputs.count(name) > 1}):
            raise UserError(f'inputs: "{twice[0]}" is listed twice')
        for key in ("validation_from", "test_from"):
            with at(f"split.{key}"):
                self.time(getattr(self.split, key))
        for index, each in enumerate(self.leave_out):
            with at(f"leave_out[{index}]"):
                start, end = self.time(each.from_), self.time(each.until, whole_day=True)
                if start is not None and end is not None and start >= end:
                    raise UserError('"from" must be before "until"')
        for key, values in self.search.items():
            if not values:
                raise UserError(f"search.{key}: give at least one value")
        settings.convert(self.windows, list[Window], key="search.window")

    @property
    def windows(self) -> list[int]:
        """The window lengths to try."""
        return self.search.get("window", [self.window])

    @property
    def learns_test_part(self) -> bool:
        """Whether the exported model owes anything to the part that it was judged on."""
        return self.refit or self.learns_normal

    def time(self, moment: Moment, *, whole_day: bool = False) -> int | None:
        """UTC nanoseconds of a date or time in the recipe. With `whole_day`, a bare date means its end."""
        return None if moment is None else parse_moment(moment, self.timezone, whole_day=whole_day)
