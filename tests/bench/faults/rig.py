"""A small plant, its own record of what was true, and the daemon that watches it.

Each signal counts up, so a value tells which sample it is. Results go to the plant's broker, which suffers, and to a
second one, the witness, which does not.
"""

import asyncio
import hashlib
import itertools
import json
import random
import subprocess
import time
from collections import deque
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

import numpy as np

from plantwatch.engine.fields import Input
from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Manifest
from plantwatch.values.times import DAY, MILLISECOND, SECOND, format_time
from tests.bench.faults.quiet import Gateway, LabSheet, Truth
from tests.bench.faults.wire import Tap
from tests.support.daemon import rigged, step_clock
from tests.support.models import linear_graph
from tests.support.mosquitto import Mosquitto
from tests.support.opcua import Plant, Proxy

PERIOD, WINDOW = 200 * MILLISECOND, 3
ASSETS = {"x": 0, "y": 1_000_000}  # each adds this to its values, so that one is never taken for the other
MONITORS = "mqtt", "opcua", "chained", "lab", "held", "sheet"
LONG = {"long_mqtt": "a", "long_opcua": "b"}  # monitors and their signals; only history fills their windows soon
LONG_WINDOW = 100
OTHER_SENSOR = 500_000  # is added by the one that has the same topic on the second broker
PERSISTENT = "allow_anonymous true\npersistence true\npersistence_location {}/\nautosave_interval 1"
CONFIG = """
recording = {{ max_mb = 4 }}
sources.broker = {{ kind = "mqtt", url = "{broker}", timeout = "2s" }}
sources.dcs = {{ kind = "opcua", url = "{dcs}", security = "none", timeout = "3s", sampling = "100ms" }}
sources.lab = {{ kind = "lab", url = "{broker}", timeout = "2s" }}
sources.other = {{ kind = "mqtt", url = "{witness}" }}
sources.field = {{ kind = "mqtt", url = "{field}", status_topic = "field/status" }}
sources.sheet = {{ kind = "lab", file = "sheet.csv" }}
sinks.results = {{ kind = "mqtt", url = "{broker}", timeout = "{timeout}s" }}
sinks.witness = {{ kind = "mqtt", url = "{witness}" }}
[[assets]]
names = ["x", "y"]
signals.a = {{ source = "{source}", topic = "plant/a", field = "{{asset}}", max_age = "1s" }}
signals.b = {{ source = "dcs", node = "nsu=urn:plant;s={{asset}}" }}
signals.c = {{ monitor = "mqtt", output = "row2" }}
signals.d = {{ source = "lab", topic = "lab/d", field = "{{asset}}", max_age = "1000d" }}
signals.e = {{ source = "field", topic = "field/e", field = "{{asset}}", max_age = "never", {limits} }}
signals.f = {{ source = "sheet", max_age = "1000d" }}
signals.noise = {{ source = "field", topic = "field/noise" }}
""" + "".join(f'monitors.{name} = {{{{ model = "{name}.onnx" }}}}\n' for name in [*MONITORS, *LONG])


def is_result(payload):
    """The sinks publish events and their status too."""
    return b'"valid_until"' in payload


