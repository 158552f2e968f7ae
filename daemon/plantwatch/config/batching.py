"""Join the like monitors of all blocks into batches."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from plantwatch.config.wired_block import WiredMonitor
from plantwatch.engine.arrays import Indexes
from plantwatch.engine.log import join
from plantwatch.engine.task import Batch
from plantwatch.engine.wiring import Gate, LabTap, Output, Wiring


def make_batches(
    monitors: Iterable[WiredMonitor], signal_names: Sequence[str | None], grace: int, apart: Collection[str]
) -> list[Wiring]:
    """Each model that is `apart`, by its id, gets a batch of its own."""
    alike = defaultdict(list)
    shapes: dict[Hashable, int] = {}  # numbered, since a shape is slow to compare and many blocks share a task
    shape_of = cache(lambda task: shapes.setdefault(task.shape, len(shapes)))
    for each in monitors:
        alone = each.task.id if each.task.id in apart else None
        alike[each.name, shape_of(each.task), each.lateness, each.upstream, alone].append(each)
    return [_join(some, signal_names, grace) for some in alike.values()]


def _join(monitors: list[WiredMonitor], signal_names: Sequence[str | None], grace: int) -> Wiring:
    first = monitors[0]
    counts = [len(each.block.settings.names) for each in monitors]
    numbers = {task: number for number, task in enumerate(dict.fromkeys(each.task for each in monitors))}
    batch = Batch(
        name=first.name,
        assets=[asset for each in monitors for asset in each.block.settings.names],
        tasks=list(numbers),
        task_index=np.repeat([numbers[each.task] for each in monitors], counts),
        lateness=first.lateness,
        valid_for=first.task.period + first.lateness + grace,
        signal_names=signal_names,
        shadow_of=first.shadow_of,
    )
    # Each monitor, and the places of its block's assets in the batch.
    placed = list(zip(monitors, np.split(np.arange(len(batch.assets)), np.cumsum(counts[:-1], dtype=int)), strict=True))
    return Wiring(
        batch=batch,
        inputs=np.concatenate([each.block.channels(*(feed.signal for feed in each.inputs)) for each in monitors]),
        scale=np.repeat([[feed.scale for feed in each.inputs] for each in monitors], counts, axis=0),
        offset=np.repeat([[feed.offset for feed in each.inputs] for each in monitors], counts, axis=0),
        gate=_gate(placed),
        lab_taps=list(_lab_taps(placed)),
        upstream=first.upstream,
        outputs=_outputs(placed),
    )


def _gate(placed: list[tuple[WiredMonitor, Indexes]]) -> Gate:
    parts = [Gate(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0), np.zeros(0))]
    for monitor, assets in placed:
        if run_when := monitor.run_when:
            channels = monitor.block.channels(run_when.signal).ravel()
            above = np.full(len(assets), -np.inf if run_when.above is None else run_when.above)
            below = np.full(len(assets), np.inf if run_when.below is None else run_when.below)
            parts.append(Gate(assets, channels, above, below))
    return join(parts)


def _lab_taps(placed: list[tuple[WiredMonitor, Indexes]]) -> Iterator[LabTap]:
    for monitor, assets in placed:
        for name, feed in monitor.labs.items():
            channels = monitor.block.channels(feed.signal).ravel()
            for channel, asset in zip(channels.tolist(), assets.tolist(), strict=True):
                yield LabTap(channel, asset, name, feed.scale, feed.offset)


def _outputs(placed: list[tuple[WiredMonitor, Indexes]]) -> list[Output]:
    assets, channels = defaultdict(list), defaultdict(list)
    for monitor, own in placed:
        for field, signal in monitor.outputs:
            assets[field].append(own)
            channels[field].append(monitor.block.channels(signal).ravel())
    return [Output(field, np.concatenate(assets[field]), np.concatenate(channels[field])) for field in assets]
