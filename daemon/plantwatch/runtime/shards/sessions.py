"""Hand over the brokers' sessions for lab results.

A broker keeps a result for the instance that subscribed to it, which after a move would throw it away, while the new
owner would never hear of it. So the new owners subscribe first, and then what waits for the old ones is collected.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import paho.mqtt.client as paho
from msgspec.structs import replace

from plantwatch.config.bindings import Binding, bindings_by_source
from plantwatch.connectors.lab.source import LabSettings, LabSource
from plantwatch.connectors.link import Context, Link
from plantwatch.connectors.mqtt.client_id import client_id
from plantwatch.connectors.mqtt.connection import Connection
from plantwatch.connectors.mqtt.handler import Handler
from plantwatch.connectors.source import Inbox
from plantwatch.engine.log import LabResult
from plantwatch.runtime.setup import Setup
from plantwatch.runtime.shards.folders import Folder, assets_of
from plantwatch.state.lab import LabStore, Report, Rule
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError
from plantwatch.values.times import SECOND

QUIET = 1.0  # seconds without a message, after which the broker is taken to have no more


class _Router(LabStore):
    """Stores each result in the folder that now holds its asset."""

    def __init__(self, homes: Mapping[str, Path], bindings: Sequence[Binding]) -> None:
        self._homes, self._bindings = homes, bindings

    def add(self, results: Iterable[tuple[LabResult, Rule]], origin: str) -> int:
        dealt = defaultdict(list)
        for each in results:
            dealt[self._homes[each[0].asset]].append(each)
        return sum(LabStore(home, self._bindings).add(own, origin) for home, own in dealt.items())

    def reports(self, after: int = 0) -> list[Report]:
        return []


class _Collector(LabSource):
    _heard = 0.0

    def on_up(self) -> None:
        self._heard = monotonic()

    def on_message(self, message: paho.MQTTMessage) -> None:
        self._heard = monotonic()
        super().on_message(message)

    async def collect(self, store: LabStore, patience: int) -> None:
        self._store = store
        await _until(
            self.run(), self._inbox, patience, lambda: not self._unacknowledged and monotonic() > self._heard + QUIET
        )


async def hand_over(
    whole: Setup, old: Mapping[Folder, Setup], new: Mapping[Folder, Setup], homes: Mapping[str, Path]
) -> None:
    """`homes` has the folder that now holds each asset."""
    assets: defaultdict[Folder, set[str]] = defaultdict(set)
    for folder, setup in [*old.items(), *new.items()]:
        assets[folder] |= assets_of(setup)
    for name, settings, bindings in _sources(whole):
        for folders in new, old:
            work = []
            for folder in folders:
                context = _context(whole, folder)
                if settings.filters(own := [each for each in bindings if each.asset in assets[folder]]):
                    collector = _Collector(settings, own, Inbox(name, settings, len(own), context), context)
                    work.append(collector.collect(_Router(homes, own), settings.timeout))
            await asyncio.gather(*work)


async def end(whole: Setup, folders: Iterable[Folder]) -> None:
    """Or the broker would go on keeping results for instances that are gone. A clean session replaces the old one."""
    for name, settings, _ in _sources(whole):
        for folder in folders:
            link = Link(f"source {name}")
            same = replace(settings, client_id=client_id(settings, _context(whole, folder), link.name, persistent=True))
            await _until(Connection(same, link, Context(folder.path), Handler()).run(), link, settings.timeout)


def _sources(whole: Setup) -> Iterator[tuple[str, LabSettings, Sequence[Binding]]]:
    for name, (_, bindings) in bindings_by_source(whole.plan()).items():
        if isinstance(settings := whole.config.sources[name], LabSettings) and settings.url:
            yield name, replace(settings, file=None), bindings


def _context(whole: Setup, folder: Folder) -> Context:
    return Context(folder.path, Clock(), whole.config.timezone, folder.index)


async def _until(
    run: Coroutine[Any, Any, None], link: Link, patience: int, done: Callable[[], bool] = lambda: True
) -> None:
    """Keep a link until it is up and `done`. It may be down for `patience` nanoseconds."""
    task = asyncio.create_task(run)
    last_up = monotonic()
    try:
        while not (link.up and done()):
            last_up = monotonic() if link.up else last_up
            if monotonic() > last_up + patience / SECOND:
                raise UserError(
                    f"{link.name}: {link.detail}. The broker may be keeping lab results; "
                    "run this again when it answers, or with --offline to give them up"
                )
            await asyncio.sleep(0.05)
    finally:
        task.cancel()
        await asyncio.wait([task])
