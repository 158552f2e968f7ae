"""A plant's traffic: what is sent, and when. Row 0 is sent in the period after `start`; earlier rows fill windows."""

import asyncio
import logging
import socket
import struct
import time
from dataclasses import dataclass

import msgspec
import numpy as np
import paho.mqtt.client as paho
from asyncua import ua
from asyncua.server.internal_subscription import InternalSubscription
from asyncua.server.monitored_item_service import MonitoredItemService

from plantwatch.connectors.sparkplug import spb
from plantwatch.values.times import MILLISECOND, SECOND, format_time, to_datetime
from tests.bench.speed import models

PRELUDE_RATE = 6000  # messages a second
_CHANGE = np.dtype(
    [("handle", "<u4"), ("has", "u1"), ("type", "u1"), ("value", "<f8"), ("source", "<i8"), ("server", "<i8")]
)


@dataclass(frozen=True)
class Load:
    model: str = "reactor"
    assets: int = 1000
    period: int = 500 * MILLISECOND
    traffic: str = "json"  # or nested, topics, sparkplug, opcua
    bursts: bool = False
    qos: int = 0
    result_qos: int = 0
    settle: int = 2  # seconds of traffic before the measured ones
    seconds: int = 5  # that are measured
    scrape_every: float = 5
    models: int = 1  # different ones, among which the assets are dealt
    period_step: int = 0  # from one model's period to the next; the traffic keeps to `period`
    more_config: str = ""

    def period_of(self, asset):
        """Of the asset's monitor."""
        return self.period + asset % self.models * self.period_step

    @property
    def manifest(self):
        return models.load(self.model)[0].manifest

    @property
    def signals(self):
        return [each.name for each in self.manifest.inputs]

    @property
    def names(self):
        return [f"unit{number}" for number in range(self.assets)]

    @property
    def values_a_second(self):
        return self.assets * len(self.signals) * SECOND / self.period

    def row(self, number):
        """`[assets, signals]`"""
        runs = models.load(self.model)[1]
        return runs[np.arange(self.assets) % len(runs), self.manifest.window + number]

    def windows(self, assets, start=0, ticks=0):
        """`[n, window, signals]`: of each asset, the window at that tick of its monitor. By default, at the start."""
        runs, steps = models.load(self.model)[1], self.manifest.window
        period = self.period_of(assets)[:, None]
        numbers = np.reshape(ticks, (-1, 1)) // period - np.arange(steps)[::-1]
        sent = (numbers * period - self.times(start, 0)[assets, None] // MILLISECOND * MILLISECOND) // self.period
        seeded = numbers - start // period - 1
        return runs[assets[:, None] % len(runs), steps + np.where(seeded < 0, seeded, sent)]

    def times(self, start, number):
        """When each asset sends a row. A bare number has no time, so it must arrive well before its tick."""
        span = 0 if self.bursts else self.period * 4 // 5 if self.traffic == "topics" else self.period - MILLISECOND
        return start + number * self.period + MILLISECOND + np.arange(self.assets) * span // self.assets


def json_messages(load, number, times):
    signals = load.signals
    for name, when, values in zip(load.names, times, load.row(number).tolist(), strict=True):
        fields = dict(zip(signals, values, strict=True))
        fields = {"fields": fields} if load.traffic == "nested" else fields
        yield when, f"plant/{name}", msgspec.json.encode({"time": format_time(when), **fields})


def topic_messages(load, number, times):
    signals = load.signals
    for name, when, values in zip(load.names, times, load.row(number).tolist(), strict=True):
        yield from ((when, f"plant/{name}/{signal}", str(value)) for signal, value in zip(signals, values, strict=True))


def sparkplug_messages(load, number, times):
    """Encoding costs more than decoding, so each run's payload is made once, and only its time is replaced."""

    def stamp(when):
        return spb.Payload(timestamp=when // MILLISECOND).SerializeToString()[1:]

    payloads, signals, first = [], load.signals, times[0] // MILLISECOND
    for values in load.row(number)[: len(models.load(load.model)[1])].tolist():
        payloads.append(payload := spb.Payload(timestamp=first, seq=number % 256))
        for alias, (signal, value) in enumerate(zip(signals, values, strict=True), 1):
            named = {} if number else {"name": signal, "datatype": spb.Type.DOUBLE}
            payload.metrics.add(alias=alias, timestamp=first, double_value=value, **named)
    encoded, stamps = [each.SerializeToString() for each in payloads], {when: stamp(when) for when in set(times)}
    for asset, (name, when) in enumerate(zip(load.names, times, strict=True)):
        topic = f"spBv1.0/Plant/{'NDATA' if number else 'NBIRTH'}/{name}"
        yield when, topic, encoded[asset % len(encoded)].replace(stamps[times[0]], stamps[when])


_MESSAGES = {"json": json_messages, "nested": json_messages, "topics": topic_messages, "sparkplug": sparkplug_messages}


def publish(load, port, start, rows):
    """Rows before 0 go out at once, at PRELUDE_RATE."""
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.max_inflight_messages_set(0)
    client.connect("127.0.0.1", port, keepalive=600)
    # One client stands for many, so TCP must not join its messages. Only the peers can tell: they wake for each.
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, load.traffic == "json" and not load.bursts)
    began, sent = time.time_ns(), 0
    for number in rows:
        messages = _MESSAGES[load.traffic](load, number, load.times(start, number).tolist())
        for when, topic, payload in list(messages) if load.bursts else messages:
            due = when if number >= 0 else began + sent * SECOND // PRELUDE_RATE
            if (early := due - time.time_ns()) > 0:
                time.sleep(early / SECOND)
            client.publish(topic, payload, load.qos)
            sent += 1
            while client.want_write():
                client.loop(1)
            if load.qos:
                client.loop_read()


async def serve(load, plant, start, subscribed):
    """asyncua's server spends more on a value than its client does, so the changes are encoded in bulk.

    `start.value` is set once the server listens. It sends no first values, so the plant must wait for `subscribed`.
    """
    handles = np.full(load.assets * len(load.signals), -1)
    nodes = [f"{name}.{signal}" for name in load.names for signal in load.signals]
    places = {node: place for place, node in enumerate(nodes)}

    async def accept(service, parameters, _):
        for item in parameters.ItemsToCreate:
            handles[places[item.ItemToMonitor.NodeId.Identifier]] = item.RequestedParameters.ClientHandle
        if handles.min() >= 0:
            subscribed.set()
        return [ua.MonitoredItemCreateResult(RevisedSamplingInterval=250)] * len(parameters.ItemsToCreate)

    def pop(subscription, result, limit):
        waiting, bodies = subscription._triggered_datachanges, []
        while waiting and sum(map(len, bodies)) + len(next(iter(waiting.values()))) <= limit:
            bodies.append(waiting.pop(next(iter(waiting))))
        if count := sum(map(len, bodies)):
            body = struct.pack("<i", count) + b"".join(each.tobytes() for each in bodies) + struct.pack("<i", 0)
            kind = ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
            result.NotificationMessage.NotificationData.append(ua.ExtensionObject(kind, body))
        return count

    MonitoredItemService.create_monitored_items, InternalSubscription._pop_triggered_datachanges = accept, pop
    logging.disable(logging.WARNING)  # that it has no security
    await plant.start({})
    for number in range(len(models.load(load.model)[1][0]) - load.manifest.window):
        while not start.value:
            await asyncio.sleep(0.1)
        values, times = load.row(number), load.times(start.value, number)
        for part in np.array_split(np.arange(load.assets), 40):
            await asyncio.sleep((times[part[-1]] - time.time_ns()) / SECOND)
            changes, when = (
                np.zeros(values[part].shape, _CHANGE),
                ua.datetime_to_win_epoch(to_datetime(times[part[-1]])),
            )
            changes[:] = 0, 0b1101, ua.VariantType.Double.value, 0, when, when
            changes["handle"], changes["value"] = handles.reshape(values.shape)[part], values[part]
            for subscription in plant.subscriptions:
                subscription._triggered_datachanges[number, part[0]] = changes[handles.reshape(values.shape)[part] >= 0]
