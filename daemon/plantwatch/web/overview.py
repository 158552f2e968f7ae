"""All that the web side may read of a running daemon."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from prometheus_client import Histogram

from plantwatch.config.plan import Plan
from plantwatch.connectors.board import Entry
from plantwatch.connectors.links import Links
from plantwatch.engine.task import Batch, Identity
from plantwatch.monitors.retraining import Wear
from plantwatch.state.past.past import Past
from plantwatch.values.clock import Clock


@dataclass(frozen=True)
class Overview:
    """As of one moment; the runtime makes one for each request."""

    config_name: str
    clock: Clock
    plan: Plan
    entries: Mapping[Batch, Entry]  # the latest results, those of shadows too
    past: Past  # events and trends
    wear: Mapping[Batch, Wear]  # of the batches that have signs of it
    links: Links
    skipped: Mapping[str, int]  # ticks, by monitor
    tick_seconds: Histogram
    reloads: int
    reload_error: str
    state_errors: int
    seconds_since_step: float

    def shadow(self, batch: Batch, asset: int) -> tuple[Batch, int] | None:
        """The batch of the shadow that runs beside a monitor, and the asset's place there."""
        name = batch.assets[asset]
        found = self.plan.shadows.get(Identity(name, batch.name))
        return (found, found.assets.index(name)) if found else None

    def signal_name(self, asset: str, channel: int) -> str:
        first, signals = self.plan.assets[asset]
        return list(signals)[channel - first]

    def input_units(self, batch: Batch, asset: int) -> dict[str, str | None]:
        """By name: the model's unit or, if it states none, the signal's."""
        first, signals = self.plan.assets[batch.assets[asset]]
        given = [signal.unit for signal in signals.values()]
        channels = self.entries[batch].runner.wiring.inputs[asset].tolist()
        pairs = zip(batch.common.inputs, channels, strict=True)
        return {each.name: each.unit or given[channel - first] for each, channel in pairs}


class Daemon(Protocol):
    def overview(self) -> Overview: ...

    async def give_way(self) -> None:
        """Let a tick that is due or running go first."""
