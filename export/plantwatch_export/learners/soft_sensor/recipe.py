"""The keys of `task = "soft_sensor"`."""

from typing import Annotated

from msgspec import Meta

from plantwatch.engine.settings import Bounds, Signal
from plantwatch.values.errors import UserError
from plantwatch.values.times import MaxAge, Period
from plantwatch_export.recipes.recipe import Count, Folds, Recipe, Split


class FoldedSplit(Split, frozen=True, kw_only=True):
    folds: Folds = 3  # samples are few, and one stretch of them ranks networks by luck


class SoftSensorRecipe(Recipe, frozen=True, kw_only=True):
    target: str
    lab_max_age: MaxAge | None = None
    lab_keep: Period | None = None
    bias_limit: Annotated[float, Meta(ge=0, le=1e30)] | None = None
    coverage: Annotated[float, Meta(ge=0.5, le=0.99)] = 0.9
    screen: dict[str, Bounds] = {}  # signal -> where it must stay throughout a window that is fitted
    steady: dict[str, Annotated[float, Meta(ge=0)]] = {}  # signal -> its highest less its lowest there, at most

    split: FoldedSplit = FoldedSplit()
    refit: bool = True  # the newest data is the likest to tomorrow's
    batch_size: Count = 64
    windows_per_epoch: Count = 3_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steady and min(self.windows) < 2:
            raise UserError("steady: a window of one tick shows no movement; lengthen `window`, or remove the key")

    @property
    def target_signal(self) -> Signal:
        return self.signals.get(self.target, Signal())
