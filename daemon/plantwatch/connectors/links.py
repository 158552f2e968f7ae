"""Keep a config's sources and sinks running, and across a reload leave alone those that did not change."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plantwatch.config.bindings import bindings_by_source
from plantwatch.config.plan import Plan
from plantwatch.connectors.link import BEAT, CONNECTING, Context, Link
from plantwatch.connectors.sink import EventSink, Sink, SinkSettings
from plantwatch.connectors.source import Inbox, Source, SourceSettings
from plantwatch.connectors.timing_check import TimingCheck
from plantwatch.engine.events.event import Event
from plantwatch.engine.log import LabResult, Samples, join
from plantwatch.engine.results import Results
from plantwatch.engine.task import Batch
from plantwatch.state.outbox import report_stranded
from plantwatch.values.errors import UserError, at
from plantwatch.values.quality import Status
from plantwatch.values.times import NEVER, SECOND

log = logging.getLogger(__name__)

RESTART_SECONDS = 2
SHORTEST_BEAT = 0.02  # seconds
CATCH_UP_SECONDS = 1.0  # for a source to read what has waited for it
_TROUBLES = {
    "late": "a sample of {} came after its tick had closed",
    "ahead": "a sample of {} is dated over 5 s ahead, and is set aside",
    "backdated": "a sample of {} is older than the one before it, and is set aside",
    "dropped": "too many late samples wait, so one of {} will fill no row",
}
_BEHIND = "; we are behind the broker, so the network is slow or this daemon is overloaded"


@dataclass(eq=False)
class _Running:
    definition: Any  # it is replaced when this changes
    link: Link
    worker: Source | Sink
    task: asyncio.Task[None] | None = field(default=None, kw_only=True)


@dataclass(eq=False)
class RunningSource(_Running):
    link: Inbox
    timing: TimingCheck
    labs_fed: int = 0
    doubted: NDArray[np.intp] | None = None  # its signals that wait for it to catch up
    caught_up_at: float = 0.0


@dataclass(eq=False)
class RunningSink(_Running):
    """One sink's failure must not keep results from the others."""

    worker: Sink
    held: list[Results] | None = None  # while the sink that it replaces may still write to their outbox
    held_events: list[Event] = field(default_factory=list)

    def configure(self, batches: Sequence[Batch]) -> None:
        with self._guard():
            self.worker.configure(batches)

    def publish(self, results: Results) -> None:
        if self.held is not None:
            self.held.append(results)
        else:
            with self._guard():
                self.worker.publish(results)

    def announce(self, events: Sequence[Event]) -> None:
        if self.held is not None:
            self.held_events += events
        elif events and isinstance(self.worker, EventSink):
            with self._guard():
                self.worker.announce(events)

    def release(self) -> None:
        held, self.held = self.held, None
        events, self.held_events = self.held_events, []
        self.announce(events)
        for results in held or ():
            self.publish(results)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            log.exception("%s could not publish", self.link.name)
            self.link.count("failed")


