"""The inputs that belong to each lab sample, so that a new model can be held against the results of the old one's time.

A sample's time is not known until its result is reported. So the latest rows wait in a ring, `past_rows`, and the
sample's window is then cut from there and kept in `sample_window`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantwatch.engine.arrays import Flags, Indexes
from plantwatch.engine.fields import Input
from plantwatch.engine.snapshot import keys_of, match
from plantwatch.engine.stage import Block, Patch, State
from plantwatch.monitors.stages.bias import PAIRS

MOST_VALUES = 2**21  # for each asset, in the ring and again in the windows
FEWEST_WINDOWS = 4

Ticks = NDArray[np.int64]  # times in periods
Windows = NDArray[np.float32]  # [n, window, inputs], with NaN for what is not known


class Sample(NamedTuple):
    asset: int
    tick: int
    window: NDArray[np.float32]


class LabInputs:
    """A part of `LabCorrection`, whose state it shares. The ring reaches up to `last_tick`."""

    def __init__(self, inputs: Sequence[Input], window: int, wait: int) -> None:
        """`wait` is for how many ticks a sample's rows wait for its result."""
        self._keys = keys_of((repr((each.name, each.unit, each.aggregate)) for each in inputs), b"input")
        self._window = window
        self._wait = min(wait, MOST_VALUES // len(inputs))
        self._steps = self._wait + window
        self._kept = min(max(MOST_VALUES // (window * len(inputs)), FEWEST_WINDOWS), PAIRS)

    def initial_state(self, assets: int) -> State:
        inputs = len(self._keys)
        return {
            "inputs": np.tile(self._keys, (assets, 1)),
            "past_rows": np.full((assets, self._steps, inputs), np.nan, np.float32),
            "sample_tick": np.zeros((assets, self._kept), np.int64),
            "sample_window": np.full((assets, self._kept, self._window, inputs), np.nan, np.float32),
        }

    def adapt(self, stored: State) -> State:
        """For a model that may take other inputs, in another order, and another window."""
        assets = len(stored["last_tick"])
        if "inputs" not in stored:
            return self.initial_state(assets)
        sizes = stored["past_rows"].shape[1], *stored["sample_window"].shape[1:3]
        if sizes == (self._steps, self._kept, self._window) and np.array_equal(stored["inputs"][0], self._keys):
            return stored
        state = self.initial_state(assets)
        mine, theirs = match(self._keys, stored["inputs"][0])
        state["past_rows"][..., mine] = resized_ring(stored["past_rows"], stored["last_tick"], self._steps)[..., theirs]

        newest = np.argsort(-stored["sample_tick"], axis=1, kind="stable")[:, : self._kept]
        places = (np.arange(assets)[:, None], newest)
        count = newest.shape[1]
        rows = min(self._window, stored["sample_window"].shape[2])
        state["sample_tick"][:, :count] = stored["sample_tick"][places]
        state["sample_window"][:, :count, -rows:, mine] = stored["sample_window"][places][:, :, -rows:, theirs]
        return state

    def store(self, block: Block, state: State, ticks: Ticks) -> Iterator[Patch]:
        """The block's rows. Those of ticks that were skipped are in its first window, or else lost."""
        for assets, skipped in skipped_ticks(state["last_tick"], ticks.item(0), self._steps):
            yield Patch("past_rows", np.ix_(assets, skipped % self._steps), np.nan)
            if len(shown := skipped[skipped > ticks[0] - self._window]):
                rows = block.windows[0, assets, -1 - len(shown) : -1]
                yield Patch("past_rows", np.ix_(assets, shown % self._steps), rows)
        newest = slice(-self._steps, None)
        rows = block.windows[newest, :, -1].swapaxes(0, 1).copy()
        yield Patch("past_rows", (slice(None), ticks[newest] % self._steps), rows)

    def find(self, block: Block, state: State, assets: Indexes, sampled: Ticks, first: int, tick: int) -> Windows:
        """As of `tick`, the windows that end at `sampled: [n]`. The block begins at the tick `first`."""
        ticks = sampled[:, None] + np.arange(1 - self._window, 1)  # [n, window]
        windows: Windows = state["past_rows"][assets[:, None], ticks % self._steps]
        windows[ticks > state["last_tick"][assets, None]] = np.nan
        recent = sampled >= first
        windows[recent] = block.windows[sampled[recent] - first, assets[recent]]
        windows[sampled < tick - self._wait] = np.nan

        place, slot = np.nonzero(state["sample_tick"][assets] == sampled[:, None])
        kept = state["sample_window"][assets[place], slot]
        windows[place] = np.where(np.isnan(kept), windows[place], kept)
        return windows

    def keep(self, state: State, samples: Sequence[Sample]) -> Iterator[Patch]:
        """Each window takes the place of the oldest."""
        slots = state["sample_tick"].copy()
        for asset, tick, window in samples:
            own = slots[asset]
            slot = int((own == tick).argmax() if tick in own else own.argmin())
            if own[slot] <= tick:
                own[slot] = tick
                yield Patch("sample_tick", (asset, slot), tick)
                yield Patch("sample_window", (asset, slot), window)


def are_whole(windows: NDArray[Any]) -> Flags:
    return np.asarray(~np.isnan(windows).any(axis=(-2, -1)))


def skipped_ticks(last: Ticks, first: int, slots: int) -> Iterator[tuple[Flags, Ticks]]:
    """Some assets, and the ticks between their `last` and `first`, whose slots still hold those of one lap before."""
    if last.min() + 1 < first:
        for each in np.unique(last[last + 1 < first]).tolist():
            yield last == each, np.arange(max(each + 1, first - slots), first)


def resized_ring(ring: NDArray[Any], last: Ticks, slots: int) -> NDArray[Any]:
    """`ring: [assets, slots, ...]` holds each tick up to `last: [assets]` at its remainder."""
    if ring.shape[1] == slots:
        return ring
    resized = np.full((len(ring), slots, *ring.shape[2:]), np.nan, ring.dtype)
    assets = np.arange(len(ring))[:, None]
    ticks = last[:, None] - np.arange(min(slots, ring.shape[1]))
    resized[assets, ticks % slots] = ring[assets, ticks % ring.shape[1]]
    return resized
