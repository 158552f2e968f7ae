"""The keys of `task = "health"`."""

from typing import Annotated

from msgspec import Meta

from plantwatch.monitors.stages.health.fit import FALSE_ALARMS, SHORTEST_SPAN
from plantwatch.values.errors import UserError, suggest
from plantwatch_export.recipes.recipe import Count, Recipe

NETWORKS = ("linear", "dense")


class HealthRecipe(Recipe, frozen=True, kw_only=True):
    learns_normal = True

    conditions: list[str] = []
    false_alarms: Annotated[float, Meta(ge=1e-8, le=0.05)] = FALSE_ALARMS  # as a share of healthy time
    window: Annotated[int, Meta(ge=SHORTEST_SPAN, le=10_000)] | None = None  # type: ignore[assignment]
    epochs: Count = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.wanted_networks:
            if name not in NETWORKS:
                raise UserError(f'network: task = "health" has no network "{name}"; {suggest(name, NETWORKS)}')
        if "linear" not in self.wanted_networks and not self.conditions:
            raise UserError('network: "dense" learns how signals follow the `conditions`; name some, or use "linear"')
        for key in ("search", "networks"):
            if getattr(self, key):
                raise UserError(f'"{key}" does not apply to task = "health"; remove it')

    @property
    def windows(self) -> list[int]:
        return [self.window] if self.window else []

    @property
    def wanted_networks(self) -> list[str]:
        if self.network == "auto":
            return list(NETWORKS)
        return [self.network] if isinstance(self.network, str) else self.network
