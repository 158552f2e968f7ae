"""Sources and sinks run as the service runs them, and what comes out of them."""

import asyncio
import json
import math
import subprocess
import threading
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from plantwatch.config.bindings import Binding
from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.documents import parse_values
from plantwatch.connectors.mqtt.source import readers_of
from plantwatch.connectors.sink import SinkSettings
from plantwatch.connectors.source import Inbox, SourceSettings
from plantwatch.engine.fields import Field
from plantwatch.engine.log import FIRST
from plantwatch.engine.quality import Reason, verdict
from plantwatch.engine.results import Results
from plantwatch.engine.settings import Signal
from plantwatch.engine.task import Batch
from plantwatch.values.quality import Status
from plantwatch.values.settings import convert
from plantwatch.values.times import SECOND
from tests.support import need, until, wait_for

PEERS = Path(__file__).parents[3] / "peers"
UP = {Status.LINK_UP, *(status | first for status in range(Status.BAD + 1) for first in (0, FIRST))}


@asynccontextmanager
async def running(runner):
    task = asyncio.create_task(runner.run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled(), task.exception()


class Sample(NamedTuple):
    value: float
    time: int
    arrival: int
    status: int


class Heard:
    """A source with its inbox. Signals are named by keyword, and belong to the asset "unit1"."""

    def __init__(self, folder, settings, **signals):
        self.settings = convert({"kind": "mqtt"} | settings, SourceSettings)
        self.bindings = [Binding("unit1", name, convert(each, Signal)) for name, each in signals.items()]
        for binding in self.bindings:
            self.settings.check_signal(binding.signal)
        self.inbox = Inbox("plant", self.settings, len(signals), Context(folder))
        self.source = self.settings.create(self.bindings, self.inbox, Context(folder))
        self.counts = self.inbox.counts
        self._log = {name: [] for name in signals}

    def _events(self, name):
        if batch := self.inbox.drain():
            for channel, time, arrival, value, status in zip(*(column.tolist() for column in batch), strict=True):
                self._log[self.bindings[channel].name].append(Sample(value, time, arrival, status))
        return self._log[name]

    def samples(self, name):
        return [each for each in self._events(name) if each.status & ~FIRST <= Status.BAD]

    def values(self, name):
        """None stands for a bad sample."""
        return [None if math.isnan(s.value) or s.status & ~FIRST == Status.BAD else s.value for s in self.samples(name)]

    def state(self, name):
        """The value that stands now, or "down"."""
        return "down" if self._events(name)[-1].status not in UP else [None, *self.values(name)][-1]

    async def shows(self, **states):
        try:
            await until(lambda: all(self.state(name) == state for name, state in states.items()), 15)
        except AssertionError:
            raise AssertionError({name: self.state(name) for name in states}) from None


class Payloads:
    """The readers of one topic, without a broker. Signals are given by their keys, and known by their position."""

    def __init__(self, *signals, **settings):
        settings = convert({"kind": "mqtt", "url": "mqtt://host"} | settings, SourceSettings)
        bindings = [Binding("unit1", "x", convert({"topic": "t"} | each, Signal)) for each in signals]
        for binding in bindings:
            settings.check_signal(binding.signal)
        self.inbox = Inbox("plant", settings, len(signals), Context(Path()))
        self._readers = readers_of(settings, list(enumerate(bindings)), self.inbox, UTC)

    def read(self, payload, rows=None, topic="t"):
        """Index, value (None for NaN), time and status of each sample."""
        rows = [] if rows is None else rows

        def add(indexes, packed, time, status):
            values = [None if math.isnan(each) else each for each in memoryview(packed).cast("d")]
            rows.extend((index, value, time, status) for index, value in zip(indexes, values, strict=True))

        document = parse_values(payload if isinstance(payload, bytes) else json.dumps(payload).encode())
        for reader in self._readers:
            reader.read(document, topic, add)
        return rows

    def states(self, payload, topic="t"):
        """By signal: its last value if that is good, "uncertain" or "bad"; None without a sample."""
        states = [None] * self.inbox.size
        for index, value, _, status in self.read(payload, topic=topic):
            states[index] = "bad" if value is None else Status(status).name.lower() if status else value
        return states


@asynccontextmanager
async def source(folder, settings, **signals):
    heard = Heard(folder, settings, **signals)
    async with running(heard.source):
        await until(lambda: heard.inbox.up)
        yield heard


@asynccontextmanager
async def sink(folder, settings, batches, **context):
    link = Link("sink results")
    made = convert({"kind": "mqtt"} | settings, SinkSettings).create("results", link, Context(folder, **context))
    made.configure(batches)
    async with running(made):
        yield made, link


def batch(*assets, name="wear", fields=()):
    fields = fields or [Field("depth", "mm")]
    return Batch.of(
        SimpleNamespace(id="9f2c1a7e", fields=fields), assets, name, valid_for=6 * SECOND, signal_names=[None, "flow"]
    )


def results(of, second, reason=Reason.GOOD, **values):
    """One tick, the same for every asset. By default `depth` is the second."""
    shape = 1, len(of.assets)
    arrays = {name: np.broadcast_to(v, shape + np.shape(v)) for name, v in (values or {"depth": float(second)}).items()}
    time = np.array([(1_800_000_000 + second) * SECOND])
    return Results(of, time, np.broadcast_to(verdict(reason, 1), shape), np.ones(shape), arrays)


@contextmanager
def npm_peer(script, url):
    """`lines` holds what it has printed, and `tell` gives it a line."""
    need("npm's sparkplug-client", (PEERS / "node_modules/sparkplug-client").exists())
    with subprocess.Popen(
        [need("node"), PEERS / script, url], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        lines = []
        reader = threading.Thread(target=lambda: lines.extend(map(json.loads, process.stdout)))
        reader.start()
        try:
            wait_for(lambda: "connected" in lines)
            yield SimpleNamespace(
                lines=lines,
                kill=process.kill,
                tell=lambda *line: print(json.dumps(line), file=process.stdin, flush=True),
            )
        finally:
            process.kill()
            reader.join()
