"""The floor: the same traffic in and out through paho or asyncua with empty handlers, and the model in batches.

paho is driven as the daemon drives it: drained on a timer, through its public interface.
"""

import asyncio
import gc
import itertools
import json
import select
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import paho.mqtt.client as paho

from plantwatch.connectors.link import BEAT
from plantwatch.connectors.mqtt.connection import BUSY, pause
from plantwatch.connectors.mqtt.sending import HANDFUL
from plantwatch.connectors.mqtt.stream import Buffering


class Bare(paho.Client):
    """On its own socket."""

    def __init__(self, port, context=None):
        super().__init__(paho.CallbackAPIVersion.VERSION2)
        self.heard = 0
        self.on_message = self.on_subscribe = self._count
        self.max_inflight_messages_set(0)
        if context:
            self.tls_set_context(context)
        self.connect("127.0.0.1", port, keepalive=600)
        self.flush()
        select.select([self.socket()], [], [])  # not `loop`, after which every message costs a system call
        self.drain()

    def _count(self, *_):
        self.heard += 1

    def drain(self):
        before = None
        while before != self.heard:
            before = self.heard
            self.loop_read()
        self.flush()

    def flush(self):
        while self.loop_write() or self.want_write():
            select.select([], [self.socket()], [])

    def send(self, topics, payload, qos):
        for start in range(0, len(topics), HANDFUL):
            for topic in topics[start : start + HANDFUL]:
                self.publish(topic, payload, qos, True)
            self.loop_write()
        self.flush()


class Buffered(Bare):
    """On the daemon's buffered socket."""

    def __init__(self, port):
        super().__init__(port, Buffering(None))
        self.on_socket_register_write = lambda *_: None

    def drain(self):
        stream, read = self.socket(), self.loop_read
        stream.dry = False
        while not (read() or stream.dry):
            pass
        self.flush()

    def flush(self):
        super().flush()
        while self.socket().flush() or self.socket().unsent:
            select.select([], [self.socket()], [])


def connect(job):
    return (Buffered if job["buffered"] else Bare)(job["broker"])


async def hear_mqtt(job):
    client = connect(job)
    client.subscribe([("plant/#", job["qos"]), ("spBv1.0/#", 0)])
    client.flush()
    ready()
    while True:
        before = client.heard
        client.drain()
        if job["qos"] and client.heard >= before + BUSY:  # the broker holds more until these are acknowledged
            select.select([client.socket()], [], [], BEAT)
            await asyncio.sleep(0)
        else:
            await asyncio.sleep(pause(BEAT, job["qos"]))


def ready():
    gc.freeze()
    gc.set_threshold(400, 250, 50)
    print("ready", flush=True)


async def hear_opcua(job):
    from asyncua import Client, ua

    async with Client(job["opcua"], timeout=60, watchdog_intervall=60) as client:
        parameters = ua.CreateSubscriptionParameters(250, 120, 4, 5000)
        granted = await client.uaclient.create_subscription(parameters, lambda _: None)
        nodes = (ua.NodeId(f"{asset}.{signal}", 2) for asset in job["assets"] for signal in job["signals"])
        items = (
            ua.MonitoredItemCreateRequest(
                ua.ReadValueId(node, ua.AttributeIds.Value),
                ua.MonitoringMode.Reporting,
                ua.MonitoringParameters(handle),
            )
            for handle, node in enumerate(nodes)
        )
        while some := list(itertools.islice(items, 1000)):
            await client.uaclient.create_monitored_items(
                ua.CreateMonitoredItemsParameters(granted.SubscriptionId, ua.TimestampsToReturn.Both, some)
            )
        ready()
        await asyncio.Event().wait()


async def tick(job):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session, client = onnxruntime.InferenceSession(job["model"], options), connect(job)
    windows, period = np.load(job["windows"]), job["period"]
    topics = [f"plantwatch/{asset}/state" for asset in job["assets"]]
    while True:
        now = (time.time_ns() // period + 1) * period
        await asyncio.sleep((now - time.time_ns()) / 1e9)
        client.drain()
        for start in range(0, len(windows), job["batch"]):
            session.run(None, {"windows": windows[start : start + job["batch"]]})
        client.send(topics, f'{{"tick": {now}, "padding": "{"x" * job["padding"]}"}}'.encode(), job["result_qos"])


async def main(job):
    await asyncio.gather(tick(job), hear_opcua(job) if job["opcua"] else hear_mqtt(job))


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
