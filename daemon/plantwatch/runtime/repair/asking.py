"""Ask the sources' historians for what one batch's windows lack, a little at a time."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

import numpy as np

from plantwatch.connectors.links import Links
from plantwatch.engine.arrays import Flags, Floats, Indexes
from plantwatch.engine.core import Engine
from plantwatch.engine.intake import LONG_AGO
from plantwatch.engine.log import History, Samples
from plantwatch.engine.repair.lacks import Lack, lacks
from plantwatch.engine.runner import Runner
from plantwatch.runtime.repair.holes import with_holes
from plantwatch.runtime.repair.pieces import PIECE, needed_for
from plantwatch.values.times import HOUR, MINUTE, NEVER, SECOND

UNNOTICED = 30 * SECOND  # how long a link may have been dead before that showed
STORED_AFTER = 20 * SECOND  # by then a historian usually has a value; younger rows are asked for again
# After an outage a historian may get its own backlog late, or fail for some nodes. These are the waits before each try.
AGAIN_AFTER = MINUTE, 10 * MINUTE, HOUR


class Unavailable(Exception):
    """A historian cannot be read just now."""


class _Repeat(NamedTuple):
    lack: Lack
    due: int
    waits: tuple[int, ...]  # before those that follow


class Asker:
    def __init__(self, engine: Engine, runner: Runner, links: Links, firsts: Indexes) -> None:
        """`firsts` has each asset's first channel."""
        self._engine, self._runner, self._links, self._firsts = engine, runner, links, firsts
        self._rules = engine.circuit.rules
        self._asked = np.full(runner.wiring.inputs.shape, LONG_AGO)  # [assets, inputs]: up to which tick
        self._interval = min(int(self._rules.interval[runner.wiring.inputs].min()), SECOND)  # of what is stored
        self._now, self._present = 0, np.zeros(0)  # the time and all channels' values, when a reading began
        self._repeats: list[_Repeat] = []
        self._failed = -1  # the asset at which reading last broke off

    def lacks(self, ready: Flags) -> list[Lack]:
        """What has not been asked for yet, or is to be asked for again, of the channels that are `ready`."""
        found = lacks(self._runner, np.where(ready[self._runner.wiring.inputs], self._asked, NEVER))
        now = self._engine.now
        due = [each for each in self._repeats if each.due <= now]
        self._repeats = [each for each in self._repeats if each.due > now]
        for lack, _, waits in due:
            if left := self._left_of(lack, ready):
                found += left
                self._repeat(lack, waits)
        return found

    async def read(self, lack: Lack) -> AsyncIterator[History]:
        """Raises Unavailable. What was read by then is not asked for again."""
        period = self._runner.batch.period
        self._now, self._present = self._engine.now, self._engine.current().value
        # The means beside a gap may lack some samples too.
        start = max(lack.start - UNNOTICED - 2 * period, self._runner.window_times.item(0))
        end = lack.end + 2 * period
        if end > self._now - STORED_AFTER:  # only the present values can show whether the historian has caught up
            end = self._now
        waiting = np.argsort(lack.assets <= self._failed, kind="stable")  # so that one asset cannot hold up the rest
        while len(waiting):
            some, waiting = np.split(waiting, [self._assets_at_once(lack.assets[waiting[0]], end - start)])
            assets, inputs = lack.assets[some], lack.inputs[some]
            try:
                async for history in self._read_assets(assets, inputs, start, end):
                    yield history
            except Unavailable:
                self._failed = assets.item(0)
                raise
            self._note_asked(Lack(assets, inputs, lack.start, min(lack.end, self._now - STORED_AFTER)))

    def _note_asked(self, lack: Lack) -> None:
        before = self._asked[lack.assets]
        first_time = lack.inputs & (before < lack.end)
        self._asked[lack.assets] = np.where(first_time, lack.end, before)
        if first_time.any() and lack.start <= lack.end:
            self._repeat(lack, AGAIN_AFTER)

    def _repeat(self, lack: Lack, waits: tuple[int, ...]) -> None:
        if waits:
            self._repeats.append(_Repeat(lack, self._engine.now + waits[0], waits[1:]))

    def _left_of(self, lack: Lack, ready: Flags) -> list[Lack]:
        wanted = lack.inputs & ready[self._runner.wiring.inputs[lack.assets]]
        after = np.full_like(self._asked, NEVER)
        after[lack.assets] = np.where(wanted, lack.start - 1, NEVER)
        found = lacks(self._runner, after)
        return [each._replace(end=min(each.end, lack.end)) for each in found if each.start <= lack.end]

    def _assets_at_once(self, first: int, span: int) -> int:
        inputs = self._runner.wiring.inputs[first]
        channels, lead = needed_for(self._engine.circuit, inputs, self._runner.batch.period)
        values = len(channels) * ((span + lead) // self._interval + 1)
        return max(PIECE // max(values, len(inputs) * self._runner.ring.steps), 1)

    async def _read_assets(self, assets: Indexes, inputs: Flags, start: int, end: int) -> AsyncIterator[History]:
        """In slices of time, the newest first, since each tells the next what value followed it."""
        wiring = self._runner.wiring
        gates = wiring.gate.channels[np.isin(wiring.gate.assets, assets)]
        lacking = np.append(wiring.inputs[assets][inputs], gates)
        channels, lead = needed_for(self._engine.circuit, lacking, wiring.batch.period)
        following = self._present.copy()
        while end >= start:
            first = max(end - max(PIECE * self._interval // len(channels), 2 * lead), start)
            parts = await self._read_sources(channels, first - lead, end, following)
            if count := sum(len(part.channel) for part in parts):
                history = await asyncio.to_thread(History.of, parts, first, end, complete=True)
                _note_values_at(history.samples, first, following)
                yield history
            interval = len(channels) * (end - first + lead) // max(count, 1)
            self._interval = max(min(interval, 16 * self._interval), 1)  # it may be denser elsewhere
            end = first - 1

    async def _read_sources(self, channels: Indexes, start: int, end: int, following: Floats) -> list[Samples]:
        parts = []
        for name in self._links.sources:
            samples = await self._links.read_history(name, channels, start, end)
            if samples is None:
                raise Unavailable
            if len(samples.channel):  # sorting takes a while
                history = await asyncio.to_thread(History.of, [samples], start, end, complete=True)
                history = await asyncio.to_thread(
                    with_holes, history, self._rules, following, self._firsts, up_to_now=end == self._now
                )
                parts.append(history.samples)
        return parts


def _note_values_at(samples: Samples, time: int, values: Floats) -> None:
    """Set `values: [channels]` to what held at that time."""
    before = samples.time <= time
    values[samples.channel[before]] = samples.value[before]
