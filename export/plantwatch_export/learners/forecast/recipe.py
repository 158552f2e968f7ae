"""The keys of `task = "forecast"`."""

from typing import Annotated

from msgspec import Meta

from plantwatch.engine.settings import Bounds
from plantwatch.monitors.tasks.forecast import check_names
from plantwatch.values.errors import UserError
from plantwatch_export.recipes.recipe import Count, LearningRate, Recipe, WeightDecay


class ForecastRecipe(Recipe, frozen=True, kw_only=True):
    horizon: Annotated[int, Meta(ge=1, le=2000)]
    outputs: list[str] = []  # empty: the inputs
    coverage: Annotated[float, Meta(ge=0.5, lt=1)] = 0.9
    limits: dict[str, Bounds] = {}

    refit: bool = True  # the newest data says most about what comes next
    epochs: Count = 30
    patience: Count = 5
    batch_size: Count = 64
    learning_rate: LearningRate = 0.002
    weight_decay: WeightDecay = 0.05
    windows_per_epoch: Count = 6400

    def __post_init__(self) -> None:
        super().__post_init__()
        if twice := [name for name in self.outputs if self.outputs.count(name) > 1]:
            raise UserError(f'outputs: "{twice[0]}" is listed twice')
        if self.outputs or self.inputs:
            check_names(self.outputs or self.inputs, self.limits)