class Links:
    """Making one checks every secret and certificate, and connects to nothing until `start`."""

    def __init__(
        self,
        sources: Mapping[str, SourceSettings],
        sinks: Mapping[str, SinkSettings],
        plan: Plan,
        context: Context,
        old: "Links | None" = None,
    ) -> None:
        self._now = context.clock.now
        self._unchecked_state = None if context.probe else context.state_dir  # for outboxes without a sink
        self._events: list[Samples] = []
        self.sources: dict[str, RunningSource] = {}
        self.sinks: dict[str, RunningSink] = {}
        self.channels: dict[str, NDArray[np.intp]] = {}  # by source: the engine's channel for each of its signals
        self._periods = {batch.period for batch in plan.batches}
        self._speed = context.clock.speed
        for name, (channels, bindings) in bindings_by_source(plan).items():
            self.channels[name] = np.array(channels)
            definition = sources[name], bindings, context
            if old and name in old.sources and old.sources[name].definition == definition:
                self.sources[name] = old.sources[name]
                continue
            with at(f"sources.{name}"):
                inbox = Inbox(name, sources[name], len(bindings), context)
                source = sources[name].create(bindings, inbox, context)
                inbox.apply_own_timing(bindings)
                timing = TimingCheck(name, inbox, bindings, context)
                self.sources[name] = RunningSource(definition, inbox, source, timing)
        for name, sink in sinks.items():
            if old and name in old.sinks and old.sinks[name].definition == sink:
                self.sinks[name] = old.sinks[name]
                continue
            with at(f"sinks.{name}"):
                link = Link(f"sink {name}")
                self.sinks[name] = RunningSink(sink, link, sink.create(name, link, context), [] if old else None)

    @property
    def granted(self) -> dict[str, int]:
        return {name: each.link.granted_lateness for name, each in self.sources.items() if each.link.granted_lateness}

    def start(self) -> None:
        for inbox in (source.link for source in self.sources.values()):
            inbox.beat = self._beat(inbox.settings.lateness or 0)
        for each in self._all():
            each.task = each.task or asyncio.create_task(_keep_running(each))
        for sink in self.sinks.values():
            sink.release()
        if state_dir := self._unchecked_state:
            self._unchecked_state = None
            kinds = {name: sink.definition.kind for name, sink in self.sinks.items()}
            asyncio.get_running_loop().run_in_executor(None, report_stranded, state_dir, kinds)

    async def stop(self, timeout: float, keep: "Links | None" = None) -> None:
        """Close all links but those that go on in `keep`."""
        kept = keep._all() if keep else []
        if tasks := [each.task for each in self._all() if each.task and each not in kept]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=timeout)

    async def labs_read(self, timeout: float) -> None:
        """Wait for the stored lab results, which may be newer than the journal's, so that a first tick has them."""
        deadline = time.monotonic() + timeout
        inboxes = [each.link for each in self.sources.values()]
        while time.monotonic() < deadline and any(each.settings.lab and not each.labs for each in inboxes):
            await asyncio.sleep(0.01)

    def doubt(self, held: NDArray[np.bool_], since: int) -> None:
        """Nobody has listened since then, so the channels whose values hold only while somebody does are in doubt.

        Their sources get time to catch up, or the first of a backlog of changes would pass for the present.
        """
        for name, source in self.sources.items():
            if source.doubted is None and len(channels := self.channels[name][held[self.channels[name]]]):
                source.doubted = np.flatnonzero(held[self.channels[name]])
                self._events.append(Samples.of(channels, 0, since, np.nan, Status.LINK_DOUBTED))
            source.caught_up_at = time.monotonic() + CATCH_UP_SECONDS

    def drain(self) -> tuple[Samples | None, list[LabResult]]:
        """What all sources have heard since the last call."""
        batches, self._events = self._events, []
        labs: list[LabResult] = []
        for name, source in self.sources.items():
            if source.doubted is not None and time.monotonic() < source.caught_up_at:
                continue
            samples = source.link.drain()
            if source.doubted is not None:
                # What the source has said meanwhile, of its link too, comes after the end of our doubt.
                up = Samples.of(source.doubted, 0, 0, np.nan, Status.LINK_UP)
                source.doubted = None
                samples = join([up, samples]) if samples else up
                samples = samples._replace(arrival=np.full_like(samples.arrival, self._now()))
            labs += source.link.labs[source.labs_fed :]
            source.labs_fed = len(source.link.labs)
            # A stored lab result is as good as ever while its link is down.
            if samples and len(samples.channel) and not source.link.settings.lab:
                source.timing.observe(samples)
                batches.append(samples._replace(channel=self.channels[name][samples.channel]))
        return join(batches) if batches else None, labs

    def drain_history(self) -> list[Samples]:
        """What the sources had marked as history by the last `drain`."""
        return [
            part._replace(channel=self.channels[name][part.channel])
            for name, source in self.sources.items()
            for part in source.link.drain_history()
        ]

    def with_history(self, channels: int) -> NDArray[np.bool_]:
        """`[channels]`: those that a historian may be asked about."""
        found = np.zeros(channels, bool)
        for name, source in self.sources.items():
            if source.link.historian:
                found[self.channels[name]] = source.link.with_history()
        return found

    async def read_history(self, name: str, channels: NDArray[np.intp], start: int, end: int) -> Samples | None:
        """What one source has stored of these channels. None if it cannot be read just now."""
        own = self.channels[name]
        samples = await self.sources[name].link.read_history(np.flatnonzero(np.isin(own, channels)), start, end)
        return samples and samples._replace(channel=own[samples.channel])

    def labs(self) -> list[LabResult]:
        """All that `drain` has given."""
        return [lab for source in self.sources.values() for lab in source.link.labs[: source.labs_fed]]

    def announce(self, events: Sequence[Event]) -> None:
        for sink in self.sinks.values():
            sink.announce(events)

    def outages(self) -> dict[tuple[str, str], str | None]:
        """By kind and name, what is wrong with each link that is down; None while it makes its first try."""
        return {
            (kind, name): None if each.link.detail == CONNECTING else each.link.detail
            for kind, running in (("source", self.sources), ("sink", self.sinks))
            for name, each in running.items()
            if not each.link.up
        }

    def report(self, kind: str, channels: NDArray[np.intp]) -> None:
        """Count the engine's trouble with these channels against their sources."""
        for name, source in self.sources.items() if len(channels) else ():
            own = self.channels[name]
            index = np.searchsorted(own, channels).clip(max=len(own) - 1)
            if len(index := index[own[index] == channels]):
                binding = source.definition[1][index[0]]
                trouble = _TROUBLES[kind].format(f"{binding.asset}.{binding.name}")
                source.link.count(kind, trouble + (_BEHIND if source.link.lag else ""), len(index))
                source.timing.note_trouble(index)

    def advise(self, lateness: Mapping[str, int]) -> None:
        """Where samples keep missing their ticks, say what to set."""
        for name, source in self.sources.items():
            source.timing.review(lateness[name])

    def _beat(self, lateness: int) -> float:
        """Seconds between reads: one comes just before every tick and every close, or at least not long before."""
        longest = round(BEAT * SECOND) * self._speed
        exact = math.gcd(longest, lateness, *self._periods)
        near_enough = min(longest, *(each // 10 for each in (lateness or NEVER, *self._periods)))
        return max(max(exact, near_enough) / SECOND / self._speed, SHORTEST_BEAT)

    def _all(self) -> list[_Running]:
        return [*self.sources.values(), *self.sinks.values()]


async def _keep_running(running: _Running) -> None:
    while True:
        try:
            await running.worker.run()
        except UserError as error:
            running.link.set_down(str(error))
        except Exception as error:
            log.exception("%s failed, and is started again", running.link.name)
            running.link.set_down(f"failed: {error!r}")
        if running.task and running.task.cancelling():  # it failed while it closed
            return
        await asyncio.sleep(RESTART_SECONDS)
