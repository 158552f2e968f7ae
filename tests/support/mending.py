"""The daemon's ticker and mender on a clock that the test moves, with one source whose history is a list."""

from typing import ClassVar

import numpy as np

from plantwatch.config.daemon import Recording
from plantwatch.connectors.link import Context
from plantwatch.connectors.links import Links
from plantwatch.connectors.source import SourceSettings
from plantwatch.engine.log import Samples, join, take
from plantwatch.runtime.repair.mender import Mender
from plantwatch.runtime.ticker import Ticker
from plantwatch.state.journal import Journal
from plantwatch.values.clock import Clock
from plantwatch.values.times import SECOND
from tests.support.timeline import ns


class Stored:
    """A historian. `samples` are by the source's indexes, in order of time."""

    def __init__(self, samples):
        self.samples, self.calls, self.away = samples, [], False

    async def read(self, indexes, start, end):
        self.calls.append((len(indexes), start, end))
        if self.away:
            return None
        own = take(self.samples, np.isin(self.samples.channel, indexes) & (self.samples.time <= end))
        before = np.flatnonzero(own.time < start)[::-1]
        bounds = before[np.unique(own.channel[before], return_index=True)[1]]
        return join([take(own, own.time >= start), take(own, bounds)])


class _Polled(SourceSettings, frozen=True):
    def create(self, bindings, inbox, context):
        return None


class _OnChange(_Polled, frozen=True):
    on_change: ClassVar[bool] = True


class _Lab(_Polled, frozen=True):
    lab: ClassVar[bool] = True


class Mending:
    """`plan` is a `Timeline`'s, with its signals all from "poll" or all from "change", but for the lab."""

    def __init__(self, folder, plan, start=0.5, stored=None, **settings):
        self.now, self.results, self._stored = ns(start), [], stored
        owner = self

        class Stepped(Clock):
            def now(self):
                return owner.now

        self._context = Context(folder, Stepped())
        self._sources = {"poll": _Polled(kind="poll", **settings), "change": _OnChange(kind="change", **settings)}
        self._sources["lab"] = _Lab(kind="lab")
        self.ticker = Ticker(plan, self._links(plan), self._context.clock, Journal(folder, Recording()))
        post = self.ticker.board.post
        self.ticker.board.post = lambda results: (self.results.extend(results.records()), post(results))
        self.mender = Mender(self.ticker)

    def _links(self, plan):
        links = Links(self._sources, {}, plan, self._context)
        self.inboxes = {name: source.link for name, source in links.sources.items()}
        self.inbox = self.inboxes.get("poll") or self.inboxes["change"]
        self.inbox.historian = self._stored
        self.inbox.set_up()
        return links

    def reload(self, plan):
        self.ticker.hand_over()
        self.ticker.switch(plan, self._links(plan))

    def send(self, samples, arrival=None):
        self.inbox.add(samples.channel, samples.value, samples.time, samples.status, arrival or samples.time)

    async def step(self, seconds):
        self.now = ns(seconds)
        self.ticker.step(self.now)
        await self.ticker.workers.idle.wait()

    async def play(self, samples, first, last, every=1, *, mend=True):
        """The ticks from `first` to `last`, each with the samples of its period."""
        for tick in range(first, last + 1, every):
            self.send(between(samples, tick - every, tick))
            await self.step(tick + 0.5)
            if mend:
                await self.mend()

    async def mend(self):
        await self.mender.take_offers()
        await self.mender.ask()

    def close(self):
        self.ticker.hand_over(last=True)
        self.ticker.past.close(30)
        self.ticker.journal.close(30)

    def last(self, monitor="m", asset="x"):
        """The latest result's reason and total."""
        result = next(each for each in reversed(self.results) if (each.monitor, each.asset) == (monitor, asset))
        return result.reason, result.values.f1 if result.values else None


def between(samples, after, until):
    return take(samples, (samples.time > ns(after)) & (samples.time <= ns(until)))


def plant_samples(signals, seconds, every=1.0, seed=0):
    """Random values of all signals, in order of time."""
    times = ns(0) + np.arange(0, seconds * SECOND + 1, round(every * SECOND)).repeat(signals)
    values = np.random.default_rng(seed).integers(1, 10**6, len(times))
    return Samples.of(np.arange(len(times)) % signals, times, times, values, 0)
