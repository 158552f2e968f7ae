"""The keys of `task = "regimes"`."""

from typing import Annotated

from msgspec import Meta

from plantwatch.values.errors import UserError, at
from plantwatch_export.learners.classify.recipe import ClassifyRecipe
from plantwatch_export.learners.regimes.names import check_names
from plantwatch_export.recipes.recipe import Count, Share, Window
from plantwatch_export.ticc.estimator import SPARSITY


class RegimesRecipe(ClassifyRecipe, frozen=True, kw_only=True):
    learns_normal = True

    clusters: Annotated[int, Meta(ge=1, le=30)] | None = None
    sparsity: Annotated[float, Meta(ge=1e-4, le=10)] = SPARSITY
    switch_cost: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    names: list[str] = []
    offsets: Share = 0.4
    faults: bool = True

    target: str | list[str] = ""  # the user's own labels, which are scored against and never learnt
    window: Window = 180
    network: str | list[str] = "multiscale_cnn"
    unknown: bool = False  # a hot bearing is still a running pump; the bands tell the rest
    epochs: Count = 20
    windows_per_epoch: Count = 15_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clusters == 1:
            raise UserError('clusters: one regime needs no label; to watch such a machine, use task = "health"')
        if not isinstance(self.target, str):
            raise UserError("target: name one column of your own labels, which the regimes are scored against")
        for key in ("normal", "all_normal"):
            if getattr(self, key):
                raise UserError(f'"{key}" belongs to task = "classify"; regimes are found without labels')
        with at("names"):
            check_names(self.names)

    @property
    def heads(self) -> tuple[str, ...]:
        return ("label",)
