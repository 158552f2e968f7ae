"""The keys of `task = "classify"`."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from plantwatch.monitors.stages.label.head import HeadNames
from plantwatch.monitors.tasks.classify import MAX_HOLD
from plantwatch.values.errors import UserError
from plantwatch_export.recipes.recipe import Count, LearningRate, Recipe, Share, WeightDecay

FALSE_ALARMS = 1 / 30  # a day


class ClassifyRecipe(Recipe, frozen=True, kw_only=True):
    target: str | Annotated[list[str], Meta(min_length=1)] = "label"
    labels: Path | None = None  # a file of intervals, in place of the history's columns
    otherwise: str | None = None  # the label outside those intervals
    normal: list[str] | None = None
    all_normal: Annotated[str, Meta(min_length=1)] | None = None  # names an output: is every head's label normal?
    hold: Annotated[float, Meta(ge=0, le=MAX_HOLD)] | None = None
    false_alarms: Annotated[float, Meta(ge=0, le=1e6)] | None = None  # a day
    unknown: bool = True
    noise: Share = 0.0
    rivals: bool = False
    rival_noise: Share = 0.02

    batch_size: Count = 256
    learning_rate: LearningRate = 0.006
    weight_decay: WeightDecay = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.heads)) < len(self.heads):
            raise UserError("target: a column is listed twice")
        for head in self.heads:
            names = HeadNames(head, alone=len(self.heads) == 1)
            if self.all_normal in (names.label, names.confidence, names.probabilities, names.drivers):
                raise UserError(f'all_normal: "{self.all_normal}" is an output already; choose another name')

    @property
    def budget(self) -> float:
        """False alarms a day."""
        return FALSE_ALARMS if self.false_alarms is None else self.false_alarms

    @property
    def heads(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else tuple(self.target)
