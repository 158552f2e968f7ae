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

from plantwatch.config import Setup, bindings_by_source
from plantwatch.engine.log import LabResult, Samples, Status, join
from plantwatch.errors import UserError, at
from plantwatch.link import BEAT, Context, Link
from plantwatch.plan import Plan
from plantwatch.results import Group, Results
from plantwatch.sinks.base import Sink
from plantwatch.sources.base import Inbox, Source
from plantwatch.times import SECOND
from plantwatch.timing import Delays

log = logging.getLogger(__name__)

RESTART_SECONDS = 2
SHORTEST_BEAT = 0.02  # seconds
CATCH_UP_SECONDS = 1.0  # for a source to read what has waited for it
_TROUBLES = {
    "late": "a sample of {} came after its tick had closed",
    "ahead": "a sample of {} is dated over 5 s ahead, and is set aside",
    "backdated": "a sample of {} is older than the one before it, and is set aside",
}


@dataclass(eq=False)
class _Running:
    definition: Any  # it is replaced when this changes
    link: Link
    worker: Source | Sink
    task: asyncio.Task[None] | None = field(default=None, kw_only=True)


@dataclass(eq=False)
class Inlet(_Running):
    link: Inbox
    delays: Delays
    labs_fed: int = 0
    troubles_seen: int = 0
    doubted: NDArray[np.intp] | None = None  # its signals that wait for it to catch up
    caught_up_at: float = 0.0


