"""A config file, checked whole without touching the network."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from numpy.typing import NDArray

from plantwatch import settings
from plantwatch.assets import Assets
from plantwatch.clock import Clock
from plantwatch.errors import UserError, at, suggest
from plantwatch.link import Context
from plantwatch.plan import GRACE, Plan, Tasks, Traits, make_plan
from plantwatch.settings import Settings, split_address
from plantwatch.shard import Shard
from plantwatch.signal_table import read_signal_table
from plantwatch.sinks.base import SinkSettings
from plantwatch.sources.base import Bindings, SourceSettings
from plantwatch.times import DAY, MaxAge


class Http(Settings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:9469"

    def __post_init__(self) -> None:
        split_address(self.listen)

    @property
    def address(self) -> tuple[str, int]:
        return split_address(self.listen)


class Recording(Settings, frozen=True, kw_only=True):
    keep: MaxAge = MaxAge(7 * DAY)
    max_mb: Annotated[float, msgspec.Meta(gt=0)] = 1000


class Config(Settings, frozen=True, kw_only=True):
    state_dir: Path | None = None  # default: "state", beside the file
    timezone: ZoneInfo | None = None
    http: Http = Http()
    recording: Recording | None = None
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
    def load(cls, path: Path, shard: Shard | None = None, old: Tasks | None = None) -> "Setup":
        config = settings.load(path, Config)
        with at(path):
            placed = [(block, f"assets[{n}].") for n, each in enumerate(config.assets) for block in _expand(each, n)]
            _check_blocks(config, placed)
        blocks = [block for block, _ in placed]
        if shard:
            blocks = [msgspec.structs.replace(block, names=list(filter(shard.owns, block.names))) for block in blocks]
        return cls(path, config, shard, blocks, [place for _, place in placed], Tasks(old))

    @property
    def state_dir(self) -> Path:
        folder = self.config.state_dir or self.path.parent / "state"
        return folder / f"shard-{self.shard.index}" if self.shard else folder

    @property
    def files(self) -> list[Path]:
        """What a reload would read."""
        tables = [block.signal_table for block in self.config.assets]
        models = [monitor.model for block in self.config.assets for monitor in block.monitors.values()]
        return [each for each in dict.fromkeys([self.path, *tables, *models]) if each]

    def context(self, clock: Clock, *, probe: bool = False) -> Context:
        return Context(self.state_dir, clock, self.config.timezone, self.shard.index if self.shard else None, probe)

    def lateness(self, granted: Mapping[str, int] = {}, speed: int = 1) -> dict[str, int]:
        """By source. `granted` is what servers' intervals call for, and `speed` the clock's."""
        return {
            name: granted.get(name, source.default_lateness() * speed)
            if source.lateness is None
            else int(source.lateness)
            for name, source in self.config.sources.items()
        }

    def plan(self, granted: Mapping[str, int] = {}, speed: int = 1, *, from_file: bool = False) -> Plan:
        """A file proves no link, so values from one expire."""
        lateness = self.lateness(granted, speed)
        traits: dict[str | None, Traits] = {
            name: Traits(lateness[name], source.on_change and not from_file, source.lab)
            for name, source in self.config.sources.items()
        }
        with at(self.path):
            plan = make_plan(self.blocks, traits, self.tasks, places=self.places, grace=GRACE * speed)
            if not from_file and self.config.sinks:
                bindings = bindings_by_source(plan)
                for name, sink in self.config.sinks.items():
                    with at(f"sinks.{name}"):
                        for source_name, (_, bound) in bindings.items():
                            sink.check_loop(plan.groups, self.config.sources[source_name], bound)
        return plan

    def require_sources(self) -> None:
        """Replay needs only columns, but live every signal must come from somewhere."""
        for block, place in zip(self.blocks, self.places, strict=True):
            for name, signal in block.signals.items():
                if signal.source is None and signal.monitor is None:
                    raise UserError(f'{self.path}: {place}signals.{name}: "source" is missing')


def bindings_by_source(plan: Plan) -> dict[str, tuple[NDArray[np.intp], Bindings]]:
    """Each source's channels, and the signals that they are."""
    channels, blocks, start = defaultdict(list), defaultdict(list), 0
    for block in plan.blocks:
        signals = list(block.signals.items())
        grid = start + np.arange(len(block.names) * len(signals)).reshape(-1, len(signals))
        start += grid.size
        for source in dict.fromkeys(signal.source for _, signal in signals) if block.names else ():
            own = [number for number, (_, signal) in enumerate(signals) if signal.source == source]
            channels[source].append(grid[:, own].ravel())
            blocks[source].append((block.names, [signals[number] for number in own]))
    return {name: (np.concatenate(each), Bindings(blocks[name])) for name, each in channels.items() if name is not None}


def _expand(block: Assets, number: int) -> list[Assets]:
    """A block with a signal table is one block per asset."""
    with at(f"assets[{number}]"):
        if block.signal_table is None:
            if not block.names:
                raise UserError('"names" is missing; list the assets, like names = ["unit1"]')
            return [block]
        table = read_signal_table(block.signal_table, block.signals)
        return [
            Assets(names=[name], signals=block.signals | table.get(name, {}), monitors=block.monitors)
            for name in block.names or table
        ]


def _check_blocks(config: Config, placed: list[tuple[Assets, str]]) -> None:
    if not any(block.monitors for block, _ in placed):
        raise UserError("has no monitor; add [[assets]] with names, [assets.signals] and [assets.monitors.NAME]")
    for name, count in Counter(name for block, _ in placed for name in block.names).items():
        if count > 1:
            raise UserError(f'asset "{name}" is listed twice; give it one [[assets]] block')
    for block, place in placed:
        if not block.signals:
            raise UserError(f'{place}signals: "{block.names[0]}" has none')
        for name, signal in block.signals.items():
            if signal.source is not None:
                with at(f"{place}signals.{name}"):
                    if signal.source not in config.sources:
                        raise UserError(
                            f'there is no source "{signal.source}"; {suggest(signal.source, config.sources)}'
                        )
                    config.sources[signal.source].check_signal(signal)
