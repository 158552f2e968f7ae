"""Which signals each source has to deliver."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from plantwatch.config.plan import Plan
from plantwatch.engine.settings import Signal


class Binding(NamedTuple):
    """One signal of one asset. A source knows it by its index in the source's list; `{asset}` is not yet filled in."""

    asset: str
    name: str
    signal: Signal


class Bindings(Sequence[Binding]):
    """Made when asked for: a list of a large plant's would outweigh its windows."""

    def __init__(self, blocks: list[tuple[list[str], list[tuple[str, Signal]]]]) -> None:
        """Each block is some assets, and the named signals that each of them has."""
        self._blocks = blocks
        self._starts = list(accumulate((len(assets) * len(signals) for assets, signals in blocks), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Binding]:
        return (Binding(asset, *each) for assets, signals in self._blocks for asset in assets for each in signals)

    def __getitem__(self, index: Any) -> Any:
        block = bisect_right(self._starts, index := range(len(self))[index]) - 1
        assets, signals = self._blocks[block]
        asset, signal = divmod(index - self._starts[block], len(signals))
        return Binding(assets[asset], *signals[signal])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bindings) and (self._blocks == other._blocks or list(self) == list(other))


def bindings_by_source(plan: Plan) -> dict[str, tuple[NDArray[np.intp], Bindings]]:
    """Each source's channels, and the signals that they are. One without a unit has that of its monitors."""
    channels = defaultdict(list)
    blocks = defaultdict(list)
    start = 0
    for block, assumed in zip(plan.blocks, plan.assumed_units, strict=True):
        with_units = {name: replace(block.signals[name], unit=unit) for name, unit in assumed.items()}
        signals = list((block.signals | with_units).items())
        grid = start + np.arange(len(block.names) * len(signals)).reshape(-1, len(signals))
        start += grid.size
        for source in dict.fromkeys(signal.source for _, signal in signals) if block.names else ():
            own = [number for number, (_, signal) in enumerate(signals) if signal.source == source]
            channels[source].append(grid[:, own].ravel())
            blocks[source].append((block.names, [signals[number] for number in own]))
    return {name: (np.concatenate(each), Bindings(blocks[name])) for name, each in channels.items() if name is not None}