@dataclass(eq=False)
class Outlet(_Running):
    """One sink's failure must not keep results from the others."""

    worker: Sink
    held: list[Results] | None = None  # while the sink that it replaces may still write to their outbox

    def configure(self, groups: Sequence[Group]) -> None:
        with self._guard():
            self.worker.configure(groups)

    def publish(self, results: Results) -> None:
        if self.held is not None:
            self.held.append(results)
        else:
            with self._guard():
                self.worker.publish(results)

    def release(self) -> None:
        held, self.held = self.held, None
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

    def __init__(self, setup: Setup, plan: Plan, context: Context, old: "Links | None" = None) -> None:
        self._now = context.clock.now
        self._events: list[Samples] = []
        self.inlets: dict[str, Inlet] = {}
        self.outlets: dict[str, Outlet] = {}
        self.channels: dict[str, NDArray[np.intp]] = {}  # by source: the engine's channel for each of its signals
        self._periods, self._speed = {group.task.period for group in plan.groups}, context.clock.speed
        with at(setup.path):
            for name, (channels, bindings) in bindings_by_source(plan).items():
                source, self.channels[name] = setup.config.sources[name], np.array(channels)
                definition = source, bindings, context
                if old and name in old.inlets and old.inlets[name].definition == definition:
                    self.inlets[name] = old.inlets[name]
                    continue
                with at(f"sources.{name}"):
                    inbox = Inbox(name, source, len(bindings), context)
                    self.inlets[name] = Inlet(
                        definition, inbox, source.create(bindings, inbox, context), Delays(source)
                    )
            for name, sink in ({} if context.probe else setup.config.sinks).items():
                if old and name in old.outlets and old.outlets[name].definition == sink:
                    self.outlets[name] = old.outlets[name]
                    continue
                with at(f"sinks.{name}"):
                    link = Link(f"sink {name}")
                    self.outlets[name] = Outlet(sink, link, sink.create(name, link, context), [] if old else None)

    @property
    def granted(self) -> dict[str, int]:
        return {name: each.link.granted_lateness for name, each in self.inlets.items() if each.link.granted_lateness}

    def start(self) -> None:
        for inbox in (inlet.link for inlet in self.inlets.values()):
            # So that a read comes just before every tick, and before every close.
            beat = math.gcd(round(BEAT * SECOND) * self._speed, inbox.settings.lateness or 0, *self._periods)
            inbox.beat = max(beat / SECOND / self._speed, SHORTEST_BEAT)
        for each in self._all():
            each.task = each.task or asyncio.create_task(_keep_running(each))
        for outlet in self.outlets.values():
            outlet.release()

    async def stop(self, timeout: float, keep: "Links | None" = None) -> None:
        """Close all links but those that go on in `keep`."""
        kept = keep._all() if keep else []
        if tasks := [each.task for each in self._all() if each.task and each not in kept]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=timeout)

    async def labs_read(self, timeout: float) -> None:
        """Wait for the stored lab results, which may be newer than the journal's, so that a first tick has them."""
        deadline, inboxes = time.monotonic() + timeout, [each.link for each in self.inlets.values()]
        while time.monotonic() < deadline and any(each.settings.lab and not each.labs for each in inboxes):
            await asyncio.sleep(0.01)

    def doubt(self, held: NDArray[np.bool_], since: int) -> None:
        """Nobody has listened since then, so the channels whose values hold only while somebody does are in doubt.

        Their sources get time to catch up, or the first of a backlog of changes would pass for the present.
        """
        for name, inlet in self.inlets.items():
            if inlet.doubted is None and len(channels := self.channels[name][held[self.channels[name]]]):
                inlet.doubted = np.flatnonzero(held[self.channels[name]])
                self._events.append(Samples.of(channels, 0, since, np.nan, Status.LINK_DOUBTED))
            inlet.caught_up_at = time.monotonic() + CATCH_UP_SECONDS

    def drain(self) -> tuple[Samples | None, list[LabResult]]:
        """What all sources have heard since the last call."""
        batches, self._events = self._events, []
        labs: list[LabResult] = []
        for name, inlet in self.inlets.items():
            if inlet.doubted is not None and time.monotonic() < inlet.caught_up_at:
                continue
            samples = inlet.link.drain()
            if inlet.doubted is not None:
                # What the source has said meanwhile, of its link too, comes after the end of our doubt.
                up, inlet.doubted = Samples.of(inlet.doubted, 0, 0, np.nan, Status.LINK_UP), None
                samples = join([up, samples]) if samples else up
                samples = samples._replace(arrival=np.full_like(samples.arrival, self._now()))
            labs += inlet.link.labs[inlet.labs_fed :]
            inlet.labs_fed = len(inlet.link.labs)
            # A stored lab result is as good as ever while its link is down.
            if samples and len(samples.channel) and not inlet.link.settings.lab:
                inlet.delays.observe(samples)
                batches.append(samples._replace(channel=self.channels[name][samples.channel]))
        return join(batches) if batches else None, labs

    def labs(self) -> list[LabResult]:
        """All that `drain` has given."""
        return [lab for inlet in self.inlets.values() for lab in inlet.link.labs[: inlet.labs_fed]]

    def report(self, kind: str, channels: NDArray[np.intp]) -> None:
        """Count the engine's trouble with these channels against their sources."""
        for name, inlet in self.inlets.items() if len(channels) else ():
            own = self.channels[name]
            index = np.searchsorted(own, channels).clip(max=len(own) - 1)
            if len(index := index[own[index] == channels]):
                binding = inlet.definition[1][index[0]]
                inlet.link.count(kind, _TROUBLES[kind].format(f"{binding.asset}.{binding.name}"), len(index))

    def advise(self, lateness: Mapping[str, int]) -> None:
        """Where samples have kept missing their ticks since the last call, say what to set."""
        for name, inlet in self.inlets.items():
            before, inlet.troubles_seen = inlet.troubles_seen, inlet.link.counts["late"] + inlet.link.counts["ahead"]
            advice = inlet.delays.advice(lateness[name]) if inlet.troubles_seen >= before + 3 else None
            if advice and not inlet.link.advice:
                log.warning(
                    "source %s: its samples keep missing their ticks; in [sources.%s] set %s", name, name, advice
                )
            inlet.link.advice = advice

    def _all(self) -> list[_Running]:
        return [*self.inlets.values(), *self.outlets.values()]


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
