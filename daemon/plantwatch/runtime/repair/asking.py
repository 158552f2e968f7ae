"""Ask the sources' historians for what one batch's windows lack, a little at a time."""

import asyncio
from collections.abc import AsyncIterator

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
from plantwatch.values.times import NEVER, SECOND

UNNOTICED = 30 * SECOND  # how long a link may have been dead before that showed
STORED_AFTER = 20 * SECOND  # by then a historian has what it will ever have; younger rows are asked for again


class Unavailable(Exception):
    """A historian cannot be read just now."""


class Asker:
    def __init__(self, engine: Engine, runner: Runner, links: Links) -> None:
        self._engine, self._runner, self._links = engine, runner, links
        self._rules = engine.circuit.rules
        self._asked = np.full(runner.wiring.inputs.shape, LONG_AGO)  # [assets, inputs]: up to which tick
        self._interval = min(int(self._rules.interval[runner.wiring.inputs].min()), SECOND)  # of what is stored
        self._now, self._present = 0, np.zeros(0)  # the time and all channels' values, when a reading began

    def lacks(self, ready: Flags) -> list[Lack]:
        """What has not been asked for yet, of the channels that are `ready`."""
        return lacks(self._runner, np.where(ready[self._runner.wiring.inputs], self._asked, NEVER))

    async def read(self, lack: Lack) -> AsyncIterator[History]:
        """Raises Unavailable. What was read by then is not asked for again."""
        period = self._runner.batch.period
        self._now, self._present = self._engine.now, self._engine.current().value
        # The means beside a gap may lack some samples too.
        start = max(lack.start - UNNOTICED - 2 * period, self._runner.window_times.item(0))
        end = lack.end + 2 * period
        if end > self._now - STORED_AFTER:  # only the present values can show whether the historian has caught up
            end = self._now
        done = 0
        while done < len(lack.assets):
            some = slice(done, done + self._assets_at_once(lack.assets[done], end - start))
            async for history in self._read_assets(lack.assets[some], lack.inputs[some], start, end):
                yield history
            assets, inputs = np.nonzero(lack.inputs[some])
            self._asked[lack.assets[some][assets], inputs] = min(lack.end, self._now - STORED_AFTER)
            done = some.stop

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
                    with_holes, history, self._rules, following, up_to_now=end == self._now
                )
                parts.append(history.samples)
        return parts


def _note_values_at(samples: Samples, time: int, values: Floats) -> None:
    """Set `values: [channels]` to what held at that time."""
    before = samples.time <= time
    values[samples.channel[before]] = samples.value[before]