class Rig:
    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.plant_step = self.host_step = 0  # how far each clock has been stepped
        self._reached = 0  # by the host's clock, before it last stepped
        self.sink_timeout, self.gains = 2, {}  # by model id
        self.source, self.limits = "broker", "sentinels = []"  # of the signals a and e
        self.sensor = Truth(self)  # what the sensor behind a adds to its values
        self.sensor.set(0)
        self.sentinel_known = []  # spans in which the config rules it out
        self.true_from = {"mqtt": [], "opcua": []}  # by value, on the plant's clock
        self.stored = None  # while the gateway has no network: the messages that wait
        self.historized = deque(maxlen=3 * LONG_WINDOW)  # times and values, as the OPC UA server has had them
        self.restless = False  # the OPC UA values never pause, which in history would look like a hole
        self.labs = {}  # by value, when the daemon first acknowledged it
        self.delivered = []  # topic and payload, as the plant's broker acknowledged them
        self.kills, self.skews = [], []  # the newest tick at each kill; ticks during which the clocks differed
        self.unrecovered = []  # the fault that ended the run early, if any
        self.usage = []  # process id, MB, threads and descriptors, after each fault
        self._quiet = random.Random(seed + 1)

    def plant_now(self):
        return time.time_ns() + self.plant_step

    def host_now(self):
        return time.time_ns() + self.host_step

    def published_until(self):
        """After a step back it is still later than the ticks that were published before the step."""
        return max(self.host_now(), self._reached)

    def step_clocks(self, plant, host):
        self._reached = self.published_until()
        self.plant_step, self.host_step = self.plant_step + plant, self.host_step + host
        step_clock(self.folder, self.host_step)

    @property
    def config(self):
        urls = {"broker": self.tap.url, "dcs": self.proxy.url, "witness": self.witness.url}
        urls["field"] = f"mqtt://127.0.0.1:{self.field_proxy.port}"
        return CONFIG.format(**urls, timeout=self.sink_timeout, source=self.source, limits=self.limits)

    @property
    def nodes(self):
        return {asset: float(base + len(self.true_from["opcua"]) - 1) for asset, base in ASSETS.items()}

    def write_model(self, name, gain=1):
        """It gives each row of its window, times `gain`."""
        signal, window = (LONG[name], LONG_WINDOW) if name in LONG else ("abcdef"[MONITORS.index(name)], WINDOW)
        inputs, outputs = (Input(signal),), tuple(f"row{row}" for row in range(window))
        manifest = Manifest(task="soft_sensor", inputs=inputs, period=PERIOD, window=window, outputs=outputs)
        graph, path = linear_graph(gain * np.eye(window)[:, None]), self.folder / f"{name}.onnx"
        bundle.save(path, bundle.pack(graph, manifest, np.ones((2, window, 1))))
        self.gains[hashlib.sha256(path.read_bytes()).hexdigest()[:8]] = gain

    @asynccontextmanager
    async def running(self):
        async with AsyncExitStack() as stack:
            (state := self.folder / "state").mkdir()
            mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", state]
            self.own_disk = subprocess.run(mount, capture_output=True).returncode == 0  # it takes root
            if self.own_disk:
                stack.callback(subprocess.run, ["umount", state])
            for name in [*MONITORS, *LONG]:
                self.write_model(name)
            self.broker, self.witness = (stack.enter_context(Mosquitto(self.folder)) for _ in range(2))
            self.heard = self.witness.subscribe("plantwatch/+/+", "plantwatch/+/+/backfill")
            self.gateway, self._other = self.broker.subscribe().client, self.witness.subscribe().client
            self.field_broker = stack.enter_context(Mosquitto(self.folder, PERSISTENT.format(self.folder)))
            self.field_proxy = await stack.enter_async_context(Proxy(self.field_broker.port).running())
            self.field, self.sheet = Gateway(self, self.field_broker, ASSETS), LabSheet(self, ASSETS)
            self.field.start()
            stack.callback(self.field.stop)
            stack.callback(asyncio.create_task(self.field.play(self._quiet)).cancel)
            self.true_from["opcua"].append(self.plant_now())
            self.dcs = await stack.enter_async_context(Plant(self.nodes))
            await self.store_history()
            self.serving = True
            self.proxy = await stack.enter_async_context(Proxy(self.dcs.port).running())
            self.tap = await stack.enter_async_context(Tap(self.broker.port, self._acknowledged).running())
            for play in self._play_mqtt, self._play_opcua, self._play_lab:
                stack.callback(asyncio.create_task(play()).cancel)
            self.daemon = rigged(self.folder, self.config)
            stack.callback(lambda: (self.daemon.process.kill(), self.daemon.process.wait()))
            await asyncio.to_thread(self.daemon.start)
            yield self

    def _acknowledged(self, topic, payload):
        if topic == "lab/d":
            self.labs.setdefault(json.loads(payload)["x"], self.published_until())
        elif is_result(payload):
            self.delivered.append((topic, payload))

    async def _play_mqtt(self):
        for value in itertools.count():
            self.true_from["mqtt"].append(now := self.plant_now())
            for client, added in (self.gateway, 0), (self._other, OTHER_SENSOR):
                values = {asset: base + added + value for asset, base in ASSETS.items()}
                payload = json.dumps({"time": now, **values})
                if client is self.gateway and self.stored is not None:
                    self.stored.append(payload)
                else:
                    client.publish("plant/a", payload)
            await asyncio.sleep(0.1)

    async def _play_opcua(self):
        while True:
            await asyncio.sleep(self._quiet.choice([0.1] * 10 + [0.3] * 10 + [3] * (not self.restless)))
            self.true_from["opcua"].append(now := self.plant_now())
            for asset, value in self.nodes.items() if self.serving else ():
                await self.dcs.set(asset, value, SourceTimestamp=datetime.fromtimestamp(now / SECOND, UTC))
            if self.serving:  # so a restart leaves a hole, with nothing to mark it
                self.historized.append((now, len(self.true_from["opcua"]) - 1))
                await self.store_history()

    async def store_history(self):
        for asset, base in ASSETS.items():
            await self.dcs.store(asset, [(time, float(base + value)) for time, value in sorted(self.historized)])

    async def _play_lab(self):
        first = self.plant_now() - DAY
        for value in itertools.count():
            values = {asset: base + value for asset, base in ASSETS.items()}
            self.gateway.publish("lab/d", json.dumps({"time": format_time(first + value * SECOND), **values}), 1)
            await asyncio.sleep(1)
