"""The one step from the assets of a config or recipe to what the engine runs.

Channels are numbered block by block, asset by asset within a block, and signal by signal within an asset.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from plantwatch.config.assets import Assets
from plantwatch.config.batching import make_batches
from plantwatch.config.tasks import Tasks
from plantwatch.config.wired_block import MakeTask, Traits, WiredBlock, WiredMonitor
from plantwatch.engine.log import join
from plantwatch.engine.settings import Signal
from plantwatch.engine.snapshot import Keys, keys_of
from plantwatch.engine.task import Batch, Identity, Task
from plantwatch.engine.wiring import Circuit
from plantwatch.values.errors import UserError
from plantwatch.values.times import MILLISECOND

GRACE = 4_500 * MILLISECOND  # from the next tick's close to a result's `valid_until`
MAX_WINDOW_VALUES = 500_000_000  # in one process; about 4 GB, and as much again while they are saved


@dataclass(frozen=True, eq=False)
class Plan:
    blocks: Sequence[Assets]
    circuit: Circuit
    assumed_units: Sequence[Mapping[str, str]]  # for each block: the units of signals that declare none
    shadow_problems: Mapping[Identity, str]  # why a monitor's shadow does not run

    @property
    def batches(self) -> list[Batch]:
        return [wiring.batch for wiring in self.circuit.wirings]

    @property
    def published(self) -> list[Batch]:
        """The batches that are no shadows."""
        return [batch for batch in self.batches if not batch.shadow_of]

    @cached_property
    def tasks(self) -> dict[Identity, Task]:
        return {each: batch.task_of(asset) for batch in self.batches for asset, each in enumerate(batch.identities)}

    @cached_property
    def shadows(self) -> dict[Identity, Batch]:
        """By the monitor that each runs beside."""
        return {
            Identity(asset, of): batch for batch in self.batches if (of := batch.shadow_of) for asset in batch.assets
        }

    @property
    def shadow_notices(self) -> list[str]:
        problems = dict.fromkeys((each.monitor, problem) for each, problem in self.shadow_problems.items())
        return [f"the shadow of {monitor} does not run: {problem}" for monitor, problem in problems]

    @cached_property
    def identities(self) -> msgspec.Raw:
        """Each block's arguments for `channel_keys`, as MessagePack, since every checkpoint repeats them."""
        return msgspec.Raw(msgspec.msgpack.encode(list(map(_identify, self.blocks))))

    @cached_property
    def assets(self) -> dict[str, tuple[int, dict[str, Signal]]]:
        """Each asset's first channel and its signals, in the order of the config."""
        found = {}
        channel = 0
        for block in self.blocks:
            for asset in block.names:
                found[asset] = channel, block.signals
                channel += len(block.signals)
        return found

    def channels(self) -> Iterator[tuple[str, str, Signal]]:
        """The asset, name and settings of every channel, in order."""
        return ((asset, *each) for block in self.blocks for asset in block.names for each in block.signals.items())

    def signal(self, asset: str, name: str | None) -> Signal | None:
        return self.assets[asset][1].get(name or "")

    def channel(self, asset: str, name: str) -> int:
        first, signals = self.assets[asset]
        return first + list(signals).index(name)


def make_plan(
    blocks: Sequence[Assets],
    traits: Mapping[str | None, Traits],
    tasks: MakeTask | None = None,
    *,
    places: Sequence[str] = (),
    grace: int = GRACE,
    apart: Collection[str] = (),
    own_traits: Mapping[str, Mapping[str | None, Traits]] = {},
) -> Plan:
    """`traits` are by source name. `places` are the blocks' keys in the user's file, like "assets[0].", for errors.

    `apart` holds the ids of models that are too slow to share a batch with others. `own_traits` replace `traits`
    for the block that an asset is first in.
    """
    make_task = tasks or Tasks()
    wired = []
    start = 0
    for block, place in zip(blocks, places or [""] * len(blocks), strict=True):
        block_traits = own_traits.get(block.names[0], traits) if block.names else traits
        wired.append(WiredBlock(block, start, place, block_traits, make_task))
        start += len(block.names) * len(block.signals)

    signal_names = [None, *dict.fromkeys(name for block in blocks for name in block.signals)]
    blame = {name: number for number, name in enumerate(signal_names)}
    sentinels = max((len(signal.sentinels) for block in blocks for signal in block.signals.values()), default=0)
    monitors = [monitor for block in wired if block.settings.names for monitor in block.monitors.values()]
    monitors += _shadows_that_fit(wired, MAX_WINDOW_VALUES - sum(map(_window_values, monitors)))
    circuit = Circuit(
        keys=np.concatenate([channel_keys(*_identify(block)) for block in blocks]),
        rules=join([block.rules(blame, sentinels) for block in wired]),
        provenance=join([block.provenance() for block in wired]),
        lab_channels=dict(_lab_channels(wired)),
        wirings=make_batches(monitors, signal_names, grace, apart),
    )
    _check_size(circuit)
    problems = {
        Identity(asset, name): problem
        for block in wired
        for name, problem in block.shadow_problems.items()
        for asset in block.settings.names
    }
    return Plan(blocks, circuit, [block.assumed_units for block in wired], problems)


def channel_keys(assets: Sequence[str], signals: Sequence[tuple[str, str]]) -> Keys:
    """The keys of a block's channels, from its assets' names and its signals' names and identities."""
    return (keys_of(assets, b"asset")[:, None] ^ keys_of(map("\x1e".join, signals), b"signal")).ravel()


def _window_values(monitor: WiredMonitor) -> int:
    return len(monitor.block.settings.names) * len(monitor.inputs) * monitor.task.window


def _shadows_that_fit(blocks: Sequence[WiredBlock], room: int) -> Iterator[WiredMonitor]:
    for shadow in (each for block in blocks for each in block.shadows):
        if _window_values(shadow) > room:
            shadow.block.shadow_problems[str(shadow.shadow_of)] = "its windows are too large beside the others"
        else:
            room -= _window_values(shadow)
            yield shadow


def _check_size(circuit: Circuit) -> None:
    sizes = {each.batch: each.inputs.size * each.batch.common.window for each in circuit.wirings}
    if (total := sum(sizes.values())) > MAX_WINDOW_VALUES:
        largest = max(sizes, key=sizes.__getitem__)
        raise UserError(
            f"the windows would hold {total:,} values, and the limit is {MAX_WINDOW_VALUES:,}. The largest are "
            f'those of "{largest.name}": {len(largest.assets):,} assets with a window of {largest.common.window:,}. '
            "Train it with a longer period and a shorter window, or split the assets between configs or shards"
        )


def _identify(block: Assets) -> tuple[list[str], list[tuple[str, str]]]:
    return block.names, [(name, signal.identity) for name, signal in block.signals.items()]


def _lab_channels(blocks: Sequence[WiredBlock]) -> Iterator[tuple[tuple[str, str], int]]:
    for block in blocks:
        for name in block.settings.signals:
            if block.traits(name).lab:
                for asset, channel in zip(block.settings.names, block.channels(name).ravel().tolist(), strict=True):
                    yield (asset, name), channel
