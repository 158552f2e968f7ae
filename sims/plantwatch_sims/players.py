"""Play histories onto MQTT and an OPC UA server, as a plant would send them."""

import asyncio
import heapq
import itertools
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import paho.mqtt.client as paho
from asyncua import ua
from asyncua.ua.status_codes import StatusCodes
from paho.mqtt.enums import CallbackAPIVersion

from plantwatch.connectors.mqtt.settings import address
from plantwatch.connectors.opcua.server import read_only_server
from plantwatch.engine.settings import for_asset
from plantwatch.values.clock import Clock
from plantwatch.values.errors import UserError, at
from plantwatch.values.times import SECOND, format_time, to_datetime
from plantwatch_export.history import History, Tag

NAMESPACE = "urn:plantwatch:simulator"


class Row(NamedTuple):
    time: int
    asset: str
    values: dict[str, float]  # NaN where bad


Outlet = Callable[[Row], Awaitable[None]]


@dataclass(frozen=True)
class Track:
    """One asset's history, moved in time."""

    asset: str
    tags: dict[str, Tag]
    shift: int
    length: int  # from its start to the start of its repeat

    @classmethod
    def of(cls, asset: str, history: History, now: int, lead_in: int = 0) -> "Track":
        """The history from `lead_in` on plays from `now`. It moves by whole intervals, to keep to the ticks."""
        tags = {name: tag for name, tag in history.tags.items() if not tag.labels and len(tag.time)}
        if not tags:
            raise UserError(f"{asset} has no column of numbers")
        densest = max(tags.values(), key=lambda tag: len(tag.time))
        steps = np.diff(densest.time)
        step = int(np.median(steps[steps > 0])) if steps.any() else SECOND
        return cls(asset, tags, -((history.start + lead_in - now) // step) * step, history.end - history.start + step)

    def rows(self, since: int, *, repeat: bool) -> Iterator[Row]:
        times = np.unique(np.concatenate([tag.time for tag in self.tags.values()]))
        for shift in itertools.count(self.shift, self.length) if repeat else [self.shift]:
            for time in times[np.searchsorted(times, since - shift) :].tolist():
                places = ((name, tag, tag.time.searchsorted(time, "right") - 1) for name, tag in self.tags.items())
                values = {name: tag.value.item(at) for name, tag, at in places if tag.time[at] == time}
                yield Row(time + shift, self.asset, values)


async def play(tracks: Sequence[Track], outlets: Sequence[Outlet], clock: Clock, since: int, *, repeat: bool) -> None:
    for row in heapq.merge(*(track.rows(since, repeat=repeat) for track in tracks), key=lambda row: row.time):
        await asyncio.sleep(0)
        while (early := row.time - clock.now()) > 0:
            await asyncio.sleep(clock.seconds(early))
        for outlet in outlets:
            await outlet(row)


@asynccontextmanager
async def mqtt_outlet(url: str, topic: str, left_out: Collection[tuple[str, str]] = ()) -> AsyncIterator[Outlet]:
    """A JSON object per row, with its `time`. `left_out` holds the assets' signals that go another way."""
    where = address(url)
    client = paho.Client(CallbackAPIVersion.VERSION2)
    if where.tls:
        client.tls_set()
    with at(url):
        client.connect(where.host, where.port)
    client.reconnect_delay_set(1, 2)
    client.loop_start()

    async def send(row: Row) -> None:
        if values := {name: value for name, value in row.values.items() if (row.asset, name) not in left_out}:
            client.publish(for_asset(topic, row.asset), msgspec.json.encode(values | {"time": format_time(row.time)}))

    try:
        yield send
    finally:
        client.disconnect()
        client.loop_stop()


@asynccontextmanager
async def opcua_outlet(host: str, port: int, signals: Collection[tuple[str, str]]) -> AsyncIterator[Outlet]:
    """A read-only variable `nsu=urn:plantwatch:simulator;s=ASSET.SIGNAL` for each of the assets' signals."""
    server = await read_only_server(host, port, "none", Path(), {}, trusted_only=False)
    index = await server.register_namespace(NAMESPACE)
    nodes = {}
    folders = {}
    waiting = ua.DataValue(StatusCode=ua.StatusCode(ua.UInt32(StatusCodes.BadWaitingForInitialData)))
    for asset, name in signals:
        if asset not in folders:
            folders[asset] = await server.nodes.objects.add_folder(index, asset)
        nodes[asset, name] = node = ua.NodeId(ua.String(f"{asset}.{name}"), ua.Int16(index))
        await folders[asset].add_variable(node, ua.QualifiedName(name, index), 0.0)
        await server.write_attribute_value(node, waiting)

    async def send(row: Row) -> None:
        for name, value in row.values.items():
            if node := nodes.get((row.asset, name)):
                code = StatusCodes.BadSensorFailure if math.isnan(value) else StatusCodes.Good
                status = ua.StatusCode(ua.UInt32(code))
                stamp: Any = to_datetime(row.time)
                await server.write_attribute_value(
                    node, ua.DataValue(ua.Variant(value), StatusCode=status, SourceTimestamp=stamp)
                )

    with at(f"opc.tcp://{host}:{port}"):
        await server.start()
    try:
        yield send
    finally:
        await server.stop()
