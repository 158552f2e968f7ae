"""A config file, checked whole without touching the network."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from plantwatch.config.assets import Assets
from plantwatch.config.bindings import bindings_by_source
from plantwatch.config.blocks import expand_blocks
from plantwatch.config.daemon import Http, Recording
from plantwatch.config.plan import GRACE, Plan, make_plan
from plantwatch.config.shard import Shard
from plantwatch.config.tasks import Tasks
from plantwatch.config.wired_block import Traits
from plantwatch.connectors.link import Context
from plantwatch.connectors.links import Links
from plantwatch.connectors.sink import SinkSettings
from plantwatch.connectors.source import SourceSettings
from plantwatch.runtime.lateness import check_timing_names, own_lateness, split_by_lateness
from plantwatch.values import settings
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.settings import Settings


class Config(Settings, frozen=True, kw_only=True):
    state_dir: Path | None = None  # default: "state", beside the file
    timezone: ZoneInfo | None = None
    http: Http = Http()
    recording: Recording = Recording()
    sources: dict[str, SourceSettings] = {}
    sinks: dict[str, SinkSettings] = {}
    assets: list[Assets] = []


@dataclass(frozen=True, eq=False)
class Setup:
    """A config with its models loaded, cut down to one shard's assets."""

    path: Path
    config: Config
    shard: Shard | None
    blocks: list[Assets]
    places: list[str]  # each block's key in the file
    tasks: Tasks

    @classmethod
    def load(
        cls, path: Path, shard: Shard | None = None, old: Tasks | None = None, *, need_monitor: bool = True
    ) -> "Setup":
        table = settings.read_toml(path, "config")
        with at(path):
            config = settings.convert(table, Config, folder=path.parent)
            blocks, places = expand_blocks(config.assets, need_monitor=need_monitor)
            for block, place in zip(blocks, places, strict=True):
                _check_signals(config, block, place)
            check_timing_names(blocks, config.sources)
        blocks, places = split_by_lateness(blocks, places, config.sources)
        if shard:
            blocks = [msgspec.structs.replace(block, names=list(filter(shard.owns, block.names))) for block in blocks]
        return cls(path, config, shard, blocks, places, Tasks(old))

    @property
    def state_dir(self) -> Path:
        folder = self.config.state_dir or self.path.parent / "state"
        return folder / f"shard-{self.shard.index}" if self.shard else folder

    @property
    def files(self) -> list[Path]:
        """What a reload would read."""
        tables = [block.signal_table for block in self.config.assets]
        monitors = [monitor for block in self.config.assets for monitor in block.monitors.values()]
        models = [path for monitor in monitors for path in (monitor.model, monitor.shadow)]
        return [each for each in dict.fromkeys([self.path, *tables, *models]) if each]

    @property
    def digests(self) -> dict[Path, str]:
        """Of each model file, as it was loaded."""
        models = (monitor.model for block in self.blocks if block.names for monitor in block.monitors.values())
        return {path: self.tasks.bundle(path).digest for path in models if path}

    def context(self, clock: Clock, *, probe: bool = False) -> Context:
        return Context(self.state_dir, clock, self.config.timezone, self.shard.index if self.shard else None, probe)

    def links(self, plan: Plan, clock: Clock, old: Links | None = None, *, probe: bool = False) -> Links:
        """The sources and sinks, not yet started. A probe has no sinks."""
        sinks = {} if probe else self.config.sinks
        with at(self.path):
            return Links(self.config.sources, sinks, plan, self.context(clock, probe=probe), old)

    def lateness(self, granted: Mapping[str, int] = {}, speed: int = 1) -> dict[str, int]:
        """By source. `granted` is what servers' intervals call for, and `speed` the clock's."""
        return {
            name: granted.get(name, source.default_lateness() * speed)
            if source.lateness is None
            else int(source.lateness)
            for name, source in self.config.sources.items()
        }

    def plan(
        self, granted: Mapping[str, int] = {}, speed: int = 1, *, from_file: bool = False, apart: Collection[str] = ()
    ) -> Plan:
        """A file proves no link, so values from one expire. `apart` is as for `make_plan`."""
        lateness = self.lateness(granted, speed)
        traits: dict[str | None, Traits] = {
            name: Traits(lateness[name], source.on_change and not from_file, source.lab, _origin(source))
            for name, source in self.config.sources.items()
        }
        own_traits = {
            asset: traits | {name: replace(traits[name], lateness=value) for name, value in own.items()}
            for asset, own in own_lateness(self.config.sources).items()
        }
        with at(self.path):
            plan = make_plan(
                self.blocks,
                traits,
                self.tasks,
                places=self.places,
                grace=GRACE * speed,
                apart=apart,
                own_traits=own_traits,
            )
            if not from_file and self.config.sinks:
                self._check_sinks(plan)
        return plan

    def _check_sinks(self, plan: Plan) -> None:
        bindings = bindings_by_source(plan)
        for name, sink in self.config.sinks.items():
            with at(f"sinks.{name}"):
                sink.check_names(plan.published)
                for source_name, (_, bound) in bindings.items():
                    sink.check_loop(plan.published, self.config.sources[source_name], bound)

    def require_sources(self) -> None:
        """Replay needs only columns, but live every signal must come from somewhere."""
        for block, place in zip(self.blocks, self.places, strict=True):
            for name, signal in block.signals.items():
                if signal.source is None and signal.monitor is None:
                    raise UserError(f'{self.path}: {place}signals.{name}: "source" is missing')


def _origin(source: SourceSettings) -> str:
    """A source may be renamed. Lab results come from the store, whichever way they got there."""
    return "" if source.lab else f"{source.kind} {getattr(source, 'url', '').rpartition('://')[2].rstrip('/')}"


def _check_signals(config: Config, block: Assets, place: str) -> None:
    for name, signal in block.signals.items():
        if signal.source is None:
            continue
        with at(f"{place}signals.{name}"):
            if signal.source not in config.sources:
                raise UserError(f'there is no source "{signal.source}"; {suggest(signal.source, config.sources)}')
            if signal.payload_keys and config.sources[signal.source].kind != "mqtt":
                raise UserError(f'"{signal.payload_keys[0]}" is only for a source of kind "mqtt"')
            config.sources[signal.source].check_signal(signal)
