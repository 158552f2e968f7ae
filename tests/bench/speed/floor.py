"""The floor: the same traffic in and out through bare paho or asyncua with empty handlers, and the model in batches.

paho is driven as the daemon drives it: drained on a timer, through the same buffered socket.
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

from plantwatch.link import BEAT
from plantwatch.mqtt.connection import BUSY, pause
from plantwatch.mqtt.sending import HANDFUL
from plantwatch.mqtt.stream import Buffering


class Client(paho.Client):
    def __init__(self, port):
        super().__init__(paho.CallbackAPIVersion.VERSION2)
        self.heard = 0
        self.on_message = self._count
        self.max_inflight_messages_set(0)
        self.tls_set_context(Buffering(None))
        self.connect("127.0.0.1", port, keepalive=600)
        self.stream = self.socket()
        self.on_socket_register_write = lambda *_: None
        self.flush()
        select.select([self.stream], [], [])  # not `loop`, after which every message costs a system call
        self.drain()

    def _count(self, *_):
        self.heard += 1

    def drain(self):
        stream, read = self.stream, self.loop_read
        stream.dry = False
        while not (read() or stream.dry):
            pass
        self.flush()

    def flush(self):
        self.loop_write()
        self.stream.flush()
        while self.want_write() or self.stream.unsent:
            select.select([], [self.stream], [])
            self.loop_write()
            self.stream.flush()

    def send(self, topics, payload, qos):
        for start in range(0, len(topics), HANDFUL):
            for topic in topics[start : start + HANDFUL]:
                self.publish(topic, payload, qos, True)
            self.loop_write()
        self.flush()


async def hear_mqtt(job):
    client = Client(job["broker"])
    client.subscribe([("plant/#", job["qos"]), ("spBv1.0/#", 0)])
    client.flush()
    ready()
    while True:
        before = client.heard
        client.drain()
        if job["qos"] and client.heard >= before + BUSY:  # the broker holds more until these are acknowledged
            select.select([client.stream], [], [], BEAT)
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
    session, client = onnxruntime.InferenceSession(job["model"], options), Client(job["broker"])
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
